//! Builds instances, and decides what follows a crash.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::instance::Instance;
use super::residents::Residents;
use super::state::States;
use crate::cell::{Cell, CrashRecord};
use crate::config::RestartPolicy;
use crate::context::{Context, guard};
use crate::counters::Count;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::host;
use crate::router::{Role, Router};
use crate::scheduler::TaskKind;
use crate::unwind::catch_panic;

type Built = Result<Box<Instance>, BoxError>;

/// Where instances come from.
pub(crate) enum Source {
    Factory(Box<dyn Fn(Context) -> Built + Send + Sync>),
    AsyncFactory(Box<dyn Fn(Context) -> BoxFuture<'static, Built> + Send + Sync>),
    ReadyMade,
}

/// Looks after the instances of one agent type.
pub(crate) struct Supervisor {
    pub(super) router: Arc<Router>,
    pub(super) source: Source,
    pub(crate) policy: RestartPolicy,
    pub(crate) states: States,
    pub(crate) residents: Option<Residents>,
}

impl Supervisor {
    pub(crate) fn is_ready_made(&self) -> bool {
        matches!(self.source, Source::ReadyMade)
    }

    fn context(&self, cell: &Arc<Cell>) -> Context {
        Context::new(cell, &self.router, Role::Exclusive)
    }

    /// Builds the instance, unless that might have to wait.
    pub(super) fn build_at_once(&self, cell: &Arc<Cell>) -> Option<Result<Box<Instance>>> {
        let Source::Factory(factory) = &self.source else { return None };
        (!self.states.is_declared() && cell.lock().crashes().is_none())
            .then(|| self.call_factory(cell, factory).inspect(|_| self.note_built(cell)))
    }

    /// Builds an instance with the `given` state, or else with its last saved one.
    pub(crate) async fn build(
        &self,
        cell: &Arc<Cell>,
        given: Option<&str>,
    ) -> Result<Box<Instance>> {
        // A ready-made instance may have been registered since this turn began.
        if let Some(installed) = cell.lock().instance.take() {
            return Ok(installed);
        }
        if let Some(wait) = self.wait_before_building(cell)? {
            host::sleep(wait).await;
        }
        let mut instance = self.make(cell).await?;
        self.states.initialise(cell, &mut instance, given).await?;
        self.note_built(cell);
        Ok(instance)
    }

    /// Builds an instance with the committed state, beside the cell's own.
    pub(crate) async fn build_reader(&self, cell: &Arc<Cell>) -> Result<Box<Instance>> {
        let mut instance = self.make(cell).await?;
        instance.ctx.set_role(Role::Deferred);
        if let Some(json) = self.states.committed(cell).await? {
            self.states.restore(&cell.id, &mut instance, &json)?;
        }
        Ok(instance)
    }

    async fn make(&self, cell: &Arc<Cell>) -> Result<Box<Instance>> {
        Ok(match &self.source {
            Source::Factory(factory) => self.call_factory(cell, factory)?,
            Source::AsyncFactory(factory) => {
                let (ctx, mut building) = (self.context(cell), factory(self.context(cell)));
                let built = guard(&ctx, building.as_mut()).await;
                built.unwrap_or_else(|crash| Err(crash.into())).map_err(|it| not_built(cell, it))?
            }
            Source::ReadyMade => {
                let text =
                    format!("no instance of `{}` is registered, and it has no factory", cell.id);
                return Err(Error::new(ErrorKind::UnknownInstance, text).at(&cell.id));
            }
        })
    }

    fn call_factory(
        &self,
        cell: &Arc<Cell>,
        factory: &dyn Fn(Context) -> Built,
    ) -> Result<Box<Instance>> {
        let built = catch_panic(|| factory(self.context(cell)));
        built.unwrap_or_else(|panic| Err(panic.into())).map_err(|cause| not_built(cell, cause))
    }

    fn note_built(&self, cell: &Arc<Cell>) {
        cell.lock().resident = true;
        cell.kind.counters.add(Count::Built);
        self.residents.iter().for_each(|residents| residents.add(cell));
    }

    /// What is left of the backoff, or an error if the agent may not restart.
    fn wait_before_building(&self, cell: &Cell) -> Result<Option<Duration>> {
        let state = cell.lock();
        let Some(record) = state.crashes() else { return Ok(None) };
        let why = if self.is_ready_made() {
            "it crashed, and has no factory".to_owned()
        } else if record.count > self.policy.restarts {
            format!("it crashed {} times within {:?}", record.count, self.policy.window)
        } else {
            return Ok(self.policy.wait_after(record.count).checked_sub(record.latest.elapsed()));
        };
        let context = format_args!("agent `{}` is stopped, as {why}", cell.id);
        Err(Error::caused(ErrorKind::AgentStopped, context, record.cause.clone()).at(&cell.id))
    }

    /// Puts a ready-made instance in a cell that has none.
    pub(crate) fn install(&self, cell: &Arc<Cell>, make: impl FnOnce(Context) -> Box<Instance>) {
        cell.with_listed(|cell, mut state| {
            (state.instance, state.resident) = (Some(make(self.context(cell))), true);
            state.rare.iter_mut().for_each(|rare| rare.crashes = None);
        });
    }

    /// Notes that the instance is lost to a panic or a timeout.
    #[cold]
    pub(crate) fn note_crash(&self, cell: &Cell, cause: &Error) {
        tracing::error!(target: "agentbus", agent = cell.id.as_str(), %cause, "agent crashed");
        cell.kind.counters.add(Count::Crashed);
        cell.lose_instance();
    }

    /// As [`note_crash`](Self::note_crash), and the crash counts against the restart budget.
    #[cold]
    pub(super) fn count_crash(&self, cell: &Arc<Cell>, cause: &Error) {
        let mut state = cell.lock();
        let count = state.crashes().map_or(1, |record| record.count.saturating_add(1));
        let record = CrashRecord { count, latest: Instant::now(), cause: cause.clone() };
        state.rare().crashes = Some(record);
        drop(state);
        self.note_crash(cell, cause);
        if count == 1 && !self.is_ready_made() {
            let (cell, window) = (cell.clone(), host::sleep(self.policy.window));
            let _ = self.router.scheduler.spawn(TaskKind::Housekeeping, async move {
                window.await;
                cell.lock().rare().crashes = None;
                cell.unlist_if_vacant();
            });
        }
    }
}

#[cold]
fn not_built(cell: &Cell, cause: BoxError) -> Error {
    let context = format_args!("the factory failed to build `{}`", cell.id);
    Error::caused(ErrorKind::FactoryFailed, context, cause).at(&cell.id)
}
