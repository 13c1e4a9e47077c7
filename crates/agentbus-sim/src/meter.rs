//! Measures the time that is spent waiting for models, and the tokens that they use.

use std::sync::Arc;
use std::time::Duration;

use agentbus_llm::{Embedder, Usage};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Counts calls, and the time during which at least one was under way.
#[derive(Debug, Default)]
pub(crate) struct Meter(Mutex<Counts>);

#[derive(Debug, Default)]
struct Counts {
    calls: u64,
    under_way: u64,
    since: Option<Instant>,
    busy: Duration,
    usage: Usage,
    without_usage: u64,
}

impl Meter {
    /// The calls so far, and the busy time.
    pub(crate) fn read(&self) -> (u64, Duration) {
        let counts = self.0.lock();
        (counts.calls, counts.busy + counts.since.map_or(Duration::ZERO, |since| since.elapsed()))
    }

    /// Adds the tokens of an answer, if its provider gave them.
    pub(crate) fn count_usage(&self, usage: Option<Usage>) {
        let counts = &mut *self.0.lock();
        counts.usage = counts.usage + usage.unwrap_or_default();
        counts.without_usage += u64::from(usage.is_none());
    }

    /// The tokens since this was last called, and the answers that gave none.
    pub(crate) fn take_usage(&self) -> (Usage, u64) {
        let counts = &mut *self.0.lock();
        (std::mem::take(&mut counts.usage), std::mem::take(&mut counts.without_usage))
    }

    /// Counts a call until the result is dropped.
    pub(crate) fn start(&self) -> Running<'_> {
        let mut counts = self.0.lock();
        counts.calls += 1;
        counts.under_way += 1;
        counts.since.get_or_insert_with(Instant::now);
        Running(self)
    }
}

pub(crate) struct Running<'a>(&'a Meter);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let counts = &mut *self.0.0.lock();
        counts.under_way -= 1;
        if let Some(since) = counts.since.take_if(|_| counts.under_way == 0) {
            counts.busy += since.elapsed();
        }
    }
}

pub(crate) struct MeteredEmbedder(pub(crate) Arc<dyn Embedder>, pub(crate) Arc<Meter>);

#[async_trait]
impl Embedder for MeteredEmbedder {
    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, agentbus_llm::Error> {
        let _running = self.1.start();
        self.0.embed(texts).await
    }
}
