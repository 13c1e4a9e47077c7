//! Calls that wait for a caller, and runs that end before their agent is done.

use std::sync::Arc;

use agentbus::MemoryStore;
use agentbus::prelude::*;
use agentbus_llm::{
    AgentMessage, Approvals, ChatResponse, Conversational, Graph, Model, Persona, Scripted, Tool,
    ToolLoop,
};
use agentbus_serve::{A2a, A2aClient, AgUi, Chat, ChatRuns, Gateway};
use axum::Router;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::{SECOND, call, field, text};

struct Shop {
    runtime: Runtime,
    app: Router,
    /// The tools that have run.
    done: Arc<Mutex<Vec<&'static str>>>,
}

impl Shop {
    /// `pay` and `ship` wait for the caller. A run may take ten minutes.
    async fn open(store: &MemoryStore, script: Scripted) -> Result<Self> {
        let runtime = Runtime::builder()
            .idempotency_window(10 * SECOND)
            .store(store.clone())
            .single_threaded();
        let done = Arc::<Mutex<Vec<_>>>::default();
        let tool = |name| {
            let done = done.clone();
            Tool::new(name, "", async move |()| {
                done.lock().push(name);
                Ok(())
            })
        };
        Approvals::register(&runtime).await?;
        Conversational::new("clerk", "", Model::new(script))
            .tool(tool("pay"))
            .tool(tool("ship"))
            .tool(tool("pack"))
            .tool(Tool::new("wait", "", async |()| {
                sleep(10 * SECOND).await;
                Ok(())
            }))
            .tool_loop(ToolLoop::new().approver(Approvals::new().except(["pack", "wait"])))
            .register(&runtime)
            .durable()
            .await?;
        let runs = ChatRuns::builder("chat").timeout(600 * SECOND).register(&runtime).await?;
        runtime.start().await?;
        let chat = Chat::new(&runs, "clerk").caller_approves(["pay", "ship"]);
        let gateway = Gateway::loopback(&runtime, "ann");
        let app = AgUi::new(&gateway, &chat).router().merge(A2a::new(&gateway, &chat).router());
        Ok(Self { runtime, app, done })
    }

    async fn rpc(&self, method: &str, params: Value) -> Value {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        text(call(&self.app, "POST /a2a", &[], request).await).await.parse().unwrap()
    }

    async fn say(&self, id: &str, task: &Value, text: &str) -> Value {
        let message = json!({ "messageId": id, "taskId": task["id"], "role": "ROLE_USER", "parts": [{ "text": text }] });
        self.rpc("SendMessage", json!({ "message": message })).await["result"]["task"].take()
    }

    /// Gives the last event.
    async fn ag_ui(&self, input: Value) -> Value {
        let events = text(call(&self.app, "POST /ag-ui", &[], input).await).await;
        field(&events, "data").last().unwrap().parse().unwrap()
    }

    /// Serves on a port, and gives a runtime whose durable agent `remote` is a client.
    async fn client(&self) -> Result<Runtime> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let client = A2aClient::new(&format!("http://{}", listener.local_addr()?))?;
        tokio::spawn(axum::serve(listener, self.app.clone()).into_future());
        let runtime = Runtime::builder().store(MemoryStore::new()).single_threaded();
        Persona::new("remote").passive(&runtime, client).durable().await?;
        runtime.start().await.map(|()| runtime)
    }
}

fn order() -> Value {
    json!({ "threadId": "t", "runId": "1", "messages": [{ "id": "m", "role": "user", "content": "Buy" }] })
}

fn approving(interrupted: &Value) -> Value {
    let id = &interrupted["outcome"]["interrupts"][0]["id"];
    let resume =
        json!({ "interruptId": id, "status": "resolved", "payload": { "approved": true } });
    json!({ "threadId": "t", "runId": id, "resume": [resume] })
}

