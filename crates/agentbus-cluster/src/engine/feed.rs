//! How a cluster follows what is stored.

use agentbus::{Result, async_trait};

/// Gives what is stored, in order, and then each change as it comes.
#[async_trait]
pub trait Feed<T>: Send {
    /// Gives `None` once, when it has given all that was there at first. After an error, what it has given may
    /// no longer be what is stored, and it begins again.
    async fn next(&mut self) -> Result<Option<T>>;
}
