//! The desk as a process.

use std::process::Stdio;
use std::time::Duration;

use reqwest::{Client, Response, StatusCode};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

pub(crate) const TOKEN: &str = "secret";
pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);
pub(crate) const POLL: Duration = Duration::from_millis(20);

pub(crate) fn client() -> Client {
    // Another package's features may have given reqwest a TLS library.
    #[allow(deprecated, reason = "it is the provider that the workspace builds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap()
}

/// What the script answers to `count N`.
pub(crate) fn count(to: u32) -> String {
    Vec::from_iter((1..=to).map(|n| n.to_string())).join(" ")
}

pub(crate) struct Desk {
    pub(crate) process: Child,
    pub(crate) url: String,
    pub(crate) console: String,
    pub(crate) client: Client,
}

impl Desk {
    pub(crate) async fn start(place: [&str; 2]) -> Self {
        Self::start_with(&[place, ["--listen", "127.0.0.1:0"]].concat()).await
    }

    /// Kills it, and starts it again at the same address.
    pub(crate) async fn restart(&mut self, place: [&str; 2]) {
        self.process.kill().await.unwrap();
        let address = self.url.trim_start_matches("http://");
        *self = Self::start_with(&[place, ["--listen", address]].concat()).await;
    }

    pub(crate) async fn start_with(options: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_support_desk"));
        command.env_clear().args(options).stdout(Stdio::piped());
        command.args(["--admin", "127.0.0.1:0"]).env("AGENTBUS_ADMIN_TOKEN", TOKEN);
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut announced = async |start| {
            lines.next_line().await.unwrap().unwrap().strip_prefix(start).unwrap().to_owned()
        };
        let (url, console) = (announced("listening on ").await, announced("console on ").await);
        Self { process, url, console, client: client() }
    }

    /// With a body it is a `POST`.
    pub(crate) async fn admin(&self, path: &str, body: Option<Value>) -> Value {
        let url = format!("{}api/{path}", self.console);
        let request = body.map_or(self.client.get(&url), |body| self.client.post(&url).json(&body));
        request.bearer_auth(TOKEN).send().await.unwrap().json().await.unwrap()
    }

    pub(crate) async fn say(&self, customer: &str, id: &str, text: &str) -> Response {
        let request = self.client.post(format!("{}/customers/{customer}/messages", self.url));
        request.json(&json!({ "id": id, "text": text })).send().await.unwrap()
    }

    pub(crate) async fn waiting_call(&self, customer: &str) -> Value {
        loop {
            let response = self.client.get(format!("{}/customers/{customer}/approval", self.url));
            match response.send().await.unwrap().json::<Value>().await {
                Ok(call) if !call.is_null() => return call,
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// Waits for a call of any customer.
    pub(crate) async fn approve_first(&self) {
        loop {
            let listed = self.client.get(format!("{}/approvals", self.url)).send().await.unwrap();
            let listed = listed.json::<Value>().await.unwrap();
            if let Some(customer) = listed["approvals"][0]["customer"].as_str() {
                return self.decide(&customer.replace('/', "%2F"), true).await;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Again if the call has moved meanwhile.
    pub(crate) async fn decide(&self, customer: &str, approve: bool) {
        loop {
            let decision =
                json!({ "call": self.waiting_call(customer).await["call"], "approve": approve });
            let request = self.client.post(format!("{}/customers/{customer}/approval", self.url));
            if request.json(&decision).send().await.unwrap().status() == StatusCode::NO_CONTENT {
                return;
            }
        }
    }
}
