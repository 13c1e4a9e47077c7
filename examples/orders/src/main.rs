//! An order service. Clients may hang up and the process may be killed at any moment, and each order
//! is still charged once, and then shipped or refunded.

mod order;
mod provider;
mod routes;
mod stock;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use agentbus::{Result, RetryPolicy, Runtime};
use agentbus_admin::Admin;
use agentbus_postgres::Postgres;
use agentbus_serve::{Gateway, Server};
use agentbus_sqlite::SqliteStore;
use clap::Parser;

use crate::order::Order;
use crate::provider::Provider;
use crate::stock::Stock;

/// How many idle agents of each type stay in memory.
const MAX_RESIDENT: usize = 10_000;

/// Takes orders over HTTP.
#[derive(Parser)]
struct Arguments {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// The SQLite file, which is made if it does not exist
    #[arg(long, value_name = "FILE", default_value = "orders.db")]
    db: PathBuf,
    /// Join the cluster in this PostgreSQL database, in place of a file
    #[arg(long, value_name = "URL", conflicts_with = "db")]
    postgres: Option<String>,
    /// The folder in which the stand-in for a payment provider and a carrier keeps its books
    #[arg(long, value_name = "FOLDER", default_value = "ledger")]
    ledger: PathBuf,
    /// For how long a large order waits for its approval
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    deadline: u32,
    /// Serve the console and the admin API here, with the token in AGENTBUS_ADMIN_TOKEN or else a new one
    #[arg(long, value_name = "ADDR")]
    admin: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { listen, db, postgres, ledger, deadline, admin } = Arguments::parse();
    let (provider, deadline) = (Provider::open(ledger)?, Duration::from_secs(deadline.into()));
    let runtime = match postgres {
        Some(url) => Runtime::builder().transport(Postgres::new(url)),
        None => Runtime::builder().store(SqliteStore::new(db)),
    };
    let runtime = runtime.multi_threaded();
    let orders = runtime.register("order", move |_| Order::new(provider.clone(), deadline));
    // A paid order must not be given up while the provider is down.
    orders.durable().retry(RetryPolicy::new(u32::MAX)).max_resident(MAX_RESIDENT).await?;
    runtime.register("stock", |_| Stock::default()).durable().max_resident(MAX_RESIDENT).await?;
    runtime.start().await?;

    let server = Server::bind(listen).await?;
    println!("listening on http://{}", server.address());
    if let Some(address) = admin {
        println!("console on {}", Admin::from_env(&runtime)?.allow_changes().spawn(address).await?);
    }
    // A proxy in front has signed the user in.
    let gateway =
        Gateway::new(&runtime, |it| Some(it.headers.get("x-user")?.to_str().ok()?.into()));
    server.serve(&gateway, routes::router()).await
}
