//! The handle to a runtime.

use std::sync::Arc;

use super::address::Address;
use super::behavior::Agent;
use super::listener::Listen;
use super::sending::{sending, try_sending};
use crate::context::Origin;
use crate::error::Result;
use crate::id::{AgentId, IntoAgentId, IntoTopic};
use crate::message::Message;
use crate::ops::Operations;
use crate::runtime::{Core, Status, control, subscriptions};
use crate::subscription::Subscription;

/// Routes messages between agents. This is a cheap handle: clone it into your tasks.
///
/// It runs on the tokio runtime that it is first used on. When the last handle is dropped it ends
/// at once, without close hooks; call [`close`](Self::close) to have them run.
///
/// ```
/// # use agentbus::prelude::*;
/// #[derive(Message)]
/// #[message(reply = String)]
/// struct Greet;
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// let runtime = Runtime::multi_threaded();
/// let greet = async |_: Greet, ctx: &Context| -> Result<_> { Ok(format!("I am {}", ctx.id())) };
/// runtime.register_closure("greeter", greet).await?;
/// runtime.start().await?;
/// assert_eq!(runtime.send(Greet, "greeter/ann").await?, "I am greeter/ann");
/// runtime.close().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Runtime {
    pub(crate) core: Arc<Core>,
    /// Absent in a handle from [`Context::runtime`](crate::Context::runtime).
    _owner: Option<Arc<Owner>>,
}

struct Owner(Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.tear_down();
    }
}

impl Runtime {
    pub(super) fn owning(core: Arc<Core>) -> Self {
        Self { _owner: Some(Arc::new(Owner(core.clone()))), core }
    }

    pub(super) fn borrowing(core: Arc<Core>) -> Self {
        Self { core, _owner: None }
    }

    #[inline(always)]
    pub(super) fn origin(&self) -> Origin<'_> {
        Origin::Runtime(&self.core.router)
    }

    pub(super) fn check_outside(&self, call: &str) -> Result<()> {
        self.origin().call(|caller| caller.check_outside(call))
    }

    sending!();
    try_sending!();

    /// The typed address of an agent. This builds nothing, and fails unless the agent's type is
    /// registered with the Rust type `A`.
    pub fn address<A: Agent>(&self, id: impl IntoAgentId) -> Result<Address<A>> {
        Address::new(&self.core.router, id.into_agent_id()?)
    }

    /// Listens for messages of type `M` on one topic.
    ///
    /// ```
    /// # use agentbus::prelude::*;
    /// # #[derive(Clone, Message)]
    /// # struct Price(u32);
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// # let runtime = Runtime::single_threaded();
    /// # runtime.start().await?;
    /// let mut prices = runtime.listen::<Price>("prices/tea").await?;
    /// runtime.publish(Price(3), "prices/tea").await?;
    /// assert!(matches!(prices.next().await, Some(Price(3))));
    /// # Ok(()) }
    /// ```
    pub fn listen<M: Message>(&self, topic: impl IntoTopic) -> Listen<'_, M> {
        Listen::new(&self.core.router, topic.into_topic())
    }

    /// Adds a subscription and returns its id. It applies to every later publish.
    ///
    /// A runtime with a store keeps it there, unless it is a custom one. After a restart, adding it
    /// once more is no error. If the future is dropped, it may apply only from the next restart.
    pub async fn add_subscription(&self, subscription: Subscription) -> Result<String> {
        let may_repeat = self.origin().call(|caller| caller.outbox().is_some());
        Ok(subscriptions::add(&self.core, subscription, may_repeat).await?.to_string())
    }

    /// Removes the subscription with this id. Messages already routed by it are still handled.
    /// If the future is dropped, it may go on applying here until the next restart.
    pub async fn remove_subscription(&self, id: &str) -> Result<()> {
        subscriptions::remove(&self.core, id).await
    }

    /// All subscriptions, in the order of delivery. Dropping the future changes nothing.
    pub async fn subscriptions(&self) -> Result<Vec<Subscription>> {
        self.core.lifecycle().check_open()?;
        self.core.open().await?;
        Ok(self.core.router.topics.subscriptions.read().all())
    }

    /// Starts handling messages, beginning with those that have queued. A stopped runtime can be
    /// started again. Dropping the future does not undo it, unless a store or a transport was still
    /// being opened.
    pub async fn start(&self) -> Result<()> {
        control::start(&self.core).await
    }

    /// Lets no further message begin, and waits for the handlers and spawned work under way.
    /// Requests that those await are still served. Other messages wait for the next start.
    ///
    /// It returns the failures collected so far, or [`Timeout`](crate::ErrorKind::Timeout) if work
    /// goes on past the [grace period](crate::RuntimeBuilder::grace_period). The runtime is stopped either
    /// way, and also if the future is dropped.
    pub async fn stop(&self) -> Result<()> {
        self.check_outside("stop")?;
        self.core.lifecycle().check_started("stop")?;
        control::stop(&self.core).await
    }

    /// Stops at the first instant when nothing is queued, running, spawned or due from a one-shot
    /// timer. It returns the failures of told and published messages that had no scope.
    ///
    /// Dropping the future leaves the runtime running.
    pub async fn stop_when_idle(&self) -> Result<()> {
        self.check_outside("stop_when_idle")?;
        control::idle(&self.core, control::WhenIdle::Stop).await
    }

    /// Calls [`stop`](Self::stop) when `condition` finishes, or as soon as something else has
    /// stopped the runtime. Dropping the future before then leaves the runtime running.
    pub async fn stop_when(&self, condition: impl IntoFuture) -> Result<()> {
        self.check_outside("stop_when")?;
        self.core.lifecycle().check_started("stop_when")?;
        tokio::select! {
            biased;
            _ = condition => {}
            () = self.core.lifecycle().reaches(|mode| !mode.delivers()) => {}
        }
        control::stop(&self.core).await
    }

    /// As [`stop_when_idle`](Self::stop_when_idle), but the runtime goes on running. Dropping
    /// the future changes nothing.
    pub async fn idle(&self) -> Result<()> {
        self.check_outside("idle")?;
        control::idle(&self.core, control::WhenIdle::GoOn).await
    }

    /// Handles one waiting message of a stopped runtime, with the requests that its handler awaits.
    /// Each subscriber's copy of a publish is one message.
    ///
    /// It returns whether there was one, or the failures collected so far. If the future is
    /// dropped, a message that has begun is still handled.
    pub async fn step(&self) -> Result<bool> {
        self.check_outside("step")?;
        control::step(&self.core).await
    }

    /// Lists each busy agent, what it waits for and its queue depth, with the runtime's counts.
    /// It waits for no handler, and takes time in proportion to the number of live agents.
    pub fn inspect(&self) -> Status {
        let connected = self.core.connection.as_ref().is_none_or(|it| it.transport.check().is_ok());
        Status { connected, ..Status::of(&self.core.router) }
    }

    /// The handle with which to see, back up, repair and erase, here or in the whole cluster.
    pub fn operations(&self) -> Operations {
        Operations(self.core.clone())
    }
}

impl Operations {
    /// Has `hook` called whenever this runtime [erases](Self::erase) an agent, before its mail goes. It is for an agent
    /// or a table of yours that holds something of other agents. Its error fails the erasure. It must not wait for
    /// the agent.
    pub fn on_erase<F>(&self, hook: impl Fn(Runtime, AgentId) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (runtime, hooks) = (Runtime::borrowing(self.0.clone()), &self.0.router.erase_hooks);
        hooks.lock().push(Arc::new(move |agent| Box::pin(hook(runtime.clone(), agent))));
    }
}

super::opaque_debug!(Runtime);
