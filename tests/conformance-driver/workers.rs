//! The runtime that a scenario plays on, or the two workers of a cluster.

use std::collections::HashMap;

use agentbus::prelude::*;
use agentbus::{FailurePolicy, RuntimeState};
use agentbus_nats::Nats;
use agentbus_postgres::Postgres;

use crate::intervention::ScriptedIntervention;
use crate::journal::Journal;
use crate::message::{Note, Ping, Pong};
use crate::scenario::Scenario;

#[derive(Clone, Copy)]
pub(crate) enum Threading {
    Single,
    Multi,
}

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) threading: Threading,
    /// The URL of a NATS or PostgreSQL server.
    pub(crate) cluster: Option<String>,
}

pub(crate) struct Workers {
    pub(crate) all: Vec<Runtime>,
    hosts: HashMap<String, usize>,
}

impl Workers {
    pub(crate) async fn new(
        scenario: &Scenario,
        options: &Options,
        journal: &Journal,
    ) -> Result<Self> {
        let namespace = format!("case-{}", fastrand::u64(..));
        let new = |_| {
            let fail_fast = scenario.fail_fast;
            let policy = if fail_fast { FailurePolicy::StopAtFirst } else { FailurePolicy::Ignore };
            let mut builder = Runtime::builder().on_failure(policy);
            for (index, spec) in scenario.interventions.iter().cloned().enumerate() {
                let journal = journal.clone();
                builder =
                    builder.intervention(ScriptedIntervention { index, spec, fail_fast, journal });
            }
            if let Some(url) = &options.cluster {
                builder = match url.starts_with("postgres") {
                    true => builder.transport(Postgres::new(url).schema(&namespace).partitions(2)),
                    false => builder.transport(Nats::new(url).namespace(&namespace).partitions(2)),
                };
            }
            match options.threading {
                Threading::Single => builder.single_threaded(),
                Threading::Multi => builder.multi_threaded(),
            }
        };
        let count = if options.cluster.is_some() { 2 } else { 1 };
        let all: Vec<Runtime> = (0..count).map(new).collect();
        // An unhandled hook gets only types that its worker knows.
        for worker in &all[1..] {
            worker.register_message::<Ping>()?;
            worker.register_message::<Pong>()?;
            worker.register_message::<Note>()?;
        }
        Ok(Self { all, hosts: HashMap::new() })
    }

    /// The one from which the steps send.
    pub(crate) fn front(&self) -> Runtime {
        self.all[0].clone()
    }

    /// Types go to the workers in turn, the first away from the front. `name` is a type or an id.
    pub(crate) fn host(&mut self, name: &str) -> Runtime {
        let (agent_type, next) = (name.split('/').next().unwrap_or(name), self.hosts.len() + 1);
        self.all[*self.hosts.entry(agent_type.to_owned()).or_insert(next) % self.all.len()].clone()
    }

    /// Does it on each, and gives the first error.
    pub(crate) async fn each(&self, act: impl AsyncFn(&Runtime) -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        for runtime in &self.all {
            result = result.and(act(runtime).await);
        }
        result
    }

    pub(crate) async fn save_state(&self) -> Result<RuntimeState> {
        let mut state = RuntimeState::new();
        for runtime in &self.all {
            state.extend(runtime.save_state().await?);
        }
        Ok(state)
    }
}
