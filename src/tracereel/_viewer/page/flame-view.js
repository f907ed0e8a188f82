// The flame graph of a trace, top-down or bottom-up.

import { paintOf } from "./colors.js";
import { choice, fill, make, notice } from "./dom.js";
import { Flame } from "./flame.js";
import { duration, percent, whole } from "./format.js";

export class FlameView {
  flame = new Flame();
  element = make("div", "panel");
  /** @type {Flames | null} */
  #flames = null;
  #isBottomUp = false;
  tools = make(
    "div",
    "tools",
    choice(["Top-down", "Bottom-up"], (at) => this.#turn(at === 1)),
  );

  /** @param {Flames} flames */
  show(flames) {
    const { down, up, sites } = flames;
    const isBottomUp = this.#isBottomUp;
    this.#flames = flames;
    const hasTime = down.some(([, , width]) => width > 0);
    fill(
      this.element,
      hasTime ? this.flame.surface.element : notice("empty", "No time is spent in zones here."),
    );
    this.flame.show(isBottomUp ? up : down, {
      name: ([, site]) => sites[site][0],
      paint: ([, site]) => paintOf(sites[site]),
      note: ([, , width]) => duration(width),
      total: duration,
      facts: ([parent, , width, self, calls], all) => [
        [widthName(isBottomUp, parent), `${duration(width)} (${percent(width / all)})`],
        ["Self", !isBottomUp && `${duration(self)} (${percent(self / all)})`],
        ["Calls", whole(calls)],
      ],
    });
  }

  /** @param {boolean} isBottomUp */
  #turn(isBottomUp) {
    this.#isBottomUp = isBottomUp;
    if (this.#flames && this.element.ariaBusy !== "true") this.show(this.#flames);
  }
}

/**
 * @param {boolean} isBottomUp
 * @param {number} parent
 */
function widthName(isBottomUp, parent) {
  if (!isBottomUp) return "Total";
  return parent < 0 ? "Self" : "Through this caller";
}
