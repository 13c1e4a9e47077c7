//! The mail, state, notes, reminders and dead letters of a cluster.

use std::any::Any;
use std::sync::Arc;

use agentbus::store::{self, DeadMail, Maintenance, Note, Reminder, State};
use agentbus::{AgentId, Error, MessageId, Result, async_trait};
use bytes::Bytes;

use super::feed::Feed;
use super::grant::Grant;
use super::writes::Commit;
use crate::names::PartitionId;

/// Stored mail.
#[derive(Clone, Debug)]
pub struct Mail {
    /// What its feed gives later has a higher one. It need not be the one that its commit gave.
    pub number: u64,
    /// An encoded [`Envelope`](crate::wire::Envelope).
    pub body: Bytes,
}

/// What any worker may read and write. Methods that [`Store`](agentbus::store::Store) has too mean the same.
///
/// As [`Maintenance`], it has no subscriptions, and need not know whether other workers are using it.
#[async_trait]
pub trait Storage: Maintenance {
    /// The agents of the partition that this worker has been granted.
    fn open(self: Arc<Self>, grant: Arc<Grant>) -> Arc<dyn PartitionStore>;

    /// Writes each whole or not at all, and gives the numbers of its new mail. Those that share an owner, a
    /// reminder, or a sender and a recipient take effect in their order. If one is left in doubt, its grant ends.
    /// Calls do not overlap.
    async fn commit(&self, group: Vec<Commit>) -> Vec<Result<Vec<u64>>>;

    /// Whether the mail that a commit has given this number may be unfinished.
    async fn has_mail(&self, partition: &PartitionId, number: u64) -> Result<bool>;

    /// Says when reminders of the [partition](crate::reminder_partition) with this number fall due. It may leave
    /// out any but the earliest.
    fn due_times(self: Arc<Self>, partition: u16) -> Box<dyn Feed<u64>>;

    /// Up to `limit` reminders, the earliest first, of partitions whose due times are being followed.
    async fn reminders(&self, partitions: &[u16], limit: usize) -> Result<Vec<Reminder>>;

    /// The agent's state as it was last committed, by any worker.
    async fn state(&self, partition: &PartitionId, agent: &AgentId) -> Result<Option<State>>;

    /// A page of the agent's unfinished mail, with the numbers that its commits gave.
    async fn mail(&self, agent: &AgentId, after: u64, limit: usize) -> Result<Vec<store::Mail>>;

    /// Whether an export needs all workers to stop writing. It must then fail with `Conflict` if any has not.
    fn exports_in_a_pause(&self) -> bool {
        false
    }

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
pub trait PartitionStore: Any + Send + Sync {
    /// Follows the mail. This is called once, and an error ends the grant.
    fn mail(self: Arc<Self>) -> Box<dyn Feed<Mail>>;

    /// Reads mail again that the feed has given.
    async fn read_mail(&self, number: u64) -> Result<Option<Mail>>;

    /// Once the feed has given this number, it has given all mail that is stored now. If it cannot tell yet, it
    /// gives `u64::MAX`.
    async fn last_mail(&self) -> Result<u64>;

    /// The tries that have been committed for mail that the feed has given, or nothing if it has been finished.
    async fn tries(&self, agent: &AgentId, number: u64) -> Result<Option<u32>>;

    /// The agent's state, if it has any.
    async fn state(&self, agent: &AgentId) -> Result<Option<State>>;

    /// Keeps mail that cannot be read as a dead letter.
    async fn set_aside(&self, mail: &Mail, reason: &Error) -> Result<()>;

    /// Says that mail is finished, set aside or gone.
    fn forget_mail(&self, number: u64);

    /// Is called at each heartbeat, and a last time before an orderly hand-over. `has_mail` says which agents have
    /// unfinished mail.
    async fn tidy(
        &self,
        is_last: bool,
        has_mail: &(dyn for<'a> Fn(&'a AgentId) -> bool + Sync),
    ) -> Result<()>;
}
