// A table that sorts by any column, and makes its rows as they are scrolled to.

import { button, fill, make } from "./dom.js";

/** @import { Child } from "./dom.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => number | bigint | string} value what it sorts by
 * @property {(row: Row) => Child | Child[]} show
 * @property {"number" | "name" | "place" | "text"} kind
 * @property {(row: Row) => number} [share] draws a bar, from 0 to 1
 * @property {string} [hint]
 */

const PAGE = 100;

/** @template Row */
export class Table {
  #head = make("tr");
  #body = make("tbody");
  #end = make("div", "end");
  element = make("div", "table", make("table", "", make("thead", "", this.#head), this.#body));
  /** @type {Column<Row>[]} */
  #columns = [];
  /** @type {Row[]} */
  #rows = [];
  /** @type {((row: Row) => void) | null} */
  choose = null;

  /** @param {string | null} sortedBy a column's title, or null for the order of the rows */
  constructor(sortedBy) {
    this.sortedBy = sortedBy;
    this.isDescending = true;
    this.element.append(this.#end);
    const options = { root: this.element, rootMargin: "300px" };
    new IntersectionObserver((seen) => {
      if (seen.some((entry) => entry.isIntersecting)) this.#addRows();
    }, options).observe(this.#end);
  }

  /**
   * @param {Column<Row>[]} columns
   * @param {Row[]} rows
   */
  show(columns, rows) {
    const value = columns.find(({ title }) => title === this.sortedBy)?.value;
    const sign = this.isDescending ? -1 : 1;
    this.#columns = columns;
    this.#rows = value ? rows.toSorted((a, b) => sign * compare(value(a), value(b))) : rows;
    fill(this.#head, ...columns.map((column) => this.#heading(column, rows)));
    fill(this.#body);
    this.#addRows();
    this.element.scrollTop = 0;
  }

  /**
   * @param {Column<Row>} column
   * @param {Row[]} rows
   */
  #heading({ title, kind, hint }, rows) {
    const sort = () => {
      this.isDescending = this.sortedBy === title ? !this.isDescending : kind === "number";
      this.sortedBy = title;
      this.show(this.#columns, rows);
    };
    const cell = make("th", kind, button(title, sort));
    cell.title = hint ?? "";
    if (title === this.sortedBy) cell.ariaSort = this.isDescending ? "descending" : "ascending";
    return cell;
  }

  #addRows() {
    const shown = this.#body.childElementCount;
    for (const row of this.#rows.slice(shown, shown + PAGE)) {
      const line = make("tr", "", ...this.#columns.map((column) => cellOf(column, row)));
      this.#body.append(line);
      if (!this.choose) continue;
      const choose = () => {
        this.#body.querySelector(".chosen")?.classList.remove("chosen");
        line.classList.add("chosen");
        this.choose?.(row);
      };
      line.tabIndex = 0;
      line.addEventListener("click", choose);
      line.addEventListener("keydown", ({ key }) => key === "Enter" && choose());
    }
  }
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Row} row
 */
function cellOf({ kind, show, value, share }, row) {
  const cell = make("td", share ? `${kind} bar` : kind, ...[show(row)].flat());
  cell.title = String(value(row));
  if (share) cell.style.setProperty("--share", `${100 * (share(row) || 0)}%`);
  return cell;
}

/**
 * @param {number | bigint | string} a
 * @param {number | bigint | string} b
 */
function compare(a, b) {
  if (typeof a === "string" && typeof b === "string") return a.localeCompare(b);
  return a < b ? -1 : Number(a > b);
}
