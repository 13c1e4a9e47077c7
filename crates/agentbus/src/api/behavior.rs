//! Declares what an agent handles, keeps and subscribes to.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handler::HandlerOutput;
use crate::agent::{Call, Handler, Handlers, Instance, Only, StateAccess, exclusive};
use crate::cell::HandlerResult;
use crate::context::{Context, guard};
use crate::error::{BoxError, Error, Result};
use crate::id::DEFAULT;
use crate::json;
use crate::message::Message;
use crate::payload::{Payload, TypeInfo};
use crate::send_fn::SendFn;
use crate::subscription::Subscription;

/// A type whose instances handle messages. [`#[agent]`](crate::agent) implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an agent",
    note = "put `#[agent]` on the `impl` block that holds its handlers",
    note = "a factory that returns a `Result` goes to `register_fallible`, and an async one to \
            `register_async`"
)]
pub trait Agent: Send + Sized + 'static {
    /// Declares the agent's handlers and hooks. It runs once for each registration.
    fn define(behavior: &mut Behavior<Self>);
}

/// Says that an agent has a handler for `M`, which lets an [`Address`](crate::Address) take it.
#[diagnostic::on_unimplemented(
    message = "agent `{Self}` has no handler for `{M}`",
    note = "add a `#[handler]` method that takes a `{M}`"
)]
pub trait Handles<M: Message>: Agent {}

/// An agent type's handlers, hooks and subscriptions. This is what `#[agent]` fills in.
///
/// ```
/// use agentbus::prelude::*;
/// use agentbus::{Behavior, Handles};
///
/// #[derive(Message)]
/// #[message(reply = i64)]
/// struct Add(i64);
///
/// struct Tally(i64);
///
/// impl Agent for Tally {
///     fn define(behavior: &mut Behavior<Self>) {
///         behavior.description("Adds up positive numbers").state(|tally| &mut tally.0);
///         behavior
///             .handle(async |tally, Add(n), _ctx| -> Result<i64> {
///                 tally.0 += n;
///                 Ok(tally.0)
///             })
///             .when(|Add(n), _ctx| *n > 0);
///     }
/// }
///
/// impl Handles<Add> for Tally {}
/// ```
pub struct Behavior<A> {
    pub(super) handlers: Handlers,
    pub(super) state: Option<StateAccess>,
    pub(super) subscriptions: Vec<Declared>,
    agent: PhantomData<fn(&mut A)>,
}

/// A subscription that has yet to learn its agent type.
pub(super) enum Declared {
    Topic(String),
    Prefix(String),
}

impl Declared {
    pub(super) fn of(&self, agent_type: &str) -> Result<Subscription> {
        match self {
            Self::Topic(topic_type) => Subscription::topic(topic_type, agent_type),
            Self::Prefix(prefix) => Subscription::prefix(prefix, agent_type),
        }
    }
}

impl<A: Agent> Behavior<A> {
    pub(super) fn new() -> Self {
        let mut behavior = Self {
            handlers: Handlers::default(),
            state: None,
            subscriptions: Vec::new(),
            agent: PhantomData,
        };
        A::define(&mut behavior);
        behavior
    }

    /// Adds a handler that has the agent to itself until it returns.
    ///
    /// The handlers for one message type are tried in the order in which they were added. A closure
    /// is cloned for each message, so what it captures should be cheap to clone.
    pub fn handle<M, F, O>(&mut self, handler: F) -> RouteOptions<'_, M>
    where
        M: Message,
        F: AsyncFn(&mut A, M, &Context) -> O + Clone + Send + Sync + 'static,
        F: for<'a> SendFn<(&'a mut A, M, &'a Context), O>,
        O: HandlerOutput<M::Reply> + 'static,
    {
        self.handle_erased(handler)
    }

    /// As `handle`, without the bound that only serves to infer a closure's types.
    pub(super) fn handle_erased<M, O, F>(&mut self, handler: F) -> RouteOptions<'_, M>
    where
        M: Message,
        O: HandlerOutput<M::Reply> + 'static,
        F: for<'a> SendFn<(&'a mut A, M, &'a Context), O> + Clone + Send + Sync + 'static,
    {
        let take = Payload::take::<M>;
        self.route(Call::Exclusive(exclusive::<A, M, _, O, F>(handler, take, O::into_reply)))
    }

