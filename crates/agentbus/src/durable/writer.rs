//! Hands commits to the store in order, and in groups: all that queue up during one write go into
//! the next.
//!
//! Whoever queues a commit waits for it, or has posted mail that does. So the queue is bounded as
//! mailboxes are.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::clock::Clock;
use crate::commit::{CommitFuture, CommitSender};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::host::Host;
use crate::store::{Change, Commit, Store};
use crate::sync::{Mutex, MutexGuard};
use crate::unwind::catch_panic_async;

const PRUNE_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Writer {
    pub(crate) store: Box<dyn Store>,
    pub(crate) clock: Clock,
    max_dead: usize,
    queue: Mutex<Queue>,
    queued: Notify,
    closed: CommitFuture,
}

#[derive(Default)]
pub(crate) struct Queue {
    commits: Vec<(Commit, CommitSender)>,
    /// The highest number that mail or a dead letter has had.
    pub(crate) last_number: u64,
    is_open: bool,
    is_writing: bool,
    /// Whether the last write has failed.
    pub(crate) is_failing: bool,
    has_ended: bool,
}

impl Queue {
    pub(crate) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

/// Awaits a call of the store. `verb` says what it was to do.
pub(crate) async fn call_store<T>(
    verb: &str,
    call: impl Future<Output = Result<T, BoxError>>,
) -> Result<T> {
    let result = catch_panic_async(call).await.unwrap_or_else(|panic| Err(panic.into()));
    result.map_err(|cause| store_error(verb, cause))
}

fn store_error(verb: &str, cause: BoxError) -> Error {
    let error = match cause.downcast::<Error>() {
        Ok(error) => *error,
        Err(cause) => {
            Error::caused(ErrorKind::Store, format_args!("cannot {verb} the store"), cause)
        }
    };
    error.into_outage()
}

impl Writer {
    pub(crate) fn new(store: Box<dyn Store>, max_dead: usize) -> Arc<Self> {
        let (queue, queued, closed) = Default::default();
        Arc::new(Self { store, clock: Clock::new(), max_dead, queue, queued, closed })
    }

    /// Begins to take commits, for a store that has been claimed.
    pub(crate) fn open(self: &Arc<Self>, last_number: u64, host: &Host) {
        let mut queue = self.queue.lock();
        (queue.last_number, queue.is_open) = (last_number, true);
        // A task of its own, so that it can finish after the runtime's workers have gone.
        let (writer, closed) = (self.clone(), self.closed.sender());
        drop(host.spawn(async move {
            let ended = EndGuard(&writer);
            writer.work().await;
            drop(ended);
            closed.send(call_store("close", writer.store.close()).await);
        }));
    }

    /// While this is held, no commit is queued and no mail is posted.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock()
    }

    pub(crate) fn push(&self, queue: &mut Queue, commit: Commit, sender: CommitSender) {
        if queue.has_ended || !queue.is_open {
            return sender.send(Err(Error::closed()));
        }
        queue.commits.push((commit, sender));
        self.queued.notify_one();
    }

    pub(crate) fn is_busy(&self) -> bool {
        let queue = self.queue.lock();
        queue.is_writing || !queue.commits.is_empty()
    }

    /// Takes no more commits. The store is closed once those that are queued have been written.
    pub(crate) fn end(&self) {
        self.queue.lock().has_ended = true;
        self.queued.notify_one();
    }

    pub(crate) async fn ended(&self) -> Result<()> {
        let was_opened = self.queue.lock().is_open;
        if was_opened {
            self.closed.wait().await
        } else {
            call_store("close", self.store.close()).await
        }
    }

    async fn work(&self) {
        let (mut next_prune, mut must_prune) = (0, false);
        loop {
            let (group, has_ended) = {
                let mut queue = self.queue.lock();
                queue.is_writing = !queue.commits.is_empty();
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
            // Handlers that are ready add their commits first, which makes the next group larger.
            tokio::task::yield_now().await;
        }
    }

    /// Returns whether the group had dead letters, of which there may be too many.
    async fn write(&self, group: Vec<(Commit, CommitSender)>) -> bool {
        let (commits, senders): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        let (mut earliest, mut has_dead) = (u64::MAX, false);
        for change in commits.iter().flat_map(|commit| &commit.changes) {
            match change {
                Change::AddReminder(reminder) => earliest = earliest.min(reminder.due),
                Change::AdvanceReminder { next: Some(due), .. } => earliest = earliest.min(*due),
                Change::AddDeadMail(_) => has_dead = self.max_dead != usize::MAX,
                _ => {}
            }
        }
        let last = commits.iter().rposition(|commit| !commit.changes.is_empty());
        let written = call_store("write to", async { Ok(self.store.commit(commits).await) }).await;
        if let Some(last) = last {
            self.lock().is_failing =
                !written.as_ref().is_ok_and(|it| it.get(last).is_some_and(Result::is_ok));
        }
        self.clock.wake_by(earliest);
        let mut results = written.map(Vec::into_iter);
        for sender in senders {
            sender.send(results.as_mut().map_err(|panic| panic.clone()).and_then(|results| {
                let result = results.next().unwrap_or_else(|| Err("it gave no result".into()));
                result.map_err(|cause| store_error("write to", cause))
            }));
        }
        has_dead
    }

    /// Returns whether there is more to prune.
    async fn prune(&self) -> bool {
        let pruned = call_store("prune", self.store.prune(self.clock.now(), self.max_dead)).await;
        let pruned = pruned.inspect_err(|error| tracing::warn!(target: "agentbus", %error));
        let pruned = pruned.unwrap_or_default();
        if pruned.dead_mail > 0 {
            let (removed, limit) = (pruned.dead_mail, self.max_dead);
            tracing::warn!(target: "agentbus", removed, limit, "too many stored dead letters");
        }
        pruned.more
    }
}

/// Fails what is queued, should tokio drop the writer's task.
struct EndGuard<'a>(&'a Writer);

impl Drop for EndGuard<'_> {
    fn drop(&mut self) {
        self.0.end();
        let unwritten = std::mem::take(&mut self.0.lock().commits);
        unwritten.into_iter().for_each(|(_, sender)| sender.send(Err(Error::closed())));
    }
}
