//! The one tool loop: ask the model, run what it calls, and ask again.

use std::fmt;
use std::sync::Arc;

use agentbus::{AgentId, Context};
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tracing::{Instrument, field};

use super::error::ToolError;
use super::function::{Tool, ToolContext};
use super::observation::{ChatEvent, Observation};
use super::progress::Progress;
use super::set::{Ran, Toolset, execute};
use crate::chat::{ChatMessage, ChatRequest, ChatResponse, FinishReason, ToolCall, Usage};
use crate::effect;
use crate::error::{Result, excerpt};
use crate::model::Model;

/// The most calls of one turn that are run.
const MOST_CALLS: usize = 128;

/// Decides whether a call may run. A plain function of the call is one, and
/// [`Approvals`](crate::Approvals) asks a person.
#[async_trait]
pub trait Approver: Send + Sync + 'static {
    /// Sees each call whose arguments are valid. A recoverable error goes back to the model in
    /// place of the result, and a fatal one ends the loop. The future is dropped on a cancel,
    /// and when another call ends the loop.
    ///
    /// The id of the approval is [`tool.idempotency_key()`](ToolContext::idempotency_key), and not
    /// that of the call, which may come again.
    async fn approve(&self, call: &ToolCall, tool: ToolContext<'_>) -> Result<(), ToolError>;
}

#[async_trait]
impl<F: Fn(&ToolCall) -> Result<(), ToolError> + Send + Sync + 'static> Approver for F {
    async fn approve(&self, call: &ToolCall, _: ToolContext<'_>) -> Result<(), ToolError> {
        self(call)
    }
}

/// How a tool loop ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Ending {
    /// The model answered without calling a tool.
    Answer(FinishReason),
    /// A tool that [ends the loop](Tool::ends_loop) succeeded.
    Tool(Observation),
    /// The turns were used up.
    TurnLimit,
}

/// The result of a tool loop.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LoopOutcome {
    /// How it ended.
    pub ending: Ending,
    /// The answer, or with another ending the last text that the model wrote. It may be empty.
    pub text: String,
    /// What came of each call, in order, except those that a final tool displaced.
    pub observations: Vec<Observation>,
    /// The tokens used, or `None` if that of any call is unknown.
    pub usage: Option<Usage>,
}

/// Asks a model, runs the tools that it calls, gives it the results, and repeats until it answers.
/// This holds the settings, and is cheap to clone.
///
/// An unknown tool, invalid arguments and a recoverable failure go back to the model. In a handler,
/// it emits [`ChatEvent`]s to the scope.
///
/// ```
/// # use agentbus_llm::{ChatRequest, Model, Scripted, Tool, ToolLoop, Toolset};
/// # #[tokio::main] async fn main() -> Result<(), agentbus_llm::Error> {
/// let model = Model::new(Scripted::new().call("ring", serde_json::json!({})).say("I rang."));
/// let ring = Tool::with_state("ring", "Rings the bell", async |rings: &mut u32, (), _| {
///     *rings += 1;
///     Ok("ding")
/// });
///
/// let (tools, mut request, mut rings) = (Toolset::new().with(ring), ChatRequest::from("Ring!"), 0);
/// let outcome = ToolLoop::new().run(&model, &tools, &mut request, &mut rings, None).await?;
/// assert_eq!((outcome.text.as_str(), rings), ("I rang.", 1));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct ToolLoop {
    max_turns: usize,
    max_concurrent: usize,
    stream: bool,
    max_result_bytes: usize,
    correction: Option<Arc<str>>,
    render: Arc<dyn Fn(&Observation) -> String + Send + Sync>,
    approver: Option<Arc<dyn Approver>>,
}

impl ToolLoop {
    /// At most 10 turns, with up to 8 calls at once and no streaming.
    pub fn new() -> Self {
        Self {
            max_turns: 10,
            max_concurrent: 8,
            stream: false,
            max_result_bytes: 256 << 10,
            correction: None,
            render: Arc::new(Observation::text),
            approver: None,
        }
    }

    /// How often the model is asked, at least once. The calls of the last turn are still run.
    pub fn max_turns(self, turns: usize) -> Self {
        Self { max_turns: turns.max(1), ..self }
    }

    /// How many of one turn's calls may overlap. With 1 they run in order. A tool with state always
    /// runs after the calls before it, and before those after it.
    pub fn max_concurrent(self, calls: usize) -> Self {
        Self { max_concurrent: calls.max(1), ..self }
    }

    /// Whether to stream the model's answers, and emit the pieces to the scope.
    pub fn stream(self, stream: bool) -> Self {
        Self { stream, ..self }
    }

    /// How many bytes of a result the model is shown, with a note of the cut. The default is 256 KiB.
    pub fn max_result_bytes(self, bytes: usize) -> Self {
        Self { max_result_bytes: bytes, ..self }
    }

