//! Takes one call through its checks, its approval and its tool.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use agentbus::{AgentId, Context};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::Instrument;

use super::approver::Approver;
use super::decision::{Approval, Decision};
use super::function::{CallState, Tool, ToolContext};
use super::observation::{ChatEvent, Observation};
use super::progress::{Pending, Progress};
use super::set::{Ran, Toolset, execute};
use super::tray;
use crate::chat::{ChatMessage, ToolCall};
use crate::error::Result;
use crate::window::cut_result;
use crate::{effect, telemetry};

#[derive(Clone)]
pub(super) struct CallSettings {
    pub(super) max_result_bytes: usize,
    pub(super) render: Arc<dyn Fn(&Observation) -> String + Send + Sync>,
    pub(super) approver: Option<Arc<dyn Approver>>,
}

/// Makes the calls of one loop.
pub(crate) struct Calls<'a, S> {
    pub(super) settings: &'a CallSettings,
    pub(super) tools: &'a Toolset<S>,
    pub(super) progress: &'a Progress,
    pub(super) ctx: Option<&'a Context>,
}

/// What an approver has said. This is part of durable journals.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Verdict {
    Approved,
    Refused(String),
    Edited {
        arguments: Value,
        by: usize,
    },
    Pending {
        pending: String,
        #[serde(default)]
        of: usize,
    },
}

