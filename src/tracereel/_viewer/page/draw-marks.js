// The strips beside zones: frames, messages, time off the CPU and the like.

import { wash, writeLabel, writeWithin } from "./brushes.js";
import { duration } from "./format.js";
import { theme } from "./theme.js";

/** @import { Band } from "./layout.js" */
/** @import { Scene } from "./pane.js" */
/** @import { Items } from "./picture.js" */

/**
 * For each layer and each of its shades: what a mark is called, and its colour.
 * @type {Record<string, [string, "muted" | "accent" | "warning" | "danger"][]>}
 */
const SHADES = {
  frames: [["Frame", "accent"]],
  switches: [
    ["Off the CPU: waiting", "muted"],
    ["Off the CPU: preempted", "warning"],
  ],
  stalls: [["Waiting for the collector", "danger"]],
  locks: [
    ["Lock", "accent"],
    ["Lock, mostly waiting", "danger"],
  ],
  samples: [
    ["Sample", "muted"],
    ["Waiting", "muted"],
    ["Waiting for the GIL", "warning"],
    ["Waiting for a lock", "danger"],
  ],
  instants: [
    ["Message", "accent"],
    ["Warning", "warning"],
    ["Error", "danger"],
  ],
  events: [["Event", "accent"]],
};

/**
 * @param {string} layer
 * @param {number} shade
 */
export const markKind = (layer, shade = 0) => SHADES[layer][shade][0];

/**
 * @param {Scene} scene
 * @param {Band} band
 * @param {Items} items
 */
export function drawMarks(scene, band, items) {
  const { context, scale } = scene;
  const shown = items.on(band.track).toSorted((a, b) => items.start(a) - items.start(b));
  const height = band.heightOf(0);
  /** @param {number | undefined} item */
  const leftOf = (item, none = 0) => (item === undefined ? none : scale.x(items.start(item)));
  shown.forEach((item, position) => {
    const left = leftOf(item);
    const right = scale.x(items.end(item));
    const color = theme[SHADES[band.layer][items.site(item)][1]];
    if (band.layer === "frames") {
      drawFrame(scene, band, items, item);
    } else if (band.layer === "instants" || band.layer === "events") {
      const room = leftOf(shown[position + 1], scale.width + 9) - left;
      const isCrowded = Math.max(room, left - leftOf(shown[position - 1], -9)) < 5;
      if (isCrowded) wash(context, color, 0.7, Math.floor(left), band.top + 3, 1, height - 6);
      else drawPoint(scene, left, band.top + height / 2, color);
      context.fillStyle = theme.muted;
      const name = items.labels[item]?.[0];
      if (name && room > 44) writeWithin(context, name, left + 8, band.top + 8, room - 16);
    } else {
      wash(context, color, 0.6, left, band.top + 1, Math.max(1, right - left), height - 2);
    }
  });
}

/**
 * @param {Scene} scene
 * @param {number} x
 * @param {number} y
 * @param {string} color
 */
function drawPoint({ context }, x, y, color) {
  context.fillStyle = color;
  context.fill(new Path2D(`M${x} ${y - 4.5}l4 4.5l-4 4.5l-4-4.5z`));
}

/**
 * @param {Scene} scene
 * @param {Band} band
 * @param {Items} items
 * @param {number} item
 */
function drawFrame({ context, scale }, band, items, item) {
  const left = Math.round(scale.x(items.start(item)));
  const right = Math.round(scale.x(items.end(item)));
  wash(context, theme.accent, 0.16, left, band.top, right - left, band.heightOf(0));
  wash(context, theme.accent, right - left > 3 ? 0.9 : 0.3, left, band.top, 1, band.heightOf(0));
  if (items.count(item) === 1) {
    const length = duration(items.end(item) - items.start(item));
    context.fillStyle = theme.text;
    if (right - left > 50) writeLabel(context, length, "", Math.max(0, left), right, band.top + 9);
  }
}
