//! Runs a [`Logic`] as an agent, actively or passively.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agentbus::{
    Agent, AgentId, Behavior, Context, Deferred, Error, Handles, Message, Registration, Result,
    Runtime, TimerId,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::Instrument;

use super::address::{GENERAL, channel_topic, is_human, resolve};
use super::context::AgentContext;
use super::later::Reply;
use super::message::{AgentMessage, EventType};
use super::persona::Persona;
use crate::chat::Attachment;
use crate::{commit, origin, telemetry};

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

/// Makes an active agent iterate, until [`Stop`]. One that is not durable also stops when the runtime closes.
/// Sending it again changes nothing. The iterations belong to no scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.Start")]
pub struct Start;

/// Ends an active agent's iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.Stop")]
pub struct Stop;

#[derive(Clone, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.Tick")]
struct Tick;

/// The runtime's agent for a [`Logic`]. Name it to use `Runtime::with_agent`.
pub struct Actor<L: Logic> {
    shared: Arc<Shared<L>>,
    state: L::State,
    /// A tick may still be in its mailbox.
    has_stopped: bool,
}

struct Shared<L> {
    persona: Persona,
    logic: L,
    /// Those of agents that are not durable. They outlive instances, as timers do.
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
            false => Ok(Actor {
                state: shared.logic.init_state(id),
                shared: shared.clone(),
                has_stopped: false,
            }),
        };
        runtime.register_fallible(name, build).behavior(|behavior| {
            behavior.description(description);
            for channel in channels {
                behavior.subscribe(channel_topic(&channel));
            }
        })
    }

    /// Registers agents that also [iterate](Logic::iterate), each from when it is sent [`Start`].
    /// A durable one commits each iteration, and goes on after a restart.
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

    pub(super) fn parts(&mut self) -> (Host<'_, L>, &mut L::State) {
        (Host { shared: &self.shared, reply: Mutex::new(None) }, &mut self.state)
    }

    async fn receive(&mut self, message: AgentMessage, ctx: &Context) -> Result<Reply> {
        let ((host, state), message) = (self.parts(), message.received(ctx)?);
        let is_ignored = host.shared.ignores(&message) && message.settles().is_none();
        if message.event_type == EventType::InternalEvent || is_ignored {
            return Ok(Deferred::ready(None));
        }
        let (cx, before) = (host.context(ctx), host.look(state));
        let response = {
            // It is large, and each future that it was moved into would have room for it.
            let responding = std::pin::pin!(async {
                Attachment::check_all(&message.attachments)?;
                let answer = host.logic().respond(state, &message, cx).await;
                answer.inspect(|it| it.iter().for_each(AgentMessage::trace_failure))
            });
            host.run(ctx, message.conversation(), responding).await
        };
        host.report(ctx, before, state);
        let answer = match response {
            Ok(Some(answer)) => {
                commit::after_answer(ctx, Box::pin(cx.answer(answer, &message)).await).await?
            }
            Ok(None) => None,
            Err(error) => {
                // Whoever told it a question would otherwise wait for ever.
                if !ctx.is_request() && ctx.topic().is_none() && message.in_reply_to().is_none() {
                    // As an effect, or a durable handler's failure would take it back.
                    let answer = |_| cx.answer(AgentMessage::failure(&error), &message);
                    let _ = Box::pin(ctx.effect("failure", answer)).await;
                }
                return Err(error);
            }
        };
        Ok(host.reply.lock().take().unwrap_or_else(|| Deferred::ready(answer)))
    }

    /// The agent's timer, which is set unless it has one. A reminder is known by its id, on any worker.
    async fn timer(&mut self, ctx: &Context) -> Result<TimerId> {
        let tick = || ctx.tell(Tick, ctx.id()).unscoped().cancellation_token(Default::default());
        let (period, known) =
            (self.shared.logic.period(), self.shared.timers.lock().get(ctx.id()).copied());
        match known {
            Some(timer) => Ok(timer),
            None if ctx.is_durable() => tick().message_id("agentbus.llm.Tick").every(period).await,
            None => {
                let timer = tick().every(period).await?;
                self.shared.timers.lock().insert(ctx.id().clone(), timer);
                Ok(timer)
            }
        }
    }

    async fn start(&mut self, _: Start, ctx: &Context) -> Result<()> {
        self.has_stopped = false;
        self.timer(ctx).await.map(drop)
    }

    async fn stop(&mut self, _: Stop, ctx: &Context) -> Result<()> {
        ctx.cancel_timer(self.timer(ctx).await?).await?;
        self.shared.timers.lock().remove(ctx.id());
        self.has_stopped = true;
        Ok(())
    }

    async fn tick(&mut self, _: Tick, ctx: &Context) -> Result<()> {
        if self.has_stopped {
            return Ok(());
        }
        let (host, state) = self.parts();
        let (before, span) = (host.look(state), host.shared.span(ctx));
        match host.logic().iterate(state, host.context(ctx)).instrument(span.clone()).await {
            Err(error) if ctx.is_durable() && error.is_transient() => return Err(error),
            Err(error) => tracing::error!(parent: &span, %error, "an iteration failed"),
            Ok(()) => {}
        }
        host.report(ctx, before, state);
        Ok(())
    }

    async fn close(&mut self, ctx: &Context) -> Result<(), Error> {
        let (host, state) = self.parts();
        host.logic().close(state, host.context(ctx)).instrument(host.shared.span(ctx)).await
    }
}

/// What one handler of an [`Actor`] has beside its state.
pub(super) struct Host<'a, L> {
    shared: &'a Shared<L>,
    reply: Mutex<Option<Reply>>,
}

impl<L: Logic> Host<'_, L> {
    pub(super) fn logic(&self) -> &L {
        &self.shared.logic
    }

    pub(super) fn context<'a>(&'a self, ctx: &'a Context) -> AgentContext<'a> {
        AgentContext { ctx, persona: &self.shared.persona, reply: &self.reply }
    }

    /// Runs the agent's work for a conversation. It is busy meanwhile.
    pub(super) async fn run<T>(
        &self,
        ctx: &Context,
        conversation: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _busy = self.shared.persona.occupy(ctx.id());
        // Each future around it would have a copy.
        let work = std::pin::pin!(work);
        origin::within(ctx, conversation, telemetry::invoke_agent(ctx, conversation, work)).await
    }

    pub(super) fn look(&self, state: &L::State) -> Option<Value> {
        (!self.shared.persona.watchers.is_empty()).then(|| self.logic().visible_state(state))
    }

    /// Shows the watchers what has changed.
    pub(super) fn report(&self, ctx: &Context, before: Option<Value>, state: &L::State) {
        if let Some((before, after)) = before.zip(self.look(state)) {
            self.shared.persona.watchers.iter().for_each(|watch| watch(ctx.id(), &before, &after));
        }
    }
}

impl<L: Logic> Shared<L> {
    fn span(&self, ctx: &Context) -> tracing::Span {
        tracing::info_span!("agent", id = %ctx.id())
    }

    fn ignores(&self, message: &AgentMessage) -> bool {
        let Some(source) = &message.source else { return false };
        let names = |address: &String| resolve(address, source.key()).is_ok_and(|id| id == *source);
        self.persona.ignored.iter().any(names)
    }
}

impl<L: Logic> std::fmt::Debug for Actor<L> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Actor").field(&self.shared.persona).finish()
    }
}
