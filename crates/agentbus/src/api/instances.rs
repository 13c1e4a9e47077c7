//! Looks at, saves, loads and releases agents from outside their handlers.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::behavior::Agent;
use super::runtime::Runtime;
use crate::agent::Command;
use crate::cell::Cell;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, IntoAgentId};
use crate::json;
use crate::payload::Payload;

/// The state of many agents. As JSON it has AutoGen's form, `{"type/key": state}`.
///
/// A `Value` holds no integer beyond 64 bits, so one is `{"$integer": "100000000000000000000"}` here.
pub type RuntimeState = BTreeMap<AgentId, Value>;

/// What an agent says about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AgentMetadata {
    /// Its id.
    pub id: AgentId,
    /// Its [description](crate::Behavior::description), which may be empty.
    pub description: String,
}

/// Each of these waits for the agent's turn: behind its queued messages while the runtime runs, and
/// ahead of them while it is stopped. Once queued, it takes effect even if its future is dropped.
impl Runtime {
    /// Builds the agent unless it exists.
    pub async fn activate(&self, id: impl IntoAgentId) -> Result<()> {
        self.metadata(id).await.map(drop)
    }

    /// Describes the agent, building it unless it exists.
    pub async fn metadata(&self, id: impl IntoAgentId) -> Result<AgentMetadata> {
        let id = id.into_agent_id()?;
        let description = self.command(&self.cell(&id)?, Command::Activate).await?;
        Ok(AgentMetadata { id, description })
    }

    /// Calls `visit` with the agent between two of its messages, building it unless it exists.
    /// A durable agent commits what that changes. This cannot reach an agent on another worker of a cluster, and
    /// fails with [`UnknownInstance`](crate::ErrorKind::UnknownInstance) for one.
    pub async fn with_agent<A: Agent, T: Send + 'static>(
        &self,
        id: impl IntoAgentId,
        visit: impl FnOnce(&mut A) -> T + Send + 'static,
    ) -> Result<T> {
        let cell = self.cell(self.address::<A>(id)?.id())?;
        let visit = Command::Visit(Box::new(|it| Ok(Payload::new(visit(it.parts()?.0)))));
        self.command(&cell, visit).await
    }

    /// One agent's state, or `{}` if its type declares none. This builds the agent unless it
    /// exists, and makes this the state that it restarts from after a crash.
    pub async fn save_agent_state(&self, id: impl IntoAgentId) -> Result<Value> {
        let state: Option<Value> =
            self.command(&self.cell(id)?, Command::Save { build: true }).await?;
        Ok(state.unwrap_or_default())
    }

    /// Replaces one agent's state, building it unless it exists. State that does not fit fails
    /// with [`State`](crate::ErrorKind::State) and changes nothing.
    pub async fn load_agent_state(&self, id: impl IntoAgentId, state: Value) -> Result<()> {
        let cell = self.cell(id)?;
        let too_deep = |cause| Error::caused(ErrorKind::State, "cannot load the state", cause);
        json::check_depth(&state).map_err(|cause| too_deep(cause).at(&cell.id))?;
        self.command(&cell, Command::Load(json::from_value(&state).into())).await
    }

    /// The state of every live agent, and the last saved state of every released one.
    ///
    /// Agents are saved one after another, so this is one instant's state only if the runtime is
    /// stopped or idle. For queued messages, subscriptions and timers too, take a
    /// [`snapshot`](Self::snapshot). If the future is dropped, some may have been saved.
    pub async fn save_state(&self) -> Result<RuntimeState> {
        self.core.lifecycle().check_open()?;
        let mut states = RuntimeState::new();
        for id in self.core.agents().await? {
            let state: Option<Value> =
                self.command(&self.cell(&id)?, Command::Save { build: false }).await?;
            states.extend(state.map(|state| (id, state)));
        }
        Ok(states)
    }

    /// Loads each agent's state, and stops at the first that fails. Agents that are not listed are
    /// left alone. It returns the ids that it skipped, as their types are not registered. If the
    /// future is dropped, only some may have been loaded.
    pub async fn load_state(&self, states: RuntimeState) -> Result<Vec<AgentId>> {
        self.core.lifecycle().check_open()?;
        let mut skipped = Vec::new();
        for (id, state) in states {
            if self.core.has_type(id.agent_type()) {
                self.load_agent_state(id, state).await?;
            } else {
                skipped.push(id);
            }
        }
        Ok(skipped)
    }

    /// Saves the agent's state, runs its close hook and drops it. Its next message brings it back.
    /// It returns whether there was an instance.
    ///
    /// The type must have state or be [`releasable`](crate::Registration::releasable). If the agent
    /// has spawned work under way, this fails with [`Busy`](crate::ErrorKind::Busy).
    pub async fn release(&self, id: impl IntoAgentId) -> Result<bool> {
        self.command(&self.cell(id)?, Command::Release).await
    }

    /// As [`release`](Self::release), for any agent, but its saved state is removed. Its next
    /// message finds it new or, if it was ready-made, gone. Subscriptions stay, also the one to a
    /// ready-made agent's key, and so do stored mail, its journal and reminders.
    /// [`erase`](crate::ops::Operations::erase) removes those too.
    pub async fn forget(&self, id: impl IntoAgentId) -> Result<bool> {
        self.command(&self.cell(id)?, Command::Forget).await
    }

    fn cell(&self, id: impl IntoAgentId) -> Result<Arc<Cell>> {
        self.core.router.cell(id.into_agent_id()?)
    }

    async fn command<T: Any>(&self, cell: &Arc<Cell>, command: Command) -> Result<T> {
        match self.core.connection.as_ref().filter(|_| cell.kind.inbox.is_some()) {
            Some(connection) => {
                Box::pin(connection.command(self.origin(), cell, command)).await?.take()
            }
            None => command.send(self.origin(), cell).await?.take(),
        }
    }
}
