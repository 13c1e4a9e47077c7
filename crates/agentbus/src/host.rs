//! The tokio runtime that a [`Runtime`](crate::Runtime) lives on.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::runtime::Handle;
pub(crate) use tokio::task::{JoinHandle, yield_now};
use tokio::time::Instant;
pub(crate) use tokio::time::{sleep, sleep_until};

pub(crate) struct Host(Handle);

impl Host {
    pub(crate) fn current() -> Option<Self> {
        Handle::try_current().ok().map(Self)
    }

    /// How many threads the current tokio runtime has or, outside one, would have by default.
    pub(crate) fn threads() -> usize {
        match Self::current() {
            Some(host) => host.0.metrics().num_workers(),
            None => std::thread::available_parallelism().map_or(1, NonZero::get),
        }
    }

    /// Whether a handler polled on this thread would get this host's timers and sockets.
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        Handle::try_current().is_ok_and(|current| current.id() == self.0.id())
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        self.0.spawn(task)
    }

    /// Lets another thread run the task that this thread has just woken.
    ///
    /// Tokio keeps that task in a slot that cannot be stolen from, until the running task yields.
    /// A newer task pushes it out, onto the shared queue.
    pub(crate) fn share_woken_task(&self) {
        drop(self.0.spawn(async {}));
    }
}

/// Thirty years, which can be added to any instant.
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(30 * 365 * 86_400);

/// The instant `delay` from now, or one far off if that cannot be represented.
pub(crate) fn after(delay: Duration) -> Instant {
    Instant::now() + delay.min(MAX_DELAY)
}

/// Sixty-four bits from the operating system's generator.
pub(crate) fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// The time since it was made, on tokio's clock.
pub(crate) struct Stopwatch(Instant);

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }
}

/// Another number for each call. Threads use it to spread over shards.
pub(crate) fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    THREADS.fetch_add(1, Ordering::Relaxed)
}