    /// Adds a handler that may overlap with the agent's other concurrent handlers, each running
    /// while the others wait. It never overlaps with one that takes `&mut self`.
    pub fn handle_concurrent<M, F, O>(&mut self, handler: F) -> RouteOptions<'_, M>
    where
        A: Sync,
        M: Message,
        F: AsyncFn(&A, M, &Context) -> O + Clone + Send + Sync + 'static,
        F: for<'a> SendFn<(&'a A, M, &'a Context), O>,
        O: HandlerOutput<M::Reply> + 'static,
    {
        self.route(Call::Concurrent(
            Arc::new(move |agent, mut payload, ctx| {
                let (handler, agent) = (handler.clone(), (agent as &dyn Any).downcast_ref::<A>());
                Box::pin(async move {
                    let call = pin!(async {
                        let agent = agent
                            .ok_or_else(|| Instance::wrong_type(&ctx.cell, TypeInfo::of::<A>()))?;
                        let output = handler.invoke((agent, payload.take()?, ctx)).await;
                        Ok(output.into_outcome(ctx.is_request))
                    });
                    let ended = guard(ctx, call).await;
                    ended.map_or_else(HandlerResult::cut_short, |ran| {
                        ran.unwrap_or_else(HandlerResult::Failed)
                    })
                })
            }),
            |agent| Some(agent.get::<A>()?),
        ))
    }

    /// Adds a handler for requests that only reads. A [durable](crate::Registration::durable) agent's
    /// reads the committed state, at once, in an instance of its own. It stores nothing, and may send only
    /// other queries. Any other agent's takes its turn as usual.
    pub fn handle_query<M, F, O>(&mut self, handler: F) -> RouteOptions<'_, M>
    where
        A: Sync,
        M: Message,
        F: AsyncFn(&A, M, &Context) -> O + Clone + Send + Sync + 'static,
        F: for<'a> SendFn<(&'a A, M, &'a Context), O>,
        O: HandlerOutput<M::Reply> + 'static,
    {
        let options = self.handle_erased::<M, O, _>(Reading(handler)).requests_only();
        options.0.is_query = true;
        options
    }

