//! Spreads [`agentbus`] agents over a cluster, on NATS JetStream.
//!
//! Agents whose messages have wire names do not change. Only the line that builds the runtime does:
//!
//! ```no_run
//! use agentbus::prelude::*;
//! use agentbus_nats::Nats;
//!
//! # async fn serve() -> Result<()> {
//! let nats = Nats::new("nats://127.0.0.1:4222").namespace("shop");
//! let runtime = Runtime::builder().transport(nats).multi_threaded();
//! // Register the types that this worker hosts, if any.
//! runtime.start().await?;
//! # Ok(())
//! # }
//! ```
//!
//! `docs/cluster.md` has the guarantees, and `docs/nats.md` the settings and the streams.

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod control;
mod names;
mod server;
mod settings;
mod store;
mod transport;

pub use transport::Nats;
