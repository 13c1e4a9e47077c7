//! Centralized and decentralized teams.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agentbus::{
    Agent, AgentId, Behavior, Context, Deferred, Error, ErrorKind, Handles, Registration, Result,
    Runtime,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

use super::line::Line;
use super::relay::{addressed, patient, relay};
use super::vote::Vote;
use crate::agent::{AgentMessage, Caller, EventType, ask, deliver, is_human, resolve, team_type};

const MOST_WAITING: usize = 1024;

/// Agents of any kind that serve one request at a time, at the address `team:NAME`. Its agent type
/// is `team.NAME`. Members are addresses, so each key has a team and members of its own.
///
/// Further requests wait in order, up to 1,024, and each requester gets a
/// [notification](EventType::Notification) with its `position`. The queue is in memory, so members
/// can be durable, but the team cannot. A request whose coordinator waits for an approval makes way for the
/// next. Each requester's conversation has histories of its own.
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
    name: String,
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

    /// Registers the team. Its members are registered on their own.
    pub fn register(self, runtime: &Runtime) -> Registration<'_, TeamActor> {
        let (name, team) = (team_type(&self.name), Arc::new(self));
        runtime
            .register(name, move |_| TeamActor {
                team: team.clone(),
                line: Line::default(),
                suspended: Arc::default(),
            })
            .releasable()
    }

    async fn serve(&self, request: &AgentMessage, ctx: &Context) -> Result<AgentMessage> {
        // Members who are still at it when the answer is known are cancelled.
        let token = ctx.cancellation_token().child_token();
        let cancel = token.clone().drop_guard();
        let Some(coordinator) = &self.coordinator else {
            let starters = self.starters.as_ref().unwrap_or(&self.members);
            let limit = self.timeout.unwrap_or(Duration::from_secs(60));
            return Vote { request, members: &self.members, starters, limit, token, ctx }
                .decide()
                .await;
        };
        let caller = Caller { reply_to: patient_requester(request), ..patient(request, ctx) };
        let (request, to) = addressed(request, request, coordinator, Some(caller), ctx).await?;
        let limit = self.timeout.unwrap_or(Duration::from_secs(600));
        let answer = ask(request, ctx, |it| {
            ctx.send(it, &to).cancellation_token(token.clone()).timeout(limit)
        })
        .await?;
        // What the coordinator has set going goes on.
        cancel.disarm();
        Ok(answer.unwrap_or_else(|| AgentMessage::error("the coordinator gave no answer")))
    }

    fn has_member(&self, id: &AgentId, key: &str) -> bool {
        self.members.iter().any(|member| resolve(member, key).is_ok_and(|member| member == *id))
    }
}

/// Who is to be told an answer that has been pending, if the team need not wait for that itself.
fn patient_requester(request: &AgentMessage) -> Option<AgentId> {
    request.caller().filter(|it| it.may_suspend).map(|it| it.reply_to.unwrap_or(it.id))
}

fn distinct(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.into_iter().map(Into::into).filter(|name| seen.insert(name.clone())).collect()
}

/// The runtime's agent for a [`Team`].
pub struct TeamActor {
    team: Arc<Team>,
    line: Line,
    /// The requests that may get an answer which has been pending, by their conversation and id.
    suspended: Arc<Mutex<Awaited>>,
}

type Awaited = HashMap<(String, String), oneshot::Sender<AgentMessage>>;

impl Agent for TeamActor {
    fn define(behavior: &mut Behavior<Self>) {
        behavior.handle(Self::receive);
    }
}

impl Handles<AgentMessage> for TeamActor {}

impl TeamActor {
    /// Each request waits and is served as deferred work, and so within its own scope.
    async fn receive(
        &mut self,
        request: AgentMessage,
        ctx: &Context,
    ) -> Result<Deferred<Option<AgentMessage>>> {
        let (request, is_request) = (request.received(ctx)?, ctx.is_request());
        let key = |id: &str| (request.conversation().to_owned(), id.to_owned());
        if let Some(waiting) =
            request.settles().and_then(|id| self.suspended.lock().remove(&key(id)))
        {
            let _ = waiting.send(request);
            return Ok(Deferred::ready(None));
        }
        if request.event_type != EventType::Message || request.in_reply_to().is_some() {
            return Ok(Deferred::ready(None));
        }
        let (position, requester) = (self.line.len(), request.source.as_ref().unwrap_or(ctx.id()));
        if is_request && self.team.has_member(requester, ctx.id().key()) {
            let text = format!("deadlock: `{requester}` cannot wait for its own team");
            return Err(Error::new(ErrorKind::Deadlock, text));
        }
        if position > MOST_WAITING {
            let refusal = AgentMessage::error("the team's queue is full").answering(&request);
            return Ok(Deferred::ready(relay(ctx, is_request, refusal).await?));
        }
        if position > 0 {
            let notice =
                AgentMessage::new(format!("The team is busy. You are number {position} in line."))
                    .with_event_type(EventType::Notification)
                    .with_structured_content(json!({ "position": position }))
                    .answering(&request);
            match is_human(requester) {
                true => deliver(ctx, notice, requester).await?,
                // Published on its own topic, so that an agent with no handler for it skips it.
                false => {
                    let topic = format!("{}:notice", requester.agent_type());
                    ctx.publish(notice, (topic, requester.key())).await?;
                }
            }
        }
        let (team, ticket, suspended) =
            (self.team.clone(), self.line.join(), self.suspended.clone());
        let key = key(&request.message_id);
        Ok(Deferred::spawn(async move |ctx| {
            ticket.turn(ctx).await?;
            let (sender, late) = oneshot::channel();
            suspended.lock().retain(|_, sender| !sender.is_closed());
            suspended.lock().insert(key, sender);
            let served = team.serve(&request, ctx).await;
            drop(ticket);
            let answer = match served {
                Ok(notice) if notice.is_pending() && patient_requester(&request).is_none() => {
                    let repeated = |_| AgentMessage::error("the same request has been sent again");
                    ctx.cancellable(late).await?.unwrap_or_else(repeated)
                }
                Ok(answer) => answer,
                Err(error) if is_request || ctx.is_cancelled() => return Err(error),
                Err(error) => AgentMessage::failure(&error),
            };
            relay(ctx, is_request, answer.answering(&request)).await
        }))
    }
}

impl std::fmt::Debug for TeamActor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("TeamActor").field(&self.team).finish()
    }
}
