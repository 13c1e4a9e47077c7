//! Writes a request. What each one has is serialized in place, with no copy as a `Value`.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::chat::{
    ChatMessage, ChatRequest, OWN_FIELD_PREFIX, Opaque, OutputFormat, Part, Role, ToolCall,
    ToolChoice, ToolSpec,
};
use crate::provider::{Rule, Rules};

pub(super) struct Body<'a> {
    pub(super) model: &'a str,
    pub(super) request: &'a ChatRequest,
    pub(super) stream: bool,
    pub(super) rules: &'a Rules,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: &'a ToolSpec,
}

struct Message<'a>(&'a ChatMessage);
struct Call<'a>(&'a ToolCall);
struct Function<'a>(&'a ToolCall);

/// Writes a field, unless it is among those that are `given`.
fn set<M: SerializeMap>(
    map: &mut M,
    given: &Opaque,
    name: &str,
    value: impl Serialize,
) -> Result<(), M::Error> {
    if given.contains_key(name) { Ok(()) } else { map.serialize_entry(name, &value) }
}

/// Begins an object with the fields that a server has given, but for those that we write ourselves.
fn begin<S: Serializer>(
    serializer: S,
    given: Option<&Opaque>,
    ours: &[&str],
) -> Result<S::SerializeMap, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    let mut kept = given
        .into_iter()
        .flatten()
        .filter(|(name, _)| !name.starts_with(OWN_FIELD_PREFIX) && !ours.contains(&name.as_str()));
    kept.try_for_each(|(name, value)| map.serialize_entry(name, value))?;
    Ok(map)
}

impl Serialize for Body<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut map, request, extra) =
            (serializer.serialize_map(None)?, self.request, &self.request.extra);
        set(&mut map, extra, "model", self.model)?;
        set(&mut map, extra, "messages", Vec::from_iter(request.messages.iter().map(Message)))?;
        if !request.tools.is_empty() {
            set(
                &mut map,
                extra,
                "tools",
                Vec::from_iter(request.tools.iter().map(|function| Tool { function })),
            )?;
        }
        for (name, value) in self.options() {
            value.map_or(Ok(()), |value| set(&mut map, extra, name, value))?;
        }
        extra.iter().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}

impl Body<'_> {
    fn options(&self) -> [(&'static str, Option<Value>); 6] {
        let Self { request, stream, rules, .. } = *self;
        let choice = match &request.tool_choice {
            ToolChoice::Auto => None,
            ToolChoice::None => Some("none".into()),
            ToolChoice::Required => Some("required".into()),
            ToolChoice::Named(name) => {
                Some(json!({ "type": "function", "function": { "name": name } }))
            }
        };
        let format = match &request.format {
            OutputFormat::Text => None,
            OutputFormat::JsonObject => Some(json!({ "type": "json_object" })),
            OutputFormat::JsonSchema(schema) => Some(
                json!({ "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } }),
            ),
        };
        let has_options = stream && !rules.has(Rule::NoStreamOptions);
        [
            ("tool_choice", choice.filter(|_| !request.tools.is_empty())),
            ("response_format", format),
            ("temperature", request.temperature.map(Value::from)),
            ("max_tokens", request.max_tokens.map(Value::from)),
            ("stream", stream.then_some(true.into())),
            ("stream_options", has_options.then(|| json!({ "include_usage": true }))),
        ]
    }
}

impl Serialize for Message<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (message, given, calls) = (self.0, self.0.opaque(), self.0.tool_calls());
        let mut map = begin(serializer, Some(given), &["role", "tool_calls", "tool_call_id"])?;
        let role = match message.role() {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
            Role::Tool => "tool",
        };
        map.serialize_entry("role", role)?;
        match message.parts() {
            [] if !calls.is_empty() => set(&mut map, given, "content", ())?,
            [] | [Part::Text(_)] => set(&mut map, given, "content", message.text())?,
            parts => set(&mut map, given, "content", Vec::from_iter(parts.iter().map(part)))?,
        }
        if !calls.is_empty() {
            map.serialize_entry("tool_calls", &Vec::from_iter(calls.iter().map(Call)))?;
        }
        if let Some(id) = message.tool_call_id() {
            map.serialize_entry("tool_call_id", id)?;
        }
        map.end()
    }
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(url) => json!({ "type": "image_url", "image_url": { "url": url } }),
        Part::Attachment(it) if it.is_image() => {
            json!({ "type": "image_url", "image_url": { "url": it.data_url() } })
        }
        Part::Attachment(it) => {
            json!({ "type": "file", "file": { "filename": it.file_name(), "file_data": it.data_url() } })
        }
    }
}

impl Serialize for Call<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = begin(serializer, Some(self.0.opaque()), &["id", "type", "function"])?;
        map.serialize_entry("id", self.0.id())?;
        map.serialize_entry("type", "function")?;
        map.serialize_entry("function", &Function(self.0))?;
        map.end()
    }
}

impl Serialize for Function<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let call = self.0;
        let given = call.opaque().get("function").and_then(Value::as_object);
        let mut map = begin(serializer, given, &["name", "arguments"])?;
        map.serialize_entry("name", call.name())?;
        map.serialize_entry("arguments", &call.arguments_text())?;
        map.end()
    }
}
