//! What agents have done about a message. All notes about one message share a subject.

use std::collections::{HashMap, HashSet};

use agentbus::store::Note;
use agentbus::{AgentId, MessageId, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::dead;
use crate::names::{Stream, token};
use crate::post::SPARE;
use crate::server::{Entry, Tail};
use crate::site::Site;
use crate::wire::{self, Envelope};

/// How many expired notes one pruning can carry forward.
const MOST_CARRIED: usize = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredNote {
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
    pub(crate) fn new(
        site: &Site,
        Note { agent, message, name, holder, expires, body }: Note,
        epoch: u64,
    ) -> Result<Self> {
        site.jet.check_size("the reply or the effect's result", &body, SPARE)?;
        Ok(Self { epoch, agent, message, name, holder, expires, body: body.into() })
    }

    fn of(entry: &Entry) -> Result<Self> {
        wire::decode(&entry.body, "a stored note")
    }
}

fn subject(site: &Site, agent: &AgentId, message: &MessageId) -> String {
    site.jet.subject(Stream::Notes, token(&[agent.as_str(), message.as_str()]))
}

pub(super) async fn write(site: &Site, note: &StoredNote) -> Result<()> {
    let subject = subject(site, &note.agent, &note.message);
    site.jet.append(&subject, None, wire::encode(note)?).await.map(drop)
}

pub(crate) async fn read(site: &Site, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>> {
    let subject = subject(site, agent, message);
    // Most messages have none, and the server finds that out soonest this way.
    if site.jet.last(Stream::Notes, &subject).await?.is_none() {
        return Ok(Vec::new());
    }
    let (mut all, mut position) = (Vec::new(), 0);
    while let Some(entry) = site.jet.after(Stream::Notes, &subject, position).await? {
        position = entry.sequence;
        all.push(StoredNote::of(&entry)?);
    }
    // A note that never expires stands until any other replaces it.
    all.sort_by_key(|note| (note.expires != Note::NEVER, note.epoch, note.expires));
    let latest: HashMap<_, _> = all.into_iter().map(|note| (note.name.clone(), note)).collect();
    let note = |StoredNote { agent, message, name, holder, expires, body, .. }| Note {
        agent,
        message,
        name,
        holder,
        expires,
        body: body.into(),
    };
    Ok(latest.into_values().map(note).collect())
}

/// Removes the oldest notes while they have expired. Those that unfinished mail or a dead letter
/// may need are first written again, at the end.
pub(crate) async fn prune(site: &Site, now: u64) -> Result<()> {
    let (jet, all) = (&site.jet, site.jet.subject(Stream::Notes, ">"));
    let oldest = jet.after(Stream::Notes, &all, 0).await?;
    let is_fresh = |note: &StoredNote| note.expires > now && note.expires != Note::NEVER;
    if oldest.is_none_or(|oldest| StoredNote::of(&oldest).is_ok_and(|it| is_fresh(&it))) {
        return Ok(());
    }
    let unfinished = unfinished(site).await?;
    let (mut carried, mut last, mut has_expired) = (Vec::new(), 0, false);
    let examine = |entry: Entry| {
        let is_needed = match StoredNote::of(&entry) {
            Ok(note) if is_fresh(&note) => return false,
            Ok(note) if note.expires == Note::NEVER => true,
            Ok(note) => note.holder.iter().chain([&note.message]).any(|id| unfinished.contains(id)),
            // A later release may be able to read it.
            Err(_) => true,
        };
        (last, has_expired) = (entry.sequence, has_expired || !is_needed);
        carried.extend(is_needed.then_some(last));
        carried.len() < MOST_CARRIED
    };
    Tail::new(jet, Stream::Notes, all.clone()).catch_up(examine).await?;
    if !has_expired && carried.len() < MOST_CARRIED {
        return Ok(());
    }
    for sequence in carried {
        let Some(entry) = jet.get(Stream::Notes, sequence).await? else { continue };
        if let Ok(note @ StoredNote { expires: Note::NEVER, .. }) = StoredNote::of(&entry) {
            let current = read(site, &note.agent, &note.message).await?;
            if current.iter().any(|it| it.name == note.name && it.expires != Note::NEVER) {
                continue;
            }
        }
        jet.append(&entry.subject, None, entry.body).await?;
    }
    jet.trim(Stream::Notes, &all, last).await
}

/// Mail comes first, as it becomes a dead letter before it goes.
async fn unfinished(site: &Site) -> Result<HashSet<MessageId>> {
    let mut ids = HashSet::new();
    for stream in [Stream::Mail, Stream::Dead] {
        let id_of = |entry: Entry| match stream {
            Stream::Mail => wire::decode::<Envelope>(&entry.body, "mail")
                .map(|mail| mail.packet.delivery().message_id().clone()),
            _ => dead::decode(entry).map(|dead| dead.id),
        };
        // Not by a consumer, which 2.9 would move past live mail whenever a partition is trimmed.
        let (all, mut position) = (site.jet.subject(stream, ">"), 0);
        let end = site.jet.end(stream, &all).await?;
        while position < end
            && let Some(entry) = site.jet.after(stream, &all, position).await?
        {
            position = entry.sequence;
            ids.extend(id_of(entry));
        }
    }
    Ok(ids)
}
