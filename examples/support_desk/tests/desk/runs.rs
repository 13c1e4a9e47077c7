//! AG-UI's runs on each store, with workers that are killed, and with sign-in.

use reqwest::{Response, StatusCode};
use serde_json::{Value, json};

use crate::support::{Desk, count};
use crate::{nats_server, postgres_server};

/// What a client makes of a run's events.
#[derive(Default)]
struct Screen {
    last_event_id: String,
    text: String,
    resets: usize,
    types: Vec<String>,
}

impl Screen {
    /// Reads until the run has ended, or `is_enough` holds.
    async fn watch(&mut self, desk: &Desk, input: &Value, is_enough: impl Fn(&Self) -> bool) {
        let request = desk.client.post(format!("{}/ag-ui", desk.url)).json(input);
        let mut response =
            request.header("last-event-id", &self.last_event_id).send().await.unwrap();
        assert_eq!(response.status(), StatusCode::OK);
        let mut rest = String::new();
        while let Some(chunk) = response.chunk().await.unwrap() {
            rest.push_str(str::from_utf8(&chunk).unwrap());
            while let Some((line, after)) = rest.clone().split_once("\n\n") {
                rest = after.to_owned();
                self.apply(line);
                if is_enough(self) {
                    return;
                }
            }
        }
        assert_eq!(self.types.last().unwrap(), "RUN_FINISHED");
    }

    fn apply(&mut self, block: &str) {
        let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
        field("id: ").into_iter().for_each(|id| self.last_event_id = id.to_owned());
        let Some(event) = field("data: ").map(|it| it.parse::<Value>().unwrap()) else { return };
        match self.types.push_mut(event["type"].as_str().unwrap().to_owned()).as_str() {
            "TEXT_MESSAGE_CONTENT" => self.text += event["delta"].as_str().unwrap(),
            "MESSAGES_SNAPSHOT" => (self.text, self.resets) = (String::new(), self.resets + 1),
            _ => {}
        }
    }

    fn count_of(&self, kind: &str) -> usize {
        self.types.iter().filter(|it| *it == kind).count()
    }
}

fn input(thread: &str, text: &str) -> Value {
    json!({ "threadId": thread, "runId": "1", "messages": [{ "id": "m", "role": "user", "content": text }] })
}

/// There are several threads, so that in a cluster some of each agent type are on each worker.
async fn outlast_a_kill(place: [&str; 2], workers: usize) {
    let mut desks = Vec::new();
    for _ in 0..workers {
        desks.push(Desk::start(place).await);
    }
    let (mut refunds, mut counts) = (Vec::new(), Vec::new());
    for n in 0..4 {
        let (screen, input) =
            refunds.push_mut((Screen::default(), input(&format!("r{n}"), "refund 5")));
        screen.watch(&desks[0], input, |it| it.count_of("CUSTOM") == 1).await;
    }
    for n in 0..4 {
        let (screen, input) =
            counts.push_mut((Screen::default(), input(&format!("c{n}"), "count 300")));
        screen.watch(&desks[0], input, |it| it.text.len() > 4).await;
        screen.watch(&desks[workers - 1], input, |it| it.text.len() > 12).await;
        assert!(count(300).starts_with(&screen.text) && screen.resets == 0, "{}", screen.text);
    }
    desks[0].restart(place).await;
    let desk = &desks[workers - 1];
    for (screen, input) in &mut counts {
        screen.watch(desk, input, |_| false).await;
        assert_eq!((&screen.text, screen.count_of("RUN_STARTED")), (&count(300), 1));
        let mut late = Screen::default();
        late.watch(&desks[0], input, |_| false).await;
        assert_eq!(
            (late.text, late.resets, &late.last_event_id),
            (count(300), 0, &screen.last_event_id)
        );
    }
    for _ in &refunds {
        desk.approve_first().await;
    }
    for (screen, input) in &mut refunds {
        screen.watch(desk, input, |_| false).await;
        assert_eq!(screen.text, r#"The result is {"refunded_in_all":5}"#);
        assert_eq!(
            [screen.count_of("TOOL_CALL_START"), screen.resets],
            [1, 0],
            "{:?}",
            screen.types
        );
    }
}

#[tokio::test]
async fn runs_outlast_a_kill_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    outlast_a_kill(["--db", folder.path().join("desk.db").to_str().unwrap()], 1).await;
}

#[tokio::test]
async fn runs_outlast_a_kill_on_nats() {
    let server = nats_server::NatsServer::start();
    outlast_a_kill(["--nats", &server.url()], 2).await;
}

#[tokio::test]
async fn runs_outlast_a_kill_on_postgres() {
    let server = postgres_server::PostgresServer::start();
    outlast_a_kill(["--postgres", &server.url()], 2).await;
}

/// The answers take longer than the worker waits, and some have their agent on one worker and their run on the other.
#[cfg(unix)]
#[tokio::test]
async fn runs_outlast_a_worker_that_shuts_down() {
    let server = postgres_server::PostgresServer::start();
    let place = ["--postgres", &server.url()];
    let (stays, mut leaves) = (Desk::start(place).await, Desk::start(place).await);
    let inputs = Vec::from_iter((0..16).map(|n| input(&format!("c{n}"), "count 500")));
    for input in &inputs {
        Screen::default().watch(&leaves, input, |it| !it.text.is_empty()).await;
    }
    let signal = format!("kill {}", leaves.process.id().unwrap());
    assert!(std::process::Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    let watch = async |input| {
        let mut screen = Screen::default();
        screen.watch(&stays, input, |_| false).await;
        assert_eq!(screen.text, count(500));
    };
    futures_util::future::join_all(inputs.iter().map(watch)).await;
    assert!(leaves.process.wait().await.unwrap().success());
}

#[tokio::test]
async fn with_sign_in_a_caller_reaches_only_their_own() {
    let folder = tempfile::tempdir().unwrap();
    let [db, tokens] = ["desk.db", "tokens"].map(|it| folder.path().join(it).display().to_string());
    std::fs::write(&tokens, "\u{feff}ann a\r\n\r\nbo\tb\nsupervisor s").unwrap();
    let desk =
        Desk::start_with(&["--db", &db, "--tokens", &tokens, "--listen", "127.0.0.1:0"]).await;
    let post = async |token: &str, path: &str, body: Value| -> Response {
        desk.client
            .post(format!("{}{path}", desk.url))
            .bearer_auth(token)
            .json(&body)
            .send()
            .await
            .unwrap()
    };
    for path in ["/ag-ui", "/a2a", "/mcp", "/customers/ann/messages"] {
        assert_eq!(post("x", path, json!({})).await.status(), StatusCode::UNAUTHORIZED, "{path}");
    }
    assert!(
        post("a", "/ag-ui", input("t", "Hi")).await.text().await.unwrap().contains("RUN_FINISHED")
    );
    let attach = json!({ "threadId": "t", "runId": "1" });
    assert_eq!(post("a", "/ag-ui", attach.clone()).await.status(), StatusCode::OK);
    assert_eq!(post("b", "/ag-ui", attach).await.status(), StatusCode::NOT_FOUND);
    let said = json!({ "id": "1", "text": "Hi" });
    assert_eq!(post("b", "/customers/ann/messages", said).await.status(), StatusCode::NOT_FOUND);
    for (token, status) in [("a", StatusCode::NOT_FOUND), ("s", StatusCode::OK)] {
        let request = desk.client.get(format!("{}/approvals", desk.url)).bearer_auth(token);
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}
