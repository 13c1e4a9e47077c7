//! The host in a model: tasks belong to the model checker, and no timer fires. So a model
//! cannot be rescued by a timeout, and a lost wake-up shows as a deadlock.

use std::future::{Pending, pending};
use std::time::Duration;

pub(crate) use shuttle::future::{JoinHandle, yield_now};
use shuttle::rand::RngCore;
use tokio::time::Instant;

pub(crate) const MAX_DELAY: Duration = Duration::ZERO;

pub(crate) struct Host;

impl Host {
    pub(crate) fn current() -> Option<Self> {
        Some(Self)
    }

    pub(crate) fn threads() -> usize {
        2
    }

    pub(crate) fn is_current(&self) -> bool {
        true
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        shuttle::future::spawn(task)
    }

    pub(crate) fn share_woken_task(&self) {}
}

pub(crate) fn sleep(_: Duration) -> Pending<()> {
    pending()
}

pub(crate) fn after(_: Duration) -> Instant {
    Instant::now()
}

pub(crate) fn random() -> u64 {
    shuttle::rand::thread_rng().next_u64()
}

pub(crate) struct Stopwatch;

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self
    }

    /// Now and then a handler is slow, so that slices end at every point.
    pub(crate) fn elapsed(&self) -> Duration {
        if random().is_multiple_of(3) { Duration::MAX } else { Duration::ZERO }
    }
}

pub(crate) fn sleep_until(_: Instant) -> Pending<()> {
    pending()
}

pub(crate) fn thread_number() -> usize {
    random() as usize % 2
}
