// The mouse on the timeline, as in Perfetto: a drag selects, and with Shift it pans.

import { drag } from "./dom.js";
import { clamp } from "./format.js";

/** @import { Scale } from "./scale.js" */
/** @import { State } from "./state.js" */
/** @import { Surface } from "./surface.js" */

/**
 * @typedef {object} Target
 * @property {Surface} surface
 * @property {Scale} scale
 */

/** @typedef {(top: number, bottom: number) => number[] | null} TracksBetween */

const ZOOM_PER_PIXEL = 0.0025;
const CLICK_SLACK = 3;

/**
 * @param {State} state
 * @param {Target} target
 * @param {() => boolean} alwaysZooms whether the wheel needs no Ctrl
 */
export function followWheel(state, { surface }, alwaysZooms) {
  /** @param {WheelEvent} event */
  const turn = (event) => {
    const unit = event.deltaMode ? 32 : 1;
    const [across, down] = [event.deltaX * unit, event.deltaY * unit];
    const isSideways = event.shiftKey || Math.abs(across) > Math.abs(down);
    if (event.ctrlKey || event.metaKey || (!isSideways && alwaysZooms())) {
      // A pinch comes as many small turns.
      const speed = event.ctrlKey && Math.abs(down) < 20 ? 4 : 1;
      const anchor = clamp(surface.pointOf(event).x / surface.width, 0, 1);
      state.zoomBy(Math.exp(down * speed * ZOOM_PER_PIXEL), anchor);
    } else if (isSideways) {
      state.panBy((across || down) / surface.width);
    } else {
      return;
    }
    event.preventDefault();
  };
  surface.element.addEventListener("wheel", turn, { passive: false });
}

/**
 * @param {State} state
 * @param {Target} target
 * @param {TracksBetween | null} tracksBetween null where there are no ranges, and a drag pans
 * @param {(event: PointerEvent) => void} click
 */
export function followDrags(state, target, tracksBetween, click) {
  const { surface } = target;
  surface.canvas.addEventListener("pointerdown", (down) => {
    if (down.button > 1) return;
    const pans = down.shiftKey || down.button === 1 || down.pointerType === "touch";
    const pressed = surface.pointOf(down);
    const pressedTime = target.scale.time(pressed.x);
    let hasMoved = false;
    /** @param {PointerEvent} event */
    const move = (event) => {
      const { x, y } = surface.pointOf(event);
      hasMoved ||= Math.hypot(x - pressed.x, y - pressed.y) > CLICK_SLACK;
      if (!hasMoved) return;
      if (pans || !tracksBetween) {
        state.panBy((target.scale.exactX(pressedTime) - x) / surface.width);
        surface.element.scrollTop += pressed.y - y;
        return;
      }
      const times = [pressedTime, target.scale.time(clamp(x, 0, surface.width))].map(Math.round);
      const tracks = tracksBetween(Math.min(y, pressed.y), Math.max(y, pressed.y));
      state.set({ draft: { start: Math.min(...times), end: Math.max(...times), tracks } });
    };
    drag(down, move, () => {
      const { draft } = state;
      if (!hasMoved) click(down);
      else if (draft) state.set({ draft: null, range: draft.end > draft.start ? draft : null });
    });
  });
}
