//! Customers who hang up, and a service that is killed.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tempfile::tempdir;
use tokio::time::{sleep, timeout};

use crate::postgres_server;
use crate::support::{LARGE, Shop, books, until};

const SUPPLY: u64 = 50;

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
            let [arrival, limit] = [(); 2].map(|()| Duration::from_millis(random.u64(..80)));
            let (shop, approve) = (&shop, random.bool());
            async move {
                sleep(arrival).await;
                let _ = timeout(limit, shop.place("ann", id, cents(id))).await;
                let _ = timeout(limit, shop.decide("manager", id, approve)).await;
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
