//! Dead letters, and the failures that no caller was waiting for.

use arcstr::ArcStr;

use crate::counters::{Count, Counters};
use crate::dead_letter::DeadLetter;
use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::id::AgentId;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, AtomicUsize, DashMap, Mutex};
use crate::unwind::discard;

const KEPT: usize = 16;

/// What happens when a told or published message, or spawned work, fails.
///
/// Under every policy, the failure is also a [dead letter](crate::DeadLetter).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailurePolicy {
    /// Other messages go on. The failure comes back from its scope or, if it has none, from the
    /// next `stop_when_idle`, `idle`, `stop` or `close`.
    #[default]
    Collect,
    /// Other messages go on, and nothing comes back. This is AutoGen's default.
    Ignore,
    /// As `Collect`, but the first failure also ends its scope or, if it has none, stops the
    /// runtime.
    StopAtFirst,
}

/// The first few failures, and a count of all.
#[derive(Default)]
pub(crate) struct Failures {
    first: Vec<Error>,
    count: u64,
}

impl Failures {
    pub(crate) fn push(&mut self, error: Error) {
        self.count += 1;
        if self.first.len() < KEPT {
            self.first.push(error);
        }
    }

    /// For those that came after some which have been pushed.
    pub(crate) fn count_more(&mut self, count: u64) {
        self.count += if self.is_empty() { 0 } else { count };
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.count += other.count;
        self.first.extend(other.first);
        self.first.truncate(KEPT);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn take(&mut self) -> Result<()> {
        let Self { first, count } = std::mem::take(self);
        Error::summary(first, count).map_or(Ok(()), Err)
    }
}

/// What a runtime knows of the messages that were not handled successfully.
pub(crate) struct FailureLog {
    pub(crate) policy: FailurePolicy,
    pub(crate) uncollected: Mutex<Failures>,
    pub(crate) dead_letters: Feed<DeadLetter>,
    /// Dead letters keep their messages only while there is a stream to read them. A message may hold
    /// something that another task waits for, such as a reply channel.
    pub(crate) dead_letter_readers: AtomicUsize,
    pub(crate) dead_letter_count: AtomicU64,
    /// Messages that closing kept from their handlers, requests included.
    pub(crate) undelivered: AtomicU64,
    pub(crate) skipped: AtomicU64,
    pub(crate) unrouted: AtomicU64,
    /// By agent type.
    pub(crate) counters: DashMap<ArcStr, Counters>,
}

impl FailureLog {
    pub(crate) fn new(policy: FailurePolicy, dead_letter_capacity: usize) -> Self {
        Self {
            policy,
            uncollected: Mutex::default(),
            dead_letters: Feed::new(dead_letter_capacity),
            dead_letter_readers: AtomicUsize::new(0),
            dead_letter_count: AtomicU64::new(0),
            undelivered: AtomicU64::new(0),
            skipped: AtomicU64::new(0),
            unrouted: AtomicU64::new(0),
            counters: DashMap::default(),
        }
    }

    pub(crate) fn push(&self, failure: Error) {
        self.uncollected.lock().push(failure);
    }

    /// The failures since this was last asked.
    pub(crate) fn take(&self) -> Result<()> {
        self.uncollected.lock().take()
    }

    pub(crate) fn dead_letter(&self, mut letter: DeadLetter) {
        let recipient = letter.delivery.recipient();
        tracing::warn!(
            target: "agentbus",
            message_type = letter.message_type.name(),
            recipient = recipient.map(AgentId::as_str),
            reason = %letter.reason,
            "dead letter",
        );
        if let Some(counters) = recipient.and_then(|id| self.counters.get(id.agent_type())) {
            counters.add(Count::DeadLetters);
        }
        self.dead_letter_count.fetch_add(1, Relaxed);
        discard(letter.payload.take_if(|_| self.dead_letter_readers.load(Relaxed) == 0));
        self.dead_letters.push_evicting(letter);
    }
}
