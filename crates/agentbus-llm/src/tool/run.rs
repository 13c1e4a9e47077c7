//! The one tool loop: ask the model, run what it calls, and ask again.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tracing::Instrument;

use super::attached::Attached;
use super::call::Calls;
use super::function::{CallState, Finality, Tool};
use super::observation::{ChatEvent, Observation};
use super::outcome::{Ending, LoopOutcome};
use crate::chat::{ChatMessage, ChatRequest, ChatResponse, OutputFormat, ToolCall};
use crate::error::Result;
use crate::model::{Asking, Model};
use crate::refused_attachments::{REFUSED, newest_results};
use crate::structured::Output;
use crate::usage::Usage;
use crate::window::{Layout, Window};

/// The most calls of one turn that are run.
const MAX_CALLS: usize = 128;

/// The result that a call has while it waits.
pub(crate) const PENDING: &str = r#"{"status":"pending","note":"This call waits for a person's approval. Do not make it again: its result will come."}"#;
const INTERRUPTED: &str = "the call was interrupted, and may or may not have taken effect";

#[derive(Clone)]
pub(super) struct RunSettings {
    pub(super) max_turns: usize,
    pub(super) max_concurrent: usize,
    pub(super) stream: bool,
    pub(super) correction: Option<Arc<str>>,
}

/// What an agent adds to a loop that it runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hosting<'a> {
    /// Goes before the names of its effects, where one handler runs several loops.
    pub(crate) prefix: &'a str,
    /// The calls that wait from before, if the agent can suspend the loop.
    pub(crate) waiting: Option<&'a [ToolCall]>,
    pub(crate) turns_used: usize,
    /// How many messages at the start are no part of the history.
    pub(crate) fixed: usize,
    pub(crate) window: Window,
    /// An answer that does not follow the request's format is given as it is.
    pub(crate) is_lenient: bool,
}

pub(super) struct Run<'a, S> {
    pub(super) settings: &'a RunSettings,
    pub(super) model: &'a Model,
    pub(super) calls: Calls<'a, S>,
    pub(super) hosting: Hosting<'a>,
}

/// The calls of one turn, and the results that they have so far.
struct Round<'a> {
    turn: usize,
    calls: &'a [ToolCall],
    results: &'a mut [ChatMessage],
    observed: Vec<(usize, Observation)>,
}

fn attached(request: &ChatRequest, Layout { fixed, question, .. }: Layout) -> Attached {
    Attached::of(&request.messages[fixed..question], &request.messages[question..])
}

