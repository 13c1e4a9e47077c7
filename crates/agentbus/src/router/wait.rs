//! One wait of a handler, as the wait graph knows it.

use std::sync::{Arc, Weak};

use crate::cell::Cell;
use crate::envelope::Extras;
use crate::id::AgentId;
use crate::reply::ReplySlot;
use crate::scope::ScopeState;
use crate::sync::Mutex;

/// What kind of work a context belongs to, which decides whom its waits hold up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// A handler that keeps its agent from starting another message.
    Exclusive,
    Concurrent,
    /// The work of a deferred reply. It holds up that reply, and its scope.
    Deferred,
    /// Spawned work. It holds up only its scope.
    Spawned,
}

impl Role {
    /// Whether the work is a turn of its agent, rather than a task beside it.
    #[inline]
    pub(crate) fn is_handler(self) -> bool {
        self <= Self::Concurrent
    }
}

#[derive(Clone)]
pub(crate) struct Waiter {
    pub(crate) cell: Arc<Cell>,
    pub(crate) role: Role,
    /// The serial number and the scope of the message that it is working on.
    pub(crate) handling: u64,
    pub(crate) scope: Option<Arc<ScopeState>>,
    /// That message's extras, which hold its scope's ticket.
    pub(crate) extras: Weak<Extras>,
}

pub(crate) enum Awaited {
    Reply(AgentId),
    /// Room in this agent's mailbox.
    Room(AgentId),
    Scope(Arc<ScopeState>, Until),
    Lock(Arc<Holder>),
}

/// The work that has a lock: its agent, its role and the serial number of its message.
pub(crate) type Holder = Mutex<Option<(AgentId, Role, u64)>>;

/// What a handler wants of a scope.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Until {
    /// All of its work must end.
    Idle,
    /// Any of its work may emit.
    Event,
    /// The same, for a stream that was polled and may not be again. No other wait fails for this one.
    Polled,
}

pub(super) struct Wait {
    /// For a reply, this is the serial number of the request.
    pub(super) id: u64,
    pub(super) waiter: Waiter,
    pub(super) on: Awaited,
    /// Its stage is that of the wait, and withdrawing it ends the wait with an error.
    pub(super) slot: Arc<ReplySlot>,
}
