// A scrolling list of lanes. Only those in view are asked for, drawn and given a header.

import { wash } from "./brushes.js";
import { make } from "./dom.js";
import { drawArrows } from "./draw-arrows.js";
import { drawMarks } from "./draw-marks.js";
import { drawGaps, drawGrid, drawRange, drawSelection } from "./draw-overlays.js";
import { drawPlot } from "./draw-plot.js";
import { drawZones } from "./draw-zones.js";
import { header } from "./headers.js";
import { holdsZones } from "./picture.js";
import { Scale } from "./scale.js";
import { Surface } from "./surface.js";
import { theme } from "./theme.js";

/** @import { Entry } from "./layout.js" */
/** @import { Items, Picture } from "./picture.js" */
/** @import { State } from "./state.js" */
/** @import { Context } from "./surface.js" */

/**
 * @typedef {object} Scene
 * @property {Context} context
 * @property {Scale} scale
 * @property {State} state
 * @property {Picture} picture
 * @property {number} top
 * @property {number} bottom
 */

/** Rows this far out of view are fetched too, so that scrolling shows no blank edge. */
const MARGIN = 54;
const REACH = 4;

export class Pane {
  /** @type {Entry[]} */
  entries = [];
  /** @type {Picture | null} */
  picture = null;
  zonesDrawn = 0;
  surface = new Surface((context) => this.#draw(context));
  #names = make("div", "headers");
  /** @type {Map<Entry, HTMLElement>} */
  #headers = new Map();
  /** @type {Map<number, Entry>} */
  #byTrack = new Map();

  /** @param {State} state */
  constructor(state) {
    this.state = state;
    this.surface.stage.prepend(this.#names);
  }

  get scale() {
    return new Scale(this.state.view, this.surface.width);
  }

  /** @param {Entry[]} entries */
  setEntries(entries) {
    this.entries = entries;
    this.#byTrack.clear();
    for (const entry of entries) {
      // A lane comes after its group, and takes its place unless the group is closed.
      for (const { track } of entry.lane ? [entry.lane] : entry.members) {
        if (track !== null) this.#byTrack.set(track, entry);
      }
    }
    this.surface.contentHeight = entries.at(-1)?.bottom ?? 0;
    this.surface.redraw();
  }

  /**
   * @param {number} top
   * @param {number} bottom
   */
  between(top, bottom) {
    return this.entries.filter((entry) => entry.bottom > top && entry.top <= bottom);
  }

  /** @param {PictureRequest} request */
  addNeeds({ strips, plots }) {
    const [top, bottom] = [this.surface.top - MARGIN, this.surface.bottom + MARGIN];
    for (const { lane, bands } of this.between(top, bottom)) {
      if (lane?.plot) plots.push(lane.plot.number);
      for (const band of bands) {
        strips[band.layer] ??= [];
        strips[band.layer].push([band.track, ...band.rowsBetween(top, bottom)]);
      }
    }
  }

  /**
   * What is under a point, or within a few pixels of it.
   * @param {{x: number, y: number}} point
   * @returns {{items: Items, item: number} | null}
   */
  itemAt({ x, y }) {
    const band = this.between(y, y)[0]?.bands.find(({ top, bottom }) => top <= y && y < bottom);
    const items = band && this.picture?.layers.get(band.layer);
    if (!band || !items) return null;
    const { scale } = this;
    const row = band.rowAt(y);
    let [best, nearest] = [-1, REACH];
    for (const item of items.on(band.track).filter((item) => items.depth(item) === row)) {
      const [left, right] = [scale.x(items.start(item)), scale.x(items.end(item))];
      // Of two that are within a pixel, the one that was drawn on top: the thinner, or the heavier.
      const tie = right - left >= 3 ? 0.9 : 0.5 / (1 + items.weight(item));
      const distance = Math.max(0, Math.floor(left) - x, x - Math.max(right, left + 1)) + tie;
      if (distance < nearest) [best, nearest] = [item, distance];
    }
    return best < 0 ? null : { items, item: best };
  }

  /** @param {Context} context */
  #draw(context) {
    const { top, bottom } = this.surface;
    const visible = this.between(top, bottom);
    this.#placeHeaders(visible);
    if (!this.picture) return;
    const { picture, scale, state } = this;
    const scene = { context, scale, state, picture, top, bottom };
    drawGrid(scene);
    this.zonesDrawn = 0;
    for (const entry of visible) {
      const height = entry.bottom - entry.top;
      if (!entry.lane) wash(context, theme.raised, 1, 0, entry.top, scale.width, height);
      wash(context, theme.line, 0.7, 0, entry.bottom - 1, scale.width, 1);
      if (entry.lane?.plot) drawPlot(scene, entry, entry.lane.plot);
      for (const band of entry.bands) {
        const items = picture.layers.get(band.layer);
        if (items && holdsZones(band.layer)) this.zonesDrawn += drawZones(scene, band, items);
        else if (items) drawMarks(scene, band, items);
      }
    }
    drawGaps(scene, visible);
    drawRange(scene, visible);
    drawArrows(scene, this.#byTrack);
    drawSelection(scene, visible);
  }

  /** @param {Entry[]} visible */
  #placeHeaders(visible) {
    const old = this.#headers;
    this.#headers = new Map(visible.map((e) => [e, old.get(e) ?? header(this.state, e)]));
    if (old.size !== visible.length || visible.some((entry) => !old.has(entry))) {
      this.#names.replaceChildren(...this.#headers.values());
    }
    for (const [entry, element] of this.#headers) {
      const above = this.surface.top - entry.top;
      element.style.top = `${-above}px`;
      // A tall lane's name stays in view.
      element.style.paddingTop = `${Math.max(0, Math.min(above, entry.bottom - entry.top - 46))}px`;
    }
  }
}
