//! A backup that is taken under load, and restored into each kind of store.

use std::io::Cursor;

use agentbus::Runtime;
use agentbus_nats::Nats;
use agentbus_postgres::Postgres;
use agentbus_sqlite::SqliteStore;
use futures_util::{StreamExt, stream};
use reqwest::StatusCode;
use serde_json::Value;
use tempfile::{TempDir, tempdir};
use tokio::process::Command;

use crate::nats_server::NatsServer;
use crate::postgres_server::PostgresServer;
use crate::support::{Bank, Load, PROGRAM};

enum Place {
    File(TempDir),
    Postgres(PostgresServer),
    Nats(NatsServer),
}

impl Place {
    fn file() -> Self {
        Self::File(tempdir().unwrap())
    }

    fn postgres() -> Self {
        Self::Postgres(PostgresServer::start())
    }

    fn nats() -> Self {
        Self::Nats(NatsServer::start())
    }

    async fn open(&self) -> Bank {
        let mut command = Command::new(PROGRAM);
        command.args(["--admin", "127.0.0.1:0"]).env_remove("AGENTBUS_ADMIN_TOKEN");
        Bank::start(match self {
            Self::File(folder) => command.current_dir(folder),
            Self::Postgres(server) => command.args(["--postgres", &server.url()]),
            Self::Nats(server) => command.args(["--nats", &server.url()]),
        })
        .await
    }

    async fn restore(&self, archive: &[u8]) {
        let builder = match self {
            Self::File(folder) => {
                Runtime::builder().store(SqliteStore::new(folder.path().join("bank.db")))
            }
            Self::Postgres(server) => Runtime::builder().transport(Postgres::new(server.url())),
            Self::Nats(server) => Runtime::builder().transport(Nats::new(server.url())),
        };
        builder.restore(Cursor::new(archive)).await.unwrap();
    }
}

async fn post_all(bank: &Bank, orders: &[Value], status: StatusCode) {
    let post = async |order| assert_eq!(bank.post(order).await.status(), status, "{order}");
    stream::iter(orders).for_each_concurrent(32, post).await;
}

async fn moves(from: Place, workers: usize, to: &[fn() -> Place]) {
    let load = Load::default();
    let mut banks = futures_util::future::join_all((0..workers).map(|_| from.open())).await;
    load.aim_at(&banks);
    let backup = load.during(async {
        load.settles(200).await;
        let taken = (load.settled(), banks[0].backup().await);
        load.settles(50).await;
        taken
    });
    let (mut acknowledged, archive) = backup.await;
    load.assert_exact(&banks[0]).await;
    drop((banks, from));

    // A bank that has a transfer refuses its id with another amount.
    acknowledged.iter_mut().for_each(|order| order["amount"] = 1_000_000.into());
    for place in to.iter().map(|make| make()) {
        place.restore(&archive).await;
        let bank = place.open().await;
        post_all(&bank, &acknowledged, StatusCode::CONFLICT).await;
        // Of a transfer that the archive had only half, or twice, a repeat would leave a balance wrong.
        post_all(&bank, &load.settled(), StatusCode::OK).await;
        load.assert_exact(&bank).await;
    }
}

#[tokio::test]
async fn backup_of_a_file_has_every_acknowledged_transfer_in_each_store() {
    moves(Place::file(), 1, &[Place::file, Place::postgres, Place::nats]).await;
}

#[tokio::test]
async fn backup_of_two_workers_on_postgres_has_every_acknowledged_transfer() {
    moves(Place::postgres(), 2, &[Place::file]).await;
}

#[tokio::test]
async fn backup_of_two_workers_on_nats_has_every_acknowledged_transfer() {
    moves(Place::nats(), 2, &[Place::file]).await;
}
