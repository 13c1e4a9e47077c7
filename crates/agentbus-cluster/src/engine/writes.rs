//! What a commit writes.

use std::any::Any;
use std::sync::Arc;

use agentbus::store::{DeadMail, Mail, Note, Reminder, State};
use agentbus::{AgentId, Result};

use crate::names::PartitionId;
use crate::wire::Envelope;

/// Changes that take effect together or not at all.
#[derive(Debug)]
pub struct Commit {
    /// The agent whose work it is, and the store of its partition.
    pub(crate) owner: Option<(AgentId, Arc<dyn Any + Send + Sync>)>,
    /// Without an owner, there are only outputs.
    pub writes: Writes,
}

impl Commit {
    /// The agent whose work it is, with what [`Storage::open`](super::Storage::open) has given for its partition.
    pub fn owner<P: Any + Send + Sync>(&self) -> Option<(AgentId, Arc<P>)> {
        let (agent, store) = self.owner.clone()?;
        Some((agent, store.downcast().ok()?))
    }
}

/// The changes of one commit.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Writes {
    /// If present, the new state, or that there is none any more.
    pub state: Option<Option<State>>,
    /// The number of some of its mail, and how often that has been tried.
    pub tries: Option<(u64, u32)>,
    /// The mail that it is done with.
    pub finished: Option<Finished>,
    /// Its notes.
    pub notes: Vec<Note>,
    /// The rest.
    pub outputs: Outputs,
}

/// Mail that its agent is done with.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// Its number.
    pub number: u64,
    /// The lowest number of the agent's other mail, as far as that has been fed.
    pub first_unfinished: Option<u64>,
}

/// The changes that belong to no agent. Each list is in order.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outputs {
    /// New mail.
    pub mail: Vec<NewMail>,
    /// These take effect only once the mail is safe.
    pub reminders: Vec<ReminderChange>,
    /// New dead letters, which the engine numbers. If mail is finished too, the first is that mail.
    pub dead_mail: Vec<DeadMail>,
    /// The numbers of dead letters to remove. If one has [gone](crate::error::no_dead_letter), the commit fails.
    pub revived: Vec<u64>,
}

/// Mail that is to be stored.
#[derive(Debug)]
#[non_exhaustive]
pub struct NewMail {
    /// That of its recipient.
    pub partition: PartitionId,
    /// It is stored [encoded](crate::wire::encode).
    pub envelope: Envelope,
}

impl NewMail {
    /// For mail from an archive.
    pub fn of(mail: &Mail, partitions: u16) -> Result<Self> {
        Ok(Self {
            partition: PartitionId::of(&mail.recipient, partitions),
            envelope: Envelope::of_mail(mail)?,
        })
    }
}

/// A change to the reminders.
#[derive(Debug)]
pub enum ReminderChange {
    /// Adds one, unless there is one with its id.
    Add(Reminder),
    /// Removes the one with this id.
    Remove(String),
    /// As [`AdvanceReminder`](agentbus::store::Change::AdvanceReminder).
    Advance {
        /// Its key.
        id: String,
        /// Nothing changes unless it is due at this time.
        due: u64,
        /// Without a new time, it is removed.
        next: Option<u64>,
    },
}
