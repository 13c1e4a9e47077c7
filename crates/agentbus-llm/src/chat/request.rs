//! What a model is asked.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::ChatMessage;
use crate::schema;

/// A tool as the model sees it. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ToolSpec(Arc<Spec>);

#[derive(Debug, Serialize)]
struct Spec {
    name: String,
    description: String,
    parameters: Value,
    #[serde(skip)]
    tokens: OnceLock<u64>,
}

impl PartialEq for Spec {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.description, &self.parameters)
            == (&other.name, &other.description, &other.parameters)
    }
}

impl ToolSpec {
    /// A tool whose arguments follow this JSON Schema.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self(Arc::new(Spec {
            name: name.into(),
            description: description.into(),
            parameters,
            tokens: OnceLock::new(),
        }))
    }

    /// A tool whose arguments are the fields of `A` and no others, or none if `A` is `()`. The
    /// fields' doc comments describe them to the model.
    pub fn of<A: JsonSchema>(name: impl Into<String>, description: impl Into<String>) -> Self {
        let mut schema = schema::derive::<A>();
        if schema["type"] == "null" {
            schema = json!({ "type": "object" });
        }
        let is_open = ["additionalProperties", "allOf", "anyOf", "oneOf", "$ref"]
            .iter()
            .any(|keyword| schema.get(keyword).is_some());
        if schema["type"] == "object"
            && !is_open
            && let Some(schema) = schema.as_object_mut()
        {
            schema.entry("properties").or_insert(json!({}));
            schema.insert("additionalProperties".into(), false.into());
        }
        Self::new(name, description, schema)
    }

    /// The name that the model calls it by. One that providers would refuse is changed on the way.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What it is for.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The JSON Schema of its arguments.
    pub fn parameters(&self) -> &Value {
        &self.0.parameters
    }
}

/// Whether the model must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It must not.
    None,
    /// It must call some tool.
    Required,
    /// It must call this tool.
    Named(String),
}

/// The form of a model's answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OutputFormat {
    /// Any text.
    #[default]
    Text,
    /// Any JSON object.
    JsonObject,
    /// JSON that follows this schema.
    JsonSchema(Value),
}

/// A conversation so far, with the options for the model's next message.
///
/// ```
/// # use agentbus_llm::ChatRequest;
/// let request = ChatRequest::new().system("Be brief.").user("Why is the sky blue?").max_tokens(99);
/// assert_eq!(request.messages.len(), 2);
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ChatRequest {
    /// The conversation, oldest first.
    pub messages: Vec<ChatMessage>,
    /// The tools on offer.
    pub tools: Vec<ToolSpec>,
    /// Whether the model must call one.
    pub tool_choice: ToolChoice,
    /// The form of the answer.
    pub format: OutputFormat,
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// The most tokens that the answer may have.
    pub max_tokens: Option<u32>,
    /// Further fields for the body of the provider's request, which override ours.
    pub extra: Map<String, Value>,
    /// The time limit of one call, with its waits and retries.
    #[serde(skip)]
    pub timeout: Option<Duration>,
    /// How often the model is asked again after output that is not valid. The default is 2.
    #[serde(skip)]
    pub output_retries: u32,
}

impl Default for ChatRequest {
    fn default() -> Self {
        Self {
            messages: Vec::new(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            format: OutputFormat::Text,
            temperature: None,
            max_tokens: None,
            extra: Map::new(),
            timeout: None,
            output_retries: 2,
        }
    }
}

impl ChatRequest {
    /// A request with no messages yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a message.
    #[must_use]
    pub fn message(mut self, message: ChatMessage) -> Self {
        self.messages.push(message);
        self
    }

    /// Adds a system message.
    #[must_use]
    pub fn system(self, text: impl Into<String>) -> Self {
        self.message(ChatMessage::system(text))
    }

    /// Adds a user's message.
    #[must_use]
    pub fn user(self, text: impl Into<String>) -> Self {
        self.message(ChatMessage::user(text))
    }

    /// Offers a tool.
    #[must_use]
    pub fn tool(mut self, tool: ToolSpec) -> Self {
        self.tools.push(tool);
        self
    }

    /// Sets whether the model must call a tool.
    #[must_use]
    pub fn tool_choice(self, tool_choice: ToolChoice) -> Self {
        Self { tool_choice, ..self }
    }

    /// Sets the form of the answer.
    #[must_use]
    pub fn format(self, format: OutputFormat) -> Self {
        Self { format, ..self }
    }

    /// Sets the sampling temperature.
    #[must_use]
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Limits the length of the answer.
    #[must_use]
    pub fn max_tokens(self, tokens: u32) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Adds a field to the body of the provider's request, such as `seed` or `top_p`.
    #[must_use]
    pub fn extra(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.extra.insert(name.into(), value.into());
        self
    }

    /// Limits the time of one call, with its waits and retries.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets how often invalid structured output is asked for again.
    #[must_use]
    pub fn output_retries(self, output_retries: u32) -> Self {
        Self { output_retries, ..self }
    }

    /// A rough count of the tokens of its messages and tools.
    pub(crate) fn estimated_tokens(&self) -> u64 {
        let tools = self
            .tools
            .iter()
            .map(|tool| *tool.0.tokens.get_or_init(|| json!(tool).to_string().len() as u64 / 4));
        self.messages.iter().map(ChatMessage::estimated_tokens).chain(tools).sum()
    }

    /// JSON that is the same for equal requests, whatever order serde_json keeps keys in.
    pub(crate) fn canonical(&self) -> Value {
        let mut value = json!(self);
        value.sort_all_objects();
        value
    }
}

/// A request with one message from the user.
impl From<&str> for ChatRequest {
    fn from(text: &str) -> Self {
        Self::new().user(text)
    }
}
