// Keeps the screen that the address names up to date, and takes the keys.

import { get, href } from "./api.js";
import { h, update } from "./dom.js";
import { whole } from "./format.js";
import { record } from "./history.js";
import { SLOW, badge, ofBusy } from "./parts.js";
import { agent } from "./screens/agent.js";
import { agents } from "./screens/agents.js";
import { approvals } from "./screens/approvals.js";
import { deadLetters } from "./screens/dead-letters.js";
import { overviewScreen } from "./screens/overview.js";
import { reminders } from "./screens/reminders.js";
import { request } from "./screens/request.js";
import { requests } from "./screens/requests.js";
import { waitGraph } from "./screens/waits.js";
import { workers } from "./screens/workers.js";

const SECOND = 1000;
const COUNTED_LETTERS = 20;

/** @type {{path: string, title: string, draw: (view: View) => Child | Promise<Child>, under?: string}[]} */
const SCREENS = [
  { path: "", title: "Overview", draw: overviewScreen },
  { path: "agents", title: "Agents", draw: agents },
  { path: "waits", title: "Waits", draw: waitGraph },
  { path: "requests", title: "Requests", draw: requests },
  { path: "dead-letters", title: "Dead letters", draw: deadLetters },
  { path: "reminders", title: "Reminders", draw: reminders },
  { path: "approvals", title: "Approvals", draw: approvals },
  { path: "workers", title: "Workers", draw: workers },
  { path: "agent", title: "Agent", draw: agent, under: "agents" },
  { path: "request", title: "Request", draw: request, under: "requests" },
];
const MENU = SCREENS.filter((screen) => screen.under === undefined);
const [nav, alerts, main] = ["nav", "#alerts", "main"].map((it) => /** @type {HTMLElement} */ (document.querySelector(it)));

/** @type {Overview | undefined} */
let overview;
/** @type {{ready: boolean, faults: string[]} | undefined} */
let health;
/** @type {Page<DeadLetter> | undefined} */
let letters;
let lostContact = "";
let screenFault = "";
let isPaused = false;
/** The address that the screen shows, and how many drawings have begun. */
let [shown, drawings] = [/** @type {string | undefined} */ (undefined), 0];

function route() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const screen = SCREENS.find((it) => it.path === path) ?? SCREENS[0];
  return { screen, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} path */
function count(path) {
  const slow = overview?.busy.filter((it) => (it.busy_for ?? 0) >= SLOW).length;
  const silent = overview?.workers.filter((it) => it.error).length;
  if (path === "waits" && slow) return badge(ofBusy(slow), "warn");
  if (path === "workers" && silent) return badge(whole(silent), "bad");
  return path === "dead-letters" && !!letters?.items.length && badge(`${letters.items.length}${letters.next ? "+" : ""}`, "bad");
}

function drawFrame() {
  const { screen } = route();
  const links = MENU.map(({ path, title }, n) => {
    const current = path === (screen.under ?? screen.path) ? "page" : null;
    return h("a", { href: href(path), "aria-current": current }, h("kbd", { "aria-hidden": "true" }, n + 1), title, count(path));
  });
  const state = lostContact ? badge("No contact", "bad") : health && (health.ready ? badge("Ready", "good") : badge("Not ready", "bad"));
  const keys = [["/", "Search"], ["j k", "Next, previous row"], ["p", isPaused ? "Go on" : "Pause"]];
  update(nav, [
    h("div.brand", {}, h("b", {}, "agentbus"), state),
    links,
    h("div.keys", {}, overview?.may_change === false && h("p", {}, badge("Read only")), keys.map(([key, what]) => h("div", {}, h("kbd", {}, key), what))),
  ]);
  const faults = lostContact ? [lostContact] : [...(health?.faults.map((it) => `Not ready: ${it}`) ?? []), screenFault];
  update(alerts, [faults.filter(Boolean).map((it) => h("p.bad", {}, it)), isPaused && h("p.warn", {}, "Paused. Press p to go on.")]);
  document.title = `${lostContact || health?.ready === false ? "⚠ " : ""}${screen.title} · agentbus`;
}

async function draw() {
  const [{ screen, params }, own] = [route(), ++drawings];
  const key = `${screen.path} ${params.id ?? ""}`;
  drawFrame();
  if (!overview) return;
  /** @type {Child} */
  let content;
  let fault = "";
  try {
    content = await screen.draw({ params, overview });
  } catch (error) {
    fault = error instanceof Error ? error.message : String(error);
  }
  if (own !== drawings) return;
  // After a fault, what the same screen showed last is still of use.
  if (!fault || shown !== key) update(main, h("div", { "data-key": key }, content));
  if (shown !== undefined && shown !== key) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  [shown, screenFault] = [key, fault];
  drawFrame();
}

async function look() {
  try {
    overview = /** @type {Overview} */ (await get("overview"));
    record(overview);
    lostContact = "";
  } catch (error) {
    const { status, message } = /** @type {import("./api.js").ApiError} */ (error);
    lostContact = status === 401 ? "You are signed out. Reload the page to sign in." : `${message} What is shown is old.`;
  }
}

async function check() {
  health = await get("health").catch(() => health);
  drawFrame();
  letters = await get("dead-letters", { limit: COUNTED_LETTERS }).catch(() => letters);
  drawFrame();
}

/**
 * Work that is slow is done less often, so that the console does not add to a service's troubles.
 * @param {number} period
 * @param {() => Promise<unknown>} work
 */
async function repeat(period, work) {
  for (;;) {
    const began = performance.now();
    if (!document.hidden) await work();
    await new Promise((resolve) => setTimeout(resolve, Math.max(period, Math.min(3 * (performance.now() - began), 30 * SECOND))));
  }
}

/** @param {number} step */
function moveToRow(step) {
  const rows = [...main.querySelectorAll("tbody tr")].filter((row) => row.querySelector("a, button"));
  const now = rows.findIndex((row) => row.contains(document.activeElement));
  const target = rows[Math.max(0, now + step)]?.querySelector("a, button");
  if (target instanceof HTMLElement) target.focus();
}

addEventListener("keydown", async (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (target instanceof HTMLInputElement) {
    if (key === "Enter" || key === "ArrowDown") moveToRow(1);
    else if (key === "Escape") main.focus();
    else return;
  } else if (MENU[Number(key) - 1]) location.hash = href(MENU[Number(key) - 1].path);
  else if (key === "j" || key === "k") moveToRow(key === "j" ? 1 : -1);
  else if (key === "p") {
    isPaused = !isPaused;
    drawFrame();
  } else if (key !== "/") return;
  event.preventDefault();
  if (key !== "/") return;
  if (!main.querySelector("input")) {
    history.pushState(null, "", href("agents"));
    await draw();
  }
  main.querySelector("input")?.focus();
});
addEventListener("hashchange", draw);
addEventListener("changed", () => Promise.all([look().then(draw), check()]));

// The token has become a cookie, and must not be in a link that is shared.
history.replaceState(null, "", location.pathname + location.hash);
repeat(3 * SECOND, check);
await look();
repeat(SECOND, look);
repeat(SECOND, async () => (isPaused ? drawFrame() : draw()));
