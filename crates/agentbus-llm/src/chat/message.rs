//! One message of a conversation with a model.

use std::borrow::Cow;

use base64::Engine;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Attachment;

/// Fields that only the provider understands.
pub(crate) type Opaque = Map<String, Value>;

/// An opaque field whose name begins so is for one of our clients, and means nothing to a server.
pub(crate) const OWN_FIELD_PREFIX: &str = "agentbus.";

/// Who a [`ChatMessage`] is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// The program, giving instructions.
    System,
    /// Whoever the model talks to.
    User,
    /// The model.
    Assistant,
    /// A tool that the model called.
    Tool,
}

/// A piece of a message's content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Text.
    Text(String),
    /// The URL of an image, which may be a `data:` URL.
    Image(String),
    /// An image or a file.
    Attachment(Attachment),
}

impl Part {
    pub(crate) fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) | Self::Attachment(_) => None,
        }
    }
}

/// One message of a conversation. It is serializable, with the provider's opaque fields.
///
/// ```
/// # use agentbus_llm::ChatMessage;
/// let question = ChatMessage::user("What is this?").with_image_url("https://example.com/a.png");
/// assert_eq!((question.text().as_ref(), question.parts().len()), ("What is this?", 2));
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChatMessage {
    role: Role,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tool_call_id: Option<String>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub(crate) opaque: Opaque,
}

impl ChatMessage {
    fn new(role: Role, text: String) -> Self {
        let parts = if text.is_empty() { Vec::new() } else { vec![Part::Text(text)] };
        Self { role, parts, tool_calls: Vec::new(), tool_call_id: None, opaque: Map::new() }
    }

    /// Instructions for the model.
    pub fn system(text: impl Into<String>) -> Self {
        Self::new(Role::System, text.into())
    }

    /// Something said to the model.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, text.into())
    }

    /// Something that the model said.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new(Role::Assistant, text.into())
    }

    /// The result of the [`ToolCall`] with this id.
    pub fn tool_result(call_id: impl Into<String>, text: impl Into<String>) -> Self {
        Self { tool_call_id: Some(call_id.into()), ..Self::new(Role::Tool, text.into()) }
    }

    /// Adds an image that the provider fetches.
    #[must_use]
    pub fn with_image_url(mut self, url: impl Into<String>) -> Self {
        self.parts.push(Part::Image(url.into()));
        self
    }

    /// Adds an image with a media type such as `image/png`.
    #[must_use]
    pub fn with_image(self, media_type: &str, bytes: &[u8]) -> Self {
        let data = base64::engine::general_purpose::STANDARD.encode(bytes);
        self.with_image_url(format!("data:{media_type};base64,{data}"))
    }

    /// Adds an image or a file to a user's message or a tool's result.
    #[must_use]
    pub fn with_attachment(mut self, attachment: Attachment) -> Self {
        self.parts.push(Part::Attachment(attachment));
        self
    }

    /// Adds a call to an assistant's message.
    #[must_use]
    pub fn with_tool_call(mut self, call: ToolCall) -> Self {
        self.tool_calls.push(call);
        self
    }

    /// Sets the fields that go back to the provider unchanged, such as signed reasoning.
    #[must_use]
    pub fn with_opaque(self, opaque: Map<String, Value>) -> Self {
        Self { opaque, ..self }
    }

    /// Who it is from.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Its text, images and files, in order.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// All of its text.
    pub fn text(&self) -> Cow<'_, str> {
        self.parts.iter().filter_map(Part::as_text).fold(Cow::Borrowed(""), |all, text| all + text)
    }

    /// The tools that the model asks for.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.tool_calls
    }

    /// The id of the call that this is the result of.
    pub fn tool_call_id(&self) -> Option<&str> {
        self.tool_call_id.as_deref()
    }

    /// The provider's own fields.
    pub fn opaque(&self) -> &Map<String, Value> {
        &self.opaque
    }

    /// A rough count of its tokens: one for each four bytes, 4 for the message, and 1,000 for an
    /// image.
    pub fn estimated_tokens(&self) -> u64 {
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => text.len(),
            Part::Image(_) => 4_000,
            Part::Attachment(it) => 4 * it.estimated_tokens(),
        });
        let calls = self.tool_calls.iter().map(|call| call.name.len() + call.arguments.len());
        4 + parts.chain(calls).sum::<usize>().div_ceil(4) as u64
    }

    pub(crate) fn has_media(&self) -> bool {
        self.parts.iter().any(|part| part.as_text().is_none())
    }

    /// The size of its images and files.
    pub(crate) fn media_bytes(&self) -> usize {
        let size = |part: &Part| match part {
            Part::Text(_) => 0,
            Part::Image(url) => url.len() * 3 / 4,
            Part::Attachment(it) => it.size(),
        };
        self.parts.iter().map(size).sum()
    }

    /// Replaces each image and file with a mention that has this remark.
    pub(crate) fn remove_media(&mut self, remark: &str) {
        self.replace_with_text(|part| match part {
            Part::Text(_) => None,
            Part::Image(_) => Some(format!("\n[an image{remark}]")),
            Part::Attachment(it) => Some(format!("\n{}", it.mention(remark))),
        });
    }

    pub(crate) fn inline_text_attachments(&mut self) {
        self.replace_with_text(
            |part| if let Part::Attachment(it) = part { it.as_text() } else { None },
        );
    }

    /// Joins the new text to any before it, as some servers take only a string.
    fn replace_with_text(&mut self, text_for: impl Fn(&Part) -> Option<String>) {
        if !self.has_media() {
            return;
        }
        for part in std::mem::take(&mut self.parts) {
            match (text_for(&part), self.parts.last_mut()) {
                (Some(text), Some(Part::Text(before))) => *before += &text,
                (Some(text), _) => self.parts.push(Part::Text(text.trim_start().to_owned())),
                (None, _) => self.parts.push(part),
            }
        }
    }
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub(crate) id: String,
    pub(crate) name: String,
    arguments: String,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub(crate) opaque: Opaque,
}

