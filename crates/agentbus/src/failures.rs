//! Failures that no caller was waiting for.

use crate::error::{Error, Result};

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
