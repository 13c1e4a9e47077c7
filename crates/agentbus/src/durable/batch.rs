//! One commit, with the messages that depend on it.

use std::sync::Arc;

use super::format::{self, Death};
use crate::agent::AgentType;
use crate::backpressure::Limit;
use crate::cell::{Cell, Route};
use crate::context::outcome::count_skip;
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, MessageId};
use crate::payload::{Copier, TypeInfo};
use crate::reply::Responder;
use crate::router::{Destination, Outgoing, Router, Subscribers};
use crate::store::{Change, Commit, DeadMail};
use crate::unwind::discard;
use crate::wire::{self, Coder, EncodedMessage, error_text};

pub(crate) struct Batch {
    router: Arc<Router>,
    pub(super) commit: Commit,
    /// For durable agents, each with its body.
    pub(super) mail: Vec<(Outbound, Vec<u8>)>,
    /// Their numbers have yet to be given.
    pub(super) dead_mail: Vec<DeadMail>,
    pub(super) after_commit: AfterCommit,
}

/// A message that is about to enter a store or a transport.
pub(crate) struct Outbound {
    pub(crate) cell: Arc<Cell>,
    pub(crate) message: EncodedMessage,
    pub(crate) message_type: &'static TypeInfo,
    pub(crate) header: Header,
    pub(crate) reply: Option<Responder>,
}

/// What happens in memory once the commit has been written. If this is dropped while it is not known
/// whether that will be, it accounts for the messages.
pub(super) struct AfterCommit {
    router: Arc<Router>,
    steps: Vec<Step>,
}

enum Step {
    /// A message for an agent that is not durable.
    Deliver(Outgoing),
    /// A publish, for those of its subscribers that are not durable.
    FanOut(Outgoing, Arc<Subscribers>, Copier),
    /// A message that an intervention has stopped.
    Lose(Outgoing, Error),
}

/// The `known` coder, if an agent of this type may handle its messages.
pub(super) fn coder_for(agent_type: &AgentType, known: Option<&Coder>) -> Option<Coder> {
    known.filter(|coder| agent_type.handlers.takes(coder.message_type)).copied()
}

/// Whether a durable agent has a handler for the message is known only where it is registered.
pub(super) fn check_takes(router: &Router, cell: &Cell, message: &TypeInfo) -> Result<()> {
    let takes = match AgentType::of(cell) {
        Some(agent_type) => coder_for(agent_type, router.coders.by_type(message)).is_some(),
        None => router.coders.can_encode(message),
    };
    takes.then_some(()).ok_or_else(|| {
        let text = format!("agent `{}` has no handler for a `{message}`", cell.id);
        Error::new(ErrorKind::Unhandled, text).at(&cell.id)
    })
}

impl Batch {
    /// With an `agent`, it is for the work of that one.
    pub(super) fn new(router: &Arc<Router>, agent: Option<&AgentId>) -> Self {
        Self {
            router: router.clone(),
            commit: Commit { agent: agent.cloned(), changes: Vec::new() },
            mail: Vec::new(),
            dead_mail: Vec::new(),
            after_commit: AfterCommit { router: router.clone(), steps: Vec::new() },
        }
    }

    /// For a runtime that may have no store, and then only delivers.
    pub(crate) fn local(router: &Arc<Router>) -> Self {
        Self::new(router, None)
    }

    pub(crate) fn change(&mut self, change: Change) {
        self.commit.changes.push(change);
    }

    pub(crate) fn with(mut self, change: Change) -> Self {
        self.change(change);
        self
    }

    pub(super) fn dead_letter(
        &mut self,
        message: &EncodedMessage,
        death: Death,
        reason: &Error,
    ) -> Result<()> {
        self.dead_letter_body(
            message.id.clone(),
            format::encode(&(message, death))?,
            error_text(reason),
        );
        Ok(())
    }

    pub(crate) fn dead_letter_body(&mut self, id: MessageId, body: Vec<u8>, reason: String) {
        self.dead_mail.push(DeadMail { number: 0, id, reason, body });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.commit.changes.is_empty() && self.mail.is_empty() && self.dead_mail.is_empty()
    }

