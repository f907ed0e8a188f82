// A zone or a mark in words, for the tooltip and for the inspector.

import { markKind } from "./draw-marks.js";
import { counted, duration, moment } from "./format.js";
import { holdsZones } from "./picture.js";

/** @param {Details} details */
export function titleOf({ layer, name, fields }) {
  if (holdsZones(layer)) return name ?? "";
  if (layer === "samples" && fields.reason) return `Waiting: ${fields.reason}`;
  return name ?? markKind(layer, Number(fields.preempted === "True"));
}

/**
 * @param {Span & {self?: number | null, finished: boolean} & Partial<Details>} zone
 * @returns {[string, string | false][]}
 */
export function timesOf({ start, end, self = null, finished, began_earlier, returned }) {
  const isMoment = end === start && self === null;
  const length = duration(end - start);
  const why = [began_earlier && "began earlier", returned === false && "never ended"];
  const reason = why.some(Boolean) ? `: it ${why.filter(Boolean).join(", and ")}` : "";
  return [
    ["Duration", !isMoment && (finished ? length : `at least ${length}${reason}`)],
    ["Self", self !== null && duration(self)],
    [isMoment ? "At" : "Start", began_earlier ? `before ${moment(start)}` : moment(start)],
  ];
}

/**
 * @param {Details} details
 * @returns {[string, string][]}
 */
export function argumentsOf({ args }) {
  if (!args) return [];
  try {
    const pairs = Object.entries(JSON.parse(args, keepDigits));
    return pairs.map(([name, v]) => [name, typeof v === "string" ? v || '""' : JSON.stringify(v)]);
  } catch {
    return [["Arguments", args]]; // They were cut, or are no JSON.
  }
}

/**
 * For `JSON.parse`: keeps the last digits that an id of 64 bits would lose as a number.
 * @param {string} _
 * @param {unknown} value
 * @param {{source?: string}} [parsed]
 */
function keepDigits(_, value, parsed) {
  return Number.isInteger(value) && !Number.isSafeInteger(value)
    ? (parsed?.source ?? value)
    : value;
}

/** @param {Loss} loss */
export function describeLoss({ count, why }) {
  return count ? `${counted(count, "event")} lost: ${why}` : why;
}
