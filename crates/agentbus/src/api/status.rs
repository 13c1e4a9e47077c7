//! A view inside a runtime.

use serde::Serialize;

use super::runtime::Runtime;
use crate::id::AgentId;
use crate::kernel::{Command, Core};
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
    /// The agents whose replies its handlers wait for. If it is handling a message and this is
    /// empty, the handler is computing, or waits for something outside the runtime.
    pub waiting_for: Vec<AgentId>,
    /// The messages in its mailbox.
    pub queued: usize,
    /// Its spawned tasks and deferred replies.
    pub spawned: usize,
}

impl Runtime {
    /// Lists each busy agent, what it waits for and its queue depth, with the runtime's counts.
    /// It waits for no handler, and takes time in proportion to the number of live agents.
    pub fn inspect(&self) -> Status {
        Status::of(&self.core)
    }
}

impl Status {
    pub(super) fn of(core: &Core) -> Self {
        let cells = core.cells();
        let mut busy = Vec::from_iter(cells.iter().filter_map(|cell| {
            let glimpse = cell.glimpse()?;
            let handling = glimpse.handling.map(|message| match message.is::<Command>() {
                true => "(runtime)".to_owned(),
                false => message.to_string(),
            });
            let (id, waiting_for) = (cell.id.clone(), core.waits.callees(&cell.id));
            Some(BusyAgent {
                id,
                handling,
                waiting_for,
                queued: glimpse.queued,
                spawned: glimpse.spawned,
            })
        }));
        busy.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Self {
            running: core.lifecycle.settled_mode().delivers(),
            agents: cells.iter().filter(|cell| cell.is_resident()).count(),
            mailboxes: cells.len(),
            subscriptions: core.subscriptions.read().len(),
            listeners: core.listeners.len(),
            scopes: core.scopes.load(Relaxed),
            timers: core.scheduler.activity.timers(),
            waiting_for_start: core.lifecycle.backlog(),
            dead_letters: core.ledger.dead_letter_count.load(Relaxed),
            skipped: core.ledger.skipped.load(Relaxed),
            busy,
        }
    }
}
