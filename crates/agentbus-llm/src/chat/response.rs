//! What a model answers.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ChatMessage, ToolCall};
use crate::usage::Usage;

/// Why the model stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FinishReason {
    /// It had finished.
    Stop,
    /// It waits for the results of tools.
    ToolCalls,
    /// It reached the token limit, so the answer is cut.
    Length,
    /// It refused, or the provider's filter stopped it.
    Refused,
    /// Another reason, in the provider's word.
    Other(String),
}

impl FinishReason {
    /// Reads any provider's word for it. Some say `stop` after tool calls.
    pub(crate) fn read(word: Option<&str>, has_calls: bool) -> Self {
        match word.unwrap_or("stop").to_ascii_lowercase().as_str() {
            "length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_length"
            | "model_context_window_exceeded" => Self::Length,
            "content_filter"
            | "content_filtered"
            | "guardrail_intervened"
            | "refusal"
            | "safety" => Self::Refused,
            "stop" | "eos" | "end_turn" | "stop_sequence" | "tool_calls" | "function_call"
            | "tool_use" => match has_calls {
                true => Self::ToolCalls,
                false => Self::Stop,
            },
            other => Self::Other(other.to_owned()),
        }
    }
}

/// A model's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChatResponse {
    /// What it said. Add this to the conversation as it is.
    pub message: ChatMessage,
    /// Why it stopped.
    pub finish: FinishReason,
    /// The tokens used, or `None` if the provider did not say.
    pub usage: Option<Usage>,
    /// What the reply held that could not be read, and what the model has not seen of the request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The server has read only a part of the request, as its count of tokens shows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) prompt_was_cut: bool,
    /// The server has refused the attachments of the last calls' results, and answered without them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) results_were_refused: bool,
}

impl ChatResponse {
    /// A finished answer whose usage is unknown.
    pub fn new(message: ChatMessage) -> Self {
        let finish = FinishReason::read(None, !message.tool_calls().is_empty());
        Self {
            message,
            finish,
            usage: None,
            warnings: Vec::new(),
            prompt_was_cut: false,
            results_were_refused: false,
        }
    }

    /// An answer that calls these tools, for a [`Scripted`](crate::Scripted) model. Their ids are
    /// `call_0`, `call_1` and so on, which that model raises above those in the request.
    pub fn calling<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let calls = calls.into_iter().enumerate();
        Self::new(calls.fold(ChatMessage::assistant(""), |message, (n, (name, arguments))| {
            message.with_tool_call(ToolCall::new(format!("call_{n}"), name, arguments))
        }))
    }

    /// Sets the usage.
    #[must_use]
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    /// The answer's text.
    pub fn text(&self) -> Cow<'_, str> {
        self.message.text()
    }

    /// The tools that it asks for.
    pub fn tool_calls(&self) -> &[ToolCall] {
        self.message.tool_calls()
    }
}

impl From<&str> for ChatResponse {
    fn from(text: &str) -> Self {
        Self::new(ChatMessage::assistant(text))
    }
}

impl From<String> for ChatResponse {
    fn from(text: String) -> Self {
        Self::new(ChatMessage::assistant(text))
    }
}
