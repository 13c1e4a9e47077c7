//! A message that has been sent and is not yet in a mailbox.

use std::sync::Arc;

use super::topics::Subscribers;
use crate::backpressure::{Full, Limit, WhenFull};
use crate::cell::{Cell, Route};
use crate::commit::CommitSender;
use crate::envelope::{Envelope, Extras};
use crate::error::Error;
use crate::id::{AgentId, TopicId};
use crate::payload::{Copier, TypeInfo};
use crate::report::Failed;
use crate::shared::Shared;

/// Where a message goes now.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Agent(&'a Arc<Cell>),
    Topic(&'a Subscribers, Copier),
}

/// Where a message that waits will go. A topic's subscribers are those of the time when it goes on.
#[derive(Clone)]
pub(crate) enum Destination {
    Agent(Arc<Cell>),
    Topic(TopicId, Copier),
}

/// A message that waits: for the start, for room, for an intervention or for a commit.
pub(crate) struct Outgoing {
    pub(crate) envelope: Envelope,
    pub(crate) to: Destination,
    pub(crate) limit: Limit,
    /// Present if its sender waits to hear that it has been stored.
    pub(crate) commit: Option<CommitSender>,
}

/// What follows from who sends a message.
#[derive(Clone, Copy)]
pub(crate) struct SendPolicy {
    /// The message comes from work that is under way, so only a closed runtime refuses it.
    pub(crate) is_inside: bool,
    /// It has yet to pass the interventions.
    pub(crate) is_filtered: bool,
    pub(crate) when_full: WhenFull,
}

pub(crate) struct Rejected {
    pub(crate) message: Outgoing,
    pub(crate) reason: RejectReason,
}

pub(crate) enum RejectReason {
    /// Worth another try once there is room.
    Full(Full),
    Failed(Error),
}

impl<'a> Target<'a> {
    /// For a call that is not inlined. The original then needs no address, and can stay in registers.
    #[inline(always)]
    pub(crate) fn copied(&self) -> Self {
        match *self {
            Self::Agent(cell) => Self::Agent(cell),
            Self::Topic(subscribers, copy) => Self::Topic(subscribers, copy),
        }
    }

    /// The extras of a plain message for it.
    #[inline]
    pub(crate) fn extras(self) -> Option<&'a Arc<Extras>> {
        if let Self::Topic(subscribers, _) = self { Some(&subscribers.extras) } else { None }
    }

    #[inline]
    pub(crate) fn agent(&self) -> Option<&AgentId> {
        if let Self::Agent(cell) = self { Some(&cell.id) } else { None }
    }

    /// Whether some recipient's mail goes through a store.
    #[inline]
    pub(crate) fn is_stored(self) -> bool {
        match self {
            Self::Agent(cell) => cell.route() == Route::Store,
            Self::Topic(subscribers, _) => !subscribers.stored.is_empty(),
        }
    }
}

impl From<Target<'_>> for Destination {
    fn from(target: Target<'_>) -> Self {
        match target {
            Target::Agent(cell) => Self::Agent(cell.clone()),
            Target::Topic(subscribers, copy) => Self::Topic(subscribers.topic.clone(), copy),
        }
    }
}

impl Destination {
    pub(crate) fn agent(&self) -> Option<&AgentId> {
        if let Self::Agent(cell) = self { Some(&cell.id) } else { None }
    }
}

impl Outgoing {
    pub(crate) fn new(envelope: Envelope, to: impl Into<Destination>) -> Self {
        Self { envelope, to: to.into(), limit: Limit::Overload, commit: None }
    }

    pub(crate) fn rejected(self, reason: RejectReason) -> Box<Rejected> {
        Box::new(Rejected { message: self, reason })
    }

    /// Accounts for a message that has been accepted, and will go no further.
    pub(crate) fn lose(self, shared: &Shared, reason: Error) {
        self.lose_as(None, shared, reason);
    }

    /// As [`lose`](Self::lose). Given its `message` type, it is one whose payload a hook has.
    pub(crate) fn lose_as(
        self,
        message: Option<&'static TypeInfo>,
        shared: &Shared,
        reason: Error,
    ) {
        let failed = match (message, self.envelope) {
            (Some(message), Envelope { header, reply, .. }) => Failed::new(header, message, reply),
            (None, envelope) => envelope.into(),
        };
        failed.report_undelivered(shared, self.to.agent(), reason.clone());
        self.commit.into_iter().for_each(|commit| commit.send(Err(reason.clone())));
    }
}

/// For a sender that cannot wait.
impl From<RejectReason> for Error {
    fn from(reason: RejectReason) -> Self {
        match reason {
            RejectReason::Full(full) => full.error(),
            RejectReason::Failed(error) => error,
        }
    }
}
