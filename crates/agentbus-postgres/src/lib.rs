//! Spreads [`agentbus`] agents over a cluster, on PostgreSQL.
//!
//! Agents whose messages have wire names do not change. Only the line that builds the runtime does:
//!
//! ```no_run
//! use agentbus::prelude::*;
//! use agentbus_postgres::Postgres;
//!
//! # async fn serve() -> Result<()> {
//! let postgres = Postgres::new("postgres://shop@localhost/shop");
//! let runtime = Runtime::builder().transport(postgres).multi_threaded();
//! // Register the types that this worker hosts, if any.
//! runtime.start().await?;
//! # Ok(())
//! # }
//! ```
//!
//! `docs/cluster.md` has the guarantees, and `docs/postgres.md` the settings and the tables.

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod batcher;
mod cursor;
mod network;
mod registry;
mod schema;
mod server;
mod store;
mod transport;
mod wakeups;

pub use transport::Postgres;
