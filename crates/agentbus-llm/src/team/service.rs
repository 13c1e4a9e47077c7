//! Centralized and decentralized teams.

use std::time::Duration;

use agentbus::{AgentId, Result};

use super::relay::{Members, patient, patient_requester};
use super::vote::Vote;
use crate::agent::{AgentMessage, Caller, ask, resolve};
use crate::telemetry;

/// Agents of any kind that serve one request at a time, at the address `team:NAME`. Its agent type
/// is `team.NAME`. Members are addresses, so each key has a team and members of its own.
///
/// Further requests wait in order, up to 1,024, and each requester gets a
/// [notification](crate::EventType::Notification) with its `position`. A request whose coordinator waits for an
/// approval makes way for the next. Each requester's conversation has histories of its own.
///
/// A durable team keeps its queue, and goes on with it within a second of a restart. It gives an
/// [error answer](AgentMessage::cause) where another would fail the request.
///
/// ```
/// # use agentbus::prelude::*;
/// # use agentbus_llm::{Conversational, Human, Model, Scripted, Team};
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let (runtime, model) = (Runtime::single_threaded(), Model::new(Scripted::new().say("Done.")));
/// Conversational::new("lead", "Get things done.", model).register(&runtime).await?;
/// Team::centralized("support", "lead").register(&runtime).await?;
/// runtime.start().await?;
///
/// let human = Human::join(&runtime, "ticket-1").await?;
/// assert_eq!(human.send("Help!", "team:support").await?.unwrap().text(), "Done.");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Team {
    pub(super) name: String,
    coordinator: Option<String>,
    members: Vec<String>,
    starters: Option<Vec<String>>,
    timeout: Option<Duration>,
}

impl Team {
    /// A team that forwards each request to its coordinator, and relays the answer. The
    /// coordinator reaches the others itself, such as with [`Tool::agent`](crate::Tool::agent).
    pub fn centralized(name: impl Into<String>, coordinator: &str) -> Self {
        Self { coordinator: Some(coordinator.into()), ..Self::decentralized(name, [coordinator]) }
    }

    /// A team whose starters each answer with a proposal, and whose members then vote. The answer
    /// is the proposal that more than half of the members vote for.
    ///
    /// A ballot is a message of the type `ballot` that lists the proposals, in its text and as
    /// `proposals` in its data. A model is asked for `{"vote": N}`, from 1. The vote is that field of
    /// the answer's data or text, or else the one number that its words speak for. Whoever is unclear
    /// abstains. After three ballots with no majority, or at the time limit, the answer is a
    /// notification of the type `no_decision`.
    pub fn decentralized(
        name: impl Into<String>,
        members: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let members = distinct(members);
        Self { name: name.into(), coordinator: None, members, starters: None, timeout: None }
    }

    /// Sets who makes a decentralized team's proposals. By default all members do.
    pub fn starters(self, starters: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { starters: Some(distinct(starters)), ..self }
    }

    /// Limits the time for one request, not counting its wait. By default a decentralized team has
    /// 60 seconds, and a centralized one ten minutes.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    pub(super) async fn serve(&self, asking: Members<'_>) -> Result<AgentMessage> {
        telemetry::invoke_workflow(
            asking.ctx,
            asking.request.conversation(),
            Box::pin(async { self.ask(asking).await.inspect(AgentMessage::trace_failure) }),
        )
        .await
    }

    async fn ask(&self, asking: Members<'_>) -> Result<AgentMessage> {
        let Members { request, ctx, .. } = asking;
        // Members who are still at it when the answer is known are cancelled.
        let token = ctx.cancellation_token().child_token();
        let cancel = token.clone().drop_guard();
        let Some(coordinator) = &self.coordinator else {
            let starters = self.starters.as_ref().unwrap_or(&self.members);
            let limit = self.timeout.unwrap_or(Duration::from_secs(60));
            return Vote { asking, members: &self.members, starters, limit, token }.decide().await;
        };
        let caller = Caller { reply_to: patient_requester(request), ..patient(request, ctx) };
        let (request, to) = asking.address(request.clone(), coordinator, Some(caller)).await?;
        let limit = self.timeout.unwrap_or(Duration::from_secs(600));
        let answer = ask(request, ctx, |it| {
            asking.send(it, &to).cancellation_token(token.clone()).timeout(limit)
        })
        .await?;
        // What the coordinator has set going goes on.
        cancel.disarm();
        Ok(answer.unwrap_or_else(|| AgentMessage::error("the coordinator gave no answer")))
    }

    pub(super) fn has_member(&self, id: &AgentId, key: &str) -> bool {
        self.members.iter().any(|member| resolve(member, key).is_ok_and(|member| member == *id))
    }
}

fn distinct(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.into_iter().map(Into::into).filter(|name| seen.insert(name.clone())).collect()
}
