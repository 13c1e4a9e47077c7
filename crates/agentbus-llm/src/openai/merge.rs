//! Gathers the fields that we do not know from the chunks of a stream.

use serde_json::Value;

use crate::chat::Opaque;

/// Adds a chunk's fields. Text and lists grow, except that a value which is only repeated, as
/// signatures are, stays as it was. Nulls say nothing.
pub(super) fn merge(into: &mut Opaque, fields: Opaque) {
    for (name, value) in fields {
        let is_prose = ["reasoning", "thinking", "content", "text", "transcript"]
            .iter()
            .any(|word| name.ends_with(word));
        match (into.get_mut(&name), value) {
            (_, Value::Null) => {}
            (Some(Value::String(old)), Value::String(more)) if is_prose || *old != more => {
                old.push_str(&more);
            }
            (Some(Value::Array(old)), Value::Array(more)) => old.extend(more),
            (Some(Value::Object(old)), Value::Object(more)) => merge(old, more),
            (_, value) => drop(into.insert(name, value)),
        }
    }
}

/// Makes one block of the streamed pieces of `reasoning_details` that have the same index and type.
/// Encrypted blocks come whole.
pub(super) fn join_reasoning(details: &mut Vec<Value>) {
    for piece in std::mem::take(details) {
        let is_same = |block: &&mut Value| {
            piece["type"] != "reasoning.encrypted"
                && ["type", "index"].iter().all(|name| block[name] == piece[name])
        };
        let (Some(Value::Object(block)), Value::Object(fields)) =
            (details.iter_mut().rfind(is_same), &piece)
        else {
            details.push(piece);
            continue;
        };
        for (name, value) in fields.iter().filter(|(_, it)| !it.is_null() && *it != "") {
            match (block.get_mut(name), value) {
                (Some(Value::String(old)), Value::String(more))
                    if name == "text" || name == "summary" =>
                {
                    old.push_str(more);
                }
                _ => drop(block.insert(name.clone(), value.clone())),
            }
        }
    }
}

/// Takes a field that has some text.
pub(super) fn take_text(fields: &mut Opaque, name: &str) -> Option<String> {
    match fields.remove(name)? {
        Value::String(text) => Some(text).filter(|text| !text.is_empty()),
        Value::Null => None,
        other => Some(other.to_string()),
    }
}
