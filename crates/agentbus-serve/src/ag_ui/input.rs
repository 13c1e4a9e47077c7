//! What a client posts. Its history, tools, context and state are not the agent's, so they are not read.

use agentbus_llm::{AgentMessage, Attachment};
use serde::Deserialize;
use serde_json::Value;

use crate::http::HttpError;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Input {
    pub(super) thread_id: String,
    pub(super) run_id: String,
    #[serde(default)]
    pub(super) messages: Vec<Value>,
    pub(super) resume: Option<Vec<Resume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Resume {
    interrupt_id: String,
    status: String,
    #[serde(default)]
    payload: Value,
}

/// A caller's answer to an interrupt.
pub(super) struct Verdict<'a> {
    /// The run that has been interrupted, and goes on.
    pub(super) run: &'a str,
    pub(super) approval: &'a str,
    pub(super) approves: bool,
}

pub(super) fn interrupt_id(approval: &str, run: &str) -> String {
    format!("{approval}@{run}")
}

impl Input {
    /// Removes the messages that this run has made, and says whether there were any.
    pub(super) fn remove_own_messages(&mut self) -> bool {
        let (before, prefix) = (self.messages.len(), format!("{}:", self.run_id));
        let is_own = |it: &Value| it["id"].as_str().is_some_and(|id| id.starts_with(&prefix));
        self.messages.retain(|it| it["role"] == "user" || !is_own(it));
        self.messages.len() < before
    }

    /// The user's message, if that is the last of the conversation.
    pub(super) fn question(&self) -> Result<Option<AgentMessage>, HttpError> {
        let is_turn =
            |it: &&Value| matches!(it["role"].as_str(), Some("user" | "assistant" | "tool"));
        let Some(last) = self.messages.iter().rfind(is_turn).filter(|it| it["role"] == "user")
        else {
            return Ok(None);
        };
        let parts = match &last["content"] {
            Value::String(text) => return Ok(Some(AgentMessage::new(text))),
            Value::Array(parts) => parts,
            _ => return Err(HttpError::bad_request("the user's message has no content")),
        };
        let text = Vec::from_iter(parts.iter().filter_map(|it| it["text"].as_str())).join("\n");
        let mut files =
            parts.iter().filter(|it| it["type"] != "text").map(|it| attachment(&it["source"]));
        files
            .try_fold(AgentMessage::new(text), |message, file| Ok(message.with_attachment(file?)))
            .map(Some)
    }

    pub(super) fn verdict(&self) -> Result<Option<Verdict<'_>>, HttpError> {
        let Resume { interrupt_id, status, payload } = match self.resume.as_deref() {
            None | Some([]) => return Ok(None),
            Some([only]) => only,
            Some(_) => return Err(HttpError::bad_request("a run has one interrupt to resume")),
        };
        let (approval, run) = interrupt_id.split_once('@').ok_or_else(HttpError::not_found)?;
        let approves = match (status.as_str(), payload.get("approved").unwrap_or(payload)) {
            ("cancelled", _) => false,
            ("resolved", &Value::Bool(approves)) => approves,
            _ => {
                return Err(HttpError::bad_request(
                    r#"resolve it with {"approved": true} or false, or cancel it"#,
                ));
            }
        };
        Ok(Some(Verdict { run, approval, approves }))
    }
}

fn attachment(source: &Value) -> Result<Attachment, HttpError> {
    match ["type", "mimeType", "value"].map(|name| source[name].as_str()) {
        [Some("data"), Some(media_type), Some(base64)] => {
            Attachment::from_base64(media_type, base64)
                .map_err(|it| HttpError::bad_request(it.to_string()))
        }
        _ => Err(HttpError::bad_request(
            "a file must come as data with a `mimeType`, and not as a URL",
        )),
    }
}
