// The SQL box. A row with a time leads to the timeline, and one with a site to its histogram.

import { ask, Question } from "./api.js";
import { button, fill, make, notice } from "./dom.js";
import { counted, whole } from "./format.js";
import { Table } from "./table.js";

/** @import { State } from "./state.js" */
/** @import { Column } from "./table.js" */
/** @typedef {SqlResult["rows"][number]} Row */

const EXAMPLE = `select name, dur_ns, start_ns, track, site
from zones
order by dur_ns desc
limit 100`;
const HELP =
  "Ctrl+Enter runs a query over zones, sites, tracks, instants, counters and the other tables; " +
  "`show tables` lists them. A row with start_ns or ts_ns leads to the timeline.";
const INTEGER = /^-?\d+$/;

export class SqlView {
  #input = Object.assign(make("textarea"), { ariaLabel: "SQL", spellcheck: false });
  #result = make("div", "panel result", notice("empty", HELP));
  #status = make("span", "muted");
  /** @type {Question<SqlResult>} */
  #question = new Question("sql", this.#result, "Running…");
  #stop = Object.assign(
    button("Stop", () => this.#stopQuery()),
    { disabled: true },
  );
  #run = button("Run", () => this.#runQuery(), "primary");
  tools = make("div", "tools", this.#status, this.#stop, this.#run);
  element = make("div", "panel sql", this.#input, this.#result);

  /**
   * @param {State} state
   * @param {(site: number) => void} chooseSite
   */
  constructor(state, chooseSite) {
    this.state = state;
    this.chooseSite = chooseSite;
    this.#input.value = state.query || EXAMPLE;
    this.#input.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.#runQuery();
      if (event.key === "Escape") this.#input.blur();
    });
  }

  async #runQuery() {
    const [query, began] = [this.#input.value, performance.now()];
    this.state.set({ query });
    this.#status.textContent = "";
    this.#stop.disabled = false;
    await this.#question.ask({ query }, (result) => {
      const rows = `${result.isCut ? "the first " : ""}${counted(result.rows.length, "row")}`;
      this.#status.textContent = `${rows} in ${whole(performance.now() - began)} ms`;
      this.#show(result);
    });
    this.#stop.disabled = this.#result.ariaBusy !== "true";
  }

  #stopQuery() {
    this.#question.stop();
    fill(this.#result, notice("empty", "The query was stopped."));
  }

  /** @param {SqlResult} result */
  #show({ columns, numeric, rows }) {
    /** @type {Table<Row>} */
    const table = new Table(null);
    if (["start_ns", "ts_ns", "site"].some((name) => columns.includes(name))) {
      table.choose = (row) =>
        this.#follow(columns, row).catch((failure) => this.state.set({ failure }));
    }
    table.show(
      columns.map((title, at) => columnOf(title, at, numeric[at])),
      rows,
    );
    fill(this.#result, rows.length ? table.element : notice("empty", "There are no such rows."));
  }

  /**
   * @param {string[]} columns
   * @param {Row} row
   */
  async #follow(columns, row) {
    /** @param {string} name */
    const integer = (name) => {
      const cell = row[columns.indexOf(name)] ?? "";
      return INTEGER.test(cell) ? BigInt(cell) : null;
    };
    const { state } = this;
    const start = integer("start_ns") ?? integer("ts_ns");
    const [track, site] = [integer("track"), integer("site")].map((id) =>
      id === null ? id : Number(id),
    );
    if (start === null) return site === null ? undefined : this.chooseSite(site);
    const end = integer("end_ns") ?? start + (integer("dur_ns") ?? 0n);
    const origin = BigInt(state.outline.origin);
    const span = { start: Number(start - origin), end: Number(end - origin) };
    const question = { start: String(start), end: String(end), track };
    /** @type {Details | null} */
    const zone = columns.includes("start_ns") ? await ask("locate", { ...question, site }) : null;
    const isIt = zone?.start === span.start && (end === start || zone.end === span.end);
    const found = isIt ? zone : await ask("locate_mark", question);
    if (found) return state.jumpTo(found);
    // It is no zone or mark, so its time is marked instead.
    state.focus(span);
    state.set({
      selected: null,
      range: { ...span, end: Math.max(span.end, span.start + 1), tracks: null },
    });
  }
}

/**
 * @param {string} title
 * @param {number} at
 * @param {boolean} isNumber
 * @returns {Column<Row>}
 */
function columnOf(title, at, isNumber) {
  return {
    title,
    kind: isNumber ? "number" : "text",
    value: (row) => {
      const cell = row[at] ?? "";
      if (!isNumber) return cell;
      return INTEGER.test(cell) ? BigInt(cell) : Number(cell || -Infinity);
    },
    show: (row) => row[at] ?? make("span", "muted", "null"),
  };
}
