//! Stream memory: what has happened to an agent.

use std::collections::VecDeque;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::similarity::{Document, Similarity, rank};
use crate::error::{Error, Result};
use crate::space::Position;
use crate::time::{SimTime, clock};
use crate::values::Values;

pub(crate) const DEFAULT_CAPACITY: usize = 1000;
const MAX_TEXT_CHARS: usize = 1 << 20;

/// One thing that an agent remembers. It is shown as a line for a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    id: u64,
    topic: String,
    description: Document,
    day: u64,
    second_of_day: u32,
    location: Option<Position>,
    /// Most entries have none, and a stream is most of an agent's memory.
    #[serde(with = "boxed")]
    metadata: Option<Box<Values>>,
}

static NO_METADATA: LazyLock<Values> = LazyLock::new(Values::new);

mod boxed {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::values::Values;

    pub(super) fn of(values: Values) -> Option<Box<Values>> {
        let is_empty = values.iter().next().is_none();
        (!is_empty).then(|| Box::new(values))
    }

    pub(super) fn serialize<S: Serializer>(
        values: &Option<Box<Values>>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        values.as_deref().unwrap_or(&super::NO_METADATA).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Box<Values>>, D::Error> {
        Values::deserialize(from).map(of)
    }
}

impl Entry {
    /// Its number among the agent's entries, counted from 0.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What it is about.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// What happened. This is the text that searches compare.
    pub fn description(&self) -> &str {
        self.description.text()
    }

    /// The simulated day on which it was added.
    pub fn day(&self) -> u64 {
        self.day
    }

    /// When on that day.
    pub fn second_of_day(&self) -> u32 {
        self.second_of_day
    }

    /// Where the agent was, if it had a position.
    pub fn location(&self) -> Option<Position> {
        self.location
    }

    /// Whatever else was stored with it.
    pub fn metadata(&self) -> &Values {
        self.metadata.as_deref().unwrap_or(&NO_METADATA)
    }

    /// Entries as text for a prompt, one on each line, or `Nothing`.
    pub fn format_all<'a>(entries: impl IntoIterator<Item = &'a Self>) -> String {
        let lines: Vec<_> = entries.into_iter().map(|entry| format!("- {entry}")).collect();
        if lines.is_empty() { "Nothing".to_owned() } else { lines.join("\n") }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = clock(self.second_of_day);
        write!(f, "[{}] {} (day {}, {time}", self.topic, self.description(), self.day)?;
        match self.location {
            Some(location) => write!(f, ", at {location})"),
            None => f.write_str(")"),
        }
    }
}

/// What to look for in a [`StreamMemory`]. A text converts into a search for it.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Search {
    query: String,
    topic: Option<String>,
    top_k: usize,
    days: RangeInclusive<u64>,
    times: RangeInclusive<u32>,
}

impl Search {
    /// The three entries that are most like the query, or the latest three if it is empty.
    pub fn new(query: impl Into<String>) -> Self {
        Self { query: query.into(), topic: None, top_k: 3, days: 0..=u64::MAX, times: 0..=u32::MAX }
    }

    /// Up to 100 entries from the day of `now`.
    pub fn today(query: impl Into<String>, now: SimTime) -> Self {
        Self::new(query).days(now.day()..=now.day()).top_k(100)
    }

    /// Only entries with this topic.
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// At most this many entries.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Only entries from these days.
    pub fn days(self, days: RangeInclusive<u64>) -> Self {
        Self { days, ..self }
    }

    /// Only entries from these seconds of their day.
    pub fn times(self, times: RangeInclusive<u32>) -> Self {
        Self { times, ..self }
    }

    fn admits(&self, entry: &Entry) -> bool {
        self.days.contains(&entry.day)
            && self.times.contains(&entry.second_of_day)
            && self.topic.as_ref().is_none_or(|topic| *topic == entry.topic)
    }
}

impl From<&str> for Search {
    fn from(query: &str) -> Self {
        Self::new(query)
    }
}

/// An agent's latest experiences, in order. Beyond its capacity, the oldest is forgotten. The
/// capacity is 1,000 entries, unless [`SimAgent::stream_capacity`](crate::SimAgent::stream_capacity)
/// sets another.
///
/// In a turn, use [`Turn::remember`](crate::Turn::remember) and
/// [`Turn::recall`](crate::Turn::recall), which supply the time, the place and the similarity.
#[derive(Clone, Debug)]
pub struct StreamMemory {
    pub(super) entries: VecDeque<Entry>,
    pub(super) capacity: usize,
    /// The id of the first entry of the turn under way, and the earlier ones that it pushed out.
    undo: Option<(u64, Vec<Entry>)>,
}

impl StreamMemory {
    pub(super) fn new() -> Self {
        Self { entries: VecDeque::new(), capacity: DEFAULT_CAPACITY, undo: None }
    }

    /// Adds an entry of up to 1 MiB, and gives its id.
    pub fn add(
        &mut self,
        time: SimTime,
        location: Option<Position>,
        topic: impl Into<String>,
        description: impl Into<String>,
        metadata: Values,
    ) -> Result<u64> {
        let (id, topic, description) = (self.next_id(), topic.into(), Document::new(description));
        if topic.len() + description.text().len() > MAX_TEXT_CHARS {
            return Err(Error::limit("a stream entry may have 1 MiB of text"));
        }
        while self.entries.len() >= self.capacity
            && let Some(oldest) = self.entries.pop_front()
        {
            match &mut self.undo {
                Some((first, pushed_out)) if oldest.id < *first => pushed_out.push(oldest),
                _ => {}
            }
        }
        let (day, second_of_day) = (time.day(), time.second_of_day());
        let metadata = boxed::of(metadata);
        let entry = Entry { id, topic, description, day, second_of_day, location, metadata };
        self.entries.push_back(entry);
        Ok(id)
    }

    /// The entry with this id, unless it has been forgotten.
    pub fn get(&self, id: u64) -> Option<&Entry> {
        self.entries.get(usize::try_from(id.checked_sub(self.entries.front()?.id)?).ok()?)
    }

    /// All entries, the oldest first.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> + ExactSizeIterator {
        self.entries.iter()
    }

    /// Of the entries that pass the search's filters, those most like its query, the newest first.
    /// Dropping the future changes nothing.
    pub async fn search(&self, search: &Search, similarity: &dyn Similarity) -> Result<Vec<Entry>> {
        let admitted = self.entries.iter().filter(|entry| search.admits(entry));
        if search.query.trim().is_empty() {
            return Ok(admitted.rev().take(search.top_k).cloned().collect());
        }
        let admitted: Vec<_> = admitted.collect();
        let documents: Vec<_> = admitted.iter().map(|entry| &entry.description).collect();
        let mut best = rank(similarity, &search.query, &documents, search.top_k).await?;
        best.sort_unstable();
        Ok(best.into_iter().rev().map(|at| admitted[at].clone()).collect())
    }

    fn next_id(&self) -> u64 {
        self.entries.back().map_or(0, |last| last.id.saturating_add(1))
    }

    pub(super) fn begin(&mut self) {
        self.undo = Some((self.next_id(), Vec::new()));
    }

    pub(super) fn end(&mut self, keep: bool) {
        if let Some((first, pushed_out)) = self.undo.take().filter(|_| !keep) {
            self.entries.retain(|entry| entry.id < first);
            pushed_out.into_iter().rev().for_each(|entry| self.entries.push_front(entry));
        }
    }
}
