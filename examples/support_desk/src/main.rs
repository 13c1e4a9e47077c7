//! A support desk. Each customer has a durable agent, whose refunds wait for a supervisor.

mod clerk;
mod routes;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use agentbus::{BoxError, Runtime};
use agentbus_admin::Admin;
use agentbus_llm::{Approvals, Model, OpenAi, RetryPolicy};
use agentbus_nats::Nats;
use agentbus_postgres::Postgres;
use agentbus_sqlite::SqliteStore;
use clap::Parser;
use tokio::net::TcpListener;

/// How long the agents get to finish after Ctrl-C. What is left waits for the next start.
const DRAIN: Duration = Duration::from_secs(5);

/// Serves a support desk over HTTP. It reads OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL, and
/// runs on a scripted model if no server is configured.
#[derive(Parser)]
struct Arguments {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The SQLite file, which is made if it does not exist
    #[arg(long, value_name = "FILE", default_value = "desk.db")]
    db: PathBuf,
    /// Join the cluster in the schema `desk` of this PostgreSQL database, in place of a file
    #[arg(long, value_name = "URL", conflicts_with_all = ["db", "nats"])]
    postgres: Option<String>,
    /// Join the cluster in the namespace `desk` on this NATS server, in place of a file
    #[arg(long, value_name = "URL", conflicts_with = "db")]
    nats: Option<String>,
    /// An OpenAI-compatible server, such as http://localhost:11434/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's name
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Serve the console and the admin API here, with the token in AGENTBUS_ADMIN_TOKEN or else a new one
    #[arg(long, value_name = "ADDR")]
    admin: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = serve(Arguments::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn serve(
    Arguments { listen, db, postgres, nats, base_url, model, admin }: Arguments,
) -> Result<(), BoxError> {
    let model = match OpenAi::if_configured(base_url.as_deref(), model.as_deref())? {
        Some(client) => Model::new(client).retry(RetryPolicy::default()),
        None => {
            eprintln!("No model is configured, so a scripted one answers. See --help.");
            Model::new(clerk::script())
        }
    };
    let runtime = match (postgres, nats) {
        (Some(url), _) => Runtime::builder().transport(Postgres::new(url).schema("desk")),
        (_, Some(url)) => Runtime::builder().transport(Nats::new(url).namespace("desk")),
        _ => Runtime::builder().store(SqliteStore::new(db)),
    };
    let runtime = runtime.multi_threaded();
    Approvals::register(&runtime).await?;
    clerk::register(&runtime, model).await?;
    runtime.start().await?;

    let console = match admin {
        Some(address) => Some(Admin::from_env(&runtime)?.allow_changes().spawn(address).await?),
        None => None,
    };
    let bound = TcpListener::bind(listen).await;
    let listener = bound.map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    println!("listening on http://{}", listener.local_addr()?);
    console.iter().for_each(|url| println!("console on {url}"));
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => interrupted?,
        served = axum::serve(listener, routes::router(runtime.clone())) => served?,
    }
    Ok(runtime.shutdown(DRAIN).await?.failures.map_or(Ok(()), Err)?)
}