impl<S: Send> Calls<'_, S> {
    /// Gives the call as it was run, and what came of it. One that is pending is noted in the progress, and
    /// gives `None`. `place` tells it from the others in a durable journal, however they overlap.
    pub(crate) async fn make(
        &self,
        turn: usize,
        call: &ToolCall,
        own: Option<&mut S>,
        place: &str,
        mut state: CallState,
    ) -> Result<Option<Observation>> {
        let span = telemetry::tool_span(call, self.tools.get(call.name()).is_some());
        let mut as_run = call.clone();
        state.attached.clone_from(&self.progress.attached.lock());
        let running = Box::pin(self.run(&mut as_run, own, place, &mut state));
        let ran = running.instrument(span.clone()).await;
        span.record("ok", matches!(ran, Ok((Ran::Ok(_), _))));
        let result = match ran.inspect_err(|error| telemetry::record_error(&span, error))? {
            (Ran::Ok(value), _) => Ok(value),
            (Ran::Err(text), is_refused) => {
                telemetry::record_failure(&span, if is_refused { "refused" } else { "tool_error" });
                Err(text)
            }
            (Ran::Pending(id), is_approval) => {
                let (call, granted) = (call.clone(), state.granted);
                self.progress.add_pending(Pending {
                    id,
                    turn,
                    call,
                    is_approval,
                    edited: None,
                    granted,
                });
                return Ok(None);
            }
        };
        Ok(Some(Observation::new(turn, as_run, result)))
    }

    /// As [`make`](Self::make), for a call that a person has decided.
    pub(crate) async fn make_decided(
        &self,
        Pending { turn, call, edited, granted, .. }: &Pending,
        decision: &Decision,
        own: &mut S,
    ) -> Result<Option<Observation>> {
        if let Some(why) = decision.refusal() {
            return Ok(Some(Observation::new(*turn, call.clone(), Err(refusal(why)))));
        }
        let (call, granted) = match &decision.arguments {
            // The others have approved another call.
            Some(it) => (
                &ToolCall::new(call.id(), call.name(), it),
                granted.last().map(std::slice::from_ref),
            ),
            None => (edited.as_ref().unwrap_or(call), Some(&granted[..])),
        };
        let granted = granted.filter(|it| !it.is_empty()).unwrap_or(&[0]).to_vec();
        let state = CallState { may_suspend: true, granted, ..CallState::default() };
        self.make(*turn, call, Some(own), "decided", state).await
    }

    /// Also says whether it has come no further than its approval.
    async fn run(
        &self,
        call: &mut ToolCall,
        own: Option<&mut S>,
        place: &str,
        state: &mut CallState,
    ) -> Result<(Ran, bool)> {
        let (name, refused) = (call.name().to_owned(), |text| Ok((Ran::Err(text), true)));
        let mut arguments = match call.parse_arguments() {
            Ok(arguments) => arguments,
            Err(error) => return refused(format!("the arguments are not valid JSON: {error}")),
        };
        let tool = match self.tools.admit(&name, &mut arguments) {
            Ok(tool) => tool,
            Err(error) => return refused(error.recover(&name)?),
        };
        state.spec = Some(tool.spec().clone());
        loop {
            match self.approve(call, place, state).await? {
                Verdict::Approved => break,
                Verdict::Refused(why) => return refused(refusal(&why)),
                Verdict::Pending { pending, of } => {
                    state.granted.push(of);
                    // Not within the approval's effect, which a handler that runs again skips. It fails only if the
                    // reader has gone.
                    let (id, call) = (pending.clone(), call.clone());
                    let _ = self
                        .emit(|agent| ChatEvent::Pending { approval: Approval { id, agent, call } })
                        .await;
                    return Ok((Ran::Pending(pending), true));
                }
                Verdict::Edited { arguments: edited, by } => {
                    (*call, arguments) = (ToolCall::new(call.id(), &name, &edited), edited);
                    (state.granted, state.asked, state.edited) =
                        (vec![by], 0.into(), OnceLock::new());
                }
            }
        }
        let label = format!("tool:{name}:{place}");
        Ok((execute(tool, arguments, own, &label, state, self.progress, self.ctx).await?, false))
    }

    async fn approve(&self, call: &ToolCall, place: &str, state: &CallState) -> Result<Verdict> {
        let (Some(approver), ctx) = (&self.settings.approver, self.ctx) else {
            return Ok(Verdict::Approved);
        };
        let ask = |key: Option<String>| async move {
            let verdict = approver.approve(call, ToolContext { ctx, key: key.as_deref(), state });
            Ok(match (self.progress.unless_failed(verdict).await?, state.edited.get()) {
                (_, Some((arguments, by))) => {
                    Verdict::Edited { arguments: arguments.clone(), by: *by }
                }
                (Ok(()), None) => Verdict::Approved,
                (Err(error), None) => match error.pending_id() {
                    Some(id) => Verdict::Pending {
                        pending: id.to_owned(),
                        of: state.asked.load(Relaxed).saturating_sub(1),
                    },
                    None => Verdict::Refused(error.recover(call.name())?),
                },
            })
        };
        // The key comes from this, so a reused message id cannot give it to another call.
        let label = format!("approval:{place}:{}:{}", call.name(), call.arguments());
        let verdict = effect::once(ctx, &label, ask).await;
        let open = state.approval.lock().take().filter(|_| verdict.is_err());
        if let Some((id, ctx)) = open.zip(ctx) {
            tray::withdraw(ctx, &id).await;
        }
        verdict
    }

    /// Takes back the approval that a call waits for, also behind another agent.
    pub(crate) async fn withdraw_call(&self, Pending { id, is_approval, call, .. }: &Pending) {
        match (self.ctx, self.tools.get(call.name()).and_then(Tool::callee)) {
            (Some(ctx), _) if *is_approval => tray::withdraw(ctx, id).await,
            (Some(ctx), Some(callee)) => callee.withdraw(id, ctx).await,
            _ => {}
        }
    }

    /// The result that the model is shown for such a call.
    pub(crate) fn withdrawn(
        &self,
        Pending { is_approval, turn, call, .. }: &Pending,
    ) -> ChatMessage {
        let what = if *is_approval { "not run" } else { "stopped where it waited for approval" };
        let result = Err(format!("{what}, as another call of the turn has failed"));
        self.show(call, &Observation::new(*turn, call.clone(), result))
    }

    /// The result that the model is shown for its call.
    pub(crate) fn show(&self, asked: &ToolCall, observation: &Observation) -> ChatMessage {
        let (mut text, edited) =
            ((self.settings.render)(observation), observation.call.arguments());
        if edited != asked.arguments() {
            text =
                format!("The approver has changed the arguments to {edited}. The result: {text}");
        }
        let attachments = observation.attachments.iter().cloned();
        let mut result = attachments
            .fold(ChatMessage::tool_result(asked.id(), text), ChatMessage::with_attachment);
        result.inline_text_attachments();
        cut_result(&mut result, self.settings.max_result_bytes);
        result
    }

    pub(crate) async fn emit(&self, event: impl FnOnce(AgentId) -> ChatEvent) -> Result<()> {
        let Some(ctx) = self.ctx else { return Ok(()) };
        Ok(ctx.emit(event(ctx.id().clone())).await?)
    }
}

fn refusal(why: &str) -> String {
    format!("the call was not approved: {why}")
}
