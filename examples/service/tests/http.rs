//! Runs the real server on a free loopback port.

use std::process::Stdio;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use reqwest::{Client, Response, StatusCode};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const TIMEOUT: Duration = Duration::from_secs(60);

struct Server {
    process: Child,
    url: String,
    client: Client,
}

impl Server {
    async fn start() -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_service"))
            .args(["--listen", "127.0.0.1:0", "--max-resident", "20"])
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let announcement = output.next_line().await.unwrap().unwrap();
        let url = announcement.strip_prefix("listening on ").unwrap().to_owned();
        // In a build of the whole workspace, reqwest has TLS and wants to be told whose.
        #[allow(deprecated, reason = "it is the provider that the workspace builds")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap();
        Self { process, url, client }
    }

    async fn post(&self, route: &str, body: impl ToString) -> Response {
        let request = self.client.post(format!("{}/conversations/{route}", self.url));
        let request = request.header("content-type", "application/json").body(body.to_string());
        request.send().await.unwrap()
    }

    async fn values(&self, id: &str, from: u64) -> Value {
        let response = self.post(&format!("{id}/countdown"), json!({ "from": from })).await;
        response.json::<Value>().await.unwrap()["values"].take()
    }

    /// Asks for the status until it passes `test`.
    async fn status_when(&self, test: impl Fn(&Value) -> bool) -> Value {
        let poll = async {
            loop {
                let response = self.client.get(format!("{}/status", self.url)).send().await;
                let status = response.unwrap().json().await.unwrap();
                if test(&status) {
                    return status;
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(TIMEOUT / 2, poll).await.expect("the status never passed the test")
    }
}

#[tokio::test]
async fn a_count_down_answers_with_its_values() {
    let server = Server::start().await;
    assert_eq!(server.values("a", 4).await, json!([3, 2, 1]));
    assert_eq!(server.values("a", 1).await, json!([]));
    assert_eq!(server.values("a%2Fb%20%E2%9C%93", 0).await, json!([]));
}

#[tokio::test]
async fn the_stream_gives_the_same_values_and_then_ends() {
    let server = Server::start().await;
    let response = server.post("a/countdown/stream", json!({ "from": 3 })).await;
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let expected = "event: value\ndata: 2\n\nevent: value\ndata: 1\n\nevent: done\ndata: null\n\n";
    assert_eq!(response.text().await.unwrap(), expected);
}

#[tokio::test]
async fn concurrent_requests_do_not_mix_and_leave_nothing_behind() {
    let server = &Server::start().await;
    let before = server.status_when(|_| true).await;
    let request = async |index: u64| {
        let from = index % 17;
        let expected = Vec::from_iter((1..from).rev());
        assert_eq!(server.values(&(index % 700).to_string(), from).await, json!(expected));
    };
    stream::iter(0..1_000).for_each_concurrent(200, request).await;
    server.status_when(|status| *status == before).await;
}

#[tokio::test]
async fn a_client_that_disconnects_cancels_its_scope() {
    let server = Server::start().await;
    let slow = json!({ "from": 100, "pause_ms": 3_600_000 });
    let mut response = server.post("a/countdown/stream", slow).await;
    assert!(response.chunk().await.unwrap().is_some());
    assert_eq!(server.status_when(|status| status["timers"] == 1).await["scopes"], 1);
    drop(response);
    // A timer lets go of its scope a moment before it stops being counted.
    server.status_when(|status| status["scopes"] == 0 && status["timers"] == 0).await;
}

#[tokio::test]
async fn bad_requests_are_refused_and_harm_no_others() {
    let server = Server::start().await;
    let huge = server.post("a/countdown", json!({ "from": u64::MAX }));
    let (huge, beside) = tokio::join!(huge, server.values("a", 3));
    assert_eq!((huge.status(), beside), (StatusCode::UNPROCESSABLE_ENTITY, json!([2, 1])));
    let text = huge.text().await.unwrap();
    assert_eq!(text, r#"{"error":"the request takes too much work"}"#);

    let oversized = json!({ "from": 1, "padding": "x".repeat(2_000) }).to_string();
    for (body, status) in [
        ("{", StatusCode::BAD_REQUEST),
        ("{}", StatusCode::UNPROCESSABLE_ENTITY),
        (r#"{"from": -1}"#, StatusCode::UNPROCESSABLE_ENTITY),
        (&oversized, StatusCode::PAYLOAD_TOO_LARGE),
    ] {
        assert_eq!(server.post("a/countdown", body).await.status(), status, "{body}");
    }
    let long_id = format!("{}/countdown", "x".repeat(5_000));
    assert_eq!(server.post(&long_id, json!({ "from": 1 })).await.status(), StatusCode::BAD_REQUEST);
    assert_eq!(server.values("a", 2).await, json!([1]));
}

#[cfg(unix)]
#[tokio::test]
async fn ctrl_c_lets_open_requests_finish() {
    let mut server = Server::start().await;
    let open = server.post("a/countdown/stream", json!({ "from": 4, "pause_ms": 200 })).await;
    let interrupt = format!("kill -INT {}", server.process.id().unwrap());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().await.unwrap().success());

    assert!(open.text().await.unwrap().ends_with("data: 1\n\nevent: done\ndata: null\n\n"));
    assert!(server.process.wait().await.unwrap().success());
}
