//! Counts durations in fixed buckets.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How long something has taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Histogram {
    /// How many fell in each bucket. The last is for those above all [`BOUNDS`](Self::BOUNDS).
    pub counts: [u64; Histogram::BOUNDS.len() + 1],
    /// Their sum.
    pub seconds: f64,
}

impl Histogram {
    /// The upper bound of each bucket, in seconds.
    pub const BOUNDS: [f64; 27] = [
        1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01,
        0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0,
    ];

    /// How many there are in all.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

#[derive(Default)]
pub(crate) struct AtomicHistogram {
    counts: [AtomicU64; Histogram::BOUNDS.len() + 1],
    /// The bits of an `f64`, as nanoseconds would overflow within days of a long queue.
    seconds: AtomicU64,
}

impl AtomicHistogram {
    /// Counts it as `weight` durations.
    pub(crate) fn record(&self, time: Duration, weight: u64) {
        let seconds = time.as_secs_f64();
        self.counts[Histogram::BOUNDS.partition_point(|&it| it < seconds)]
            .fetch_add(weight, Relaxed);
        let add = |sum| (f64::from_bits(sum) + seconds * weight as f64).to_bits();
        self.seconds.update(Relaxed, Relaxed, add);
    }

    pub(crate) fn load(&self) -> Histogram {
        let counts = self.counts.each_ref().map(|it| it.load(Relaxed));
        Histogram { counts, seconds: f64::from_bits(self.seconds.load(Relaxed)) }
    }
}
