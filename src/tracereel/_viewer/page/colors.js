// A site's colour follows from its name, so it is the same in every panel and every trace.

import { make } from "./dom.js";
import { onThemeChange, theme } from "./theme.js";

/**
 * @typedef {object} Paint
 * @property {string} fill
 * @property {string} ink for text on the fill
 * @property {number} pixel the fill, as ImageData holds it
 * @property {number} strong like `pixel`, but easier to see on something thin
 */

const INK = "#101218";
const HUES = [20, 45, 70, 95, 125, 150, 175, 200, 225, 250, 275, 300, 325, 350];
/** @type {Map<string | number, Paint>} */
const paints = new Map();
onThemeChange(() => paints.clear());

/** @param {Look} look */
export function paintOf([name, color]) {
  const key = color ?? name;
  const paint = paints.get(key) ?? (color === null ? fromName(name) : fromColor(color));
  paints.set(key, paint);
  return paint;
}

/**
 * A square of a site's colour.
 * @param {Site} site
 */
export function swatch({ name, color }) {
  const element = make("span", "swatch");
  element.style.setProperty("--light", css(channels(name ?? "", color, false)));
  element.style.setProperty("--dark", css(channels(name ?? "", color, true)));
  return element;
}

/** The paint of what stands back, such as zones that do not match the search. */
export function fadedPaint() {
  return paintFrom(theme.isDark ? [44, 48, 57] : [228, 230, 235], theme.muted);
}

/**
 * Red for a rise and blue for a fall, the stronger the larger it is.
 * @param {number} change from -1 to 1
 * @returns {Paint}
 */
export function changePaint(change) {
  if (!change) return { ...fadedPaint(), ink: theme.text };
  const strength = Math.round(8 * Math.sqrt(Math.abs(change))) / 8;
  const lightness = theme.isDark ? 0.34 + 0.18 * strength : 0.93 - 0.22 * strength;
  const rgb = fromOklch(lightness, 0.025 + 0.125 * strength, change > 0 ? 25 : 250);
  return paintFrom(rgb, theme.text);
}

/**
 * @param {string} name
 * @returns {Paint}
 */
function fromName(name) {
  const [lightness, hue] = shadeOf(name, theme.isDark);
  const strong = fromOklch(lightness + (theme.isDark ? -0.04 : -0.07), 0.1, hue);
  return paintFrom(channels(name, null, theme.isDark), INK, strong);
}

/**
 * @param {number} color
 * @returns {Paint}
 */
function fromColor(color) {
  const rgb = channels("", color, theme.isDark);
  const isBright = 0.3 * rgb[0] + 0.59 * rgb[1] + 0.11 * rgb[2] > 140;
  return paintFrom(rgb, isBright ? INK : "#ffffff");
}

/**
 * @param {number[]} rgb
 * @param {string} ink
 * @returns {Paint}
 */
function paintFrom(rgb, ink, strong = rgb) {
  return { fill: css(rgb), ink, pixel: packed(rgb), strong: packed(strong) };
}

/**
 * @param {string} name
 * @param {number | null} color
 * @param {boolean} isDark
 */
function channels(name, color, isDark) {
  if (color === null) {
    const [lightness, hue] = shadeOf(name, isDark);
    return fromOklch(lightness, 0.085, hue);
  }
  // A little grey keeps a program's pure white, black or red visible, and easy on the eye.
  return [16, 8, 0].map((bits) => 0.7 * ((color >> bits) & 255) + 0.3 * (isDark ? 140 : 205));
}

/**
 * @param {string} name
 * @param {boolean} isDark
 */
function shadeOf(name, isDark) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) {
    hash = Math.imul(hash ^ (hash >>> 15) ^ name.charCodeAt(i), 0x9e3779b1);
  }
  const step = 0.035 * ((hash >>> 8) % 3);
  return [(isDark ? 0.67 : 0.78) + step, HUES[(hash >>> 16) % HUES.length]];
}

const probe = /** @type {CanvasRenderingContext2D} */ (
  make("canvas").getContext("2d", { willReadFrequently: true })
);
/** @type {Map<string, number[]>} */
const converted = new Map();

/**
 * In OKLCH all hues look equally light, so one ink suits them all. The browser converts it.
 * @param {number} lightness
 * @param {number} chroma
 * @param {number} hue
 */
function fromOklch(lightness, chroma, hue) {
  const color = `oklch(${lightness} ${chroma} ${hue})`;
  let rgb = converted.get(color);
  if (!rgb) {
    probe.fillStyle = color;
    probe.fillRect(0, 0, 1, 1);
    rgb = [...probe.getImageData(0, 0, 1, 1).data.subarray(0, 3)];
    converted.set(color, rgb);
  }
  return rgb;
}

/** @param {number[]} rgb */
const css = (rgb) => `rgb(${rgb.map(Math.round).join(" ")})`;

/** @param {number[]} rgb */
const packed = ([red, green, blue]) => (0xff000000 | (blue << 16) | (green << 8) | red) >>> 0;
