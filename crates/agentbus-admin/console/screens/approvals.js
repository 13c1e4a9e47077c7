// The tool calls that wait for a person.

import { find } from "../api.js";
import { h } from "../dom.js";
import { action, agentLink, card, heading, pager, table } from "../parts.js";

/** @param {View} view */
export async function approvals({ params, overview }) {
  /** @type {Page<Approval> | undefined} */
  const page = await find("approvals", { after: params.after });
  const buttons = (/** @type {Approval} */ { agent, id, tool }) =>
    ["Approve", "Refuse"].map((label) =>
      action(overview, label, {
        path: "approvals/decide",
        body: { agent, id, approve: label === "Approve" },
        ask: `${label} this call of ${tool} by ${agent}?`,
        done: ({ decided }) => (decided ? `${label}d.` : "That call no longer waits."),
      }),
    );
  const calls = table(page?.items ?? [], (it) => it.id, [
    ["Agent", (it) => agentLink(it.agent)],
    ["Tool", (it) => h("b", {}, it.tool)],
    ["Arguments", (it) => h("code", {}, typeof it.arguments === "string" ? it.arguments : JSON.stringify(it.arguments))],
    ["", buttons, "actions"],
  ], page ? "No tool call waits for approval." : "This service does not hold tool calls for approval.");
  return [heading("Approvals"), card(null, calls, page && pager("approvals", params, page))];
}