fn two_calls() -> Scripted {
    Scripted::new()
        .say(ChatResponse::calling([("pay", json!({})), ("ship", json!({}))]))
        .say("Done")
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_at_once_are_interrupts_in_turn() -> Result<()> {
    let shop = Shop::open(&MemoryStore::new(), two_calls()).await?;
    let first = shop.ag_ui(order()).await;
    let second = shop.ag_ui(approving(&first)).await;
    assert_eq!(shop.ag_ui(approving(&first)).await, second);
    assert_eq!(shop.ag_ui(approving(&second)).await["outcome"]["type"], "success");
    assert_eq!(*shop.done.lock(), ["pay", "ship"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_yes_that_is_sent_again_approves_no_further_call() -> Result<()> {
    let store = MemoryStore::new();
    let shop = Shop::open(&store, two_calls()).await?;
    let task = shop.say("order", &Value::Null, "Buy").await;
    sleep(SECOND).await;
    let asked = shop.say("first", &task, "yes").await;
    sleep(SECOND).await;
    drop(shop);
    let shop = Shop::open(&store, Scripted::new().say("Done")).await?;
    assert_eq!(shop.say("first", &task, "yes").await, asked);
    for _ in 0..2 {
        let ended = shop.say("second", &task, "no").await;
        assert_eq!(ended["status"]["state"], "TASK_STATE_COMPLETED");
    }
    assert!(shop.done.lock().is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_of_a_run_that_has_failed_cannot_be_approved() -> Result<()> {
    let shop = Shop::open(&MemoryStore::new(), Scripted::new().call("pay", json!({}))).await?;
    let interrupted = shop.ag_ui(order()).await;
    sleep(700 * SECOND).await;
    assert_eq!(shop.ag_ui(approving(&interrupted)).await["code"], "504");
    sleep(SECOND).await;
    assert!(shop.done.lock().is_empty());
    assert!(Approvals::list(&shop.runtime, None, 1).await?.approvals.is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_tool_begins_after_a_cancel_that_follows_a_restart() -> Result<()> {
    let script = || Scripted::new().call("pack", json!({})).say("Done").latency(20 * SECOND);
    let store = MemoryStore::new();
    let shop = Shop::open(&store, script()).await?;
    drop(call(&shop.app, "POST /ag-ui", &[], order()).await);
    sleep(SECOND).await;
    drop(shop);
    let shop = Shop::open(&store, script()).await?;
    sleep(SECOND).await;
    assert_eq!(call(&shop.app, "DELETE /ag-ui/t/1", &[], Value::Null).await.status(), 204);
    sleep(200 * SECOND).await;
    assert!(shop.done.lock().is_empty());
    assert_eq!(shop.ag_ui(order()).await["outcome"]["type"], "cancelled");
    shop.runtime.close().await
}

#[tokio::test(start_paused = true)]
async fn no_tool_begins_after_a_cancel_of_a_run_that_is_queued() -> Result<()> {
    let script = Scripted::new().say("First").call("pack", json!({})).latency(20 * SECOND);
    let (shop, mut second) = (Shop::open(&MemoryStore::new(), script).await?, order());
    second["runId"] = json!("2");
    for input in [order(), second] {
        drop(call(&shop.app, "POST /ag-ui", &[], input).await);
        sleep(SECOND).await;
    }
    assert_eq!(call(&shop.app, "DELETE /ag-ui/t/2", &[], Value::Null).await.status(), 204);
    sleep(200 * SECOND).await;
    assert!(shop.done.lock().is_empty());
    assert_eq!(shop.ag_ui(order()).await["outcome"]["type"], "success");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_that_waits_longer_than_ids_are_kept_is_handled_once() -> Result<()> {
    let (store, script) = (MemoryStore::new(), Scripted::new().call("pay", json!({})).say("Paid"));
    let shop = Shop::open(&store, script.clone()).await?;
    let interrupted = shop.ag_ui(order()).await;
    sleep(400 * SECOND).await;
    drop(shop);
    let shop = Shop::open(&store, script.clone()).await?;
    sleep(60 * SECOND).await;
    assert_eq!(script.requests().len(), 1);
    assert_eq!(shop.ag_ui(approving(&interrupted)).await["outcome"]["type"], "success");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_graph_stops_for_a_person_and_for_a_call_of_an_agent_that_a_node_asks() -> Result<()> {
    let script = Scripted::new().call("pay", json!({})).say("Secretly paid");
    let mut shop = Shop::open(&MemoryStore::new(), script).await?;
    let front = Scripted::new().say("Sure?").call("clerk", json!({ "message": "Pay" })).say("Done");
    for name in ["greeter", "buyer"] {
        let agent = Conversational::new(name, "", Model::new(front.clone()));
        agent.tool(Tool::agent("clerk", "Pays", "clerk")).register(&shop.runtime).await?;
    }
    let graph = Graph::builder("sale").edge("greeter", "human").edge("human", "buyer").build()?;
    graph.register(&shop.runtime).durable().await?;
    let runs = ChatRuns::builder("sales").register(&shop.runtime).await?;
    let chat = Chat::new(&runs, "team:sale").caller_approves(["pay"]);
    shop.app = AgUi::new(&Gateway::loopback(&shop.runtime, "ann"), &chat).router();

    assert_eq!(shop.ag_ui(order()).await["outcome"]["type"], "success");
    let mut next = order();
    next["runId"] = json!("2");
    let interrupted = shop.ag_ui(next).await;
    assert_eq!(interrupted["outcome"]["interrupts"][0]["reason"], "confirmation");
    let rest = text(call(&shop.app, "POST /ag-ui", &[], approving(&interrupted)).await).await;
    assert_eq!(rest.matches("TEXT_MESSAGE_START").count(), 1, "{rest}");
    assert!(rest.contains(r#""delta":"Done""#) && rest.contains("success"), "{rest}");
    assert_eq!(*shop.done.lock(), ["pay"]);
    Ok(())
}

async fn ask(client: &Runtime, text: &str) -> Result<String> {
    Ok(client.send(AgentMessage::new(text), "remote/a").await?.unwrap().text().to_owned())
}

#[tokio::test]
async fn a_client_goes_on_when_the_task_that_asked_has_ended() -> Result<()> {
    let script = Scripted::new().call("pay", json!({})).say("Refused").say("Hello");
    let shop = Shop::open(&MemoryStore::new(), script.clone()).await?;
    let client = shop.client().await?;
    assert!(ask(&client, "Buy").await?.starts_with("Approve pay"));
    assert!(ask(&client, "Perhaps").await.unwrap_err().to_string().contains("`yes` or `no`"));
    for it in Approvals::list(&shop.runtime, None, 1).await?.approvals {
        let late = agentbus_llm::Decision::refuse("too late");
        Approvals::decide(&shop.runtime, it.agent, &it.id, late).await?;
    }
    assert_eq!(ask(&client, "Hi").await?, "Hello");
    Ok(())
}

#[tokio::test]
async fn a_durable_client_passes_a_cancel_on() -> Result<()> {
    let script = Scripted::new().say("Slow").latency(3600 * SECOND);
    let shop = Shop::open(&MemoryStore::new(), script).await?;
    let client = shop.client().await?;
    let scope = client.scope().open();
    scope.tell(AgentMessage::new("Think"), "remote/a").await?;
    let (operations, start) = (shop.runtime.operations(), Default::default());
    let context = loop {
        match operations.agents("clerk/", &start, 1).await?.items.pop() {
            Some(clerk) => break clerk.id.key().replace("ann/", ""),
            None => sleep(SECOND / 100).await,
        }
    };
    scope.cancel();
    let task = json!({ "id": format!("{context}.{context}") });
    let cancelled = async {
        while shop.rpc("GetTask", task.clone()).await["result"]["status"]["state"]
            != "TASK_STATE_CANCELED"
        {
            sleep(SECOND / 100).await;
        }
    };
    tokio::time::timeout(20 * SECOND, cancelled).await.expect("the task goes on");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_is_announced_again_after_a_crash_before_its_turn_was_committed() -> Result<()> {
    let calls = ChatResponse::calling([("pay", json!({})), ("wait", json!({}))]);
    let store = MemoryStore::new();
    let script = Scripted::from_fn(move |request| match request.messages.last().unwrap().role() {
        agentbus_llm::Role::User => Ok(calls.clone()),
        _ => Ok("Paid".into()),
    });
    let shop = Shop::open(&store, script.clone()).await?;
    let unread = call(&shop.app, "POST /ag-ui", &[], order()).await;
    sleep(5 * SECOND).await;
    drop((unread, shop));
    let shop = Shop::open(&store, script).await?;
    sleep(60 * SECOND).await;
    let interrupted = shop.ag_ui(order()).await;
    assert_eq!(interrupted["outcome"]["type"], "interrupt", "{interrupted}");
    assert_eq!(shop.ag_ui(approving(&interrupted)).await["outcome"]["type"], "success");
    assert_eq!(*shop.done.lock(), ["pay"]);
    Ok(())
}
