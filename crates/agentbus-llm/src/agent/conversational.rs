//! An agent that answers with a model and tools.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use agentbus::{AgentId, Context, Handles, Registration, Result, Runtime, SendFn};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::actor::{Actor, Logic};
use super::context::AgentContext;
use super::conversation::{Conversation, SelectClient, UpdateSystemMessage, Vigor};
use super::direct::requested_call;
use super::message::AgentMessage;
use super::persona::Persona;
use crate::chat::{ChatMessage, ChatRequest, FinishReason};
use crate::error::excerpt;
use crate::error::{Error, ErrorKind};
use crate::history::{ChatHistory, Window};
use crate::memory::Recall;
use crate::models::Models;
use crate::tool::{Ending, LoopOutcome, Progress, Tool, ToolLoop, Toolset};
use crate::{commit, effect};

/// How many bytes of a tool's result stay in the history if the server refuses it.
const KEPT_OF_REFUSED: usize = 1000;

type Answer = Result<Option<AgentMessage>>;
type ReplyFn<S> = dyn for<'a> Fn(&'a mut Conversation<S>, &'a AgentMessage, AgentContext<'a>) -> BoxFuture<'a, Answer>
    + Send
    + Sync;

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
    instruction: String,
    models: Models,
    init: Arc<dyn Fn(&AgentId) -> S + Send + Sync>,
    tools: Arc<RwLock<Toolset<S>>>,
    direct_calls: Vec<String>,
    tool_loop: ToolLoop,
    request: ChatRequest,
    window: Window,
    memory: Option<Arc<dyn Recall>>,
    vigor: Option<Vigor>,
    replies: Vec<(String, Reply<S>)>,
}

