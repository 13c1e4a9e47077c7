//! What a run is known by.

use agentbus::{AgentId, Error, ErrorKind, IntoAgentId, Result};
use percent_encoding::{AsciiSet, CONTROLS, PercentEncode, utf8_percent_encode};

const MAX_ID_BYTES: usize = 256;
const SEPARATORS: &AsciiSet = &CONTROLS.add(b'%').add(b'#').add(b'/');

/// Makes any text one part of a key.
pub(crate) fn escape(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, SEPARATORS)
}

/// Names a run: whose it is, which agent it asks, and the id that its caller has chosen. Runs that differ in any of
/// these have nothing to do with each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunId {
    pub(super) caller: String,
    pub(super) agent: AgentId,
    pub(super) key: String,
}

impl RunId {
    /// `id` is any text of 1 to 256 bytes.
    pub fn new(caller: &str, agent: impl IntoAgentId, id: &str) -> Result<Self> {
        if id.is_empty() || id.len() > MAX_ID_BYTES {
            let text = format!("a run's id must have 1 to {MAX_ID_BYTES} bytes");
            return Err(Error::new(ErrorKind::InvalidId, text));
        }
        let (caller, agent) = (escape(caller).to_string(), agent.into_agent_id()?);
        Ok(Self { key: format!("{}{caller}#{}", prefix_of(&agent), escape(id)), caller, agent })
    }

    /// The agent that it asks.
    pub fn agent(&self) -> &AgentId {
        &self.agent
    }
}

/// How the keys of an agent's runs begin.
pub(super) fn prefix_of(agent: &AgentId) -> String {
    format!("{}#{}#", escape(agent.key()), agent.agent_type())
}
