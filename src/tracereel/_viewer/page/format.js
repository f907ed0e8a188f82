// Numbers and places as text.

/** @type {[string, number][]} */
const TIME_UNITS = [
  ["s", 1e9],
  ["ms", 1e6],
  ["µs", 1e3],
  ["ns", 1],
];
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });
const LIBRARY = /.*\/(?:site-packages|dist-packages|lib\/python3\.\d+t?)\//;

/** @param {number} ns */
function unitFor(ns) {
  return TIME_UNITS.find(([, size]) => Math.abs(ns) >= size * 0.9995) ?? TIME_UNITS[3];
}

/** @param {number} value */
export const whole = (value) => WHOLE.format(value);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} share from 0 to 1 */
export const percent = (share) => `${(100 * (share || 0)).toFixed(1)}%`;

/**
 * Three digits and a unit, as `tracereel stats` prints it.
 * @param {number} ns
 */
export function duration(ns) {
  const [unit, size] = unitFor(ns);
  const value = ns / size;
  if (size === 1 || Math.abs(value) >= 99.95) return `${whole(value)} ${unit}`;
  return `${value.toFixed(Math.abs(value) < 9.995 ? 2 : 1)} ${unit}`;
}

/**
 * A time with as many digits as tell it from one that is `step` away.
 * @param {number} ns
 * @param {number} largest chooses the unit
 */
export function moment(ns, step = 1, largest = ns) {
  const [unit, size] = unitFor(largest);
  const digits = Math.min(9, Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9)));
  const [before, after] = (ns / size).toFixed(digits).split(".");
  return `${before}${after ? `.${after.replace(/(\d{3})(?=\d)/g, "$1\u202f")}` : ""} ${unit}`;
}

/**
 * A counter's value.
 * @param {number} value
 * @param {string | null} unit
 */
export function amount(value, unit) {
  if (unit === "ns") return duration(value);
  const isBytes = unit === "bytes" || unit === "B";
  const power = Math.floor(Math.log10(Math.abs(value) || 1) / 3);
  if (power > 6 || power < -2) return `${value.toExponential(3)} ${unit ?? ""}`.trim();
  const scale = power >= (isBytes ? 1 : 2) ? power : 0;
  const number =
    !scale && Number.isInteger(value) ? whole(value) : SHORT.format(value / 1e3 ** scale);
  const prefix = ["", "k", "M", "G", "T", "P", "E"][scale];
  return isBytes ? `${number} ${prefix}B` : `${number}${prefix} ${unit ?? ""}`.trim();
}

/**
 * A short path: without the folder of libraries, or else with only its last folders.
 * @param {{file: string | null, line: number | null}} site
 */
export function shortPlace({ file, line }) {
  const short = file?.replace(LIBRARY, "").replace(/^\/.*\/(?=[^/]+\/[^/]+$)/, "…/");
  return place({ file: short ?? null, line });
}

/** @param {{file: string | null, line: number | null}} site */
export function place({ file, line }) {
  return file && line !== null ? `${file}:${line}` : (file ?? "");
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

/**
 * A muted function's time, which is an estimate, or else only that of its recorded calls.
 * @param {string} time
 * @param {Muting | undefined} muting
 */
export const mutedTime = (time, muting) => (muting?.hasEstimates ? `~${time}` : `${time}+`);
