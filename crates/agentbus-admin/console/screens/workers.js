// The workers of a cluster, and who owns which partition.

import { h } from "../dom.js";
import { whole } from "../format.js";
import { badge, card, heading, table } from "../parts.js";

const COLOURS = 8;

/** @param {View} view */
export function workers({ overview }) {
  const ids = overview.workers.map((it) => it.id).sort();
  /** A worker's letter and colour, or those of nobody. */
  const mark = (/** @type {string | null} */ id, /** @type {string} */ title) => {
    const n = ids.indexOf(id ?? "");
    return h(`span.mark.${n < 0 ? "unowned" : `c${n % COLOURS}`}`, { title }, n < 0 ? "!" : n < 26 ? String.fromCharCode(65 + n) : n);
  };
  const sum = (/** @type {WorkerStatus} */ worker, /** @type {"residents" | "busy" | "queued" | "delivered"} */ name) =>
    worker.error ? "–" : whole(worker.types.reduce((sum, it) => sum + it[name], 0));
  const state = (/** @type {WorkerStatus} */ { error, is_running }) =>
    error ? badge("does not answer", "bad") : is_running ? badge("running", "good") : badge("stopped", "warn");
  const owners = overview.partitions.flatMap((it) => it.owners);
  return [
    heading("Workers"),
    card(null, table(overview.workers.toSorted((a, b) => a.id.localeCompare(b.id)), (it) => it.id, [
      ["Worker", (it) => [mark(it.id, it.id), " ", h("span.id", {}, it.id), it === overview.workers[0] && h("small", {}, " this one")]],
      ["Status", state, "tight"],
      ["Where", (it) => it.process],
      ["Partitions", (it) => whole(owners.filter((id) => id === it.id).length), "number"],
      ["In memory", (it) => sum(it, "residents"), "number"],
      ["Busy", (it) => sum(it, "busy"), "number"],
      ["Queued", (it) => sum(it, "queued"), "number"],
      ["Handled", (it) => sum(it, "delivered"), "number"],
    ], "")),
    card("Partitions", table(overview.partitions, (it) => it.agent_type, [
      ["Of", (it) => (it.agent_type === "#reminders" ? "Reminders" : [h("span.id", {}, it.agent_type), it.is_durable && h("small", {}, " durable")]), "tight"],
      ["Owners", (it) => h("div.marks", {}, it.owners.map((id, n) => mark(id, `Partition ${n}: ${id ?? "no owner"}`)))],
      ["", (it) => it.owners.includes(null) && badge(`${it.owners.filter((id) => !id).length} without an owner`, "bad"), "actions"],
    ], "This runtime is not part of a cluster, so it has no partitions.")),
  ];
}
