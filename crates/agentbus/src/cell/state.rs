//! What a cell's lock guards.

use std::num::NonZero;
use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::mailbox::Mailbox;
use super::turn::{AnyInstance, Turn};
use crate::backpressure::Senders;
use crate::error::Error;
use crate::payload::TypeInfo;
use crate::reply::Responder;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Phase {
    /// Not in the directory. Only an address refers to it, and it has no mail.
    #[default]
    Unlisted,
    Idle,
    /// On a run queue.
    Scheduled,
    /// A worker or a caller is running it.
    Running,
    /// Its handler waits to be woken.
    Parked,
    /// It has mail, but the runtime is not running.
    Held,
}

/// What both a sender and the worker write comes first, down to the mailbox's indices. So they
/// mostly pass one cache line between them, rather than three.
#[derive(Default)]
#[repr(C)]
pub(crate) struct CellState {
    pub(crate) phase: Phase,
    /// Woken while `Running`.
    pub(super) woken: bool,
    /// It has an instance, though a turn may have taken it out of `instance`.
    pub(crate) resident: bool,
    /// The turn takes more messages, so new mail wakes it.
    pub(crate) listening: bool,
    /// The next message may start even if the runtime is not running.
    pub(super) pass: bool,
    /// It is on the list of cells to resume at the next start.
    pub(super) on_hold: bool,
    /// How many sweeps have found it idle since it last ran.
    pub(crate) age: u8,
    /// The cap on residents has passed it over once since it last ran.
    pub(crate) spared: bool,
    pub(crate) mailbox: Mailbox,
    pub(crate) instance: Option<AnyInstance>,
    pub(super) turn: Option<Turn>,
    /// Where the parked turn's reply goes.
    pub(super) reply: Option<Responder>,
    /// The type of the message that it last began.
    pub(crate) handling: Option<&'static TypeInfo>,
    pub(crate) rare: Option<Box<Rare>>,
    /// The runtime's uptime in microseconds when the turn first waited, or was first seen.
    pub(super) began: Option<NonZero<u64>>,
}

/// What few cells need. It goes when the cell is unlisted.
#[derive(Default)]
pub(crate) struct Rare {
    pub(super) senders: Senders,
    pub(crate) crashes: Option<CrashRecord>,
    /// Spawned work and deferred replies under way.
    pub(crate) spawned: usize,
    /// Ends that work, if the agent is erased.
    pub(crate) erased: Option<CancellationToken>,
    /// Its key among its type's releasable residents.
    pub(crate) residence: Option<u64>,
    /// Its state as the store has it, for a type that has a store.
    pub(crate) saved: Option<SavedState>,
    /// How many messages its actor keeps to try again, for as long as a retry is due.
    pub(crate) postponed: Option<usize>,
}

/// An agent's crashes within the current window of its restart policy.
pub(crate) struct CrashRecord {
    pub(crate) count: u32,
    pub(crate) latest: Instant,
    pub(crate) cause: Error,
}

#[derive(Clone)]
pub(crate) struct SavedState {
    pub(crate) json: Arc<str>,
    /// What the store has, if `json` has come from that by a migration.
    pub(crate) unmigrated: Option<Arc<str>>,
    /// Otherwise it is still the factory's.
    pub(crate) is_stored: bool,
    /// The store may have a later one.
    pub(crate) may_be_stale: bool,
}

/// Stands for the type of message that a cell is handling, while that is a command.
pub(crate) struct Housekeeping;

/// What a busy agent is doing.
pub(crate) struct CellStatus {
    pub(crate) handling: Option<&'static TypeInfo>,
    pub(crate) queued: usize,
    pub(crate) spawned: usize,
}

impl CellState {
    pub(crate) fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    pub(crate) fn spawned(&self) -> usize {
        self.rare.as_ref().map_or(0, |rare| rare.spawned)
    }

    pub(crate) fn crashes(&self) -> Option<&CrashRecord> {
        self.rare.as_ref()?.crashes.as_ref()
    }

    pub(crate) fn postponed(&self) -> Option<usize> {
        self.rare.as_ref()?.postponed
    }

    /// Whether it has no work of any kind.
    pub(crate) fn is_idle(&self) -> bool {
        self.phase == Phase::Idle && self.spawned() == 0
    }

    /// Whether there is nothing left to remember about this agent.
    pub(crate) fn is_vacant(&self) -> bool {
        !self.resident && self.is_idle() && self.crashes().is_none() && self.postponed().is_none()
    }

    pub(super) fn is_in_turn(&self) -> bool {
        self.phase == Phase::Running || self.turn.is_some()
    }

    pub(crate) fn status(&self) -> Option<CellStatus> {
        let in_turn = self.is_in_turn();
        let (queued, spawned) =
            (self.mailbox.load() + self.postponed().unwrap_or(0), self.spawned());
        let handling = self.handling.filter(|_| in_turn);
        (in_turn || queued > 0 || spawned > 0).then_some(CellStatus { handling, queued, spawned })
    }
}
