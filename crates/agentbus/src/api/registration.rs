//! Registers agent types and ready-made instances.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::behavior::{Agent, Behavior, Declared};
use super::handler::HandlerOutput;
use super::runtime::Runtime;
use crate::agent::{Instance, Source};
use crate::config::{Persistence, RestartPolicy, TypeConfig};
use crate::context::Context;
use crate::error::{BoxError, Result};
use crate::id::{AgentId, DEFAULT, IntoAgentId};
use crate::message::Message;
use crate::payload::TypeInfo;
use crate::retry::RetryPolicy;
use crate::runtime::Core;
use crate::runtime::registration::{Definition, NewType};
use crate::send_fn::SendFn;
use crate::subscription::Subscription;
use crate::wire::{Coder, no_wire_name};

/// An agent type or instance that is registered when this is awaited.
///
/// Registration is atomic: if the name or one of the subscriptions is refused, nothing changes.
/// If a [transport](crate::RuntimeBuilder::transport) admits it and then fails, only this runtime
/// knows the type. A future that is dropped has done either that much or nothing.
#[must_use = "nothing is registered until this is awaited"]
pub struct Registration<'a, A> {
    core: &'a Arc<Core>,
    subject: Subject<A>,
    behavior: Behavior<A>,
    config: TypeConfig,
    declared_subscriptions: bool,
    direct_subscription: bool,
    subscriptions: Vec<Declared>,
}

enum Subject<A> {
    Type(String, Source),
    Instance(Result<AgentId>, A),
}

/// The agent behind [`Runtime::register_closure`]. It has no state.
#[derive(Debug)]
#[non_exhaustive]
pub struct ClosureAgent;

impl Agent for ClosureAgent {
    fn define(_: &mut Behavior<Self>) {}
}

impl Runtime {
    /// Registers a type whose agents `factory` builds, each when its first message arrives. The
    /// factory runs once for an id, and again only after a release, a crash or its own failure.
    ///
    /// This also adds the subscriptions that the agent declares, and [`Subscription::direct`].
    pub fn register<A: Agent>(
        &self,
        agent_type: impl Into<String>,
        factory: impl Fn(&AgentId) -> A + Send + Sync + 'static,
    ) -> Registration<'_, A> {
        self.register_fallible(agent_type, move |id| Ok::<A, BoxError>(factory(id)))
    }

    /// As [`register`](Self::register), with a factory that may fail. That fails the message that
    /// needed the agent, and the next one tries again.
    pub fn register_fallible<A: Agent, E: Into<BoxError>>(
        &self,
        agent_type: impl Into<String>,
        factory: impl Fn(&AgentId) -> Result<A, E> + Send + Sync + 'static,
    ) -> Registration<'_, A> {
        let source = Source::Factory(Box::new(move |ctx| {
            let agent = factory(&ctx.cell.id).map_err(Into::into)?;
            Ok(Instance::new(ctx, agent))
        }));
        Registration::new(&self.core, Subject::Type(agent_type.into(), source))
    }

    /// As [`register_fallible`](Self::register_fallible), with a factory that may wait. Messages
    /// for the agent queue meanwhile.
    pub fn register_async<A, E, F>(
        &self,
        agent_type: impl Into<String>,
        factory: F,
    ) -> Registration<'_, A>
    where
        A: Agent,
        E: Into<BoxError>,
        F: AsyncFn(AgentId) -> Result<A, E> + SendFn<(AgentId,), Result<A, E>>,
        F: Clone + Send + Sync + 'static,
    {
        let source = Source::AsyncFactory(Box::new(move |ctx| {
            let factory = factory.clone();
            Box::pin(async move {
                let agent = factory.invoke((ctx.cell.id.clone(),)).await.map_err(Into::into)?;
                Ok(Instance::new(ctx, agent))
            })
        }));
        Registration::new(&self.core, Subject::Type(agent_type.into(), source))
    }

    /// Registers a type whose agents only call `handler`.
    pub fn register_closure<M, F, O>(
        &self,
        agent_type: impl Into<String>,
        handler: F,
    ) -> Registration<'_, ClosureAgent>
    where
        M: Message,
        F: AsyncFn(M, &Context) -> O + Clone + Send + Sync + 'static,
        F: for<'a> SendFn<(M, &'a Context), O>,
        O: HandlerOutput<M::Reply> + 'static,
    {
        self.register(agent_type, |_| ClosureAgent).releasable().behavior(|behavior| {
            behavior.handle_erased::<M, O, _>(WithoutAgent(handler));
        })
    }

    /// Makes a message type known by its wire name, so that an [unhandled hook](Behavior::unhandled)
    /// can get it from another runtime. A type that this runtime handles, sends or listens for is
    /// known already.
    ///
    /// It fails if the type has no wire name, or another type has that name.
    pub fn register_message<M: Message>(&self) -> Result<()> {
        let coder = Coder::of::<M>().ok_or_else(|| no_wire_name(TypeInfo::of::<M>()))?;
        self.core.router.coders.add(coder)
    }

    /// Registers a ready-made agent. Others of the same Rust type may share its agent type, and the
    /// first one's settings and handlers hold for all. It cannot be rebuilt after a crash.
    ///
    /// As in AutoGen, this subscribes the type to the topic type that equals the key, and leaves
    /// out the agent's [declared subscriptions](Registration::declared_subscriptions).
    pub fn register_instance<A: Agent>(
        &self,
        id: impl IntoAgentId,
        agent: A,
    ) -> Registration<'_, A> {
        Registration::new(&self.core, Subject::Instance(id.into_agent_id(), agent))
            .declared_subscriptions(false)
    }
}

