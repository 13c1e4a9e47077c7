//! A run's events in their order, without those of attempts that have been rolled back.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use agentbus::__private::{Attempt, Committed, MAX_COPIED_BYTES};
use agentbus::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// What an event counts for beside its JSON.
const BYTES_PER_EVENT: usize = 32;

/// An event's place in its run. It stands for all events up to that one, so a run can tell whether a reader has
/// any that are void. The default is the run's beginning. Its text is fit for `Last-Event-ID`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EventId {
    pub(crate) count: usize,
    digest: u64,
}

impl EventId {
    pub(super) fn followed_by(self, json: &str) -> Self {
        let digest = Uuid::new_v5(&Uuid::from_u64_pair(self.digest, 0), json.as_bytes());
        Self { count: self.count.saturating_add(1), digest: digest.as_u64_pair().1 }
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}", self.count, self.digest)
    }
}

impl FromStr for EventId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = |(count, digest): (&str, &str)| {
            Some(Self { count: count.parse().ok()?, digest: u64::from_str_radix(digest, 16).ok()? })
        };
        let invalid = || Error::new(ErrorKind::InvalidId, "that is not the id of an event");
        text.split_once('-').and_then(parse).ok_or_else(invalid)
    }
}

/// How the events of several attempts follow each other. It is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Order {
    attempts: Vec<Uuid>,
    /// The index of an attempt, and how many of its events come next.
    stretches: Vec<(usize, usize)>,
}

struct LoggedEvent {
    attempt: Uuid,
    id: EventId,
    json: Arc<str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Open,
    Committed,
    Void,
}

struct Progress {
    status: Status,
    /// How many of its events the log has.
    count: usize,
}

#[derive(Default)]
pub(super) struct Log {
    entries: Vec<LoggedEvent>,
    bytes: usize,
    attempts: HashMap<Uuid, Progress>,
    /// The latest attempt at each message.
    latest: HashMap<Uuid, Uuid>,
    /// The text of attempts whose last piece has yet to come.
    partial: HashMap<Uuid, String>,
}

impl Log {
    pub(super) fn last(&self) -> EventId {
        self.entries.last().map(|it| it.id).unwrap_or_default()
    }

    pub(super) fn is_too_long(&self) -> bool {
        self.bytes > MAX_COPIED_BYTES
    }

    /// The events that follow this one, unless the log does not have it.
    pub(super) fn after(&self, id: EventId) -> Option<impl Iterator<Item = &Arc<str>>> {
        let (before, after) = self.entries.split_at_checked(id.count)?;
        let is_known = before.last().map(|it| it.id).unwrap_or_default() == id;
        is_known.then(|| after.iter().map(|it| &it.json))
    }

    pub(super) fn count_of(&self, attempt: Attempt) -> usize {
        self.attempts.get(&attempt.id).map_or(0, |it| it.count)
    }

    pub(super) fn lines_of(&self, attempt: Attempt) -> String {
        let own = self.entries.iter().filter(|it| it.attempt == attempt.id);
        own.flat_map(|it| [&it.json, "\n"]).collect()
    }

    /// Whether it has events that are neither committed nor void.
    pub(super) fn has_open(&self) -> bool {
        self.attempts.values().any(|it| it.status == Status::Open && it.count > 0)
    }

    /// Adds an event, unless one before it is missing. Its attempt's commit then brings both.
    pub(super) fn add(&mut self, attempt: Attempt, index: usize, json: &str) {
        if !self.attempts.contains_key(&attempt.id) {
            self.begin(attempt, Status::Open);
        }
        let is_next = |it: &Progress| it.status == Status::Open && it.count == index;
        if self.attempts.get(&attempt.id).is_some_and(is_next) && !self.is_too_long() {
            self.push(attempt.id, json.into());
        }
    }

    pub(super) fn commit(&mut self, Committed { attempt, text, is_last }: &Committed) {
        self.partial.entry(attempt.id).or_default().push_str(text);
        let Some(lines) = is_last.then(|| self.partial.remove(&attempt.id)).flatten() else {
            return;
        };
        self.begin(*attempt, Status::Committed);
        for json in lines.lines().skip(self.count_of(*attempt)) {
            self.push(attempt.id, json.into());
        }
    }

    pub(super) fn roll_back(&mut self, attempt: Uuid) {
        let progress =
            self.attempts.entry(attempt).or_insert(Progress { status: Status::Void, count: 0 });
        if progress.status == Status::Open {
            progress.status = Status::Void;
            if progress.count > 0 {
                let kept = self.take_entries().filter(|it| it.attempt != attempt);
                kept.for_each(|it| self.push(it.attempt, it.json));
            }
        }
    }

    pub(super) fn roll_back_open(&mut self) {
        Vec::from_iter(self.attempts.keys().copied()).into_iter().for_each(|it| self.roll_back(it));
    }

    pub(super) fn order(&self) -> Order {
        let (mut order, mut indices) = (Order::default(), HashMap::new());
        for stretch in self.entries.chunk_by(|a, b| a.attempt == b.attempt) {
            let index = *indices.entry(stretch[0].attempt).or_insert_with(|| {
                order.attempts.push(stretch[0].attempt);
                order.attempts.len() - 1
            });
            order.stretches.push((index, stretch.len()));
        }
        order
    }

    /// Puts the events in this order. Those that it does not have go last.
    pub(super) fn arrange(&mut self, Order { attempts, stretches }: &Order) {
        let mut entries = Vec::from_iter(self.take_entries().map(Some));
        let mut places = HashMap::<_, VecDeque<_>>::new();
        for (place, entry) in entries.iter().flatten().enumerate() {
            places.entry(entry.attempt).or_default().push_back(place);
        }
        let ordered =
            stretches.iter().flat_map(|&(index, count)| std::iter::repeat_n(index, count));
        let ordered = ordered.filter_map(|index| places.get_mut(attempts.get(index)?)?.pop_front());
        for place in ordered.chain(0..entries.len()) {
            entries[place].take().into_iter().for_each(|it| self.push(it.attempt, it.json));
        }
    }

    /// An attempt makes the one before it void.
    fn begin(&mut self, Attempt { message, id }: Attempt, status: Status) {
        if let Some(earlier) = self.latest.insert(message, id).filter(|&it| it != id) {
            self.roll_back(earlier);
        }
        self.attempts.entry(id).or_insert(Progress { status, count: 0 }).status = status;
    }

    fn push(&mut self, attempt: Uuid, json: Arc<str>) {
        self.attempts.entry(attempt).and_modify(|it| it.count += 1);
        self.bytes += json.len() + BYTES_PER_EVENT;
        self.entries.push(LoggedEvent { attempt, id: self.last().followed_by(&json), json });
    }

    fn take_entries(&mut self) -> std::vec::IntoIter<LoggedEvent> {
        self.bytes = 0;
        self.attempts.values_mut().for_each(|it| it.count = 0);
        std::mem::take(&mut self.entries).into_iter()
    }
}
