//! Finds an agent's records for operators. Only state has an index, so the rest is read through.

use std::collections::{HashMap, HashSet};

use agentbus::store::{Cursor, Erasure, Mail, Note, Record, Reminder};
use agentbus::{AgentId, Result};
use agentbus_cluster::PartitionId;
use agentbus_cluster::wire::{self, Envelope};
use futures_util::future::try_join_all;

use super::mail::stamp_of;
use super::notes::{self, StoredNote};
use super::progress::Progress;
use super::{dead, index, records, reminders};
use crate::names::Stream;
use crate::server::{Jet, StreamMessage, Tail};

type Page<T> = Result<Vec<(T, Cursor)>>;

/// How many messages are removed at a time.
const CHUNK: usize = 1024;

pub(super) fn all_notes(jet: &Jet) -> Tail {
    Tail::new(jet, Stream::Notes, jet.subject(Stream::Notes, ">"))
}

pub(super) fn all_reminders(jet: &Jet) -> Tail {
    Tail::new(jet, Stream::Reminders, jet.subject(Stream::Reminders, "*.*"))
}

/// The stream has other things too, under words and not numbers.
pub(super) fn reminder_in(entry: &StreamMessage) -> Result<Option<Reminder>> {
    let is_reminder = entry.subject.rsplit('.').nth(1).is_some_and(|it| it.parse::<u16>().is_ok());
    Ok(if is_reminder { reminders::decode(entry)?.map(Reminder::from) } else { None })
}

fn mail_of(jet: &Jet, agent: &AgentId) -> Tail {
    Tail::new(jet, Stream::Mail, jet.subject(Stream::Mail, PartitionId::of(agent, jet.partitions)))
}

fn recipient(entry: &StreamMessage) -> Option<AgentId> {
    wire::decode::<Envelope>(&entry.body, "mail").ok()?.recipient().ok()
}

/// The first that `pick` gives anything for.
async fn first<T>(
    tail: &mut Tail,
    limit: usize,
    pick: impl Fn(StreamMessage) -> Option<T>,
) -> Result<Vec<(T, u64)>> {
    let mut found = Vec::new();
    while found.len() < limit
        && let Some(entry) = tail.next().await?
    {
        let sequence = entry.sequence;
        found.extend(pick(entry).map(|it| (it, sequence)));
    }
    Ok(found)
}

pub(super) async fn agents(jet: &Jet, prefix: &str, mut after: u64, limit: usize) -> Page<AgentId> {
    let (filter, mut page) = (index::filter(jet, prefix), Vec::new());
    // Not by a consumer, for which the server would count all that match.
    while page.len() < limit
        && let Some(entry) = jet.after(Stream::Agents, &filter, after.min(u64::MAX - 1)).await?
    {
        let agent: AgentId = wire::decode(&entry.body, "an entry of the index")?;
        after = entry.sequence;
        page.extend(agent.as_str().starts_with(prefix).then(|| (agent, Cursor::new(&after))));
    }
    Ok(page)
}

pub(super) async fn notes(jet: &Jet, agent: &AgentId, after: u64, limit: usize) -> Page<Note> {
    let (mut tail, mut page, mut current) =
        (all_notes(jet).after(after), Vec::new(), HashMap::new());
    let own =
        |entry| Some(Note::from(StoredNote::of(&entry).ok()?)).filter(|it| it.agent == *agent);
    while page.len() < limit
        && let Some((note, sequence)) = first(&mut tail, 1, own).await?.pop()
    {
        if !current.contains_key(&note.message) {
            current.insert(note.message.clone(), notes::read(jet, agent, &note.message).await?);
        }
        // It may have been replaced, or written twice.
        let counted = current
            .get_mut(&note.message)
            .and_then(|all| all.extract_if(.., |it| *it == note).next());
        page.extend(counted.map(|it| (it, Cursor::new(&sequence))));
    }
    Ok(page)
}

pub(super) async fn reminders(
    jet: &Jet,
    agent: Option<&AgentId>,
    after: u64,
    limit: usize,
) -> Page<Reminder> {
    let is_wanted = |it: &Reminder| agent.is_none() || it.agents().contains(&agent.cloned());
    let page = first(&mut all_reminders(jet).after(after), limit, |it| {
        reminder_in(&it).ok()?.filter(is_wanted)
    })
    .await?;
    Ok(page.into_iter().map(|(it, sequence)| (it, Cursor::new(&sequence))).collect())
}

