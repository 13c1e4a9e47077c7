//! What a store keeps, and how that changes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::id::{AgentId, MessageId};
use crate::packet::Packet;

/// An agent's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// The [`state_version`](crate::Registration::state_version) of its type when it was saved.
    pub version: u32,
    /// The state itself.
    pub json: Arc<str>,
}

/// A message that a durable agent has accepted and not yet finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mail {
    /// Its key. Numbers rise in the order of acceptance.
    pub number: u64,
    /// Whose it is.
    pub recipient: AgentId,
    /// Its id, which other mail may have too.
    pub id: MessageId,
    /// How often its handler is known to have begun.
    pub tries: u32,
    /// The rest.
    pub body: Vec<u8>,
}

/// A message that was given up on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadMail {
    /// Its key, from the same series as the numbers of mail.
    pub number: u64,
    /// Its id.
    pub id: MessageId,
    /// Why, for people to read.
    pub reason: String,
    /// The rest.
    pub body: Vec<u8>,
}

/// Something that an agent has done about a message, and must not do again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    /// The first part of its key.
    pub agent: AgentId,
    /// The second part of its key.
    pub message: MessageId,
    /// The third part of its key.
    pub name: String,
    /// The message whose handler sent this one, and may send it again.
    pub holder: Option<MessageId>,
    /// When it may be [pruned](super::Store::prune).
    pub expires: u64,
    /// The rest.
    pub body: Vec<u8>,
}

impl Note {
    /// The `expires` of a note that stays until it is replaced.
    pub const NEVER: u64 = i64::MAX as u64;
}

/// A message that is to be sent later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reminder {
    /// Its key.
    pub id: String,
    /// When to send it.
    pub due: u64,
    /// The rest.
    pub body: Vec<u8>,
}

/// A subscription that was added at run time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSubscription {
    /// Its key.
    pub id: String,
    /// The rest.
    pub body: Vec<u8>,
}

/// Any one record. Archives hold these as bincode, so a new variant goes last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Record {
    /// The store's [identity](super::Store::identity).
    Identity(u128),
    /// A subscription.
    Subscription(StoredSubscription),
    /// An agent's state.
    State(AgentId, State),
    /// A note.
    Note(Note),
    /// Unfinished mail.
    Mail(Mail),
    /// A reminder.
    Reminder(Reminder),
    /// A dead letter.
    DeadMail(DeadMail),
}

/// The change that adds it.
impl From<Record> for Change {
    fn from(record: Record) -> Self {
        match record {
            Record::Identity(identity) => Self::SetIdentity(identity),
            Record::Subscription(it) => Self::AddSubscription(it),
            Record::State(agent, state) => Self::SetState(agent, state),
            Record::Note(note) => Self::SetNote(note),
            Record::Mail(mail) => Self::AddMail(mail),
            Record::Reminder(reminder) => Self::AddReminder(reminder),
            Record::DeadMail(letter) => Self::AddDeadMail(letter),
        }
    }
}

/// One change to a store. It is no error to remove or edit a record that is not there.
///
/// A store must fail a commit that has a change which it does not know.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Change {
    /// Adds or replaces an agent's state.
    SetState(AgentId, State),
    /// Removes an agent's state.
    RemoveState(AgentId),
    /// Adds mail. It fails if the number is taken.
    AddMail(Mail),
    /// Sets the `tries` of the mail with this number.
    SetTries(u64, u32),
    /// Removes the mail with this number.
    RemoveMail(u64),
    /// Adds a dead letter. It fails if the number is taken.
    AddDeadMail(DeadMail),
    /// Removes the dead letter with this number.
    RemoveDeadMail(u64),
    /// Adds or replaces a note.
    SetNote(Note),
    /// Adds a reminder, unless there is one with its id.
    AddReminder(Reminder),
    /// Postpones or removes a reminder that is being sent, unless it has been set anew meanwhile.
    AdvanceReminder {
        /// Its key.
        id: String,
        /// Its `due`. If that is another by now, nothing changes.
        due: u64,
        /// Its new `due`. Without one, it is removed.
        next: Option<u64>,
    },
    /// Removes the reminder with this id.
    RemoveReminder(String),
    /// Adds a subscription after all others, in place of any with its id.
    AddSubscription(StoredSubscription),
    /// Removes the subscription with this id.
    RemoveSubscription(String),
    /// Adds mail for whichever runtime has its recipient. Only the store of a
    /// [cluster](crate::transport::cluster::Cluster::store) is given this, in place of `AddMail`.
    Relay(Box<Packet>),
    /// Replaces the store's [identity](super::Store::identity), when a snapshot has another.
    SetIdentity(u128),
}

/// Changes that take effect together or not at all.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Commit {
    /// The agent whose work this is, if it is an agent's. No other agent's state or notes change,
    /// so a store without transactions can write it all to that agent's record.
    pub agent: Option<AgentId>,
    /// The changes, in order.
    pub changes: Vec<Change>,
}

impl Commit {
    /// For tests of a store.
    pub fn new(agent: Option<AgentId>, changes: Vec<Change>) -> Self {
        Self { agent, changes }
    }
}

/// What a runtime needs in memory before it can use a store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovered {
    /// All mail, the lowest number first, but for what `more_mail` stands for.
    pub mail: Vec<Mail>,
    /// The agents whose later mail has been left out to save memory, each with how much.
    pub more_mail: Vec<(AgentId, usize)>,
    /// The highest number of any mail, or that a dead letter has ever had, or zero.
    pub last_number: u64,
    /// All subscriptions, in the order in which they were added.
    pub subscriptions: Vec<StoredSubscription>,
}

/// What came of one [`prune`](super::Store::prune).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// How many dead letters it removed.
    pub dead_mail: usize,
    /// Whether another call may find more.
    pub more: bool,
}

/// A store's records, each list in the order of its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contents {
    /// All states.
    pub states: Vec<(AgentId, State)>,
    /// All mail.
    pub mail: Vec<Mail>,
    /// All dead letters.
    pub dead_mail: Vec<DeadMail>,
    /// All notes.
    pub notes: Vec<Note>,
    /// All reminders.
    pub reminders: Vec<Reminder>,
}
