//! Holds a tool call until a person decides.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use agentbus::{CancellationToken, Context, ErrorKind, IntoAgentId, Result, Runtime};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::approver::Approver;
use super::decision::{Approval, Decision};
use super::error::ToolError;
use super::function::ToolContext;
use super::observation::ChatEvent;
use super::tray::{self, Decide, IsAwaited, List, Open, Withdraw, all_trays, tray_of};
use crate::chat::ToolCall;

/// The wait before asking again, when a tray has gone.
const PAUSE: Duration = Duration::from_millis(250);
const MAX_PAGE_LEN: usize = 1000;

/// An [`Approver`] that holds each call until a person decides, on any worker of a cluster.
///
/// [`register`](Self::register) it once, and give it to [`ToolLoop::approver`](crate::ToolLoop::approver).
/// Then [`list`](Self::list) what is pending, and [`decide`](Self::decide). With a store, what is pending
/// outlasts the process.
///
/// A [`Conversational`](crate::Conversational) agent suspends its turn, and takes other messages meanwhile.
/// A tool loop in a handler of your own waits there, and a cancel withdraws its calls.
///
/// ```
/// # use agentbus::prelude::*;
/// # use agentbus_llm::{Approvals, Conversational, Decision, Model, Scripted, ToolLoop};
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let (runtime, model) = (Runtime::single_threaded(), Model::new(Scripted::new()));
/// Approvals::register(&runtime).await?;
/// Conversational::new("clerk", "You can give refunds.", model)
///     .tool_loop(ToolLoop::new().approver(Approvals::new().except(["find_order"])))
///     .register(&runtime)
///     .await?;
/// runtime.start().await?;
///
/// for it in Approvals::list(&runtime, None, 50).await?.approvals {
///     Approvals::decide(&runtime, it.agent, &it.id, Decision::refuse("not today")).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Approvals {
    deadline: Duration,
    max_pending: usize,
    exempt: Vec<String>,
}

/// Some of the calls that wait, from [`Approvals::list`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ApprovalPage {
    /// The oldest first.
    pub approvals: Vec<Approval>,
    /// What to list after for the next page, if there is one.
    pub next: Option<String>,
}

impl Approvals {
    /// Asks about every call, and waits for an hour, with at most 128 pending for one agent.
    pub fn new() -> Self {
        Self { deadline: Duration::from_secs(3600), max_pending: 128, exempt: Vec::new() }
    }

    /// How long a call waits before it is refused.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// How many calls of one agent may wait. Further ones are refused.
    pub fn max_pending(self, calls: usize) -> Self {
        Self { max_pending: calls, ..self }
    }

