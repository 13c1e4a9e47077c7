//! Each program does what its page says. The manual's other programs are doctests.

#[path = "../../cluster/nats_server.rs"]
mod nats_server;
#[path = "../../cluster/postgres_server.rs"]
mod postgres_server;

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use agentbus::prelude::*;
use axum::{Json, Router, routing::post};
use nats_server::free_port;
use postgres_server::PostgresServer;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

const TIMEOUT: Duration = Duration::from_secs(60);
const TOKEN: &str = "0123456789abcdef0123456789abcdef";
/// It waits for the server to listen.
const CURL: &str = "curl --silent --fail --noproxy '*' --max-time 60 --retry 60 --retry-max-time 60 --retry-delay 1 --retry-connrefused";

struct Process(Child, Lines<BufReader<ChildStdout>>);

impl Process {
    fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    fn page(name: &str, folder: &Path, variables: &[(&str, String)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_manual"));
        Self::spawn(command.arg(name).current_dir(folder).env_clear().envs(variables.to_vec()))
    }

    fn curl(arguments: &str) -> Self {
        Self::spawn(Command::new("sh").args(["-c", &format!("exec {CURL} {arguments}")]))
    }

    async fn next_line(&mut self) -> Option<String> {
        tokio::time::timeout(TIMEOUT, self.1.next_line()).await.unwrap().unwrap()
    }

    async fn read_until(&mut self, text: &str) {
        while !self.next_line().await.unwrap_or_else(|| panic!("no {text:?}")).contains(text) {}
    }

    async fn read_all(&mut self) -> String {
        let mut all = String::new();
        while let Some(line) = self.next_line().await {
            all += &(line + "\n");
        }
        all
    }

    async fn finish(mut self) -> String {
        let output = self.read_all().await;
        assert!(self.0.wait().await.unwrap().success(), "{output}");
        output
    }
}

/// Asks for a refund, kills the server, asks again, and approves.
async fn follow_the_tutorial(page: &str, url: String) {
    let (folder, port, console) = (tempfile::tempdir().unwrap(), free_port(), free_port());
    let variables = [
        ("URL", url),
        ("PORT", port.to_string()),
        ("CONSOLE_PORT", console.to_string()),
        ("AGENTBUS_ADMIN_TOKEN", TOKEN.to_owned()),
    ];
    let (_, request) = include_str!("../../../docs/tutorial.md").split_once("```sh\ncurl").unwrap();
    let request = request.split_once("```").unwrap().0.replace("3000", &port.to_string());
    let ask = async || {
        let server = Process::page(page, folder.path(), &variables);
        let mut client = Process::curl(&request);
        client.read_until("waiting_for_approval").await;
        (server, client)
    };
    let (mut killed, _) = ask().await;
    killed.0.kill().await.unwrap();
    let (mut server, client) = ask().await;

    let api = format!("-H 'Authorization: Bearer {TOKEN}' 127.0.0.1:{console}/api/approvals");
    let waiting: Value = Process::curl(&api).finish().await.parse().unwrap();
    let [call] = &waiting["items"].as_array().unwrap()[..] else { panic!("{waiting}") };
    let decision = json!({ "agent": call["agent"], "id": call["id"], "approve": true });
    Process::curl(&format!("{api}/decide --json '{decision}'")).finish().await;
    let answer = client.finish().await;
    assert!(answer.contains("500 cents are on their way") && answer.contains("RUN_FINISHED"));
    server.0.kill().await.unwrap();
    let printed = killed.read_all().await + &server.read_all().await;
    assert_eq!(printed.matches("refunding 500 cents").count(), 1, "{printed}");
}

#[tokio::test]
async fn the_tutorial_refunds_once_across_a_kill() {
    follow_the_tutorial("tutorial", String::new()).await;
}

#[tokio::test]
async fn the_tutorial_does_the_same_on_postgres() {
    let server = PostgresServer::start();
    follow_the_tutorial("tutorial_on_postgres", server.url()).await;
}

#[tokio::test]
async fn a_worker_joins_a_cluster_and_leaves() {
    let server = PostgresServer::start();
    Process::page("cluster", Path::new("."), &[("URL", server.url())]).finish().await;
    assert_eq!(server.sql("SELECT count(*) FROM agentbus.mail"), "0");
}

#[tokio::test]
async fn routes_answer_at_once_and_as_a_run() {
    let port = free_port();
    let _server = Process::page("serving", Path::new("."), &[("PORT", port.to_string())]);
    let post = |path| Process::curl(&format!("-H 'X-User: ann' --json 2 127.0.0.1:{port}{path}"));
    assert_eq!(post("/import").finish().await, "2\n");
    let events = post("/imports/1").finish().await;
    let data = events.lines().filter_map(|it| it.strip_prefix("data: "));
    assert_eq!(Vec::from_iter(data), ["0", "1", "2"]);
}

#[tokio::test]
async fn a_model_answers_in_text_and_as_a_value() -> Result<()> {
    let answer = async |Json(request): Json<Value>| {
        let text =
            if request["response_format"].is_null() { "Lima." } else { r#"{"name":"Lima"}"# };
        Json(json!({ "choices": [{ "message": { "content": text }, "finish_reason": "stop" }] }))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    let router = Router::new().route("/v1/chat/completions", post(answer));
    tokio::spawn(axum::serve(listener, router).into_future());
    let said = Process::page("models", Path::new("."), &[("URL", url)]).finish().await;
    assert_eq!(said, "Lima.\nLima\n");
    Ok(())
}

#[tokio::test]
async fn a_rust_worker_serves_an_autogen_host() -> Result<()> {
    #[derive(Message, serde::Serialize, serde::Deserialize)]
    #[message(wire = "Number", reply = Number)]
    struct Number {
        value: i64,
    }

    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    let host = agentbus_grpc::Host::new().listener(listener);
    let host = Runtime::builder().transport(host).single_threaded();
    host.start().await?;
    let _worker = Process::page("autogen", Path::new("."), &[("URL", address)]);
    let doubled = async {
        loop {
            match host.send(Number { value: 21 }, "doubler/1").await {
                // The worker has yet to register.
                Err(error) if error.kind() == ErrorKind::UnknownType => {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                reply => break reply,
            }
        }
    };
    assert_eq!(tokio::time::timeout(TIMEOUT, doubled).await??.value, 42);
    Ok(())
}
