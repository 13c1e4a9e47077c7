//! What a durable agent's mailbox holds.

use std::sync::Arc;

use tokio::time::Instant;

use super::lease::Lease;
use super::tries::Tries;
use crate::commit::CommitFuture;
use crate::envelope::Header;
use crate::error::{Error, ErrorKind, Result};
use crate::reply::{RequestPhase, Responder};
use crate::wire::EncodedMessage;

/// Stands in a durable agent's mailbox for a message that is in the store, or on its way there.
pub(crate) struct StoredMessage {
    pub(super) number: u64,
    pub(super) message: Arc<EncodedMessage>,
    pub(super) tries: Tries,
    /// An earlier process had it.
    pub(super) is_recovered: bool,
    /// Its handler may have run, and so have left entries in the journal.
    pub(super) has_begun: bool,
    /// The write that stores it, and whether its sender hears if that fails.
    pub(super) write: Option<(CommitFuture, bool)>,
    /// Present if the store is shared.
    pub(super) lease: Option<Arc<Lease>>,
}

/// A stored message that has left its mailbox, with what belongs to this process alone.
pub(super) struct Unfinished {
    pub(super) stored: StoredMessage,
    pub(super) header: Header,
    pub(super) reply: Option<Responder>,
    pub(super) has_outlasted_scope: bool,
    /// How often this process has run its handler.
    pub(super) runs: u32,
    /// When its handler first passed on the fault of some other store or transport, and how often it has.
    pub(super) relayed_faults: Option<(Instant, u32)>,
}

impl StoredMessage {
    pub(super) fn new(number: u64, message: EncodedMessage) -> Self {
        let (message, write, lease) = (Arc::new(message), None, None);
        Self {
            number,
            message,
            tries: Tries::default(),
            is_recovered: false,
            has_begun: false,
            write,
            lease,
        }
    }

    /// For a message that an earlier process or owner has had, and has committed `tries` for.
    pub(crate) fn recovered(self, tries: u32) -> Self {
        Self { tries: Tries::from_stored(tries), is_recovered: true, has_begun: true, ..self }
    }

    pub(crate) fn shared(number: u64, message: EncodedMessage, lease: Arc<Lease>) -> Self {
        Self { lease: Some(lease), ..Self::new(number, message) }
    }

    /// Whether it is for another runtime to handle.
    pub(super) fn has_moved(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_leaving())
    }
}

impl Unfinished {
    pub(super) fn new(stored: StoredMessage, header: Header, reply: Option<Responder>) -> Self {
        Self { stored, header, reply, has_outlasted_scope: false, runs: 0, relayed_faults: None }
    }

    /// Whether a caller is sure to hear what comes of it.
    pub(super) fn has_caller(&self) -> bool {
        // In a cluster, the slot stands in for a caller who may have gone.
        let may_have_gone = self.stored.lease.is_some()
            && (self.stored.is_recovered || self.has_outlasted_scope || self.header.is_cancelled());
        !may_have_gone
            && self.reply.as_ref().is_some_and(|it| it.slot().stage() != RequestPhase::Over)
    }

    pub(super) fn check_lease(&self) -> Result<()> {
        if self.stored.lease.as_ref().is_some_and(|lease| lease.has_ended()) {
            return Err(Error::new(ErrorKind::WorkerLost, "the agent has moved to another worker"));
        }
        Ok(())
    }

    /// A scope that has ended cannot take back what is stored, so the message goes on without it. The
    /// same goes for a token. Returns whether it has left either just now.
    pub(super) fn outlast_scope(&mut self) -> bool {
        let is_cancelled = self.header.token().is_some_and(|token| token.is_cancelled());
        if is_cancelled {
            self.header.extras_mut().token = None;
        }
        let has_left = self.header.leave_ended_scope() || is_cancelled;
        self.has_outlasted_scope |= has_left;
        has_left
    }
}
