//! The settings of a tool loop, and the way to run one.

use std::fmt;
use std::sync::Arc;

use agentbus::Context;
use futures_util::future::BoxFuture;

use super::approver::Approver;
use super::call::{CallSettings, Calls};
use super::observation::Observation;
use super::outcome::LoopOutcome;
use super::progress::Progress;
use super::run::{Hosting, Run, RunSettings};
use super::set::Toolset;
use crate::chat::ChatRequest;
use crate::error::Result;
use crate::model::Model;

/// Asks a model, runs the tools that it calls, gives it the results, and repeats until it answers.
/// This holds the settings, and is cheap to clone.
///
/// An unknown tool, invalid arguments and a recoverable failure go back to the model. In a handler,
/// it emits [`ChatEvent`](crate::ChatEvent)s to the scope.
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
    run: RunSettings,
    call: CallSettings,
}

impl ToolLoop {
    /// At most 10 turns, with up to 8 calls at once and no streaming.
    pub fn new() -> Self {
        let render = Arc::new(Observation::text);
        Self {
            run: RunSettings { max_turns: 10, max_concurrent: 8, stream: false, correction: None },
            call: CallSettings { max_result_bytes: 256 << 10, render, approver: None },
        }
    }

    /// How often the model is asked, at least once. The calls of the last turn are still run.
    pub fn max_turns(mut self, turns: usize) -> Self {
        self.run.max_turns = turns.max(1);
        self
    }

    /// How many of one turn's calls may overlap. With 1 they run in order. A tool with state always
    /// runs after the calls before it, and before those after it.
    pub fn max_concurrent(mut self, calls: usize) -> Self {
        self.run.max_concurrent = calls.max(1);
        self
    }

    /// Whether to stream the model's answers, and emit the pieces to the scope.
    pub fn stream(mut self, stream: bool) -> Self {
        self.run.stream = stream;
        self
    }

    /// How many bytes of a result the model is shown, with a note of the cut. The default is 256 KiB.
    pub fn max_result_bytes(mut self, bytes: usize) -> Self {
        self.call.max_result_bytes = bytes;
        self
    }

    /// Makes an answer with no tool call a mistake, so that only a [final tool](crate::Tool::ends_loop) or
    /// the turn limit ends the loop. The model is told `correction`, and asked once more in each
    /// turn.
    pub fn require_tool(mut self, correction: impl AsRef<str>) -> Self {
        self.run.correction = Some(correction.as_ref().into());
        self
    }

    /// Sets what the model is shown of each call, in place of [`Observation::text`].
    pub fn render(
        mut self,
        render: impl Fn(&Observation) -> String + Send + Sync + 'static,
    ) -> Self {
        self.call.render = Arc::new(render);
        self
    }

    /// Has each call approved before it runs.
    pub fn approver(mut self, approver: impl Approver) -> Self {
        self.call.approver = Some(Arc::new(approver));
        self
    }

    /// Runs the loop. It sets the request's tools, and appends what is said to its messages. If
    /// the request has a [format](ChatRequest::format), the answer is checked and asked for again as by
    /// [`Model::structured`]. If it outgrows the model's context, the model is sent less of it.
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
        let progress = Progress::default();
        let calls = self.calls(tools, &progress, ctx.into());
        self.run_hosted(model, calls, request, Some(state), Hosting::default()).await
    }

    pub(crate) fn calls<'a, S>(
        &'a self,
        tools: &'a Toolset<S>,
        progress: &'a Progress,
        ctx: Option<&'a Context>,
    ) -> Calls<'a, S> {
        Calls { settings: &self.call, tools, progress, ctx }
    }

    /// The future is boxed, or proving it `Send` takes callers' crates past the compiler's recursion
    /// limit.
    pub(crate) fn run_hosted<'a, S: Send>(
        &'a self,
        model: &'a Model,
        calls: Calls<'a, S>,
        request: &'a mut ChatRequest,
        own: Option<&'a mut S>,
        hosting: Hosting<'a>,
    ) -> BoxFuture<'a, Result<LoopOutcome>> {
        Box::pin(async move {
            Run { settings: &self.run, model, calls, hosting }.run(request, own).await
        })
    }
}

impl Default for ToolLoop {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ToolLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ToolLoop").field("max_turns", &self.run.max_turns).finish_non_exhaustive()
    }
}
