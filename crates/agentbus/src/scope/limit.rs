//! Counts a scope's messages against its limit.

use std::collections::BTreeSet;
use std::fmt;

use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, TopicId};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Mutex};

/// The error at the message limit names the senders and recipients of this many last messages.
const MESSAGES_NAMED: u64 = 16;

const LAST: &str = "; the last were from ";

pub(super) struct MessageLimit {
    limit: u64,
    count: AtomicU64,
    last: Mutex<BTreeSet<String>>,
}

/// From whom a message is, and where it goes.
#[derive(Clone, Copy)]
pub(crate) struct Hop<'a> {
    pub(crate) sender: Option<&'a AgentId>,
    pub(crate) recipient: Option<&'a AgentId>,
    pub(crate) topic: Option<&'a TopicId>,
}

impl MessageLimit {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, count: AtomicU64::new(0), last: Mutex::default() }
    }

    pub(super) fn left(&self) -> u64 {
        self.limit.saturating_sub(self.count.load(Relaxed))
    }

    /// Counts a message, and fails if it is one too many.
    #[inline]
    pub(super) fn count(&self, hop: &Hop) -> Result<()> {
        if self.limit == u64::MAX {
            return Ok(());
        }
        let count = self.count.fetch_add(1, Relaxed);
        if self.limit.saturating_sub(count) < MESSAGES_NAMED {
            return self.approach(hop, count);
        }
        Ok(())
    }

    pub(super) fn take_back(&self) {
        // Once the limit has been passed, that stands.
        let fewer = |count: u64| count.checked_sub(1).filter(|_| count <= self.limit);
        let _ = self.count.fetch_update(Relaxed, Relaxed, fewer);
    }

    #[cold]
    fn approach(&self, hop: &Hop, count: u64) -> Result<()> {
        let mut last = self.last.lock();
        last.insert(hop.to_string());
        if count < self.limit {
            return Ok(());
        }
        Err(self.error(&Vec::from_iter(std::mem::take(&mut *last)).join(", "), hop.sender))
    }

    /// The error of a proxy, which knows only what was left of this limit.
    pub(super) fn restate(&self, reason: &Error) -> Error {
        match reason.to_string().split_once(LAST).filter(|_| self.limit != u64::MAX) {
            Some((_, last)) => self.error(last, reason.agent()),
            None => reason.clone(),
        }
    }

    fn error(&self, last: &str, sender: Option<&AgentId>) -> Error {
        let text = format!("the scope reached its limit of {} messages{LAST}{last}", self.limit);
        sender.into_iter().fold(Error::new(ErrorKind::LimitExceeded, text), Error::at)
    }
}

impl fmt::Display for Hop<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sender {
            Some(sender) => write!(f, "`{sender}`")?,
            None => f.write_str("outside")?,
        }
        match self.recipient {
            Some(recipient) => write!(f, " to `{recipient}`"),
            None => write!(f, " on topic `{}`", self.topic.map_or("", TopicId::as_str)),
        }
    }
}
