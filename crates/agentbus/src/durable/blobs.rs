//! Keeps the [`Blob`](crate::Blob)s of a state apart from it, so that each is written once.
//!
//! Such a state is stored as `{"$blobs":[..],"state":..}`, where each blob is an empty string. The list says where
//! each belongs. Its text is in notes that do not expire, under an id that comes from that text.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::batch::Batch;
use super::durability::Durability;
use super::format::{self, JournalEntry, NoteBody};
use super::journal::read_notes;
use super::writer::call_store;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::{AgentId, MessageId, derive};
use crate::store::{Change, Note, State};

/// No string can hold these keys, as their quotes would be escaped there.
const KEY: &str = r#"{"$blob":"#;
const PREFIX: &str = r#"{"$blobs":"#;
const MIN_BYTES: usize = 4 << 10;
/// Every store takes a note of this size.
const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_NAME: &str = "blob/";
/// A reader that is not the agent may meet a commit between its two reads.
const READS: u32 = 5;
const READ_AGAIN_AFTER: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
struct Split<'a> {
    #[serde(rename = "$blobs")]
    blobs: Vec<Place>,
    #[serde(borrow)]
    state: &'a RawValue,
}

#[derive(Serialize, Deserialize)]
struct Place {
    /// In the bytes of the state that remains.
    offset: usize,
    id: Uuid,
    chunks: usize,
}

fn damaged(cause: impl Into<crate::BoxError>) -> Error {
    Error::caused(ErrorKind::State, "the stored state is damaged", cause)
}

fn parse(stored: &str) -> Result<Option<Split<'_>>> {
    stored.starts_with(PREFIX).then(|| serde_json::from_str(stored).map_err(damaged)).transpose()
}

/// A stored state as it is shown, with an empty string for each blob.
pub(crate) fn without_blobs(stored: &str) -> &str {
    parse(stored).ok().flatten().map_or(stored, |it| it.state.get())
}

pub(crate) fn is_chunk(note_name: &str) -> bool {
    note_name.starts_with(CHUNK_NAME)
}

fn chunks(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let chunk;
        (chunk, text) = text.split_at(text.floor_char_boundary(CHUNK_BYTES));
        (!chunk.is_empty()).then_some(chunk)
    })
}

/// Gives what remains, and each long blob with its place. Its text stays escaped.
fn take_out(json: &str) -> (String, Vec<(Place, &str)>) {
    let (mut remains, mut blobs, mut rest) = (String::new(), Vec::new(), json);
    while let Some(at) = rest.find(KEY) {
        let before;
        (before, rest) = rest.split_at(at + KEY.len());
        remains.push_str(before);
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest));
        let is_long_text = |it: &&str| rest.starts_with('"') && it.len() >= MIN_BYTES;
        if let Some(quoted) = value.ok().map(RawValue::get).filter(is_long_text) {
            let text = &quoted[1..quoted.len() - 1];
            let id = derive(&Uuid::max(), &[CHUNK_NAME.as_bytes(), text.as_bytes()]);
            remains.push('"');
            blobs.push((Place { offset: remains.len(), id, chunks: chunks(text).count() }, text));
            rest = &rest[quoted.len() - 1..];
        }
    }
    (remains + rest, blobs)
}

/// Without a text, it is one that the next pruning removes.
fn chunk_note(agent: &AgentId, id: Uuid, number: usize, text: Option<&str>) -> Result<Change> {
    let fact = JournalEntry::Blob(text.unwrap_or_default().to_owned());
    Ok(Change::SetNote(Note {
        agent: agent.clone(),
        message: MessageId::of_uuid(id),
        name: format!("{CHUNK_NAME}{number}"),
        holder: None,
        expires: if text.is_some() { Note::NEVER } else { 0 },
        body: format::encode(&NoteBody { input: id, fact })?,
    }))
}

pub(super) fn may_have_blobs(json: &str) -> bool {
    json.len() >= MIN_BYTES && json.contains(KEY) || json.starts_with(PREFIX)
}

