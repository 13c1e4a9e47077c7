//! Bank processes, and clients that keep their own books.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use agentbus::CancellationToken;
use reqwest::{Client, Response, StatusCode};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::Notify;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_bank");
const TIMEOUT: Duration = Duration::from_secs(120);
const ACCOUNTS: usize = 12;
const CLIENTS: u64 = 16;

pub(crate) struct Bank {
    pub(crate) process: Child,
    output: Lines<BufReader<ChildStdout>>,
    pub(crate) url: String,
    client: Client,
}

fn client(timeout: Duration) -> Client {
    // Another package's features may have given reqwest a TLS library.
    #[allow(deprecated, reason = "it is the provider that the workspace builds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().timeout(timeout).build().unwrap()
}

impl Bank {
    /// `command` has all arguments but the address.
    pub(crate) async fn start(command: &mut Command) -> Self {
        let command = command.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped());
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let announcement = output.next_line().await.unwrap().expect("the bank did not start");
        let url = announcement.strip_prefix("listening on ").unwrap().to_owned();
        Self { process, output, url, client: client(TIMEOUT) }
    }

    /// Takes the one backup of a bank that has `--admin`, and has made its own token.
    pub(crate) async fn backup(&mut self) -> Vec<u8> {
        let announcement = self.output.next_line().await.unwrap().unwrap();
        let (url, token) =
            announcement.strip_prefix("console on ").unwrap().split_once("?token=").unwrap();
        let response =
            self.client.get(format!("{url}api/backup")).bearer_auth(token).send().await.unwrap();
        response.error_for_status().unwrap().bytes().await.unwrap().into()
    }

    #[cfg(unix)]
    pub(crate) async fn signal(&self, name: &str) {
        let process = self.process.id().unwrap().to_string();
        let kill = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &process]).status();
        assert!(kill.await.unwrap().success());
    }

    pub(crate) async fn post(&self, order: &Value) -> Response {
        self.client.post(format!("{}/transfers", self.url)).json(order).send().await.unwrap()
    }

    pub(crate) async fn balance(&self, name: &str) -> i64 {
        let response = self.client.get(format!("{}/accounts/{name}", self.url)).send().await;
        let statement: Value = response.unwrap().json().await.unwrap();
        statement["balance"].as_i64().unwrap_or_else(|| panic!("{statement}"))
    }
}

pub(crate) fn order(id: &str, from: &str, to: &str, amount: i64) -> Value {
    json!({ "id": id, "from": from, "to": to, "amount": amount })
}

/// Clients that make random transfers. They repeat each until it succeeds, and some after that.
#[derive(Default)]
pub(crate) struct Load {
    urls: Mutex<Vec<String>>,
    books: Mutex<BTreeMap<String, i64>>,
    settled: Mutex<Vec<Value>>,
    progress: Notify,
    enough: CancellationToken,
}

impl Load {
    pub(crate) fn aim_at<'a>(&self, banks: impl IntoIterator<Item = &'a Bank>) {
        *self.urls.lock().unwrap() = banks.into_iter().map(|bank| bank.url.clone()).collect();
    }

    /// Runs the clients while `trouble` does, and then until their last transfers have succeeded.
    pub(crate) async fn during<T>(&self, trouble: impl Future<Output = T>) -> T {
        let clients = futures_util::future::join_all((0..CLIENTS).map(|seed| self.client(seed)));
        let trouble = async {
            let _stop = self.enough.drop_guard_ref();
            trouble.await
        };
        let stalled = async {
            let mut before = usize::MAX;
            while std::mem::replace(&mut before, self.count()) != before {
                tokio::time::sleep(TIMEOUT).await;
            }
        };
        tokio::select! {
            (output, _) = async { tokio::join!(trouble, clients) } => output,
            () = stalled => panic!("the transfers are stuck"),
        }
    }

    /// The transfers that have succeeded so far.
    pub(crate) fn settled(&self) -> Vec<Value> {
        self.settled.lock().unwrap().clone()
    }

    fn count(&self) -> usize {
        self.settled.lock().unwrap().len()
    }

    /// Waits until this many more transfers have succeeded.
    pub(crate) async fn settles(&self, transfers: usize) {
        let goal = self.count() + transfers;
        while self.count() < goal {
            self.progress.notified().await;
        }
    }

    async fn client(&self, seed: u64) {
        let (mut random, client) = (fastrand::Rng::with_seed(seed), client(Duration::from_secs(3)));
        for serial in (0..100_000).take_while(|_| !self.enough.is_cancelled()) {
            let [from, to] = [(); 2].map(|()| format!("account-{}", random.usize(..ACCOUNTS)));
            let amount = random.i64(1..1_000_000);
            let order = order(&format!("{seed}-{serial}"), &from, &to, amount);
            for _ in 0..random.u8(1..=2) {
                while !self.succeeds(&client, &order, &mut random).await {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            }
            let mut books = self.books.lock().unwrap();
            *books.entry(from).or_default() -= amount;
            *books.entry(to).or_default() += amount;
            self.settled.lock().unwrap().push(order);
            self.progress.notify_one();
        }
    }

    async fn succeeds(&self, client: &Client, order: &Value, random: &mut fastrand::Rng) -> bool {
        let Some(url) = random.choice(&*self.urls.lock().unwrap()).cloned() else { return false };
        match client.post(format!("{url}/transfers")).json(order).send().await {
            Ok(response) if response.status() == StatusCode::OK => true,
            Ok(response) if response.status() == StatusCode::SERVICE_UNAVAILABLE => false,
            Ok(response) => panic!("{order} got {:?}", response.text().await),
            Err(_) => false,
        }
    }

    /// Waits until each account has answered.
    pub(crate) async fn read_all(&self, bank: &Bank) {
        let read = async |number| {
            let url = format!("{}/accounts/account-{number}", bank.url);
            while !bank.client.get(&url).send().await.unwrap().status().is_success() {}
        };
        futures_util::future::join_all((0..ACCOUNTS).map(read)).await;
    }

    pub(crate) async fn assert_exact(&self, bank: &Bank) {
        let books = self.books.lock().unwrap().clone();
        assert_eq!(books.len(), ACCOUNTS);
        for (name, balance) in books {
            assert_eq!(bank.balance(&name).await, balance, "{name}");
        }
    }
}