enum Reply<S> {
    Direct,
    Model,
    Custom(Box<ReplyFn<S>>),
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
    /// An agent with this name or [`Persona`], and one [`Model`](crate::Model) or several.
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
        Self {
            persona: persona.into(),
            instruction: instruction.into(),
            models: models.into(),
            init: Arc::new(init),
            tools: Arc::default(),
            direct_calls: Vec::new(),
            tool_loop: ToolLoop::new(),
            request: ChatRequest::new(),
            window: Window::Tokens(64_000),
            memory: None,
            vigor: None,
            replies: vec![("direct".into(), Reply::Direct), ("model".into(), Reply::Model)],
        }
    }

    /// Adds a tool for the model to call.
    pub fn tool(self, tool: Tool<S>) -> Self {
        self.tools([tool])
    }

    /// Adds several tools, such as a [`Toolset`].
    pub fn tools(self, tools: impl IntoIterator<Item = Tool<S>>) -> Self {
        self.tools.write().extend(tools);
        self
    }

    /// Lets whoever can send the agent a message run the tools with these names, as a game does.
    ///
    /// A message that names one in a field `tool_call` runs it with no model call and no history,
    /// and the result is the answer. One that names another of the agent's tools is ordinary text,
    /// and one that names a tool which it lacks gets an error answer.
    pub fn direct_calls(mut self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        self.direct_calls.extend(tools.into_iter().map(Into::into));
        self
    }

    /// A handle for changing the tools after registration.
    pub fn live_tools(&self) -> LiveTools<S> {
        LiveTools(self.tools.clone())
    }

    /// Sets the round limit, streaming and approval. Approval also covers direct calls.
    pub fn tool_loop(self, tool_loop: ToolLoop) -> Self {
        Self { tool_loop, ..self }
    }

    /// Sets what each request starts from: its options, and any example messages, which go
    /// between the instruction and the history.
    pub fn request(self, request: ChatRequest) -> Self {
        Self { request, ..self }
    }

    /// Sets how much of each history is kept. The default is 64,000 tokens.
    pub fn window(self, window: Window) -> Self {
        Self { window, ..self }
    }

    /// Adds what this memory recalls for each message to the instruction.
    pub fn memory(self, memory: impl Recall) -> Self {
        Self { memory: Some(Arc::new(memory)), ..self }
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
        let place = self.position("model").unwrap_or(self.replies.len());
        self.replies.insert(place, (name.to_owned(), Reply::Model));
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
        self.replies[place].1 = Reply::Custom(Box::new(move |state, message, cx| {
            Box::pin(reply.clone().invoke((state, message, cx)))
        }));
        Ok(self)
    }

    /// Removes the reply function with this name.
    pub fn remove_reply(mut self, name: &str) -> Result<Self, Error> {
        self.replies.remove(self.position(name)?);
        Ok(self)
    }

    fn position(&self, name: &str) -> Result<usize, Error> {
        self.replies.iter().position(|(other, _)| other == name).ok_or_else(|| {
            let names: Vec<_> = self.replies.iter().map(|(name, _)| name).collect();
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
        })
    }

    async fn direct(&self, own: &mut S, message: &AgentMessage, ctx: &Context) -> Answer {
        if self.direct_calls.is_empty() {
            return Ok(None);
        }
        let Some(call) = requested_call(message) else { return Ok(None) };
        let is_allowed =
            |tool: &Tool<S>| self.direct_calls.iter().any(|it| it == tool.spec().name());
        let mut tools = self.tools.read().clone();
        if tools.get(call.name()).is_some_and(|tool| !is_allowed(tool)) {
            return Ok(None);
        }
        // The answer to an unknown name lists the tools, and the sender may see only these.
        tools.retain(is_allowed);
        let progress = Progress::default();
        let ran = self.tool_loop.call(&tools, &call, Some(own), "direct", &progress, Some(ctx));
        Ok(Some(match ran.await {
            Ok(ran) => ran.map_or_else(AgentMessage::error, AgentMessage::structured),
            Err(error) if error.kind() == ErrorKind::Tool => AgentMessage::error(error.to_string()),
            Err(error) => answer_or_fail(error.into(), &progress, ctx)?,
        }))
    }

    async fn ask_model(
        &self,
        state: &mut Conversation<S>,
        message: &AgentMessage,
        ctx: &Context,
    ) -> Answer {
        let (requester, question) = (message.source.as_ref().unwrap_or(ctx.id()), said(message));
        let system = self.instruct(state.system_message.as_deref(), &question, ctx).await;
        let mut history = state.history(requester).cloned().unwrap_or_default();
        history.set_window(self.window);
        history.push(question);

        let progress = Progress::default();
        let (outcome, new) = match system {
            Ok(system) => self.converse(system, &history, state, &progress, ctx).await,
            Err(error) => (Err(error), Vec::new()),
        };
        let has_progressed = !new.is_empty();
        let answer = match outcome.map_err(agentbus::Error::from) {
            Ok(outcome) => Ok(answer(outcome)),
            Err(error) if has_progressed && commit::is_called_off(ctx, &error).await => {
                Ok(called_off(&error))
            }
            Err(error) => answer_or_fail(error, &progress, ctx),
        };
        // A question that came to nothing is forgotten, so that it can be asked again. One that a
        // durable agent has accepted is not undone by a cancel.
        if has_progressed || answer.is_ok() && ctx.is_cancelled() {
            history.extend(new);
            *state.history_mut(requester) = history;
        }
        answer.map(Some)
    }

    /// The system message, with what the memory recalls for this question.
    async fn instruct(
        &self,
        replacement: Option<&str>,
        question: &ChatMessage,
        ctx: &Context,
    ) -> Result<String, Error> {
        let system = replacement.unwrap_or(&self.instruction);
        let Some(memory) = &self.memory else { return Ok(system.to_owned()) };
        let query = question.text();
        let recalled =
            effect::once(Some(ctx), "recall", |_| memory.recall(&query, Some(ctx))).await?;
        Ok(match recalled.is_empty() {
            true => system.to_owned(),
            false => format!("{system}\n\nYou remember:\n- {}", recalled.join("\n- ")),
        })
    }

    /// Runs the tool loop. However that ends, this also gives what the history gains.
    async fn converse(
        &self,
        system: String,
        history: &ChatHistory,
        state: &mut Conversation<S>,
        progress: &Progress,
        ctx: &Context,
    ) -> (Result<LoopOutcome, Error>, Vec<ChatMessage>) {
        let mut request = self.request.clone();
        request.messages.splice(..0, (!system.is_empty()).then(|| ChatMessage::system(system)));
        request.messages.extend_from_slice(history.messages());
        let known = request.messages.len();

        let (model, tools) =
            (self.models.select(state.default_client.as_deref()), self.tools.read().clone());
        let own = &mut state.own;
        let run = self.tool_loop.run_noting(model, &tools, &mut request, own, progress, Some(ctx));
        let outcome = AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|panic| {
            if !progress.has_run_tool() {
                resume_unwind(panic);
            }
            // A crash would take the record of that tool with it.
            let text = "the model's client or a hook of the tool loop panicked";
            Err(agentbus::Error::new(agentbus::ErrorKind::Panicked, text).into())
        });
        // Kept whole, a result that overflowed the context would fail every later question too.
        let is_refused = outcome.as_ref().is_err_and(|it| matches!(it.status(), Some(400 | 413)));
        let new = request.messages.drain(known..);
        (outcome, new.map(|it| if is_refused { cut_short(it) } else { it }).collect())
    }
}