/// Adds the changes that replace the `stored` state, or with `None` remove it.
pub(crate) fn stage(
    batch: &mut Batch,
    agent: &AgentId,
    stored: Option<&State>,
    mut state: Option<State>,
) -> Result<()> {
    // State that is damaged may still be replaced.
    let before = stored.and_then(|it| parse(&it.json).ok()?).into_iter().flat_map(|it| it.blobs);
    let before = BTreeMap::from_iter(before.map(|it| (it.id, it.chunks)));
    let mut after = BTreeMap::new();
    if let Some(State { json, .. }) = state.as_mut().filter(|it| may_have_blobs(&it.json)) {
        let (remains, blobs) = take_out(json);
        for (Place { id, chunks: count, .. }, text) in &blobs {
            if after.insert(*id, *count).is_none() && !before.contains_key(id) {
                for (number, chunk) in chunks(text).enumerate() {
                    batch.change(chunk_note(agent, *id, number, Some(chunk))?);
                }
            }
        }
        // A state that only looks like one of these must be told from them.
        if !blobs.is_empty() || json.starts_with(PREFIX) {
            let blobs = blobs.into_iter().map(|(place, _)| place).collect();
            let state = serde_json::from_str(&remains).map_err(damaged)?;
            *json = serde_json::to_string(&Split { blobs, state }).map_err(damaged)?.into();
        }
    }
    for (id, count) in before.into_iter().filter(|(id, _)| !after.contains_key(id)) {
        for number in 0..count {
            batch.change(chunk_note(agent, id, number, None)?);
        }
    }
    batch.change(match state {
        Some(state) => Change::SetState(agent.clone(), state),
        None => Change::RemoveState(agent.clone()),
    });
    Ok(())
}

/// Puts the blobs back. `notes` gives the notes of one by their names.
pub(crate) fn join<'a>(
    stored: &'a str,
    notes: impl Fn(&MessageId, &str) -> Option<&'a NoteBody>,
) -> Result<Cow<'a, str>> {
    let Some(Split { blobs, state }) = parse(stored)? else { return Ok(stored.into()) };
    let (mut whole, mut copied, state) = (String::new(), 0, state.get());
    for Place { offset, id, chunks } in blobs {
        whole += state.get(copied..offset).ok_or_else(|| damaged("a blob is out of place"))?;
        copied = offset;
        for number in 0..chunks {
            match notes(&MessageId::of_uuid(id), &format!("{CHUNK_NAME}{number}")) {
                Some(NoteBody { fact: JournalEntry::Blob(text), .. }) if !text.is_empty() => {
                    whole += text;
                }
                _ => return Err(damaged(format!("its blob {id} is missing"))),
            }
        }
    }
    Ok((whole + &state[copied..]).into())
}

/// Whose state a read is for.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    Owner,
    Anyone,
}

pub(super) async fn read_stored(
    durability: &Durability,
    agent: &AgentId,
    reader: Reader,
) -> Result<Option<State>> {
    let read = match reader {
        Reader::Owner => durability.writer.store.state(agent),
        Reader::Anyone => durability.writer.store.peek_state(agent),
    };
    call_store("read", read).await.map_err(|error| error.at(agent))
}

/// The state with its blobs.
pub(super) async fn read_whole(
    durability: &Durability,
    agent: &AgentId,
    reader: Reader,
) -> Result<Option<State>> {
    let mut reads = 1..READS;
    loop {
        let Some(state) = read_stored(durability, agent, reader).await? else { return Ok(None) };
        let Some(Split { blobs, .. }) = parse(&state.json)? else { return Ok(Some(state)) };
        let mut notes = HashMap::new();
        for Place { id, .. } in blobs {
            let read = Box::pin(read_notes(durability, agent, &MessageId::of_uuid(id))).await?;
            notes.extend(read.into_iter().map(|(it, body)| ((it.message, it.name), body)));
        }
        match join(&state.json, |id, name| notes.get(&(id.clone(), name.to_owned()))) {
            Ok(json) => return Ok(Some(State { json: json.into(), ..state })),
            Err(_) if reads.next().is_some() => host::sleep(READ_AGAIN_AFTER).await,
            Err(error) => return Err(error.at(agent)),
        }
    }
}
