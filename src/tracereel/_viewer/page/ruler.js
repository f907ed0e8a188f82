// The time axis, with the length of the selected range.

import { wash } from "./brushes.js";
import { duration, moment } from "./format.js";
import { Scale } from "./scale.js";
import { Surface } from "./surface.js";
import { theme } from "./theme.js";

/** @import { State } from "./state.js" */
/** @import { Context } from "./surface.js" */

const HEIGHT = 22;

export class Ruler {
  surface = new Surface((context) => this.#draw(context));

  /** @param {State} state */
  constructor(state) {
    this.state = state;
    this.surface.element.classList.add("ruler");
    state.on(["zoom", "outline", "range", "draft"], () => this.surface.redraw());
  }

  get scale() {
    return new Scale(this.state.view, this.surface.width);
  }

  /** @param {Context} context */
  #draw(context) {
    const { scale } = this;
    const { step, times } = scale.ticks();
    for (const time of times) {
      const x = Math.round(scale.x(time));
      wash(context, theme.line, 1, x, 5, 1, HEIGHT);
      context.fillStyle = theme.muted;
      context.fillText(moment(time, step, scale.end), x + 5, HEIGHT / 2 + 1);
    }
    const range = this.state.draft ?? this.state.range;
    if (!range || range.end < scale.start || range.start > scale.end) return;
    const [left, right] = [range.start, range.end].map((time) => Math.round(scale.x(time)));
    const text = duration(range.end - range.start);
    const width = context.measureText(text).width + 14;
    wash(context, theme.accent, 1, left, HEIGHT - 3, right - left + 1, 3);
    context.beginPath();
    context.roundRect((left + right - width) / 2, 3, width, HEIGHT - 3, [4, 4, 0, 0]);
    context.fill();
    context.fillStyle = theme.surface;
    context.fillText(text, (left + right - width) / 2 + 7, HEIGHT / 2 + 1);
  }
}
