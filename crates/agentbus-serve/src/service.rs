//! An agent as a tower service.

use std::sync::Arc;
use std::task::{Context, Poll};

use agentbus::{AgentId, Error, IntoAgentId, Message, Result, Runtime};
use futures_util::future::BoxFuture;

type Route<M> = dyn Fn(&M) -> Result<AgentId> + Send + Sync;

/// A `tower::Service` that sends each `M` to an agent, and gives the reply.
///
/// Each call has a scope, so dropping its future, as a timeout layer does, cancels its work. It is always ready, and a
/// call waits for room in its agent's mailbox.
pub struct AgentService<M> {
    runtime: Runtime,
    route: Arc<Route<M>>,
}

impl<M: Message> AgentService<M> {
    /// For one agent.
    pub fn new(runtime: &Runtime, agent: impl IntoAgentId) -> Result<Self> {
        let agent = agent.into_agent_id()?;
        Ok(Self::routed(runtime, move |_| Ok(agent.clone())))
    }

    /// For the agent that `route` picks for each message.
    pub fn routed(
        runtime: &Runtime,
        route: impl Fn(&M) -> Result<AgentId> + Send + Sync + 'static,
    ) -> Self {
        Self { runtime: runtime.clone(), route: Arc::new(route) }
    }
}

impl<M: Message> tower_service::Service<M> for AgentService<M> {
    type Response = M::Reply;
    type Error = Error;
    type Future = BoxFuture<'static, Result<M::Reply>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, message: M) -> Self::Future {
        let (scope, agent) = (self.runtime.scope().open(), (self.route)(&message));
        Box::pin(async move { scope.send(message, agent?).await.inspect(|_| scope.detach()) })
    }
}

impl<M> Clone for AgentService<M> {
    fn clone(&self) -> Self {
        Self { runtime: self.runtime.clone(), route: self.route.clone() }
    }
}

impl<M> std::fmt::Debug for AgentService<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AgentService").finish_non_exhaustive()
    }
}
