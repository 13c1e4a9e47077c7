// What several screens show, and the way that they make changes.

import { href, post } from "./api.js";
import { h, update } from "./dom.js";
import { absolute, counted, cut, duration, relative, whole } from "./format.js";

/** For how many seconds a handler may go on before it is pointed out. */
export const SLOW = 5;
/** How many busy agents an overview has. */
export const MAX_BUSY = 200;
/** How many characters of one value are shown. */
const MAX_SHOWN = 200_000;

/** @param {string | null} id */
export function agentLink(id) {
  return id === null ? h("span.quiet", {}, "outside") : h("a.id", { href: href("agent", { id }), title: id }, cut(id, 80));
}

/** @param {Message | null} message */
export function destination(message) {
  if (message?.recipient) return agentLink(message.recipient);
  return h("span.quiet", {}, message?.topic ? `topic ${cut(message.topic, 80)}` : "unknown");
}

/**
 * @param {number} time
 * @param {number} now
 */
export const when = (time, now) => h("time", { datetime: absolute(time), title: absolute(time) }, relative(time, now));

/**
 * What has happened may be later than the overview.
 * @param {number | null} time
 * @param {Overview} overview
 */
export const ago = (time, { now }) => (time === null ? "–" : when(time, Math.max(now, time)));

/**
 * A number of the busy agents. An overview has only the busiest, so there may be more.
 * @param {number} count
 */
export const ofBusy = (count) => `${whole(count)}${count >= MAX_BUSY ? "+" : ""}`;

/**
 * @param {string} text
 * @param {"good" | "warn" | "bad" | ""} tone
 */
export const badge = (text, tone = "") => h(`span.badge.${tone}`, {}, text);

/** @param {unknown} value */
export const pretty = (value) => h("pre", { tabindex: 0 }, cut(JSON.stringify(value, null, 2), MAX_SHOWN));

/**
 * A value on one line, which opens if it is long.
 * @param {unknown} value
 */
export function json(value) {
  const text = JSON.stringify(value) ?? "";
  if (value === null) return "";
  return text.length <= 70 ? h("code", {}, text) : h("details", {}, h("summary", {}, h("code", {}, cut(text, 60))), pretty(value));
}

/** @param {Message | null} message */
export function content(message) {
  return message ? [h("b", {}, message.name), " ", json(message.json)] : badge("damaged", "bad");
}

/** @param {string} text */
export function longText(text) {
  return text.length <= 240 ? text : h("details", {}, h("summary", {}, cut(text, 200)), h("pre", {}, text));
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string | number} key
 * @param {[heading: string, cell: (item: T) => Child, kind?: "number" | "tight" | "actions"][]} columns
 * @param {string} empty What to say if there are no items.
 */
export function table(items, key, columns, empty) {
  if (!items.length) return h("p.empty", {}, empty);
  const row = (/** @type {T} */ item) =>
    h("tr", { "data-key": key(item) }, columns.map(([, cell, kind = ""]) => h(`td.${kind}`, {}, cell(item))));
  const head = h("tr", {}, columns.map(([heading, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, heading)));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, items.map(row))));
}

/**
 * @param {Child} title
 * @param {Child[]} children
 */
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);

/**
 * @param {Child} title
 * @param {Child[]} actions
 */
export const heading = (title, ...actions) => h("header", {}, h("h1", {}, title), h("div.actions", {}, actions));

/**
 * Links to the first page and the next. `name` is the parameter that has the cursor.
 * @param {string} screen
 * @param {View["params"]} params
 * @param {Page<unknown>} page
 */
export function pager(screen, params, { next }, name = "after") {
  const link = (/** @type {string} */ text, /** @type {string | null} */ cursor) =>
    h("a.button", { href: href(screen, { ...params, [name]: cursor }), "data-key": text }, text);
  return (params[name] || next) && h("div.pager", {}, params[name] && link("First page", null), next && link("Next page", next));
}

/**
 * A search field, whose text is a parameter of the address.
 * @param {string} screen
 * @param {View["params"]} params
 * @param {string} name
 * @param {string} label
 */
