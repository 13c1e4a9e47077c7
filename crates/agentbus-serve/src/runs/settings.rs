//! What the agents of one kind of run share.

use std::time::Duration;

use agentbus::{AgentId, MessageId, Result, Scope};
use futures_util::future::BoxFuture;

/// How often a run that is under way is looked after. That also brings it back after a restart.
pub(super) const TICK: Duration = Duration::from_secs(30);

/// Sends a message that is given as JSON, and gives the reply as JSON.
pub(super) type SendJson =
    for<'a> fn(&'a Scope, &'a str, &'a AgentId, &'a MessageId) -> BoxFuture<'a, Result<String>>;

pub(super) struct Settings {
    pub(super) name: String,
    pub(super) timeout: Duration,
    pub(super) keep: Duration,
    pub(super) max_running: usize,
    pub(super) message_limit: u64,
    pub(super) event_name: &'static str,
    pub(super) send: SendJson,
}

impl Settings {
    pub(super) fn record_type(&self) -> String {
        format!("run.{}", self.name)
    }

    pub(super) fn live_type(&self) -> String {
        format!("run.{}.live", self.name)
    }

    pub(super) fn quota_type(&self) -> String {
        format!("run.{}.quota", self.name)
    }

    pub(super) fn record(&self, key: &str) -> Result<AgentId> {
        AgentId::new(self.record_type(), key)
    }

    pub(super) fn live(&self, key: &str) -> Result<AgentId> {
        AgentId::new(self.live_type(), key)
    }

    pub(super) fn quota(&self, caller: &str) -> Result<AgentId> {
        AgentId::new(self.quota_type(), caller)
    }
}
