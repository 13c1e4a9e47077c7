//! One turn of a conversational agent: from a question, through the tool loop, into the history.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use agentbus::{AgentId, CancellationToken, Context, Result};
use futures_util::FutureExt;
use parking_lot::RwLock;
use serde_json::Value;

use super::conversation::Conversation;
use super::message::{ANSWER_SCHEMA, AgentMessage, UNHEARD};
use crate::chat::{ChatMessage, ChatRequest, FinishReason, OutputFormat, Role, ToolCall};
use crate::error::{Error, ErrorKind};
use crate::history::ChatHistory;
use crate::memory::Recall;
use crate::model::Model;
use crate::models::Models;
use crate::refused_attachments::REFUSED;
use crate::tool::{
    ChatEvent, Ending, Hosting, LoopOutcome, Observation, Pending, Progress, ToolLoop, Toolset,
    warn,
};
use crate::window::{Window, cut_result};
use crate::{commit, effect};

/// How many bytes of a tool's result stay in the history if the server refuses it.
const KEPT_OF_REFUSED: usize = 1000;

/// What all turns of an agent type share.
pub(super) struct Turns<S> {
    pub(super) instruction: String,
    pub(super) models: Models,
    pub(super) tools: Arc<RwLock<Toolset<S>>>,
    #[cfg(feature = "mcp")]
    pub(super) servers: Vec<crate::mcp::McpServer>,
    pub(super) tool_loop: ToolLoop,
    pub(super) request: ChatRequest,
    pub(super) window: Window,
    pub(super) summarizer: Option<Model>,
    pub(super) max_requesters: usize,
    pub(super) archive: Option<String>,
    pub(super) memory: Option<Arc<dyn Recall>>,
}

/// What a turn needs of its agent's state. With this it runs apart from that, and so beside others.
pub(super) struct Turn<'a> {
    model: &'a Model,
    instruction: String,
    history: ChatHistory,
    waiting: Vec<ToolCall>,
    answer_schema: Option<Value>,
    pub(super) prefix: String,
    pub(super) turns_used: usize,
}

/// However a turn has ended, this has what its history gains.
pub(super) struct Ended {
    outcome: Result<LoopOutcome, Error>,
    new: Vec<ChatMessage>,
    progress: Progress,
}

/// What follows a turn.
pub(super) enum Next {
    Answer(Box<AgentMessage>),
    Suspend(Box<Suspension>),
}

/// A turn that has come to calls which are pending. The fields are those of `Suspended`.
#[derive(Default)]
pub(super) struct Suspension {
    pub(super) requester: Option<AgentId>,
    pub(super) pending: Vec<Pending>,
    pub(super) messages: Vec<ChatMessage>,
    pub(super) is_apart: bool,
}

impl Next {
    pub(super) fn answer(answer: AgentMessage) -> Self {
        Self::Answer(Box::new(answer))
    }
}

impl<S: Send> Turns<S> {
    /// The agent's tools as they are now.
    pub(super) async fn tools(&self, ctx: &Context) -> Toolset<S> {
        #[allow(unused_mut, reason = "it depends on a feature")]
        let (mut tools, _) = (self.tools.read().clone(), ctx);
        #[cfg(feature = "mcp")]
        tools.extend(crate::mcp::tools_for_turn(&self.servers, ctx).await);
        tools
    }

    /// Makes sure that the requester can have a history, and that this has room.
    pub(super) async fn admit(
        &self,
        state: &mut Conversation<S>,
        requester: &AgentId,
        ctx: &Context,
    ) -> Result<()> {
        if state.has_room_for(requester, self.max_requesters) {
            return self.summarize(state, requester, ctx).await;
        }
        let Some((oldest, history)) = self.archive.as_ref().and_then(|_| state.remove_oldest())
        else {
            let text = format!(
                "`{}` has histories with {} requesters, its `max_requesters`; give it an `archive`, or give \
                 each requester a key of its own",
                ctx.id(),
                self.max_requesters
            );
            return Err(Error::new(ErrorKind::Full, text).into());
        };
        self.announce(&oldest, history.messages().to_vec(), ctx).await;
        Ok(())
    }

    /// After a cancel or with the budget spent, the turn's own call fails too, and ends it in the usual way.
    async fn summarize(
        &self,
        state: &mut Conversation<S>,
        requester: &AgentId,
        ctx: &Context,
    ) -> Result<()> {
        if !matches!(self.window, Window::Summary(_)) || state.history(requester).is_none() {
            return Ok(());
        }
        self.remember(state, requester, Vec::new(), ctx).await;
        let model =
            self.summarizer.as_ref().unwrap_or(self.models.select(state.default_client.as_deref()));
        loop {
            let summed_up = Box::pin(state.history_mut(requester).summarize(model, ctx)).await;
            match summed_up.map_err(agentbus::Error::from) {
                Ok(messages) if messages.is_empty() => return Ok(()),
                Ok(messages) => self.announce(requester, messages, ctx).await,
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => {
                    warn(format!("the conversation could not be summed up: {error}"), ctx).await;
                    return Ok(());
                }
            }
        }
    }

