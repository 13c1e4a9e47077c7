//! Adds what an agent knows to its prompt.

use std::collections::VecDeque;
use std::sync::Arc;

use agentbus::Context;
use async_trait::async_trait;
use parking_lot::RwLock;

use crate::embed::{Embedder, cosine_similarity};
use crate::error::Result;

/// A source of text that bears on a message. What it gives is added to the system message for
/// that answer, and not to the history.
#[async_trait]
#[doc(alias = "Memory")]
pub trait Recall: Send + Sync + 'static {
    /// The texts to have in mind when answering `query`, best first. `ctx` says which agent is asked,
    /// and by whom. The future is dropped on a cancel.
    async fn recall(&self, query: &str, ctx: Option<&Context>) -> Result<Vec<String>>;
}

/// Texts that are found by their meaning, and are the same for every agent. Clones share them.
/// A search compares the query with each text.
#[derive(Clone)]
#[must_use]
pub struct VectorMemory {
    embedder: Arc<dyn Embedder>,
    entries: Arc<RwLock<VecDeque<Entry>>>,
    capacity: usize,
    top_k: usize,
}

struct Entry {
    text: String,
    vector: Vec<f32>,
}

impl VectorMemory {
    /// A memory for 10,000 texts, which recalls 3.
    pub fn new(embedder: impl Embedder) -> Self {
        Self { embedder: Arc::new(embedder), entries: Arc::default(), capacity: 10_000, top_k: 3 }
    }

    /// How many texts it holds. Beyond that, the oldest are forgotten.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// How many texts it recalls.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Adds texts. If the future is dropped, none is added.
    pub async fn add(&self, texts: &[&str]) -> Result<()> {
        let vectors = self.embedder.embed(texts).await?;
        let mut entries = self.entries.write();
        entries.extend(
            texts.iter().zip(vectors).map(|(&text, vector)| Entry { text: text.into(), vector }),
        );
        let excess = entries.len().saturating_sub(self.capacity);
        entries.drain(..excess);
        Ok(())
    }
}

#[async_trait]
impl Recall for VectorMemory {
    async fn recall(&self, query: &str, _: Option<&Context>) -> Result<Vec<String>> {
        if query.trim().is_empty() || self.entries.read().is_empty() {
            return Ok(Vec::new());
        }
        let query = self.embedder.embed(&[query]).await?.pop().unwrap_or_default();
        let entries = self.entries.read();
        let mut scored: Vec<_> =
            entries.iter().map(|it| (cosine_similarity(&query, &it.vector), &it.text)).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(scored.into_iter().take(self.top_k).map(|(_, text)| text.clone()).collect())
    }
}

impl std::fmt::Debug for VectorMemory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("VectorMemory").field("texts", &self.entries.read().len()).finish()
    }
}
