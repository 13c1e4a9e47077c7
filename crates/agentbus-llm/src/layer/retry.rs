//! Tries again after a failure that may pass.

use std::time::Duration;

use async_trait::async_trait;
use backon::{ExponentialBuilder, Retryable};
use parking_lot::Mutex;

use crate::budget::never_ran;
use crate::chat::ChatResponse;
use crate::client::{Call, ModelClient};
use crate::error::{Error, Result};
use crate::model::Model;

/// How a [transient](Error::is_transient) failure is retried. By default that is 3 times, after
/// 0.5 s, 1 s and 2 s, each up to doubled at random, and never sooner than `Retry-After` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RetryPolicy {
    retries: usize,
    first_wait: Duration,
    total_wait: Duration,
}

impl RetryPolicy {
    /// At most this many attempts after the first.
    pub fn new(retries: usize) -> Self {
        Self {
            retries,
            first_wait: Duration::from_millis(500),
            total_wait: Duration::from_secs(120),
        }
    }

    /// The wait before the first retry. It doubles for each further one, up to 30 seconds.
    pub fn first_wait(self, first_wait: Duration) -> Self {
        Self { first_wait, ..self }
    }

    /// The most that one call waits in all. If the next wait would pass it, the call fails at
    /// once. The default is two minutes.
    pub fn total_wait(self, total_wait: Duration) -> Self {
        Self { total_wait, ..self }
    }

    pub(crate) async fn run<T, F: Future<Output = Result<T>>>(
        self,
        attempt: impl FnMut() -> F,
        may_repeat: impl Fn() -> bool,
    ) -> Result<T> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(self.first_wait)
            .with_max_delay(Duration::from_secs(30))
            .with_max_times(self.retries)
            .with_jitter();
        let mut left = self.total_wait;
        attempt
            .retry(backoff)
            .when(|error: &Error| error.is_transient() && may_repeat())
            .adjust(move |error, wait| {
                let wait = wait?.max(error.retry_after().unwrap_or_default());
                left = left.checked_sub(wait)?;
                Some(wait)
            })
            .notify(|error, wait| tracing::debug!(%error, ?wait, "retrying a model call"))
            .await
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self::new(3)
    }
}

struct Retried(Model, RetryPolicy);

impl Model {
    /// Retries transient failures, unless part of the answer has already been streamed.
    #[must_use]
    pub fn retry(self, policy: RetryPolicy) -> Self {
        Self::new(Retried(self, policy))
    }
}

#[async_trait]
impl ModelClient for Retried {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        let unpaid = Mutex::new(None);
        let attempt = || async {
            // The last attempt is charged for with the call.
            if let Some((budget, usage)) = call.budget.zip(unpaid.lock().take()) {
                budget.charge_attempt(call.request, usage);
            }
            call.check_budget()?;
            let result = ModelClient::complete(&self.0, call).await;
            result.inspect_err(|error| *unpaid.lock() = (!never_ran(error)).then(|| error.usage()))
        };
        self.1.run(attempt, || !call.has_sent()).await
    }
}