    /// Adds to a requester's history.
    pub(super) async fn remember(
        &self,
        state: &mut Conversation<S>,
        requester: &AgentId,
        messages: Vec<ChatMessage>,
        ctx: &Context,
    ) {
        let (history, has_media) =
            (state.history_mut(requester), messages.iter().any(ChatMessage::has_media));
        let forgotten = [history.set_window(self.window), history.push_all(messages)].concat();
        self.announce(requester, forgotten, ctx).await;
        for (requester, forgotten) in if has_media { state.limit_media() } else { Vec::new() } {
            self.announce(&requester, forgotten, ctx).await;
        }
    }

    /// Each message with attachments ends an event, which so stays within the size of a message.
    async fn announce(&self, requester: &AgentId, messages: Vec<ChatMessage>, ctx: &Context) {
        for messages in messages.split_inclusive(ChatMessage::has_media) {
            self.announce_some(requester, messages.to_vec(), ctx).await;
        }
    }

    async fn announce_some(&self, requester: &AgentId, messages: Vec<ChatMessage>, ctx: &Context) {
        let (agent, requester) = (ctx.id().clone(), requester.clone());
        tracing::info!(%agent, %requester, count = messages.len(), "messages have left a history");
        let event = ChatEvent::Forgotten { agent, requester, messages };
        if let Some(archive) = &self.archive {
            let tell = ctx.tell(event.clone(), (archive, ctx.id().key())).unscoped();
            let told = tell.cancellation_token(CancellationToken::new()).await;
            told.unwrap_or_else(|error| commit::report(ctx, error));
        }
        // It fails only if the reader has gone.
        let _ = ctx.emit(event).await;
    }

    /// A turn that goes on from this history.
    pub(super) fn turn(
        &self,
        state: &Conversation<S>,
        question: &AgentMessage,
        history: ChatHistory,
    ) -> Turn<'_> {
        let requester = question.requester();
        let own = state.suspended.iter().filter(|it| it.requester == requester);
        Turn {
            model: self.models.select(state.default_client.as_deref()),
            instruction: state.system_message.as_ref().unwrap_or(&self.instruction).clone(),
            history,
            waiting: own.flat_map(|it| &it.calls).map(|it| it.pending.call.clone()).collect(),
            answer_schema: question.meta.get(ANSWER_SCHEMA).cloned(),
            prefix: String::new(),
            turns_used: 0,
        }
    }

    /// `history` with the question at its end.
    pub(super) fn asking(&self, mut history: ChatHistory, question: &AgentMessage) -> ChatHistory {
        history.set_window(self.window);
        history.push(question.to_chat());
        history
    }

    /// The system message, with what the memory recalls for the last question.
    async fn instruct(&self, turn: &Turn<'_>, ctx: &Context) -> Result<String, Error> {
        let (Some(memory), system) = (&self.memory, &turn.instruction) else {
            return Ok(turn.instruction.clone());
        };
        let question = turn.history.messages().iter().rfind(|it| it.role() == Role::User);
        let (query, name) =
            (question.map(ChatMessage::text).unwrap_or_default(), format!("{}recall", turn.prefix));
        let recalled = effect::once(Some(ctx), &name, |_| memory.recall(&query, Some(ctx))).await?;
        Ok(match recalled.is_empty() {
            true => system.clone(),
            false => format!("{system}\n\nYou remember:\n- {}", recalled.join("\n- ")),
        })
    }

    pub(super) async fn run(
        &self,
        turn: Turn<'_>,
        tools: &Toolset<S>,
        own: Option<&mut S>,
        ctx: &Context,
    ) -> Ended {
        let (mut request, progress) = (self.request.clone(), Progress::default());
        let system = match self.instruct(&turn, ctx).await {
            Ok(system) => system,
            Err(error) => return Ended { outcome: Err(error), new: Vec::new(), progress },
        };
        request.messages.splice(..0, (!system.is_empty()).then(|| ChatMessage::system(system)));
        let hosting = Hosting {
            prefix: &turn.prefix,
            waiting: Some(&turn.waiting),
            turns_used: turn.turns_used,
            fixed: request.messages.len() + turn.history.summary_end(),
            window: self.window,
            is_lenient: turn.answer_schema.is_some(),
        };
        request.format = turn.answer_schema.map_or(request.format, OutputFormat::JsonSchema);
        request.messages.extend(turn.history.into_messages());
        let (known, calls) =
            (request.messages.len(), self.tool_loop.calls(tools, &progress, Some(ctx)));
        let run = self.tool_loop.run_hosted(turn.model, calls, &mut request, own, hosting);
        let outcome = AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(|panic| {
            if !progress.has_run_tool() {
                resume_unwind(panic);
            }
            // A crash would take the record of that tool with it.
            let text = "the model's client or a hook of the tool loop panicked";
            Err(agentbus::Error::new(agentbus::ErrorKind::Panicked, text).into())
        });
        let mut new = request.messages.split_off(known);
        // Kept whole, a result that the server refuses in words of its own would fail every later question too.
        if outcome.as_ref().is_err_and(|it| matches!(it.status(), Some(400 | 413))) {
            for message in &mut new {
                message.remove_media(REFUSED);
                cut_result(message, KEPT_OF_REFUSED);
            }
        }
        Ended { outcome, new, progress }
    }

    /// Puts a turn into its requester's history. `is_new` says that the question is not there yet.
    pub(super) async fn record(
        &self,
        state: &mut Conversation<S>,
        question: &AgentMessage,
        is_new: bool,
        Ended { outcome, mut new, progress }: Ended,
        ctx: &Context,
    ) -> Result<Next> {
        let (requester, pending, has_progressed) =
            (question.requester(), progress.take_pending(), !new.is_empty());
        // A chat sends the same news again only after a failed request that it has not cancelled.
        let is_from_chat = question.caller().is_some_and(|it| it.is_chat);
        let next = match outcome.map_err(agentbus::Error::from) {
            Err(error) if error.is_transient() => Err(error),
            _ if !pending.is_empty() => {
                let messages =
                    is_new.then(|| question.to_chat()).into_iter().chain(new.clone()).collect();
                Ok(Next::Suspend(Box::new(Suspension {
                    requester: requester.clone(),
                    pending,
                    messages,
                    is_apart: false,
                })))
            }
            Ok(outcome) => Ok(Next::answer(answer(outcome, &new))),
            Err(error) if has_progressed && commit::is_called_off(ctx, &error).await => {
                Ok(Next::answer(called_off(&error)))
            }
            Err(error) if has_progressed && is_from_chat => {
                Ok(Next::answer(AgentMessage::failure(&error)))
            }
            Err(error)
                if is_from_chat
                    && is_new
                    && !ctx.is_cancelled()
                    && question.must_answer_with(&error) =>
            {
                Ok(Next::answer(AgentMessage::failure(&error).with_meta(UNHEARD, true)))
            }
            Err(error) => answer_or_fail(error, question, &progress, ctx).map(Next::answer),
        };
        // A question that came to nothing is forgotten, so that it can be asked again. One that a
        // durable agent has accepted is not undone by a cancel.
        if let Some(requester) = requester
            .filter(|_| has_progressed || (next.is_ok() || is_from_chat) && ctx.is_cancelled())
        {
            new.splice(..0, is_new.then(|| question.to_chat()));
            self.remember(state, &requester, new, ctx).await;
        }
        next
    }
}

