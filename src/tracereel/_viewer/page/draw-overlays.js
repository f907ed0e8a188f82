// What lies over or under the lanes: the grid, gaps, the range and the selection.

import { hatch, wash, writeWithin } from "./brushes.js";
import { theme } from "./theme.js";

/** @import { Entry } from "./layout.js" */
/** @import { Scene } from "./pane.js" */

/** @param {Scene} scene */
export function drawGrid({ context, scale, top, bottom }) {
  context.fillStyle = theme.grid;
  for (const time of scale.ticks().times) {
    context.fillRect(Math.round(scale.x(time)), top, 1, bottom - top);
  }
}

/**
 * Where a loss is drawn. One whose start is unknown has no place, and one with no end goes on.
 * @param {Loss} loss
 * @param {Span} whole
 * @returns {Span | null}
 */
export function spanOfLoss({ start, end }, whole) {
  if (start === null) return end === null ? null : { start: end, end };
  return { start, end: end ?? whole.end };
}

/**
 * @param {Scene} scene
 * @param {Entry[]} visible
 */
export function drawGaps({ context, scale, state, picture, top, bottom }, visible) {
  for (const [start, end] of picture.unread) {
    const left = scale.x(start);
    wash(context, hatch(theme.muted), 0.22, left, top, scale.x(end) - left, bottom - top);
  }
  for (const { start, end } of state.outline.kept?.gaps ?? []) {
    if (end < scale.start || start > scale.end) continue;
    const left = Math.max(scale.x(start), 0);
    const width = Math.min(scale.x(end), scale.width) - left;
    wash(context, theme.surface, 0.6, left, top, width, bottom - top);
    context.fillStyle = theme.muted;
    if (width > 90) writeWithin(context, "Detail not kept", left + 5, bottom - 12, width - 10);
  }
  for (const loss of state.outline.losses) {
    const span = spanOfLoss(loss, state.whole);
    if (!span || span.end < scale.start || span.start > scale.end) continue;
    const left = Math.min(scale.x(span.start), scale.width - 3);
    const width = Math.max(3, scale.x(span.end) - left);
    const lanes = visible.filter(({ lane }) => lane?.track === loss.track);
    for (const place of loss.track === null ? [{ top, bottom }] : lanes) {
      const y = Math.max(top, place.top);
      wash(context, theme.danger, width > 8 ? 0.1 : 0.7, left, y, width, place.bottom - y);
      wash(context, hatch(theme.danger), 0.45, left, y, width, place.bottom - y);
      if (width > 60) {
        const x = Math.max(left, 0) + 4;
        wash(context, theme.danger, 1, x, y + 4, 34, 15);
        context.fillStyle = theme.surface;
        writeWithin(context, "Lost", x + 5, y + 12, 28);
      }
    }
  }
}

/**
 * @param {Scene} scene
 * @param {Entry[]} visible
 */
export function drawRange({ context, scale, state, top, bottom }, visible) {
  const range = state.draft ?? state.range;
  if (!range) return;
  const [left, right] = [range.start, range.end].map((time) => Math.round(scale.x(time)));
  const chosen = visible.filter(({ lane }) => range.tracks?.includes(lane?.track ?? -1));
  for (const place of range.tracks ? chosen : [{ top, bottom }]) {
    wash(context, theme.accent, 0.16, left, place.top, right - left, place.bottom - place.top);
  }
  for (const x of [left, right]) wash(context, theme.accent, 1, x, top, 1, bottom - top);
}

/**
 * @param {Scene} scene
 * @param {Entry[]} visible
 */
export function drawSelection({ context, scale, state: { selected } }, visible) {
  if (!selected) return;
  for (const band of visible.flatMap((entry) => entry.bands)) {
    if (band.layer !== selected.layer || band.track !== selected.track) continue;
    const [left, right] = [selected.start, selected.end].map((time) => Math.round(scale.x(time)));
    const pad = Math.max(0, (8 - (right - left)) / 2);
    const y = band.topOf(selected.depth);
    context.lineWidth = 2;
    context.strokeStyle = theme.text;
    context.strokeRect(left - pad, y, right - left + 2 * pad, band.heightOf(selected.depth));
  }
}
