//! A packet in a store that runtimes share.

use std::sync::Arc;

use crate::durable::Lease;

/// Where a packet lies in a store that runtimes share.
#[derive(Clone, Debug)]
pub struct Stored {
    /// What commits will call it.
    pub number: u64,
    /// The tries that have been committed for it, if an earlier owner may have had it.
    pub earlier_tries: Option<u32>,
    pub(super) lease: Arc<Lease>,
}
