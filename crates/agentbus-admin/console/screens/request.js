// All that one message has caused, as a sequence diagram.

import { get, href } from "../api.js";
import { h } from "../dom.js";
import { cut, duration } from "../format.js";
import { agentLink, ago, card, heading, longText, table } from "../parts.js";

const [LEFT, LANE, HEAD, ROW] = [80, 230, 34, 34];

/**
 * @param {RequestStep} step
 * @param {(agent: string | null) => number} x
 * @param {number} y
 */
function arrow({ kind, name, sender, recipient, topic, error }, x, y) {
  const isBack = kind === "reply" || kind === "failure";
  const [from, to] = (isBack ? [recipient, sender] : [kind === "effect" ? recipient : sender, recipient]).map(x);
  const label = {
    request: name,
    tell: topic ? `${name} on ${topic}` : name,
    left: `${name}, not seen to begin`,
    effect: `effect ${name}`,
    reply: `reply to ${name}`,
    failure: `${name} failed`,
  }[kind];
  const way = to > from ? 1 : -1;
  const line = from === to ? `M${from} ${y - 10}h22v10h-22` : `M${from} ${y}H${to}`;
  const place = from === to ? { x: from + 28, y: y - 1 } : { x: (from + to) / 2, y: y - 6, "text-anchor": "middle" };
  return h(
    `g.step.${kind}`,
    {},
    h("title", {}, error ?? label),
    h("path.arrow", { d: line }),
    h("path.arrow.head", { d: `M${to - 7 * way} ${y - 4}L${to} ${y}L${to - 7 * way} ${y + 4}${kind === "request" ? "z" : ""}` }),
    h("text", place, cut(label, Math.max(LANE, Math.abs(to - from)) / 7.5)),
  );
}

/** @param {RequestStep[]} steps */
function diagram(steps) {
  const parties = [...new Set(steps.flatMap((it) => [it.sender, it.recipient]))];
  const x = (/** @type {string | null} */ agent) => LEFT + LANE / 2 + parties.indexOf(agent) * LANE;
  const [width, height] = [LEFT + (parties.length + 0.4) * LANE, HEAD + (steps.length + 0.6) * ROW];
  const lanes = parties.map((id) => [
    h("line.grid", { x1: x(id), x2: x(id), y1: HEAD, y2: height }),
    h(
      id ? "svg:a.box" : "g.box.outside",
      { href: id && href("agent", { id }) },
      h("title", {}, id),
      h("rect", { x: x(id) - LANE / 2 + 8, y: 2, width: LANE - 16, height: HEAD - 4, rx: 7 }),
      h("text.name", { x: x(id), y: 22, "text-anchor": "middle" }, cut(id ?? "outside", 25)),
    ),
  ]);
  const rows = steps.map((step, n) => {
    const y = HEAD + (n + 1) * ROW;
    return [h("text", { x: LEFT - 8, y, "text-anchor": "end" }, n ? `+${duration(step.time - steps[0].time)}` : "0"), arrow(step, x, y)];
  });
  return h("div.scroll.drawing", {}, h("svg", { width, height, "aria-label": "Sequence diagram" }, lanes, rows));
}

/** @param {View} view */
export async function request({ params: { agent, id }, overview }) {
  /** @type {RequestStep[]} */
  const steps = (await get("request", { agent, id })).items;
  const failures = steps.filter((it) => it.error);
  const title = [steps[0]?.name ?? "Request", h("small", {}, "to ", agentLink(agent ?? ""), ` with the id ${cut(id ?? "", 60)}`)];
  const missing = "This message has no record. It may not have begun, or was not among the 100 a second that are kept for a time.";
  return [
    heading(title, steps[0] && h("span.quiet", {}, "began ", ago(steps[0].time, overview))),
    card(null, steps.length ? diagram(steps) : h("p.empty", {}, missing)),
    failures.length > 0 &&
      card("Failures", table(failures, (it) => it.time, [
        ["When", (it) => ago(it.time, overview), "tight"],
        ["Agent", (it) => agentLink(it.recipient)],
        ["Error", (it) => h("span.error", {}, longText(it.error ?? ""))],
      ], "")),
  ];
}
