//! Keeps notes from writing a page of their index each.
//!
//! The notes of one commit are mostly about different agents, and so far apart in the index. They are
//! therefore appended to `new_notes`, whose index is in memory, and move to `notes` in sorted batches.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use agentbus::store::Note;
use agentbus::{AgentId, BoxError, MessageId};
use rusqlite::{Connection, params};

use crate::read;

/// Commits wait while this many are moved.
const BATCH: usize = 8192;

/// The index of `new_notes`. It may also list rows whose transaction has failed.
#[derive(Default)]
pub(crate) struct NewNotes {
    /// By the hash of their agent and message.
    rows: HashMap<u64, Vec<i64>>,
    len: usize,
    first_expiry: Option<u64>,
}

impl NewNotes {
    pub(crate) fn load(connection: &Connection) -> Result<Self, BoxError> {
        let mut index = Self::default();
        let mut statement = connection.prepare("SELECT *, rowid FROM new_notes")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            index.list(&read::note(row)?, row.get("rowid")?);
        }
        Ok(index)
    }

    fn key(&self, agent: &AgentId, message: &MessageId) -> u64 {
        self.rows.hasher().hash_one((agent.as_str(), message.as_str()))
    }

    fn list(&mut self, note: &Note, row: i64) {
        self.rows.entry(self.key(&note.agent, &note.message)).or_default().push(row);
        self.len += 1;
        self.first_expiry = Some(self.first_expiry.map_or(note.expires, |it| it.min(note.expires)));
    }

    pub(crate) fn add(&mut self, connection: &Connection, note: &Note) -> Result<(), BoxError> {
        let Note { agent, message, name, holder, expires, body } = note;
        let holder = holder.as_ref().map(MessageId::as_str);
        let mut insert =
            connection.prepare_cached("INSERT INTO new_notes VALUES (?, ?, ?, ?, ?, ?)")?;
        let row = insert.insert(params![
            agent.as_str(),
            message.as_str(),
            name,
            holder,
            expires,
            body
        ])?;
        self.list(note, row);
        Ok(())
    }

    /// The notes about a message, from both tables.
    pub(crate) fn read(
        &self,
        connection: &Connection,
        agent: &AgentId,
        message: &MessageId,
    ) -> Result<Vec<Note>, BoxError> {
        let mut notes = read::notes(connection, agent, message)?;
        let Some(mut rows) = self.rows.get(&self.key(agent, message)).cloned() else {
            return Ok(notes);
        };
        rows.sort_unstable();
        for row in rows {
            let query = "SELECT * FROM new_notes WHERE rowid = ? AND agent = ? AND message = ?";
            notes.extend(read::all(
                connection,
                query,
                (row, agent.as_str(), message.as_str()),
                read::note,
            )?);
        }
        let latest = BTreeMap::from_iter(notes.into_iter().map(|note| (note.name.clone(), note)));
        Ok(latest.into_values().collect())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len >= BATCH
    }

    pub(crate) fn has_expired(&self, now: u64) -> bool {
        self.first_expiry.is_some_and(|expiry| expiry <= now)
    }

    /// Moves them all to `notes`.
    pub(crate) fn merge(&mut self, connection: &mut Connection) -> Result<(), BoxError> {
        if self.len > 0 {
            let transaction = connection.transaction()?;
            transaction.execute_batch(
                "INSERT OR REPLACE INTO notes SELECT * FROM new_notes ORDER BY agent, message, name, rowid;
                 DELETE FROM new_notes;",
            )?;
            transaction.commit()?;
            *self = Self::default();
        }
        Ok(())
    }
}
