//! What a cluster needs of its storage and its network.
//!
//! No method may block its thread, and the future of any may be dropped. A call waits through an outage for
//! [`RETRY_TIMEOUT`], and then fails with `Transport`. An error says whether the call
//! [may have run](agentbus::Error::may_have_run).

mod feed;
mod grant;
mod network;
mod registry;
mod stage;
mod storage;
mod writes;

use std::sync::Arc;
use std::time::Duration;

pub use feed::Feed;
pub use grant::{Grant, Proof};
pub use network::Network;
pub use registry::{Registry, RegistryEntry};
pub(crate) use stage::PartitionPhase;
pub use storage::{Mail, PartitionStore, Storage};
use tokio_util::sync::CancellationToken;
pub use writes::{Commit, Finished, NewMail, Outputs, ReminderChange, Writes};

/// For how long a call is repeated.
pub const RETRY_TIMEOUT: Duration = Duration::from_secs(20);

/// One worker's connection to all that its cluster shares.
#[derive(Clone)]
pub struct Engine {
    /// Who owns what.
    pub registry: Arc<dyn Registry>,
    /// What workers say to each other directly.
    pub network: Arc<dyn Network>,
    /// The agents' mail and state.
    pub storage: Arc<dyn Storage>,
    /// Cancelled once the worker has no more use for these. It ends the engine's tasks, and the worker's.
    pub stop: CancellationToken,
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").finish_non_exhaustive()
    }
}
