// A counter as steps. Where many values share a pixel, the line reaches the least and the most.

import { paintOf } from "./colors.js";
import { theme } from "./theme.js";

/** @import { Entry } from "./layout.js" */
/** @import { Scene } from "./pane.js" */

/**
 * @param {Scene} scene
 * @param {Entry} entry
 * @param {PlotScale} plot
 */
export function drawPlot({ context, scale, picture, state }, entry, plot) {
  const steps = picture.plots.get(plot.number);
  if (!steps?.length) return;
  const least = Math.min(0, plot.least);
  const most = Math.max(0, plot.most);
  const room = entry.bottom - entry.top - 8;
  /** @param {number} value */
  const y = (value) => entry.bottom - 3 - (room * (value - least)) / (most - least || 1);
  const line = new Path2D();
  for (let at = 0; at < steps.length; at += 4) {
    const x = scale.x(steps[at]);
    for (const value of steps.subarray(at + 1, at + 4)) line.lineTo(x, y(value));
    line.lineTo(scale.x(steps[at + 4] ?? state.whole.end), y(steps[at + 3]));
  }
  const area = new Path2D(line);
  area.lineTo(scale.x(state.whole.end), y(0));
  area.lineTo(scale.x(steps[0]), y(0));
  const { fill } = paintOf([entry.name, null]);
  context.save();
  context.fillStyle = fill;
  context.globalAlpha = 0.45;
  context.fill(area);
  context.globalAlpha = 1;
  context.strokeStyle = `color-mix(in oklab, ${fill} 68%, ${theme.text})`;
  context.lineJoin = "bevel";
  context.stroke(line);
  context.restore();
}

/**
 * The step that holds at a time.
 * @param {Float64Array} steps
 * @param {number} time
 */
export function stepAt(steps, time) {
  let at = -4;
  while (steps[at + 4] <= time) at += 4;
  if (at < 0) return null;
  const [start, least, most, last] = steps.subarray(at);
  return { start, least, most, last };
}
