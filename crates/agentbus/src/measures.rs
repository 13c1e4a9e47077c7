//! What is measured of an agent type once metrics are on.
//!
//! Counts are exact. Reading the clock costs more than many handlers do, so a busy type has only a share of its
//! messages timed, each of which stands for several.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::histogram::AtomicHistogram;
use crate::sharded::Sharded;

/// About how many messages of one type are timed in a second, at most.
const SAMPLES_A_SECOND: u64 = 1000;

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Delivered,
    Failed,
    Skipped,
    DeadLetters,
    Crashed,
    Built,
    Released,
}

#[derive(Default)]
pub(crate) struct Measures {
    /// A message is timed if the hash of its serial number is below this.
    threshold: AtomicU64,
    totals: OnceLock<Box<Totals>>,
}

pub(crate) struct Totals {
    counts: Sharded<[AtomicU64; 7]>,
    pub(crate) queue_time: AtomicHistogram,
    pub(crate) handler_time: AtomicHistogram,
    pub(crate) commit_time: AtomicHistogram,
    window: Mutex<Window>,
}

/// The time since the share was last chosen.
struct Window {
    began: Instant,
    delivered_before: u64,
    samples: u64,
}

/// A message that is being timed.
pub(crate) struct Sample {
    weight: u64,
    /// When it was queued or, once it has begun, when it last did.
    since: Mutex<(Instant, bool)>,
}

impl Measures {
    pub(crate) fn enable(&self) {
        self.totals.get_or_init(|| {
            self.threshold.store(u64::MAX, Relaxed);
            let (queue_time, handler_time, commit_time) = Default::default();
            let window = Window { began: Instant::now(), delivered_before: 0, samples: 0 }.into();
            let counts = Sharded::new(Default::default);
            Box::new(Totals { counts, queue_time, handler_time, commit_time, window })
        });
    }

    #[inline(always)]
    pub(crate) fn totals(&self) -> Option<&Totals> {
        self.totals.get().map(|it| &**it)
    }

    #[inline(always)]
    pub(crate) fn wants(&self, serial: u64) -> bool {
        serial.wrapping_mul(0x9E37_79B9_7F4A_7C15) < self.threshold.load(Relaxed)
    }

    /// For a message that it [`wants`](Self::wants), as that is queued.
    pub(crate) fn sample(&self) -> Arc<Sample> {
        let (weight, now) = (u64::MAX / self.threshold.load(Relaxed).max(1), Instant::now());
        self.adapt(now, 1);
        Arc::new(Sample { weight, since: Mutex::new((now, false)) })
    }

    /// Fits the share to the rate, after so many more samples.
    pub(crate) fn adapt(&self, now: Instant, samples: u64) {
        let Some(totals) = self.totals() else { return };
        let mut window = totals.window.lock();
        window.samples += samples;
        let time = now.saturating_duration_since(window.began);
        if time >= Duration::from_secs(1) || window.samples > 2 * SAMPLES_A_SECOND {
            let delivered = totals.count(Count::Delivered);
            let messages = (delivered - window.delivered_before).max(window.samples);
            let rate = messages as f64 / time.as_secs_f64().max(1e-3);
            self.threshold.store(u64::MAX / (rate as u64 / SAMPLES_A_SECOND + 1), Relaxed);
            *window = Window { began: now, delivered_before: delivered, samples: 0 };
        }
    }

    pub(crate) fn begin(&self, sample: &Sample) {
        let now = Instant::now();
        let (queued, has_begun) = std::mem::replace(&mut *sample.since.lock(), (now, true));
        if let Some(totals) = self.totals().filter(|_| !has_begun) {
            totals.queue_time.record(now - queued, sample.weight);
        }
    }

    #[cold]
    pub(crate) fn end(&self, sample: &Sample) {
        let time = sample.since.lock().0.elapsed();
        self.totals().inspect(|totals| totals.handler_time.record(time, sample.weight));
    }
}

impl Totals {
    #[inline(never)]
    pub(crate) fn add(&self, count: Count) {
        self.counts.local()[count as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn count(&self, count: Count) -> u64 {
        self.counts.iter().map(|shard| shard[count as usize].load(Relaxed)).sum()
    }
}
