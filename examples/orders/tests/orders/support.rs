//! The service as a process, and the provider's books.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use reqwest::{Client, Method, StatusCode};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{sleep, timeout};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_orders");
pub(crate) const LARGE: u32 = 100_000;
pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);
pub(crate) const POLL: Duration = Duration::from_millis(20);

pub(crate) fn client() -> Client {
    // Another package's features may have given reqwest a TLS library.
    #[allow(deprecated, reason = "it is the provider that the workspace builds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap()
}

pub(crate) struct Shop {
    pub(crate) process: Child,
    output: Lines<BufReader<ChildStdout>>,
    url: String,
    client: Client,
}

impl Shop {
    pub(crate) async fn open(folder: &Path, deadline: &str) -> Self {
        Self::open_with(folder, &["--deadline", deadline]).await
    }

    pub(crate) async fn open_with(folder: &Path, options: &[&str]) -> Self {
        let mut command = Command::new(PROGRAM);
        command.env_remove("AGENTBUS_ADMIN_TOKEN");
        command.args(["--listen", "127.0.0.1:0"]).args(options).current_dir(folder);
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let announcement = output.next_line().await.unwrap().expect("it did not start");
        let url = announcement.strip_prefix("listening on ").unwrap().to_owned();
        Self { process, output, url, client: client() }
    }

    /// The address that a shop with `--admin` prints.
    pub(crate) async fn console(&mut self) -> String {
        let announcement = self.output.next_line().await.unwrap().unwrap();
        announcement.strip_prefix("console on ").unwrap().to_owned()
    }

    /// Gives the body if the status is 200, and otherwise the status.
    pub(crate) async fn call(&self, user: &str, method: Method, path: &str, body: Value) -> Value {
        let request = self.client.request(method, format!("{}/{path}", self.url));
        let response = request.header("x-user", user).json(&body).send().await.unwrap();
        match response.status() {
            StatusCode::OK => response.json().await.unwrap(),
            other => json!({ "status": other.as_u16() }),
        }
    }

    pub(crate) async fn place(&self, user: &str, id: usize, cents: u32) -> Value {
        let basket = json!({ "item": "lamp", "cents": cents });
        self.call(user, Method::PUT, &format!("orders/{id}"), basket).await["status"].take()
    }

    pub(crate) async fn track(&self, user: &str, id: usize) -> Value {
        self.call(user, Method::GET, &format!("orders/{id}"), json!({})).await["status"].take()
    }

    pub(crate) async fn decide(&self, user: &str, id: usize, approve: bool) -> Value {
        let (path, body) = (format!("orders/{id}/decision"), json!({ "approve": approve }));
        self.call(user, Method::POST, &path, body).await["status"].take()
    }

    pub(crate) async fn lamps_left(&self) -> u64 {
        self.call("ann", Method::GET, "stock/lamp", json!({})).await["left"].as_u64().unwrap()
    }
}

/// What the provider has done for each order, sorted.
pub(crate) fn books(folder: &Path) -> BTreeMap<usize, Vec<String>> {
    let mut books = BTreeMap::<_, Vec<_>>::new();
    for file in folder.join("ledger").read_dir().unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let entry: Value = serde_json::from_str(&text).unwrap();
        let actions = books.entry(entry["order"].as_str().unwrap().parse().unwrap()).or_default();
        actions.push(entry["action"].as_str().unwrap().to_owned());
        actions.sort();
    }
    books
}

pub(crate) async fn until(condition: impl AsyncFn() -> bool) {
    let waiting = async {
        while !condition().await {
            sleep(POLL).await;
        }
    };
    timeout(TIMEOUT, waiting).await.expect("it never came about");
}
