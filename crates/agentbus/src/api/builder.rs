//! Configures a runtime.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncSeek};

use super::runtime::Runtime;
use crate::config::Config;
use crate::error::Result;
use crate::failures::FailurePolicy;
use crate::host::Host;
use crate::intervention::Intervention;
use crate::ops::{ArchiveSummary, restore};
use crate::recorder::Recorder;
use crate::remote::Transport;
use crate::runtime::Core;
use crate::scheduler::Flavor;
use crate::store::Store;

const MAX_WORKERS: usize = 1024;

/// Settings for a [`Runtime`]. A count of zero is taken as one.
///
/// ```
/// # use agentbus::prelude::*;
/// let runtime = Runtime::builder()
///     .mailbox_capacity(256)
///     .grace_period(std::time::Duration::from_secs(30))
///     .multi_threaded();
/// ```
#[derive(Default)]
#[must_use = "finish with `single_threaded` or `multi_threaded`"]
pub struct RuntimeBuilder(Config, Option<Box<dyn Transport>>);

impl Runtime {
    /// A runtime that polls one handler at a time, in a repeatable order.
    pub fn single_threaded() -> Self {
        Self::builder().single_threaded()
    }

    /// A runtime that runs different agents in parallel, on tokio's worker threads.
    pub fn multi_threaded() -> Self {
        Self::builder().multi_threaded()
    }

    /// For a runtime with other settings than the defaults.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }
}

impl RuntimeBuilder {
    /// Adds an intervention, after those already added.
    pub fn intervention(mut self, intervention: impl Intervention) -> Self {
        self.0.interventions.push(Box::new(intervention));
        self
    }

    /// What a failure with no caller leads to. The default is [`FailurePolicy::Collect`].
    pub fn on_failure(mut self, policy: FailurePolicy) -> Self {
        self.0.on_failure = policy;
        self
    }

    /// How many queued messages make outside callers wait, and handlers yield after each send. Callers
    /// go on when half have been taken. The default is 1,024.
    pub fn mailbox_capacity(mut self, capacity: usize) -> Self {
        self.0.mailbox_capacity = capacity.max(1);
        self
    }

    /// How many queued messages make even handlers and timers wait. A handler is refused if the
    /// mailbox does not move. It also bounds the messages that wait for `start`. The default is 100,000, and it is never below the
    /// mailbox capacity.
    pub fn overload_limit(mut self, limit: usize) -> Self {
        self.0.overload_limit = limit;
        self
    }

    /// How many timers, spawned tasks and deferred replies may exist at once.
    /// The default is ten million.
    pub fn task_limit(mut self, limit: usize) -> Self {
        self.0.task_limit = limit.max(1);
        self
    }

    /// How many unread dead letters are kept. The default is 1,024.
    pub fn dead_letter_capacity(mut self, capacity: usize) -> Self {
        self.0.dead_letter_capacity = capacity;
        self
    }

    /// How long `stop` and `close` wait for handlers under way, and how long close hooks may take.
    /// The default is five seconds.
    pub fn grace_period(mut self, period: Duration) -> Self {
        self.0.grace_period = period;
        self
    }

    /// Where [persistent](crate::Registration::persistent) and [durable](crate::Registration::durable)
    /// agents, their reminders, and subscriptions added at run time are kept. By default there is no
    /// store. The runtime claims it when it is first used, and gives it up when it closes. A
    /// transport that has [a store of its own](crate::transport::cluster::Cluster::store) uses that instead.
    pub fn store(mut self, store: impl Store) -> Self {
        self.0.store = Some(Box::new(store));
        self
    }

    /// Joins the runtime to others, such as the workers of a cluster. It connects when the runtime is
    /// first used. Messages with wire names can then reach agents wherever they live.
    pub fn transport(mut self, transport: impl Transport) -> Self {
        self.1 = Some(Box::new(transport));
        self
    }

    /// How long a request that leaves the process waits for its reply, unless it has a timeout of its
    /// own. The default is five minutes.
    pub fn remote_timeout(mut self, timeout: Duration) -> Self {
        self.0.remote_timeout = timeout;
        self
    }

    /// For at least how long a durable agent remembers a message id that its sender chose, and the
    /// reply. The default is one hour.
    pub fn idempotency_window(mut self, window: Duration) -> Self {
        self.0.idempotency_window = window;
        self
    }

    /// How many [stored dead letters](Runtime::stored_dead_letters) are kept. Beyond that the oldest
    /// are removed, with a warning in the log. By default each stays until it is discarded.
    pub fn stored_dead_letter_limit(mut self, limit: usize) -> Self {
        self.0.stored_dead_letter_limit = limit.max(1);
        self
    }

    /// The identity that a new store gets, in place of a random one. It is part of the key of each
    /// [effect](crate::Context::effect), so two stores of one name give the same keys for the same
    /// message ids. A store that has an identity keeps it.
    pub fn store_identity(mut self, name: impl Into<String>) -> Self {
        self.0.store_identity = Some(name.into());
        self
    }

    /// Records every delivery.
    pub fn recorder(mut self, recorder: Recorder) -> Self {
        self.0.recorder = Some(recorder);
        self
    }

    /// How many handlers a multi-threaded runtime may poll at once, up to 1,024. The default is
    /// tokio's number of worker threads.
    pub fn workers(mut self, workers: usize) -> Self {
        self.0.workers = Some(workers.clamp(1, MAX_WORKERS));
        self
    }

    /// Builds a runtime that polls one handler at a time, in a repeatable order.
    pub fn single_threaded(self) -> Runtime {
        self.build(Flavor::Single)
    }

    /// Builds a runtime that runs different agents in parallel.
    pub fn multi_threaded(self) -> Runtime {
        let workers = self.0.workers.unwrap_or_else(Host::threads);
        self.build(Flavor::Multi { workers })
    }

    /// Builds a single-threaded runtime that picks among the legal orders of delivery at random,
    /// for finding races in tests. On a current-thread tokio runtime with paused time, the same
    /// seed gives the same order.
    pub fn shuffled(self, seed: u64) -> Runtime {
        self.build(Flavor::Shuffled(seed))
    }

    /// Fills the store, or the cluster's, from a [backup](crate::ops::Operations::backup) of any store, and closes it.
    /// Then build a runtime on it as usual. Reminders keep their due times, and effects their keys.
    ///
    /// Nothing is written unless the archive is whole, the store is empty and no runtime is using it. If this
    /// fails later or is dropped, no runtime opens the store any more.
    ///
    /// ```
    /// # use agentbus::{MemoryStore, prelude::*};
    /// # async fn move_to(runtime: Runtime, store: MemoryStore) -> Result<()> {
    /// let mut archive = Vec::new();
    /// runtime.operations().backup(&mut archive).await?;
    /// Runtime::builder().store(store).restore(std::io::Cursor::new(archive)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn restore(
        self,
        archive: impl AsyncRead + AsyncSeek + Unpin,
    ) -> Result<ArchiveSummary> {
        let runtime = self.single_threaded();
        let (restored, closed) =
            (restore::restore(&runtime.core, archive).await, runtime.close().await);
        restored.and_then(|summary| closed.map(|()| summary))
    }

    fn build(self, flavor: Flavor) -> Runtime {
        Runtime::owning(Core::new(self.0, self.1, flavor))
    }
}

super::opaque_debug!(RuntimeBuilder);
