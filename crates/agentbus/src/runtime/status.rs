//! A view inside a runtime.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cell::{Cell, Housekeeping};
use crate::id::AgentId;
use crate::payload::TypeInfo;
use crate::router::Router;
use crate::sync::Ordering::Relaxed;
use crate::wait_reasons::WaitReason;

/// What an agent is said to handle while the runtime has a turn of its own in it.
const HOUSEKEEPING: &str = "(runtime)";

/// What a runtime holds and is doing. Agents are read one after another, not at one instant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether queued messages are being handled.
    pub running: bool,
    /// It is false while the runtime has a transport that cannot reach the others.
    pub connected: bool,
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BusyAgent {
    /// Its id.
    pub id: AgentId,
    /// The type of the message that it is handling, or `(runtime)` for state, release or closing.
    /// For overlapping handlers, it is that of the oldest.
    pub handling: Option<String>,
    /// For how long it has been handling that, with any retries. A handler that has never waited counts from when it
    /// was first seen here.
    #[serde(with = "crate::seconds")]
    pub busy_for: Option<Duration>,
    /// The agents whose replies or mailboxes its handlers wait for.
    pub waiting_for: Vec<AgentId>,
    /// What else is known of its waits. If it is handling a message and both are empty, the handler is computing, or
    /// waits for something outside the runtime.
    pub reasons: Vec<WaitReason>,
    /// The messages that wait for it, in its mailbox or in the store.
    pub queued: usize,
    /// How many of those are not in memory.
    pub unread: usize,
    /// Its spawned tasks and deferred replies.
    pub spawned: usize,
}

impl BusyAgent {
    /// For stored mail whose type this runtime does not have.
    pub(crate) fn unregistered(id: AgentId, queued: usize) -> Self {
        let (handling, busy_for, waiting_for, spawned) = Default::default();
        let reasons = vec![WaitReason::Named { name: "a runtime that has its type".into() }];
        Self { id, handling, busy_for, waiting_for, reasons, queued, unread: queued, spawned }
    }

    /// Whether it has any work but the runtime's own.
    pub(crate) fn has_messages(&self) -> bool {
        self.queued > 0 || self.handling.as_deref().is_some_and(|it| it != HOUSEKEEPING)
    }

    /// Whether the agent has an instance, and its work if it has any.
    pub(crate) fn look(router: &Router, cell: &Cell) -> (bool, Option<Self>) {
        let mut state = cell.lock();
        let (is_resident, Some(status)) = (state.resident, state.status()) else {
            return (state.resident, None);
        };
        let busy_for = cell.busy_for(&mut state);
        drop(state);
        let name = |it: &TypeInfo| {
            if it.is::<Housekeeping>() { HOUSEKEEPING.to_owned() } else { it.to_string() }
        };
        let unread = cell.backlog();
        let mut agent = Self {
            id: cell.id.clone(),
            handling: status.handling.map(name),
            busy_for,
            waiting_for: router.waits.awaited_by(&cell.id),
            reasons: Vec::new(),
            queued: status.queued + unread,
            unread,
            spawned: status.spawned,
        };
        agent.explain(router.shared.wait_reasons.of(&cell.id));
        (is_resident, Some(agent))
    }

    /// Adds the reasons that it does not have yet.
    pub(crate) fn explain(&mut self, reasons: Vec<WaitReason>) {
        for reason in reasons {
            let is_retry = |it: &WaitReason| matches!(it, WaitReason::Retry { .. });
            if !self.reasons.iter().any(|it| *it == reason || (is_retry(it) && is_retry(&reason))) {
                self.reasons.push(reason);
            }
        }
    }
}

impl Status {
    pub(crate) fn of(router: &Router) -> Self {
        let (cells, failures) = (router.cells.directory.all(), &router.shared.failures);
        let mut busy =
            Vec::from_iter(cells.iter().filter_map(|cell| BusyAgent::look(router, cell).1));
        busy.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Self {
            running: router.shared.lifecycle.settled_mode().delivers(),
            connected: true,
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
