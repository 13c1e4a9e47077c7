//! Ranks texts by how like a query they are.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, OnceLock};

use agentbus_llm::{Embedder, cosine_similarity};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use unicode_segmentation::UnicodeSegmentation;

use crate::error::{Error, ErrorKind, Result};

/// Scores texts against a query. Memory searches keep those with the highest scores.
#[async_trait]
pub trait Similarity: Send + Sync + 'static {
    /// One score for each document, in their order. Dropping the future changes nothing.
    async fn scores(&self, query: &str, documents: &[&Document]) -> Result<Vec<f32>>;
}

/// A text in memory. Its words and its embedding are worked out when a search first needs them,
/// and leave memory with it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Document {
    text: String,
    /// The hashes of its words, sorted.
    #[serde(skip)]
    words: OnceLock<Box<[u64]>>,
    #[serde(skip)]
    embedding: OnceLock<Box<Embedding>>,
}

#[derive(Clone)]
struct Embedding {
    by: Arc<dyn Embedder>,
    vector: Vec<f32>,
}

impl Document {
    /// A document of this text.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), words: OnceLock::new(), embedding: OnceLock::new() }
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Document {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// The places of the `top_k` most similar documents, the best first. Of equals, the later wins.
pub(super) async fn rank(
    similarity: &dyn Similarity,
    query: &str,
    documents: &[&Document],
    top_k: usize,
) -> Result<Vec<usize>> {
    if documents.is_empty() || top_k == 0 {
        return Ok(Vec::new());
    }
    let scores = similarity.scores(query, documents).await?;
    if scores.len() != documents.len() {
        let (got, wanted) = (scores.len(), documents.len());
        return Err(Error::invalid(format!("the similarity gave {got} scores for {wanted} texts")));
    }
    let score = |at: usize| if scores[at].is_nan() { f32::NEG_INFINITY } else { scores[at] };
    let order = |a: &usize, b: &usize| score(*b).total_cmp(&score(*a)).then(b.cmp(a));
    let mut places: Vec<_> = (0..scores.len()).collect();
    if top_k < places.len() {
        places.select_nth_unstable_by(top_k, order);
        places.truncate(top_k);
    }
    places.sort_unstable_by(order);
    Ok(places)
}

/// Okapi BM25, with k1 = 1.5 and b = 0.75. It needs no model, and matches whole words in any
/// letter case. Chinese and Japanese are matched by single characters.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Bm25;

impl Bm25 {
    /// The similarity with those parameters.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Similarity for Bm25 {
    async fn scores(&self, query: &str, documents: &[&Document]) -> Result<Vec<f32>> {
        const K1: f32 = 1.5;
        const B: f32 = 0.75;

        let texts: Vec<&[u64]> =
            documents.iter().map(|it| &**it.words.get_or_init(|| words(&it.text))).collect();
        let total = texts.len() as f32;
        let mean_length = texts.iter().map(|text| text.len()).sum::<usize>() as f32 / total;
        let mut scores = vec![0.0; texts.len()];
        let mut counts = Vec::with_capacity(texts.len());
        // In the order of the query, not of the hashes, so that the sums round alike everywhere.
        for word in query.unicode_words().map(hash) {
            counts.clear();
            counts.extend(texts.iter().map(|text| {
                let first = text.partition_point(|&other| other < word);
                text[first..].iter().take_while(|&&other| other == word).count() as f32
            }));
            let holders = counts.iter().filter(|&&count| count > 0.0).count() as f32;
            let rarity = ((total - holders + 0.5) / (holders + 0.5)).ln_1p();
            for (at, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0.0) {
                let damping = K1 * (1.0 - B + B * texts[at].len() as f32 / mean_length);
                scores[at] += rarity * count * (K1 + 1.0) / (count + damping);
            }
        }
        Ok(scores)
    }
}

fn words(text: &str) -> Box<[u64]> {
    let mut words: Box<[u64]> = text.unicode_words().map(hash).collect();
    words.sort_unstable();
    words
}

fn hash(word: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(word.to_lowercase())
}

/// The cosine of the angle between two texts' embeddings, which finds a paraphrase. A search makes
/// one call to the embedder, with the query and the texts that it has not seen yet.
#[derive(Clone)]
pub struct Cosine(Arc<dyn Embedder>);

impl Cosine {
    /// Compares texts as this embedder sees them.
    pub fn new(embedder: impl Embedder) -> Self {
        Self(Arc::new(embedder))
    }

    fn known<'a>(&self, document: &'a Document) -> Option<&'a [f32]> {
        document.embedding.get().filter(|it| Arc::ptr_eq(&it.by, &self.0)).map(|it| &*it.vector)
    }
}

impl fmt::Debug for Cosine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cosine").finish_non_exhaustive()
    }
}

#[async_trait]
impl Similarity for Cosine {
    async fn scores(&self, query: &str, documents: &[&Document]) -> Result<Vec<f32>> {
        let known: Vec<_> = documents.iter().map(|document| self.known(document)).collect();
        let unknown = documents.iter().zip(&known).filter(|(_, known)| known.is_none());
        let texts: Vec<_> = [query].into_iter().chain(unknown.map(|(it, _)| it.text())).collect();
        let mut vectors = self.0.embed(&texts).await?.into_iter();
        let too_few = || Error::new(ErrorKind::Model, "the embedder gave fewer vectors than texts");
        let query = vectors.next().ok_or_else(too_few)?;
        let score = |(document, known): (&&Document, Option<&[f32]>)| match known {
            Some(vector) => Ok(cosine_similarity(&query, vector)),
            None => {
                let vector = vectors.next().ok_or_else(too_few)?;
                let score = cosine_similarity(&query, &vector);
                document
                    .embedding
                    .get_or_init(|| Box::new(Embedding { by: self.0.clone(), vector }));
                Ok(score)
            }
        };
        documents.iter().zip(known).map(score).collect()
    }
}
