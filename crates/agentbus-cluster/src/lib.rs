//! The part of an [`agentbus`] cluster that does not depend on its storage: leases, partitions, hand-over,
//! and the order of messages.
//!
//! To run a cluster, use `agentbus-postgres` or `agentbus-nats`. To build one on other storage, implement the traits of
//! [`engine`], and have your transport pass its calls on to a [`ClusterTransport`].

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod commit;
pub mod engine;
pub mod error;
mod export;
mod idle;
mod inbox;
mod members;
mod names;
mod ownership;
mod pause;
mod post;
mod settings;
mod shard;
mod shared_store;
mod site;
mod transport;
pub mod wire;
mod worker;

pub use names::{PartitionId, hash, reminder_partition};
pub use settings::Settings;
pub use transport::ClusterTransport;
