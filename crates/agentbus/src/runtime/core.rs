//! The router with its layers.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arcstr::ArcStr;
use tokio::sync::SetOnce;

use super::report::ShutdownReport;
use crate::agent::AgentType;
use crate::backpressure::Bounds;
use crate::config::Config;
use crate::durable::{Durability, call_store, recovery};
use crate::error::{Error, Result};
use crate::failures::FailureLog;
use crate::host;
use crate::id::AgentId;
use crate::intercept::Interventions;
use crate::lifecycle::{Lifecycle, Mode};
use crate::remote::{Connection, Transport};
use crate::request_log::RequestLogs;
use crate::router::{Router, no_store, timers};
use crate::scheduler::{Flavor, Job, Scheduler};
use crate::sharded::{LocalArc, Sharded};
use crate::shared::Shared;
use crate::unwind::discard;

pub(crate) struct Core {
    pub(crate) router: Arc<Router>,
    /// Each scope's handle holds one of these.
    pub(crate) for_scopes: Sharded<LocalArc<Router>>,
    pub(crate) durability: Option<Arc<Durability>>,
    pub(crate) connection: Option<Connection>,
    pub(super) grace_period: Duration,
    /// Present once somebody has begun to close the runtime. Those who come later wait for its report.
    pub(super) closing: OnceLock<SetOnce<ShutdownReport>>,
}

impl Core {
    pub(crate) fn new(
        mut config: Config,
        transport: Option<Box<dyn Transport>>,
        flavor: Flavor,
    ) -> Arc<Self> {
        let scheduler = Arc::new(Scheduler::new(flavor, config.task_limit));
        let shared = Arc::new(Shared {
            lifecycle: Lifecycle::new(scheduler.activity().clone()),
            failures: FailureLog::new(config.on_failure, config.dead_letter_capacity),
            recorder: config.recorder.take(),
            nonce: host::random(),
            uptime: host::Stopwatch::start(),
            has_metrics: false.into(),
            requests: RequestLogs::default(),
            wait_reasons: Arc::default(),
        });
        let hooks = std::mem::take(&mut config.interventions);
        let interventions =
            (!hooks.is_empty()).then(|| Interventions::new(hooks, &shared, &scheduler));
        let capacity = config.mailbox_capacity;
        let bounds = Bounds { capacity, overload_limit: config.overload_limit.max(capacity) };
        let filter = interventions.clone().map(|it| it as _);
        let router = Arc::new(Router::new(shared, scheduler, bounds, filter));
        interventions.iter().for_each(|it| drop(it.router.set(Arc::downgrade(&router))));

        let cluster = transport.as_ref().and_then(|transport| transport.cluster());
        let store = cluster.as_ref().map(|cluster| cluster.store()).or(config.store.take());
        let durability = store.map(|store| Durability::new(&router, store, interventions, &config));
        durability.iter().for_each(|it| drop(router.mail_store.set(Arc::downgrade(it) as _)));
        let connection = transport.map(|transport| {
            Connection::new(
                &router,
                transport.into(),
                cluster,
                durability.as_ref(),
                config.remote_timeout,
            )
        });

        let core = Arc::new(Self {
            durability,
            connection,
            grace_period: config.grace_period,
            ..Self::bare(&router)
        });
        let _ = router.runtime.set(Arc::downgrade(&core) as _);
        // If tokio drops a worker, no caller must be left waiting for it.
        let weak = Arc::downgrade(&core);
        router
            .scheduler
            .on_worker_exit(move || weak.upgrade().iter().for_each(|it| it.tear_down()));
        core
    }

    fn bare(router: &Arc<Router>) -> Self {
        Self {
            router: router.clone(),
            for_scopes: Sharded::arcs(router),
            durability: None,
            connection: None,
            grace_period: Duration::ZERO,
            closing: OnceLock::new(),
        }
    }

    /// The runtime of a router. If that has been dropped, this is one that is just as closed.
    pub(crate) fn of(router: &Arc<Router>) -> Arc<Self> {
        let core = router.runtime.get().and_then(|core| core.upgrade()?.downcast().ok());
        core.unwrap_or_else(|| Arc::new(Self::bare(router)))
    }

    pub(crate) fn lifecycle(&self) -> &Lifecycle {
        &self.router.shared.lifecycle
    }