/// Ends a turn that has met an error.
fn answer_or_fail(
    error: agentbus::Error,
    progress: &Progress,
    ctx: &Context,
) -> Result<AgentMessage> {
    let must_commit = progress.has_run_tool() || ctx.is_cancelled();
    if !(must_commit && commit::would_be_lost(ctx, &error)) {
        return Err(error);
    }
    if ctx.is_cancelled() {
        return Ok(called_off(&error));
    }
    let answer = AgentMessage::failure(&error);
    if !ctx.is_request() {
        commit::report(ctx, error);
    }
    Ok(answer)
}

fn called_off(error: &agentbus::Error) -> AgentMessage {
    let cause =
        Error::from(error.clone()).map_text(|why| format!("the answer was cut short: {why}"));
    AgentMessage::failure(&cause.into())
}

fn said(message: &AgentMessage) -> ChatMessage {
    ChatMessage::user(message.for_model())
}

/// What is kept of a message that the server may have refused as too long.
fn cut_short(message: ChatMessage) -> ChatMessage {
    match message.tool_call_id() {
        Some(id) => ChatMessage::tool_result(id, excerpt(&message.text(), KEPT_OF_REFUSED)),
        None => message,
    }
}

fn answer(LoopOutcome { ending, text, .. }: LoopOutcome) -> AgentMessage {
    match ending {
        Ending::Answer(finish) if text.is_empty() => AgentMessage::error(format!(
            "the model gave an empty answer (finish reason: {finish:?})"
        )),
        Ending::Answer(FinishReason::Length) => {
            AgentMessage::new(text).with_meta("truncated", true)
        }
        Ending::Answer(FinishReason::Refused) => AgentMessage::new(text).with_meta("refused", true),
        Ending::Answer(_) => AgentMessage::new(text),
        Ending::Tool(observation) => {
            observation.result.map_or_else(AgentMessage::error, AgentMessage::structured)
        }
        Ending::TurnLimit => {
            AgentMessage::error("the model reached the round limit without an answer")
        }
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
        if let (Some(_), Some(source)) = (message.in_reply_to(), &message.source) {
            let history = state.history_mut(source);
            history.set_window(self.window);
            history.push(said(message));
            return Ok(None);
        }
        for (_, reply) in &self.replies {
            let answer = match reply {
                Reply::Direct => self.direct(&mut state.own, message, cx.handler()).await?,
                Reply::Model => self.ask_model(state, message, cx.handler()).await?,
                Reply::Custom(reply) => reply(state, message, cx).await?,
            };
            if let Some(answer) = answer {
                state.vigor.iter_mut().for_each(|vigor| vigor.spend(answer.text()));
                return Ok(Some(answer));
            }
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
        let Self { persona, models, .. } = self;
        f.debug_struct("Conversational").field("persona", persona).field("models", models).finish()
    }
}