export function search(screen, params, name, label) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    const now = Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));
    location.replace(href(screen, { ...now, after: null, [name]: target.value }));
  };
  const field = h("input", { type: "search", name, value: params[name] ?? "", spellcheck: "false", autocomplete: "off", oninput });
  return h("label", {}, h("span", {}, label), field);
}

/** @param {WaitReason} reason */
export function describe(reason) {
  if (reason.kind === "deferred_reply") return `a deferred reply of ${reason.agent}`;
  if (reason.kind === "retry") return `a retry after ${counted(reason.attempts, "attempt")}: ${reason.error}`;
  return reason.kind === "effect" ? `the effect ${reason.name}` : reason.name;
}

/** @param {BusyAgent} agent */
export function waits({ waiting_for, reasons, handling, spawned }) {
  const deferred = new Set(reasons.flatMap((it) => (it.kind === "deferred_reply" ? [it.agent] : [])));
  const agents = [...new Set(waiting_for)].filter((id) => !deferred.has(id));
  const lines = [
    ...agents.slice(0, 5).map(agentLink),
    ...(agents.length > 5 ? [`${counted(agents.length - 5, "more agent")}`] : []),
    ...reasons.slice(0, 5).map((it) =>
      it.kind === "deferred_reply"
        ? ["a deferred reply of ", agentLink(it.agent)]
        : h(it.kind === "retry" ? "span.error" : "span", {}, longText(describe(it))),
    ),
  ];
  if (lines.length) return lines.map((line) => h("div", {}, line));
  return h("span.quiet", {}, handling ? "its own code" : spawned ? "spawned work" : "its turn");
}

/** @param {BusyAgent} agent */
export function busyFor({ busy_for }) {
  return (busy_for ?? 0) >= SLOW ? badge(duration(busy_for), "warn") : duration(busy_for);
}

/** @param {AgentSummary} agent */
export function status({ busy, is_resident }) {
  if (busy) return badge("busy", (busy.busy_for ?? 0) >= SLOW ? "warn" : "good");
  return is_resident ? badge("idle") : h("span.quiet", {}, "stored");
}

/**
 * @param {BusyAgent[]} agents
 * @param {string} empty
 */
export function busyTable(agents, empty) {
  return table(agents, (it) => it.id, [
    ["Agent", (it) => agentLink(it.id)],
    ["Handling", (it) => it.handling ?? "–"],
    ["For", busyFor, "number"],
    ["Queued", (it) => whole(it.queued), "number"],
    ["Waits for", waits],
  ], empty);
}

/**
 * @param {string} text
 * @param {boolean} isError
 */
function toast(text, isError = false) {
  const [box, note] = [document.getElementById("toast"), h(isError ? "p.bad" : "p", { "data-key": Date.now() }, text)];
  if (box) update(box, note);
  setTimeout(() => note.remove(), isError ? 15_000 : 5000);
}

/**
 * @param {string} question
 * @param {string} label
 * @returns {Promise<boolean>}
 */
function confirmed(question, label) {
  const buttons = [h("button", { value: "", autofocus: true }, "Go back"), h("button.danger", { value: "yes" }, label)];
  const form = h("form", { method: "dialog" }, h("p", {}, question), h("div.actions", {}, buttons));
  const dialog = /** @type {HTMLDialogElement} */ (document.body.appendChild(h("dialog", { "aria-label": label }, form)));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/**
 * A button that makes a change. There is none if changes are not allowed.
 * @param {Overview} overview
 * @param {string} label
 * @param {{path: string, body: object, ask?: string, done: (answer: any) => string}} change `done` may throw.
 */
export function action({ may_change }, label, { path, body, ask, done }) {
  const onclick = async () => {
    if (ask && !(await confirmed(ask, label))) return;
    toast(`${label}…`);
    await post(path, body).then(done).then(toast, (error) => toast(error.message, true));
    dispatchEvent(new Event("changed"));
  };
  return may_change && h("button", { type: "button", "data-key": label, onclick }, label);
}
