//! The time that stored records go by, and when the next reminder is due.

use std::time::{Duration, SystemTime};

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::host;
use crate::sync::AtomicU64;
use crate::sync::Ordering::SeqCst;

/// A sleep does not notice that the machine was suspended, or that its clock was set.
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// Times are microseconds since the Unix epoch.
pub(crate) struct Clock {
    started: (u64, Instant),
    alarm: AtomicU64,
    alarm_moved: Notify,
}

pub(crate) fn micros(duration: Duration) -> u64 {
    // Even a hundred years fit many times over.
    duration.min(Duration::from_secs(100 * 365 * 86_400)).as_micros() as u64
}

fn system_time() -> u64 {
    micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self {
            started: (system_time(), Instant::now()),
            alarm: AtomicU64::new(u64::MAX),
            alarm_moved: Notify::new(),
        }
    }

    /// The system's time or tokio's, whichever is ahead. So a test can advance it.
    pub(crate) fn now(&self) -> u64 {
        system_time().max(self.started.0 + micros(self.started.1.elapsed()))
    }

    pub(crate) fn after(&self, delay: Duration) -> u64 {
        self.now() + micros(delay)
    }

    /// Has [`alarm`](Self::alarm) return at `due`, if not before.
    pub(crate) fn wake_by(&self, due: u64) {
        if self.alarm.fetch_min(due, SeqCst) > due {
            self.alarm_moved.notify_one();
        }
    }

    pub(crate) fn clear_alarm(&self) {
        self.alarm.store(u64::MAX, SeqCst);
    }

    pub(crate) async fn alarm(&self) {
        loop {
            let due = self.alarm.load(SeqCst);
            let wait = Duration::from_micros(due.saturating_sub(self.now()));
            if wait.is_zero() {
                return;
            }
            tokio::select! {
                biased;
                () = self.alarm_moved.notified() => {}
                () = host::sleep(wait.min(MAX_SLEEP)), if due != u64::MAX => {}
            }
        }
    }
}
