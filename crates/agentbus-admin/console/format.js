// Numbers, times and text as people read them.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
/** @type {[string, number][]} */
const UNITS = [["d", 86_400], ["h", 3600], ["min", 60], ["s", 1], ["ms", 1e-3], ["µs", 1e-6]];

/** @param {number} value */
export const whole = (value) => WHOLE.format(value);

/** @param {number | undefined} value */
export const short = (value) => (value === undefined ? "–" : SHORT.format(Math.round(value * 10) / 10));

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number | null | undefined} seconds */
export function duration(seconds) {
  if (seconds === null || seconds === undefined) return "–";
  if (seconds === 0) return "0";
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? UNITS[UNITS.length - 1];
  const value = seconds / size;
  return `${value < 10 ? Number(value.toFixed(1)) : Math.round(value)} ${unit}`;
}

/**
 * @param {number} time
 * @param {number} now
 */
export function relative(time, now) {
  const apart = Math.round(Math.abs(time - now));
  return apart < 1 ? "now" : time < now ? `${duration(apart)} ago` : `in ${duration(apart)}`;
}

/** @param {number} time */
export const absolute = (time) => new Date(Math.min(time * 1000, 8.64e15)).toISOString();

/**
 * @param {string} text
 * @param {number} length
 */
export function cut(text, length) {
  return text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text;
}

/** @param {string} id */
export const typeOf = (id) => id.split("/", 1)[0];
