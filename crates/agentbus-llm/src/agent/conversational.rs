//! An agent that answers with a model and tools.

use std::sync::Arc;

use agentbus::{AgentId, Context, Handles, Registration, Result, Runtime, SendFn};
use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::actor::{Actor, Logic};
use super::context::AgentContext;
use super::conversation::{Conversation, SelectClient, UpdateSystemMessage, Vigor};
use super::message::AgentMessage;
use super::persona::Persona;
use super::replies::{Answer, Replies, Reply};
use super::resume::{follow_up, resume, settle};
use super::suspended::{AnswerGathered, Resume, Settlement, StopGathering};
use super::turn::Turns;
use crate::chat::{ChatRequest, OutputFormat};
use crate::error::Error;
use crate::memory::Recall;
use crate::model::Model;
use crate::models::Models;
use crate::schema;
use crate::tool::{Decided, IsAwaited, Tool, ToolLoop, Toolset};
use crate::window::Window;

/// A passive agent that prompts a model with its instruction and its history with the requester,
/// runs the tools that the model calls, and gives the requester the answer. `S` is your own part of
/// each agent's state.
///
/// Its reply functions are tried in order until one answers. At first they are `direct`, which
/// makes the [direct calls](Self::direct_calls) that you allow, and `model`. It remembers answers
/// that others send it, but does not answer them, so two such agents do not talk for ever.
///
/// However a turn ends, the calls that ran stay in the history, with their results and the question.
/// A durable agent that has run a tool therefore does not fail, which would roll it back. It gives an
/// error answer with the failure as its [cause](AgentMessage::cause). So does one whose message is
/// cancelled or whose scope ends, once the tools that have begun have finished.
///
/// ```
/// use agentbus::prelude::*;
/// use agentbus_llm::{AgentMessage, Conversational, Model, Scripted, Tool};
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// let model = Model::new(Scripted::new().call("roll", serde_json::json!({})).say("A four."));
/// let runtime = Runtime::multi_threaded();
/// Conversational::new("croupier", "Roll the die when asked.", model)
///     .tool(Tool::new("roll", "Rolls a die", async |()| Ok(4)))
///     .register(&runtime)
///     .await?;
/// runtime.start().await?;
///
/// let answer = runtime.send(AgentMessage::new("Roll!"), "croupier/table-1").await?;
/// assert_eq!(answer.unwrap().text(), "A four.");
/// # Ok(()) }
/// ```
#[must_use]
pub struct Conversational<S = ()> {
    persona: Persona,
    init: Arc<dyn Fn(&AgentId) -> S + Send + Sync>,
    vigor: Option<Vigor>,
    replies: Replies<S>,
}

/// Adds tools to all agents of a type while they run, from [`Conversational::live_tools`].
#[derive(Debug)]
pub struct LiveTools<S = ()>(Arc<RwLock<Toolset<S>>>);

impl<S> LiveTools<S> {
    /// Adds a tool from the next message on, in place of any with its name.
    pub fn insert(&self, tool: Tool<S>) {
        self.0.write().insert(tool);
    }

    /// Removes the tool with this name from the next message on.
    pub fn remove(&self, name: &str) {
        self.0.write().retain(|tool| tool.spec().name() != name);
    }
}

impl<S> Clone for LiveTools<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Conversational {
    /// An agent with this name or [`Persona`], and one [`Model`] or several.
    pub fn new(
        persona: impl Into<Persona>,
        instruction: impl Into<String>,
        models: impl Into<Models>,
    ) -> Self {
        Self::with_state(persona, instruction, models, |_| ())
    }
}

