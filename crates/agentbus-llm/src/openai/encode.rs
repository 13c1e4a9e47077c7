//! Writes a request.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::chat::{
    ChatMessage, ChatRequest, GENAI_FIELD, Opaque, OutputFormat, Part, Role, ToolCall, ToolChoice,
};
use crate::provider::{Rule, Rules};

pub(super) fn body(model: &str, request: &ChatRequest, stream: bool, rules: &Rules) -> Opaque {
    let mut body = Opaque::new();
    let mut set = |name: &str, value: Value| drop(body.insert(name.into(), value));
    set("model", model.into());
    set("messages", request.messages.iter().map(message).collect());
    if !request.tools.is_empty() {
        let tools =
            request.tools.iter().map(|tool| json!({ "type": "function", "function": tool }));
        set("tools", tools.collect());
        match &request.tool_choice {
            ToolChoice::Auto => {}
            ToolChoice::None => set("tool_choice", "none".into()),
            ToolChoice::Required => set("tool_choice", "required".into()),
            ToolChoice::Named(name) => {
                set("tool_choice", json!({ "type": "function", "function": { "name": name } }));
            }
        }
    }
    match &request.format {
        OutputFormat::Text => {}
        OutputFormat::JsonObject => set("response_format", json!({ "type": "json_object" })),
        OutputFormat::JsonSchema(schema) => {
            let schema = json!({ "name": "answer", "schema": schema });
            set("response_format", json!({ "type": "json_schema", "json_schema": schema }));
        }
    }
    if let Some(temperature) = request.temperature {
        set("temperature", temperature.into());
    }
    if let Some(tokens) = request.max_tokens {
        set("max_tokens", tokens.into());
    }
    if stream {
        set("stream", true.into());
        if !rules.has(Rule::NoStreamOptions) {
            set("stream_options", json!({ "include_usage": true }));
        }
    }
    body.extend(request.extra.clone());
    body
}

fn message(message: &ChatMessage) -> Value {
    let mut fields = message.opaque().clone();
    fields.remove(GENAI_FIELD);
    let role = match message.role() {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
        Role::Tool => "tool",
    };
    fields.insert("role".into(), role.into());
    fields.entry("content").or_insert_with(|| match message.parts() {
        [] if !message.tool_calls().is_empty() => Value::Null,
        [] | [Part::Text(_)] => message.text().into(),
        parts => parts.iter().map(part).collect(),
    });
    if !message.tool_calls().is_empty() {
        fields.insert("tool_calls".into(), message.tool_calls().iter().map(call).collect());
    }
    if let Some(id) = message.tool_call_id() {
        fields.insert("tool_call_id".into(), id.into());
    }
    fields.into()
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(url) => json!({ "type": "image_url", "image_url": { "url": url } }),
    }
}

fn call(call: &ToolCall) -> Value {
    let text = call.arguments();
    let is_object =
        text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok();
    let arguments = if is_object { text.to_owned() } else { call.arguments_object().to_string() };

    let mut fields = call.opaque().clone();
    fields.remove(GENAI_FIELD);
    let mut function = match fields.remove("function") {
        Some(Value::Object(function)) => function,
        _ => Opaque::new(),
    };
    function.extend([("name".into(), call.name().into()), ("arguments".into(), arguments.into())]);
    fields.insert("id".into(), call.id().into());
    fields.insert("type".into(), "function".into());
    fields.insert("function".into(), function.into());
    fields.into()
}
