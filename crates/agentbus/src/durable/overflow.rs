//! The mail of an agent that has more than is kept in memory. It waits in the store alone.
//!
//! From the first such message on, all of the agent's mail does, and its mailbox ends with a [`Refill`].
//! When the agent comes to that, it reads a page into the mailbox, with another behind it if there is more.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::HashMap;

use crate::backpressure::Limit;
use crate::cell::Cell;
use crate::commit::CommitFuture;
use crate::envelope::{Envelope, Extras, Header};
use crate::id::AgentId;
use crate::payload::Payload;
use crate::reply::Responder;
use crate::sync::{Mutex, MutexGuard};

/// Stands in a mailbox for the mail that is only in the store.
pub(super) struct Refill;

/// It is changed under the writer's lock.
#[derive(Default)]
pub(super) struct Overflows(Mutex<HashMap<AgentId, Overflow>>);

pub(super) struct Overflow {
    /// All up to this number has been in the mailbox.
    pub(super) read: u64,
    /// No later number has been left out.
    pub(super) last: u64,
    /// How many have been left out, and not read yet.
    pub(super) len: usize,
    /// Those whose senders have yet to hear of them, by number.
    pub(super) awaited: VecDeque<Awaited>,
    /// The scope and token of the mail from each number on.
    inherited: VecDeque<(u64, Option<Extras>)>,
    /// Its `Refill` has met a fault, so the agent's next retry must go on with it.
    pub(super) is_stalled: bool,
    /// The last mail that the commands in the mailbox wait for.
    pub(super) before_commands: Option<u64>,
}

pub(super) struct Awaited {
    pub(super) number: u64,
    pub(super) header: Header,
    pub(super) reply: Option<Responder>,
    pub(super) write: CommitFuture,
}

impl Awaited {
    pub(super) fn is_urgent(&self) -> bool {
        self.reply.as_ref().is_some_and(Responder::is_urgent)
    }
}

/// Whether an agent whose mail is in this process has less than its overload limit in memory.
pub(super) fn has_room(cell: &Cell, limit: Limit) -> bool {
    // This cell may be a stale one, and another be listed under its id.
    let Some(listed) = cell.kind.cells.directory.get(&cell.id) else { return true };
    let state = listed.lock();
    // A sender who has found room in the mailbox has not seen the mail that has left it.
    let queued = if limit == Limit::Overload { state.mailbox.load() } else { 0 };
    queued + state.postponed().unwrap_or(0) < cell.kind.bounds.overload_limit
}

impl Overflows {
    pub(super) fn lock(&self) -> MutexGuard<'_, HashMap<AgentId, Overflow>> {
        self.0.lock()
    }

    /// How much mail the agent has beyond its mailbox, in which a [`Refill`] stands for one.
    pub(super) fn backlog(&self, agent: &AgentId) -> usize {
        self.lock().get(agent).map_or(0, |it| it.len.saturating_sub(usize::from(!it.is_stalled)))
    }

    /// Calls `note` with the agent's overflow if the mail with this number belongs there, and returns
    /// whether it does.
    pub(super) fn take(
        &self,
        cell: &Arc<Cell>,
        number: u64,
        note: impl FnOnce(&mut Overflow),
    ) -> bool {
        let mut all = self.lock();
        if !all.contains_key(&cell.id) {
            if has_room(cell, Limit::Overload) {
                return false;
            }
            all.insert(cell.id.clone(), Overflow::begin(cell, number - 1));
        }
        if let Some(overflow) = all.get_mut(&cell.id) {
            (overflow.last, overflow.len) = (number, overflow.len + 1);
            note(overflow);
        }
        true
    }
}

impl Overflow {
    /// For the mail after `read`.
    pub(super) fn begin(cell: &Arc<Cell>, read: u64) -> Self {
        post_refill(cell);
        let (awaited, inherited) = Default::default();
        Self {
            read,
            last: read,
            len: 0,
            awaited,
            inherited,
            is_stalled: false,
            before_commands: None,
        }
    }

    pub(super) fn add(&mut self, cell: &Arc<Cell>, awaited: Awaited) {
        if awaited.is_urgent() {
            // It must come through while the runtime is stopped, when nothing is retried.
            cell.expect_urgent(1);
            self.resume(cell);
        }
        self.awaited.push_back(awaited);
    }

    pub(super) fn resume(&mut self, cell: &Arc<Cell>) {
        if std::mem::take(&mut self.is_stalled) {
            post_refill(cell);
        }
    }

    /// Keeps what the last mail has inherited and the store does not hold, unless the one before has the same.
    pub(super) fn note_inherited(&mut self, header: &Header) {
        let key = |it: &Extras| {
            (it.ticket.as_ref().map(|it| it.scope().key), it.token.as_ref().map(Arc::as_ptr))
        };
        let extras = header.extras.as_deref().filter(|it| key(it) != (None, None));
        let before = self.inherited.back().and_then(|(_, extras)| extras.as_ref());
        if extras.map(key) != before.map(key) {
            self.inherited.push_back((self.last, extras.cloned()));
        }
    }

    /// Gives that back to mail that has been read. Call it in the order of their numbers.
    pub(super) fn inherit(&mut self, number: u64, header: &mut Header) {
        while self.inherited.get(1).is_some_and(|(first, _)| *first <= number) {
            self.inherited.pop_front();
        }
        if let Some((first, Some(inherited))) = self.inherited.front()
            && *first <= number
        {
            let extras = header.extras_mut();
            (extras.ticket, extras.token) = (inherited.ticket.clone(), inherited.token.clone());
        }
    }
}

pub(super) fn post_refill(cell: &Arc<Cell>) {
    let _ = cell.post(&mut Envelope::new(Payload::new(Refill), Header::default()), Limit::None);
}
