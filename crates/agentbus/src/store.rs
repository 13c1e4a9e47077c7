//! Where the state of released and restarted agents is kept.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use crate::error::BoxError;
use crate::id::AgentId;
use crate::sync::DashMap;

/// Keeps each agent's last saved state.
///
/// The runtime loads from it whenever it builds an agent that has state. It saves to it on
/// release, on `close`, and when state is saved or loaded by hand. Calls for one id never overlap.
#[async_trait]
pub trait StateStore: Send + Sync + 'static {
    /// The agent's last saved state, if it has any.
    async fn load(&self, id: &AgentId) -> Result<Option<Value>, BoxError>;

    /// Replaces the agent's state.
    async fn save(&self, id: &AgentId, state: Value) -> Result<(), BoxError>;

    /// Forgets the agent's state. It is no error if there is none.
    async fn remove(&self, id: &AgentId) -> Result<(), BoxError>;

    /// The agents that have saved state, in any order.
    async fn ids(&self) -> Result<Vec<AgentId>, BoxError>;
}

/// The default store, which lasts as long as the process. Clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<DashMap<AgentId, Value>>);

#[async_trait]
impl StateStore for MemoryStore {
    async fn load(&self, id: &AgentId) -> Result<Option<Value>, BoxError> {
        Ok(self.0.get(id).map(|state| state.clone()))
    }

    async fn save(&self, id: &AgentId, state: Value) -> Result<(), BoxError> {
        self.0.insert(id.clone(), state);
        Ok(())
    }

    async fn remove(&self, id: &AgentId) -> Result<(), BoxError> {
        self.0.remove(id);
        Ok(())
    }

    async fn ids(&self) -> Result<Vec<AgentId>, BoxError> {
        Ok(self.0.iter().map(|entry| entry.key().clone()).collect())
    }
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "MemoryStore({} agents)", self.0.len())
    }
}
