//! A small table that all workers follow.

use agentbus::{Result, async_trait};
use bytes::Bytes;

use super::feed::Feed;

/// A key's value.
#[derive(Clone, Debug, Default)]
pub struct RegistryEntry {
    /// Each write has a higher one than all before it, and none has zero.
    pub revision: u64,
    /// What was written.
    pub value: Bytes,
}

/// Holds the leases, the partitions' ownerships and the subscriptions. A key is two or more words of ASCII letters and
/// digits, with dots between them.
#[async_trait]
pub trait Registry: Send + Sync {
    /// Sees every write that has returned.
    async fn get(&self, key: &str) -> Result<Option<RegistryEntry>>;

    /// Gives the new revision.
    async fn put(&self, key: &str, value: Bytes) -> Result<u64>;

    /// As [`put`](Self::put), if the key has the `expected` revision, which is zero for none.
    async fn swap(&self, key: &str, expected: u64, value: Bytes) -> Result<Option<u64>>;

    /// Removes the key if it has this revision. Feeds need not say so.
    async fn remove(&self, key: &str, revision: u64) -> Result<()>;

    /// Follows all keys, in the order of their revisions. It may leave out a value that has been replaced.
    fn watch(&self) -> Box<dyn Feed<RegistryEntry>>;
}
