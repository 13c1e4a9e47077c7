//! The bank as three workers on PostgreSQL, with the default settings of both.

use std::path::Path;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::sleep;

use crate::postgres_server::PostgresServer;
use crate::support::{Bank, Load, PROGRAM};

async fn open(server: &PostgresServer) -> Bank {
    Bank::start(Command::new(PROGRAM).args(["--postgres", &server.url()])).await
}

async fn open_three(server: &PostgresServer) -> [Bank; 3] {
    tokio::join!(open(server), open(server), open(server)).into()
}

fn but(banks: &[Bank], turn: usize) -> impl Iterator<Item = &Bank> {
    banks.iter().enumerate().filter(move |(n, _)| *n != turn).map(|(_, bank)| bank)
}

/// `BANK_KILLS=200` runs it for long.
#[tokio::test]
async fn killing_workers_and_the_server_leaves_every_balance_exact() {
    let kills = std::env::var("BANK_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let (mut server, load, mut random) =
        (PostgresServer::with(""), Load::default(), fastrand::Rng::with_seed(4));
    let mut banks = open_three(&server).await;
    load.during(async {
        for turn in (0..4).cycle().take(kills) {
            load.aim_at(&banks);
            load.settles(random.usize(1..150)).await;
            let Some(bank) = banks.get_mut(turn) else {
                server.kill();
                server.revive();
                continue;
            };
            bank.process.kill().await.unwrap();
            load.aim_at(but(&banks, turn));
            banks[turn] = open(&server).await;
        }
        load.aim_at(&banks);
    })
    .await;
    load.assert_exact(&banks[0]).await;
}

#[tokio::test]
async fn worker_that_is_paused_past_its_lease_commits_nothing_stale() {
    let (server, load) = (PostgresServer::with(""), Load::default());
    let banks = open_three(&server).await;
    load.during(async {
        for turn in [0, 1] {
            load.aim_at(&banks);
            load.settles(150).await;
            banks[turn].signal("STOP").await;
            load.aim_at(but(&banks, turn));
            // So the others have taken over, and have gone on from there.
            load.read_all(&banks[2]).await;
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
async fn terminated_connections_leave_every_balance_exact() {
    let (server, load) = (PostgresServer::with(""), Load::default());
    let banks = open_three(&server).await;
    load.aim_at(&banks);
    load.during(async {
        for _ in 0..20 {
            load.settles(20).await;
            server.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'agentbus'");
        }
    })
    .await;
    load.assert_exact(&banks[0]).await;
}

/// A small file system in memory.
struct Disk<'a>(&'a Path);

impl<'a> Disk<'a> {
    fn mount(folder: &'a Path) -> Option<Self> {
        let mount = std::process::Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=128m", "tmpfs"])
            .arg(folder)
            .output();
        mount.is_ok_and(|it| it.status.success()).then_some(Self(folder))
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        let _ = std::process::Command::new("umount").arg("--lazy").arg(self.0).status();
    }
}

#[tokio::test]
async fn full_disk_leaves_every_balance_exact() {
    let folder = tempfile::tempdir().unwrap();
    let Some(disk) = Disk::mount(folder.path()) else {
        return eprintln!("skipped, as this user may not mount a file system");
    };
    let (mut server, load) =
        (PostgresServer::stopped(tempfile::tempdir_in(disk.0).unwrap(), ""), Load::default());
    server.revive();
    let (banks, ballast) = (open_three(&server).await, disk.0.join("ballast"));
    load.aim_at(&banks);
    load.during(async {
        for _ in 0..2 {
            load.settles(150).await;
            let before = server.log().matches("No space left").count();
            std::io::copy(&mut std::io::repeat(0), &mut std::fs::File::create(&ballast).unwrap())
                .unwrap_err();
            while server.is_running() && server.log().matches("No space left").count() < before + 10
            {
                sleep(Duration::from_millis(50)).await;
            }
            std::fs::remove_file(&ballast).unwrap();
            // It gives up if its write-ahead log has found no room.
            while tokio::time::timeout(Duration::from_secs(1), load.settles(1)).await.is_err() {
                if !server.is_running() {
                    server.revive();
                }
            }
        }
        load.settles(150).await;
    })
    .await;
    load.assert_exact(&banks[0]).await;
}
