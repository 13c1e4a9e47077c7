//! What a user can choose about a worker, on any engine.

use std::time::Duration;

use agentbus::{AgentId, ErrorKind, Result};

use crate::error::refused;

/// How often a lease is renewed within its length.
pub(crate) const HEARTBEATS_IN_LEASE: u32 = 5;

/// How a worker takes part in its cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Into how many partitions each agent type falls. An engine must refuse a worker that has another number
    /// than the first had.
    pub partitions: u16,
    /// For how long the worker may be silent before others take its agents.
    pub lease: Duration,
    /// The types whose mail is stored even before any worker has registered them.
    pub durable_types: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { partitions: 16, lease: Duration::from_secs(5), durable_types: Vec::new() }
    }
}

impl Settings {
    /// Fails if one is out of its range.
    pub fn check(&self) -> Result<()> {
        self.durable_types.iter().try_for_each(|name| AgentId::new(name, "default").map(drop))?;
        let problem = if !(1..=1024).contains(&self.partitions) {
            format!("an agent type has 1 to 1024 partitions, not {}", self.partitions)
        } else if !(Duration::from_millis(500)..=Duration::from_secs(600)).contains(&self.lease) {
            format!("a lease lasts from 0.5 to 600 seconds, not {:?}", self.lease)
        } else {
            return Ok(());
        };
        Err(refused(ErrorKind::InvalidOption, problem))
    }

    /// The time between two renewals of the lease.
    pub fn heartbeat(&self) -> Duration {
        self.lease / HEARTBEATS_IN_LEASE
    }
}