pub(super) async fn mail(
    jet: &Jet,
    agent: &AgentId,
    after: u64,
    limit: usize,
) -> Result<Vec<Mail>> {
    let progress = records::peek_progress(jet, agent).await?;
    let own = |entry: StreamMessage| {
        let tries =
            tries(&progress, &entry).filter(|_| recipient(&entry).as_ref() == Some(agent))?;
        if let Ok(Record::Mail(mail)) = wire::mail_record(entry.sequence, tries, &entry.body) {
            Some(mail)
        } else {
            None
        }
    };
    Ok(first(&mut mail_of(jet, agent).after(after), limit, own)
        .await?
        .into_iter()
        .map(|(it, _)| it)
        .collect())
}

/// Gives nothing if the mail is finished.
fn tries(progress: &Progress, entry: &StreamMessage) -> Option<u32> {
    let stamp = stamp_of(entry);
    if progress.is_ahead_of(stamp) { Some(0) } else { progress.tries(stamp) }
}

/// Those of these pieces of mail that their next owner would handle.
pub(super) async fn unfinished(jet: &Jet, entries: Vec<StreamMessage>) -> Result<Vec<Record>> {
    let look = async |entry: StreamMessage| {
        let progress = match recipient(&entry) {
            Some(agent) => records::peek_progress(jet, &agent).await?,
            None => Progress::default(),
        };
        match tries(&progress, &entry) {
            Some(tries) if !dead::has(jet, stamp_of(&entry)).await? => {
                wire::mail_record(entry.sequence, tries, &entry.body).map(Some)
            }
            _ => Ok(None),
        }
    };
    Ok(try_join_all(entries.into_iter().map(look)).await?.into_iter().flatten().collect())
}

pub(super) async fn erase(jet: &Jet, agent: &AgentId, erasure: Erasure) -> Result<()> {
    if erasure == Erasure::All {
        // Its record's outputs are written while their input is there to show that they may not have been.
        records::remove(jet, agent).await?;
        remove_all(jet, Stream::Mail, mail_of(jet, agent), |it| {
            recipient(it).as_ref() == Some(agent)
        })
        .await?;
    }
    let is_own = |entry: &StreamMessage| {
        StoredNote::of(entry).is_ok_and(|it| Note::from(it).agent == *agent)
    };
    remove_all(jet, Stream::Notes, all_notes(jet), is_own).await
}

/// All notes about a message go together, as one that was replaced would count again.
pub(super) async fn erase_notes_from(jet: &Jet, senders: &HashSet<AgentId>) -> Result<()> {
    let note_in = |entry: &StreamMessage| StoredNote::of(entry).ok().map(Note::from);
    let (mut tail, mut meant) = (all_notes(jet), HashMap::<_, HashSet<_>>::new());
    while let Some(entry) = tail.next().await? {
        let is_theirs = |it: &Note| it.sender().is_some_and(|it| senders.contains(&it));
        if let Some(note) = note_in(&entry).filter(|it| it.expires != Note::NEVER && is_theirs(it))
        {
            meant.entry(note.agent).or_default().insert(note.message);
        }
    }
    for (agent, messages) in &mut meant {
        for Mail { id, .. } in mail(jet, agent, 0, usize::MAX).await? {
            messages.remove(&id);
        }
        for message in messages.clone() {
            if notes::read(jet, agent, &message).await?.iter().any(|it| it.expires == Note::NEVER) {
                messages.remove(&message);
            }
        }
    }
    let is_meant = |it: Note| meant.get(&it.agent).is_some_and(|all| all.contains(&it.message));
    remove_all(jet, Stream::Notes, all_notes(jet), |it| note_in(it).is_some_and(is_meant)).await
}

async fn remove_all(
    jet: &Jet,
    stream: Stream,
    mut tail: Tail,
    is_meant: impl Fn(&StreamMessage) -> bool,
) -> Result<()> {
    loop {
        let found = first(&mut tail, CHUNK, |it| is_meant(&it).then_some(())).await?;
        let mut sequences = Vec::from_iter(found.iter().map(|it| it.1));
        // The last may have gone meanwhile.
        while !jet.delete_all(stream, &sequences, &is_meant).await? {
            sequences.pop();
        }
        if found.len() < CHUNK {
            return Ok(());
        }
    }
}