/// Makes a handler of a function that needs no agent.
#[derive(Clone)]
struct WithoutAgent<F>(F);

impl<'a, M, O, F> SendFn<(&'a mut ClosureAgent, M, &'a Context), O> for WithoutAgent<F>
where
    F: SendFn<(M, &'a Context), O>,
{
    type Future = F::Future;

    fn invoke(self, (_, message, ctx): (&'a mut ClosureAgent, M, &'a Context)) -> F::Future {
        self.0.invoke((message, ctx))
    }
}

impl<'a, A: Agent> Registration<'a, A> {
    fn new(core: &'a Arc<Core>, subject: Subject<A>) -> Self {
        Self {
            core,
            subject,
            behavior: Behavior::new(),
            config: TypeConfig::default(),
            declared_subscriptions: true,
            direct_subscription: true,
            subscriptions: Vec::new(),
        }
    }

    /// Adds to what the agent defines. A subscription that this adds counts as a
    /// [declared](Self::declared_subscriptions) one.
    pub fn behavior(mut self, define: impl FnOnce(&mut Behavior<A>)) -> Self {
        define(&mut self.behavior);
        self
    }

    /// Also subscribes the type to topics of this type.
    pub fn subscribe(mut self, topic_type: impl Into<String>) -> Self {
        self.subscriptions.push(Declared::Topic(topic_type.into()));
        self
    }

    /// Also subscribes the type to topics whose type starts so.
    pub fn subscribe_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.subscriptions.push(Declared::Prefix(prefix.into()));
        self
    }

    /// Also subscribes the type to the default topic.
    pub fn default_subscription(self) -> Self {
        self.subscribe(DEFAULT)
    }

    /// Whether to add the subscriptions that the agent's behavior declares. By default a factory
    /// does, and a ready-made instance does not.
    pub fn declared_subscriptions(self, add: bool) -> Self {
        Self { declared_subscriptions: add, ..self }
    }

    /// Whether to add [`Subscription::direct`], as is the default.
    pub fn direct_subscription(self, add: bool) -> Self {
        Self { direct_subscription: add, ..self }
    }

    /// Drops a handler that is still waiting this long after its first wait. That counts as a
    /// panic. It also limits the factory and the close hook. By default there is none.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.config.handler_timeout = Some(timeout);
        self
    }

    /// How agents are rebuilt after a panic or a handler timeout.
    pub fn restart(mut self, policy: RestartPolicy) -> Self {
        self.config.restart = policy;
        self
    }

    /// Replaces the runtime's [mailbox capacity](crate::RuntimeBuilder::mailbox_capacity).
    pub fn mailbox_capacity(mut self, capacity: usize) -> Self {
        self.config.mailbox_capacity = Some(capacity);
        self
    }

    /// How many of one agent's concurrent handlers may overlap. The default is 1,024. More start
    /// only while a request from another handler is queued, as the cap could deadlock that.
    pub fn max_concurrent(mut self, handlers: usize) -> Self {
        self.config.max_concurrent = handlers;
        self
    }

    /// Lets agents be released although they have no saved state, and so start afresh.
    pub fn releasable(mut self) -> Self {
        self.config.releasable = true;
        self
    }

    /// Releases an agent that has been idle for this long, or at most half as long again. The type
    /// must have state or be [`releasable`](Self::releasable).
    pub fn release_after(mut self, idle_time: Duration) -> Self {
        self.config.release_after = Some(idle_time);
        self
    }

    /// Releases idle agents, roughly the least recently used first, while the type has more than
    /// this many. The type must have state or be [`releasable`](Self::releasable).
    ///
    /// The default is 100,000 for a [durable](Self::durable) type. Any other has no limit, as its agents have
    /// nowhere else to be.
    pub fn max_resident(mut self, agents: usize) -> Self {
        self.config.max_resident = Some(agents);
        self
    }

    /// Keeps each agent's state in the runtime's [store](crate::RuntimeBuilder::store). It is saved
    /// by [`save_state`](Runtime::save_state), when the agent is released and when the runtime
    /// closes, so a crash loses what came since.
    pub fn persistent(mut self) -> Self {
        self.config.persistence = Persistence::State;
        self
    }

    /// Keeps each agent's state, mail and timers in the runtime's
    /// [store](crate::RuntimeBuilder::store), so that a crash loses nothing and repeats nothing.
    ///
    /// A message is accepted once it is stored. The handler's change of state, its tells, publishes
    /// and timers, and its reply are committed together, or else not at all. A message whose handler
    /// was cut short runs again, so whatever else that does belongs in an
    /// [`effect`](Context::effect).
    ///
    /// All of the type's messages need wire names, and it may have no `concurrent` handler.
    ///
    /// ```
    /// # use agentbus::{MemoryStore, prelude::*};
    /// #[derive(Message, serde::Serialize, serde::Deserialize)]
    /// #[message(wire = "Add", reply = u64)]
    /// struct Add(u64);
    ///
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Tally(u64);
    ///
    /// #[agent(state)]
    /// impl Tally {
    ///     #[handler]
    ///     async fn add(&mut self, Add(n): Add, _: &Context) -> Result<u64> {
    ///         self.0 += n;
    ///         Ok(self.0)
    ///     }
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// let runtime = Runtime::builder().store(MemoryStore::default()).multi_threaded();
    /// runtime.register("tally", |_id| Tally(0)).durable().await?;
    /// runtime.start().await?;
    /// for _retry in 0..3 {
    ///     assert_eq!(runtime.send(Add(5), "tally/a").message_id("order-1").await?, 5);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn durable(mut self) -> Self {
        self.config.persistence = Persistence::Durable;
        self
    }

    /// How often a durable agent begins a message that panics, times out or ends the process, before
    /// that becomes a [stored dead letter](Runtime::stored_dead_letters). The default is 5.
    pub fn max_tries(mut self, tries: u32) -> Self {
        self.config.max_tries = tries.max(1);
        self
    }

    /// Has a durable handler that returns `Err` rolled back and run again, before the agent's later
    /// messages. Its finished effects and requests to durable agents are not repeated, and those that
    /// failed are. A stop or a restart begins the count anew. By default it is not run again.
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.config.retry = policy;
        self
    }

    /// Sets the version that the state is stored with, which is 1 by default. When older state is
    /// read, `migrate` gets its version and its JSON, and gives that of this version.
    pub fn state_version(
        mut self,
        version: u32,
        migrate: impl Fn(u32, Value) -> Result<Value, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.config.state_version = version;
        self.config.migration = Some(Box::new(migrate));
        self
    }

    async fn finish(self) -> Result<()> {
        self.core.open().await?;
        let Behavior { handlers, state, subscriptions: declared, .. } = self.behavior;
        let subscriptions = |name: &str| {
            let declared = declared.iter().filter(|_| self.declared_subscriptions);
            let direct = self.direct_subscription.then(|| Subscription::direct(name));
            let wanted = declared.chain(&self.subscriptions).map(|wanted| wanted.of(name));
            wanted.chain(direct).collect::<Result<Vec<_>>>()
        };
        let new_type = |name: &str, source| {
            let (name, rust_type, config) = (name.to_owned(), TypeInfo::of::<A>(), self.config);
            NewType::new(self.core, Definition { name, rust_type, source, handlers, state, config })
        };
        match self.subject {
            Subject::Type(name, source) => {
                new_type(&name, source)?.add(subscriptions(&name)?).await
            }
            Subject::Instance(id, agent) => {
                let id = id?;
                let new_type = new_type(id.agent_type(), Source::ReadyMade)?;
                // A key that is no valid topic type cannot be published to.
                let own = Subscription::topic(id.key(), id.agent_type()).ok();
                let all = own.into_iter().chain(subscriptions(id.agent_type())?).collect();
                new_type.add_instance(&id, all, |ctx| Instance::new(ctx, agent)).await
            }
        }
    }
}

impl<'a, A: Agent> IntoFuture for Registration<'a, A> {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'a, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.finish())
    }
}

super::opaque_debug!(Registration<'a, A>);
