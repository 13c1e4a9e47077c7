// The latest requests.

import { get, href } from "../api.js";
import { h } from "../dom.js";
import { duration } from "../format.js";
import { agentLink, ago, badge, card, heading, longText, table } from "../parts.js";

/** @param {RequestSummary} request */
function outcome({ error, is_under_way }) {
  const state = is_under_way ? badge("under way", "warn") : error ? badge("failed", "bad") : badge("done");
  return [state, error && [" ", h("span.error", {}, longText(error))]];
}

/**
 * @param {RequestSummary[]} items
 * @param {Overview} overview
 */
export function requestTable(items, overview) {
  return table(items, ({ first }) => `${first.time} ${first.id}`, [
    ["Message", ({ first }) => h("a", { href: href("request", { agent: first.recipient, id: first.id }) }, first.name)],
    ["To", (it) => agentLink(it.first.recipient)],
    ["Began", (it) => ago(it.first.time, overview), "tight"],
    ["Took", (it) => duration(it.duration), "number"],
    ["Steps", (it) => it.steps, "number"],
    ["Outcome", outcome],
  ], "No request has been recorded.");
}

/** @param {View} view */
export async function requests({ params: { failed }, overview }) {
  const { items } = await get("requests", { failed: !!failed });
  const chip = (/** @type {string} */ label, /** @type {boolean} */ only) =>
    h("a.chip", { href: href("requests", { failed: only }), "aria-current": only === !!failed && "true" }, label);
  return [
    heading(["Requests", h("small", {}, "up to 100 a second are recorded")]),
    h("div.filters", {}, h("div.chips", {}, chip("All", false), chip("With a failure", true))),
    card(null, requestTable(items, overview)),
  ];
}
