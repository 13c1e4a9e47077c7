//! The embeddings client.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use crate::embed::Embedder;
use crate::error::{Error, Result};
use crate::http::{self, LARGEST_REPLY};
use crate::layer::{Limiter, RetryPolicy};
use crate::provider::{context_limit, error_in, redact};

/// Gemini takes the fewest texts at once.
const BATCH: usize = 100;
/// In bytes. No model reads further.
const MAX_TEXT_BYTES: usize = 128 << 10;
/// A refusal of a text of so many bytes is not about its length.
const SHORT_TEXT: usize = 256;

/// A server's `/embeddings` endpoint, from [`OpenAi::embedder`](crate::OpenAi::embedder). It sends
/// 100 texts at a time, and retries by the default [`RetryPolicy`]. Of a text that is too long for the model,
/// the start is used.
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

    async fn retried(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let clean = |mut error: Error| {
            error.context_limit = context_limit(&error);
            self.endpoint.secrets.clean(error).map_text(|text| redact(&text, texts))
        };
        let attempt = || self.limiter.run(async { self.batch(texts).await.map_err(clean) });
        self.retry.run(attempt, || true).await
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
        let mut texts = Vec::from_iter(texts.iter().map(|text| match text.trim() {
            "" => "(empty)",
            _ => &text[..text.floor_char_boundary(MAX_TEXT_BYTES)],
        }));
        let mut at_once = BATCH;
        while vectors.len() < texts.len() {
            let (first, end) = (vectors.len(), texts.len().min(vectors.len() + at_once));
            match self.retried(&texts[first..end]).await {
                Ok(more) => {
                    vectors.extend(more);
                    at_once = BATCH.min(2 * at_once);
                }
                Err(error) if error.context_limit.is_none() => return Err(error),
                Err(_) if end - first > 1 => at_once = (end - first) / 2,
                Err(error) if texts[first].len() <= SHORT_TEXT => return Err(error),
                Err(_) => {
                    let text = texts[first];
                    texts[first] = &text[..text.floor_char_boundary(text.len() * 2 / 3)];
                }
            }
        }
        match vectors.iter().all(|it: &Vec<f32>| !it.is_empty() && it.len() == vectors[0].len()) {
            true => Ok(vectors),
            false => Err(Error::malformed("the embeddings are empty or differ in length")),
        }
    }
}
