// One agent: what it is doing, and all that it has.

import { find, get, href } from "../api.js";
import { h } from "../dom.js";
import { counted, cut, whole } from "../format.js";
import { action, agentLink, busyFor, card, content, heading, json, longText, pager, pretty, status, table, waits } from "../parts.js";
import { letterTable } from "./dead-letters.js";
import { reminderTable } from "./reminders.js";
import { requestTable } from "./requests.js";

const LIMIT = 20;
/** What the store is slow to find is shown when it comes, and does not hold up the rest for longer than this. */
const TIMEOUT = 400;

/** The last answer for each list of one agent. @type {Map<string, {answer?: Page<any> | Error, asked?: Promise<void>, next: number}>} */
const lists = new Map();
let listsOf = "";

/**
 * @param {string} path
 * @param {Params} params
 * @param {(page: Page<any>) => Child} draw
 */
async function list(path, params, draw) {
  const key = JSON.stringify([path, params]);
  const entry = lists.get(key) ?? { next: 0 };
  lists.set(key, entry);
  const began = performance.now();
  if (!entry.asked && began >= entry.next) {
    entry.asked = get(path, { ...params, limit: LIMIT })
      .catch((error) => error)
      .then((answer) => void Object.assign(entry, { answer, asked: undefined, next: began + 10 * (performance.now() - began) }));
  }
  await Promise.race([entry.asked, new Promise((resolve) => setTimeout(resolve, TIMEOUT))]);
  if (entry.answer instanceof Error) return h("p.empty.error", {}, entry.answer.message);
  return entry.answer ? draw(entry.answer) : h("p.empty", {}, "Looking…");
}

addEventListener("changed", () => lists.forEach((entry) => (entry.next = 0)));

/**
 * @param {BusyAgent} busy
 * @param {Overview} overview
 */
function doing(busy, overview) {
  const fact = (/** @type {string} */ name, /** @type {Child} */ value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  const cancel = action(overview, "Cancel handler", {
    path: "cancel",
    body: { agent: busy.id, at_least: busy.busy_for },
    ask: `Cancel the ${busy.handling} that ${cut(busy.id, 80)} is handling? A durable agent's becomes a dead letter, which you can requeue.`,
    done: ({ cancelled }) => (cancelled ? "Cancelled." : "That handler has ended already."),
  });
  return h(
    "section.card",
    { "data-key": "doing" },
    h("h2", {}, "Now", h("div.actions", {}, busy.handling && cancel)),
    h(
      "dl",
      {},
      fact("Handling", busy.handling ?? "–"),
      fact("For", busyFor(busy)),
      fact("Queued", whole(busy.queued)),
      busy.spawned > 0 && fact("Spawned", whole(busy.spawned)),
      fact("Waits for", waits(busy)),
    ),
  );
}

/** @param {AgentDetails | undefined} agent */
function state(agent) {
  if (!agent) return card("State", h("p.empty", {}, "This agent has no instance, state or mail."));
  if (agent.state_version === null) return card("State", h("p.empty", {}, "It has saved no state."));
  const source = agent.is_state_live ? "from its instance" : "as last saved";
  return card(["State", h("small", {}, `${source}, version ${agent.state_version}`)], pretty(agent.state));
}

/** @param {View} view */
export async function agent({ params, overview }) {
  const id = params.id ?? "";
  if (listsOf !== id) lists.clear();
  listsOf = id;
  const trace = (/** @type {string} */ message) => h("a.id", { href: href("request", { agent: id, id: message }), title: message }, cut(message, 14));
  const [found, mail, letters, reminders, journal, requests] = await Promise.all([
    /** @type {Promise<AgentDetails | undefined>} */ (find("agent", { agent: id })),
    list("mail", { agent: id, after: params.mail }, (/** @type {Page<Mail>} */ page) => [
      table(page.items, (it) => it.message?.id ?? "", [
        ["Id", (it) => it.message && trace(it.message.id), "tight"],
        ["From", (it) => it.message && agentLink(it.message.sender)],
        ["Message", (it) => content(it.message)],
        ["Crashes", (it) => it.tries, "number"],
      ], "No message waits for it."),
      pager("agent", params, page, "mail"),
    ]),
    list("dead-letters", { agent: id, after: params.letters }, (page) => [letterTable(page.items, overview, "It has no dead letters."), pager("agent", params, page, "letters")]),
    list("reminders", { agent: id, after: params.reminders }, (page) => [reminderTable(page.items, overview), pager("agent", params, page, "reminders")]),
    list("journal", { agent: id, after: params.journal }, (/** @type {Page<JournalEntry>} */ page) => [
      table(page.items, (it) => it.message, [
        ["Message", (it) => trace(it.message), "tight"],
        ["Entry", (it) => [`${it.kind} `, it.name ? h("b", {}, it.name) : it.kind === "effect" && it.json === null && h("span.quiet", {}, "that has failed"), it.recipient && [" to ", agentLink(it.recipient)]]],
        ["Value", (it) => (it.error ? h("span.error", {}, longText(it.error)) : json(it.json))],
      ], "Its journal is empty."),
      pager("agent", params, page, "journal"),
    ]),
    list("requests", { agent: id }, (page) => requestTable(page.items.slice(0, 5), overview)),
  ]);
  const erase = action(overview, "Erase", {
    path: "erase",
    body: { agents: [id] },
    ask: `Erase ${cut(id, 80)}, with its state, mail, journal, reminders and dead letters? That cannot be undone.`,
    done: (it) => !it.agents ? "It had nothing to erase." : `Erased, with ${counted(it.mail, "message")}, ${counted(it.reminders, "reminder")} and ${counted(it.dead_letters, "dead letter")}.`,
  });
  const worker = overview.workers.length > 1 && found?.worker && h("small", {}, `on worker ${found.worker}`);
  return [
    heading([h("span.id", {}, cut(id, 200)), found && status(found), worker], erase),
    found?.busy && doing(found.busy, overview),
    h("div.columns", {}, state(found), h("div", {}, card("Mail", mail), card("Journal", journal))),
    card("Dead letters", letters),
    card("Reminders", reminders),
    card("Latest requests", requests),
  ];
}
