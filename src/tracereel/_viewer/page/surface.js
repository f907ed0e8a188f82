// A canvas that stays in place while a scroll bar moves what it shows, however tall that is.

import { make } from "./dom.js";
import { FONT, onThemeChange } from "./theme.js";

/** @typedef {CanvasRenderingContext2D} Context */

export class Surface {
  canvas = make("canvas");
  /** Stays in view, and holds the canvas. */
  stage = make("div", "stage", this.canvas);
  #content = make("div", "content", this.stage);
  element = make("div", "surface", this.#content);
  #frame = 0;

  /** @param {(context: Context) => void} draw gets CSS pixels, from the top of the content */
  constructor(draw) {
    this.draw = draw;
    new ResizeObserver(() => this.redraw()).observe(this.element);
    this.element.addEventListener("scroll", () => this.redraw());
    onThemeChange(() => this.redraw());
  }

  get top() {
    return Math.round(this.element.scrollTop);
  }

  get bottom() {
    return this.top + this.element.clientHeight;
  }

  get width() {
    return this.canvas.clientWidth;
  }

  /** @param {number} pixels */
  set contentHeight(pixels) {
    this.#content.style.height = `${pixels}px`;
  }

  /** @param {MouseEvent} event */
  pointOf(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top + this.top };
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => this.drawNow());
  }

  drawNow() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const { canvas, width, top } = this;
    const height = this.element.clientHeight;
    this.stage.style.height = `${height}px`;
    const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== across || canvas.height !== down) {
      Object.assign(canvas, { width: across, height: down });
    }
    const context = /** @type {Context} */ (canvas.getContext("2d"));
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(0, -top);
    Object.assign(context, { font: FONT, textBaseline: "middle", imageSmoothingEnabled: false });
    if (across && down) this.draw(context);
  }
}
