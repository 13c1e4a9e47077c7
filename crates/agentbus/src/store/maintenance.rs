//! What operators need of a store, beyond what agents do.

use std::collections::HashSet;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::records::{Note, Record, Reminder};
use crate::error::{BoxError, Error, ErrorKind};
use crate::id::AgentId;

/// A place in a list, after which to go on. The default is the start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cursor(String);

impl Cursor {
    /// One that holds a key.
    pub fn new(key: &impl Serialize) -> Self {
        Self(serde_json::to_string(key).unwrap_or_default())
    }

    /// Its key, or the default one at the start. It fails if it is another list's.
    pub fn key<T: DeserializeOwned + Default>(&self) -> Result<T, Error> {
        let foreign = |_| Error::new(ErrorKind::InvalidOption, "the cursor is not from this list");
        if self.0.is_empty() {
            Ok(T::default())
        } else {
            serde_json::from_str(&self.0).map_err(foreign)
        }
    }
}

/// Up to so many of a list, each with the cursor that follows it. Fewer mean that there are no more.
pub type Listed<T> = Result<Vec<(T, Cursor)>, BoxError>;

/// How much of an agent to [erase](Maintenance::erase).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Erasure {
    /// Its notes. A runtime has the agent, and has removed the rest by commits.
    Notes,
    /// Its state and mail too. No runtime has its type.
    All,
}

/// Takes the records of an [export](Maintenance::export).
#[async_trait]
pub trait RecordSink: Send {
    /// It may take long. An error ends the export, which passes it on as it is.
    async fn put(&mut self, record: Record) -> Result<(), BoxError>;
}

/// Lists, copies and erases what a [`Store`](super::Store) has, on the same terms as that.
#[async_trait]
pub trait Maintenance: Send + Sync {
    /// The agents that have state and whose ids begin with `prefix`, which is empty or has a `/`. They are in the
    /// order of their ids, if the store can do that at a cost that follows the page.
    async fn list_agents(&self, prefix: &str, after: &Cursor, limit: usize) -> Listed<AgentId>;

    /// An agent's notes.
    async fn list_notes(&self, agent: &AgentId, after: &Cursor, limit: usize) -> Listed<Note>;

    /// All reminders, or those that have this agent among [theirs](Reminder::agents).
    async fn list_reminders(
        &self,
        agent: Option<&AgentId>,
        after: &Cursor,
        limit: usize,
    ) -> Listed<Reminder>;

    /// Gives all records but the identity, as of one instant, while commits go on. Each agent's mail is in order,
    /// as are the dead letters and the subscriptions.
    async fn export(&self, sink: &mut dyn RecordSink) -> Result<(), BoxError>;

    /// Whether it has no records but its identity and subscriptions. It fails if another runtime is using it.
    async fn is_empty(&self) -> Result<bool, BoxError>;

    /// The longest body that a record may have.
    fn max_body(&self) -> usize {
        usize::MAX
    }

    /// Adds records to a store that has been empty. Mail and dead letters have new, rising numbers, which a store
    /// may replace with its own.
    async fn import(&self, records: Vec<Record>) -> Result<(), BoxError>;

    /// Removes an agent's records. Its reminders and dead letters are removed by commits.
    async fn erase(&self, agent: &AgentId, erasure: Erasure) -> Result<(), BoxError>;

    /// Removes the notes whose [sender](Note::sender) is one of these. Those stay that never expire, or are about a
    /// message which their agent still has as mail.
    async fn erase_notes_from(&self, senders: &HashSet<AgentId>) -> Result<(), BoxError>;

    /// Overwrites what has been removed, wherever the store's files still have it.
    async fn scrub(&self) -> Result<(), BoxError> {
        Ok(())
    }
}
