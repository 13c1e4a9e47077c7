//! The embeddings client.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::decode::error_in;
use super::endpoint::Endpoint;
use crate::embed::Embedder;
use crate::error::{Error, Result};
use crate::http::{self, LARGEST_REPLY};
use crate::layer::{Limiter, RetryPolicy};

/// Gemini takes the fewest texts at once.
const BATCH: usize = 100;

/// A server's `/embeddings` endpoint, from [`OpenAi::embedder`](crate::OpenAi::embedder). It sends
/// 100 texts at a time, and retries by the default [`RetryPolicy`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OpenAiEmbedder {
    endpoint: Endpoint,
    model: String,
    retry: RetryPolicy,
    limiter: Limiter,
}

#[derive(Deserialize)]
struct Row {
    index: Option<usize>,
    embedding: Vec<f32>,
}

impl OpenAiEmbedder {
    pub(super) fn new(endpoint: Endpoint, model: String) -> Self {
        Self { endpoint, model, retry: RetryPolicy::default(), limiter: Limiter::new() }
    }

    /// Sets how failures are retried.
    pub fn retry(self, retry: RetryPolicy) -> Self {
        Self { retry, ..self }
    }

    /// Makes each request wait for the limiter.
    pub fn limit(self, limiter: Limiter) -> Self {
        Self { limiter, ..self }
    }

    async fn batch(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let request = json!({ "model": self.model, "input": texts, "encoding_format": "float" });
        let (mut response, mut body) =
            (self.endpoint.post("embeddings", &request, false).await?, Vec::new());
        http::read(&mut response, &mut body, LARGEST_REPLY).await?;
        let unreadable = |error| Error::malformed(format!("cannot read the embeddings: {error}"));
        let body: Value = serde_json::from_slice(&body).map_err(unreadable)?;
        let mut rows = Vec::<Row>::deserialize(&body["data"])
            .map_err(|error| error_in(&body).unwrap_or_else(|| unreadable(error)))?;
        // Gemini leaves out an index of 0, and this sorts such a row first.
        rows.sort_by_key(|row| row.index);
        if rows.len() != texts.len() {
            let (rows, texts) = (rows.len(), texts.len());
            return Err(Error::malformed(format!("{rows} embeddings came for {texts} texts")));
        }
        Ok(rows.into_iter().map(|row| row.embedding).collect())
    }
}

#[async_trait]
impl Embedder for OpenAiEmbedder {
    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::with_capacity(texts.len());
        for texts in texts.chunks(BATCH) {
            let attempt = || {
                self.limiter.run(async {
                    self.batch(texts).await.map_err(|error| self.endpoint.secrets.clean(error))
                })
            };
            vectors.extend(self.retry.run(attempt, || true).await?);
        }
        match vectors.iter().all(|it: &Vec<f32>| !it.is_empty() && it.len() == vectors[0].len()) {
            true => Ok(vectors),
            false => Err(Error::malformed("the embeddings are empty or differ in length")),
        }
    }
}
