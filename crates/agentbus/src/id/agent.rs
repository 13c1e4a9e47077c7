use arcstr::ArcStr;

use super::name::{Part, join, text_form};
use crate::error::Result;

/// Names one agent: a registered type, and a key that tells its instances apart.
///
/// A type is 1 to 256 bytes of Unicode letters, digits, `_`, `-` and `.`. A key is any text of up
/// to 4,096 bytes. The text form is `type/key`. Cloning is cheap.
///
/// ```
/// # use agentbus::AgentId;
/// let id: AgentId = "reviewer/repo/42".parse()?;
/// assert_eq!((id.agent_type(), id.key()), ("reviewer", "repo/42"));
/// # Ok::<(), agentbus::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AgentId(ArcStr);

text_form!(AgentId, "agent id", "type/key");

impl AgentId {
    /// Checks both parts and joins them.
    pub fn new(agent_type: impl AsRef<str>, key: impl AsRef<str>) -> Result<Self> {
        let (agent_type, key) = (agent_type.as_ref(), key.as_ref());
        Part::AgentType.check(agent_type)?;
        Part::Text("agent key").check(key)?;
        Ok(Self::of_checked(agent_type, key))
    }

    /// The name under which the agent's factory is registered.
    pub fn agent_type(&self) -> &str {
        self.parts().0
    }

    /// Which instance of the type this is.
    pub fn key(&self) -> &str {
        self.parts().1
    }

    pub(crate) fn of_checked(agent_type: &str, key: &str) -> Self {
        Self(join(agent_type, key))
    }
}

/// A way to write an [`AgentId`]: the id itself, `("type", "key")` or `"type/key"`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name an agent",
    note = "use an `AgentId`, an `Address`, `(\"type\", \"key\")` or `\"type/key\"`"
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