impl<S: Serialize + DeserializeOwned + Send + 'static> Conversational<S> {
    /// As [`new`](Conversational::new), for agents that each begin with a state from `init`.
    pub fn with_state(
        persona: impl Into<Persona>,
        instruction: impl Into<String>,
        models: impl Into<Models>,
        init: impl Fn(&AgentId) -> S + Send + Sync + 'static,
    ) -> Self {
        let turns = Turns {
            instruction: instruction.into(),
            models: models.into(),
            tools: Arc::default(),
            #[cfg(feature = "mcp")]
            servers: Vec::new(),
            tool_loop: ToolLoop::new(),
            request: ChatRequest::new(),
            window: Window::Tokens(64_000),
            summarizer: None,
            max_requesters: 10_000,
            archive: None,
            memory: None,
        };
        let functions = vec![("direct".into(), Reply::Direct), ("model".into(), Reply::Model)];
        let replies = Replies { functions, direct_calls: Vec::new(), turns };
        Self { persona: persona.into(), init: Arc::new(init), vigor: None, replies }
    }

    /// Adds a tool for the model to call.
    pub fn tool(self, tool: Tool<S>) -> Self {
        self.tools([tool])
    }

    /// Adds several tools, such as a [`Toolset`]. One whose name is taken gets a number, as in `search_2`.
    pub fn tools(self, tools: impl IntoIterator<Item = Tool<S>>) -> Self {
        self.replies.turns.tools.write().extend(tools);
        self
    }

    /// Adds the tools that an MCP server has when each message comes. If the server does not list them within ten
    /// seconds, the model is offered those that it had last, and the scope gets a warning.
    #[cfg(feature = "mcp")]
    pub fn mcp(mut self, server: crate::McpServer) -> Self {
        self.replies.turns.servers.push(server);
        self
    }

    /// Lets whoever can send the agent a message run the tools with these names, as a game does.
    ///
    /// A message that names one in a field `tool_call` runs it with no model call and no history,
    /// and the result is the answer. One that names another of the agent's tools is ordinary text,
    /// and one that names a tool which it lacks gets an error answer.
    pub fn direct_calls(mut self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        self.replies.direct_calls.extend(tools.into_iter().map(Into::into));
        self
    }

    /// A handle for changing the tools after registration.
    pub fn live_tools(&self) -> LiveTools<S> {
        LiveTools(self.replies.turns.tools.clone())
    }

    /// Sets the round limit, streaming and approval. Approval also covers direct calls.
    pub fn tool_loop(mut self, tool_loop: ToolLoop) -> Self {
        self.replies.turns.tool_loop = tool_loop;
        self
    }

    /// Sets what each request starts from: its options, and any example messages, which go
    /// between the instruction and the history.
    pub fn request(mut self, request: ChatRequest) -> Self {
        let before = std::mem::replace(&mut self.replies.turns.request, request);
        if self.replies.turns.request.format == OutputFormat::Text {
            self.replies.turns.request.format = before.format;
        }
        self
    }

    /// Makes each answer a `T`, which [`AgentMessage::parse`] gives. The model's output is checked and
    /// asked for again as by [`Model::structured`].
    pub fn output<T: JsonSchema>(mut self) -> Self {
        self.replies.turns.request.format = OutputFormat::JsonSchema(schema::derive::<T>());
        self
    }

    /// Sets how many requesters one agent has histories with. The default is 10,000. A further one is
    /// refused, unless there is an [`archive`](Self::archive) for the least recent.
    pub fn max_requesters(mut self, requesters: usize) -> Self {
        self.replies.turns.max_requesters = requesters.max(1);
        self
    }

    /// Tells each [`ChatEvent::Forgotten`](crate::ChatEvent::Forgotten) to the agent of this type that has
    /// the same key. For a durable agent, that is part of the commit in which it forgets.
    pub fn archive(mut self, agent_type: impl Into<String>) -> Self {
        self.replies.turns.archive = Some(agent_type.into());
        self
    }

    /// Sets how much of each history is kept. The default is 64,000 tokens. What leaves the window comes
    /// in a [`ChatEvent::Forgotten`](crate::ChatEvent::Forgotten).
    pub fn window(mut self, window: Window) -> Self {
        self.replies.turns.window = window;
        self
    }

    /// Sets the model that writes the summaries of a [`Window::Summary`]. By default it is the one that answers.
    pub fn summarizer(mut self, model: Model) -> Self {
        self.replies.turns.summarizer = Some(model);
        self
    }

    /// Adds what this memory recalls for each message to the instruction.
    pub fn memory(mut self, memory: impl Recall) -> Self {
        self.replies.turns.memory = Some(Arc::new(memory));
        self
    }

    /// Gives each new agent this vigor, which pays for its answers.
    pub fn vigor(self, vigor: Vigor) -> Self {
        Self { vigor: Some(vigor), ..self }
    }

    /// Adds a reply function just before `model`, or else last. It declines with `None`. The name
    /// must be new.
    pub fn add_reply<F>(mut self, name: &str, reply: F) -> Result<Self, Error>
    where
        F: AsyncFn(&mut Conversation<S>, &AgentMessage, AgentContext<'_>) -> Answer,
        F: for<'a> SendFn<(&'a mut Conversation<S>, &'a AgentMessage, AgentContext<'a>), Answer>,
        F: Clone + Send + Sync + 'static,
    {
        if self.position(name).is_ok() {
            return Err(Error::config(format!("there is already a reply function {name:?}")));
        }
        let place = self.position("model").unwrap_or(self.replies.functions.len());
        self.replies.functions.insert(place, (name.to_owned(), Reply::Model));
        self.substitute_reply(name, reply)
    }

    /// Replaces the reply function with this name, in its place.
    pub fn substitute_reply<F>(mut self, name: &str, reply: F) -> Result<Self, Error>
    where
        F: AsyncFn(&mut Conversation<S>, &AgentMessage, AgentContext<'_>) -> Answer,
        F: for<'a> SendFn<(&'a mut Conversation<S>, &'a AgentMessage, AgentContext<'a>), Answer>,
        F: Clone + Send + Sync + 'static,
    {
        let place = self.position(name)?;
        self.replies.functions[place].1 = Reply::Custom(Box::new(move |state, message, cx| {
            Box::pin(reply.clone().invoke((state, message, cx)))
        }));
        Ok(self)
    }

    /// Removes the reply function with this name.
    pub fn remove_reply(mut self, name: &str) -> Result<Self, Error> {
        self.replies.functions.remove(self.position(name)?);
        Ok(self)
    }

    fn position(&self, name: &str) -> Result<usize, Error> {
        self.replies.functions.iter().position(|(other, _)| other == name).ok_or_else(|| {
            let names: Vec<_> = self.replies.functions.iter().map(|(name, _)| name).collect();
            Error::config(format!("there is no reply function {name:?}; there are {names:?}"))
        })
    }

    /// Registers the agent type. Add the runtime's options, such as `max_resident`, before the
    /// `.await`.
    pub fn register(self, runtime: &Runtime) -> Registration<'_, Actor<Self>> {
        self.persona.clone().passive(runtime, self).behavior(|behavior| {
            behavior.handle(
                async |actor: &mut Actor<Self>, update: UpdateSystemMessage, _: &Context| {
                    actor.state_mut().system_message = Some(update.text);
                },
            );
            behavior.handle(async |actor: &mut Actor<Self>, select: SelectClient, _: &Context| {
                actor.state_mut().default_client = select.name;
            });
            behavior.handle(
                async |actor: &mut Actor<Self>, IsAwaited(id): IsAwaited, _: &Context| {
                    Ok::<_, agentbus::Error>(actor.state().find_waiting(&id).is_some())
                },
            );
            behavior.handle(Actor::<Self>::decided);
            behavior.handle(Actor::<Self>::resume);
            behavior.handle(Actor::<Self>::stop_gathering);
            behavior.handle(Actor::<Self>::answer_gathered);
        })
    }
}

