//! Hands commits to the store in order, and in groups: all that queue up during one write go into
//! the next.
//!
//! Whoever queues a commit waits for it, or has posted mail that does. So the queue is bounded as
//! mailboxes are.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, SetOnce};

use super::clock::Clock;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::host::Host;
use crate::store::{Change, Commit, Store};
use crate::sync::{Mutex, MutexGuard};
use crate::unwind::contain_async;

const PRUNE_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Writer {
    pub(super) store: Box<dyn Store>,
    pub(super) clock: Clock,
    most_dead: usize,
    queue: Mutex<Queue>,
    queued: Notify,
    closed: Receipt,
}

#[derive(Default)]
pub(super) struct Queue {
    commits: Vec<(Commit, Pledge)>,
    /// The highest number that mail or a dead letter has had.
    pub(super) last_number: u64,
    is_open: bool,
    has_ended: bool,
}

/// Says whether something was stored, once that is known.
#[derive(Clone, Default)]
pub(crate) struct Receipt(Arc<SetOnce<Result<()>>>);

/// The duty to fill in a [`Receipt`]. Dropping it fails those who wait.
#[derive(Default)]
pub(crate) struct Pledge(Receipt);

impl Queue {
    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl Receipt {
    pub(crate) async fn wait(&self) -> Result<()> {
        self.0.wait().await.clone()
    }
}

impl Pledge {
    pub(crate) fn receipt(&self) -> Receipt {
        self.0.clone()
    }

    pub(crate) fn keep(self, result: Result<()>) {
        let _ = self.0.0.set(result);
    }
}

impl Drop for Pledge {
    fn drop(&mut self) {
        if !self.0.0.initialized() {
            let _ = self.0.0.set(Err(Error::closed().in_doubt()));
        }
    }
}

/// Awaits a call of the store. `verb` says what it was to do.
pub(super) async fn consult<T>(
    verb: &str,
    call: impl Future<Output = Result<T, BoxError>>,
) -> Result<T> {
    let result = contain_async(call).await.unwrap_or_else(|panic| Err(panic.into()));
    result.map_err(|cause| store_error(verb, cause))
}

fn store_error(verb: &str, cause: BoxError) -> Error {
    match cause.downcast::<Error>() {
        Ok(error) => *error,
        Err(cause) => {
            Error::caused(ErrorKind::Store, format_args!("cannot {verb} the store"), cause)
        }
    }
}

impl Writer {
    pub(super) fn new(store: Box<dyn Store>, most_dead: usize) -> Arc<Self> {
        let (queue, queued, closed) = Default::default();
        Arc::new(Self { store, clock: Clock::new(), most_dead, queue, queued, closed })
    }

    /// Begins to take commits, for a store that has been claimed.
    pub(super) fn open(self: &Arc<Self>, last_number: u64, host: &Host) {
        let mut queue = self.queue.lock();
        (queue.last_number, queue.is_open) = (last_number, true);
        // A task of its own, so that it can finish after the runtime's workers have gone.
        let (writer, closed) = (self.clone(), Pledge(self.closed.clone()));
        drop(host.spawn(async move {
            let ended = Ended(&writer);
            writer.work().await;
            drop(ended);
            closed.keep(consult("close", writer.store.close()).await);
        }));
    }

    /// While this is held, no commit is queued and no mail is posted.
    pub(super) fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock()
    }

    pub(super) fn push(&self, queue: &mut Queue, commit: Commit, pledge: Pledge) {
        if queue.has_ended || !queue.is_open {
            return pledge.keep(Err(Error::closed()));
        }
        queue.commits.push((commit, pledge));
        self.queued.notify_one();
    }

    /// Takes no more commits. The store is closed once those that are queued have been written.
    pub(super) fn end(&self) {
        self.queue.lock().has_ended = true;
        self.queued.notify_one();
    }

    pub(super) async fn ended(&self) -> Result<()> {
        let was_opened = self.queue.lock().is_open;
        if was_opened {
            self.closed.wait().await
        } else {
            consult("close", self.store.close()).await
        }
    }

    async fn work(&self) {
        let (mut next_prune, mut must_prune) = (0, false);
        loop {
            let (group, has_ended) = {
                let mut queue = self.queue.lock();
                (std::mem::take(&mut queue.commits), queue.has_ended)
            };
            if !group.is_empty() {
                must_prune |= self.write(group).await || self.clock.now() >= next_prune;
            } else if has_ended {
                return;
            } else if !must_prune {
                self.queued.notified().await;
            }
            if must_prune {
                must_prune = self.prune().await;
                next_prune = self.clock.after(PRUNE_EVERY);
            }
            tokio::task::consume_budget().await;
        }
    }

    /// Returns whether the group had dead letters.
    async fn write(&self, group: Vec<(Commit, Pledge)>) -> bool {
        let (commits, pledges): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        let (mut earliest, mut has_dead) = (u64::MAX, false);
        for change in commits.iter().flat_map(|commit| &commit.changes) {
            match change {
                Change::AddReminder(reminder) => earliest = earliest.min(reminder.due),
                Change::AdvanceReminder { next: Some(due), .. } => earliest = earliest.min(*due),
                Change::AddDeadMail(_) => has_dead = true,
                _ => {}
            }
        }
        let written = consult("write to", async { Ok(self.store.commit(commits).await) }).await;
        self.clock.ring_by(earliest);
        let mut results = written.map(Vec::into_iter);
        for pledge in pledges {
            pledge.keep(results.as_mut().map_err(|panic| panic.clone()).and_then(|results| {
                let result = results.next().unwrap_or_else(|| Err("it gave no result".into()));
                result.map_err(|cause| store_error("write to", cause))
            }));
        }
        has_dead
    }

    /// Returns whether there is more to prune.
    async fn prune(&self) -> bool {
        let pruned = consult("prune", self.store.prune(self.clock.now(), self.most_dead)).await;
        let pruned = pruned.inspect_err(|error| tracing::warn!(target: "agentbus", %error));
        let pruned = pruned.unwrap_or_default();
        if pruned.dead_mail > 0 {
            let (removed, limit) = (pruned.dead_mail, self.most_dead);
            tracing::warn!(target: "agentbus", removed, limit, "too many stored dead letters");
        }
        pruned.more
    }
}

/// Fails what is queued, should tokio drop the writer's task.
struct Ended<'a>(&'a Writer);

impl Drop for Ended<'_> {
    fn drop(&mut self) {
        self.0.end();
        let unwritten = std::mem::take(&mut self.0.lock().commits);
        unwritten.into_iter().for_each(|(_, pledge)| pledge.keep(Err(Error::closed())));
    }
}
