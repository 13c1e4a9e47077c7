//! The plain routes, with kills in mid-conversation.

use agentbus::Runtime;
use agentbus_admin::Admin;
use agentbus_sqlite::SqliteStore;
use reqwest::Response;
use serde_json::{Value, json};

use crate::support::{Desk, TIMEOUT, TOKEN};
use crate::{nats_server, postgres_server};

/// The tokens, and the answer.
async fn read(response: Response) -> (Vec<String>, String) {
    let text = response.text().await.unwrap();
    let data = |name: &str| {
        let prefix = format!("event: {name}\ndata: ");
        let events = text.split("\n\n").filter_map(move |event| event.strip_prefix(&prefix));
        Vec::<String>::from_iter(events.map(|data| serde_json::from_str(data).unwrap()))
    };
    (data("token"), data("answer").pop().unwrap_or_else(|| panic!("{text}")))
}

/// There are several customers, so that in a cluster some are on each worker.
async fn converse(place: [&str; 2], workers: usize) {
    let customers = ["1", "2", "3", "4", "5", "6"];
    let mut desks = Vec::new();
    for _ in 0..workers {
        desks.push(Desk::start(place).await);
    }
    let mut interrupted = Vec::new();
    for customer in customers {
        let (tokens, answer) = read(desks[0].say(customer, "a", "Hello").await).await;
        assert_eq!(answer, "That is message 1 from you.");
        assert!(tokens.len() > 1 && tokens.concat() == answer, "{tokens:?}");
        interrupted.push(desks[0].say(customer, "b", "refund 500").await);
        assert_eq!(desks[0].waiting_call(customer).await["tool"], "refund");
    }
    let listed = desks[workers - 1].client.get(format!("{}/approvals", desks[workers - 1].url));
    let listed: Value = listed.send().await.unwrap().json().await.unwrap();
    assert_eq!(Vec::from_iter((0..6).map(|n| &listed["approvals"][n]["customer"])), customers);
    for desk in &mut desks {
        desk.process.kill().await.unwrap();
    }

    let desk = Desk::start(place).await;
    for customer in customers {
        let repeat = desk.say(customer, "b", "refund 500").await;
        desk.decide(customer, true).await;
        assert_eq!(read(repeat).await.1, r#"The result is {"refunded_in_all":500}"#);
        let greedy = desk.say(customer, "c", "refund 9000").await;
        desk.waiting_call(customer).await;
        let meanwhile = read(desk.say(customer, "c2", "Well?").await).await.1;
        assert_eq!(meanwhile, "That is message 4 from you.");
        desk.decide(customer, false).await;
        assert!(read(greedy).await.1.contains("a supervisor has refused this"));
        assert_eq!(
            read(desk.say(customer, "d", "Bye").await).await.1,
            "That is message 5 from you."
        );
    }
}

#[tokio::test]
async fn conversation_outlasts_a_kill_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("desk.db");
    tokio::time::timeout(TIMEOUT, converse(["--db", file.to_str().unwrap()], 1)).await.unwrap();
}

#[tokio::test]
async fn conversation_outlasts_a_kill_on_nats() {
    let server = nats_server::NatsServer::start();
    tokio::time::timeout(TIMEOUT, converse(["--nats", &server.url()], 2)).await.unwrap();
}

#[tokio::test]
async fn conversation_outlasts_a_kill_on_postgres() {
    let server = postgres_server::PostgresServer::start();
    tokio::time::timeout(TIMEOUT, converse(["--postgres", &server.url()], 2)).await.unwrap();
}

#[tokio::test]
async fn operator_sees_a_waiting_call_and_approves_it() {
    let folder = tempfile::tempdir().unwrap();
    let desk = Desk::start(["--db", folder.path().join("desk.db").to_str().unwrap()]).await;
    let answer = desk.say("1", "a", "refund 500").await;
    tokio::time::timeout(TIMEOUT, desk.waiting_call("1")).await.unwrap();

    let call = desk.admin("approvals", None).await["items"][0].take();
    assert!(call["tool"] == "refund" && call["arguments"].to_string().contains("500"), "{call}");
    let decision = json!({ "agent": call["agent"], "id": call["id"], "approve": true });
    assert_eq!(desk.admin("approvals/decide", Some(decision)).await, json!({ "decided": true }));
    assert_eq!(read(answer).await.1, r#"The result is {"refunded_in_all":500}"#);
    assert_eq!(desk.admin("approvals", None).await["items"], json!([]));
}

#[tokio::test]
async fn stopped_file_is_not_erased_from_so_that_a_call_would_be_left() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("desk.db");
    let mut desk = Desk::start(["--db", file.to_str().unwrap()]).await;
    let _answer = desk.say("1", "a", "refund 500").await;
    tokio::time::timeout(TIMEOUT, desk.waiting_call("1")).await.unwrap();
    desk.process.kill().await.unwrap();

    let runtime = Runtime::builder().store(SqliteStore::new(file)).single_threaded();
    let admin = Admin::with_token(&runtime, TOKEN).unwrap().allow_changes();
    desk.console = admin.spawn(([127, 0, 0, 1], 0).into()).await.unwrap();
    let erase = async |agent| desk.admin("erase", Some(json!({ "agents": [agent] }))).await;
    assert!(erase("clerk/1").await["error"].to_string().contains("waits for approval"));
    assert_eq!(erase("clerk/2").await["not_found"], json!(["clerk/2"]));
}