/// The handlers that go on with what an earlier one has left.
impl<S: Serialize + DeserializeOwned + Send + 'static> Actor<Conversational<S>> {
    async fn decided(&mut self, decided: Decided, ctx: &Context) -> Result<()> {
        let (Decided { id, decision, by_person }, state) = (decided, self.state_mut());
        // Any other decision ends a turn's last chance to come back, or follows the agent's erasure.
        if !by_person && state.find_waiting(&id).is_none() {
            return Ok(());
        }
        settle(state, &id, Settlement::Decision(decision), ctx).await
    }

    async fn resume(&mut self, Resume(id): Resume, ctx: &Context) -> Result<()> {
        let (host, state) = self.parts();
        let Some((turn, _)) = state.find_waiting(&id) else { return Ok(()) };
        let (conversation, before) =
            (state.suspended[turn].later.question.conversation().to_owned(), host.look(state));
        let work = resume(&host.logic().replies.turns, state, &id, host.context(ctx));
        let result = host.run(ctx, &conversation, work).await;
        host.report(ctx, before, state);
        result
    }

    async fn stop_gathering(
        &mut self,
        StopGathering(requester): StopGathering,
        ctx: &Context,
    ) -> Result<()> {
        let gathered = self.state().gathered.iter().find(|it| it.requester == requester);
        let Some(continuation) = gathered.map(|it| it.continuation.clone()) else { return Ok(()) };
        continuation.resume(ctx, AnswerGathered(requester)).await
    }

    async fn answer_gathered(
        &mut self,
        AnswerGathered(requester): AnswerGathered,
        ctx: &Context,
    ) -> Result<()> {
        let (host, state) = self.parts();
        let before = host.look(state);
        let work = host.logic().replies.answer_gathered(state, &requester, host.context(ctx));
        let result = host.run(ctx, requester.key(), work).await;
        host.report(ctx, before, state);
        result
    }
}

