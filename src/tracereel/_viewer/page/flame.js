// A flame graph, with its roots at the top. A click widens a box to fill it.

import { writeLabel } from "./brushes.js";
import { fadedPaint } from "./colors.js";
import { factList } from "./dom.js";
import { ROW } from "./layout.js";
import { Surface } from "./surface.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Paint } from "./colors.js" */
/** @import { Context } from "./surface.js" */

/**
 * @typedef {object} Style
 * @property {(box: Box) => string} name
 * @property {(box: Box) => Paint} paint
 * @property {(box: Box) => string} note
 * @property {(width: number) => string} total the note of the root
 * @property {(box: Box, all: number) => [string, string | false][]} facts
 */

/**
 * @typedef {object} Frame
 * @property {Box | null} box the root has none
 * @property {Frame | null} parent
 * @property {Frame[]} children
 * @property {number} depth
 * @property {number} width
 */

const THINNEST = 0.4;

export class Flame {
  surface = new Surface((context) => this.#draw(context));
  /** @type {(box: Box) => void} */
  choose = () => {};
  #focus = treeOf([]);
  /** @type {Style | null} */
  #style = null;
  /** @type {{frame: Frame, left: number, right: number}[]} */
  #placed = [];
  #all = 0;

  constructor() {
    const { canvas, element } = this.surface;
    element.classList.add("flame");
    canvas.addEventListener("pointerleave", hideTooltip);
    canvas.addEventListener("pointermove", (event) => {
      const box = this.#frameAt(event)?.box;
      canvas.style.cursor = this.#frameAt(event) ? "pointer" : "";
      if (!box || !this.#style) return hideTooltip();
      showTooltip(event, this.#style.name(box), factList(this.#style.facts(box, this.#all)));
    });
    canvas.addEventListener("click", (event) => {
      const frame = this.#frameAt(event);
      this.#focus = frame ?? this.#focus;
      this.surface.redraw();
      if (frame?.box) this.choose(frame.box);
    });
  }

  /**
   * @param {Box[]} boxes
   * @param {Style} style
   */
  show(boxes, style) {
    this.#focus = treeOf(boxes);
    this.#all = this.#focus.width;
    this.#style = style;
    this.surface.element.scrollTop = 0;
    this.surface.redraw();
  }

  /** @param {MouseEvent} event */
  #frameAt(event) {
    const { x, y } = this.surface.pointOf(event);
    const depth = Math.floor(y / ROW);
    return this.#placed.find((p) => p.frame.depth === depth && p.left <= x && x < p.right)?.frame;
  }

  #place() {
    const { width } = this.surface;
    const placed = [{ frame: this.#focus, left: 0, right: width }];
    const scale = width / this.#focus.width;
    // The loop also visits what it appends.
    for (let { frame, left } of placed) {
      for (const child of frame.children.filter(({ width }) => width * scale >= THINNEST)) {
        placed.push({ frame: child, left, right: left + child.width * scale });
        left += child.width * scale;
      }
    }
    this.surface.contentHeight = ROW * ((placed.at(-1)?.frame.depth ?? 0) + 1);
    for (let frame = this.#focus.parent; frame; frame = frame.parent) {
      placed.push({ frame, left: 0, right: width });
    }
    this.#placed = placed;
  }

  /** @param {Context} context */
  #draw(context) {
    const style = this.#style;
    if (!style) return;
    this.#place();
    for (const { frame, left, right } of this.#placed) {
      const { box, depth } = frame;
      const y = depth * ROW;
      if (y + ROW < this.surface.top || y > this.surface.bottom) continue;
      const paint = box && depth >= this.#focus.depth ? style.paint(box) : fadedPaint();
      const width = Math.round(right) - Math.round(left);
      context.fillStyle = paint.fill;
      context.fillRect(Math.round(left), y, width > 2 ? width - 1 : width, ROW - 1);
      if (width < 26) continue;
      const [name, note] = box
        ? [style.name(box), style.note(box)]
        : ["All", style.total(frame.width)];
      context.fillStyle = paint.ink;
      writeLabel(context, name, note, left, right, y + 9);
    }
  }
}

/** @param {Box[]} boxes */
function treeOf(boxes) {
  /** @type {Frame[]} */
  const frames = [{ box: null, parent: null, children: [], depth: 0, width: 0 }];
  for (const box of boxes) {
    const parent = frames[box[0] + 1];
    const frame = { box, parent, children: [], depth: parent.depth + 1, width: box[2] };
    parent.children.push(frame);
    frames.push(frame);
  }
  for (const frame of frames.toReversed()) {
    frame.children.sort((a, b) => b.width - a.width);
    // Children that overlap can take longer than their parent.
    const inner = frame.children.reduce((sum, child) => sum + child.width, 0);
    frame.width = Math.max(frame.width, inner);
  }
  return frames[0];
}
