//! Who an agent is, apart from what it does.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use agentbus::AgentId;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::message::AgentMessage;

type Hook = Arc<dyn Fn(&mut AgentMessage) + Send + Sync>;
/// Sees an agent's visible state before and after a handler.
type Watcher = Arc<dyn Fn(&AgentId, &Value, &Value) + Send + Sync>;

/// Whether an agent is responding to a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Availability {
    /// It is.
    Busy,
    /// It is not.
    Available,
}

/// What all agents of one type share: a name, which is the agent type, a profile, channels and
/// hooks. Each key is one conversation, or one game character.
///
/// ```
/// # use agentbus_llm::Persona;
/// let persona = Persona::new("critic").with_description("Finds flaws").join_channel("review");
/// assert_eq!(persona.name(), "critic");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Persona {
    name: String,
    description: String,
    init_description: String,
    profile: Value,
    team: Option<String>,
    pub(super) channels: Vec<String>,
    pub(super) ignored: Vec<String>,
    pub(super) hooks: Vec<Hook>,
    pub(super) watchers: Vec<Watcher>,
    busy: Arc<Mutex<HashSet<AgentId>>>,
    began: (SystemTime, Instant),
}

impl Persona {
    /// A persona whose agents have this type. The name `human` is reserved.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            description: String::new(),
            init_description: String::new(),
            profile: Value::Null,
            team: None,
            channels: Vec::new(),
            ignored: Vec::new(),
            hooks: Vec::new(),
            watchers: Vec::new(),
            busy: Arc::default(),
            began: (SystemTime::now(), Instant::now()),
        }
    }

    /// Says what its agents are for. A group chat's model reads this to choose a speaker.
    pub fn with_description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Says how its agents are configured, for a model that sets them up.
    pub fn with_init_description(self, init_description: impl Into<String>) -> Self {
        Self { init_description: init_description.into(), ..self }
    }

    /// Sets facts about its agents, for their logic to read.
    pub fn with_profile(self, profile: Value) -> Self {
        Self { profile, ..self }
    }

    /// Names the team that its agents belong to, for their logic to read.
    pub fn with_team(self, team: &str) -> Self {
        Self { team: Some(format!("team:{team}")), ..self }
    }

    /// Makes its agents members of a channel. All are members of `general`.
    pub fn join_channel(mut self, channel: impl Into<String>) -> Self {
        self.channels.push(channel.into());
        self
    }

    /// Makes its agents skip the messages from these addresses. A name with no key covers all keys.
    pub fn no_response_sources(mut self, sources: impl IntoIterator<Item: Into<String>>) -> Self {
        self.ignored.extend(sources.into_iter().map(Into::into));
        self
    }

    /// Adds a hook that sees each message before it is sent, answers included, and may rewrite it.
    /// Hooks run in the order in which they were added.
    pub fn outgoing(mut self, hook: impl Fn(&mut AgentMessage) + Send + Sync + 'static) -> Self {
        self.hooks.push(Arc::new(hook));
        self
    }

    pub(crate) fn watch(
        mut self,
        watcher: impl Fn(&AgentId, &Value, &Value) + Send + Sync + 'static,
    ) -> Self {
        self.watchers.push(Arc::new(watcher));
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What its agents are for.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// How its agents are configured.
    pub fn init_description(&self) -> &str {
        &self.init_description
    }

    /// Facts about its agents, or null.
    pub fn profile(&self) -> &Value {
        &self.profile
    }

    /// The address of its agents' team.
    pub fn team(&self) -> Option<&str> {
        self.team.as_deref()
    }

    /// Whether its agent with this key is responding to a message, in this process.
    pub fn availability(&self, key: &str) -> Availability {
        match AgentId::new(&self.name, key).is_ok_and(|id| self.busy.lock().contains(&id)) {
            true => Availability::Busy,
            false => Availability::Available,
        }
    }

    /// Marks an agent as busy until the guard is dropped.
    pub(super) fn occupy<'a>(&'a self, id: &'a AgentId) -> impl Drop + 'a {
        struct Guard<'a>(&'a Persona, &'a AgentId);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.busy.lock().remove(self.1);
            }
        }
        self.busy.lock().insert(id.clone());
        Guard(self, id)
    }

    pub(super) fn now(&self) -> SystemTime {
        self.began.0 + self.began.1.elapsed()
    }
}

impl From<&str> for Persona {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl std::fmt::Debug for Persona {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Persona").field("name", &self.name).finish_non_exhaustive()
    }
}
