// The parts of a page that is read from top to bottom.

import { icon, make } from "./dom.js";
import { themeButton } from "./theme.js";

/** @import { Child } from "./dom.js" */

/**
 * @param {string} title
 * @param {Child} subtitle
 */
export function masthead(title, subtitle) {
  const words = make("div", "", make("h1", "", title), make("p", "muted", subtitle));
  return make("header", "masthead", icon("logo"), words, themeButton());
}

/** @param {[label: string, value: string, tone?: string][]} figures */
export function keyFigures(figures) {
  const tiles = figures.map(([label, value, tone = ""]) =>
    make("div", "", make("span", "muted", label), make("strong", tone, value)),
  );
  return make("div", "figures", ...tiles);
}

/**
 * @param {string} title
 * @param {Child} note
 * @param {Child} tools
 * @param {Child} content
 */
export function card(title, note, tools, content) {
  const bar = make("div", "bar", make("h2", "", title), make("span", "muted", note), tools);
  return Object.assign(make("section", "card", bar, content), { ariaLabel: title });
}
