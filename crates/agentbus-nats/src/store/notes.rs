//! What agents have done about a message. All notes about one message share a subject.

use std::collections::{HashMap, HashSet};

use agentbus::store::Note;
use agentbus::{AgentId, MessageId, Result};
use agentbus_cluster::hash;
use agentbus_cluster::wire::{self, Envelope};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::dead;
use crate::names::Stream;
use crate::server::{Jet, StreamMessage, Tail};

/// How many expired notes one pruning can carry forward.
const MAX_CARRIED: usize = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredNote {
    /// That of its writer. Of two with one name, the later owner's counts.
    epoch: u64,
    agent: AgentId,
    message: MessageId,
    name: String,
    holder: Option<MessageId>,
    expires: u64,
    body: Bytes,
}

impl StoredNote {
    pub(super) fn new(
        Note { agent, message, name, holder, expires, body }: Note,
        epoch: u64,
    ) -> Self {
        Self { epoch, agent, message, name, holder, expires, body: body.into() }
    }

    pub(super) fn of(entry: &StreamMessage) -> Result<Self> {
        wire::decode(&entry.body, "a stored note")
    }

    /// Of two with one name, the greater counts. A note that never expires stands until any other replaces it.
    fn rank(&self) -> (bool, u64, u64) {
        (self.expires != Note::NEVER, self.epoch, self.expires)
    }
}

impl From<StoredNote> for Note {
    fn from(StoredNote { agent, message, name, holder, expires, body, .. }: StoredNote) -> Self {
        Self { agent, message, name, holder, expires, body: body.into() }
    }
}

fn subject(jet: &Jet, agent: &AgentId, message: &MessageId) -> String {
    jet.subject(Stream::Notes, hash(&[agent.as_str(), message.as_str()]))
}

pub(super) async fn write(jet: &Jet, note: &StoredNote) -> Result<()> {
    let subject = subject(jet, &note.agent, &note.message);
    jet.append(&subject, None, wire::encode(note)?).await.map(drop)
}

pub(super) async fn read(jet: &Jet, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>> {
    let subject = subject(jet, agent, message);
    // Most messages have none, and the server finds that out soonest this way.
    if jet.last(Stream::Notes, &subject).await?.is_none() {
        return Ok(Vec::new());
    }
    let (mut all, mut position) = (Vec::new(), 0);
    while let Some(entry) = jet.after(Stream::Notes, &subject, position).await? {
        position = entry.sequence;
        all.push(StoredNote::of(&entry)?);
    }
    all.sort_by_key(StoredNote::rank);
    let latest: HashMap<_, _> = all.into_iter().map(|note| (note.name.clone(), note)).collect();
    Ok(latest.into_values().map(Note::from).collect())
}

/// Whether it is the note of its name that counts.
pub(super) async fn counts(jet: &Jet, note: &Note) -> Result<bool> {
    Ok(read(jet, &note.agent, &note.message).await?.contains(note))
}

/// Removes the oldest notes while they have expired. Those that unfinished mail or a dead letter
/// may need are first written again, at the end.
pub(super) async fn prune(jet: &Jet, now: u64) -> Result<()> {
    let all = jet.subject(Stream::Notes, ">");
    let oldest = jet.after(Stream::Notes, &all, 0).await?;
    let is_fresh = |note: &StoredNote| note.expires > now && note.expires != Note::NEVER;
    if oldest.is_none_or(|oldest| StoredNote::of(&oldest).is_ok_and(|it| is_fresh(&it))) {
        return Ok(());
    }
    let unfinished = unfinished(jet).await?;
    let (mut carried, mut last, mut has_expired) = (Vec::new(), (0, 0), false);
    let mut tail = Tail::new(jet, Stream::Notes, all.clone());
    while carried.len() < MAX_CARRIED
        && let Some(entry) = tail.next().await?
    {
        let is_needed = match StoredNote::of(&entry) {
            Ok(note) if is_fresh(&note) => break,
            Ok(note) if note.expires == Note::NEVER => true,
            Ok(note) => note.holder.iter().chain([&note.message]).any(|id| unfinished.contains(id)),
            // A later release may be able to read it.
            Err(_) => true,
        };
        (last, has_expired) = ((entry.sequence, entry.time), has_expired || !is_needed);
        carried.extend(is_needed.then_some(entry.sequence));
    }
    if !has_expired && carried.len() < MAX_CARRIED {
        return Ok(());
    }
    for sequence in carried {
        let Some(entry) = jet.get(Stream::Notes, sequence).await? else { continue };
        if let Ok(note @ StoredNote { expires: Note::NEVER, .. }) = StoredNote::of(&entry) {
            let current = read(jet, &note.agent, &note.message).await?;
            if current.iter().any(|it| it.name == note.name && it.expires != Note::NEVER) {
                continue;
            }
        }
        jet.append(&entry.subject, None, entry.body).await?;
    }
    jet.trim(Stream::Notes, None, last.0, |it| it.time == last.1).await.map(drop)
}

/// Mail comes first, as it becomes a dead letter before it goes.
async fn unfinished(jet: &Jet) -> Result<HashSet<MessageId>> {
    let mut ids = HashSet::new();
    for stream in [Stream::Mail, Stream::Dead] {
        let id_of = |entry: StreamMessage| match stream {
            Stream::Mail => {
                wire::decode::<Envelope>(&entry.body, "mail").map(|mail| mail.message_id())
            }
            _ => dead::decode(entry).map(|dead| dead.id),
        };
        // Not by a consumer, which 2.9 would move past live mail whenever a partition is trimmed.
        let (all, mut position) = (jet.subject(stream, ">"), 0);
        let end = jet.end(stream, &all).await?;
        while position < end
            && let Some(entry) = jet.after(stream, &all, position).await?
        {
            position = entry.sequence;
            ids.extend(id_of(entry));
        }
    }
    Ok(ids)
}
