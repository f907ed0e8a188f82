// The strip that always shows the whole trace: how busy it is, and where the view lies in it.

import { wash } from "./brushes.js";
import { drag } from "./dom.js";
import { spanOfLoss } from "./draw-overlays.js";
import { Scale } from "./scale.js";
import { Surface } from "./surface.js";
import { theme } from "./theme.js";

/** @import { State } from "./state.js" */
/** @import { Context } from "./surface.js" */

const GRIP = 5;

export class Overview {
  surface = new Surface((context) => this.#draw(context));

  /** @param {State} state */
  constructor(state) {
    this.state = state;
    const { canvas, element } = this.surface;
    element.classList.add("overview");
    canvas.ariaLabel = "Overview";
    state.on(["zoom", "outline", "range", "selected"], () => this.surface.redraw());
    canvas.addEventListener("pointerdown", (event) => this.#press(event));
    canvas.addEventListener("dblclick", () => state.set({ zoom: null }));
    canvas.addEventListener("pointermove", (event) => {
      const cursors = {
        start: "ew-resize",
        end: "ew-resize",
        inside: "grab",
        outside: "crosshair",
      };
      canvas.style.cursor = cursors[this.#partAt(event)];
    });
  }

  get #scale() {
    return new Scale(this.state.whole, this.surface.width);
  }

  /** @param {PointerEvent} event */
  #partAt(event) {
    const { zoom } = this.state;
    if (!zoom) return "outside";
    const { x } = this.surface.pointOf(event);
    const [left, right] = [this.#scale.x(zoom.start), this.#scale.x(zoom.end)];
    if (x < left - GRIP || x > right + GRIP) return "outside";
    if (right - left < 4 * GRIP) return "inside";
    return x < left + GRIP ? "start" : x > right - GRIP ? "end" : "inside";
  }

  /** @param {PointerEvent} down */
  #press(down) {
    const { state } = this;
    const { start, end } = state.view;
    /** @param {PointerEvent} event */
    const timeOf = (event) => this.#scale.time(this.surface.pointOf(event).x);
    const [part, pressed] = [this.#partAt(down), timeOf(down)];
    const fixed = part === "start" ? end : part === "end" ? start : pressed;
    let hasMoved = false;
    /** @param {PointerEvent} event */
    const move = (event) => {
      hasMoved ||= Math.abs(event.clientX - down.clientX) > 2;
      const time = timeOf(event);
      if (part === "inside") state.show(start + time - pressed, end + time - pressed);
      else if (hasMoved) state.show(Math.max(0, Math.min(time, fixed)), Math.max(time, fixed));
    };
    drag(down, move, () => hasMoved || state.focus({ start: pressed, end: pressed }));
  }

  /** @param {Context} context */
  #draw(context) {
    const { outline, zoom, range, selected, whole } = this.state;
    const scale = this.#scale;
    const height = this.surface.bottom;
    const most = Math.max(1, ...outline.activity);
    const bin = scale.width / outline.activity.length;
    context.fillStyle = theme.accent;
    context.globalAlpha = 0.55;
    outline.activity.forEach((count, i) => {
      // The square root keeps quiet stretches visible beside a burst.
      const bar = count && Math.max(1.5, (height - 5) * Math.sqrt(count / most));
      const left = Math.round(i * bin);
      context.fillRect(left, height, Math.round((i + 1) * bin) - left, -Math.round(bar));
    });
    /**
     * @param {Span | null} span
     * @param {string} color
     * @param {number} y
     */
    const underline = (span, color, y) => {
      if (!span) return;
      const left = Math.min(scale.x(span.start), scale.width - 3);
      wash(context, color, 1, left, y, Math.max(3, scale.x(span.end) - left), 3);
    };
    if (zoom) {
      const [left, right] = [Math.floor(scale.x(zoom.start)), Math.ceil(scale.x(zoom.end))];
      wash(context, theme.raised, 0.55, 0, 0, left, height);
      wash(context, theme.raised, 0.55, right, 0, scale.width - right, height);
      context.strokeStyle = theme.accent;
      context.lineWidth = 2;
      context.strokeRect(left, 1, right - left, height - 2);
    }
    for (const loss of outline.losses) underline(spanOfLoss(loss, whole), theme.danger, 0);
    underline(range, theme.accent, height - 3);
    underline(selected, theme.text, height - 3);
  }
}
