// Light or dark: as the system has it, until the button is pressed.

import { button, icon } from "./dom.js";

const NAMES = /** @type {const} */ ([
  "surface",
  "raised",
  "line",
  "grid",
  "text",
  "muted",
  "accent",
  "warning",
  "danger",
]);
const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;
/** @type {(() => void)[]} */
const listeners = [];

/** The style sheet's colours, for canvases. */
export const theme = /** @type {Record<typeof NAMES[number], string> & {isDark: boolean}} */ ({});
export const FONT = '11px system-ui, "Segoe UI", Roboto, "Helvetica Neue", Arial, sans-serif';

/** @param {boolean} isDark */
function apply(isDark) {
  root.dataset.theme = isDark ? "dark" : "light";
  const style = getComputedStyle(root);
  for (const name of NAMES) theme[name] = style.getPropertyValue(`--${name}`);
  theme.isDark = isDark;
  for (const listener of listeners) listener();
}

/** @param {() => void} listener */
export function onThemeChange(listener) {
  listeners.push(listener);
}

/** @param {string} [choice] */
function remembered(choice) {
  try {
    if (choice) localStorage.setItem("theme", choice);
    return localStorage.getItem("theme");
  } catch {
    return null; // A notebook's frame has no storage.
  }
}

export function toggleTheme() {
  apply(!theme.isDark);
  remembered(root.dataset.theme);
}

export const themeButton = () => button(icon("theme"), toggleTheme, "plain", "Light or dark");

system.addEventListener("change", () => apply(system.matches));
apply(remembered() ? remembered() === "dark" : system.matches);
