//! Why agents wait, for operators. Unlike the wait graph, nothing in the runtime depends on this.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slab::Slab;

use crate::error::Error;
use crate::id::AgentId;
use crate::sync::DashMap;
use crate::text::excerpt;

/// What a busy agent waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitReason {
    /// An agent has taken its request, and has put off the reply.
    DeferredReply {
        /// The one that owes the reply.
        agent: AgentId,
    },
    /// An [effect](crate::Context::effect) is under way.
    Effect {
        /// Its name.
        name: String,
    },
    /// Something has failed, and is to be tried again.
    Retry {
        /// How often it has been tried.
        attempts: u32,
        /// Why it last failed.
        error: String,
    },
    /// What the handler has [named](crate::Context::waiting_for), such as a model.
    Named {
        /// In the handler's words.
        name: String,
    },
}

impl WaitReason {
    pub(crate) fn retry(attempts: u32, error: &Error) -> Self {
        Self::Retry { attempts, error: excerpt(&error.to_string(), MAX_SHOWN_BYTES) }
    }
}

#[derive(Default)]
pub(crate) struct WaitReasons(DashMap<AgentId, Slab<WaitReason>>);

/// The reason holds until this is dropped.
pub(crate) struct ReasonGuard(Arc<WaitReasons>, AgentId, usize);

/// As much of a name or an error as operators are shown.
pub(crate) const MAX_SHOWN_BYTES: usize = 1024;

impl WaitReasons {
    pub(crate) fn add(self: &Arc<Self>, agent: &AgentId, reason: WaitReason) -> ReasonGuard {
        let key = self.0.entry(agent.clone()).or_default().insert(reason);
        ReasonGuard(self.clone(), agent.clone(), key)
    }

    /// The first 32.
    pub(crate) fn of(&self, agent: &AgentId) -> Vec<WaitReason> {
        let all = self.0.get(agent);
        all.iter().flat_map(|all| all.iter().take(32)).map(|(_, it)| it.clone()).collect()
    }
}

impl Drop for ReasonGuard {
    fn drop(&mut self) {
        self.0.0.remove_if_mut(&self.1, |_, reasons| {
            reasons.try_remove(self.2);
            reasons.is_empty()
        });
    }
}
