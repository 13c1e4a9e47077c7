//! Measures a restore, a page of agents, a backup under load and an erasure, on each store and at two sizes.
//! `crates/agentbus-bench/operations` runs it, with the servers on the PATH.

#[path = "../../../../tests/cluster/nats_server.rs"]
mod nats_server;
#[path = "../../../../tests/cluster/postgres_server.rs"]
mod postgres_server;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agentbus::ops::Cursor;
use agentbus::prelude::*;
use agentbus::{BoxError, RuntimeBuilder};
use agentbus_bench::{median, resident_bytes};
use agentbus_nats::Nats;
use agentbus_postgres::Postgres;
use agentbus_sqlite::SqliteStore;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::fs::File;
use tokio::task::JoinSet;

const CALLERS: usize = 64;
const PAGE: usize = 50;

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Visit")]
struct Visit;

#[derive(Serialize, Deserialize)]
struct Customer {
    address: String,
    visits: u64,
}

#[agent(state)]
impl Customer {
    #[handler]
    async fn visit(&mut self, _: Visit, _: &Context) {
        self.visits += 1;
    }
}

async fn start(builder: RuntimeBuilder) -> Result<Runtime> {
    let runtime = builder.multi_threaded();
    let factory = |id: &AgentId| Customer { address: format!("{:-<200}", id.key()), visits: 0 };
    runtime.register("customer", factory).durable().max_resident(10_000).await?;
    runtime.start().await?;
    Ok(runtime)
}

async fn visit(runtime: &Runtime, number: usize) -> Result<()> {
    runtime.send(Visit, ("customer", number.to_string())).await
}

async fn seconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let clock = Instant::now();
    work.await.map(|_| clock.elapsed().as_secs_f64())
}

/// The longest that any request has taken beside `work`, and by how many bytes the process has grown.
async fn under_load<T>(
    runtime: &Runtime,
    work: impl Future<Output = Result<T>>,
) -> Result<(T, Duration, u64), BoxError> {
    let (longest, is_over) =
        (Arc::new(Mutex::new(Duration::ZERO)), agentbus::CancellationToken::new());
    let callers = JoinSet::from_iter((0..CALLERS).map(|caller| {
        let (runtime, longest, is_over) = (runtime.clone(), longest.clone(), is_over.clone());
        async move {
            while !is_over.is_cancelled() {
                let clock = Instant::now();
                visit(&runtime, caller).await?;
                let mut longest = longest.lock().unwrap();
                *longest = clock.elapsed().max(*longest);
            }
            Ok(())
        }
    }));
    tokio::time::sleep(Duration::from_secs(1)).await;
    *longest.lock().unwrap() = Duration::ZERO;
    let (before, mut most, mut work) = (resident_bytes()?, 0, std::pin::pin!(work));
    let output = loop {
        most = most.max(resident_bytes()?);
        if let Ok(output) = tokio::time::timeout(Duration::from_millis(20), &mut work).await {
            break output?;
        }
    };
    is_over.cancel();
    callers.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok((output, *longest.lock().unwrap(), most.saturating_sub(before)))
}

async fn measure(
    store: &str,
    folder: &Path,
    agents: usize,
    builder: impl Fn() -> RuntimeBuilder,
) -> Result<(), BoxError> {
    let restore =
        seconds(builder().restore(File::open(folder.join(agents.to_string())).await?)).await?;
    let runtime = start(builder()).await?;
    let operations = runtime.operations();

    let mut pages = Vec::new();
    for digit in (1..10).cycle().take(45) {
        let prefix = format!("customer/{digit}");
        let first = operations.agents(&prefix, &Cursor::default(), PAGE).await?;
        pages.push(seconds(operations.agents(&prefix, &first.next.ok_or("too few")?, PAGE)).await?);
    }

    let file = File::create(folder.join("backup")).await?;
    let (backup, longest, growth) = under_load(&runtime, seconds(operations.backup(file))).await?;
    let nothing = async {
        tokio::time::sleep(Duration::from_secs_f64(backup)).await;
        Ok(())
    };
    let ((), usual, _) = under_load(&runtime, nothing).await?;
    let erase = seconds(operations.erase(["customer/100"])).await?;
    println!(
        "| {store} | {agents} | {:.2} ms | {backup:.2} s | {} / {} ms | {} MB | {restore:.2} s | {erase:.2} s |",
        median(pages) * 1e3,
        longest.as_millis(),
        usual.as_millis(),
        growth / 1_000_000
    );
    Ok(runtime.close().await?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let temporary = tempfile::tempdir()?;
    let folder = temporary.path();
    let file = |name: &str| Runtime::builder().store(SqliteStore::new(folder.join(name)));
    let original = start(file("original.db")).await?;
    for (from, agents) in [(0, 1000), (1000, 100_000), (100_000, 1_000_000)] {
        stream::iter(from..agents)
            .map(Ok)
            .try_for_each_concurrent(1024, |it| visit(&original, it))
            .await?;
        original.operations().backup(File::create(folder.join(agents.to_string())).await?).await?;
    }
    original.close().await?;

    println!(
        "| Store | Agents | A page | Backup | Longest request, with it / without | Its memory | Restore | Erase |"
    );
    for agents in [1000, 1_000_000] {
        measure("SQLite", folder, agents, || file(&format!("{agents}.db"))).await?;
    }
    for agents in [1000, 1_000_000] {
        let server = postgres_server::PostgresServer::with("");
        measure("PostgreSQL", folder, agents, || {
            Runtime::builder().transport(Postgres::new(server.url()))
        })
        .await?;
    }
    for agents in [1000, 100_000] {
        let server = nats_server::NatsServer::start();
        measure("NATS", folder, agents, || Runtime::builder().transport(Nats::new(server.url())))
            .await?;
    }
    Ok(())
}