    /// Lets the tools with these names run without asking.
    pub fn except(mut self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        self.exempt.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Registers the agent type `agentbus.approvals`, which holds the calls for every `Approvals`.
    /// Do so once in each runtime whose agents ask. An agent that is erased then loses its calls.
    pub async fn register(runtime: &Runtime) -> Result<()> {
        tray::register(runtime).await?;
        runtime.operations().on_erase(async |runtime, agent| {
            for Approval { id, .. } in Self::pending(&runtime, &agent).await? {
                runtime.send(Withdraw(id), tray_of(&agent)).await?;
            }
            Ok(())
        });
        Ok(())
    }

    /// The calls of this agent that wait, oldest first. Dropping the future changes nothing.
    pub async fn pending(runtime: &Runtime, agent: impl IntoAgentId) -> Result<Vec<Approval>> {
        let agent = agent.into_agent_id()?;
        let tray = tray_of(&agent);
        let list = List { agent: Some(agent), after: String::new(), limit: usize::MAX };
        Ok(runtime.send(list, tray).await?.into_iter().map(|(_, approval)| approval).collect())
    }

    /// Up to `limit` of all agents' calls that wait, and at most 1,000. `after` is the
    /// [`next`](ApprovalPage::next) of the page before. Dropping the future changes nothing.
    pub async fn list(
        runtime: &Runtime,
        after: Option<&str>,
        limit: usize,
    ) -> Result<ApprovalPage> {
        let (after, limit) = (after.unwrap_or_default(), limit.clamp(1, MAX_PAGE_LEN));
        let ask =
            |tray| runtime.send(List { agent: None, after: after.into(), limit: limit + 1 }, tray);
        let mut all = try_join_all(all_trays().map(ask)).await?.concat();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        let next = (all.len() > limit).then(|| all[limit - 1].0.clone());
        Ok(ApprovalPage {
            approvals: all.into_iter().take(limit).map(|(_, it)| it).collect(),
            next,
        })
    }

    /// Decides this agent's approval with this id, and says whether that was pending. Edited arguments
    /// that do not fit the tool fail with `InvalidOption`, and the call goes on waiting. If the future is
    /// dropped, the decision may still arrive.
    pub async fn decide(
        runtime: &Runtime,
        agent: impl IntoAgentId,
        id: &str,
        decision: Decision,
    ) -> Result<bool> {
        let agent = agent.into_agent_id()?;
        let decide = |decision, is_checked| {
            let decide = Decide { agent: agent.clone(), id: id.to_owned(), decision, is_checked };
            runtime.send(decide, tray_of(&agent))
        };
        if let Some(was_pending) = decide(decision.clone(), false).await? {
            return Ok(was_pending);
        }
        let is_awaited = runtime.send(IsAwaited(id.to_owned()), &agent).await?;
        let decision = if is_awaited { decision } else { Decision::refuse("its turn is lost") };
        Ok(decide(decision, true).await? == Some(true) && is_awaited)
    }

    /// Gives `None` if the decision will come as a message.
    async fn ask(
        &self,
        approval: &Approval,
        parameters: &Value,
        waits: bool,
        ctx: &Context,
    ) -> Result<Option<Decision>> {
        let (began, max_pending) = (Instant::now(), self.max_pending);
        let may_forget = !waits && !ctx.is_durable();
        let announce =
            async || drop(ctx.emit(ChatEvent::Pending { approval: approval.clone() }).await);
        let mut left = Some(self.deadline);
        while let Some(deadline) = left.filter(|it| !it.is_zero()) {
            let (approval, parameters) = (approval.clone(), parameters.clone());
            let open = ctx.send(
                Open { approval, parameters, deadline, max_pending, waits, may_forget },
                tray_of(ctx.id()),
            );
            let open = open.unscoped().cancellation_token(CancellationToken::new());
            let opened = match waits {
                true => tokio::join!(biased; open.timeout(Duration::MAX), announce()).0,
                false => open.await,
            };
            match opened {
                // The tray has moved, or gone with its worker. If that is because this runtime is
                // closing, the next request fails with `Closed`.
                Err(error)
                    if matches!(error.kind(), ErrorKind::Dropped | ErrorKind::WorkerLost) =>
                {
                    tokio::time::sleep(PAUSE).await;
                    left = self.deadline.checked_sub(began.elapsed());
                }
                opened => return opened,
            }
        }
        Ok(Some(Decision::refuse(format!("nobody decided within {:?}", self.deadline))))
    }
}

impl Default for Approvals {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl Approver for Approvals {
    async fn approve(&self, call: &ToolCall, tool: ToolContext<'_>) -> Result<(), ToolError> {
        let state = tool.state;
        // A call that has been edited comes to the approver again.
        if state.edited.get().is_some() || self.exempt.iter().any(|name| name == call.name()) {
            return Ok(());
        }
        let place = state.asked.fetch_add(1, Relaxed);
        if state.granted.contains(&place) {
            return Ok(());
        }
        let ctx = tool.handler()?;
        let key =
            tool.idempotency_key().ok_or_else(|| ToolError::fatal("it has no approval id"))?;
        let id = &if place == 0 { key.to_owned() } else { format!("{key}-{place}") };
        let approval = Approval { id: id.clone(), agent: ctx.id().clone(), call: call.clone() };
        *state.approval.lock() = Some(id.clone());
        let parameters = state.spec.as_ref().map_or(&Value::Bool(true), |it| it.parameters());
        let asked = self.ask(&approval, parameters, !state.may_suspend, ctx).await;
        let decision = asked.map_err(ToolError::fatal)?.ok_or_else(|| ToolError::pending(id))?;
        if let Some(reason) = decision.refusal() {
            return Err(reason.into());
        }
        decision
            .arguments
            .into_iter()
            .for_each(|arguments| drop(state.edited.set((arguments, place))));
        Ok(())
    }
}
