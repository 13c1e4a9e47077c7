//! Reads messages that name a tool, as games send them.

use serde_json::{Map, Value};

use super::message::{AgentMessage, text_of};
use crate::chat::ToolCall;

/// Makes an object of whatever a game sends.
///
/// An object stays as it is. Text that holds a JSON object is parsed: if that has a `messages`
/// array, its last element is used, and its `content` is made text. Anything else becomes
/// `{"content": text}`.
///
/// ```
/// # use serde_json::{Value, json};
/// let input = json!(r#"{"messages": [{"content": "Hi"}, {"content": 7}]}"#);
/// assert_eq!(Value::from(agentbus_llm::normalize(input)), json!({"content": "7"}));
/// ```
pub fn normalize(input: Value) -> Map<String, Value> {
    let wrapped = |value: &Value| Map::from_iter([("content".to_owned(), text_of(value).into())]);
    let parsed = match input {
        Value::Object(fields) => return fields,
        Value::String(ref text) => serde_json::from_str::<Map<_, _>>(text).ok(),
        _ => None,
    };
    let Some(parsed) = parsed else { return wrapped(&input) };
    let mut fields = match parsed.get("messages").and_then(|list| list.as_array()?.last()) {
        Some(Value::Object(last)) => last.clone(),
        Some(last) => return wrapped(last),
        None => parsed,
    };
    if let Some(content) = fields.get_mut("content") {
        *content = text_of(content).into();
    }
    fields
}

/// The call that a message asks for: in its data, its text, or the JSON text of either's `content`.
pub(super) fn requested_call(message: &AgentMessage) -> Option<ToolCall> {
    let text = message.content.as_deref().filter(|text| text.trim_start().starts_with('{'));
    let inputs = message.structured_content.clone().into_iter().chain(text.map(Value::from));
    let mut fields = inputs
        .map(normalize)
        .flat_map(|outer| {
            [outer.get("content").cloned().map(normalize), Some(outer)].into_iter().rev().flatten()
        })
        .find(|fields| fields.get("tool_call").is_some_and(|name| !name.is_null() && name != ""))?;
    let name = text_of(&fields.shift_remove("tool_call")?);
    fields.shift_remove("content");
    fields.shift_remove("agent_guid");
    Some(ToolCall::new(&message.message_id, name, Value::from(fields)))
}
