use arcstr::ArcStr;

use super::name::{join, text_form};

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

text_form!(AgentId, "type/key");

impl AgentId {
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
