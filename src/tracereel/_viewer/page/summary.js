// What a trace is, and what it lacks.

import { describeLoss } from "./describe.js";
import { factList, make } from "./dom.js";
import { counted, duration, moment, whole } from "./format.js";

const MOST_LISTED = 50;

/** @param {Outline} outline */
export function summaryOf(outline) {
  const tracks = outline.lanes.filter((lane) => lane.track !== null).length;
  const facts = factList([
    ["Format", outline.format],
    ["Time span", duration(outline.duration)],
    ["Zones", whole(outline.zones ?? outline.zonesRead)],
    ["Tracks", whole(tracks)],
    ...outline.facts,
    ["Starts at", `${outline.origin} ns on its own clock`],
  ]);
  const kept = outline.kept && make("p", "", outline.kept.text);
  return make("div", "summary", facts, kept, outline.lossCount > 0 && lossesOf(outline));
}

/** @param {Outline} outline */
function lossesOf({ losses, lossCount }) {
  const listed = losses.slice(0, MOST_LISTED).map((loss) => {
    const when = loss.start === null ? "" : `At ${moment(loss.start, 1000)}: `;
    return make("li", "", when + describeLoss(loss));
  });
  const more = lossCount - listed.length;
  return make(
    "div",
    "losses",
    make("strong", "", `The trace has ${counted(lossCount, "gap")}`),
    make("ul", "", ...listed),
    more > 0 && `and ${whole(more)} more; \`tracereel info\` lists them.`,
  );
}