/// Ends a turn that has met an error.
pub(super) fn answer_or_fail(
    error: agentbus::Error,
    question: &AgentMessage,
    progress: &Progress,
    ctx: &Context,
) -> Result<AgentMessage> {
    // A handler that has lost its scope hears of a cancel when it emits.
    let is_cancelled =
        ctx.is_cancelled() || (error.kind() == agentbus::ErrorKind::Cancelled && error.is_final());
    let must_commit = progress.has_run_tool() || is_cancelled;
    if !(must_commit && commit::would_be_lost(ctx, &error) || question.must_answer_with(&error)) {
        return Err(error);
    }
    if is_cancelled {
        return Ok(called_off(&error));
    }
    let answer = AgentMessage::failure(&error);
    if !ctx.is_request() && question.caller().is_none() {
        commit::report(ctx, error);
    }
    Ok(answer)
}

fn called_off(error: &agentbus::Error) -> AgentMessage {
    let cause =
        Error::from(error.clone()).map_text(|why| format!("the answer was cut short: {why}"));
    AgentMessage::failure(&cause.into())
}

fn answer(
    LoopOutcome { ending, text, output, .. }: LoopOutcome,
    new: &[ChatMessage],
) -> AgentMessage {
    match (ending, output) {
        (Ending::Answer(_), Some(output)) => AgentMessage {
            structured_content: Some(output.clone()).filter(|it| !it.is_null()),
            ..AgentMessage::new(output.to_string())
        },
        (Ending::Answer(finish), _) if text.is_empty() => AgentMessage::error(format!(
            "the model gave an empty answer (finish reason: {finish:?})"
        )),
        (Ending::Answer(FinishReason::Length), _) => {
            AgentMessage::new(text).with_meta("truncated", true)
        }
        (Ending::Answer(FinishReason::Refused), _) => {
            AgentMessage::new(text).with_meta("refused", true)
        }
        (Ending::Answer(_), _) => AgentMessage::new(text),
        (Ending::Tool(observation), _) => final_answer(observation, new),
        (Ending::TurnLimit, _) => {
            AgentMessage::error("the model reached the round limit without an answer")
        }
    }
}

/// What a final tool has given. A handoff comes after whatever the model has `said` beside it.
pub(super) fn final_answer(
    Observation { call, result, attachments, .. }: Observation,
    said: &[ChatMessage],
) -> AgentMessage {
    let mut answer = result.map_or_else(AgentMessage::error, AgentMessage::structured);
    answer.attachments = attachments;
    let beside = said.iter().rfind(|it| it.tool_calls().iter().any(|it| it.id() == call.id()));
    let beside = beside.map(ChatMessage::text).unwrap_or_default();
    if answer.field("handoff").is_some() && beside.trim() != answer.text().trim() {
        answer.content = Some(format!("{}\n\n{}", beside.trim(), answer.text()).trim().to_owned());
    }
    answer
}
