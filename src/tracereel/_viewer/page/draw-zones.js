// Zones. Those with room for a label are boxes, and all others are pixels of a bitmap.

import { hatch, wash, writeLabel } from "./brushes.js";
import { fadedPaint, paintOf } from "./colors.js";
import { make } from "./dom.js";
import { duration } from "./format.js";
import { theme } from "./theme.js";

/** @import { Paint } from "./colors.js" */
/** @import { Band } from "./layout.js" */
/** @import { Scene } from "./pane.js" */
/** @import { Items } from "./picture.js" */

const THIN = 3;
const LABELLED = 26;
const scratch = make("canvas");

/**
 * @param {Scene} scene
 * @param {Band} band
 * @param {Items} items
 * @returns {number} how many zones are in view
 */
export function drawZones(scene, band, items) {
  const { scale } = scene;
  const [first, last] = band.rowsBetween(scene.top, scene.bottom);
  if (first >= last) return 0;
  const pixels = new Pixels(scale.width, last - first);
  const paintFor = painter(scene, items);
  let count = 0;
  for (const item of items.on(band.track)) {
    const row = items.depth(item);
    const left = scale.x(items.start(item));
    const right = scale.x(items.end(item));
    if (row < first || row >= last || right < 0 || left > scale.width) continue;
    count += items.count(item);
    const paint = paintFor(item);
    const isWide = right - left >= THIN && items.count(item) === 1;
    if (items.isUnfinished(item) || (isWide && right - left >= LABELLED)) {
      drawBox(scene, band, items, item, paint);
    } else if (isWide) {
      pixels.paint(row - first, Math.round(left), right - 1, paint.pixel, 0);
    } else {
      const weight = paint === paintFor.faded ? 0 : items.weight(item);
      pixels.paint(row - first, left, right, paint.strong, weight);
    }
  }
  pixels.copyTo(scene, band, first);
  return count;
}

/**
 * While there is a search, what does not match it is faded.
 * @param {Scene} scene
 * @param {Items} items
 */
function painter({ picture, state }, items) {
  const wanted = state.search.toLowerCase();
  const faded = fadedPaint();
  /** @param {string | null} text */
  const matches = (text) => text?.toLowerCase().includes(wanted);
  /** @param {number} item It may match by its arguments, which a picture lacks. */
  const isSelected = (item) =>
    state.selected?.start === items.start(item) && state.selected.end === items.end(item);
  /** @type {Paint[]} */
  const bySite = [];
  /** @param {number} item */
  const paintFor = (item) => {
    const site = items.site(item);
    let paint = bySite[site];
    if (!paint) {
      paint = matches(picture.sites[site][0]) ? paintOf(picture.sites[site]) : faded;
      bySite[site] = paint;
    }
    const isOwnMatch = paint === faded && (items.labels[item]?.some(matches) || isSelected(item));
    return isOwnMatch ? paintOf(picture.sites[site]) : paint;
  };
  return Object.assign(paintFor, { faded });
}

/**
 * @param {Scene} scene
 * @param {Band} band
 * @param {Items} items
 * @param {number} item
 * @param {Paint} paint
 */
function drawBox({ context, scale, picture }, band, items, item, paint) {
  const row = items.depth(item);
  const left = Math.round(scale.x(items.start(item)));
  const right = Math.max(left + 2, Math.round(scale.x(items.end(item))));
  const top = band.topOf(row);
  const height = band.heightOf(row);
  context.fillStyle = paint.fill;
  context.fillRect(left, top, right - left - 1, height);
  const isUnfinished = items.isUnfinished(item);
  if (isUnfinished) {
    wash(context, hatch(theme.surface), 0.45, left, top, right - left - 1, height);
    wash(context, theme.danger, 1, right - 3, top, 3, height);
  }
  const from = Math.max(left, 0);
  const to = Math.min(right, scale.width);
  if (row < band.full && to - from >= LABELLED) {
    const text = items.labels[item]?.[1];
    const name = picture.zoneName(items, item) + (text ? ` · ${text}` : "");
    const length = duration(items.end(item) - items.start(item));
    context.fillStyle = paint.ink;
    writeLabel(context, name, isUnfinished ? `at least ${length}` : length, from, to, top + 9);
  }
}

/** One line of pixels for each row. Filling tens of thousands of rectangles would be slow. */
class Pixels {
  /**
   * @param {number} width in CSS pixels
   * @param {number} rows
   */
  constructor(width, rows) {
    this.image = new ImageData(width, rows);
    this.width = width;
    this.colors = new Uint32Array(this.image.data.buffer);
    this.weights = new Float32Array(width * rows);
    this.isEmpty = true;
  }

  /**
   * Paint an item at least one pixel wide. Where two share a pixel, the heavier stays.
   * @param {number} row
   * @param {number} left
   * @param {number} right
   * @param {number} color
   * @param {number} weight
   */
  paint(row, left, right, color, weight) {
    const first = Math.min(Math.max(0, Math.floor(left)), this.width - 1);
    const last = Math.min(Math.max(first + 1, Math.round(right)), this.width);
    for (let at = row * this.width + first; at < row * this.width + last; at++) {
      if (weight >= this.weights[at]) {
        this.weights[at] = weight;
        this.colors[at] = color;
      }
    }
    this.isEmpty = false;
  }

  /**
   * @param {Scene} scene
   * @param {Band} band
   * @param {number} first
   */
  copyTo({ context }, band, first) {
    if (this.isEmpty) return;
    const { width, height } = this.image;
    Object.assign(scratch, { width, height }).getContext("2d")?.putImageData(this.image, 0, 0);
    for (let line = 0; line < height; line++) {
      const row = first + line;
      context.drawImage(scratch, 0, line, width, 1, 0, band.topOf(row), width, band.heightOf(row));
    }
  }
}
