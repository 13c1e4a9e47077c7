//! What a person is asked about a call, and answers.

use agentbus::AgentId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chat::ToolCall;

/// A call that waits for a [`Decision`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Approval {
    /// What to [decide](crate::Approvals::decide) it by. No other call has it.
    pub id: String,
    /// The agent that asks.
    pub agent: AgentId,
    /// What it would run.
    pub call: ToolCall,
}

/// Whether a call may run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    approved: bool,
    reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) arguments: Option<Value>,
}

impl Decision {
    /// The call runs.
    pub fn approve() -> Self {
        Self { approved: true, reason: String::new(), arguments: None }
    }

    /// The call runs with these arguments in place of the model's, and the model is told so.
    pub fn approve_with(arguments: Value) -> Self {
        Self { arguments: Some(arguments), ..Self::approve() }
    }

    /// The call does not run, and the model is told this reason.
    pub fn refuse(reason: impl Into<String>) -> Self {
        Self { approved: false, reason: reason.into(), arguments: None }
    }

    pub(super) fn refusal(&self) -> Option<&str> {
        (!self.approved).then_some(&self.reason)
    }
}
