//! The chat client.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Response;
use tokio::time::{Instant, timeout, timeout_at};

use super::decoder::Decoder;
use super::embeddings::OpenAiEmbedder;
use super::encode::Body;
use super::endpoint::Endpoint;
use super::sse::Splitter;
use super::{decode, responses};
use crate::chat::{ChatRequest, ChatResponse};
use crate::client::{Call, ModelClient};
use crate::error::{Error, Result};
use crate::http::{self, LARGEST_REPLY, variable};
use crate::provider::{Dialect, PROVIDERS, Provider, Rule, Rules};

/// How long usage may take to follow the finish reason.
const USAGE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the end of the body may take to follow `[DONE]`, for the connection to be used again.
const END_TIMEOUT: Duration = Duration::from_millis(50);
/// How long a server may be silent within a value, or after one that could not be read.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);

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
    dialect: Dialect,
}

impl OpenAi {
    /// The base URL of OpenAI's own service.
    pub const BASE_URL: &str = "https://api.openai.com/v1";

    /// A client with no key. `base_url` is the part before `/chat/completions`, and may have a query.
    pub fn new(base_url: &str, model: impl Into<String>) -> Result<Self> {
        let endpoint = Endpoint::new(base_url)?;
        let origin = format!("https://{}/", endpoint.host());
        let provider =
            PROVIDERS.iter().find(|it| it.base_url.is_some_and(|url| url.starts_with(&origin)));
        Ok(Self { endpoint, model: model.into(), dialect: Dialect::of(provider) })
    }

    /// Begins with this provider's rules, whatever its host.
    pub(crate) fn with_rules_of(self, provider: &Provider) -> Self {
        Self { dialect: Dialect::of(Some(provider)), ..self }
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

    /// Uses the Responses API, and asks the server to store nothing. Without this, the client changes to that API
    /// once the server says that its model needs it.
    #[must_use]
    pub fn responses(self) -> Self {
        Self { dialect: self.dialect.with(Rule::OnlyResponses), ..self }
    }

    /// An embedding model of the same server.
    pub fn embedder(&self, model: impl Into<String>) -> OpenAiEmbedder {
        OpenAiEmbedder::new(self.endpoint.clone(), model.into())
    }

    async fn attempt(
        &self,
        call: Call<'_>,
        request: &ChatRequest,
        rules: &Rules,
    ) -> Result<ChatResponse> {
        let (model, stream) = (&self.model, call.is_streaming());
        if rules.uses_responses() {
            let body = responses::body(model, request, stream);
            let sent = self.endpoint.post("responses", &body, stream).await;
            return self.read::<responses::Reply>(call.with_request(request), sent).await;
        }
        let sent = self
            .endpoint
            .post("chat/completions", &Body { model, request, stream, rules }, stream)
            .await;
        self.read::<decode::Reply>(call.with_request(request), sent).await
    }

    async fn read<D: Decoder>(
        &self,
        call: Call<'_>,
        sent: Result<Response>,
    ) -> Result<ChatResponse> {
        let (mut reply, secrets) = (D::default(), &self.endpoint.secrets);
        let received = async { Self::receive(call, sent?, &mut reply).await }.await;
        let usage = reply.usage();
        let response = received.and_then(|failure| reply.finish(call.request(), failure));
        let mut response = response.map_err(|error| secrets.clean(error).with_usage(usage))?;
        response.warnings.iter_mut().for_each(|it| *it = secrets.hide(std::mem::take(it)));
        Ok(response)
    }

    /// Reads a stream or a whole reply, whichever comes, as servers ignore `stream` both ways. It gives
    /// why the body has ended early, if it has.
    async fn receive(
        call: Call<'_>,
        mut response: Response,
        reply: &mut impl Decoder,
    ) -> Result<Option<Error>> {
        let (mut splitter, mut size) = (Splitter::default(), 0);
        let (mut failure, mut last_chance) = (None, None);
        while !reply.is_done() {
            let chunk = match reply.has_finished() {
                true => {
                    let end = *last_chance.get_or_insert_with(|| Instant::now() + USAGE_TIMEOUT);
                    timeout_at(end, response.chunk()).await.unwrap_or(Ok(None))
                }
                false if splitter.is_within_value() || reply.has_warnings() => {
                    timeout(STALL_TIMEOUT, response.chunk()).await.unwrap_or_else(|_| {
                        let text = format!(
                            "the model server's reply stopped half-way for {STALL_TIMEOUT:?}"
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
                return Ok(failure);
            }
        }
        let _ = timeout(END_TIMEOUT, response.chunk()).await;
        Ok(None)
    }
}

#[async_trait]
impl ModelClient for OpenAi {
    fn name(&self) -> &str {
        &self.model
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        call.record_provider(self.dialect.provider.unwrap_or("openai"), self.endpoint.host());
        let send =
            |request: Arc<_>, rules| async move { self.attempt(call, &request, &rules).await };
        let response = self.dialect.ask(call, send).await?;
        for warning in &response.warnings {
            tracing::warn!(model = self.model, warning, "a model's reply may lack something");
        }
        Ok(response)
    }
}
