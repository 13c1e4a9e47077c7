// Who waits for whom, as a graph that runs from left to right.

import { href } from "../api.js";
import { h } from "../dom.js";
import { cut, duration, typeOf, whole } from "../format.js";
import { MAX_BUSY, SLOW, busyTable, card, describe, heading, ofBusy } from "../parts.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [250, 46, 310, 58];
/** From this many on, agents of one type that wait for the same are drawn as one. */
const CROWD = 4;
const MAX_TARGETS = 6;

/** @typedef {{title: string, note: string, tone: string, link?: string, targets: string[]}} Box */

/**
 * The keys of what an agent waits for. An agent's key is its id, and no other key has a `/` so early.
 * @param {BusyAgent} agent
 * @param {Map<string, Box>} boxes It gains those that are no agents.
 */
function targetsOf({ waiting_for, reasons }, boxes) {
  const keys = reasons.map((reason) => {
    if (reason.kind === "deferred_reply") {
      boxes.set(reason.agent, { title: reason.agent, note: "has deferred its reply", tone: "", link: reason.agent, targets: [] });
      return reason.agent;
    }
    // An error begins with its agent's id, and ends with its cause.
    const [title, note, tone] =
      reason.kind === "retry" ? ["a retry", reason.error.split(": ").slice(-2).join(": "), "bad"] : [describe(reason), "", "outside"];
    boxes.set(` ${title} ${note}`, { title, note, tone, targets: [] });
    return ` ${title} ${note}`;
  });
  return [...new Set([...waiting_for, ...keys])].sort().slice(0, MAX_TARGETS);
}

/** @param {BusyAgent[]} busy */
function boxesOf(busy) {
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  const waiting = busy.map((agent) => ({ agent, targets: targetsOf(agent, boxes) }));
  const awaited = new Set(waiting.flatMap((it) => it.targets));
  const drawn = waiting.filter(({ agent, targets }) => targets.length || awaited.has(agent.id) || (agent.busy_for ?? 0) >= SLOW);
  const alike = Map.groupBy(drawn, ({ agent, targets }) => (awaited.has(agent.id) ? agent.id : ` ${typeOf(agent.id)} ${targets}`));
  for (const [key, group] of alike) {
    for (const { agent, targets } of group.length < CROWD ? group : group.slice(0, 1)) {
      const tone = (agent.busy_for ?? 0) >= SLOW ? "warn" : "";
      const doing = agent.handling ? `${agent.handling} for ${duration(agent.busy_for)}` : "not in a handler";
      const note = agent.queued ? `${doing}, ${whole(agent.queued)} queued` : doing;
      const crowd = { title: `${ofBusy(group.length)} of ${typeOf(agent.id)}`, note: `up to ${duration(agent.busy_for)}`, tone, targets };
      if (group.length < CROWD) boxes.set(agent.id, { title: agent.id, note, tone, link: agent.id, targets });
      else boxes.set(key, crowd);
    }
  }
  for (const id of awaited) if (!boxes.has(id)) boxes.set(id, { title: id, note: "", tone: "", link: id, targets: [] });
  return boxes;
}

/**
 * Gives each box a column behind all that wait for it, and the first free row from its waiter's on.
 * @param {Map<string, Box>} boxes
 */
function layOut(boxes) {
  /** @type {Map<string, {column: number, row: number}>} */
  const places = new Map();
  /** @type {Map<string, number>} */
  const columns = new Map();
  const waiters = Map.groupBy([...boxes].flatMap(([from, box]) => box.targets.map((to) => ({ from, to }))), (it) => it.to);
  /** @type {(key: string) => number} */
  const columnOf = (key) => {
    if (!columns.has(key)) {
      // So that a circle ends.
      columns.set(key, -1);
      columns.set(key, Math.max(-1, ...(waiters.get(key) ?? []).map((it) => columnOf(it.from))) + 1);
    }
    return columns.get(key) ?? 0;
  };
  /** @type {number[]} */
  const free = [];
  /** @type {(key: string, least: number) => void} */
  const place = (key, least) => {
    if (places.has(key)) return;
    const column = columnOf(key);
    const row = Math.max(least, free[column] ?? 0);
    places.set(key, { column, row });
    free[column] = row + 1;
    boxes.get(key)?.targets.forEach((target) => place(target, row));
  };
  [...boxes.keys()].sort((a, b) => columnOf(a) - columnOf(b)).forEach((key) => place(key, 0));
  return places;
}

/** @param {Map<string, Box>} boxes */
function graph(boxes) {
  const places = layOut(boxes);
  const at = (/** @type {string} */ key) => {
    const { column = 0, row = 0 } = places.get(key) ?? {};
    return { x: 2 + column * ACROSS, y: 2 + row * DOWN };
  };
  const arrows = [...boxes].flatMap(([key, { targets }]) =>
    targets.map((target) => {
      const [x1, y1, x2, y2] = [at(key).x + WIDTH, at(key).y + HEIGHT / 2, at(target).x, at(target).y + HEIGHT / 2];
      return h("path.arrow", { d: `M${x1} ${y1}C${x1 + 35} ${y1} ${x2 - 35} ${y2} ${x2} ${y2}m-7 -4l7 4l-7 4` });
    }),
  );
  // The last column has the causes, and room to tell them.
  const last = Math.max(...[...boxes.keys()].map((key) => at(key).x));
  const drawn = [...boxes].map(([key, { title, note, tone, link }]) => {
    const { x, y } = at(key);
    const stretch = x === last ? 2 : 1;
    return h(
      `${link ? "svg:a" : "g"}.box.${tone}`,
      { href: link && href("agent", { id: link }), "data-key": key },
      h("title", {}, `${title}\n${note}`),
      h("rect", { x, y, width: WIDTH * stretch, height: HEIGHT, rx: 7 }),
      h("text.name", { x: x + 10, y: y + (note ? 19 : 28) }, cut(title, 29 * stretch)),
      h("text", { x: x + 10, y: y + 36 }, cut(note, 38 * stretch)),
    );
  });
  const [width, height] = [last + 2 * WIDTH + 4, Math.max(...[...boxes.keys()].map((key) => at(key).y)) + HEIGHT + 4];
  return h("div.scroll.drawing", {}, h("svg", { width, height, "aria-label": "Who waits for whom" }, arrows, drawn));
}

/** @param {View} view */
export function waitGraph({ overview: { busy } }) {
  const boxes = boxesOf(busy);
  return [
    heading("Waits"),
    card(["Who waits for whom", h("small", {}, "the cause is at the right")], boxes.size ? graph(boxes) : h("p.empty", {}, "No agent is waiting.")),
    card(["Busy agents", busy.length >= MAX_BUSY && h("small", {}, `the ${MAX_BUSY} busiest`)], busyTable(busy, "No agent is busy.")),
  ];
}
