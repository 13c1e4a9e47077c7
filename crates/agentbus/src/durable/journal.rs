//! What an agent has written down about one message, so as not to repeat it. It outlasts the
//! message's tries.

use std::sync::{Arc, OnceLock};

use ahash::HashMap;
use uuid::Uuid;

use super::batch::Batch;
use super::durability::Durability;
use super::format::{self, JournalEntry, NoteBody};
use super::writer::call_store;
use crate::commit::CommitFuture;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, quoted};
use crate::store::{Change, Note};
use crate::sync::Mutex;
use crate::wire::EncodedMessage;

/// The name of the entry which says that a message has been handled.
pub(super) const HANDLED: &str = "";

pub(super) struct Journal {
    pub(super) durability: Arc<Durability>,
    pub(super) agent: AgentId,
    pub(super) message: Arc<EncodedMessage>,
    fingerprint: OnceLock<Uuid>,
    entries: Mutex<HashMap<String, JournalEntry>>,
}

impl Journal {
    pub(super) fn new(
        durability: &Arc<Durability>,
        agent: &AgentId,
        message: &Arc<EncodedMessage>,
    ) -> Arc<Self> {
        let (durability, agent, message) = (durability.clone(), agent.clone(), message.clone());
        let (fingerprint, entries) = Default::default();
        Arc::new(Self { durability, agent, message, fingerprint, entries })
    }

    fn fingerprint(&self) -> Uuid {
        *self.fingerprint.get_or_init(|| format::fingerprint(&self.message))
    }

    /// Reads the entries. It fails with `Conflict` if they are about another message with this id.
    pub(super) async fn read(&self) -> Result<()> {
        let (store, id) = (&self.durability.writer.store, &self.message.id);
        for note in call_store("read", store.notes(&self.agent, id)).await? {
            // Waiting would not mend this, so it is no fault of the store.
            let body: NoteBody =
                format::decode(&note.body, format_args!("note about message {id}"))
                    .map_err(|error| Error::new(ErrorKind::Codec, error.to_string()))?;
            if body.input != self.fingerprint() {
                return Err(self.conflict("has been used for a different message"));
            }
            self.entries.lock().insert(note.name, body.fact);
        }
        Ok(())
    }

    pub(super) fn conflict(&self, what: &str) -> Error {
        let text = format!("the message id {} {what}", quoted(self.message.id.as_str()));
        Error::new(ErrorKind::Conflict, text)
    }

    pub(super) fn get(&self, name: &str) -> Option<JournalEntry> {
        self.entries.lock().get(name).cloned()
    }

    /// The change that stores an entry.
    pub(super) fn change(&self, name: &str, entry: JournalEntry) -> Result<Change> {
        Ok(Change::SetNote(Note {
            agent: self.agent.clone(),
            message: self.message.id.clone(),
            name: name.to_owned(),
            holder: self.message.holder.clone(),
            expires: self.durability.writer.clock.after(self.durability.idempotency_window),
            body: format::encode(&NoteBody { input: self.fingerprint(), fact: entry })?,
        }))
    }

    /// Queues an entry at once, and gives the wait for it.
    pub(super) fn write(&self, name: String, entry: JournalEntry) -> Result<CommitFuture> {
        let batch =
            self.durability.batch(Some(&self.agent)).with(self.change(&name, entry.clone())?);
        self.entries.lock().insert(name, entry);
        Ok(self.durability.write_ahead(batch))
    }

    /// Lets the requests and effects that failed be tried afresh, should the message come again.
    pub(super) fn forget_failures(&self, batch: &mut Batch) -> Result<()> {
        for (name, entry) in self.entries.lock().iter() {
            if let JournalEntry::Asked(request, Some(_)) = entry {
                batch.change(self.change(name, JournalEntry::Asked(*request, None))?);
            }
        }
        Ok(())
    }
}
