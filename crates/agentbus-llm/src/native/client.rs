//! The client, with guards for where genai is silent or says too much.

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use genai::adapter::AdapterKind;
use genai::chat::{self as theirs, ChatStreamEvent, ContentPart};
use genai::resolver::{AuthData, Endpoint};
use genai::{Client, ModelIden, ServiceTarget, webc};
use serde_json::json;

use super::convert;
use crate::chat::{ChatRequest, ChatResponse, Role};
use crate::client::{Call, Delta, ModelClient};
use crate::error::{Error, ErrorKind, Result};
use crate::http::{self, LARGEST_REPLY, Secrets};
use crate::provider::{Dialect, PROVIDERS, error_in, provider_text};

/// A client for Anthropic's, Gemini's or Bedrock's own protocol.
///
/// What genai would leave out of a request is an error here: an image by URL for Anthropic and
/// Bedrock, and extra fields for Bedrock. Where it cannot ask for a JSON format or a tool,
/// the system message does.
///
/// ```
/// # use agentbus_llm::{GenAi, Model, RetryPolicy};
/// let client = GenAi::anthropic("claude-haiku-4-5", "the key")?;
/// let model = Model::new(client).retry(RetryPolicy::default());
/// # Ok::<(), agentbus_llm::Error>(())
/// ```
#[derive(Clone)]
pub struct GenAi {
    client: Client,
    kind: AdapterKind,
    model: String,
    base_url: String,
    host: String,
    caches_prompts: bool,
    key: String,
    secrets: Secrets,
    dialect: Dialect,
}

impl GenAi {
    /// A client for Anthropic's Messages API.
    pub fn anthropic(model: &str, key: &str) -> Result<Self> {
        Self::new(AdapterKind::Anthropic, "https://api.anthropic.com/v1", model, key)
    }

    /// A client for the Gemini API.
    pub fn gemini(model: &str, key: &str) -> Result<Self> {
        Self::new(
            AdapterKind::Gemini,
            "https://generativelanguage.googleapis.com/v1beta",
            model,
            key,
        )
    }

    /// A client for Bedrock's Converse API, with a Bedrock API key.
    pub fn bedrock(region: &str, model: &str, key: &str) -> Result<Self> {
        if region.is_empty() || !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(Error::config(format!("{region:?} is not a region such as us-east-1")));
        }
        let url = format!("https://bedrock-runtime.{region}.amazonaws.com");
        Self::new(AdapterKind::BedrockApi, &url, model, key)
    }

    /// Sends requests to another server with the same protocol.
    pub fn base_url(self, base_url: &str) -> Result<Self> {
        let moved = Self::new(self.kind, base_url, &self.model, &self.key)?;
        Ok(Self { caches_prompts: self.caches_prompts, ..moved })
    }

    /// Whether Anthropic is asked to cache prompts. By default it is, for a request that has tools or an earlier answer,
    /// as the next one is then likely to begin with it. Writing to the cache costs more than plain input.
    #[must_use]
    pub fn prompt_caching(self, caches_prompts: bool) -> Self {
        Self { caches_prompts, ..self }
    }

    fn with_caching<'a>(&self, request: &'a ChatRequest) -> Cow<'a, ChatRequest> {
        let goes_on = !request.tools.is_empty()
            || request.messages.iter().any(|it| it.role() == Role::Assistant);
        let mut request = Cow::Borrowed(request);
        if self.kind == AdapterKind::Anthropic && self.caches_prompts && goes_on {
            request.to_mut().extra.entry("cache_control").or_insert(json!({ "type": "ephemeral" }));
        }
        request
    }

    fn new(kind: AdapterKind, base_url: &str, model: &str, key: &str) -> Result<Self> {
        let (url, key, mut secrets) = (http::parse_url(base_url)?, key.trim(), Secrets::default());
        secrets.add(key);
        let client =
            Client::builder().with_reqwest(http::client(&url)?.build().map_err(http::unsent)?);
        let client = client.build().map_err(|error| Error::config(error.to_string()))?;
        let base_url = format!("{}/", url.as_str().trim_end_matches('/'));
        let name = match kind {
            AdapterKind::Anthropic => "anthropic",
            AdapterKind::Gemini => "google",
            _ => "bedrock",
        };
        let dialect = Dialect::of(PROVIDERS.iter().find(|provider| provider.name == name));
        let (model, key, host) =
            (model.into(), key.into(), url.host_str().unwrap_or_default().into());
        Ok(Self {
            client,
            kind,
            model,
            base_url,
            host,
            caches_prompts: true,
            key,
            secrets,
            dialect,
        })
    }

    async fn ask(&self, call: Call<'_>) -> Result<ChatResponse> {
        let target = ServiceTarget {
            endpoint: Endpoint::from_owned(self.base_url.as_str()),
            auth: AuthData::from_single(&self.key),
            model: ModelIden::new(self.kind, &self.model),
        };
        let (request, options) = convert::request(self.kind, call.request())?;
        if !call.is_streaming() {
            let reply =
                self.client.exec_chat(target, request, Some(&options)).await.map_err(translate)?;
            return convert::response(
                self.kind,
                reply.content.into_parts(),
                reply.stop_reason,
                &reply.usage,
            );
        }

        let reply = self.client.exec_chat_stream(target, request, Some(&options)).await;
        let (mut events, mut size) = (reply.map_err(translate)?.stream, 0);
        let mut written = std::collections::HashMap::new();
        while let Some(event) = events.next().await {
            let delta = match event.map_err(translate)? {
                ChatStreamEvent::Chunk(chunk) => Delta::Text(chunk.content),
                ChatStreamEvent::ReasoningChunk(chunk) => Delta::Reasoning(chunk.content),
                ChatStreamEvent::ToolCallChunk(theirs::ToolChunk { tool_call }) => {
                    written.insert(tool_call.call_id, tool_call.fn_arguments);
                    continue;
                }
                // For Gemini and Bedrock, a cut stream also has an end, but one with no reason.
                ChatStreamEvent::End(end) if end.captured_stop_reason.is_some() => {
                    let mut parts =
                        end.captured_content.map(|it| it.into_parts()).unwrap_or_default();
                    for part in &mut parts {
                        // It replaces arguments that are not JSON with `{}`, and the tool would run.
                        if let ContentPart::ToolCall(call) = part
                            && let Some(text) = written.remove(&call.call_id)
                            && text.as_str().is_some_and(is_broken)
                        {
                            call.fn_arguments = text;
                        }
                    }
                    let usage = end.captured_usage.unwrap_or_default();
                    return convert::response(self.kind, parts, end.captured_stop_reason, &usage);
                }
                _ => continue,
            };
            let (Delta::Text(text) | Delta::Reasoning(text)) = &delta;
            size += text.len();
            if size > LARGEST_REPLY {
                return Err(http::too_large(LARGEST_REPLY));
            }
            call.send(delta).await;
        }
        Err(http::cut_short("the server never said that it had finished"))
    }
}