impl<S: Send> Run<'_, S> {
    /// If any call is pending afterwards, the loop is suspended and the ending means nothing.
    pub(super) async fn run(
        &self,
        request: &mut ChatRequest,
        mut own: Option<&mut S>,
    ) -> Result<LoopOutcome> {
        let mut outcome = LoopOutcome {
            ending: Ending::TurnLimit,
            text: String::new(),
            output: None,
            observations: Vec::new(),
            usage: Some(Usage::default()),
        };
        let layout = Layout::of(&request.messages, self.hosting.fixed, self.hosting.window);
        for turn in self.hosting.turns_used + 1..=self.settings.max_turns {
            let span = tracing::debug_span!("react.turn", turn);
            let turning = self.turn(turn, request, layout, own.as_deref_mut(), &mut outcome);
            if let Some(ending) = turning.instrument(span).await? {
                return Ok(LoopOutcome { ending, ..outcome });
            }
            if self.calls.progress.has_pending() {
                break;
            }
        }
        Ok(outcome)
    }

    async fn turn(
        &self,
        turn: usize,
        request: &mut ChatRequest,
        layout: Layout,
        own: Option<&mut S>,
        outcome: &mut LoopOutcome,
    ) -> Result<Option<Ending>> {
        let mut retries = 1;
        let has_attachments = !attached(request, layout).all.is_empty();
        request.tools = self.calls.tools.iter().map(|it| it.offer(has_attachments)).collect();
        let message = loop {
            let ChatResponse { message, finish, results_were_refused, .. } =
                Box::pin(self.ask_until_valid(request, layout, outcome)).await?;
            if results_were_refused {
                let results = newest_results(&request.messages);
                request.messages[results..].iter_mut().for_each(|it| it.remove_media(REFUSED));
            }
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

        // Only now, as the server may have refused some.
        *self.calls.progress.attached.lock() = attached(request, layout);
        let calls = message.tool_calls().to_vec();
        request.messages.push(message);
        // Each call has a result from the start, so the future can be dropped at any point.
        let first = request.messages.len();
        request.messages.extend(calls.iter().map(|call| self.unfinished(turn, call, INTERRUPTED)));
        let results = &mut request.messages[first..];
        let mut round = Round { turn, calls: &calls, results, observed: Vec::new() };
        let ended = Box::pin(self.run_round(&mut round, own)).await;
        if let Err(error) = &ended
            && !self.calls.ctx.is_some_and(|ctx| ctx.is_cancelled() || runs_again(ctx, error))
        {
            self.withdraw_pending(&mut round).await;
        }
        let ending = ended?.map(Ending::Tool);
        round.observed.sort_by_key(|(n, _)| *n);
        outcome.observations.extend(round.observed.into_iter().map(|(_, observation)| observation));
        Ok(ending)
    }

    /// Answers that do not follow the request's format, and their corrections, are no part of it afterwards.
    async fn ask_until_valid(
        &self,
        request: &ChatRequest,
        layout: Layout,
        outcome: &mut LoopOutcome,
    ) -> Result<ChatResponse> {
        let is_checked = request.format != OutputFormat::Text && self.settings.correction.is_none();
        let (mut output, mut request) =
            (is_checked.then(|| Output::of(request)).transpose()?, Cow::Borrowed(request));
        loop {
            let mut response = self.ask(&request, layout).await?;
            outcome.usage = outcome.usage.zip(response.usage).map(|(sum, more)| sum + more);
            for text in std::mem::take(&mut response.warnings) {
                self.calls.emit(|agent| ChatEvent::Warning { agent, text }).await?;
            }
            let Some(output) = output.as_mut().filter(|_| response.tool_calls().is_empty()) else {
                return Ok(response);
            };
            match output.parse(&response.text()) {
                Err(fault) if !self.hosting.is_lenient => {
                    output.correct(fault, &response, request.to_mut())?
                }
                parsed => {
                    outcome.output = parsed.ok();
                    return Ok(response);
                }
            }
        }
    }

    async fn ask(&self, request: &ChatRequest, layout: Layout) -> Result<ChatResponse> {
        let effect = &format!("{}model", self.hosting.prefix);
        let asking = Asking { request, ctx: self.calls.ctx, effect, layout: Some(layout) };
        if !self.settings.stream {
            return self.model.call(asking, None).await;
        }
        let emit = |delta| self.calls.emit(|agent| ChatEvent::Delta { agent, delta });
        self.model.call_streaming(asking, emit).await
    }

    fn tool(&self, call: &ToolCall) -> Option<&Tool<S>> {
        self.calls.tools.get(call.name())
    }

    fn unfinished(&self, turn: usize, call: &ToolCall, why: &str) -> ChatMessage {
        self.calls.show(call, &Observation::new(turn, call.clone(), Err(why.into())))
    }

    fn skip(&self, round: &mut Round<'_>, skipped: &[usize], why: &str) {
        for &n in skipped {
            round.results[n] =
                self.unfinished(round.turn, &round.calls[n], &format!("not run, as {why}"));
        }
    }

    /// Gives what came of a final tool, if one has succeeded.
    async fn run_round(
        &self,
        round: &mut Round<'_>,
        mut own: Option<&mut S>,
    ) -> Result<Option<Observation>> {
        let calls = round.calls;
        let finality = |n: &usize| self.tool(&calls[*n]).and_then(Tool::finality);
        let (finals, mut others): (Vec<_>, Vec<_>) =
            (0..calls.len()).partition(|n| finality(n).is_some());
        let last = finals.first().copied();
        self.skip(round, finals.get(1..).unwrap_or_default(), "the same turn called a final tool");
        if last.as_ref().and_then(finality) == Some(Finality::Alone) {
            self.skip(round, &std::mem::take(&mut others), "the same turn called a final tool");
        }
        self.skip(
            round,
            &others.split_off(others.len().min(MAX_CALLS)),
            "the turn has too many calls",
        );

        let may_overlap = |n: usize| {
            self.settings.max_concurrent > 1 && !self.tool(&calls[n]).is_some_and(Tool::needs_state)
        };
        let batches = Vec::from_iter(others.chunk_by(|&a, &b| may_overlap(a) && may_overlap(b)));
        for batch in batches {
            match self.calls.progress.has_pending() {
                true => self.skip(round, batch, "an earlier call waits for approval"),
                false => self.run_batch(round, batch, own.as_deref_mut()).await?,
            }
        }
        let Some(last) = last else { return Ok(None) };
        // The model must see that first, or it would say that all is done.
        let succeeded = round.observed.iter().filter(|(_, it)| it.result.is_ok()).count();
        if succeeded < others.len() {
            self.skip(round, &[last], "another call of the turn has failed or is pending");
            return Ok(None);
        }
        self.run_batch(round, &[last], own).await?;
        let ended = round.observed.last().filter(|(n, it)| *n == last && it.result.is_ok());
        Ok(ended.map(|(_, observation)| observation.clone()))
    }

    async fn run_batch(
        &self,
        round: &mut Round<'_>,
        batch: &[usize],
        mut own: Option<&mut S>,
    ) -> Result<()> {
        let (turn, calls, progress) = (round.turn, round.calls, self.calls.progress);
        let address = |n: usize| Some(self.tool(&calls[n])?.callee()?.address());
        let mut running = Vec::new();
        for &n in batch {
            let together = batch.iter().filter(|&&other| address(other) == address(n)).count();
            let state = CallState {
                may_suspend: self.hosting.waiting.is_some(),
                overlapping: together.min(self.settings.max_concurrent),
                ..CallState::default()
            };
            running.push(self.observe(turn, n, &calls[n], own.take(), state));
        }
        let mut running = stream::iter(running).buffer_unordered(self.settings.max_concurrent);
        // A failure keeps further tools from beginning. Those under way may be acting outside,
        // so their results are waited for.
        while let Some(next) = running.next().await {
            match next {
                Ok((n, None)) => {
                    round.results[n] = ChatMessage::tool_result(calls[n].id(), PENDING)
                }
                Ok((n, Some(observation))) => {
                    round.results[n] = self.calls.show(&calls[n], &observation);
                    round.observed.push((n, observation.clone()));
                    let emitted =
                        self.calls.emit(|agent| ChatEvent::ToolResult { agent, observation });
                    emitted.await.unwrap_or_else(|error| progress.fail(error));
                }
                Err(error) => progress.fail(error),
            }
        }
        progress.check()
    }

    async fn observe(
        &self,
        turn: usize,
        n: usize,
        call: &ToolCall,
        own: Option<&mut S>,
        state: CallState,
    ) -> Result<(usize, Option<Observation>)> {
        if self.calls.progress.check().is_ok() {
            self.calls.emit(|agent| ChatEvent::ToolCall { agent, call: call.clone() }).await?;
        }
        let is_same = |other: &ToolCall| {
            other.name() == call.name() && other.arguments_object() == call.arguments_object()
        };
        if self.hosting.waiting.is_some_and(|waiting| waiting.iter().any(is_same)) {
            let result = Err("not run, as the same call is still pending".to_owned());
            return Ok((n, Some(Observation::new(turn, call.clone(), result))));
        }
        let place = format!("{}{turn}.{n}", self.hosting.prefix);
        Ok((n, self.calls.make(turn, call, own, &place, state).await?))
    }

    /// After a failure, no further tool may begin.
    async fn withdraw_pending(&self, round: &mut Round<'_>) {
        for pending in self.calls.progress.take_pending() {
            for n in (0..round.calls.len()).filter(|&n| round.calls[n] == pending.call) {
                round.results[n] = self.calls.withdrawn(&pending);
            }
            self.calls.withdraw_call(&pending).await;
        }
    }
}

fn runs_again(ctx: &agentbus::Context, error: &crate::Error) -> bool {
    ctx.is_durable() && agentbus::Error::from(error.clone()).is_transient()
}
