// The page of `tracereel diff --html`.

import { card, keyFigures, masthead } from "./article.js";
import { changePaint } from "./colors.js";
import { button, choice, embeddedData, fill, make, searchBox } from "./dom.js";
import { Flame } from "./flame.js";
import { counted, duration, shortPlace, whole } from "./format.js";
import { NAME_COLUMN, PLACE_COLUMN, passing } from "./statistics.js";
import { Table } from "./table.js";

/** @import { Column } from "./table.js" */
/** @typedef {{site: Site, change: string, regression: boolean} & Record<string, any>} Row */
/** @typedef {{noun: string, count: number, rows: Row[]}} Folded */
/** @typedef {{text: string, isRise: boolean, regression: boolean, folded: Folded[]}} Cause */

/**
 * `calls` has both sides' number of calls, if counts are judged and not times.
 * @type {{runs: string[], times: number[], floor: number, failAbove: number | null,
 *   failed: boolean, regressions: number, changes: Record<string, number>, rows: Row[],
 *   pace: number, incomplete: string, boxes: Box[], names: string[], verdict: string,
 *   idle: number[], calls: number[] | null, causes: Cause[], causeCount: number,
 *   regressionCauses: number, of: string}}
 */
const data = embeddedData();
/** @type {Record<string, string>} */
const TONES = { slower: "danger", new: "danger", faster: "better", gone: "better", same: "muted" };
if (data.calls) Object.assign(TONES, { "more calls": "danger", "fewer calls": "better" });
const FIRST_CAUSES = 8;

/**
 * @param {number} old
 * @param {number} now
 */
function changeOf(old, now) {
  if (old === now) return "";
  if (!old || !now) return old ? "gone" : "new";
  return `${now > old ? "+" : "−"}${Math.abs((100 * (now - old)) / old).toFixed(1)}%`;
}

/**
 * @param {number} old
 * @param {number} now
 */
const fromTo = (old, now, text = duration) => `${text(old)} → ${text(now)}  ${changeOf(old, now)}`;

/** @param {Row} row */
function changeIn({ site, change, old_count: old, new_count: now }) {
  if (!data.calls || change === "new" || change === "gone") return change;
  if (site.muted) return "not judged";
  return now === old ? "same" : now > old ? "more calls" : "fewer calls";
}

function figures() {
  const [old, now] = data.times;
  const { slower = 0, faster = 0, gone = 0, new: added = 0 } = data.changes;
  const tone = Math.abs(now - old) <= data.floor ? "" : now > old ? "danger" : "better";
  /** @type {[string, string, string?][]} */
  const tiles = [
    [
      `Time in all ${data.of}, from ${duration(old)}`,
      `${duration(now)} ${changeOf(old, now)}`,
      tone,
    ],
    ["Slower · faster", `${whole(slower)} · ${whole(faster)}`],
    ["New · gone", `${whole(added)} · ${whole(gone)}`],
    ["Noise floor", duration(data.floor)],
  ];
  if (data.calls) {
    const [old, now] = data.calls;
    const tone = now === old ? "" : now > old ? "danger" : "better";
    tiles.splice(0, 2, [`Calls, from ${whole(old)}`, `${whole(now)} ${changeOf(old, now)}`, tone]);
  }
  if (Math.max(...data.idle) > data.floor) {
    tiles.push([`Idle and left out, from ${duration(data.idle[0])}`, duration(data.idle[1])]);
  }
  if (data.pace !== 1) tiles.push(["New times divided by", data.pace.toFixed(2)]);
  if (data.incomplete) tiles.push([data.incomplete, "Incomplete", "danger"]);
  if (data.failAbove !== null) {
    const isFolded = data.regressionCauses && data.regressionCauses < data.regressions;
    const causes = isFolded ? `${counted(data.regressionCauses, "cause")} of ` : "";
    const label = `Above ${data.failAbove}%: ${causes}${counted(data.regressions, "regression")}`;
    tiles.unshift(data.failed ? [label, "Failed", "danger"] : [label, "Passed", "better"]);
  }
  return keyFigures(tiles);
}

/** @param {Row} row */
function foldedLine(row) {
  const hasOtherCount = !row.site.muted && row.old_count !== row.new_count;
  const calls = hasOtherCount && fromTo(row.old_count, row.new_count, whole);
  return make(
    "li",
    "",
    make("span", "", row.site.name, make("span", "muted", ` ${shortPlace(row.site)}`)),
    make("span", "", !data.calls && fromTo(row.old_outer_ns, row.new_outer_ns)),
    make("span", "", calls && `calls ${calls}`),
  );
}

