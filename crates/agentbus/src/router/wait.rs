//! One wait of a handler, as the wait graph knows it.

use std::sync::Arc;

use crate::cell::Cell;
use crate::id::AgentId;
use crate::reply::ReplySlot;
use crate::scope::ScopeState;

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
}

pub(crate) enum Awaited {
    Reply(AgentId),
    /// Room in this agent's mailbox.
    Room(AgentId),
    Scope(Arc<ScopeState>),
}

pub(super) struct Wait {
    /// For a reply, this is the serial number of the request.
    pub(super) id: u64,
    pub(super) waiter: Waiter,
    pub(super) on: Awaited,
    /// Its stage is that of the wait, and withdrawing it ends the wait with an error.
    pub(super) slot: Arc<ReplySlot>,
}
