//! The seam between a runtime and whatever keeps its agents across restarts.
//!
//! You need this module only to write a store of your own. A store keeps six kinds of record, and
//! applies groups of [`Change`]s to them. It never looks inside a `body`, which the runtime encodes
//! and versions. Times are microseconds since the Unix epoch, and all numbers fit an `i64`.
//!
//! A store that is written today keeps working:
//!
//! - The six records and the variants of [`Change`] never gain a field. New data goes in a `body`.
//! - A new kind of change is sent only to a program that asks for the feature that needs it.
//! - A new method of [`Store`] has a default, as has a new field of what a store gives back. So begin
//!   with `Recovered::default()`, and likewise for [`Pruned`] and [`Contents`].

mod bodies;
mod maintenance;
pub(crate) mod memory;
mod records;

use async_trait::async_trait;
pub use maintenance::{Cursor, Erasure, Listed, Maintenance, RecordSink};
pub use records::{
    Change, Commit, Contents, DeadMail, Mail, Note, Pruned, Record, Recovered, Reminder, State,
    StoredSubscription,
};

use crate::error::BoxError;
use crate::id::{AgentId, MessageId};

/// Keeps the state, mail, reminders and subscriptions of one runtime at a time.
///
/// The runtime calls [`recover`](Self::recover) first, and again if its opening failed or was given
/// up, even after this call succeeded. It calls [`close`](Self::close) last, also on a store that it
/// never recovered.
///
/// Calls of [`commit`](Self::commit) never overlap each other, but any other call may overlap them.
/// A read sees every commit that has returned. No method may block its thread, and the future of
/// any may be dropped.
///
/// An error that is an agentbus [`Error`](crate::Error) keeps its kind. Any other is a fault of the
/// store, after which a durable message is tried again.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Claims the store, and gives what was unfinished. It fails if another runtime holds it.
    async fn recover(&self) -> Result<Recovered, BoxError>;

    /// Applies the commits in order, each whole or not at all, and gives one result for each. It
    /// returns only when those that succeeded would survive a crash. An error promises that
    /// the commit has not been applied and never will be. If the next `recover` may yet find it, the
    /// error must be one that `may_have_run`, and a shared store must end the agent's term too.
    async fn commit(&self, commits: Vec<Commit>) -> Vec<Result<(), BoxError>>;

    /// The store's identity, which is part of the key of each effect. A store that is new takes
    /// `if_new`, and keeps it until a [`Change::SetIdentity`]. One that has had records without an
    /// identity has zero, as has one that keeps none.
    async fn identity(&self, _if_new: u128) -> Result<u128, BoxError> {
        Ok(0)
    }

    /// Up to `limit` of the agent's mail whose numbers are above `after`, the lowest first. It is
    /// called only for operators, and for an agent that has more mail than is kept in memory.
    async fn mail(&self, agent: &AgentId, after: u64, limit: usize) -> Result<Vec<Mail>, BoxError> {
        let all = self.contents().await?.mail.into_iter();
        Ok(all.filter(|it| it.recipient == *agent && it.number > after).take(limit).collect())
    }

    /// The agent's state, if it has any.
    async fn state(&self, agent: &AgentId) -> Result<Option<State>, BoxError>;

    /// As [`state`](Self::state), for a reader that will not change it. A shared store gives it to any runtime.
    async fn peek_state(&self, agent: &AgentId) -> Result<Option<State>, BoxError> {
        self.state(agent).await
    }

    /// The agents that have state, in any order.
    async fn agents(&self) -> Result<Vec<AgentId>, BoxError>;

    /// The agent's notes about one message, in any order. Those that have expired are among them
    /// until they are pruned.
    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>, BoxError>;

    /// Up to `limit` reminders, the earliest first.
    async fn reminders(&self, limit: usize) -> Result<Vec<Reminder>, BoxError>;

    /// Up to `limit` dead letters whose numbers are above `after`, the lowest first.
    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>, BoxError>;

    /// Removes the dead letters with the lowest numbers while there are more than `max_dead`, and
    /// notes that have expired by `now`, the earliest first. A note stays while any mail or dead
    /// letter has the id of its message or its holder. It may leave some for the next call.
    async fn prune(&self, now: u64, max_dead: usize) -> Result<Pruned, BoxError>;

    /// All records but the subscriptions, as of one instant.
    async fn contents(&self) -> Result<Contents, BoxError>;

    /// Without this, [operators](crate::ops) cannot list, back up or erase what the store has.
    fn maintenance(&self) -> Option<&dyn Maintenance> {
        None
    }

    /// Gives the store up, so that another runtime can claim it.
    async fn close(&self) -> Result<(), BoxError>;
}
