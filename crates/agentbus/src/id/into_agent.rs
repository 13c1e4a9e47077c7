//! The ways to make an [`AgentId`]. They stand apart from it, as they can fail and an error holds one.

use super::agent::AgentId;
use super::check::{Part, parsed};
use crate::error::Result;

parsed!(AgentId, "agent id", "type/key");

impl AgentId {
    /// Checks both parts and joins them.
    pub fn new(agent_type: impl AsRef<str>, key: impl AsRef<str>) -> Result<Self> {
        let (agent_type, key) = (agent_type.as_ref(), key.as_ref());
        Part::AgentType.check(agent_type)?;
        Part::Text("agent key").check(key)?;
        Ok(Self::of_checked(agent_type, key))
    }
}

/// A way to write an [`AgentId`]: the id itself, `("type", "key")` or `"type/key"`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name an agent",
    note = "use an `AgentId`, `address.id()`, `(\"type\", \"key\")` or `\"type/key\"`"
)]
pub trait IntoAgentId {
    /// Checks and converts.
    fn into_agent_id(self) -> Result<AgentId>;
}

impl IntoAgentId for AgentId {
    fn into_agent_id(self) -> Result<AgentId> {
        Ok(self)
    }
}

impl IntoAgentId for &AgentId {
    fn into_agent_id(self) -> Result<AgentId> {
        Ok(self.clone())
    }
}

impl IntoAgentId for &str {
    fn into_agent_id(self) -> Result<AgentId> {
        self.parse()
    }
}

impl IntoAgentId for String {
    fn into_agent_id(self) -> Result<AgentId> {
        self.as_str().into_agent_id()
    }
}

impl IntoAgentId for &String {
    fn into_agent_id(self) -> Result<AgentId> {
        self.as_str().into_agent_id()
    }
}

impl<T: AsRef<str>, K: AsRef<str>> IntoAgentId for (T, K) {
    fn into_agent_id(self) -> Result<AgentId> {
        AgentId::new(self.0, self.1)
    }
}
