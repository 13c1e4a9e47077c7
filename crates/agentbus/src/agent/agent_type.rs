//! A registered agent type.

use std::sync::Arc;

use super::handlers::{HandlerGroup, Handlers};
use super::index::Index;
use super::residents::Residents;
use super::state::{StateAccess, StateStore, States};
use super::supervisor::{Source, Supervisor};
use crate::cell::Cell;
use crate::config::{Persistence, TypeConfig};
use crate::error::{Error, ErrorKind, Result};
use crate::payload::TypeInfo;
use crate::retry::RetryPolicy;
use crate::router::Router;

pub(crate) struct AgentType {
    pub(crate) handlers: Handlers,
    pub(super) index: Index,
    pub(crate) supervisor: Supervisor,
    pub(crate) persistence: Persistence,
    pub(crate) max_tries: u32,
    pub(crate) retry: RetryPolicy,
    pub(super) max_concurrent: usize,
    is_releasable: bool,
}

impl AgentType {
    pub(crate) fn new(
        router: &Arc<Router>,
        source: Source,
        (handlers, state): (Handlers, Option<StateAccess>),
        config: TypeConfig,
        store: Option<Arc<dyn StateStore>>,
    ) -> Self {
        let TypeConfig { persistence, max_tries, max_concurrent, state_version, migration, .. } =
            config;
        Self {
            is_releasable: config.releasable || state.is_some(),
            supervisor: Supervisor {
                router: router.clone(),
                source,
                policy: config.restart,
                states: States::new(state, (state_version, migration), persistence, store),
                residents: Residents::new(config.release_after, config.max_resident),
            },
            index: Index::of(&handlers),
            handlers,
            persistence,
            max_tries,
            retry: config.retry,
            max_concurrent,
        }
    }

    /// The type of a cell's agent, unless that is registered only in other runtimes.
    pub(crate) fn of(cell: &Cell) -> Option<&Self> {
        cell.kind.agent_type.as_ref()?.downcast_ref()
    }

    #[inline(always)]
    pub(super) fn group(&self, message: &TypeInfo) -> Option<&HandlerGroup> {
        self.handlers.groups.get(self.index.get(message)?.group)
    }

    #[inline]
    pub(crate) fn router(&self) -> &Arc<Router> {
        &self.supervisor.router
    }

    pub(crate) fn states(&self) -> &States {
        &self.supervisor.states
    }

    pub(crate) fn check_releasable(&self, name: &str) -> Result<()> {
        let problem = if self.supervisor.is_ready_made() {
            "it has no factory to bring them back"
        } else if !self.is_releasable {
            "it has no saved state; give it some, or register it with `releasable()`"
        } else {
            return Ok(());
        };
        let text = format!("agents of type `{name}` cannot be released: {problem}");
        Err(Error::new(ErrorKind::InvalidOption, text))
    }
}