    /// Drops a batch that will not be written. Its messages were never sent.
    pub(crate) fn abandon(self) {
        self.after_commit.abandon();
    }

    /// Finishes a batch that has nothing to write.
    pub(crate) fn finish(self) {
        self.after_commit.run();
    }

    /// Adds a message that is past the interventions: as mail for durable recipients, and for after
    /// the commit for the others.
    pub(super) fn add(&mut self, mut message: Outgoing) -> Result<()> {
        let step = match message.to.clone() {
            Destination::Agent(cell) if cell.route() == Route::Store => {
                return self.add_mail(&cell, &mut message.envelope);
            }
            Destination::Agent(_) => Step::Deliver(message),
            Destination::Topic(topic, copy) => {
                let subscribers = self.router.subscribers(&topic);
                self.add_copies(&subscribers.stored, &message.envelope)?;
                Step::FanOut(message, subscribers, copy)
            }
        };
        self.after_commit.steps.push(step);
        Ok(())
    }

    /// Adds a message that an intervention has dropped, to report after the commit.
    pub(super) fn add_dropped(&mut self, message: Outgoing, reason: Error) {
        self.after_commit.steps.push(Step::Lose(message, reason));
    }

    /// Adds a message that has been stored before. As mail it keeps its bytes, so that its journal
    /// still fits it after its type has gained a field.
    pub(crate) fn add_again(&mut self, message: &EncodedMessage, decoded: Outgoing) -> Result<()> {
        let first = self.mail.len();
        self.add(Outgoing { limit: Limit::None, ..decoded })?;
        for (mail, body) in &mut self.mail[first..] {
            mail.message.body = message.body.clone();
            *body = format::encode(&mail.message)?;
        }
        Ok(())
    }

    /// Takes the message out of the envelope, or leaves it there and fails.
    pub(super) fn add_mail(&mut self, cell: &Arc<Cell>, envelope: &mut Envelope) -> Result<()> {
        let message_type = envelope.payload.info();
        check_takes(&self.router, cell, message_type)?;
        let message = wire::encode(&self.router, envelope, Some(&cell.id))?;
        let body = format::encode(&message)?;
        let Envelope { payload, header, reply } = envelope.take();
        self.mail
            .push((Outbound { cell: cell.clone(), message, message_type, header, reply }, body));
        discard(payload);
        Ok(())
    }

    pub(super) fn add_copies(&mut self, cells: &[Arc<Cell>], envelope: &Envelope) -> Result<()> {
        let (header, message_type) = (&envelope.header, envelope.payload.info());
        let mut original = None;
        for cell in cells.iter().filter(|it| Some(&it.id) != header.sender.as_ref()) {
            if check_takes(&self.router, cell, message_type).is_err() {
                count_skip(cell);
                continue;
            }
            let original = match &original {
                Some(message) => message,
                None => original.insert(wire::encode(&self.router, envelope, None)?),
            };
            let recipient = Some(cell.id.clone());
            let message = EncodedMessage { recipient, ..EncodedMessage::clone(original) };
            let (cell, header) = (cell.clone(), header.clone());
            let body = format::encode(&message)?;
            self.mail.push((Outbound { cell, message, message_type, header, reply: None }, body));
        }
        Ok(())
    }
}

impl AfterCommit {
    pub(super) fn abandon(mut self) {
        discard(std::mem::take(&mut self.steps));
    }

    pub(super) fn run(mut self) {
        let (steps, router) = (std::mem::take(&mut self.steps), &self.router);
        for step in steps {
            match step {
                Step::Deliver(message) => router.forward(message, false),
                Step::FanOut(Outgoing { mut envelope, limit, .. }, subscribers, copy) => {
                    router.fan_out(&mut envelope, &subscribers, copy, limit);
                }
                Step::Lose(message, reason) => message.lose(&router.shared, reason),
            }
        }
    }
}

impl Drop for AfterCommit {
    fn drop(&mut self) {
        for step in self.steps.drain(..) {
            let (Step::Deliver(message) | Step::FanOut(message, ..) | Step::Lose(message, _)) =
                step;
            message.lose(&self.router.shared, Error::closed());
        }
    }
}
