// One row for each site, with the columns of `tracereel stats`.

import { swatch } from "./colors.js";
import { fill, make, notice, searchBox } from "./dom.js";
import { counted, duration, mutedTime, place, shortPlace, whole } from "./format.js";
import { Table } from "./table.js";

/** @import { Column } from "./table.js" */
/** @typedef {Statistics["rows"][number]} Row */

const COLUMNS = [
  ["self_ns", "Self", "Time in no inner zone"],
  ["outer_ns", "Total", "Time from start to end, with recursion counted once"],
  ["count", "Calls", "Zones that ended"],
  ["on_cpu_ns", "On CPU", "The part of the total in which its thread ran"],
  ["off_cpu_ns", "Off CPU", "The part of the total in which its thread waited"],
  ["mean_ns", "Mean", ""],
  ["min_ns", "Min", ""],
  ["p50_ns", "Median", "Within 1%"],
  ["p99_ns", "P99", "Within 1%"],
  ["max_ns", "Max", ""],
  ["unfinished", "Unfinished", "Zones that lack a start or an end. No other column has them."],
];
const SUMS = ["self_ns", "outer_ns", "on_cpu_ns", "off_cpu_ns"];

/** @type {Column<{site: Site}>} */
export const NAME_COLUMN = {
  title: "Name",
  kind: "name",
  value: ({ site }) => site.name ?? "",
  show: ({ site }) => [swatch(site), site.name],
};

/** @type {Column<{site: Site}>} */
export const PLACE_COLUMN = {
  title: "Source",
  kind: "place",
  value: ({ site }) => place(site),
  show: ({ site }) => shortPlace(site),
};

/**
 * @param {HTMLInputElement} filter
 * @returns {(row: {site: Site}) => boolean}
 */
export function passing(filter) {
  const wanted = filter.value.toLowerCase();
  return ({ site }) => `${site.name} ${site.file ?? ""}`.toLowerCase().includes(wanted);
}

export class StatisticsView {
  #filter = searchBox("Filter rows");
  #count = make("span", "muted");
  tools = make("div", "tools", this.#count, this.#filter);
  element = make("div", "panel statistics");
  /** @type {Table<Row>} */
  table = new Table("Self");

  /** @param {Statistics} statistics */
  show(statistics) {
    const { rows, count } = statistics;
    const columns = [NAME_COLUMN, ...numberColumns(statistics), PLACE_COLUMN];
    const showRows = () => this.table.show(columns, rows.filter(passing(this.#filter)));
    const part = rows.length < count ? `the top ${whole(rows.length)} of ` : "";
    this.#count.textContent = part + counted(count, "site");
    this.#filter.oninput = showRows;
    fill(
      this.element,
      statistics.muting && make("p", "muted footnote", statistics.muting.note),
      count ? this.table.element : notice("empty", "There are no zones here."),
    );
    showRows();
  }
}

/**
 * @param {Statistics} statistics
 * @returns {Column<Row>[]}
 */
function numberColumns({ columns, rows, muting }) {
  const calls = columns.indexOf("count");
  return COLUMNS.flatMap(([name, title, hint]) => {
    const at = columns.indexOf(name);
    const most = rows.reduce((most, { values }) => Math.max(most, values[at]), 0);
    if (at < 0 || (name === "unfinished" && !most)) return [];
    /** @param {Row} row */
    const show = ({ values, muted }) => {
      if (muted && name === "count") return `${whole(values[at])}+`;
      if (!name.endsWith("_ns")) return whole(values[at]);
      if (muted && SUMS.includes(name) && values[at] >= 0) {
        return mutedTime(duration(values[at]), muting);
      }
      return values[calls] && values[at] >= 0 ? duration(values[at]) : "–";
    };
    /** @param {Row} row */
    const value = ({ values }) => values[at];
    const hasBar = name === "self_ns" || name === "outer_ns";
    const share = hasBar ? (/** @type {Row} */ row) => value(row) / most : undefined;
    return [{ title, hint, kind: "number", value, show, share }];
  });
}