fn is_broken(arguments: &str) -> bool {
    !arguments.is_empty() && serde_json::from_str::<serde::de::IgnoredAny>(arguments).is_err()
}

/// Keeps the status and the provider's text, and leaves out the request, which genai would quote.
fn translate(error: genai::Error) -> Error {
    use genai::Error::{
        ChatResponse, ChatResponseGeneration, HttpError, StreamParse, WebModelCall, WebStream,
    };
    match error {
        HttpError { status, body, headers, .. }
        | WebModelCall {
            webc_error: webc::Error::ResponseFailedStatus { status, body, headers },
            ..
        } => http::refusal(status, Some(&headers), &body),
        WebModelCall { webc_error: webc::Error::Reqwest(error), .. } => transport(error),
        WebStream { error, .. } => match error.downcast::<genai::Error>() {
            Ok(inner) => translate(*inner),
            Err(error) => error.downcast().map_or_else(http::cut_short, |error| transport(*error)),
        },
        ChatResponse { body, .. } => error_in(&body).unwrap_or_else(|| {
            let text = format!("the model server reported: {}", provider_text(&body));
            Error::new(ErrorKind::Provider, text)
        }),
        ChatResponseGeneration { cause, .. } => {
            Error::malformed(format!("cannot read the reply: {cause}"))
        }
        error @ (StreamParse { .. } | WebModelCall { .. }) => Error::malformed(error.to_string()),
        error => Error::config(error.to_string()),
    }
}

fn transport(error: reqwest::Error) -> Error {
    if error.is_body() || error.is_decode() { http::broken(error) } else { http::unsent(error) }
}

#[async_trait]
impl ModelClient for GenAi {
    fn name(&self) -> &str {
        &self.model
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        let send = |request: Arc<_>, _| async move {
            self.ask(call.with_request(&request)).await.map_err(|error| self.secrets.clean(error))
        };
        call.record_provider(self.dialect.provider.unwrap_or_default(), &self.host);
        self.dialect.ask(call.with_request(&self.with_caching(call.request())), send).await
    }
}

impl std::fmt::Debug for GenAi {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GenAi").field(&self.kind).field(&self.model).finish()
    }
}
