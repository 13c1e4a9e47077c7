// Finds agents by their type and the beginning of their key.

import { get, href } from "../api.js";
import { h } from "../dom.js";
import { whole } from "../format.js";
import { agentLink, busyFor, card, heading, pager, search, status, table, waits } from "../parts.js";

/** How many of each type a search by key alone shows. */
const OF_EACH = 10;

/**
 * Text with no `/` may begin a type or a key.
 * @param {string} text
 * @param {string | undefined} after
 * @param {string[]} types
 * @returns {Promise<Page<AgentSummary> & {more?: string[]}>}
 */
async function lookUp(text, after, types) {
  if (!text || text.includes("/")) return get("agents", { prefix: text, after });
  const prefixes = types.map((type) => (type.startsWith(text) ? `${type}/` : `${type}/${text}`));
  /** @type {Page<AgentSummary>[]} */
  const pages = await Promise.all(prefixes.map((prefix) => get("agents", { prefix, limit: OF_EACH })));
  return { items: pages.flatMap((page) => page.items), more: prefixes.filter((_, n) => pages[n].next) };
}

/** @param {View} view */
export async function agents({ params, overview }) {
  const text = params.search ?? "";
  const types = [...new Set(overview.workers.flatMap((worker) => worker.types.map((it) => it.agent_type)))].sort();
  let empty = text ? "No agent's id or key begins so." : "There are no agents yet.";
  const page = await lookUp(text, params.after, types).catch((error) => {
    if (error.status !== 400) throw error;
    empty = error.message;
    return { items: [], more: [] };
  });
  const chip = (/** @type {string} */ prefix, /** @type {string} */ label) =>
    h("a.chip", { href: href("agents", { search: prefix }), "aria-current": prefix === text && "true" }, label);
  return [
    heading("Agents"),
    h(
      "div.filters",
      {},
      search("agents", params, "search", "Beginning of a key, or of type/key"),
      h("div.chips", {}, chip("", "All"), types.map((type) => chip(`${type}/`, type))),
    ),
    card(
      null,
      table(page.items, (it) => it.id, [
        ["Agent", (it) => agentLink(it.id)],
        ["Status", status, "tight"],
        ["Handling", (it) => it.busy?.handling],
        ["For", (it) => it.busy && busyFor(it.busy), "number"],
        ["Queued", (it) => it.busy && whole(it.busy.queued), "number"],
        ["Waits for", (it) => it.busy && waits(it.busy)],
      ], empty),
      !!page.more?.length && h("div.pager", {}, page.more.map((it) => h("a.button", { href: href("agents", { search: it }) }, `All of ${it}…`))),
      pager("agents", params, page),
    ),
  ];
}
