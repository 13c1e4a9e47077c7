//! The bank on SQLite.

use std::path::Path;

use reqwest::StatusCode;
use serde_json::json;
use tempfile::tempdir;
use tokio::process::Command;

use crate::support::{Bank, Load, PROGRAM, order};

async fn open(folder: &Path) -> Bank {
    Bank::start(Command::new(PROGRAM).arg("--db").arg(folder.join("bank.db"))).await
}

/// `BANK_KILLS=1000` runs it for long.
#[tokio::test]
async fn kills_under_retried_transfers_leave_every_balance_exact() {
    let kills = std::env::var("BANK_KILLS").map_or(50, |kills| kills.parse().unwrap());
    let (folder, load) = (tempdir().unwrap(), Load::default());
    let mut random = fastrand::Rng::with_seed(4);
    let bank = load.during(async {
        for _ in 0..kills {
            let mut bank = open(folder.path()).await;
            load.aim_at([&bank]);
            load.settles(random.usize(..40)).await;
            load.aim_at([]);
            bank.process.kill().await.unwrap();
        }
        let bank = open(folder.path()).await;
        load.aim_at([&bank]);
        bank
    });
    load.assert_exact(&bank.await).await;
}

#[tokio::test]
async fn repeating_an_id_changes_nothing_whatever_it_says() {
    let folder = tempdir().unwrap();
    let bank = open(folder.path()).await;
    for (order, status) in [
        (order("1", "ann", "bo", 5), StatusCode::OK),
        (order("1", "ann", "bo", 5), StatusCode::OK),
        (order("1", "ann", "bo", 6), StatusCode::CONFLICT),
        (order("1", "cy", "bo", 5), StatusCode::CONFLICT),
        (order("2", "cy", "cy", 7), StatusCode::OK),
    ] {
        assert_eq!(bank.post(&order).await.status(), status, "{order}");
    }
    for (name, balance) in [("ann", -5), ("bo", 5), ("cy", 0), ("new", 0)] {
        assert_eq!(bank.balance(name).await, balance);
    }
}

#[tokio::test]
async fn names_stay_text_and_bad_orders_move_no_money() {
    let folder = tempdir().unwrap();
    let bank = open(folder.path()).await;
    for bad in [
        order("1", "ann", &"x".repeat(5_000), 5),
        order("2", "ann", &"x".repeat(100_000), 5),
        json!({ "id": "3", "from": "ann", "to": "bo", "amount": 1.5 }),
        order("3", "ann", "bo", -5),
        order("3", "ann", "bo", 0),
        json!({ "from": "ann", "to": "bo", "amount": 1 }),
    ] {
        assert!(bank.post(&bad).await.status().is_client_error());
    }
    assert_eq!(bank.post(&order("'; --\0", "ann", "a/b ✓'", 3)).await.status(), StatusCode::OK);
    assert_eq!((bank.balance("ann").await, bank.balance("a%2Fb%20✓'").await), (-3, 3));
}

#[tokio::test]
async fn second_process_on_the_file_is_refused_and_the_first_goes_on() {
    let folder = tempdir().unwrap();
    let bank = open(folder.path()).await;
    let mut second = Command::new(PROGRAM);
    second.args(["--listen", "127.0.0.1:0", "--db"]).arg(folder.path().join("bank.db"));
    let second = second.output().await.unwrap();
    let complaint = String::from_utf8_lossy(&second.stderr);
    assert_eq!(second.status.code(), Some(1));
    assert!(complaint.contains("bank.db: another process"), "{complaint}");
    assert_eq!(bank.post(&order("1", "ann", "bo", 5)).await.status(), StatusCode::OK);
}

#[cfg(unix)]
#[tokio::test]
async fn file_that_cannot_grow_refuses_transfers_and_loses_none() {
    let folder = tempdir().unwrap();
    let limited = r#"trap '' XFSZ; ulimit -f 1000; exec "$0" "$@""#;
    let mut command = Command::new("sh");
    command.args(["-c", limited, PROGRAM, "--db"]).arg(folder.path().join("bank.db"));
    let mut bank = Bank::start(&mut command).await;
    let nth = |serial: i64| order(&serial.to_string(), "ann", "bo", 1);
    let mut accepted = 0;
    let refusal = loop {
        match bank.post(&nth(accepted)).await {
            response if response.status() == StatusCode::OK => accepted += 1,
            response => break response.text().await.unwrap(),
        }
        assert!(accepted < 10_000, "the limit has no effect");
    };
    assert!(accepted > 0 && refusal.contains("bank.db: disk"), "{refusal}");
    bank.process.kill().await.unwrap();

    let bank = open(folder.path()).await;
    assert_eq!(bank.post(&nth(accepted)).await.status(), StatusCode::OK);
    assert_eq!(
        (bank.balance("ann").await, bank.balance("bo").await),
        (-accepted - 1, accepted + 1)
    );
}
