// Rate, latency and depth, and the agents that are slowest.

import { apiUrl, href } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { counted, duration, short, typeOf, whole } from "../format.js";
import { lately, percentile, rate, series } from "../history.js";
import { SLOW, badge, busyTable, card, heading, ofBusy, table } from "../parts.js";

const SHOWN = 6;

/** @typedef {ReturnType<typeof lately>} Figures */

/** @param {View} view */
function charts({ params: { type }, overview: { bounds } }) {
  const [points, now] = [series(type), lately(type)];
  const times = points.map((it) => it.time);
  /** @type {(name: string, colour: string, value: (figures: Figures) => number | undefined) => import("../chart.js").Line} */
  const line = (name, colour, value) => ({ name, colour, values: points.map(value), now: value(now) });
  return h(
    "div.charts",
    {},
    chart("Messages a second", times, [
      line("succeeded", "blue", (it) => rate(Math.max(0, it.delivered - it.failed), it.seconds)),
      line("failed", "red", (it) => rate(it.failed, it.seconds)),
    ], short, 2),
    chart("Latency, 99th percentile", times, [
      line("handler", "blue", (it) => percentile(it.handler_time, 0.99, bounds)),
      line("queue", "amber", (it) => percentile(it.queue_time, 0.99, bounds)),
      line("commit", "green", (it) => percentile(it.commit_time, 0.99, bounds)),
    ], duration, 1e-5),
    chart("Depth", times, [
      line("messages queued", "amber", (it) => it.queued),
      line("agents busy", "blue", (it) => it.busy),
    ], short, 2),
  );
}

/** @param {View} view */
function types({ params, overview: { workers, bounds } }) {
  const all = workers.flatMap((worker) => worker.types);
  const rows = [...new Set(all.map((it) => it.agent_type))].sort().map((name) => ({ name, ...lately(name) }));
  const name = (/** @type {{name: string}} */ { name }) => [
    h("a.id", { href: href("", { type: params.type === name ? null : name }), "aria-current": params.type === name && "true" }, name),
    !all.some((it) => it.agent_type === name && it.is_registered) && [" ", badge("not registered", "bad")],
  ];
  return table(rows, (it) => it.name, [
    ["Type", name],
    ["In memory", (it) => h("a", { href: href("agents", { search: `${it.name}/` }) }, whole(it.residents)), "number"],
    ["Busy", (it) => whole(it.busy), "number"],
    ["Queued", (it) => whole(it.queued), "number"],
    ["Handled/s", (it) => short(rate(it.delivered, it.seconds)), "number"],
    ["Failed/s", (it) => h(it.failed ? "span.error" : "span", {}, short(rate(it.failed, it.seconds))), "number"],
    ["Handler p50", (it) => duration(percentile(it.handler_time, 0.5, bounds)), "number"],
    ["Handler p99", (it) => duration(percentile(it.handler_time, 0.99, bounds)), "number"],
    ["Queue p99", (it) => duration(percentile(it.queue_time, 0.99, bounds)), "number"],
  ], "No agent type is registered.");
}

/** @param {View} view */
export function overviewScreen(view) {
  const { params, overview } = view;
  const busy = overview.busy.filter((it) => !params.type || typeOf(it.id) === params.type);
  const slow = busy.filter((it) => (it.busy_for ?? 0) >= SLOW).length;
  const more = lately(params.type).busy - Math.min(busy.length, SHOWN);
  return [
    heading(
      params.type ? `Overview of ${params.type}` : "Overview",
      params.type && h("a.button", { href: href(""), "data-key": "all" }, "All types"),
      overview.has_store && h("a.button", { href: apiUrl("backup"), download: "" }, "Download a backup"),
    ),
    charts(view),
    card(
      ["Busiest agents", slow > 0 && badge(`${ofBusy(slow)} for over ${SLOW} s`, "warn")],
      busyTable(busy.slice(0, SHOWN), "No agent is busy."),
      more > 0 && h("p.more", {}, h("a", { href: href("waits") }, `${counted(more, "more agent")} with work`)),
    ),
    card(["Agent types", h("small", {}, "over the last 10 s")], types(view)),
  ];
}
