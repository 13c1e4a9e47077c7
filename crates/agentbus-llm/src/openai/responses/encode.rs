//! Writes a request.

use serde_json::{Map, Value, json};

use super::ITEMS;
use crate::chat::{ChatMessage, ChatRequest, OutputFormat, Part, Role, ToolCall, ToolChoice};

/// Options of chat completions that go by another name here, so that a request suits both.
const RENAMED: [(&str, &[&str]); 3] = [
    ("reasoning_effort", &["reasoning", "effort"]),
    ("verbosity", &["text", "verbosity"]),
    ("max_completion_tokens", &["max_output_tokens"]),
];

pub(in crate::openai) fn body(model: &str, request: &ChatRequest, stream: bool) -> Value {
    let input = Value::from_iter(request.messages.iter().flat_map(items));
    let mut body = json!({ "model": model, "store": false, "stream": stream });
    body["input"] = input;
    if !request.tools.is_empty() {
        // Unless it is told otherwise, the server makes a schema strict, and so requires each optional property.
        let tools = request.tools.iter().map(|it| {
            json!({
                "type": "function",
                "name": it.name(),
                "description": it.description(),
                "parameters": it.parameters(),
                "strict": false,
            })
        });
        body["tools"] = tools.collect();
        body["tool_choice"] = match &request.tool_choice {
            ToolChoice::Named(name) => json!({ "type": "function", "name": name }),
            choice => json!(choice),
        };
    }
    match &request.format {
        OutputFormat::Text => {}
        OutputFormat::JsonObject => body["text"]["format"] = json!({ "type": "json_object" }),
        OutputFormat::JsonSchema(schema) => {
            body["text"]["format"] = json!({ "type": "json_schema", "name": "answer", "schema": schema, "strict": false });
        }
    }
    request.temperature.inspect(|&it| body["temperature"] = it.into());
    request.max_tokens.inspect(|&it| body["max_output_tokens"] = it.into());
    for (name, value) in &request.extra {
        let path = RENAMED.iter().find(|(other, _)| other == name).map(|(_, path)| *path);
        let nest = |value, step: &&str| Map::from_iter([((*step).to_owned(), value)]).into();
        override_with(&mut body, path.unwrap_or(&[name]).iter().rev().fold(value.clone(), nest), 2);
    }
    body
}

/// Objects are merged down to this depth, so that `text.verbosity` leaves `text.format` alone.
fn override_with(old: &mut Value, new: Value, depth: usize) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) if depth > 0 => {
            for (name, value) in new {
                override_with(old.entry(name).or_insert(Value::Null), value, depth - 1);
            }
        }
        (old, new) => *old = new,
    }
}

fn items(message: &ChatMessage) -> Vec<Value> {
    let content = || match message.parts() {
        [] | [Part::Text(_)] => message.text().into(),
        parts => Value::from_iter(parts.iter().map(part)),
    };
    match (message.role(), message.opaque().get(ITEMS)) {
        (Role::Assistant, Some(Value::Array(items))) => as_they_came(items, message.tool_calls()),
        (Role::Assistant, _) => {
            let said = json!({ "type": "message", "role": "assistant", "content": message.text() });
            let calls = message
                .tool_calls()
                .iter()
                .map(|it| with_call(json!({ "type": "function_call" }), it));
            (!message.text().is_empty()).then_some(said).into_iter().chain(calls).collect()
        }
        (Role::Tool, _) => {
            vec![
                json!({ "type": "function_call_output", "call_id": message.tool_call_id(), "output": content() }),
            ]
        }
        (role, _) => vec![json!({ "type": "message", "role": role, "content": content() })],
    }
}

/// The names and ids of the calls may have been made to suit the server.
fn as_they_came(items: &[Value], calls: &[ToolCall]) -> Vec<Value> {
    let mut calls = calls.iter();
    let item = |item: &Value| match item["type"].as_str() {
        Some("function_call") => Some(with_call(item.clone(), calls.next()?)),
        _ => Some(item.clone()),
    };
    items.iter().filter_map(item).collect()
}

fn with_call(mut item: Value, call: &ToolCall) -> Value {
    (item["call_id"], item["name"]) = (call.id().into(), call.name().into());
    item["arguments"] = call.arguments_text().into();
    item
}

fn part(part: &Part) -> Value {
    let image = |url: &str| json!({ "type": "input_image", "image_url": url, "detail": "auto" });
    match part {
        Part::Text(text) => json!({ "type": "input_text", "text": text }),
        Part::Image(url) => image(url),
        Part::Attachment(it) if it.is_image() => image(&it.data_url()),
        Part::Attachment(it) => {
            json!({ "type": "input_file", "filename": it.file_name(), "file_data": it.data_url() })
        }
    }
}