    /// Makes an answer with no tool call a mistake, so that only a [final tool](Tool::ends_loop) or
    /// the turn limit ends the loop. The model is told `correction`, and asked once more in each
    /// turn.
    pub fn require_tool(self, correction: impl AsRef<str>) -> Self {
        Self { correction: Some(correction.as_ref().into()), ..self }
    }

    /// Sets what the model is shown of each call, in place of [`Observation::text`].
    pub fn render(self, render: impl Fn(&Observation) -> String + Send + Sync + 'static) -> Self {
        Self { render: Arc::new(render), ..self }
    }

    /// Has each call approved before it runs.
    pub fn approver(self, approver: impl Approver) -> Self {
        Self { approver: Some(Arc::new(approver)), ..self }
    }

    /// Runs the loop. It sets the request's tools, and appends what is said to its messages.
    ///
    /// Those stay a valid conversation whatever happens: after an error or a cancel, or if the
    /// future is dropped, each unfinished call has a result that says so. Dropping it also drops the
    /// tools under way, so one with state may leave that half changed.
    pub async fn run<S: Send>(
        &self,
        model: &Model,
        tools: &Toolset<S>,
        request: &mut ChatRequest,
        state: &mut S,
        ctx: impl Into<Option<&Context>>,
    ) -> Result<LoopOutcome> {
        self.run_noting(model, tools, request, state, &Progress::default(), ctx.into()).await
    }

    /// As [`run`](Self::run), for a caller who must know how far a loop that failed had come.
    ///
    /// The future is boxed, or proving it `Send` takes callers' crates past the compiler's recursion
    /// limit.
    pub(crate) fn run_noting<'a, S: Send>(
        &'a self,
        model: &'a Model,
        tools: &'a Toolset<S>,
        request: &'a mut ChatRequest,
        state: &'a mut S,
        progress: &'a Progress,
        ctx: Option<&'a Context>,
    ) -> BoxFuture<'a, Result<LoopOutcome>> {
        Box::pin(async move {
            let run = Run { settings: self, model, tools, progress, ctx };
            let mut outcome = LoopOutcome {
                ending: Ending::TurnLimit,
                text: String::new(),
                observations: Vec::new(),
                usage: Some(Usage::default()),
            };
            request.tools = tools.specs();
            for turn in 1..=self.max_turns {
                let span = tracing::debug_span!("react.turn", turn);
                if let Some(ending) =
                    run.turn(turn, request, state, &mut outcome).instrument(span).await?
                {
                    return Ok(LoopOutcome { ending, ..outcome });
                }
            }
            Ok(outcome)
        })
    }

    /// Checks one call, has it approved, and runs it. `place` tells it from the others in a durable
    /// journal, however they overlap.
    pub(crate) async fn call<S: Send>(
        &self,
        tools: &Toolset<S>,
        call: &ToolCall,
        state: Option<&mut S>,
        place: &str,
        progress: &Progress,
        ctx: Option<&Context>,
    ) -> Result<Ran> {
        let name = call.name();
        let arguments = match call.parse_arguments() {
            Ok(arguments) => arguments,
            Err(error) => return Ok(Err(format!("the arguments are not valid JSON: {error}"))),
        };
        let tool = match tools.admit(name, &arguments) {
            Ok(tool) => tool,
            Err(error) => return error.recover(name).map(Err),
        };
        if let Some(approver) = &self.approver {
            let ask = |key: Option<String>| async move {
                let verdict = approver.approve(call, ToolContext { ctx, key: key.as_deref() });
                let verdict = progress.unless_failed(verdict).await?;
                verdict.err().map(|refusal| refusal.recover(name)).transpose()
            };
            // The key comes from this, so a reused message id cannot give it to another call.
            let label = format!("approval:{place}:{name}:{}", call.arguments());
            if let Some(why) = effect::once(ctx, &label, ask).await? {
                return Ok(Err(format!("the call was not approved: {why}")));
            }
        }
        execute(tool, arguments, state, &format!("tool:{name}:{place}"), progress, ctx).await
    }
}

struct Run<'a, S> {
    settings: &'a ToolLoop,
    model: &'a Model,
    tools: &'a Toolset<S>,
    progress: &'a Progress,
    ctx: Option<&'a Context>,
}

