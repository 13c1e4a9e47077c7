//! The mail, state, notes, reminders and dead letters of a cluster.

use std::sync::Arc;

use agentbus::store::{DeadMail, Note, Reminder, State};
use agentbus::{AgentId, Error, MessageId, Result, async_trait};
use bytes::Bytes;

use super::feed::Feed;
use super::grant::Grant;
use super::writes::{Outputs, Writes};

/// Stored mail.
#[derive(Clone, Debug)]
pub struct Mail {
    /// Later mail of its partition has a higher one.
    pub number: u64,
    /// An encoded [`Envelope`](crate::wire::Envelope).
    pub body: Bytes,
}

/// What is stored under a reminder's id.
#[derive(Clone, Debug)]
pub struct ReminderEntry {
    /// Any name that stands for the id.
    pub key: String,
    /// A later change of the key has a higher one.
    pub revision: u64,
    /// It is absent if the reminder has gone.
    pub reminder: Option<Reminder>,
}

/// What any worker may read and write. Methods that [`Store`](agentbus::store::Store) has too mean the same.
#[async_trait]
pub trait Storage: Send + Sync {
    /// The agents of the partition that this worker has been granted.
    fn open(self: Arc<Self>, grant: Arc<Grant>) -> Arc<dyn PartitionStore>;

    /// Writes all or nothing, and gives the numbers of the mail. Where room is short, it refuses what `is_new`
    /// work, so that what has been accepted can finish. No two calls with new mail for one agent overlap.
    async fn write(&self, outputs: Outputs, is_new: bool) -> Result<Vec<u64>>;

    /// Whether the mail with this number may be unfinished.
    async fn has_mail(&self, number: u64) -> Result<bool>;

    /// Follows the reminders of the [partition](crate::reminder_partition) with this number.
    fn reminders(self: Arc<Self>, partition: u16) -> Box<dyn Feed<ReminderEntry>>;

    /// Applies an [`AdvanceReminder`](agentbus::store::Change::AdvanceReminder), and gives the result.
    async fn advance_reminder(
        &self,
        id: &str,
        due: u64,
        next: Option<u64>,
    ) -> Result<ReminderEntry>;

    /// The store's identity.
    async fn identity(&self, if_new: u128) -> Result<u128>;

    /// The agents that have state, and perhaps some that had.
    async fn agents(&self) -> Result<Vec<AgentId>>;

    /// The agent's notes about one message.
    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>>;

    /// A page of the dead letters.
    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>>;

    /// Removes all but the newest `count` dead letters, and says how many went.
    async fn keep_dead_mail(&self, count: usize) -> Result<usize>;

    /// Each worker calls this once in each lease. One of them `is_leader`, though for a time two or none may be,
    /// and removes the notes that have expired.
    async fn tidy(&self, is_leader: bool) -> Result<()>;
}

/// One partition, for as long as one [`Grant`] lasts. Once a later grant has read an agent, this can commit
/// nothing more for it.
#[async_trait]
pub trait PartitionStore: Send + Sync {
    /// Follows the mail. This is called once, and an error ends the grant.
    fn mail(self: Arc<Self>) -> Box<dyn Feed<Mail>>;

    /// Reads mail again that the feed has given.
    async fn read_mail(&self, number: u64) -> Result<Option<Mail>>;

    /// The number of the last mail, or zero.
    async fn last_mail(&self) -> Result<u64>;

    /// The tries that have been committed for mail that the feed has given, or nothing if it has been finished.
    async fn tries(&self, agent: &AgentId, number: u64) -> Result<Option<u32>>;

    /// The agent's state, if it has any.
    async fn state(&self, agent: &AgentId) -> Result<Option<State>>;

    /// Writes all or nothing, and gives the numbers of the new mail. If that is left in doubt, it ends the grant.
    async fn commit(&self, agent: &AgentId, writes: Writes) -> Result<Vec<u64>>;

    /// Keeps mail that cannot be read as a dead letter.
    async fn set_aside(&self, mail: &Mail, reason: &Error) -> Result<()>;

    /// Says that mail is finished, set aside or gone.
    fn forget_mail(&self, number: u64);

    /// Is called at each beat, and a last time before an orderly hand-over. `has_mail` says which agents have
    /// unfinished mail.
    async fn tidy(
        &self,
        is_last: bool,
        has_mail: &(dyn for<'a> Fn(&'a AgentId) -> bool + Sync),
    ) -> Result<()>;
}
