//! Runs the real service on free loopback ports, and reads the provider's books.

#[path = "../../../tests/cluster/nats_server.rs"]
mod nats_server;
#[path = "../../../tests/cluster/postgres_server.rs"]
mod postgres_server;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::{Client, Method, StatusCode};
use serde_json::{Value, json};
use tempfile::tempdir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

const LARGE: u32 = 100_000;
const SUPPLY: u64 = 50;
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

struct Shop {
    process: Child,
    url: String,
    client: Client,
}

impl Shop {
    async fn open(folder: &Path, deadline: &str) -> Self {
        Self::open_with(folder, &["--deadline", deadline]).await
    }

    async fn open_with(folder: &Path, options: &[&str]) -> Self {
        // Another package's features may have given reqwest a TLS library.
        #[allow(deprecated, reason = "it is the provider that the workspace builds")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut command = Command::new(env!("CARGO_BIN_EXE_orders"));
        command.args(["--listen", "127.0.0.1:0"]).args(options).current_dir(folder);
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let announcement = output.next_line().await.unwrap().expect("it did not start");
        let url = announcement.strip_prefix("listening on ").unwrap().to_owned();
        let client = Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        Self { process, url, client }
    }

    /// Gives the body if the status is 200, and otherwise the status.
    async fn call(&self, user: &str, method: Method, path: &str, body: Value) -> Value {
        let request = self.client.request(method, format!("{}/{path}", self.url));
        let response = request.header("x-user", user).json(&body).send().await.unwrap();
        match response.status() {
            StatusCode::OK => response.json().await.unwrap(),
            other => json!({ "status": other.as_u16() }),
        }
    }

    async fn place(&self, user: &str, id: usize, cents: u32) -> Value {
        let basket = json!({ "item": "lamp", "cents": cents });
        self.call(user, Method::PUT, &format!("orders/{id}"), basket).await["status"].take()
    }

    async fn track(&self, user: &str, id: usize) -> Value {
        self.call(user, Method::GET, &format!("orders/{id}"), json!({})).await["status"].take()
    }

    async fn decide(&self, user: &str, id: usize, approve: bool) -> Value {
        let (path, body) = (format!("orders/{id}/decision"), json!({ "approve": approve }));
        self.call(user, Method::POST, &path, body).await["status"].take()
    }

    async fn lamps_left(&self) -> u64 {
        self.call("", Method::GET, "stock/lamp", json!({})).await["left"].as_u64().unwrap()
    }
}

/// What the provider has done for each order, sorted.
fn books(folder: &Path) -> BTreeMap<usize, Vec<String>> {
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

async fn until(condition: impl AsyncFn() -> bool) {
    let waiting = async {
        while !condition().await {
            sleep(POLL).await;
        }
    };
    timeout(PATIENCE, waiting).await.expect("it never came about");
}

#[tokio::test]
async fn with_hang_ups_and_kills_each_order_is_charged_once_and_shipped_or_refunded() {
    const LIVES: usize = 12;
    const EACH: usize = 20;
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(16));
    let cents = |id| if id % 3 == 0 { LARGE } else { 500 };
    for life in 0..LIVES {
        let mut shop = Shop::open(folder.path(), "1").await;
        // These are new orders, and those of the life before once more.
        let ids = life.saturating_sub(1) * EACH..(life + 1) * EACH;
        let visits = ids.map(|id| {
            let [arrival, patience] = [(); 2].map(|()| Duration::from_millis(random.u64(..80)));
            let (shop, approve) = (&shop, random.bool());
            async move {
                sleep(arrival).await;
                let _ = timeout(patience, shop.place("ann", id, cents(id))).await;
                let _ = timeout(patience, shop.decide("manager", id, approve)).await;
            }
        });
        let _ = timeout(Duration::from_millis(40 + 15 * life as u64), join_all(visits)).await;
        shop.process.kill().await.unwrap();
    }

    let shop = Shop::open(folder.path(), "1").await;
    let mut ends = BTreeMap::new();
    for id in 0..LIVES * EACH {
        until(async || shop.track("ann", id).await != "awaiting_approval").await;
        // This comes after all of the order's stored mail, and refuses it if that was still waiting.
        match shop.decide("manager", id, false).await.as_str() {
            Some("shipped") => ends.insert(id, ["charge", "ship"].map(String::from).to_vec()),
            Some("refunded") => ends.insert(id, ["charge", "refund"].map(String::from).to_vec()),
            _ => None,
        };
    }
    assert_eq!(books(folder.path()), ends);
    let shipped = ends.values().filter(|actions| actions[1] == "ship").count() as u64;
    assert!(shipped > 0 && ends.len() as u64 > shipped, "{ends:?}");
    until(async || shop.lamps_left().await == SUPPLY - shipped).await;
}

#[tokio::test]
async fn approval_after_a_kill_reaches_the_customer_who_asks_again() {
    approval_outlasts_a_kill(&[]).await;
    approval_outlasts_a_kill(&["--postgres", &postgres_server::PostgresServer::start().url()])
        .await;
}

async fn approval_outlasts_a_kill(options: &[&str]) {
    let folder = tempdir().unwrap();
    let mut shop = Shop::open_with(folder.path(), options).await;
    tokio::select! {
        status = shop.place("ann", 1, LARGE) => panic!("it ended as {status}"),
        () = until(async || shop.track("ann", 1).await == "awaiting_approval") => {}
    }
    shop.process.kill().await.unwrap();

    let shop = Shop::open_with(folder.path(), options).await;
    assert_eq!([shop.place("bo", 1, LARGE).await, shop.place("ann", 1, 5).await], [409, 409]);
    assert_eq!([shop.track("bo", 1).await, shop.decide("ann", 1, true).await], [404, 403]);
    let ends = tokio::join!(shop.place("ann", 1, LARGE), shop.decide("manager", 1, true));
    assert_eq!([ends.0, ends.1, shop.decide("manager", 1, false).await], ["shipped"; 3]);
    assert_eq!(books(folder.path())[&1], ["charge", "ship"]);
}

#[tokio::test]
async fn order_that_nobody_approves_is_refunded_at_its_deadline() {
    let folder = tempdir().unwrap();
    let shop = Shop::open(folder.path(), "0").await;
    assert_eq!(shop.place("ann", 1, LARGE).await, "refunded");
    assert_eq!(books(folder.path())[&1], ["charge", "refund"]);
    until(async || shop.lamps_left().await == SUPPLY).await;
}
