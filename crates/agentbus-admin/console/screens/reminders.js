// The messages that are to be sent later.

import { get } from "../api.js";
import { duration } from "../format.js";
import { action, card, content, destination, heading, pager, table, when } from "../parts.js";

/**
 * @param {Reminder[]} items
 * @param {Overview} overview
 */
export function reminderTable(items, overview) {
  const cancel = (/** @type {Reminder} */ { id, message }) =>
    action(overview, "Cancel reminder", {
      path: "reminders/cancel",
      body: { id },
      ask: `Cancel this ${message?.name ?? "reminder"}? It will never be sent.`,
      done: () => "Cancelled.",
    });
  return table(items, (it) => it.id, [
    ["To", (it) => destination(it.message)],
    ["Due", (it) => when(it.due, overview.now), "tight"],
    ["Every", (it) => duration(it.every), "number"],
    ["Message", (it) => content(it.message)],
    ["", cancel, "actions"],
  ], "No reminder is set.");
}

/** @param {View} view */
export async function reminders({ params, overview }) {
  const page = await get("reminders", { after: params.after });
  return [heading("Reminders"), card(null, reminderTable(page.items, overview), pager("reminders", params, page))];
}
