//! Turns the result of an MCP tool into what a model reads.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Value, json};

use crate::chat::Attachment;
use crate::tool::ToolError;

pub(super) fn value(result: CallToolResult) -> Result<Value, ToolError> {
    let (mut texts, mut blobs, mut attachments) = (Vec::new(), Vec::new(), Vec::new());
    for block in &result.content {
        match read(block) {
            Block::Text(text) => texts.push(text),
            Block::Bytes { name, media_type, base64 } => {
                blobs.push(base64);
                match Attachment::from_base64(media_type, base64) {
                    Ok(it) => attachments.push(name.into_iter().fold(it, Attachment::with_name)),
                    Err(error) => texts.push(format!("[not shown, as {error}]")),
                }
            }
        }
    }
    let data = result.structured_content.map(|mut data| {
        hide(&mut data, &blobs);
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
        (_, value) if attachments.is_empty() => Ok(value),
        (_, value) if value == "" => Ok(json!(attachments)),
        (_, value) => Ok(json!({ "result": value, "attachments": attachments })),
    }
}

enum Block<'a> {
    Text(String),
    Bytes { name: Option<&'a str>, media_type: &'a str, base64: &'a str },
}

fn read(block: &ContentBlock) -> Block<'_> {
    match block {
        ContentBlock::Text(it) => Block::Text(it.text.clone()),
        ContentBlock::Image(it) => {
            Block::Bytes { name: None, media_type: &it.mime_type, base64: &it.data }
        }
        ContentBlock::Audio(it) => {
            Block::Bytes { name: None, media_type: &it.mime_type, base64: &it.data }
        }
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => {
                Block::Text(format!("[{uri}]\n{text}"))
            }
            ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => Block::Bytes {
                name: uri.rsplit('/').next(),
                media_type: mime_type.as_deref().unwrap_or("application/octet-stream"),
                base64: blob,
            },
            _ => Block::Text("[a resource, not shown]".to_owned()),
        },
        other => Block::Text(json!(other).to_string()),
    }
}

/// Data may repeat the base64 of an attachment, which a model would read as text.
fn hide(data: &mut Value, blobs: &[&str]) {
    match data {
        Value::String(text) if !text.is_empty() && blobs.contains(&text.as_str()) => {
            *text = "[attached]".into()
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
