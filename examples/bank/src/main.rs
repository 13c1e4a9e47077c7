//! A bank whose accounts are durable agents. Kill it at any moment, and no money is made or lost.

mod agents;
mod routes;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use agentbus::{BoxError, Runtime};
use agentbus_admin::Admin;
use agentbus_nats::Nats;
use agentbus_postgres::Postgres;
use agentbus_sqlite::SqliteStore;
use clap::Parser;
use tokio::net::TcpListener;

/// How long the agents get to finish after Ctrl-C. What is left waits for the next start.
const DRAIN: Duration = Duration::from_secs(5);

/// Serves transfers and balances over HTTP.
#[derive(Parser)]
struct Arguments {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The SQLite file, which is made if it does not exist
    #[arg(long, value_name = "FILE", default_value = "bank.db")]
    db: PathBuf,
    /// Join the cluster in this PostgreSQL database, in place of a file
    #[arg(long, value_name = "URL", conflicts_with_all = ["db", "nats"])]
    postgres: Option<String>,
    /// Join the cluster on this NATS server, in place of a file
    #[arg(long, value_name = "URL", conflicts_with = "db")]
    nats: Option<String>,
    /// On how many NATS servers to keep the bank [default: as many as there are, up to 3]
    #[arg(long, value_name = "N", requires = "nats")]
    replicas: Option<usize>,
    /// Serve the console and the admin API here, with the token in AGENTBUS_ADMIN_TOKEN or else a new one
    #[arg(long, value_name = "ADDR")]
    admin: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> ExitCode {
    match serve(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(
    Arguments { listen, db, postgres, nats, replicas, admin }: Arguments,
) -> Result<(), BoxError> {
    let runtime = match (postgres, nats) {
        (Some(url), _) => Runtime::builder().transport(Postgres::new(url)),
        (_, Some(url)) => {
            Runtime::builder().transport(replicas.into_iter().fold(Nats::new(url), Nats::replicas))
        }
        _ => Runtime::builder().store(SqliteStore::new(db)),
    };
    let runtime = runtime.multi_threaded();
    agents::register(&runtime).await?;
    runtime.start().await?;

    let console = match admin {
        Some(address) => Some(Admin::from_env(&runtime)?.allow_changes().spawn(address).await?),
        None => None,
    };
    let bound = TcpListener::bind(listen).await;
    let listener = bound.map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    let address = listener.local_addr()?;
    tokio::select! {
        biased;
        interrupted = tokio::signal::ctrl_c() => interrupted?,
        served = async {
            println!("listening on http://{address}");
            console.iter().for_each(|url| println!("console on {url}"));
            axum::serve(listener, routes::router(runtime.clone())).await
        } => served?,
    }
    Ok(runtime.shutdown(DRAIN).await?.failures.map_or(Ok(()), Err)?)
}
