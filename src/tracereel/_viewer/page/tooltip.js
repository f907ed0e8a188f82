// The one tooltip, which follows the pointer.

import { fill, make } from "./dom.js";

/** @import { Child } from "./dom.js" */

const GAP = 14;
const element = Object.assign(make("div", "tooltip"), { role: "tooltip", hidden: true });

/**
 * @param {MouseEvent} event
 * @param {Child} title
 * @param {Child[]} content
 */
export function showTooltip({ clientX, clientY }, title, ...content) {
  if (!element.isConnected) document.body.append(element);
  fill(element, make("strong", "", title), ...content);
  element.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = element;
  const x = clientX + GAP + width < innerWidth ? clientX + GAP : clientX - GAP - width;
  const y = clientY + GAP + height < innerHeight ? clientY + GAP : clientY - GAP - height;
  element.style.translate = `${Math.max(0, x)}px ${Math.max(0, y)}px`;
}

export function hideTooltip() {
  element.hidden = true;
}
