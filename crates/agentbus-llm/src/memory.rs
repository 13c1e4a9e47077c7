//! Adds what an agent knows to its prompt.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use agentbus::Context;
use async_trait::async_trait;
use parking_lot::RwLock;

use crate::embed::{Embedder, cosine_similarity};
use crate::error::{Error, ErrorKind, Result};
use crate::origin::conversation_of;

/// A source of text that bears on a message. What it gives is added to the system message for
/// that answer, and not to the history.
#[async_trait]
#[doc(alias = "Memory")]
pub trait Recall: Send + Sync + 'static {
    /// The texts to have in mind when answering `query`, best first. `ctx` says which agent is asked,
    /// and by whom. The future is dropped on a cancel.
    async fn recall(&self, query: &str, ctx: Option<&Context>) -> Result<Vec<String>>;
}

/// Texts that are found by their meaning. Clones share them.
///
/// What a handler or its tool adds is recalled only in the conversation that it came from. What is added
/// outside the runtime, or [shared](Self::share), is recalled in all. A search compares the query with each
/// text that it may recall.
#[derive(Clone)]
#[must_use]
pub struct VectorMemory {
    embedder: Arc<dyn Embedder>,
    entries: Arc<RwLock<Entries>>,
    capacity: usize,
    top_k: usize,
}

#[derive(Default)]
struct Entries {
    /// By their conversation. The shared ones have none.
    vectors: HashMap<Option<String>, BTreeMap<String, Vec<f32>>>,
    len: usize,
}

impl VectorMemory {
    /// A memory for 100,000 texts, which recalls 3.
    pub fn new(embedder: impl Embedder) -> Self {
        Self { embedder: Arc::new(embedder), entries: Arc::default(), capacity: 100_000, top_k: 3 }
    }

    /// How many texts it holds. Adding more fails with [`Full`](ErrorKind::Full).
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// How many texts it recalls.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Adds texts to the conversation of the handler that calls this, or from outside the runtime to all.
    /// If it fails or the future is dropped, none is added.
    pub fn add<'a>(&'a self, texts: &'a [&str]) -> impl Future<Output = Result<()>> + Send + 'a {
        self.insert(agentbus::__private::with_context(conversation_of), texts)
    }

    /// As [`add`](Self::add), for the conversation with this key.
    pub async fn add_to(&self, conversation: &str, texts: &[&str]) -> Result<()> {
        self.insert(Some(conversation.to_owned()), texts).await
    }

    /// As [`add`](Self::add), for all conversations.
    pub async fn share(&self, texts: &[&str]) -> Result<()> {
        self.insert(None, texts).await
    }

    /// Removes the texts of the conversation with this key, and gives them.
    pub fn forget(&self, conversation: &str) -> Vec<String> {
        let mut entries = self.entries.write();
        let removed = entries.vectors.remove(&Some(conversation.to_owned())).unwrap_or_default();
        entries.len -= removed.len();
        removed.into_keys().collect()
    }

    async fn insert(&self, conversation: Option<String>, texts: &[&str]) -> Result<()> {
        let vectors = self.embedder.embed(texts).await?;
        let mut new = BTreeMap::from_iter(texts.iter().map(|&text| text.to_owned()).zip(vectors));
        let mut entries = self.entries.write();
        if let Some(known) = entries.vectors.get(&conversation) {
            new.retain(|text, _| !known.contains_key(text));
        }
        if entries.len + new.len() > self.capacity {
            let (len, capacity) = (entries.len, self.capacity);
            let text = format!("the memory holds {len} texts, and its `capacity` is {capacity}");
            return Err(Error::new(ErrorKind::Full, text));
        }
        entries.len += new.len();
        entries.vectors.entry(conversation).or_default().extend(new);
        Ok(())
    }
}

#[async_trait]
impl Recall for VectorMemory {
    async fn recall(&self, query: &str, ctx: Option<&Context>) -> Result<Vec<String>> {
        let owners =
            Vec::from_iter(ctx.map(|ctx| Some(conversation_of(ctx))).into_iter().chain([None]));
        let has_texts = owners.iter().any(|owner| self.entries.read().vectors.contains_key(owner));
        if query.trim().is_empty() || !has_texts {
            return Ok(Vec::new());
        }
        let query = self.embedder.embed(&[query]).await?.pop().unwrap_or_default();
        let entries = self.entries.read();
        let texts = owners.iter().filter_map(|owner| entries.vectors.get(owner)).flatten();
        let mut scored =
            Vec::from_iter(texts.map(|(text, vector)| (cosine_similarity(&query, vector), text)));
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(scored.into_iter().take(self.top_k).map(|(_, text)| text.clone()).collect())
    }
}

impl std::fmt::Debug for VectorMemory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("VectorMemory").field("texts", &self.entries.read().len).finish()
    }
}
