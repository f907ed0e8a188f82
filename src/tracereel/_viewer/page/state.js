// What the user is looking at. Every part of the page follows it, and changes it.

import { clamp } from "./format.js";

const SHORTEST_VIEW = 10;
/** The share of the view's width that a zone takes once it is jumped to. */
const FOCUS = 0.6;

/** @typedef {"open" | "closed"} Fold */

class Fields {
  /** @type {Span | null} null is the whole trace, which may still be growing. */
  zoom = null;
  /** @type {Part | null} */
  range = null;
  /** @type {Part | null} The range while it is being dragged out. */
  draft = null;
  /** @type {Details | null} */
  selected = null;
  /** @type {Details | null} Setting it scrolls to that zone. */
  revealed = null;
  /** @type {number | null} */
  site = null;
  search = "";
  query = "";
  tab = "statistics";
  scroll = 0;
  /** @type {string[]} Lanes. */
  pinned = [];
  /** @type {Map<string, Fold>} By lane or group, where the user chose. */
  folds = new Map();
  showsArrows = true;
  /** @type {Error | null} */
  failure = null;

  /** @param {Outline} outline */
  constructor(outline) {
    this.outline = outline;
  }
}

export class State extends Fields {
  /** @type {[(keyof Fields)[], () => void][]} */
  #listeners = [];

  /** @param {Partial<Fields>} changes */
  set(changes) {
    Object.assign(this, changes);
    for (const [fields, listener] of this.#listeners) {
      if (fields.some((field) => field in changes)) listener();
    }
  }

  /**
   * @param {(keyof Fields)[]} fields
   * @param {() => void} listener
   */
  on(fields, listener) {
    this.#listeners.push([fields, listener]);
  }

  /** @returns {Span} */
  get whole() {
    return { start: 0, end: Math.max(this.outline.duration, SHORTEST_VIEW) };
  }

  get view() {
    return this.zoom ?? this.whole;
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  show(start, end) {
    const most = this.whole.end;
    const length = clamp(end - start, Math.max(SHORTEST_VIEW, most * 2 ** -48), most);
    const first = clamp((start + end - length) / 2, 0, most - length);
    this.set({ zoom: length < most ? { start: first, end: first + length } : null });
  }

  /**
   * @param {number} factor below 1 zooms in
   * @param {number} anchor what stays in place, as a share of the width
   */
  zoomBy(factor, anchor) {
    const { start, end } = this.view;
    const gain = Math.max((end - start) * factor, SHORTEST_VIEW) - (end - start);
    this.show(start - gain * anchor, end + gain * (1 - anchor));
  }

  /** @param {number} share of the width */
  panBy(share) {
    const { start, end } = this.view;
    this.show(start + share * (end - start), end + share * (end - start));
  }

  /**
   * Fit a time range into the view. A moment is only centred.
   * @param {Span} span
   */
  focus({ start, end }) {
    const length = end > start ? (end - start) / FOCUS : this.view.end - this.view.start;
    this.show((start + end - length) / 2, (start + end + length) / 2);
  }

  /** @param {Details} details */
  jumpTo(details) {
    this.focus(details);
    this.set({ selected: details, revealed: details });
  }

  /**
   * @param {string} id
   * @param {Fold} fold
   */
  fold(id, fold) {
    this.set({ folds: new Map(this.folds).set(id, fold) });
  }
}
