//! Who owns what.
//!
//! The registry has each worker's lease, each partition's ownership and each subscription. All
//! workers follow it, and each takes or gives up partitions by one rule until it has its share.

mod control;
mod directory;
mod lane;
mod notice;
mod owner_task;
mod partition;
mod share;

pub(crate) use control::Control;
pub(crate) use directory::{Directory, Kind};
pub(crate) use notice::Rule;
pub(crate) use share::{Intent, rebalance};