/** @param {Cause} cause */
function causeItem({ text, isRise, regression, folded }) {
  const label = regression ? "Regression" : isRise ? "Rise" : "Fall";
  const tone = isRise || regression ? "danger" : "better";
  const parts = folded.map(({ noun, count, rows }) => {
    const more = count > rows.length && make("li", "muted", `${whole(count - rows.length)} more`);
    const summary = make("summary", "muted", `${counted(count, noun)} changed with it`);
    return make("details", "", summary, make("ul", "", ...rows.map(foldedLine), more));
  });
  return make("li", "", make("strong", tone, label), make("div", "", text, ...parts));
}

function causesCard() {
  if (!data.causes.length) return null;
  const items = data.causes.map(causeItem);
  const list = make("ol", "causes", ...items.slice(0, FIRST_CAUSES));
  const showAll = button(`Show ${whole(items.length)}`, () => {
    fill(list, ...items);
    showAll.remove();
  });
  const tools = make("div", "tools", items.length > FIRST_CAUSES && showAll);
  const note = `${counted(data.causeCount, "site")} where a change begins.`;
  return card("Causes", note, tools, list);
}

function flameCard() {
  const flame = new Flame();
  /** @param {number} side 0 for the larger of the two, 1 for the old and 2 for the new */
  const show = (side) => {
    /** @type {Box[]} */
    const boxes = data.boxes.map((box) => [box[0], box[1], box[2 + side], ...box.slice(3)]);
    flame.show(boxes, {
      name: ([, name]) => data.names[name],
      note: ([, , , old, now]) => changeOf(old, now),
      paint: ([, , , old, now, , , noise]) =>
        changePaint(Math.abs(now - old) <= noise ? 0 : (now - old) / Math.max(old, now)),
      facts: ([, , , old, now, oldSelf, newSelf]) => [
        ["Total", fromTo(old, now)],
        ["Self", fromTo(oldSelf, newSelf)],
      ],
      total: side ? duration : () => "",
    });
  };
  const widths = choice(["Larger", "Old", "New"], show);
  const tools = make("div", "tools", make("span", "muted", "Width"), widths);
  const legend = "Red became slower, blue faster, and grey is within the noise.";
  show(0);
  return card("Flame graph", legend, tools, make("div", "panel", flame.surface.element));
}

/**
 * @param {string} title
 * @param {string} name
 * @param {(value: number) => string} text
 * @returns {Column<Row>[]}
 */
function measure(title, name, text) {
  /** @param {Row} row */
  const sides = (row) => [row[`old_${name}`], row[`new_${name}`]];
  /** @param {Row} row */
  const isUnknown = (row) => name === "count" && row.site.muted;
  return [
    {
      title,
      kind: "number",
      value: (row) => sides(row)[1],
      show: (row) => (isUnknown(row) ? "?" : [...new Set(sides(row))].map(text).join(" → ")),
    },
    {
      title: `Δ ${title}`,
      kind: "number",
      hint: "Sorts by the size of the change, not by its percentage",
      value: (row) => (isUnknown(row) ? 0 : sides(row)[1] - sides(row)[0]),
      show: (row) => (isUnknown(row) ? "" : changeOf(sides(row)[0], sides(row)[1])),
    },
  ];
}

function tableCard() {
  /** @type {Column<Row>[]} */
  const columns = [
    {
      title: "Change",
      kind: "text",
      value: changeIn,
      show: (row) =>
        make(
          row.regression && row.role === "cause" ? "strong" : "span",
          TONES[changeIn(row)],
          row.regression ? `${changeIn(row)}: regression` : changeIn(row),
        ),
    },
    NAME_COLUMN,
    ...(data.calls ? [] : measure("Self", "self_ns", duration)),
    ...(data.calls ? [] : measure("Total", "outer_ns", duration)),
    ...(data.of === "zones" ? measure("Calls", "count", whole) : []),
    {
      title: "Cause",
      kind: "place",
      value: (row) => row.cause ?? "",
      show: ({ cause, role }) => (role === "cause" ? "itself" : cause),
    },
    PLACE_COLUMN,
  ];
  /** @type {Table<Row>} */
  const table = new Table(null);
  const filter = searchBox("Filter rows");
  const show = () => table.show(columns, data.rows.filter(passing(filter)));
  filter.addEventListener("input", show);
  show();
  const all = Object.values(data.changes).reduce((sum, count) => sum + count, 0);
  const part = data.rows.length < all ? `The first ${whole(data.rows.length)} of ` : "";
  const note = `${part}${counted(all, "site")}, with the causes and then the largest changes first.`;
  return card("Sites", note, make("div", "tools", filter), make("div", "panel", table.element));
}

const title = masthead("Comparison", data.runs.join(" → "));
const verdict = data.verdict && make("p", data.failed ? "danger" : "", data.verdict);
const cards = [causesCard(), flameCard(), tableCard()];
fill(document.body, make("main", "", title, figures(), verdict, ...cards));
