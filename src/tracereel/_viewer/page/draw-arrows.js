// Flows: all of them faintly, and those of the selected zone strongly.

import { holdsZones } from "./picture.js";
import { theme } from "./theme.js";

/** @import { Band, Entry } from "./layout.js" */
/** @import { Scene } from "./pane.js" */
/** @import { Picture } from "./picture.js" */

const FAR = 4000;
const SPACING = 16;
/** @type {WeakMap<Picture, Map<string, number>>} */
const knownRows = new WeakMap();

/**
 * @param {Scene} scene
 * @param {Map<number, Entry>} byTrack
 */
export function drawArrows(scene, byTrack) {
  const { context, picture, state } = scene;
  context.save();
  if (state.showsArrows) {
    context.strokeStyle = context.fillStyle = theme.text;
    context.globalAlpha = picture.arrows.length > 40 ? 0.3 : 0.45;
    for (const arrow of thinnedOut(scene)) drawArrow(scene, byTrack, arrow);
  }
  context.strokeStyle = context.fillStyle = theme.accent;
  context.globalAlpha = 1;
  context.lineWidth = 1.75;
  for (const arrow of state.selected?.arrows ?? []) drawArrow(scene, byTrack, arrow);
  context.restore();
}

/**
 * The arrows to draw: only one of each bundle that would look like a single thick arrow.
 * @param {Scene} scene
 */
function thinnedOut({ picture, scale }) {
  /** @param {number} time */
  const slot = (time) => Math.floor((time * scale.pixelsPerNs) / SPACING);
  /** @param {Arrow} arrow */
  const bundle = ([from, start, to, end]) => `${from} ${slot(start)} ${to} ${slot(end)}`;
  return new Map(picture.arrows.map((arrow) => [bundle(arrow), arrow])).values();
}

/**
 * @param {Scene} scene
 * @param {Map<number, Entry>} byTrack
 * @param {Arrow} arrow
 */
function drawArrow({ context, scale, picture }, byTrack, [fromTrack, fromTime, toTrack, toTime]) {
  const [from, to] = [byTrack.get(fromTrack), byTrack.get(toTrack)];
  if (!from || !to) return;
  const [x0, x1] = [
    Math.max(scale.exactX(fromTime), -FAR),
    Math.min(scale.exactX(toTime), FAR * 2),
  ];
  if (x1 < 0 || x0 > scale.width) return;
  const [y0, y1] = [heightAt(picture, from, fromTime), heightAt(picture, to, toTime)];
  const bend = Math.min(60, Math.max(12, (x1 - x0) / 2));
  context.stroke(new Path2D(`M${x0} ${y0}C${x0 + bend} ${y0} ${x1 - bend} ${y1} ${x1 - 4} ${y1}`));
  context.fill(new Path2D(`M${x1} ${y1}l-6-3v6z`));
}

/**
 * The height at which an arrow meets a track: the middle of the innermost zone at that time.
 * @param {Picture} picture
 * @param {Entry} entry
 * @param {number} time
 */
function heightAt(picture, entry, time) {
  const band = entry.bands.find(({ layer }) => holdsZones(layer));
  if (!band) return (entry.top + entry.bottom) / 2;
  const rows = knownRows.get(picture) ?? new Map();
  const key = `${band.track} ${time}`;
  const row = rows.get(key) ?? innermostRow(picture, band, time);
  knownRows.set(picture, rows.set(key, row));
  return band.topOf(row) + band.heightOf(row) / 2;
}

/**
 * @param {Picture} picture
 * @param {Band} band
 * @param {number} time
 */
function innermostRow(picture, band, time) {
  const items = picture.layers.get(band.layer);
  let row = 0;
  for (const item of items?.on(band.track) ?? []) {
    if (items && items.start(item) <= time && time <= items.end(item)) {
      row = Math.max(row, items.depth(item));
    }
  }
  return row;
}
