//! Answers that are Rust values.

use agentbus::Context;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::chat::{ChatMessage, ChatRequest, FinishReason, OutputFormat};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::model::Model;
use crate::schema::{self, Checker};

impl Model {
    /// Asks for a `T`. Unless the request has a JSON [format](ChatRequest::format), the schema of
    /// `T` is used, which for most providers must be a struct.
    ///
    /// An enclosing code fence is stripped. Invalid output goes back to the model with its faults,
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
        let schema = match &request.format {
            OutputFormat::JsonSchema(schema) => schema.clone(),
            _ => serde_json::json!({ "type": "object" }),
        };
        let checker = Checker::cached(&schema)?;
        let mut retries = 0;
        loop {
            let response = self.complete(&request, ctx).await?;
            let text = response.text();
            let mut fault = match parse(&text, &checker).and_then(&mut check) {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            if response.finish == FinishReason::Length {
                fault += " (the answer was cut off at the token limit)";
            }
            if retries == request.output_retries {
                let (tries, text) = (u64::from(retries) + 1, excerpt(&text, 200));
                let text =
                    format!("no valid output in {tries} tries: {fault}; the last was {text:?}");
                return Err(Error::new(ErrorKind::InvalidOutput, text));
            }
            retries += 1;
            // Tool calls are left out, as they would need results.
            if !text.is_empty() {
                request.messages.push(ChatMessage::assistant(text));
            }
            request.messages.push(ChatMessage::user(format!(
                "That answer is not valid: {fault}\nAnswer again, with only JSON that follows this \
                 schema: {schema}"
            )));
        }
    }
}

fn parse<T: DeserializeOwned>(text: &str, checker: &Checker) -> Result<T, String> {
    let value: Value = serde_json::from_str(unfenced(text))
        .map_err(|error| format!("it is not JSON ({error})"))?;
    checker.check(&value)?;
    serde_json::from_value(value).map_err(|error| error.to_string())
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
