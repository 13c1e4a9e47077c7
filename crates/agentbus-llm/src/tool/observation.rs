//! What the tool loop reports.

use agentbus::{AgentId, Context};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::decision::Approval;
use crate::chat::{Attachment, ChatMessage, ToolCall};
use crate::client::Delta;

/// What came of one tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Observation {
    /// The turn in which the model made the call, from 1.
    pub turn: usize,
    /// The call.
    pub call: ToolCall,
    /// The tool's value, or why there is none.
    pub result: Result<Value, String>,
    /// The images and files that the tool has returned. Its value has a mention in place of each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
}

impl Observation {
    pub(crate) fn new(turn: usize, call: ToolCall, mut result: Result<Value, String>) -> Self {
        let attachments = result.as_mut().map(Attachment::take_from).unwrap_or_default();
        match Attachment::check_all(&attachments) {
            Ok(()) => Self { turn, call, result, attachments },
            Err(error) => Self::new(turn, call, Err(format!("the tool has run, but {error}"))),
        }
    }

    /// What the model is shown by default: text as it is, other values as JSON, and a failure as
    /// `{"error": text}`.
    pub fn text(&self) -> String {
        match &self.result {
            Ok(Value::String(text)) => text.clone(),
            Ok(value) => value.to_string(),
            Err(error) => json!({ "error": error }).to_string(),
        }
    }
}

/// What an agent is doing, as read from `scope.events::<ChatEvent>()`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, agentbus::Message)]
#[message(wire = "agentbus.llm.ChatEvent")]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChatEvent {
    /// A piece of a model's answer, if the agent streams.
    #[non_exhaustive]
    Delta {
        /// The agent whose model it is.
        agent: AgentId,
        /// The piece.
        delta: Delta,
    },
    /// The model has asked for a tool.
    #[non_exhaustive]
    ToolCall {
        /// The agent whose model it is.
        agent: AgentId,
        /// The call.
        call: ToolCall,
    },
    /// A call has finished, failed or been refused.
    #[non_exhaustive]
    ToolResult {
        /// The agent whose tool it is.
        agent: AgentId,
        /// What came of it.
        observation: Observation,
    },
    /// A call waits for a person.
    #[non_exhaustive]
    Pending {
        /// What to decide.
        approval: Approval,
    },
    /// Messages have left an agent's history.
    #[non_exhaustive]
    Forgotten {
        /// The agent or group chat that had them.
        agent: AgentId,
        /// With whom they were exchanged.
        requester: AgentId,
        /// The oldest first.
        messages: Vec<ChatMessage>,
    },
    /// Part of a reply could not be read, the model has not seen all of the request, or a summary or a list of tools
    /// could not be had.
    #[non_exhaustive]
    Warning {
        /// The agent whose model it is.
        agent: AgentId,
        /// What has happened, such as one of the reply's [warnings](crate::ChatResponse::warnings).
        text: String,
    },
    /// A team, a group chat or a graph asks one of its members.
    #[non_exhaustive]
    Asked {
        /// Who asks.
        team: AgentId,
        /// The member.
        agent: AgentId,
    },
    /// A participant of a group chat has spoken.
    #[non_exhaustive]
    Spoke {
        /// The participant.
        agent: AgentId,
        /// All that it said.
        content: String,
    },
}

/// Logs something that a turn goes on without, and tells the scope.
pub(crate) async fn warn(text: String, ctx: &Context) {
    tracing::warn!(agent = %ctx.id(), "{text}");
    // It fails only if the reader has gone.
    let _ = ctx.emit(ChatEvent::Warning { agent: ctx.id().clone(), text }).await;
}
