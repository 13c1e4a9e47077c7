//! Turns the result of an MCP tool into what a model reads.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Value, json};

use crate::tool::ToolError;

pub(super) fn value(result: CallToolResult) -> Result<Value, ToolError> {
    let (texts, blobs): (Vec<_>, Vec<_>) = result.content.iter().map(describe).unzip();
    let data = result.structured_content.map(|mut data| {
        hide(&mut data, &Vec::from_iter(blobs.into_iter().flatten()));
        data
    });
    let text = texts.join("\n");
    let value = match data {
        None => text.into(),
        Some(data) if texts.iter().all(|text| only_repeats(text, &data)) => data,
        Some(data) => json!({ "text": text, "data": data }),
    };
    match (result.is_error, value) {
        (Some(true), Value::String(text)) => Err(text.into()),
        (Some(true), value) => Err(value.to_string().into()),
        (_, value) => Ok(value),
    }
}

/// A model reads only text from a tool, so it is told of other content in its place. This also gives the
/// base64 that it leaves out.
fn describe(block: &ContentBlock) -> (String, Option<&str>) {
    let unshown =
        |what: &str, media_type: &str| format!("[{what} of the type {media_type}, not shown]");
    match block {
        ContentBlock::Text(text) => (text.text.clone(), None),
        ContentBlock::Image(image) => (unshown("an image", &image.mime_type), Some(&image.data)),
        ContentBlock::Audio(sound) => (unshown("a sound", &sound.mime_type), Some(&sound.data)),
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => {
                (format!("[{uri}]\n{text}"), None)
            }
            ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
                let media_type = mime_type.as_deref().unwrap_or("application/octet-stream");
                (unshown(&format!("the file {uri}"), media_type), Some(blob))
            }
            _ => ("[a resource, not shown]".to_owned(), None),
        },
        other => (json!(other).to_string(), None),
    }
}

fn hide(data: &mut Value, blobs: &[&str]) {
    match data {
        Value::String(text) if !text.is_empty() && blobs.contains(&text.as_str()) => {
            *text = "[not shown]".into()
        }
        Value::Array(items) => items.iter_mut().for_each(|it| hide(it, blobs)),
        Value::Object(fields) => fields.values_mut().for_each(|it| hide(it, blobs)),
        _ => {}
    }
}

/// Servers repeat their data as text for old clients: all of it, its `result`, or each item of that.
fn only_repeats(text: &str, data: &Value) -> bool {
    let (parsed, result) = (serde_json::from_str::<Value>(text).ok(), &data["result"]);
    let mut parts = [data, result].into_iter().chain(result.as_array().into_iter().flatten());
    text.trim().is_empty() || parts.any(|part| *part == text || parsed.as_ref() == Some(part))
}