impl<S: Serialize + DeserializeOwned + Send + 'static> Logic for Conversational<S> {
    type State = Conversation<S>;

    fn init_state(&self, id: &AgentId) -> Conversation<S> {
        Conversation::new((self.init)(id), self.vigor)
    }

    async fn respond(
        &self,
        state: &mut Conversation<S>,
        message: &AgentMessage,
        cx: AgentContext<'_>,
    ) -> Answer {
        let (turns, ctx) = (&self.replies.turns, cx.handler());
        if let Some(purpose) = message.follow_up() {
            return Ok(Some(Box::pin(follow_up(turns, state, (message, purpose), ctx)).await));
        }
        match (message.settles(), message.in_reply_to().and(message.requester())) {
            (Some(id), _) if state.find_waiting(id).is_some() => {
                Box::pin(settle(state, id, Settlement::Answer(Box::new(message.clone())), ctx))
                    .await?;
            }
            (_, Some(requester)) => {
                turns.admit(state, &requester, ctx).await?;
                turns.remember(state, &requester, vec![message.to_chat()], ctx).await;
            }
            _ => return self.replies.answer(state, message, cx).await,
        }
        Ok(None)
    }

    /// The fields of your own state, and `vigor`.
    fn visible_state(&self, state: &Conversation<S>) -> Value {
        let own = serde_json::to_value(&state.own).ok().filter(Value::is_object);
        let mut visible = own.unwrap_or_else(|| json!({}));
        if let Some(vigor) = state.vigor {
            visible["vigor"] = vigor.level.into();
        }
        visible
    }
}

impl<S: Serialize + DeserializeOwned + Send + 'static> Handles<UpdateSystemMessage>
    for Actor<Conversational<S>>
{
}
impl<S: Serialize + DeserializeOwned + Send + 'static> Handles<SelectClient>
    for Actor<Conversational<S>>
{
}

impl<S> std::fmt::Debug for Conversational<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (persona, models) = (&self.persona, &self.replies.turns.models);
        f.debug_struct("Conversational").field("persona", persona).field("models", models).finish()
    }
}
