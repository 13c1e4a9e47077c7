//! What the tool loop reports.

use agentbus::AgentId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::decision::Approval;
use crate::chat::{ChatMessage, ToolCall};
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
}

impl Observation {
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
    /// Part of a reply could not be read, or the model has not seen all of the request.
    #[non_exhaustive]
    Warning {
        /// The agent whose model it is.
        agent: AgentId,
        /// One of the reply's [warnings](crate::ChatResponse::warnings).
        text: String,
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
