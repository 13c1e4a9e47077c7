//! Messages between workers, which nothing stores.

use agentbus::{Result, async_trait};
use bytes::Bytes;
use futures_util::stream::BoxStream;

/// Gives each message to those who listen on its channel, the sender too. Those of one sender keep their
/// order, and some may be lost in an outage. A channel is named as a [registry](super::Registry)'s key is.
#[async_trait]
pub trait Network: Send + Sync {
    /// The most bytes that a message may have.
    fn max_len(&self) -> usize;

    /// Queues a message.
    async fn send(&self, channel: &str, message: Bytes) -> Result<()>;

    /// Listens until the stream is dropped. This takes effect before whatever the worker sends next.
    async fn listen(&self, channel: &str) -> Result<BoxStream<'static, Bytes>>;

    /// Waits until all that is queued has left the process.
    async fn flush(&self);
}
