// A chat page that speaks AG-UI. It keeps the conversation and the id of the run under way, so that after a reload or
// a lost connection it can ask for that run again.

/** @typedef {{ id: string, role: string, content: string }} Message */
/** @typedef {{ runId: string, resume?: object[] }} Run */
/**
 * @typedef {object} Chat
 * @property {string} threadId
 * @property {Message[]} messages Those before the run's own.
 * @property {Run} [run] It is under way.
 * @property {string} [firstRunId] That of the run which an interrupt has ended.
 * @property {{ id: string, message: string }} [interrupt]
 * @property {number} [refunded]
 */

const RETRY_AFTER_MS = 500;

const element = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (document.getElementById(id));
// `randomUUID` needs HTTPS.
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** @type {Chat} */
const chat = JSON.parse(sessionStorage.getItem("chat") ?? "null") ?? { threadId: newId(), messages: [] };
/** @type {Map<string, Message>} What the run has said so far. */
const said = new Map();

function save() {
  sessionStorage.setItem("chat", JSON.stringify(chat));
}

/** @param {string} [status] */
function render(status) {
  const [messages, list] = [[...chat.messages, ...said.values()], element("messages")];
  // A reader who has scrolled back stays there.
  const pane = element("pane");
  const follows = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 8 || messages.at(-1)?.role === "user";
  while (list.children.length > messages.length) list.lastChild?.remove();
  messages.forEach(({ role, content }, index) => {
    const item = list.children[index] ?? list.appendChild(document.createElement("li"));
    item.className = role;
    if (item.textContent !== content) item.textContent = content;
  });
  if (status !== undefined) element("status").textContent = status;
  element("hint").hidden = messages.length > 0;
  element("refunded").textContent = chat.refunded ? `Refunded: ${(chat.refunded / 100).toFixed(2)}` : "";
  element("question").hidden = !chat.interrupt;
  element("question-text").textContent = chat.interrupt?.message ?? "";
  element("send").disabled = Boolean(chat.run ?? chat.interrupt);
  element("stop").hidden = !chat.run;
  if (follows) pane.scrollTop = pane.scrollHeight;
}

/** @param {string} status */
function finish(status) {
  chat.messages.push(...said.values());
  said.clear();
  chat.run = undefined;
  save();
  render(status);
}

/** @type {(id: string, role: string, text: string) => void} */
function append(id, role, text) {
  said.set(id, { id, role, content: (said.get(id)?.content ?? "") + text });
  render("");
}

/** @param {Record<string, any>} event */
function apply(event) {
  switch (event.type) {
    case "MESSAGES_SNAPSHOT":
      said.clear();
      return render("");
    case "TEXT_MESSAGE_CONTENT":
      return append(event.messageId, "assistant", event.delta);
    case "TOOL_CALL_START":
      return append(event.toolCallId, "tool", `${event.toolCallName} `);
    case "TOOL_CALL_ARGS":
      return append(event.toolCallId, "tool", event.delta);
    case "CUSTOM":
      return render("Waiting for a supervisor…");
    case "STATE_SNAPSHOT":
      chat.refunded = event.snapshot.refunded;
      return;
    case "RUN_FINISHED":
      chat.interrupt = event.outcome.interrupts?.[0];
      return finish(event.outcome.type === "cancelled" ? "Stopped." : "");
    case "RUN_ERROR":
      return finish(`Sorry, ${event.message}.`);
  }
}

/** @type {(more?: Record<string, string>) => Record<string, string>} */
const headers = (more) => ({ authorization: `Bearer ${sessionStorage.getItem("token")}`, ...more });

/**
 * Gives the fields of each server-sent event.
 * @param {ReadableStream<BufferSource>} body
 */
async function* serverSentEvents(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read = await reader.read(); !read.done; read = await reader.read()) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop() ?? "";
    for (const block of blocks) {
      yield Object.fromEntries(block.split("\n").map((line) => line.split(/: ?(.*)/s)));
    }
  }
}

/** Follows the run until it ends, however often the connection is lost. */
async function follow() {
  let lastEventId = "";
  said.clear();
  while (chat.run) {
    try {
      const response = await fetch("ag-ui", {
        method: "POST",
        headers: headers({ "content-type": "application/json", "last-event-id": lastEventId }),
        // The agent has the history.
        body: JSON.stringify({ threadId: chat.threadId, messages: chat.messages.slice(-1), ...chat.run }),
      });
      element("sign-in").hidden = response.status !== 401;
      if (response.status === 401) return render("Please sign in.");
      if (response.status >= 400 && response.status < 500 && response.status !== 429) {
        return finish(`Sorry, ${(await response.json()).error}.`);
      }
      if (response.ok && response.body) {
        if (element("status").textContent === "Reconnecting…") render("Waiting…");
        for await (const { id, data } of serverSentEvents(response.body)) {
          if (data) apply(JSON.parse(data));
          lastEventId = id ?? lastEventId;
          if (!chat.run) return;
        }
      }
    } catch {
      // The connection is lost.
    }
    render("Reconnecting…");
    await new Promise((resolve) => setTimeout(resolve, RETRY_AFTER_MS));
  }
}

/** @param {Run} run */
function start(run) {
  Object.assign(chat, { run, interrupt: undefined });
  save();
  render("Waiting…");
  follow();
}

/** @param {boolean} approved */
function decide(approved) {
  start({ runId: newId(), resume: [{ interruptId: chat.interrupt?.id, status: "resolved", payload: { approved } }] });
}

element("compose").onsubmit = (event) => {
  event.preventDefault();
  chat.messages.push({ id: newId(), role: "user", content: element("text").value });
  element("text").value = "";
  chat.firstRunId = newId();
  start({ runId: chat.firstRunId });
};
element("sign-in").onsubmit = (event) => {
  event.preventDefault();
  element("sign-in").hidden = true;
  sessionStorage.setItem("token", element("token").value);
  follow();
};
element("approve").onclick = () => decide(true);
element("refuse").onclick = () => decide(false);
element("stop").onclick = () => fetch(`ag-ui/${chat.threadId}/${chat.firstRunId}`, { method: "DELETE", headers: headers() });
element("new").onclick = () => {
  sessionStorage.removeItem("chat");
  location.reload();
};

render();
follow();
