//! One commit, with the messages that depend on it.

use std::sync::Arc;

use super::format;
use super::job::StoredMessage;
use super::writer::{Pledge, Receipt};
use crate::error::{Error, Result};
use crate::id::{AgentId, MessageId};
use crate::kernel::accept::{Escrow, Refusal, Why};
use crate::kernel::audience::Audience;
use crate::kernel::cell::Limit;
use crate::kernel::core::Core;
use crate::kernel::envelope::{Envelope, Header};
use crate::kernel::ledger::Loss;
use crate::kernel::remote::Departure;
use crate::letter::{Letter, shorten};
use crate::payload::{Payload, TypeInfo};
use crate::reply::Responder;
use crate::store::{Change, Commit, DeadMail, Mail};
use crate::unwind::discard;

#[derive(Default)]
pub(crate) struct Batch {
    commit: Commit,
    /// For durable agents, each with its body.
    pub(super) mail: Vec<(Departure, Vec<u8>)>,
    /// Their numbers have yet to be given.
    dead_mail: Vec<DeadMail>,
    pub(super) sequels: Vec<Sequel>,
}

/// What happens in memory once the commit has been written.
pub(super) enum Sequel {
    /// A message for agents that are not durable.
    Deliver(Escrow, Option<Arc<Audience>>),
    /// A message that an intervention has stopped.
    Lose(Escrow, Error),
    /// A copy that went to the stored dead letters, as its mailbox was full.
    Report(AgentId, Header, &'static TypeInfo),
}

impl Batch {
    /// For the work of one agent.
    pub(crate) fn of(agent: &AgentId) -> Self {
        Self {
            commit: Commit { agent: Some(agent.clone()), changes: Vec::new() },
            ..Self::default()
        }
    }

    pub(crate) fn change(&mut self, change: Change) {
        self.commit.changes.push(change);
    }

    pub(crate) fn with(mut self, change: Change) -> Self {
        self.change(change);
        self
    }

    pub(super) fn bury(&mut self, letter: &Letter, reason: &Error) -> Result<()> {
        self.bury_body(letter.id.clone(), format::encode(letter)?, shorten(reason));
        Ok(())
    }

    pub(super) fn bury_body(&mut self, id: MessageId, body: Vec<u8>, reason: String) {
        self.dead_mail.push(DeadMail { number: 0, id, reason, body });
    }

    fn is_empty(&self) -> bool {
        self.commit.changes.is_empty() && self.mail.is_empty() && self.dead_mail.is_empty()
    }

    /// Drops a batch that will not be written. Its messages were never sent.
    pub(super) fn abandon(self) {
        self.sequels.into_iter().for_each(Sequel::abandon);
    }
}

impl Sequel {
    fn abandon(self) {
        if let Self::Deliver(mut escrow, _) | Self::Lose(mut escrow, _) = self {
            discard(escrow.parcel.take());
        }
    }

    pub(super) fn run(self, core: &Arc<Core>) {
        match self {
            Self::Deliver(mut escrow, audience) => {
                let refused = escrow.parcel.take().map(|it| core.deliver_volatile(it, audience));
                if let Some(Err(refusal)) = refused {
                    let Refusal { parcel, why } = *refusal;
                    core.lose(parcel, why.into());
                }
            }
            Self::Lose(mut escrow, reason) => {
                escrow.parcel.take().into_iter().for_each(|it| core.lose(it, reason.clone()));
            }
            Self::Report(recipient, header, message) => {
                let reason = Why::mailbox_full(&recipient, None).into();
                let loss = Loss { header, message, payload: None, reply: None };
                core.fail(loss, Some(&recipient), reason);
            }
        }
    }
}

impl Core {
    /// Writes the batch, and then runs its sequels. Dropping the future does not stop the write.
    pub(crate) async fn commit(self: &Arc<Self>, batch: Batch) -> Result<()> {
        let pledge = Pledge::default();
        let receipt = pledge.receipt();
        let sequels = self.queue_commit(batch, Some(pledge));
        let written = receipt.wait().await;
        match written {
            Ok(()) => sequels.into_iter().for_each(|sequel| sequel.run(self)),
            Err(_) => sequels.into_iter().for_each(Sequel::abandon),
        }
        written
    }

    /// Waits until all that has been queued so far is written.
    pub(in crate::kernel) async fn flush(&self) -> Result<()> {
        let (writer, pledge) = (&self.durability()?.writer, Pledge::default());
        let receipt = pledge.receipt();
        writer.push(&mut writer.lock(), Commit::default(), pledge);
        receipt.wait().await
    }

    /// Queues changes that have no sequel.
    pub(super) fn write_ahead(&self, batch: Batch) -> Receipt {
        let pledge = Pledge::default();
        let receipt = pledge.receipt();
        self.queue_commit(batch, Some(pledge));
        receipt
    }

    /// Queues the batch and posts its mail. Without a pledge, no sender waits to hear of a failure.
    pub(super) fn queue_commit(&self, batch: Batch, pledge: Option<Pledge>) -> Vec<Sequel> {
        let (is_watched, pledge) = (pledge.is_some(), pledge.unwrap_or_default());
        let is_empty = batch.is_empty();
        let Batch { mut commit, mut mail, dead_mail, sequels } = batch;
        let writer = match self.durability() {
            Ok(durability) if !is_empty => &durability.writer,
            other => {
                pledge.keep(if is_empty { Ok(()) } else { other.map(drop) });
                return sequels;
            }
        };
        if let Some(remote) = self.remote.as_ref().filter(|remote| remote.shares_store) {
            for (departure, _) in mail.drain(..) {
                if departure.reply.as_ref().is_none_or(Responder::begin) {
                    let packet = departure.open(remote, Some((pledge.receipt(), is_watched)));
                    commit.changes.push(Change::Relay(Box::new(packet)));
                }
            }
        }
        // Numbered and posted under one lock, so that each mailbox has the store's order.
        let mut queue = writer.lock();
        for (Departure { cell, letter, header, reply, .. }, body) in mail {
            let number = queue.next_number();
            let (recipient, id) = (cell.id.clone(), letter.id.clone());
            commit.changes.push(Change::AddMail(Mail { number, recipient, id, tries: 0, body }));
            reply.iter().for_each(Responder::set_stored);
            let stored = StoredMessage::new(number, letter, pledge.receipt(), is_watched);
            let _ =
                cell.post(Envelope { payload: Payload::new(stored), header, reply }, Limit::None);
        }
        for dead in dead_mail {
            let number = queue.next_number();
            commit.changes.push(Change::AddDeadMail(DeadMail { number, ..dead }));
        }
        writer.push(&mut queue, commit, pledge);
        sequels
    }
}
