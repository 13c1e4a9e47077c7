//! What an agent has written down about one message, so as not to repeat it. It outlasts the
//! message's tries.

use std::sync::{Arc, OnceLock};

use ahash::HashMap;
use uuid::Uuid;

use super::batch::Batch;
use super::durability::Durability;
use super::format::{self, JournalEntry, NoteBody, Subject};
use super::writer::call_store;
use crate::commit::CommitFuture;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::{AgentId, MessageId, quoted};
use crate::scheduler::TaskKind;
use crate::store::{Change, Note};
use crate::sync::Mutex;
use crate::wire::{EncodedMessage, EncodedPayload};

/// The name of the entry which says that a message has been handled.
pub(super) const HANDLED: &str = "";
/// The name of the entry that holds a [`LARGE`] message, which would leave a reply less room in a note.
pub(crate) const MESSAGE: &str = "message";
const LARGE: usize = 16 << 10;

pub(super) struct Journal {
    pub(super) durability: Arc<Durability>,
    pub(super) agent: AgentId,
    pub(super) message: Arc<EncodedMessage>,
    /// That of the first message with this id, which may have been encoded otherwise.
    digest: OnceLock<Uuid>,
    entries: Mutex<HashMap<String, JournalEntry>>,
}

/// An agent's notes about a message, with their bodies.
pub(super) async fn read_notes(
    durability: &Durability,
    agent: &AgentId,
    id: &MessageId,
) -> Result<Vec<(Note, NoteBody)>> {
    let notes = call_store("read", durability.writer.store.notes(agent, id)).await?;
    let decode = |note: Note| {
        // Waiting would not mend this, so it is no fault of the store.
        let body = format::decode(&note.body, format_args!("note about message {id}"));
        Ok((note, body.map_err(|error| Error::new(ErrorKind::Codec, error.to_string()))?))
    };
    notes.into_iter().map(decode).collect()
}

impl Journal {
    pub(super) fn new(
        durability: &Arc<Durability>,
        agent: &AgentId,
        message: &Arc<EncodedMessage>,
    ) -> Arc<Self> {
        let (durability, agent, message) = (durability.clone(), agent.clone(), message.clone());
        let (digest, entries) = Default::default();
        Arc::new(Self { durability, agent, message, digest, entries })
    }

    /// Reads the entries. It fails with `Conflict` if they are about another message with this id.
    pub(super) async fn read(&self) -> Result<()> {
        let (durability, message) = (&self.durability, &*self.message);
        self.flush().await?;
        let notes = read_notes(durability, &self.agent, &message.id).await?;
        let first = notes.iter().find_map(|(_, body)| match &body.fact {
            JournalEntry::About(subject) => Some((body.input, subject.message.as_ref()?)),
            _ => None,
        });
        if let Some((digest, first)) = first
            && self.is_same(first, &message.payload())
        {
            let _ = self.digest.set(digest);
        }
        let mut entries = HashMap::default();
        for (note, NoteBody { input, fact }) in notes {
            let (is_same, entry) = match fact {
                JournalEntry::About(subject) => {
                    let is_same_identity = match (&subject.identity, message.identity()) {
                        (Some(theirs), Some(ours)) => theirs.is_same(ours),
                        (theirs, ours) => theirs.is_none() && ours.is_none(),
                    };
                    if !is_same_identity {
                        return Err(self.conflict("has been used under another identity"));
                    }
                    (input == self.digest(), subject.entry)
                }
                entry => (input == format::fingerprint(message), entry),
            };
            if !is_same {
                return Err(self.conflict("has been used for a different message"));
            }
            entries.insert(note.name, entry);
        }
        *self.entries.lock() = entries;
        Ok(())
    }

    fn digest(&self) -> Uuid {
        *self.digest.get_or_init(|| format::digest(&self.message))
    }

    /// Whether the two are equal as today's type.
    pub(super) fn is_same(&self, before: &EncodedPayload, now: &EncodedPayload) -> bool {
        let coder = self.durability.router.coders.by_name(&now.wire_name);
        before == now || coder.is_some_and(|coder| coder.is_same(before, now))
    }

    pub(super) fn conflict(&self, what: &str) -> Error {
        let text = format!("the message id {} {what}", quoted(self.message.id.as_str()));
        Error::new(ErrorKind::Conflict, text)
    }

    pub(super) fn get(&self, name: &str) -> Option<JournalEntry> {
        self.entries.lock().get(name).cloned()
    }

