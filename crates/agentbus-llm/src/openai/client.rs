//! The chat client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Response;
use tokio::time::{Instant, timeout, timeout_at};

use super::decode::Reply;
use super::embeddings::OpenAiEmbedder;
use super::encode::{self, Dialect};
use super::endpoint::Endpoint;
use super::sse::Splitter;
use crate::chat::ChatResponse;
use crate::client::{Call, ModelClient};
use crate::error::{Error, Result};
use crate::http::{self, LARGEST_REPLY, variable};

/// How long usage may take to follow the finish reason.
const USAGE_PATIENCE: Duration = Duration::from_secs(3);
/// How long the end of the body may take to follow `[DONE]`, for the connection to be used again.
const END_PATIENCE: Duration = Duration::from_millis(50);
/// How long a server may be silent within a value, or after one that could not be read.
const STALL_PATIENCE: Duration = Duration::from_secs(15);

/// A client for any server with OpenAI's chat completions, such as OpenAI, Azure, vLLM, llama.cpp,
/// Ollama, OpenRouter or Gemini. Clones share their connections.
///
/// It does not retry, and gives up on a server that is silent for ten minutes. The layers of
/// [`Model`](crate::Model) do better.
///
/// ```
/// # use agentbus_llm::{Model, OpenAi, RetryPolicy};
/// let client = OpenAi::new("http://localhost:11434/v1", "llama3.2")?;
/// let model = Model::new(client).retry(RetryPolicy::default());
/// # Ok::<(), agentbus_llm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct OpenAi {
    endpoint: Endpoint,
    model: String,
    quirks: Arc<Quirks>,
}

/// What the server has refused.
#[derive(Debug, Default)]
struct Quirks {
    max_tokens: AtomicBool,
    stream_options: AtomicBool,
}

impl OpenAi {
    /// The base URL of OpenAI's own service.
    pub const BASE_URL: &str = "https://api.openai.com/v1";

    /// A client with no key. `base_url` is the part before `/chat/completions`, and may have a query.
    pub fn new(base_url: &str, model: impl Into<String>) -> Result<Self> {
        Ok(Self { endpoint: Endpoint::new(base_url)?, model: model.into(), quirks: Arc::default() })
    }

    /// A client for `base_url`, else `OPENAI_BASE_URL`, else OpenAI, with the key in
    /// `OPENAI_API_KEY` if there is one.
    pub fn from_env(base_url: Option<&str>, model: impl Into<String>) -> Result<Self> {
        let from_env = variable("OPENAI_BASE_URL");
        let base_url = base_url.or(from_env.as_deref()).unwrap_or(Self::BASE_URL);
        let client = Self::new(base_url, model)?;
        match variable("OPENAI_API_KEY") {
            Some(key) => client.api_key(&key),
            None if base_url == Self::BASE_URL => Err(Error::config(
                "OpenAI needs a key: set OPENAI_API_KEY, or give the base URL of another server",
            )),
            None => Ok(client),
        }
    }

    /// As [`from_env`](Self::from_env), for a program's optional settings. It gives `None` if
    /// neither they nor the environment name a server, a key or a model. The default model is
    /// `OPENAI_MODEL`, or else `gpt-4o-mini`.
    pub fn if_configured(base_url: Option<&str>, model: Option<&str>) -> Result<Option<Self>> {
        let model = model.map(str::to_owned).or_else(|| variable("OPENAI_MODEL"));
        let in_env = variable("OPENAI_BASE_URL").or_else(|| variable("OPENAI_API_KEY"));
        if base_url.is_none() && model.is_none() && in_env.is_none() {
            return Ok(None);
        }
        Self::from_env(base_url, model.as_deref().unwrap_or("gpt-4o-mini")).map(Some)
    }

    /// Sends this key as a bearer token.
    pub fn api_key(mut self, key: &str) -> Result<Self> {
        self.endpoint.set_key(key.trim()).map(|()| self)
    }

    /// Sends this header, such as Azure's `api-key`. Its value is hidden as a key is.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        self.endpoint.set_header(name, value.trim()).map(|()| self)
    }

    /// An embedding model of the same server.
    pub fn embedder(&self, model: impl Into<String>) -> OpenAiEmbedder {
        OpenAiEmbedder::new(self.endpoint.clone(), model.into())
    }

    /// Servers disagree on two fields, and name the one that they refuse. It is then left out.
    async fn send(&self, call: Call<'_>) -> Result<Response> {
        loop {
            let dialect = Dialect {
                max_completion_tokens: self.quirks.max_tokens.load(Relaxed)
                    || self.endpoint.host() == "api.openai.com",
                stream_options: !self.quirks.stream_options.load(Relaxed),
            };
            let body = encode::body(&self.model, call.request(), call.is_streaming(), dialect);
            let sent = self.endpoint.post("chat/completions", &body, call.is_streaming()).await;
            let error = match sent {
                Err(error) if matches!(error.status(), Some(400 | 422)) => error,
                result => return result,
            };
            let names = |field| error.to_string().contains(field);
            if call.is_streaming() && dialect.stream_options && names("stream_options") {
                self.quirks.stream_options.store(true, Relaxed);
            } else if call.request().max_tokens.is_some()
                && !dialect.max_completion_tokens
                && names("max_completion_tokens")
                && error.to_string().to_lowercase().contains("unsupported")
            {
                self.quirks.max_tokens.store(true, Relaxed);
            } else {
                return Err(error);
            }
        }
    }

    /// Reads a stream or a whole reply, whichever comes, as servers ignore `stream` both ways.
    async fn receive(&self, call: Call<'_>) -> Result<ChatResponse> {
        let mut response = self.send(call).await?;
        let (mut splitter, mut reply, mut size) = (Splitter::default(), Reply::default(), 0);
        let (mut failure, mut last_chance) = (None, None);
        while !reply.is_done() {
            let chunk = match reply.has_finished() {
                true => {
                    let end = *last_chance.get_or_insert_with(|| Instant::now() + USAGE_PATIENCE);
                    timeout_at(end, response.chunk()).await.unwrap_or(Ok(None))
                }
                false if splitter.is_within_value() || reply.has_warnings() => {
                    timeout(STALL_PATIENCE, response.chunk()).await.unwrap_or_else(|_| {
                        let text = format!(
                            "the model server's reply stopped half-way for {STALL_PATIENCE:?}"
                        );
                        failure = Some(Error::malformed(text));
                        Ok(None)
                    })
                }
                false => response.chunk().await,
            };
            let chunk = chunk.unwrap_or_else(|error| {
                failure = Some(http::broken(error));
                None
            });
            size += chunk.as_ref().map_or(0, |chunk| chunk.len());
            if size > LARGEST_REPLY {
                return Err(http::too_large(LARGEST_REPLY));
            }
            let items = match &chunk {
                Some(chunk) => splitter.push(chunk),
                None => splitter.finish(),
            };
            for item in items {
                for delta in reply.take(item)? {
                    call.send(delta).await;
                }
            }
            if chunk.is_none() {
                return reply.finish(call.request(), failure);
            }
        }
        let _ = timeout(END_PATIENCE, response.chunk()).await;
        reply.finish(call.request(), None)
    }
}

#[async_trait]
impl ModelClient for OpenAi {
    fn name(&self) -> &str {
        &self.model
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        let secrets = &self.endpoint.secrets;
        let mut response = self.receive(call).await.map_err(|error| secrets.clean(error))?;
        for warning in &mut response.warnings {
            *warning = secrets.hide(std::mem::take(warning));
            tracing::warn!(
                model = self.model,
                warning,
                "part of a model's reply was not understood"
            );
        }
        Ok(response)
    }
}
