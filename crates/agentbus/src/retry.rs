//! When work that has failed is tried again.

use std::time::Duration;

use crate::error::{Error, ErrorKind};

/// How often a durable handler or an effect is tried when it returns `Err`, and how far apart.
///
/// The wait starts at 100 ms and doubles up to a minute. An error that is
/// [final](Error::into_final) is not tried again, nor is one that would only come again: `Conflict`,
/// `Codec`, `LimitExceeded` or `Deadlock`.
///
/// ```
/// # use std::time::Duration;
/// let patient = agentbus::RetryPolicy::new(10).backoff(Duration::from_secs(1), Duration::from_secs(30));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    attempts: u32,
    first_wait: Duration,
    longest_wait: Duration,
}

impl RetryPolicy {
    /// Makes up to this many attempts, the first included.
    pub const fn new(attempts: u32) -> Self {
        let (first_wait, longest_wait) = (Duration::from_millis(100), Duration::from_secs(60));
        Self { attempts, first_wait, longest_wait }
    }

    /// Waits `first` before the second attempt, and twice as long each time, up to `longest`.
    #[must_use]
    pub const fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first_wait: first, longest_wait: longest, ..self }
    }

    /// How long to wait after this many attempts have failed, unless `error` is the last word.
    pub(crate) fn wait_after(&self, attempts: u32, error: &Error) -> Option<Duration> {
        use ErrorKind::{Codec, Conflict, Deadlock, LimitExceeded};
        let would_come_again = matches!(error.kind(), Conflict | Codec | LimitExceeded | Deadlock);
        (attempts < self.attempts && !error.is_final() && !would_come_again)
            .then(|| backoff(self.first_wait, self.longest_wait, attempts))
    }
}

/// The wait after this many failures.
pub(crate) fn backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(longest)
}