impl<S: Send> Run<'_, S> {
    async fn turn(
        &self,
        turn: usize,
        request: &mut ChatRequest,
        state: &mut S,
        outcome: &mut LoopOutcome,
    ) -> Result<Option<Ending>> {
        let mut retries = 1;
        let message = loop {
            let ChatResponse { message, finish, usage, warnings } = self.ask(request).await?;
            for text in warnings {
                self.emit(|agent| ChatEvent::Warning { agent, text }).await?;
            }
            outcome.usage = outcome.usage.zip(usage).map(|(sum, more)| sum + more);
            let is_blank = message.text().trim().is_empty();
            if !is_blank {
                outcome.text = message.text().into_owned();
            }
            if !message.tool_calls().is_empty() {
                break message;
            }
            // Providers refuse a history with an empty message.
            request.messages.extend((!is_blank).then_some(message));
            let Some(correction) = &self.settings.correction else {
                if is_blank {
                    outcome.text.clear();
                }
                return Ok(Some(Ending::Answer(finish)));
            };
            request.messages.push(ChatMessage::user(&**correction));
            if retries == 0 {
                return Ok(None);
            }
            retries -= 1;
        };

        let calls = message.tool_calls().to_vec();
        let is_final = |call: &ToolCall| self.tools.get(call.name()).is_some_and(Tool::is_final);
        let last = calls.iter().position(is_final);
        let chosen = last.map_or(0..calls.len().min(MOST_CALLS), |n| n..n + 1);
        request.messages.push(message);
        // Each call has a result from the start, so the future can be dropped at any point.
        let first = request.messages.len();
        request.messages.extend(calls.iter().enumerate().map(|(n, call)| {
            let why = match (chosen.contains(&n), last) {
                (true, _) => "the call was interrupted, and may or may not have taken effect",
                (false, Some(_)) => "not run, as the same turn called a final tool",
                (false, None) => "not run, as the turn has too many calls",
            };
            self.show(&Observation { turn, call: call.clone(), result: Err(why.into()) })
        }));

        let numbered: Vec<_> = chosen.map(|n| (n, &calls[n])).collect();
        let needs_state =
            |call: &ToolCall| self.tools.get(call.name()).is_some_and(Tool::needs_state);
        let mut observed = Vec::new();
        let mut note = |n: usize, observation: Observation| {
            request.messages[first + n] = self.show(&observation);
            observed.push((n, observation));
        };
        let batches: Vec<_> =
            numbered.chunk_by(|a, b| !needs_state(a.1) && !needs_state(b.1)).collect();
        for batch in batches {
            if let &[(n, call)] = batch {
                let (n, observation) = self.observe(turn, n, call, Some(state)).await?;
                note(n, observation.clone());
                self.emit(|agent| ChatEvent::ToolResult { agent, observation }).await?;
                continue;
            }
            let running: Vec<_> =
                batch.iter().map(|&(n, call)| self.observe(turn, n, call, None)).collect();
            let mut running = stream::iter(running).buffer_unordered(self.settings.max_concurrent);
            // A failure keeps further tools from beginning. Those under way may be acting outside,
            // so their results are waited for.
            while let Some(next) = running.next().await {
                let reported = match next {
                    Ok((n, observation)) => {
                        note(n, observation.clone());
                        self.emit(|agent| ChatEvent::ToolResult { agent, observation }).await
                    }
                    Err(error) => Err(error),
                };
                reported.unwrap_or_else(|error| self.progress.fail(error));
            }
            self.progress.check()?;
        }
        observed.sort_by_key(|(n, _)| *n);
        outcome.observations.extend(observed.into_iter().map(|(_, observation)| observation));
        let ended = outcome.observations.last().filter(|it| last.is_some() && it.result.is_ok());
        Ok(ended.cloned().map(Ending::Tool))
    }

    async fn ask(&self, request: &ChatRequest) -> Result<ChatResponse> {
        if !self.settings.stream {
            return self.model.complete(request, self.ctx).await;
        }
        let emit = |delta| self.emit(|agent| ChatEvent::Delta { agent, delta });
        self.model.stream(request, self.ctx, emit).await
    }

    async fn observe(
        &self,
        turn: usize,
        n: usize,
        call: &ToolCall,
        state: Option<&mut S>,
    ) -> Result<(usize, Observation)> {
        if self.progress.check().is_ok() {
            self.emit(|agent| ChatEvent::ToolCall { agent, call: call.clone() }).await?;
        }
        let span = tracing::debug_span!("react.tool", tool = call.name(), ok = field::Empty);
        let result = self
            .settings
            .call(self.tools, call, state, &format!("{turn}.{n}"), self.progress, self.ctx)
            .instrument(span.clone())
            .await;
        span.record("ok", matches!(result, Ok(Ok(_))));
        Ok((n, Observation { turn, call: call.clone(), result: result? }))
    }

    fn show(&self, observation: &Observation) -> ChatMessage {
        let (mut text, most) =
            ((self.settings.render)(observation), self.settings.max_result_bytes);
        if text.len() > most {
            text = format!("{} [cut from {} bytes]", excerpt(&text, most), text.len());
        }
        ChatMessage::tool_result(observation.call.id(), text)
    }

    async fn emit(&self, event: impl FnOnce(AgentId) -> ChatEvent) -> Result<()> {
        let Some(ctx) = self.ctx else { return Ok(()) };
        Ok(ctx.emit(event(ctx.id().clone())).await?)
    }
}

impl Default for ToolLoop {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ToolLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolLoop").field("max_turns", &self.max_turns).finish_non_exhaustive()
    }
}
