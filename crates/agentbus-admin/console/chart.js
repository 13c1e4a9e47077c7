// A line chart of the last minutes.

import { h } from "./dom.js";
import { duration } from "./format.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [360, 150, 52, 8, 20];

/** @typedef {{name: string, colour: string, values: (number | undefined)[], now: number | undefined}} Line */

/**
 * The first of 2, 4, 10, 20 and so on that is not below `value`, so that half of it is round too.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 10].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {string} title
 * @param {number[]} times
 * @param {Line[]} lines
 * @param {(value: number | undefined) => string} format
 * @param {number} least What the top of the scale is at least.
 */
export function chart(title, times, lines, format, least) {
  const end = times.at(-1) ?? 0;
  const span = Math.max(60, Math.ceil((end - (times[0] ?? 0)) / 60) * 60);
  const top = roundUp(Math.max(least, ...lines.flatMap((line) => line.values.map((value) => value ?? 0))));
  const x = (/** @type {number} */ time) => WIDTH - 4 - ((end - time) / span) * (WIDTH - 4 - LEFT);
  const y = (/** @type {number} */ value) => HEIGHT - BOTTOM - (value / top) * (HEIGHT - BOTTOM - TOP);
  const path = (/** @type {Line} */ { values }) =>
    values.map((value, n) => (value === undefined ? "" : `${values[n - 1] === undefined ? "M" : "L"}${x(times[n])} ${y(value)}h0`));
  const grid = [0, top / 2, top].map((value) => [
    h("line.grid", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    h("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const legend = lines.map(({ name, colour, now }) =>
    h("div", {}, h("b", {}, format(now)), h(`span.key.${colour}`, {}, name)),
  );
  return h(
    "figure.card.chart",
    {},
    h("figcaption", {}, title),
    h("div.legend", {}, legend),
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title}, over the last ${duration(span)}` },
      grid,
      h("text", { x: LEFT, y: HEIGHT - 4 }, `${duration(span)} ago`),
      h("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
      lines.toReversed().map((line) => h(`path.line.${line.colour}`, { d: path(line).join("") })),
    ),
  );
}
