// From times to pixels and back.

import { clamp } from "./format.js";

/** Positions stay this close to the canvas, which loses precision far outside itself. */
const BEYOND = 20;

export class Scale {
  /**
   * @param {Span} view
   * @param {number} width
   */
  constructor({ start, end }, width) {
    this.start = start;
    this.end = end;
    this.width = width;
    this.pixelsPerNs = width / (end - start);
  }

  /** @param {number} time */
  exactX(time) {
    return (time - this.start) * this.pixelsPerNs;
  }

  /** @param {number} time */
  x(time) {
    return clamp(this.exactX(time), -BEYOND, this.width + BEYOND);
  }

  /** @param {number} x */
  time(x) {
    return this.start + x / this.pixelsPerNs;
  }

  /** Round times that are far enough apart to be written out, and the step between them. */
  ticks() {
    const digits = Math.log10(this.end / (this.end - this.start));
    const least = Math.max(1, (80 + 7 * digits) / this.pixelsPerNs);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    const first = Math.ceil(this.start / step);
    const length = Math.floor(this.end / step) - first + 1;
    return { step, times: Array.from({ length }, (_, i) => (first + i) * step) };
  }
}
