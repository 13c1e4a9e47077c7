//! Copies the streams out while no worker writes, and fills empty ones.

use agentbus::store::{Note, Record, RecordSink};
use agentbus::{BoxError, ErrorKind, Result};
use agentbus_cluster::engine::{NewMail, ReminderChange};
use agentbus_cluster::error::refused;
use agentbus_cluster::wire;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::notes::{self, StoredNote};
use super::output::{Postman, write_outputs};
use super::{dead, index, records, reminders, scan};
use crate::names::Stream;
use crate::server::{Jet, StreamMessage, Tail};

/// How many entries, and about how many bytes, are worked on at once.
const CHUNK: usize = 128;
const CHUNK_BYTES: usize = 8 << 20;
/// By how many microseconds a note may expire before an earlier one in the stream, and still be in its place.
const JITTER: u64 = 200_000;

/// Gives a tail's entries in chunks, up to those that were there at first.
struct Chunks(Tail, bool);

impl Chunks {
    fn of(tail: Tail) -> Self {
        Self(tail, false)
    }

    async fn next(&mut self) -> Result<Option<Vec<StreamMessage>>> {
        let (Self(tail, has_ended), mut chunk, mut bytes) = (self, Vec::new(), 0);
        while !*has_ended && chunk.len() < CHUNK && bytes < CHUNK_BYTES {
            let entry = tail.next().await?;
            (*has_ended, bytes) =
                (entry.is_none(), bytes + entry.as_ref().map_or(0, |it| it.body.len()));
            chunk.extend(entry);
        }
        Ok((!chunk.is_empty()).then_some(chunk))
    }
}

async fn put_all(sink: &mut dyn RecordSink, records: Vec<Record>) -> Result<(), BoxError> {
    for record in records {
        sink.put(record).await?;
    }
    Ok(())
}

/// States come first, as reading those may write the outputs of a commit that was cut short.
pub(super) async fn export(jet: &Jet, sink: &mut dyn RecordSink) -> Result<(), BoxError> {
    let whole = |stream, filter| Chunks::of(Tail::new(jet, stream, jet.subject(stream, filter)));
    let mut ends = vec![(Stream::Agents, jet.last_written(Stream::Agents).await?)];
    let mut chunks = whole(Stream::Agents, "*.*.*");
    while let Some(chunk) = chunks.next().await? {
        // A record in parts is large, so those are read one by one.
        let at_once = if chunk.iter().any(records::is_in_parts) { 1 } else { CHUNK };
        let mut states =
            stream::iter(Vec::from_iter(chunk.iter().map(|it| records::settle(jet, it))))
                .buffered(at_once);
        while let Some((agent, state)) = states.try_next().await? {
            put_all(sink, Vec::from_iter(state.map(|state| Record::State(agent, state)))).await?;
        }
    }
    for stream in [Stream::Notes, Stream::Mail, Stream::Reminders, Stream::Dead] {
        ends.push((stream, jet.last_written(stream).await?));
    }
    export_notes(jet, sink).await?;
    let mut chunks = whole(Stream::Mail, ">");
    while let Some(chunk) = chunks.next().await? {
        put_all(sink, scan::unfinished(jet, chunk).await?).await?;
    }
    let mut reminders = scan::all_reminders(jet);
    while let Some(entry) = reminders.next().await? {
        put_all(sink, Vec::from_iter(scan::reminder_in(&entry)?.map(Record::Reminder))).await?;
    }
    let mut letters = whole(Stream::Dead, ">").0;
    while let Some(entry) = letters.next().await? {
        sink.put(Record::DeadMail(dead::decode(entry)?)).await?;
    }
    for (stream, end) in ends {
        if jet.last_written(stream).await? != end {
            let text =
                format!("a worker has written to `{}` while it was being copied", jet.name(stream));
            return Err(refused(ErrorKind::Conflict, text).into());
        }
    }
    Ok(())
}

/// A later note replaces an earlier one of its name, in an archive as it mostly does in the stream. The exceptions have
/// been written late, as their times show, and are looked up.
async fn export_notes(jet: &Jet, sink: &mut dyn RecordSink) -> Result<(), BoxError> {
    let (mut chunks, mut latest) = (Chunks::of(scan::all_notes(jet)), 0);
    while let Some(chunk) = chunks.next().await? {
        let mut kept = Vec::new();
        for entry in chunk {
            let note = Note::from(StoredNote::of(&entry)?);
            let is_in_place = note.expires != Note::NEVER && note.expires + JITTER >= latest;
            latest = if is_in_place { latest.max(note.expires) } else { latest };
            kept.push(async move {
                Ok::<_, agentbus::Error>(
                    (is_in_place || notes::counts(jet, &note).await?).then_some(Record::Note(note)),
                )
            });
        }
        put_all(sink, try_join_all(kept).await?.into_iter().flatten().collect()).await?;
    }
    Ok(())
}

pub(super) async fn is_empty(jet: &Jet) -> Result<bool> {
    let others = [Stream::Mail, Stream::Notes, Stream::Dead].map(|it| (it, jet.subject(it, ">")));
    for (stream, filter) in others.into_iter().chain([(Stream::Agents, index::filter(jet, ""))]) {
        if jet.end(stream, &filter).await? != 0 {
            return Ok(false);
        }
    }
    Ok(scan::reminders(jet, None, 0, 1).await?.is_empty())
}

pub(super) async fn import(jet: &Jet, postman: &Postman, records: Vec<Record>) -> Result<()> {
    let (mut mail, mut letters, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for record in records {
        match record {
            Record::Mail(it) => mail.push(postman.counted(jet, NewMail::of(&it, jet.partitions)?)?),
            Record::DeadMail(it) => letters.push(it),
            other => others.push(other),
        }
    }
    let write = async |record| match record {
        Record::Identity(new) => jet
            .append(&jet.subject(Stream::Agents, "identity"), None, wire::encode(&new)?)
            .await
            .map(drop),
        Record::State(agent, state) => records::write_new(jet, &agent, state).await,
        Record::Note(note) => notes::write(jet, &StoredNote::new(note, 0)).await,
        Record::Reminder(new) => {
            let mut outputs = reminders::prepare(jet, vec![ReminderChange::Add(new)], None).await?;
            let Some(output) = outputs.pop() else { return Ok(()) };
            reminders::write(jet, &output).await
        }
        _ => Err(refused(ErrorKind::Store, "the streams cannot hold this kind of record")),
    };
    stream::iter(others).map(Ok).try_for_each_concurrent(CHUNK, write).await?;
    for chunk in mail.chunks(CHUNK) {
        write_outputs(jet, chunk).await?;
    }
    dead::write_all(jet, None, letters).await
}
