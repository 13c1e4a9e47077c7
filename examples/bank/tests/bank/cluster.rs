//! The bank as workers on NATS, with the default settings.

use std::time::Duration;

use reqwest::StatusCode;
use tokio::process::Command;

use crate::nats_server::NatsServer;
use crate::support::{Bank, Load, PROGRAM, order};

async fn open(url: &str, replicas: usize) -> Bank {
    let replicas = replicas.to_string();
    Bank::start(Command::new(PROGRAM).args(["--nats", url, "--replicas", &replicas])).await
}

async fn open_two(server: &NatsServer) -> [Bank; 2] {
    [open(&server.url(), 1).await, open(&server.url(), 1).await]
}

#[tokio::test]
async fn any_worker_answers_and_a_repeat_changes_nothing() {
    let server = NatsServer::start();
    let [first, second] = open_two(&server).await;
    for (bank, order, status) in [
        (&first, order("1", "a.* >", "bo", 5), StatusCode::OK),
        (&second, order("1", "a.* >", "bo", 5), StatusCode::OK),
        (&second, order("1", "cy", "bo", 5), StatusCode::CONFLICT),
    ] {
        assert_eq!(bank.post(&order).await.status(), status, "{order}");
    }
    assert_eq!((second.balance("a.*%20>").await, first.balance("bo").await), (-5, 5));
}

/// `BANK_KILLS=200` runs it for long.
#[tokio::test]
async fn killing_workers_and_the_server_leaves_every_balance_exact() {
    let kills = std::env::var("BANK_KILLS").map_or(6, |kills| kills.parse().unwrap());
    let (mut server, load, mut random) =
        (NatsServer::start(), Load::default(), fastrand::Rng::with_seed(4));
    let mut banks = open_two(&server).await;
    load.during(async {
        for turn in (0..3).cycle().take(kills) {
            load.aim_at(&banks);
            load.settles(random.usize(1..150)).await;
            let Some(bank) = banks.get_mut(turn) else {
                server.kill();
                server.revive();
                continue;
            };
            bank.process.kill().await.unwrap();
            load.aim_at([&banks[1 - turn]]);
            banks[turn] = open(&server.url(), 1).await;
        }
        load.aim_at(&banks);
    })
    .await;
    load.assert_exact(&banks[0]).await;
}

#[tokio::test]
async fn worker_that_is_paused_past_its_lease_commits_nothing_stale() {
    let (server, load) = (NatsServer::start(), Load::default());
    let banks = open_two(&server).await;
    load.during(async {
        for turn in [0, 1] {
            load.aim_at(&banks);
            load.settles(150).await;
            banks[turn].signal("STOP").await;
            load.aim_at([&banks[1 - turn]]);
            // So the other has taken over, and has gone on from there.
            load.read_all(&banks[1 - turn]).await;
            load.settles(100).await;
            banks[turn].signal("CONT").await;
        }
        load.aim_at(&banks);
        load.settles(300).await;
    })
    .await;
    load.assert_exact(&banks[1]).await;
}

#[tokio::test]
async fn workers_that_leave_and_join_leave_every_balance_exact() {
    let (server, load) = (NatsServer::start(), Load::default());
    let mut banks = open_two(&server).await;
    load.during(async {
        for turn in [0, 1, 0] {
            load.aim_at(&banks);
            load.settles(100).await;
            banks[turn].signal("INT").await;
            assert!(banks[turn].process.wait().await.unwrap().success());
            banks[turn] = open(&server.url(), 1).await;
        }
        load.aim_at(&banks);
    })
    .await;
    load.assert_exact(&banks[0]).await;
}

#[tokio::test]
async fn restarting_the_server_leaves_every_balance_exact() {
    let (mut server, load) = (NatsServer::start(), Load::default());
    let banks = open_two(&server).await;
    load.aim_at(&banks);
    load.during(async {
        for outage in [0, 0, 3] {
            load.settles(150).await;
            server.kill();
            tokio::time::sleep(Duration::from_secs(outage)).await;
            server.revive();
        }
        load.settles(150).await;
    })
    .await;
    load.assert_exact(&banks[0]).await;
}

#[tokio::test]
async fn killing_one_of_three_servers_leaves_every_balance_exact() {
    let (mut servers, load) = (NatsServer::cluster(), Load::default());
    // Each worker learns of the other servers from its own.
    let banks = [open(&servers[0].url(), 3).await, open(&servers[1].url(), 3).await];
    load.aim_at(&banks);
    load.during(async {
        load.settles(150).await;
        servers[0].kill();
        load.settles(300).await;
    })
    .await;
    load.assert_exact(&banks[0]).await;
}
