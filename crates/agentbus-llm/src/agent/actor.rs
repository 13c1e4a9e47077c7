//! Runs a [`Logic`] as an agent, actively or passively.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agentbus::{
    Agent, AgentId, Behavior, Context, Error, Handles, Message, Registration, Result, Runtime,
    TimerId,
};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::Instrument;

use super::address::{GENERAL, channel_topic, is_human, resolve};
use super::context::AgentContext;
use super::message::{AgentMessage, EventType};
use super::persona::Persona;
use crate::commit;

/// What agents of one type do. It is shared by all of them, and holds their services, such as
/// models. Each has a state of its own. One agent's calls never overlap, and each runs in a
/// `tracing` span named `agent`.
///
/// A cancel, or a caller who leaves, does not drop these futures: the waits within them fail. One is
/// dropped where it waits if it runs past the type's `handler_timeout`, if it outlasts the time that
/// `close` or `shutdown` gives it, or if the runtime is dropped. The agent then goes on from the
/// state that it last saved, and a durable one runs the message again.
///
/// ```
/// use agentbus::prelude::*;
/// use agentbus_llm::{AgentContext, AgentMessage, Logic, Persona};
///
/// struct Counter;
///
/// impl Logic for Counter {
///     type State = u64;
///
///     fn init_state(&self, _: &AgentId) -> u64 {
///         0
///     }
///
///     async fn respond(
///         &self,
///         count: &mut u64,
///         _: &AgentMessage,
///         _: AgentContext<'_>,
///     ) -> Result<Option<AgentMessage>> {
///         *count += 1;
///         Ok(Some(format!("That makes {count}.").into()))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// let runtime = Runtime::single_threaded();
/// Persona::new("counter").passive(&runtime, Counter).await?;
/// runtime.start().await?;
/// let answer = runtime.send(AgentMessage::new("One"), "counter/sheep").await?;
/// assert_eq!(answer.unwrap().text(), "That makes 1.");
/// # Ok(()) }
/// ```
#[allow(unused_variables, reason = "the names are documentation")]
pub trait Logic: Send + Sync + 'static {
    /// What one agent remembers. It is saved when the agent is released, or is durable.
    type State: Serialize + DeserializeOwned + Send + 'static;

    /// The state of a new agent. If one was saved, that replaces it.
    fn init_state(&self, id: &AgentId) -> Self::State;

    /// Runs once for each message, in order, and may answer it.
    fn respond(
        &self,
        state: &mut Self::State,
        message: &AgentMessage,
        cx: AgentContext<'_>,
    ) -> impl Future<Output = Result<Option<AgentMessage>>> + Send {
        async { Ok(None) }
    }

    /// Runs once each period in an [active](Persona::active) agent. An error is logged.
    fn iterate(
        &self,
        state: &mut Self::State,
        cx: AgentContext<'_>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// The time between iterations. The default is 100 ms.
    fn period(&self) -> Duration {
        Duration::from_millis(100)
    }

    /// Runs when the runtime closes, or the agent is released.
    fn close(
        &self,
        state: &mut Self::State,
        cx: AgentContext<'_>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// The object whose fields can be [synchronized](Persona::synchronize) with a game. By default
    /// it is all of the state.
    fn visible_state(&self, state: &Self::State) -> Value {
        serde_json::to_value(state).unwrap_or_default()
    }
}

/// Makes an active agent iterate, until [`Stop`] or until the runtime closes. Sending it again
/// changes nothing. The iterations belong to no scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Message)]
pub struct Start;

/// Ends an active agent's iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Message)]
pub struct Stop;

#[derive(Clone, Message)]
struct Tick;

/// The runtime's agent for a [`Logic`]. Name it to use `Runtime::with_agent`.
pub struct Actor<L: Logic> {
    shared: Arc<Shared<L>>,
    state: L::State,
}

struct Shared<L> {
    persona: Persona,
    logic: L,
    /// These outlive instances, as timers do.
    timers: Mutex<HashMap<AgentId, TimerId>>,
}

impl Persona {
    /// Registers agents that respond to each [`AgentMessage`]. Internal events and the messages of
    /// [ignored sources](Self::no_response_sources) are skipped.
    pub fn passive<L: Logic>(self, runtime: &Runtime, logic: L) -> Registration<'_, Actor<L>> {
        let (name, description) = (self.name().to_owned(), self.description().to_owned());
        let mut channels = [&self.channels[..], &[GENERAL.to_owned()]].concat();
        channels.sort();
        channels.dedup();
        let shared = Arc::new(Shared { persona: self, logic, timers: Mutex::default() });
        let build = move |id: &AgentId| match is_human(id) {
            true => Err("the name `human` is reserved for the host program"),
            false => Ok(Actor { state: shared.logic.init_state(id), shared: shared.clone() }),
        };
        runtime.register_fallible(name, build).behavior(|behavior| {
            behavior.description(description);
            for channel in channels {
                behavior.subscribe(channel_topic(&channel));
            }
        })
    }

    /// Registers agents that also [iterate](Logic::iterate), each from when it is sent [`Start`].
    /// They cannot be durable.
    pub fn active<L: Logic>(self, runtime: &Runtime, logic: L) -> Registration<'_, Actor<L>> {
        self.passive(runtime, logic).behavior(|behavior| {
            behavior.handle(Actor::start);
            behavior.handle(Actor::stop);
            behavior.handle(Actor::tick);
        })
    }
}

