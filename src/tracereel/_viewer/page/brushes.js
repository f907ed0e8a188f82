// Small things that several drawings share.

import { make } from "./dom.js";

/** @import { Context } from "./surface.js" */

const MOST_REMEMBERED = 20_000;
/** @type {Map<string, number>} */
const widths = new Map();
/** @type {Map<string, CanvasPattern>} */
const hatches = new Map();

/**
 * @param {Context} context
 * @param {string} text
 */
function widthOf(context, text) {
  if (widths.size > MOST_REMEMBERED) widths.clear();
  const width = widths.get(text) ?? context.measureText(text).width;
  widths.set(text, width);
  return width;
}

/**
 * Write as much of a text as fits. Returns the width that it took.
 * @param {Context} context
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {number} room
 */
export function writeWithin(context, text, x, y, room) {
  const width = widthOf(context, text);
  if (width <= room) {
    context.fillText(text, x, y);
    return width;
  }
  const fitting = Math.floor(((room - 9) / width) * text.length);
  if (fitting >= 2) context.fillText(`${text.slice(0, fitting)}…`, x, y, room);
  return room;
}

/**
 * A name in a box, and a fainter note if there is room for all of it.
 * @param {Context} context
 * @param {string} name
 * @param {string} note
 * @param {number} left
 * @param {number} right
 * @param {number} y
 */
export function writeLabel(context, name, note, left, right, y) {
  const x = left + 10 + writeWithin(context, name, left + 4, y, right - left - 7);
  if (right - x > 30 && widthOf(context, note) < right - x - 3) {
    context.globalAlpha = 0.68;
    context.fillText(note, x, y);
    context.globalAlpha = 1;
  }
}

/**
 * Diagonal stripes, which mean that something is missing.
 * @param {string} color
 */
export function hatch(color) {
  let pattern = hatches.get(color);
  if (!pattern) {
    const tile = Object.assign(make("canvas"), { width: 8, height: 8 });
    const context = /** @type {Context} */ (tile.getContext("2d"));
    context.strokeStyle = color;
    context.lineWidth = 1.5;
    context.stroke(new Path2D("M-2 10l12-12M-2 2l4-4M6 10l4-4"));
    pattern = /** @type {CanvasPattern} */ (context.createPattern(tile, "repeat"));
    hatches.set(color, pattern);
  }
  return pattern;
}

/**
 * @param {Context} context
 * @param {string | CanvasPattern} style
 * @param {number} alpha
 * @param {[x: number, y: number, width: number, height: number]} box
 */
export function wash(context, style, alpha, ...box) {
  context.fillStyle = style;
  context.globalAlpha = alpha;
  context.fillRect(...box);
  context.globalAlpha = 1;
}
