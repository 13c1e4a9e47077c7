//! Holds a tool call until a person decides.

use std::time::Duration;

use agentbus::{
    AgentId, Context, Deferred, ErrorKind, IntoAgentId, Message, Replier, Result, Runtime, agent,
};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::error::ToolError;
use super::function::ToolContext;
use super::run::Approver;
use crate::chat::ToolCall;

/// The agent type that holds the calls. Each has the key of the agents whose calls it holds.
const TRAY: &str = "agentbus.approvals";
const RELEASE_AFTER: Duration = Duration::from_secs(60);
const MAX_RESIDENT: usize = 10_000;
/// The wait before asking again, when a tray has gone.
const PAUSE: Duration = Duration::from_millis(250);

/// An [`Approver`] that holds each call until a person decides, on any worker of a cluster.
///
/// [`register`](Self::register) it once, and give it to [`ToolLoop::approver`](crate::ToolLoop::approver).
/// Then show what is [`pending`](Self::pending), and [`decide`](Self::decide). The agent takes no other
/// message while it waits, and a cancel withdraws its calls.
///
/// What is pending is not stored. A durable agent that is interrupted while it waits asks again, with
/// the same id and a new deadline. One that has its decision keeps that.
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
/// for approval in Approvals::pending(&runtime, "clerk/ann").await? {
///     Approvals::decide(&runtime, "clerk/ann", &approval.id, Decision::refuse("not today")).await?;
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

/// A call that waits for a [`Decision`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Approval {
    /// What to [decide](Approvals::decide) it by. No other call has it.
    pub id: String,
    /// The agent that asks.
    pub agent: AgentId,
    /// What it would run.
    pub call: ToolCall,
}

/// Whether a call may run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    approved: bool,
    reason: String,
}

impl Decision {
    /// The call runs.
    pub fn approve() -> Self {
        Self { approved: true, reason: String::new() }
    }

    /// The call does not run, and the model is told this reason.
    pub fn refuse(reason: impl Into<String>) -> Self {
        Self { approved: false, reason: reason.into() }
    }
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
    /// Do so once in each runtime whose agents ask.
    pub async fn register(runtime: &Runtime) -> Result<()> {
        let trays = runtime.register(TRAY, |_| Tray::default()).releasable();
        trays.release_after(RELEASE_AFTER).max_resident(MAX_RESIDENT).await
    }

    /// The calls of this agent that wait, oldest first. Dropping the future changes nothing.
    pub async fn pending(runtime: &Runtime, agent: impl IntoAgentId) -> Result<Vec<Approval>> {
        let agent = agent.into_agent_id()?;
        let tray = tray_of(&agent)?;
        runtime.send(List { agent }, tray).await
    }

    /// Decides this agent's approval with this id, and says whether that was pending. If the future
    /// is dropped, the decision may still arrive. If a crash loses it, the call is pending again.
    pub async fn decide(
        runtime: &Runtime,
        agent: impl IntoAgentId,
        id: &str,
        decision: Decision,
    ) -> Result<bool> {
        let agent = agent.into_agent_id()?;
        let tray = tray_of(&agent)?;
        runtime.send(Decide { agent, id: id.to_owned(), decision }, tray).await
    }

    async fn ask(&self, approval: Approval, ctx: &Context) -> Result<Decision> {
        let (tray, began) = (tray_of(&approval.agent)?, Instant::now());
        while let Some(left) = self.deadline.checked_sub(began.elapsed()).filter(|it| !it.is_zero())
        {
            // However this wait ends, the scope ends with it, which withdraws the call.
            let scope = ctx.runtime().scope().open();
            let review = Review { approval: approval.clone(), max_pending: self.max_pending };
            let error = match scope.send(review, &tray).timeout(left).await {
                Ok(decision) => return Ok(decision),
                Err(error) => error,
            };
            drop(scope);
            match error.kind() {
                _ if ctx.is_cancelled() => return Err(error),
                ErrorKind::Timeout => break,
                // The tray has moved, or gone with its worker. If that is because this runtime is
                // closing, the next request fails with `Closed`.
                ErrorKind::Dropped | ErrorKind::WorkerLost => tokio::time::sleep(PAUSE).await,
                _ => return Err(error),
            }
        }
        Ok(Decision::refuse(format!("nobody decided within {:?}", self.deadline)))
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
        if self.exempt.iter().any(|name| name == call.name()) {
            return Ok(());
        }
        let ctx = tool.handler()?;
        let id = tool.idempotency_key().ok_or_else(|| ToolError::fatal("it has no approval id"))?;
        let approval = Approval { id: id.to_owned(), agent: ctx.id().clone(), call: call.clone() };
        let decision = self.ask(approval, ctx).await.map_err(ToolError::fatal)?;
        if decision.approved { Ok(()) } else { Err(decision.reason.into()) }
    }
}

fn tray_of(agent: &AgentId) -> Result<AgentId> {
    AgentId::new(TRAY, agent.key())
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.ReviewApproval", reply = Decision)]
struct Review {
    approval: Approval,
    max_pending: usize,
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.ListApprovals", reply = Vec<Approval>)]
struct List {
    agent: AgentId,
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.DecideApproval", reply = bool)]
struct Decide {
    agent: AgentId,
    id: String,
    decision: Decision,
}

#[derive(Default)]
struct Tray(Vec<(Approval, Replier<Decision>)>);

impl Tray {
    /// Forgets the calls that have been withdrawn, and gives this agent's others.
    fn pending<'a>(&'a mut self, agent: &'a AgentId) -> impl Iterator<Item = &'a Approval> {
        self.0.retain(|(_, replier)| replier.is_awaited());
        self.0.iter().map(|(approval, _)| approval).filter(move |it| it.agent == *agent)
    }
}

#[agent]
impl Tray {
    #[handler]
    async fn review(&mut self, review: Review, _: &Context) -> Result<Deferred<Decision>> {
        let Review { approval, max_pending } = review;
        let (replier, decision) = Deferred::channel();
        self.0.retain(|(other, _)| other.id != approval.id);
        match self.pending(&approval.agent).count() < max_pending {
            true => self.0.push((approval, replier)),
            false => replier.reply(Decision::refuse("too many calls are waiting for approval")),
        }
        Ok(decision)
    }

    #[handler]
    async fn list(&mut self, List { agent }: List, _: &Context) -> Result<Vec<Approval>> {
        Ok(self.pending(&agent).cloned().collect())
    }

    #[handler]
    async fn decide(&mut self, decide: Decide, _: &Context) -> Result<bool> {
        let Decide { agent, id, decision } = decide;
        let found = self.0.extract_if(.., |(it, _)| it.id == id && it.agent == agent).next();
        let waiting = found.filter(|(_, replier)| replier.is_awaited());
        Ok(waiting.map(|(_, replier)| replier.reply(decision)).is_some())
    }
}