impl ToolCall {
    /// A call whose `arguments` should be JSON text.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl ToString) -> Self {
        let arguments = arguments.to_string();
        Self { id: id.into(), name: name.into(), arguments, opaque: Map::new() }
    }

    /// Sets the fields that go back to the provider unchanged, such as a thought signature.
    #[must_use]
    pub fn with_opaque(self, opaque: Map<String, Value>) -> Self {
        Self { opaque, ..self }
    }

    /// What its result refers to. The model chooses it and may use it again, so name an approval by
    /// its [`idempotency_key`](crate::ToolContext::idempotency_key) instead.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The arguments as the model wrote them, which may not be valid JSON.
    pub fn arguments(&self) -> &str {
        &self.arguments
    }

    /// The arguments as JSON. Nothing, or `null`, is an empty object, and an object that was
    /// encoded twice is decoded twice.
    pub fn parse_arguments(&self) -> Result<Value, serde_json::Error> {
        if self.arguments.trim().is_empty() {
            return Ok(Map::new().into());
        }
        Ok(match serde_json::from_str(&self.arguments)? {
            Value::Null => Map::new().into(),
            Value::String(text) => serde_json::from_str(&text).map_or(text.into(), Value::Object),
            value => value,
        })
    }

    /// The arguments as an object in any case, as servers refuse a history that holds others.
    pub(crate) fn arguments_object(&self) -> Value {
        let object = self.parse_arguments().ok().filter(Value::is_object);
        object.unwrap_or_else(|| serde_json::json!({ "invalid_arguments": self.arguments }))
    }

    /// That object as text, which is the model's own if that will do.
    pub(crate) fn arguments_text(&self) -> Cow<'_, str> {
        let text = self.arguments();
        let is_object =
            text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok();
        if is_object { text.into() } else { self.arguments_object().to_string().into() }
    }

    /// The provider's own fields.
    pub fn opaque(&self) -> &Map<String, Value> {
        &self.opaque
    }
}
