//! Keeps [durable](agentbus::Registration::durable) agents in one SQLite file. SQLite is compiled
//! in, so there is nothing to install or start.
//!
//! ```no_run
//! use agentbus::Runtime;
//! use agentbus_sqlite::SqliteStore;
//!
//! # #[tokio::main] async fn main() -> agentbus::Result<()> {
//! let runtime = Runtime::builder().store(SqliteStore::new("agents.db")).multi_threaded();
//! runtime.start().await?; // opens the file, or says why it cannot
//! # Ok(()) }
//! ```
//!
//! `docs/durability.md` has the guarantees and the limits.

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod blocking;
mod export;
mod list;
mod new_notes;
mod open;
mod read;
mod store;
mod write;

pub use store::SqliteStore;
