//! Answers a repeated request from memory.

use std::num::NonZeroUsize;
use std::sync::Arc;

use async_trait::async_trait;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::chat::ChatResponse;
use crate::client::{Call, ModelClient};
use crate::error::Result;
use crate::model::Model;
use crate::usage::Usage;

struct Cached {
    inner: Model,
    answers: Mutex<LruCache<String, Arc<OnceCell<ChatResponse>>>>,
}

impl Model {
    /// Remembers the answers to this many distinct requests, and drops the least recently used.
    ///
    /// Equal requests that overlap make one call. An answer from the cache has a usage of zero, and
    /// is streamed in one piece. Failures are not kept.
    #[must_use]
    pub fn cache(self, requests: usize) -> Self {
        let Some(capacity) = NonZeroUsize::new(requests) else { return self };
        Self::new(Cached { inner: self, answers: Mutex::new(LruCache::sparse(capacity)) })
    }
}

#[async_trait]
impl ModelClient for Cached {
    fn name(&self) -> &str {
        self.inner.name()
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        let key = call.request().canonical().to_string();
        let slot = self.answers.lock().get_or_insert(key, Arc::default).clone();
        let mut is_fresh = false;
        let ask = || {
            is_fresh = true;
            ModelClient::complete(&self.inner, call)
        };
        let answer = slot.get_or_try_init(ask).await?.clone();
        if is_fresh { Ok(answer) } else { call.answer(answer.with_usage(Usage::default())).await }
    }
}