    fn route<M: Message>(&mut self, call: Call) -> RouteOptions<'_, M> {
        let handlers = &mut self.handlers.group_for::<M>().handlers;
        RouteOptions(
            handlers.push_mut(Handler { only: None, when: None, call, is_query: false }),
            PhantomData,
        )
    }

    /// Sets the hook for messages that no handler accepts.
    ///
    /// `Some` means that it dealt with the message, and for a request holds a reply of the
    /// message's reply type. After `None`, a direct message fails and a published one is skipped.
    pub fn unhandled<F, E>(&mut self, hook: F) -> &mut Self
    where
        F: AsyncFn(&mut A, Payload, &Context) -> Result<Option<Payload>, E>,
        F: for<'a> SendFn<(&'a mut A, Payload, &'a Context), Result<Option<Payload>, E>>,
        F: Clone + Send + Sync + 'static,
        E: Into<BoxError> + 'static,
    {
        let outcome = |answer: Result<Option<Payload>, E>| match answer {
            Ok(Some(reply)) => HandlerResult::Replied(reply),
            Ok(None) => HandlerResult::Unhandled(None),
            Err(error) => HandlerResult::Failed(Error::other(error)),
        };
        let take = |payload: &mut Payload| Ok(payload.take_out());
        let conclude = move |answer, _| Err(Box::new(outcome(answer)));
        self.handlers.unhandled = Some(exclusive::<A, _, (), _, F>(hook, take, conclude));
        self
    }

    /// Sets the hook that runs when an instance is released or the runtime closes. It does not run
    /// for an instance that crashed.
    pub fn on_close<F, O>(&mut self, hook: F) -> &mut Self
    where
        F: AsyncFn(&mut A, &Context) -> O + Clone + Send + Sync + 'static,
        F: for<'a> SendFn<(&'a mut A, &'a Context), O>,
        O: HandlerOutput<()> + 'static,
    {
        self.handlers.on_close = Some(Box::new(move |mut instance| {
            let hook = hook.clone();
            Box::pin(async move {
                let (agent, &mut ref ctx) = instance.parts::<A>()?;
                let call = pin!(async { hook.invoke((agent, ctx)).await.into_outcome(false) });
                match guard(ctx, call).await? {
                    HandlerResult::Failed(error) => Err(error),
                    _ => Ok(()),
                }
            })
        }));
        self
    }

    /// Names the part of the agent that is its state: one field, or with `|agent| agent` the whole.
    /// It is saved as JSON, and loading replaces it.
    pub fn state<S: Serialize + DeserializeOwned + 'static>(
        &mut self,
        part: fn(&mut A) -> &mut S,
    ) -> &mut Self {
        self.state = Some(StateAccess {
            save: Box::new(move |it| json::encode(part(it.parts()?.0))),
            load: Box::new(move |it, state| {
                *part(it.parts()?.0) = serde_json::from_str(state)?;
                Ok(())
            }),
            check: |state| serde_json::from_str::<S>(state).map(drop),
        });
        self
    }

    /// As [`state`](Self::state), for state that is computed or checked. If `load` fails, it should
    /// leave the agent as it was.
    pub fn state_with<S, E>(
        &mut self,
        save: impl Fn(&A) -> S + Send + Sync + 'static,
        load: impl Fn(&mut A, S) -> Result<(), E> + Send + Sync + 'static,
    ) -> &mut Self
    where
        S: Serialize + DeserializeOwned,
        E: Into<BoxError>,
    {
        self.state = Some(StateAccess {
            save: Box::new(move |it| json::encode(&save(it.parts()?.0))),
            load: Box::new(move |it, state| {
                load(it.parts()?.0, serde_json::from_str(state)?).map_err(Into::into)
            }),
            check: |state| serde_json::from_str::<S>(state).map(drop),
        });
        self
    }

    /// Sets the text that [`Runtime::metadata`](crate::Runtime::metadata) gives.
    pub fn description(&mut self, description: impl Into<String>) -> &mut Self {
        self.handlers.description = description.into();
        self
    }

    /// Subscribes each type that the agent is registered as to the default topic.
    pub fn default_subscription(&mut self) -> &mut Self {
        self.subscribe(DEFAULT)
    }

    /// Subscribes each type that the agent is registered as to topics of this type.
    pub fn subscribe(&mut self, topic_type: impl Into<String>) -> &mut Self {
        self.subscriptions.push(Declared::Topic(topic_type.into()));
        self
    }

    /// Subscribes each type that the agent is registered as to topics whose type starts so.
    pub fn subscribe_prefix(&mut self, prefix: impl Into<String>) -> &mut Self {
        self.subscriptions.push(Declared::Prefix(prefix.into()));
        self
    }
}

/// A handler that takes `&A`, as one that takes `&mut A`.
#[derive(Clone)]
struct Reading<F>(F);

impl<'a, A, M, O, F> SendFn<(&'a mut A, M, &'a Context), O> for Reading<F>
where
    F: SendFn<(&'a A, M, &'a Context), O>,
{
    type Future = F::Future;

    fn invoke(self, (agent, message, ctx): (&'a mut A, M, &'a Context)) -> F::Future {
        self.0.invoke((agent, message, ctx))
    }
}

/// Narrows what a handler accepts.
pub struct RouteOptions<'a, M>(&'a mut Handler, PhantomData<fn(M)>);

impl<M: Message> RouteOptions<'_, M> {
    /// Accepts only messages whose sender waits for a reply.
    pub fn requests_only(self) -> Self {
        self.0.only = Some(Only::Requests);
        self
    }

    /// Accepts only told and published messages, which AutoGen calls events. They have nothing to
    /// do with a scope's [`Events`](crate::Events).
    pub fn events_only(self) -> Self {
        self.0.only = Some(Only::Events);
        self
    }

    /// Accepts only messages for which `test` holds. It may be asked twice about one message.
    pub fn when(self, test: impl Fn(&M, &Context) -> bool + Send + Sync + 'static) -> Self {
        self.0.when = Some(Box::new(move |payload, ctx| {
            payload.downcast_ref().is_some_and(|message| test(message, ctx))
        }));
        self
    }
}

super::opaque_debug!(Behavior<A>, RouteOptions<'a, M>);
