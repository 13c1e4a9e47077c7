//! On one PostgreSQL server with its default settings, beside bare transactions and DBOS.

use std::process::Command;
use std::sync::Arc;

use agentbus::{BoxError, Runtime, RuntimeBuilder};
use agentbus_bench::median;
use agentbus_postgres::Postgres;
use tokio_postgres::NoTls;

use crate::agents::{Kind, ROUND, ROUNDS, failover, repeat, requests};
use crate::postgres_server::{PostgresServer, run};

const DBOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/durable-peers/in_process.py");
const CALLERS: usize = 256;
const POOL: usize = 32;

type Side<'a> = &'a dyn Fn() -> Result<f64, BoxError>;

/// Workers in a new schema.
fn workers(server: &PostgresServer) -> impl Fn() -> RuntimeBuilder {
    server.sql("DROP SCHEMA IF EXISTS agentbus CASCADE");
    || Runtime::builder().transport(Postgres::new(server.url()))
}

/// The least that a message can cost in a transaction of its own: one prepared statement that saves the state.
async fn transactions(server: &PostgresServer, connections: usize) -> Result<f64, BoxError> {
    server.sql(
        "DROP TABLE IF EXISTS states; CREATE TABLE states (agent text PRIMARY KEY, state text)",
    );
    let mut pool = Vec::new();
    for _ in 0..connections {
        let (client, connection) = tokio_postgres::connect(&server.url(), NoTls).await?;
        tokio::spawn(connection);
        let save = client
            .prepare(
                "INSERT INTO states VALUES ($1, $2) ON CONFLICT (agent) DO UPDATE SET state = $2",
            )
            .await?;
        pool.push((client, save));
    }
    let pool = Arc::new(pool);
    let call = move |caller: usize, total: u64| {
        let pool = pool.clone();
        async move {
            let (client, save) = &pool[caller % connections];
            client
                .execute(save, &[&format!("tally/{caller}"), &format!(r#"{{"total":{total}}}"#)])
                .await?;
            Ok(())
        }
    };
    Ok(repeat(CALLERS, call).await?.1)
}

fn dbos(server: &PostgresServer, python: &str, threads: usize) -> Result<f64, BoxError> {
    server.sql("DROP SCHEMA IF EXISTS dbos CASCADE; DROP TABLE IF EXISTS tallies");
    let numbers = [threads, 1, ROUND.as_secs() as usize].map(|it| it.to_string());
    Ok(run(Command::new(python).args([DBOS, "DBOS", &server.url()]).args(numbers))
        .trim()
        .parse()?)
}

pub(crate) fn compare(tokio: &tokio::runtime::Runtime, python: &str) -> Result<(), BoxError> {
    let server = &PostgresServer::with("");
    let mut trials = Vec::new();
    for threads in [1, 4, 16] {
        trials.push((dbos(server, python, threads)? as u64, threads));
    }
    let (_, threads) = trials.into_iter().max().unwrap_or_default();
    let ours = |callers, kind| tokio.block_on(requests(workers(server), callers, kind));
    let sides: [(String, Side); _] = [
        ("durable requests".into(), &|| ours(CALLERS, Kind::Durable)),
        ("durable requests with ids".into(), &|| ours(CALLERS, Kind::Keyed)),
        ("one transaction each, on one connection".into(), &|| {
            tokio.block_on(transactions(server, 1))
        }),
        (format!("one transaction each, on {POOL} connections"), &|| {
            tokio.block_on(transactions(server, POOL))
        }),
        (format!("DBOS, with {threads} threads"), &|| dbos(server, python, threads)),
        ("requests to plain agents".into(), &|| ours(CALLERS, Kind::Plain)),
        ("durable requests of one caller".into(), &|| ours(1, Kind::Durable)),
        ("requests of one caller to a plain agent".into(), &|| ours(1, Kind::Plain)),
    ];
    let mut rates = sides.each_ref().map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((_, side), rates) in sides.iter().zip(&mut rates) {
            rates.push(side()?);
        }
    }
    for ((name, _), rates) in sides.iter().zip(rates) {
        println!("{name}: {:.0} a second", median(rates));
    }
    let failovers =
        (0..ROUNDS).map(|_| failover(tokio, workers(server))).collect::<Result<Vec<_>, _>>()?;
    println!("all agents answer again after {failovers:.1?}");
    Ok(())
}