impl<L: Logic> Agent for Actor<L> {
    fn define(behavior: &mut Behavior<Self>) {
        behavior.state(|actor| &mut actor.state).on_close(Self::close).handle(Self::receive);
    }
}

impl<L: Logic> Handles<AgentMessage> for Actor<L> {}

impl<L: Logic> Actor<L> {
    /// The agent's state.
    pub fn state(&self) -> &L::State {
        &self.state
    }

    /// The agent's state, to change.
    pub fn state_mut(&mut self) -> &mut L::State {
        &mut self.state
    }

    async fn receive(
        &mut self,
        message: AgentMessage,
        ctx: &Context,
    ) -> Result<Option<AgentMessage>> {
        let (Self { shared, state }, message) = (self, message.received(ctx)?);
        if message.event_type == EventType::InternalEvent || shared.ignores(&message) {
            return Ok(None);
        }
        let (cx, _busy) = (shared.context(ctx), shared.persona.occupy(ctx.id()));
        let before = shared.look(state);
        let response = shared.logic.respond(state, &message, cx).instrument(shared.span(ctx)).await;
        shared.report(ctx, before, state);
        match response {
            Ok(Some(answer)) => commit::after_answer(ctx, cx.answer(answer, &message).await).await,
            Ok(None) => Ok(None),
            Err(error) => {
                // Whoever told it a question would otherwise wait for ever.
                if !ctx.is_request() && ctx.topic().is_none() && message.in_reply_to().is_none() {
                    // As an effect, or a durable handler's failure would take it back.
                    let answer = |_| cx.answer(AgentMessage::failure(&error), &message);
                    let _ = ctx.effect("failure", answer).await;
                }
                Err(error)
            }
        }
    }

    async fn start(&mut self, _: Start, ctx: &Context) -> Result<()> {
        if !self.shared.timers.lock().contains_key(ctx.id()) {
            let tick = ctx.tell(Tick, ctx.id()).unscoped().cancellation_token(Default::default());
            let timer = tick.every(self.shared.logic.period()).await?;
            self.shared.timers.lock().insert(ctx.id().clone(), timer);
        }
        Ok(())
    }

    async fn stop(&mut self, _: Stop, ctx: &Context) -> Result<()> {
        let timer = self.shared.timers.lock().remove(ctx.id());
        match timer {
            Some(timer) => ctx.cancel_timer(timer).await,
            None => Ok(()),
        }
    }

    async fn tick(&mut self, _: Tick, ctx: &Context) {
        let Self { shared, state } = self;
        if !shared.timers.lock().contains_key(ctx.id()) {
            return;
        }
        let (before, span) = (shared.look(state), shared.span(ctx));
        if let Err(error) =
            shared.logic.iterate(state, shared.context(ctx)).instrument(span.clone()).await
        {
            tracing::error!(parent: &span, %error, "an iteration failed");
        }
        shared.report(ctx, before, state);
    }

    async fn close(&mut self, ctx: &Context) -> Result<(), Error> {
        let Self { shared, state } = self;
        shared.logic.close(state, shared.context(ctx)).instrument(shared.span(ctx)).await
    }
}

impl<L: Logic> Shared<L> {
    fn context<'a>(&'a self, ctx: &'a Context) -> AgentContext<'a> {
        AgentContext { ctx, persona: &self.persona }
    }

    fn span(&self, ctx: &Context) -> tracing::Span {
        tracing::info_span!("agent", id = %ctx.id())
    }

    fn ignores(&self, message: &AgentMessage) -> bool {
        let Some(source) = &message.source else { return false };
        let names = |address: &String| resolve(address, source.key()).is_ok_and(|id| id == *source);
        self.persona.ignored.iter().any(names)
    }

    fn look(&self, state: &L::State) -> Option<Value> {
        (!self.persona.watchers.is_empty()).then(|| self.logic.visible_state(state))
    }

    fn report(&self, ctx: &Context, before: Option<Value>, state: &L::State) {
        if let Some((before, after)) = before.zip(self.look(state)) {
            self.persona.watchers.iter().for_each(|watch| watch(ctx.id(), &before, &after));
        }
    }
}

impl<L: Logic> std::fmt::Debug for Actor<L> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Actor").field(&self.shared.persona).finish()
    }
}
