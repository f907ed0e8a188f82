// What is under the pointer. The picture answers at once, and the server adds the rest.

import { argumentsOf, describeLoss, timesOf, titleOf } from "./describe.js";
import { factList, make } from "./dom.js";
import { markKind } from "./draw-marks.js";
import { spanOfLoss } from "./draw-overlays.js";
import { stepAt } from "./draw-plot.js";
import { amount, duration, moment, shortPlace, whole } from "./format.js";
import { holdsZones } from "./picture.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Pane } from "./pane.js" */
/** @import { Items, Picture } from "./picture.js" */

/** @typedef {(address: Address) => Promise<Details>} DetailsOf */

const REST_MS = 40;
const MOST_ARGUMENTS = 8;

/**
 * @param {Pane} pane
 * @param {DetailsOf | null} detailsOf
 */
export function followHover(pane, detailsOf) {
  const { canvas, element } = pane.surface;
  let timer = 0;
  /** @type {{key: string, details: Details} | null} */
  let known = null;
  const leave = () => {
    clearTimeout(timer);
    timer = 0;
    hideTooltip();
  };
  canvas.addEventListener("pointermove", (event) => {
    leave();
    const hit = event.buttons ? null : pane.itemAt(pane.surface.pointOf(event));
    canvas.style.cursor = hit ? "pointer" : "";
    if (event.buttons || !pane.picture) return;
    const loss = lossAt(pane, event);
    const lost = loss && make("p", "danger", describeLoss(loss));
    if (!hit) return loss ? showTooltip(event, "Gap", lost) : showPlot(pane, event);
    const { items, item } = hit;
    const key = JSON.stringify(items.address(item));
    const notes = [crowdNote(items, item), lost];
    if (known?.key === key) return showDetails(event, known.details, notes);
    showTooltip(event, ...glance(pane.picture, items, item), ...notes);
    const mine = setTimeout(async () => {
      const details = await detailsOf?.(items.address(item)).catch(() => null);
      known = details ? { key, details } : null;
      if (details && timer === mine) showDetails(event, details, notes);
    }, REST_MS);
    timer = mine;
  });
  canvas.addEventListener("pointerleave", leave);
  canvas.addEventListener("pointerdown", leave);
  element.addEventListener("scroll", leave);
  pane.state.on(["zoom"], leave);
}

/**
 * @param {Picture} picture
 * @param {Items} items
 * @param {number} item
 * @returns {[string, Node | false]}
 */
function glance(picture, items, item) {
  const name = holdsZones(items.layer)
    ? picture.zoneName(items, item)
    : (items.labels[item]?.[0] ?? markKind(items.layer, items.site(item)));
  const [start, end, finished] = [items.start(item), items.end(item), !items.isUnfinished(item)];
  return [name, items.count(item) === 1 && factList(timesOf({ start, end, finished }))];
}

/**
 * @param {Items} items
 * @param {number} item
 */
function crowdNote(items, item) {
  const [count, length] = [items.count(item), items.end(item) - items.start(item)];
  return count > 1 && make("p", "muted", `One of ${whole(count)} in these ${duration(length)}`);
}

/**
 * @param {MouseEvent} event
 * @param {Details} details
 * @param {(Node | null | undefined | false)[]} notes
 */
function showDetails(event, details, notes) {
  const facts = factList([
    ...timesOf(details),
    ["Text", details.text],
    ["Level", details.fields.level],
    ...argumentsOf(details).slice(0, MOST_ARGUMENTS),
    ["Source", details.site && shortPlace(details.site)],
  ]);
  showTooltip(event, titleOf(details), facts, ...notes);
}

/**
 * @param {Pane} pane
 * @param {MouseEvent} event
 */
function lossAt(pane, event) {
  const { x, y } = pane.surface.pointOf(event);
  const { scale, state } = pane;
  const track = pane.between(y, y)[0]?.lane?.track;
  return state.outline.losses.find((loss) => {
    const span = (loss.track === null || loss.track === track) && spanOfLoss(loss, state.whole);
    return span && scale.x(span.start) - 4 <= x && x <= scale.x(span.end) + 4;
  });
}

/**
 * @param {Pane} pane
 * @param {MouseEvent} event
 */
function showPlot(pane, event) {
  const { x, y } = pane.surface.pointOf(event);
  const lane = pane.between(y, y)[0]?.lane;
  const steps = lane?.plot && pane.picture?.plots.get(lane.plot.number);
  const step = steps && stepAt(steps, pane.scale.time(x));
  if (!lane?.plot || !step) return;
  const { unit } = lane.plot;
  const [least, most, last] = [step.least, step.most, step.last].map((v) => amount(v, unit));
  const facts = factList([
    ["Value", last],
    ["Nearby", step.least < step.most && `${least} to ${most}`],
    ["Since", moment(step.start)],
  ]);
  showTooltip(event, lane.name, facts);
}
