//! Loads the model, and runs it off the async threads.

use std::path::Path;
use std::sync::Arc;

use agentbus::BoxError;
use async_trait::async_trait;
use tokenizers::{Tokenizer, TruncationParams};
use tokio::sync::Semaphore;

use super::bert::{Bert, Config};
use super::hub;
use crate::embed::Embedder;
use crate::error::{Error, Result};

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
/// What the model was published to read.
const MAX_TOKENS: usize = 256;
/// More of a text than this cannot matter, and would only take time to split.
const MAX_BYTES: usize = 64 << 10;

/// all-MiniLM-L6-v2 on the CPU: 384 numbers for the first 256 tokens of a text. Clones share the
/// weights, and embed as many texts at once as there are cores.
///
/// ```no_run
/// # use agentbus_llm::{Embedder, MiniLm, cosine_similarity};
/// # async fn compare() -> Result<(), agentbus_llm::Error> {
/// let vectors = MiniLm::from_hub().await?.embed(&["A puppy", "A young dog"]).await?;
/// println!("{}", cosine_similarity(&vectors[0], &vectors[1]));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct MiniLm {
    model: Arc<(Tokenizer, Bert)>,
    cores: Arc<Semaphore>,
}

impl MiniLm {
    /// Loads the model from `agentbus` in the user's cache folder, and first downloads its 91 MB
    /// from huggingface.co, or `HF_ENDPOINT`, if it is not there. Dropping the future keeps the
    /// files that are whole.
    pub async fn from_hub() -> Result<Self> {
        let folder = hub::cache()?;
        for file in FILES {
            let explain = |text| format!("cannot download {file} to {}: {text}", folder.display());
            hub::fetch(&folder, file).await.map_err(|error| error.map_text(explain))?;
        }
        Self::from_folder(folder).await
    }

    /// Loads `config.json`, `tokenizer.json` and `model.safetensors` from a folder. Other BERT
    /// models with mean pooling work too. If the future is dropped, the loading is wasted.
    pub async fn from_folder(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref().to_owned();
        let what = format!("cannot load the embedding model in {}", folder.display());
        let model = Arc::new(blocking(&what, move || load(&folder)).await?);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self { model, cores: Arc::new(Semaphore::new(cores)) })
    }
}

fn load(folder: &Path) -> Result<(Tokenizer, Bert), BoxError> {
    fn parse<T, E: std::fmt::Display>(
        folder: &Path,
        file: &str,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<T, String> {
        let bytes = std::fs::read(folder.join(file)).map_err(|error| format!("{file}: {error}"))?;
        parse(&bytes).map_err(|error| format!("{file}: {error}"))
    }
    let config: Config = parse(folder, FILES[0], |bytes| serde_json::from_slice(bytes))?;
    let mut tokenizer = parse(folder, FILES[1], |bytes| Tokenizer::from_bytes(bytes))?;
    let max_length = config.max_position_embeddings.clamp(8, MAX_TOKENS);
    tokenizer.with_padding(None);
    tokenizer.with_truncation(Some(TruncationParams { max_length, ..Default::default() }))?;
    let bert = parse(folder, FILES[2], |bytes| Bert::new(config, bytes))?;
    // Weights that are missing or misshapen show now, and not at the first use.
    bert.embed(&[0])?;
    Ok((tokenizer, bert))
}

async fn blocking<T: Send + 'static>(
    what: &str,
    work: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    done.map_err(|error| Error::config(format!("{what}: {error}")))
}

#[async_trait]
impl Embedder for MiniLm {
    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::with_capacity(texts.len());
        for text in texts {
            let text = text[..text.floor_char_boundary(MAX_BYTES)].to_owned();
            let (model, core) = (self.model.clone(), self.cores.clone().acquire_owned().await);
            let embed = move || {
                let (_core, (tokenizer, bert)) = (core, &*model);
                Ok(bert.embed(tokenizer.encode(text, true)?.get_ids())?)
            };
            vectors.push(blocking("cannot embed a text", embed).await?);
        }
        Ok(vectors)
    }
}

impl std::fmt::Debug for MiniLm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MiniLm").finish_non_exhaustive()
    }
}
