// The messages that were given up on.

import { get, href } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { action, ago, card, content, destination, heading, longText, pager, search, table } from "../parts.js";

/**
 * @param {Overview} overview
 * @param {"Requeue" | "Discard"} verb
 * @param {Params} filter
 * @param {string} which
 */
function repair(overview, verb, filter, which) {
  const isOne = filter.number !== undefined;
  return action(overview, isOne ? verb : `${verb} all`, {
    path: `dead-letters/${verb.toLowerCase()}`,
    body: filter,
    ask: verb === "Discard" ? `Discard ${which}? That cannot be undone.` : isOne ? undefined : `Requeue ${which}?`,
    done: ({ done, failed, error }) => {
      const text = `${verb === "Discard" ? "Discarded" : "Requeued"} ${counted(done, "dead letter")}.`;
      if (failed) throw new Error(`${text} ${failed} failed; the first is ${error}`);
      return text;
    },
  });
}

/**
 * The reason, without what the row says anyway.
 * @param {DeadLetter} letter
 */
function cause({ reason, message }) {
  const known = `agent \`${message?.recipient}\` failed in handling \`${message?.name}\`: `;
  return reason.startsWith(known) ? reason.slice(known.length) : reason;
}

/**
 * @param {DeadLetter[]} items
 * @param {Overview} overview
 * @param {string} empty
 */
export function letterTable(items, overview, empty) {
  const buttons = (/** @type {DeadLetter} */ { number }) =>
    /** @type {const} */ (["Requeue", "Discard"]).map((verb) => repair(overview, verb, { number }, `dead letter ${number}`));
  const number = (/** @type {DeadLetter} */ { number, message }) =>
    message?.recipient ? h("a", { href: href("request", { agent: message.recipient, id: message.id }) }, number) : number;
  return table(items, (it) => it.number, [
    ["To", (it) => destination(it.message)],
    ["Number", number, "number"],
    ["When", (it) => ago(it.time, overview), "tight"],
    ["Tries", (it) => it.tries ?? "–", "number"],
    ["Message and reason", (it) => [h("div", {}, content(it.message)), h("div.error", {}, longText(cause(it)))]],
    ["", buttons, "actions"],
  ], empty);
}

/** @param {View} view */
export async function deadLetters({ params, overview }) {
  const { prefix, name, reason, after } = params;
  const filter = { prefix, name, reason };
  /** @type {Page<DeadLetter>} */
  const page = await get("dead-letters", { ...filter, after });
  const isFiltered = Object.values(filter).some(Boolean);
  const which = isFiltered ? "all dead letters that match, on every page" : "all dead letters";
  const empty = !overview.has_store ? "This runtime has no store, and so keeps no dead letters." : isFiltered ? "None matches." : "There are no dead letters.";
  return [
    heading("Dead letters", page.items.length > 0 && [repair(overview, "Requeue", filter, which), repair(overview, "Discard", filter, which)]),
    h(
      "div.filters",
      {},
      search("dead-letters", params, "prefix", "Recipient begins with"),
      search("dead-letters", params, "name", "Message's wire name"),
      search("dead-letters", params, "reason", "Reason has"),
    ),
    card(null, letterTable(page.items, overview, empty), pager("dead-letters", params, page)),
  ];
}
