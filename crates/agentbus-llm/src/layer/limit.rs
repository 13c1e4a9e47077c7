//! Shares a provider's limits among all callers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep};

use crate::chat::ChatResponse;
use crate::client::{Call, ModelClient};
use crate::error::Result;
use crate::model::Model;

/// The longest that one `Retry-After` holds up other callers.
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// Limits on calls, which are shared by every model that is given a clone. Callers go in the order
/// in which they came. After a 429 with `Retry-After`, no call starts for that long, up to a minute.
///
/// ```
/// # use agentbus_llm::{Limiter, Model, RetryPolicy, Scripted};
/// # use std::time::Duration;
/// let limiter = Limiter::new().max_concurrent(16).rate(500, Duration::from_secs(60));
/// let model = Model::new(Scripted::new()).limit(limiter).retry(RetryPolicy::default());
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Limiter {
    places: Option<Arc<Semaphore>>,
    rate: Option<Arc<Rate>>,
    /// When the last pause began, and its length.
    pause: Arc<parking_lot::Mutex<Option<(Instant, Duration)>>>,
}

#[derive(Debug)]
struct Rate {
    calls: usize,
    period: Duration,
    /// When the last `calls` calls started. Its lock is the queue.
    starts: Mutex<VecDeque<Instant>>,
}

impl Limiter {
    /// No limits yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// At most this many calls, but at least one, are under way at once.
    pub fn max_concurrent(self, calls: usize) -> Self {
        let places = Semaphore::new(calls.clamp(1, Semaphore::MAX_PERMITS));
        Self { places: Some(Arc::new(places)), ..self }
    }

    /// At most this many calls, but at least one, start within any stretch of this length.
    pub fn rate(self, calls: usize, period: Duration) -> Self {
        let rate = Rate { calls: calls.max(1), period, starts: Mutex::default() };
        Self { rate: Some(Arc::new(rate)), ..self }
    }

    fn pause_left(&self) -> Duration {
        self.pause.lock().map_or(Duration::ZERO, |(from, wait)| wait.saturating_sub(from.elapsed()))
    }

    async fn pause_over(&self) {
        while let left = self.pause_left()
            && !left.is_zero()
        {
            sleep(left).await;
        }
    }

    async fn turn(&self) {
        let Some(rate) = &self.rate else { return self.pause_over().await };
        let mut starts = rate.starts.lock().await;
        let oldest = starts.front().filter(|_| starts.len() == rate.calls);
        if let Some(wait) = oldest.and_then(|oldest| rate.period.checked_sub(oldest.elapsed())) {
            sleep(wait).await;
        }
        self.pause_over().await;
        if starts.len() == rate.calls {
            starts.pop_front();
        }
        starts.push_back(Instant::now());
    }

    pub(crate) async fn run<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let _place = match &self.places {
            Some(places) => places.acquire().await.ok(),
            None => None,
        };
        self.turn().await;
        call.await.inspect_err(|error| {
            let asked = error.retry_after().filter(|_| error.status() == Some(429));
            let Some(wait) = asked.map(|wait| wait.min(MAX_PAUSE)) else { return };
            let mut pause = self.pause.lock();
            if pause.is_none_or(|(from, earlier)| earlier.saturating_sub(from.elapsed()) < wait) {
                *pause = Some((Instant::now(), wait));
            }
        })
    }
}

struct Limited(Model, Limiter);

impl Model {
    /// Makes calls wait for the limiter. Put it before [`retry`](Self::retry), so that each
    /// attempt counts.
    #[must_use]
    pub fn limit(self, limiter: Limiter) -> Self {
        Self::new(Limited(self, limiter))
    }
}

#[async_trait]
impl ModelClient for Limited {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        let attempt = async {
            call.check_budget()?;
            ModelClient::complete(&self.0, call).await
        };
        self.1.run(attempt).await
    }
}
