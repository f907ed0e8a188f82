// The keyboard.

import { toggleTheme } from "./theme.js";

/** @import { State } from "./state.js" */

/** A press is one step, and holding the key makes this many each second. */
const STEPS_PER_SECOND = 12;
const HOLD_MS = 140;

/**
 * Keys that are typed into a box, or that are the browser's own, are left alone.
 * @param {(event: KeyboardEvent) => (() => void) | undefined} actionFor
 */
export function onKeys(actionFor) {
  addEventListener("keydown", (event) => {
    const isTyping = /** @type {Element} */ (event.target).closest?.("input, textarea, dialog");
    const action =
      !(isTyping || event.ctrlKey || event.metaKey || event.altKey) && actionFor(event);
    if (action) {
      event.preventDefault();
      action();
    }
  });
}

/**
 * @param {State} state
 * @param {() => number} anchor where the pointer is, as a share of the width
 */
export function followKeys(state, anchor) {
  /** @type {Record<string, (steps: number) => void>} By the key's place, on any layout. */
  const moves = {
    KeyW: (steps) => state.zoomBy(0.75 ** steps, anchor()),
    KeyS: (steps) => state.zoomBy(0.75 ** -steps, anchor()),
    KeyA: (steps) => state.panBy(-0.1 * steps),
    KeyD: (steps) => state.panBy(0.1 * steps),
  };
  /** @type {Map<string, number>} The frame that each held key waits for. */
  const held = new Map();
  /** @param {string} code */
  const release = (code) => {
    cancelAnimationFrame(held.get(code) ?? 0);
    held.delete(code);
  };
  /**
   * @param {string} code
   * @param {number} since
   */
  const hold = (code, since) => {
    const frame = requestAnimationFrame((now) => {
      if (now > since) moves[code]((Math.min(now - since, 50) * STEPS_PER_SECOND) / 1000);
      hold(code, Math.max(now, since));
    });
    held.set(code, frame);
  };
  /** @param {string} code */
  const press = (code) => {
    if (held.has(code)) return;
    moves[code](1);
    hold(code, performance.now() + HOLD_MS);
  };
  /** @type {Record<string, () => void>} */
  const actions = {
    f: () => {
      const span = state.selected ?? state.range;
      if (span) state.focus(span);
    },
    0: () => state.set({ zoom: null }),
    l: () => state.set({ showsArrows: !state.showsArrows }),
    t: toggleTheme,
  };
  onKeys(({ code, key }) => (code in moves ? () => press(code) : actions[key.toLowerCase()]));
  addEventListener("keyup", ({ code }) => release(code));
  addEventListener("blur", () => [...held.keys()].forEach(release));
}
