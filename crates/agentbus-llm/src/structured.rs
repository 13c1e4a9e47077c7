//! Answers that are Rust values.

use std::sync::Arc;

use agentbus::Context;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::chat::{ChatMessage, ChatRequest, ChatResponse, FinishReason, OutputFormat, Role};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Model;
use crate::provider::redact;
use crate::schema::{self, Checker};

impl Model {
    /// Asks for a `T`. Unless the request has a JSON [format](ChatRequest::format), the schema of
    /// `T` is used, which for most providers must be a struct.
    ///
    /// An enclosing code fence is stripped, and so is `<think>..</think>`. Invalid output goes back to the model with its faults,
    /// [twice by default](ChatRequest::output_retries), and then the call fails with
    /// [`InvalidOutput`](ErrorKind::InvalidOutput). Dropping the future abandons the call.
    ///
    /// The process keeps the 128 schemas that were used last compiled, if each is at most 64 KiB.
    ///
    /// ```
    /// # use agentbus_llm::{Model, Scripted};
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct City {
    ///     name: String,
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), agentbus_llm::Error> {
    /// let model = Model::new(Scripted::new().say("Paris!").say(r#"{"name": "Paris"}"#));
    /// let city: City = model.structured(&"The capital of France?".into(), None).await?;
    /// assert_eq!(city.name, "Paris");
    /// # Ok(()) }
    /// ```
    pub async fn structured<T: DeserializeOwned + JsonSchema>(
        &self,
        request: &ChatRequest,
        ctx: impl Into<Option<&Context>>,
    ) -> Result<T> {
        self.structured_with(request, ctx, Ok).await
    }

    /// As [`structured`](Self::structured), with a check of your own. The text of its error goes
    /// back to the model. Dropping the future abandons the call.
    pub async fn structured_with<T: DeserializeOwned + JsonSchema, U>(
        &self,
        request: &ChatRequest,
        ctx: impl Into<Option<&Context>>,
        mut check: impl FnMut(T) -> Result<U, String>,
    ) -> Result<U> {
        let (mut request, ctx) = (request.clone(), ctx.into());
        if request.format == OutputFormat::Text {
            request.format = OutputFormat::JsonSchema(schema::derive::<T>());
        }
        let mut output = Output::of(&request)?;
        loop {
            let response = self.complete(&request, ctx).await?;
            let typed =
                |value| T::deserialize(value).map_err(|error: serde_json::Error| error.to_string());
            match output.parse(&response.text()).and_then(typed).and_then(&mut check) {
                Ok(value) => return Ok(value),
                Err(fault) => output.correct(fault, &response, &mut request)?,
            }
        }
    }
}

/// Checks answers against a request's format, and counts those that fail.
pub(crate) struct Output {
    schema: Value,
    checker: Arc<Checker>,
    retries: u32,
}

impl Output {
    pub(crate) fn of(request: &ChatRequest) -> Result<Self> {
        let schema = match &request.format {
            OutputFormat::JsonSchema(schema) => schema.clone(),
            _ => serde_json::json!({ "type": "object" }),
        };
        Ok(Self { checker: Checker::cached(&schema)?, schema, retries: 0 })
    }

    pub(crate) fn parse(&self, text: &str) -> Result<Value, String> {
        let value = json_in(text).map_err(|error| format!("it is not JSON ({error})"))?;
        self.checker.check(&value).map(|()| value)
    }

    /// Adds the answer and its fault to the request, or fails if it has had its tries.
    pub(crate) fn correct(
        &mut self,
        mut fault: String,
        response: &ChatResponse,
        request: &mut ChatRequest,
    ) -> Result<()> {
        let text = response.text();
        if response.finish == FinishReason::Length {
            fault += " (the answer was cut off at the token limit)";
        }
        if self.retries == request.output_retries {
            // The fault may quote the answer, and that what only the model was to read.
            let unseen =
                request.messages.iter().filter(|it| matches!(it.role(), Role::System | Role::Tool));
            let (tries, fault) =
                (u64::from(self.retries) + 1, redact(&fault, unseen.map(ChatMessage::text)));
            let text = format!("no valid output in {tries} tries: {fault}");
            return Err(Error::new(ErrorKind::InvalidOutput, text));
        }
        self.retries += 1;
        // Tool calls are left out, as they would need results.
        if !text.is_empty() {
            request.messages.push(ChatMessage::assistant(text));
        }
        request.messages.push(ChatMessage::user(format!(
            "That answer is not valid: {fault}\nAnswer again, with only JSON that follows this \
             schema: {}",
            self.schema
        )));
        Ok(())
    }
}

/// What follows a reasoning model's thoughts. Some servers leave out the tag that opens them.
pub(crate) fn after_thoughts(text: &str) -> &str {
    text.split_once("</think>").map_or(text, |(_, answer)| answer)
}

pub(crate) fn json_in(text: &str) -> serde_json::Result<Value> {
    let parse = |text| serde_json::from_str(unfenced(text));
    parse(text).or_else(|_| parse(after_thoughts(text)))
}

fn unfenced(text: &str) -> &str {
    let text = text.trim();
    if !(text.starts_with("```") && text.ends_with("```")) {
        return text;
    }
    let inside = text.trim_matches('`');
    match inside.get(..4) {
        Some(language) if language.eq_ignore_ascii_case("json") => &inside[4..],
        _ => inside,
    }
}