    pub(crate) fn failures(&self) -> &FailureLog {
        &self.router.shared.failures
    }

    pub(crate) fn durability(&self) -> Result<&Arc<Durability>> {
        self.durability.as_ref().ok_or_else(no_store)
    }

    /// Whether the store is the transport's, and so has only a part of each thing here.
    pub(crate) fn shares_store(&self) -> bool {
        self.durability.as_ref().is_some_and(|it| it.is_shared())
    }

    /// Connects the transport and opens the store, if there are any and that has not been done.
    pub(crate) async fn open(&self) -> Result<()> {
        if let Some(connection) = &self.connection {
            connection.connect().await?;
        }
        let Some(durability) = &self.durability else { return Ok(()) };
        recovery::recover(durability).await
    }

    pub(super) fn agent_types(&self) -> Vec<(ArcStr, Arc<AgentType>)> {
        let kinds = self.router.kinds.iter();
        kinds
            .filter_map(|it| {
                Some((it.key().clone(), it.value().agent_type.clone()?.downcast().ok()?))
            })
            .collect()
    }

    /// Whether it is registered, here or on another worker.
    pub(crate) fn has_type(&self, agent_type: &str) -> bool {
        let is_hosted = || {
            self.connection
                .as_ref()
                .and_then(Connection::cluster)
                .is_some_and(|it| it.is_hosted(agent_type))
        };
        self.router.kinds.contains_key(agent_type) || is_hosted()
    }

    /// The agents that have an instance or saved state, on any worker.
    pub(crate) async fn agents(&self) -> Result<BTreeSet<AgentId>> {
        let cells = self.router.cells.directory.all();
        let mut agents =
            BTreeSet::from_iter(cells.iter().filter(|it| it.is_resident()).map(|it| it.id.clone()));
        // These come first, as an agent that moves meanwhile is saved.
        if let Some(connection) = &self.connection {
            agents.extend(connection.residents().await?);
        }
        agents.extend(
            self.agents_with_state().await?.into_iter().filter(|id| self.has_type(id.agent_type())),
        );
        Ok(agents)
    }

    /// The agents whose state has been saved, wherever to.
    pub(super) async fn agents_with_state(&self) -> Result<Vec<AgentId>> {
        let mut agents = Vec::new();
        for (_, agent_type) in self.agent_types() {
            agents.extend(agent_type.states().in_memory.all().iter().map(|it| it.0.clone()));
        }
        if let Some(durability) = self.durability.as_ref().filter(|it| it.is_recovered()) {
            agents.extend(call_store("read", durability.writer.store.agents()).await?);
        }
        Ok(agents)
    }

    /// Fails all work that is not in a cell, once the runtime is closed.
    pub(super) fn fail_pending(&self) {
        let router = &*self.router;
        router.scheduler.abort_tasks();
        timers::give_up_late_ones(router);
        let _held = std::mem::take(&mut *router.cells.held.lock());
        for message in router.backlog.take(usize::MAX) {
            message.lose(&router.shared, Error::closed());
        }
    }

    /// Ends everything now, without close hooks, and breaks the cycles that keep it in memory.
    pub(crate) fn tear_down(&self) {
        if self.lifecycle().change(|_| Some(Mode::Gone)) == Mode::Gone {
            return;
        }
        let router = &*self.router;
        router.scheduler.shut();
        self.fail_pending();
        self.durability.iter().for_each(|durability| durability.writer.end());
        // A registration that saw the runtime open has finished once this lock is free.
        let subscriptions = std::mem::take(&mut *router.topics.subscriptions.write());
        let cells = router.cells.directory.all();
        cells.iter().for_each(|cell| cell.abandon());
        self.connection.iter().for_each(Connection::close);
        router.cells.directory.clear();
        router.topics.forget_recent();
        let types = self.agent_types();
        let kinds = Vec::from_iter(router.kinds.iter().map(|entry| entry.value().clone()));
        router.kinds.clear();
        types.iter().flat_map(|(_, it)| &it.supervisor.residents).for_each(|it| it.clear());
        router.listeners.close();
        self.failures().dead_letters.close();
        let hooks = std::mem::take(&mut *router.erase_hooks.lock());
        discard((cells, kinds, types, subscriptions, hooks));
    }
}
