//! What a commit writes.

use agentbus::store::{DeadMail, Note, Reminder, State};

use crate::names::PartitionId;
use crate::wire::Envelope;

/// The changes of one agent's commit.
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
    /// The numbers of dead letters to remove.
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

/// A change to the reminders.
#[derive(Debug)]
pub enum ReminderChange {
    /// Adds one, unless there is one with its id.
    Add(Reminder),
    /// Removes the one with this id.
    Remove(String),
}
