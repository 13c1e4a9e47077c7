//! A message's text, data and files as A2A's parts.

use agentbus_llm::{AgentMessage, Attachment};
use serde_json::{Value, json};

pub(super) fn encode(message: &AgentMessage) -> Vec<Value> {
    let data = message.structured_content.iter().map(|data| json!({ "data": data }));
    let files = message.attachments.iter().map(|file| {
        let name = file.name().unwrap_or_default();
        json!({ "raw": file.base64(), "mediaType": file.media_type(), "filename": name })
    });
    [json!({ "text": message.text() })].into_iter().chain(data).chain(files).collect()
}

/// Texts are joined by `separator`. A file at a URL is not fetched, so the agent is told its address.
pub(super) fn decode<'a>(
    parts: impl IntoIterator<Item = &'a Value>,
    separator: &str,
) -> Result<AgentMessage, agentbus_llm::Error> {
    let (mut message, mut texts, mut data) = (AgentMessage::new(""), Vec::new(), Vec::new());
    for part in parts {
        texts.extend(part["text"].as_str().or(part["url"].as_str()));
        data.extend(part.get("data").filter(|it| !it.is_null()).cloned());
        if let Some(base64) = part["raw"].as_str() {
            // ProtoJSON allows either alphabet.
            let base64 = base64.replace('-', "+").replace('_', "/");
            let file =
                Attachment::from_base64(part["mediaType"].as_str().unwrap_or_default(), &base64)?;
            let name = part["filename"].as_str().filter(|it| !it.is_empty());
            message.attachments.push(name.into_iter().fold(file, Attachment::with_name));
        }
    }
    message.content = Some(texts.join(separator));
    message.structured_content = if data.len() > 1 { Some(data.into()) } else { data.pop() };
    Ok(message)
}
