// The report's table of the lines at which samples found the most time.

import { card } from "./article.js";
import { make } from "./dom.js";
import { counted, duration, whole } from "./format.js";
import { NAME_COLUMN, PLACE_COLUMN } from "./statistics.js";
import { Table } from "./table.js";

/** @import { Column } from "./table.js" */

/**
 * @param {HotLine[]} lines
 * @param {number} count how many the trace has
 */
export function hotLinesCard(lines, count) {
  if (!lines.length) return null;
  const most = Math.max(...lines.map(({ running, waiting }) => running + waiting));
  /**
   * @param {string} title
   * @param {(line: HotLine) => number} value
   * @returns {Column<HotLine>}
   */
  const time = (title, value) => ({
    title,
    kind: "number",
    value,
    show: (line) => (value(line) ? duration(value(line)) : "–"),
  });
  /** @param {HotLine} line */
  const self = ({ running, waiting }) => running + waiting;
  /** @param {HotLine} line */
  const reason = (line) => (line.waiting && line.reason) || "";
  /** @type {Column<HotLine>[]} */
  const columns = [
    NAME_COLUMN,
    { ...time("Self", self), share: (line) => self(line) / most },
    time("Running", ({ running }) => running),
    time("Waiting", ({ waiting }) => waiting),
    { title: "Mostly for", kind: "text", value: reason, show: reason },
    PLACE_COLUMN,
  ];
  /** @type {Table<HotLine>} */
  const table = new Table("Self");
  table.show(columns, lines);
  const part = lines.length < count ? `The top ${whole(lines.length)} of ` : "";
  const note = `${part}${counted(count, "sampled line")}, without idle time.`;
  return card("Hot lines", note, null, make("div", "panel", table.element));
}
