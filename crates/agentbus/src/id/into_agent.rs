//! The ways to make an [`AgentId`]. They stand apart from it, as they can fail and an error holds one.

use super::agent::AgentId;
use super::check::{Part, parsed};
use super::name::split;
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

    /// The unchecked type and key, if they are at hand. A live agent is then found without making
    /// its id.
    #[doc(hidden)]
    fn as_parts(&self) -> Option<(&str, &str)> {
        None
    }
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

    #[inline]
    fn as_parts(&self) -> Option<(&str, &str)> {
        split(self)
    }
}

impl IntoAgentId for String {
    fn into_agent_id(self) -> Result<AgentId> {
        self.as_str().into_agent_id()
    }

    #[inline]
    fn as_parts(&self) -> Option<(&str, &str)> {
        split(self)
    }
}

impl IntoAgentId for &String {
    fn into_agent_id(self) -> Result<AgentId> {
        self.as_str().into_agent_id()
    }

    #[inline]
    fn as_parts(&self) -> Option<(&str, &str)> {
        split(self)
    }
}

impl<T: AsRef<str>, K: AsRef<str>> IntoAgentId for (T, K) {
    fn into_agent_id(self) -> Result<AgentId> {
        AgentId::new(self.0, self.1)
    }

    #[inline]
    fn as_parts(&self) -> Option<(&str, &str)> {
        Some((self.0.as_ref(), self.1.as_ref()))
    }
}
