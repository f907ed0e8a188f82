// Where each group, lane and row is, from the top.

import { holdsZones } from "./picture.js";

/** @import { Fold } from "./state.js" */

export const ROW = 18;
const THIN_ROW = 2;
const MOST_THIN_ROWS = 16;
const GROUP = 24;
const LEAST_LANE = 24;
const PADDING = 3;
const PLOT = { open: 46, closed: LEAST_LANE };
/** @type {Record<string, number>} */
const MARK_HEIGHTS = { frames: ROW, instants: 16, events: 16, samples: 6 };
const BAR = 8;
/** Beside other lanes, a deep one begins with about its share of this many full rows. */
const SHARED_ROWS = 28;
const LEAST_ROWS = 6;

/** A strip at its height on the page. Its first rows have full height, and some more are thin. */
export class Band {
  /**
   * @param {Strip} strip
   * @param {number} top
   * @param {number} mostFull
   */
  constructor({ layer, track, rows }, top, mostFull) {
    this.layer = layer;
    this.track = track;
    this.rows = rows;
    this.top = top;
    this.rowHeight = holdsZones(layer) ? ROW : (MARK_HEIGHTS[layer] ?? BAR);
    this.full = Math.min(rows, mostFull);
    this.shown = Math.min(rows, this.full + MOST_THIN_ROWS);
    this.bottom = this.topOf(this.shown);
  }

  /** @param {number} row */
  topOf(row) {
    const full = Math.min(row, this.full);
    return this.top + full * this.rowHeight + (Math.min(row, this.shown) - full) * THIN_ROW;
  }

  /** @param {number} row */
  heightOf(row) {
    return row < this.full ? this.rowHeight - 1 : THIN_ROW;
  }

  /** @param {number} y */
  rowAt(y) {
    const beyond = y - this.topOf(this.full);
    return Math.floor(beyond < 0 ? (y - this.top) / this.rowHeight : this.full + beyond / THIN_ROW);
  }

  /**
   * The first row between these heights, and one past the last.
   * @param {number} top
   * @param {number} bottom
   * @returns {[number, number]}
   */
  rowsBetween(top, bottom) {
    return [
      Math.max(0, this.rowAt(top)),
      Math.max(0, Math.min(this.shown, this.rowAt(bottom) + 1)),
    ];
  }
}

/**
 * A lane, or the heading of a group.
 * @typedef {object} Entry
 * @property {string} id
 * @property {string} name
 * @property {Lane | null} lane
 * @property {Lane[]} members of a group
 * @property {Band[]} bands
 * @property {boolean} isClosed
 * @property {number} top
 * @property {number} bottom
 */

/** @param {Lane} lane */
export const groupId = (lane) => `group:${lane.group}`;

/**
 * @param {Lane[]} lanes
 * @param {Map<string, Fold>} folds
 * @param {boolean} hasGroups
 */
export function layOut(lanes, folds, hasGroups) {
  const deep = lanes.filter((lane) => lane.strips.some((strip) => strip.rows > LEAST_ROWS)).length;
  const share = Math.max(LEAST_ROWS, Math.floor(SHARED_ROWS / deep));
  const usualRows = lanes.length > 1 ? share : Infinity;
  /** @type {Entry[]} */
  const entries = [];
  let group = /** @type {Entry | null} */ (null);
  for (const lane of lanes) {
    let top = entries.at(-1)?.bottom ?? 0;
    if (hasGroups && group?.name !== lane.group) {
      const id = groupId(lane);
      const place = { top, bottom: top + GROUP, isClosed: folds.get(id) === "closed" };
      group = { id, name: lane.group, lane: null, members: [], bands: [], ...place };
      entries.push(group);
      top = group.bottom;
    }
    group?.members.push(lane);
    if (!group?.isClosed) entries.push(placeLane(lane, top, folds.get(lane.id), usualRows));
  }
  return entries;
}

/**
 * @param {Lane} lane
 * @param {number} top
 * @param {Fold | undefined} fold
 * @param {number} usualRows
 * @returns {Entry}
 */
function placeLane(lane, top, fold, usualRows) {
  let y = top + PADDING;
  const bands = lane.strips.map((strip) => {
    const usual = strip.rows <= usualRows + 2 ? strip.rows : usualRows;
    const band = new Band(strip, y, fold ? { open: Infinity, closed: 1 }[fold] : usual);
    y = band.bottom;
    return band;
  });
  const bottom = lane.plot ? top + PLOT[fold ?? "open"] : Math.max(y + PADDING, top + LEAST_LANE);
  const isClosed = fold === "closed";
  return { id: lane.id, name: lane.name, lane, members: [], bands, isClosed, top, bottom };
}