    /// The change which stores that the message has been handled.
    pub(super) fn finish(&self, entry: JournalEntry) -> Result<Change> {
        self.change_with(HANDLED, entry, true)
    }

    fn change_with(&self, name: &str, entry: JournalEntry, has_message: bool) -> Result<Change> {
        let is_apart = has_message && self.message.body.content.parts().1.len() > LARGE;
        if is_apart {
            let change = self.note(MESSAGE, JournalEntry::Handled(None), true)?;
            self.durability.write_ahead(self.durability.batch(Some(&self.agent)).with(change));
        }
        self.note(name, entry, has_message && !is_apart)
    }

    fn note(&self, name: &str, entry: JournalEntry, has_message: bool) -> Result<Change> {
        let expires = match entry {
            JournalEntry::Deferred => Note::NEVER,
            _ => self.durability.expiry(),
        };
        let (identity, sender) = (self.message.identity().cloned(), self.message.sender.clone());
        let message = has_message.then(|| self.message.payload());
        let subject = Subject { entry, identity, message, sender };
        let body = NoteBody { input: self.digest(), fact: JournalEntry::About(Box::new(subject)) };
        Ok(Change::SetNote(Note {
            agent: self.agent.clone(),
            message: self.message.id.clone(),
            name: name.to_owned(),
            holder: self.message.holder.clone(),
            expires,
            body: format::encode(&body)?,
        }))
    }

    /// Queues an entry at once, and gives the wait for it.
    pub(super) fn write(&self, name: String, entry: JournalEntry) -> Result<CommitFuture> {
        let change = self.replace(name, entry)?;
        Ok(self.durability.write_ahead(self.durability.batch(Some(&self.agent)).with(change)))
    }

    /// Writes the result of an effect. If that fails, it is kept and written later, so that the effect
    /// does not run again in this process.
    pub(super) async fn write_result(&self, name: String, result: JournalEntry) -> Result<()> {
        let (durability, agent) = (&self.durability, &self.agent);
        let change = self.replace(name, result)?;
        let written = durability.commit(durability.batch(Some(agent)).with(change.clone())).await;
        written.inspect_err(|_| self.keep_writing(change))
    }

    fn key(&self) -> (AgentId, MessageId) {
        (self.agent.clone(), self.message.id.clone())
    }

    fn keep_writing(&self, change: Change) {
        self.durability.unwritten.add(self.key(), change.clone());
        let journal = Self::new(&self.durability, &self.agent, &self.message);
        // If the runtime has closed, the effect runs again with the same key.
        let _ = self.durability.router.scheduler.spawn(TaskKind::Housekeeping, async move {
            for failures in 1.. {
                host::sleep(Durability::wait_after(failures)).await;
                match journal.flush().await {
                    Err(fault) if fault.kind() != ErrorKind::WorkerLost => {}
                    _ => break,
                }
            }
            journal.durability.unwritten.remove(&journal.key(), &[change]);
        });
    }

    /// Writes the results that the store has refused before, if there are any.
    async fn flush(&self) -> Result<()> {
        let (durability, key) = (&self.durability, self.key());
        let Some(changes) = durability.unwritten.get(&key) else { return Ok(()) };
        let batch = changes.iter().cloned().fold(durability.batch(Some(&self.agent)), Batch::with);
        durability.commit(batch).await.map(|()| durability.unwritten.remove(&key, &changes))
    }

    fn replace(&self, name: String, entry: JournalEntry) -> Result<Change> {
        // An entry that is replaced may have been the one that had the message.
        let has_message = {
            let entries = self.entries.lock();
            entries.is_empty() || entries.contains_key(&name)
        };
        let change = self.change_with(&name, entry.clone(), has_message)?;
        self.entries.lock().insert(name, entry);
        Ok(change)
    }

    /// Lets the requests and effects that failed be tried afresh.
    pub(super) fn forget_failures(&self, batch: &mut Batch) -> Result<()> {
        let afresh = |(name, entry): (&String, &JournalEntry)| match entry {
            JournalEntry::Asked(key, Some(_)) => {
                Some((name.clone(), JournalEntry::Asked(*key, None)))
            }
            JournalEntry::Requested(to, request, Some(_)) => {
                Some((name.clone(), JournalEntry::Requested(to.clone(), request.clone(), None)))
            }
            _ => None,
        };
        let failed = Vec::from_iter(self.entries.lock().iter().filter_map(afresh));
        for (name, entry) in failed {
            batch.change(self.replace(name, entry)?);
        }
        Ok(())
    }
}
