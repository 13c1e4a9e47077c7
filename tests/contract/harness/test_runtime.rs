//! The handle that a test sends with.

use std::ops::Deref;

use agentbus::prelude::*;
use agentbus::{DeadLetter, IntoTopic, Publish, Recipient, Request, Scope, Tell};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::task::unconstrained;

use crate::fixtures::settle;
use crate::support::{self, Gate, Script, gates, script};

/// A runtime whose outside sends go through one scope, if the configuration is scoped.
#[derive(Clone)]
pub(crate) struct TestRuntime {
    // First, so that dropping the handle closes the runtime before it can cancel the scope.
    runtime: Runtime,
    scope: Option<Scope>,
    /// The other workers of its cluster, which start and stop with it.
    others: Vec<Runtime>,
}

/// Makes a call on the scope if there is one, and otherwise on the runtime.
macro_rules! forward {
    ($handle:ident.$($call:tt)+) => {
        match &$handle.scope {
            Some(scope) => scope.$($call)+,
            None => $handle.runtime.$($call)+,
        }
    };
}

impl TestRuntime {
    pub(super) fn new(runtime: Runtime, is_scoped: bool, others: Vec<Runtime>) -> Self {
        Self { scope: is_scoped.then(|| runtime.scope().open()), runtime, others }
    }

    fn workers(&self) -> impl DoubleEndedIterator<Item = &Runtime> {
        [&self.runtime].into_iter().chain(&self.others)
    }

    /// Gives the first failure.
    async fn on_each<'a, F: Future<Output = Result<()>>>(
        &'a self,
        call: impl Fn(&'a Runtime) -> F,
    ) -> Result<()> {
        join_all(self.workers().map(call)).await.into_iter().collect()
    }

    /// Lets what this worker has said reach the others. See `remote_if_paused`.
    pub(crate) async fn spread(&self) {
        if !self.others.is_empty() {
            settle().await;
        }
    }

    pub(crate) async fn start(&self) -> Result<()> {
        self.on_each(Runtime::start).await
    }

    pub(crate) async fn stop(&self) -> Result<()> {
        self.on_each(Runtime::stop).await
    }

    pub(crate) async fn close(&self) -> Result<()> {
        self.on_each(Runtime::close).await
    }

    pub(crate) fn send<'a, M: Message>(
        &'a self,
        message: M,
        to: impl Recipient<'a, M>,
    ) -> Request<'a, M> {
        forward!(self.send(message, to))
    }

    pub(crate) fn tell<'a, M: Message>(
        &'a self,
        message: M,
        to: impl Recipient<'a, M>,
    ) -> Tell<'a, M> {
        forward!(self.tell(message, to))
    }

    pub(crate) fn publish<M: Message + Clone>(
        &self,
        message: M,
        topic: impl IntoTopic,
    ) -> Publish<'_, M> {
        forward!(self.publish(message, topic))
    }

    /// Also returns the failures that the scope holds.
    pub(crate) async fn idle(&self) -> Result<()> {
        self.on_each(Runtime::idle).await.and(self.scope_failures())
    }

    /// Also returns the failures that the scope holds.
    pub(crate) async fn stop_when_idle(&self) -> Result<()> {
        self.on_each(Runtime::stop_when_idle).await.and(self.scope_failures())
    }

    /// It does not wait, as a held reply keeps a scope busy in an idle runtime.
    fn scope_failures(&self) -> Result<()> {
        let finished = self.scope.as_ref().and_then(|it| unconstrained(it.idle()).now_or_never());
        finished.unwrap_or(Ok(()))
    }
}

impl Deref for TestRuntime {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}

/// Returns once the agent is in a handler, which plays `rest` when the gate is opened.
pub(crate) async fn occupy(runtime: &TestRuntime, agent: &str, rest: Script) -> Result<Gate> {
    let [entered, release] = gates();
    runtime.tell(script().open(&entered).wait(&release).followed_by(rest), agent).await?;
    entered.wait().await;
    runtime.spread().await;
    Ok(release)
}

/// The unread dead letters of all workers.
pub(crate) fn dead_letters(runtime: &TestRuntime) -> Vec<DeadLetter> {
    runtime.workers().flat_map(support::dead_letters).collect()
}

pub(crate) fn dead_letter_kinds(runtime: &TestRuntime) -> Vec<ErrorKind> {
    runtime.workers().flat_map(support::dead_letter_kinds).collect()
}
