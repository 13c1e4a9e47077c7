//! What a durable agent's mailbox holds.

use std::sync::Arc;

use super::writer::Receipt;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::agent_type::AgentType;
use crate::kernel::context::BoxedInstance;
use crate::kernel::envelope::{Envelope, Header};
use crate::kernel::remote::{Stored, Tenure};
use crate::letter::Letter;
use crate::reply::{Responder, Stage};

pub(super) type Slot = Option<BoxedInstance>;

/// Stands in a durable agent's mailbox for a message that is in the store, or on its way there.
pub(crate) struct StoredMessage {
    pub(super) number: u64,
    pub(super) letter: Arc<Letter>,
    /// How often its handler has begun, or may have.
    pub(super) tries: u32,
    /// An earlier process had it.
    pub(super) is_recovered: bool,
    /// Its handler may have run, and so have left notes.
    pub(super) has_begun: bool,
    /// The write that stores it, and whether its sender hears if that fails.
    pub(super) write: Option<(Receipt, bool)>,
    /// Present if the store is shared.
    pub(super) tenure: Option<Tenure>,
}

/// A stored message with what belongs to this process alone.
pub(super) struct Job {
    pub(super) stored: StoredMessage,
    pub(super) header: Header,
    pub(super) reply: Option<Responder>,
}

impl StoredMessage {
    pub(super) fn new(number: u64, letter: Letter, write: Receipt, is_watched: bool) -> Self {
        let (letter, write) = (Arc::new(letter), Some((write, is_watched)));
        Self {
            number,
            letter,
            tries: 0,
            is_recovered: false,
            has_begun: false,
            write,
            tenure: None,
        }
    }

    pub(super) fn recovered(number: u64, letter: Letter, tries: u32, kind: &AgentType) -> Self {
        // A first try is not written down, unless it is also the last.
        let (letter, tries) = (Arc::new(letter), tries.max(u32::from(kind.config.max_tries > 1)));
        Self {
            number,
            letter,
            tries,
            is_recovered: true,
            has_begun: true,
            write: None,
            tenure: None,
        }
    }

    pub(in crate::kernel) fn shared(letter: Letter, stored: Stored, kind: &AgentType) -> Self {
        let Stored { number, earlier_tries, tenure } = stored;
        let message = Self::recovered(number, letter, earlier_tries.unwrap_or(0), kind);
        let is_recovered = earlier_tries.is_some();
        let tries = if is_recovered { message.tries } else { 0 };
        Self { tries, is_recovered, has_begun: is_recovered, tenure: Some(tenure), ..message }
    }

    /// Whether it is for another runtime to handle.
    pub(super) fn has_moved(&self) -> bool {
        self.tenure.as_ref().is_some_and(Tenure::is_leaving)
    }

    #[inline(always)]
    pub(in crate::kernel) fn is_in(envelope: &Envelope) -> bool {
        envelope.payload.info().is::<Self>()
    }
}

impl Job {
    /// Whether a caller is sure to hear what comes of it.
    pub(super) fn has_caller(&self) -> bool {
        let is_cancelled = || {
            self.header.token().is_some_and(|token| token.is_cancelled())
                || self.header.scope().is_some_and(|scope| scope.check_live().is_err())
        };
        // In a cluster, the slot stands in for a caller who may have gone.
        let may_have_gone =
            self.stored.tenure.is_some() && (self.stored.is_recovered || is_cancelled());
        !may_have_gone && self.reply.as_ref().is_some_and(|it| it.slot().stage() != Stage::Over)
    }

    pub(super) fn check_tenure(&self) -> Result<()> {
        match self.stored.tenure.as_ref().is_some_and(Tenure::has_ended) {
            true => Err(Error::new(ErrorKind::WorkerLost, "the agent has moved to another worker")),
            false => Ok(()),
        }
    }

    /// A scope that has ended cannot take back what is stored, so the message goes on without it.
    pub(super) fn outlive_scope(&mut self) {
        if self.header.has_outlived_scope() {
            self.header.extras_mut().ticket = None;
        }
    }
}
