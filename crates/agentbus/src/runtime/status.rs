//! A view inside a runtime.

use serde::Serialize;

use crate::cell::Housekeeping;
use crate::id::AgentId;
use crate::router::Router;
use crate::sync::Ordering::Relaxed;

/// What a runtime holds and is doing. Agents are read one after another, not at one instant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether queued messages are being handled.
    pub running: bool,
    /// Live instances.
    pub agents: usize,
    /// Agents that the runtime keeps anything in memory for: an instance, mail or a recent crash.
    pub mailboxes: usize,
    /// Subscriptions. Apart from these, listeners and a cache of 64, nothing is kept for topics.
    pub subscriptions: usize,
    /// Outside listeners on topics.
    pub listeners: usize,
    /// Scopes that have a handle, a stream or work.
    pub scopes: usize,
    /// One-shot timers that are set and have not fired.
    pub timers: usize,
    /// Outside messages that wait for `start`.
    pub waiting_for_start: usize,
    /// Dead letters so far, read or not.
    pub dead_letters: u64,
    /// Published messages so far that a subscriber had no handler for.
    pub skipped: u64,
    /// Published messages so far that had no subscriber or listener. One that a transport has taken
    /// is not counted.
    pub unrouted: u64,
    /// The agents that have work, in the order of their ids.
    pub busy: Vec<BusyAgent>,
}

/// An agent that has work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BusyAgent {
    /// Its id.
    pub id: AgentId,
    /// The type of the message that it is handling, or `(runtime)` for state, release or closing.
    /// For overlapping handlers, it is that of the first.
    pub handling: Option<String>,
    /// The agents whose replies or mailboxes its handlers wait for. If it is handling a message and this is
    /// empty, the handler is computing, or waits for something outside the runtime.
    pub waiting_for: Vec<AgentId>,
    /// The messages in its mailbox.
    pub queued: usize,
    /// Its spawned tasks and deferred replies.
    pub spawned: usize,
}

impl Status {
    pub(crate) fn of(router: &Router) -> Self {
        let (cells, failures) = (router.cells.directory.all(), &router.shared.failures);
        let mut busy = Vec::from_iter(cells.iter().filter_map(|cell| {
            let status = cell.lock().status()?;
            let handling = status.handling.map(|message| {
                if message.is::<Housekeeping>() {
                    "(runtime)".to_owned()
                } else {
                    message.to_string()
                }
            });
            let (id, waiting_for) = (cell.id.clone(), router.waits.awaited_by(&cell.id));
            Some(BusyAgent {
                id,
                handling,
                waiting_for,
                queued: status.queued,
                spawned: status.spawned,
            })
        }));
        busy.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Self {
            running: router.shared.lifecycle.settled_mode().delivers(),
            agents: cells.iter().filter(|cell| cell.is_resident()).count(),
            mailboxes: cells.len(),
            subscriptions: router.topics.subscriptions.read().len(),
            listeners: router.listeners.len(),
            scopes: router.for_scopes.clones(),
            timers: router.scheduler.activity().timers(),
            waiting_for_start: router.backlog.len(),
            dead_letters: failures.dead_letter_count.load(Relaxed),
            skipped: failures.skipped.load(Relaxed),
            unrouted: failures.unrouted.load(Relaxed),
            busy,
        }
    }
}
