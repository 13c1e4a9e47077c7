//! Runs a [`Team`] as an agent, which serves one request at a time and stays free to tell the others their place.
//!
//! A request is served by work beside the agent. A durable team also keeps the request in its state, and has a
//! reminder begin that work again if it has been lost.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use agentbus::__private::spawn_for_reply;
use agentbus::{
    Agent, AgentId, Behavior, CancellationToken, Context, Continuation, Deferred, Error, ErrorKind,
    Handles, Message, Registration, Result, Runtime, StoredReplier, TimerId,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::oneshot;

use super::line::{Line, Ticket};
use super::relay::{Members, patient_requester, relay};
use super::service::Team;
use crate::agent::{AgentMessage, EventType, Reply, Resume, deliver, is_human, team_type};
use crate::commit;
use crate::version::Version;

const MAX_WAITING: usize = 1024;
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A request may be what ends the process, or meet a fault that lasts.
const MAX_RESTARTS: u32 = 600;

/// The runtime's agent for a [`Team`].
pub struct TeamActor {
    team: Arc<Team>,
    line: Line,
    /// The requests that may get an answer which has been pending, by their conversation and id.
    suspended: Arc<Mutex<Awaited>>,
    state: State,
    /// What this instance has of the work for each request in its state.
    work: HashMap<String, Work>,
}

type Awaited = HashMap<(String, String), oneshot::Sender<AgentMessage>>;

enum Work {
    /// It is about to begin again, and has its place.
    Reserved(Ticket),
    Spawned(Weak<()>),
}

/// It is empty unless the team is durable.
#[derive(Default, Serialize, Deserialize)]
struct State {
    version: Version<1>,
    requests: Vec<Accepted>,
    reminder: Option<TimerId>,
}

#[derive(Serialize, Deserialize)]
struct Accepted {
    /// The runtime's id of the message.
    id: String,
    request: AgentMessage,
    replier: Option<StoredReplier<Option<AgentMessage>>>,
    continuation: Continuation,
    /// The coordinator waits for a person, and will tell its answer.
    is_suspended: bool,
    restarts: u32,
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.TeamServed")]
struct Served {
    id: String,
    answer: AgentMessage,
}

#[derive(Clone, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.CheckTeam")]
struct Check;

impl Team {
    /// Registers the team. Its members are registered on their own.
    pub fn register(self, runtime: &Runtime) -> Registration<'_, TeamActor> {
        let (name, team) = (team_type(&self.name), Arc::new(self));
        runtime.register(name, move |_| {
            let (line, suspended, state, work) = Default::default();
            TeamActor { team: team.clone(), line, suspended, state, work }
        })
    }
}

impl Agent for TeamActor {
    fn define(behavior: &mut Behavior<Self>) {
        behavior.state(|actor| &mut actor.state).handle(Self::receive);
        behavior.handle(Self::served);
        behavior.handle(Self::resume);
        behavior.handle(async |actor: &mut Self, _: Check, ctx: &Context| actor.check(ctx).await);
    }
}

impl Handles<AgentMessage> for TeamActor {}

impl TeamActor {
    async fn receive(&mut self, request: AgentMessage, ctx: &Context) -> Result<Reply> {
        let request = request.received(ctx)?;
        if request.event_type != EventType::Message || request.in_reply_to().is_some() {
            return self.settle(request, ctx).await.map(|()| Deferred::ready(None));
        }
        let (is_request, requester) =
            (ctx.is_request(), request.source.as_ref().unwrap_or(ctx.id()));
        if is_request && self.team.has_member(requester, ctx.id().key()) {
            let text = format!("deadlock: `{requester}` cannot wait for its own team");
            return Err(Error::new(ErrorKind::Deadlock, text));
        }
        // Those from before a restart come first.
        self.check(ctx).await?;
        match self.line.len() {
            0 => {}
            position @ ..=MAX_WAITING => tell_position(position, &request, requester, ctx).await?,
            _ => {
                let refusal = AgentMessage::error("the team's queue is full").answering(&request);
                return Ok(Deferred::ready(relay(ctx, is_request, refusal).await?));
            }
        }
        let ticket = self.line.join();
        if !ctx.is_durable() {
            return Ok(self.serve_in_memory(request, ticket, is_request));
        }
        let (replier, reply) = is_request.then(|| ctx.defer()).transpose()?.unzip();
        let (id, continuation) = (ctx.message_id().to_string(), ctx.continuation());
        self.spawn(id.clone(), request.clone(), ticket, ctx)?;
        self.state.requests.push(Accepted {
            id,
            request,
            replier,
            continuation,
            is_suspended: false,
            restarts: 0,
        });
        self.update_reminder(ctx).await.map(|()| reply.unwrap_or_else(|| Deferred::ready(None)))
    }

    /// Passes on an answer that has been pending.
    async fn settle(&mut self, answer: AgentMessage, ctx: &Context) -> Result<()> {
        let Some(id) = answer.settles() else { return Ok(()) };
        let key = (answer.conversation().to_owned(), id.to_owned());
        while let Some(n) = self.state.requests.iter().position(|it| key_of(&it.request) == key) {
            self.answer(n, answer.clone(), ctx).await?;
        }
        if let Some(waiting) = self.suspended.lock().remove(&key) {
            let _ = waiting.send(answer);
        }
        Ok(())
    }

    /// The request waits and is served as deferred work, and so within its own scope.
    fn serve_in_memory(&self, request: AgentMessage, ticket: Ticket, is_request: bool) -> Reply {
        let (team, suspended) = (self.team.clone(), self.suspended.clone());
        Deferred::spawn(async move |ctx| {
            ticket.turn(ctx).await?;
            let (sender, late) = oneshot::channel();
            suspended.lock().retain(|_, sender| !sender.is_closed());
            suspended.lock().insert(key_of(&request), sender);
            let served = team.serve(Members { request: &request, stored_as: None, ctx }).await;
            drop(ticket);
            let answer = match served {
                Ok(notice) if must_wait(&request, &notice) => {
                    let repeated = |_| AgentMessage::error("the same request has been sent again");
                    ctx.cancellable(late).await?.unwrap_or_else(repeated)
                }
                Ok(answer) => answer,
                Err(error) if is_request || ctx.is_cancelled() => return Err(error),
                Err(error) => AgentMessage::failure(&error),
            };
            relay(ctx, is_request, answer.answering(&request)).await
        })
    }

    /// Begins the work for a request that is in the state.
    fn spawn(
        &mut self,
        id: String,
        request: AgentMessage,
        ticket: Ticket,
        ctx: &Context,
    ) -> Result<()> {
        let (team, alive) = (self.team.clone(), Arc::new(()));
        self.work.insert(id.clone(), Work::Spawned(Arc::downgrade(&alive)));
        spawn_for_reply(ctx, async move |ctx| {
            let _alive = alive;
            let served = async {
                ticket.turn(ctx).await?;
                team.serve(Members { request: &request, stored_as: Some(&id), ctx }).await
            };
            let answer = match served.await {
                Ok(answer) => answer,
                Err(error) if error.is_transient() => {
                    tracing::warn!(team = %ctx.id(), %error, "a request will be served again");
                    return Ok(());
                }
                Err(error) => AgentMessage::failure(&error),
            };
            drop(ticket);
            ctx.tell(Served { id, answer }, ctx.id())
                .cancellation_token(CancellationToken::new())
                .await
        })
    }

    fn find(&self, id: &str) -> Option<usize> {
        self.state.requests.iter().position(|it| it.id == id)
    }

    async fn served(&mut self, Served { id, answer }: Served, ctx: &Context) -> Result<()> {
        self.work.remove(&id);
        let Some(n) = self.find(&id) else { return Ok(()) };
        if !must_wait(&self.state.requests[n].request, &answer) {
            return self.answer(n, answer, ctx).await;
        }
        self.state.requests[n].is_suspended = true;
        self.update_reminder(ctx).await
    }

    async fn answer(&mut self, n: usize, answer: AgentMessage, ctx: &Context) -> Result<()> {
        let Accepted { id, request, replier, .. } = self.state.requests.remove(n);
        self.work.remove(&id);
        let answer = answer.answering(&request);
        match replier {
            Some(replier) => replier.reply(ctx, Some(answer))?,
            None => drop(commit::after_answer(ctx, relay(ctx, false, answer).await).await?),
        }
        self.update_reminder(ctx).await
    }

    /// Sees to the requests whose work has been lost, with the process or with its scope.
    async fn check(&mut self, ctx: &Context) -> Result<()> {
        let is_under_way = |it: &Accepted| matches!(self.work.get(&it.id), Some(Work::Spawned(it)) if it.strong_count() > 0);
        let lost = self.state.requests.iter().filter(|it| !it.is_suspended && !is_under_way(it));
        for id in Vec::from_iter(lost.map(|it| it.id.clone())) {
            let continuation = self.find(&id).map(|n| &self.state.requests[n].continuation);
            if !matches!(self.work.get(&id), Some(Work::Reserved(_)))
                && continuation.is_some_and(|it| !it.is_cancelled())
            {
                self.work.insert(id.clone(), Work::Reserved(self.line.join()));
            }
            // It is queued behind any answer that the work has sent before its end.
            let Some(continuation) = continuation else { continue };
            if let Err(error) = continuation.resume(ctx, Resume(id.clone())).await {
                let answer = AgentMessage::failure(&error);
                ctx.tell(Served { id, answer }, ctx.id()).await?;
            }
        }
        Ok(())
    }

    async fn resume(&mut self, Resume(id): Resume, ctx: &Context) -> Result<()> {
        let Some(n) = self.find(&id).filter(|&n| !self.state.requests[n].is_suspended) else {
            return Ok(());
        };
        let Accepted { request, continuation, restarts, .. } = &mut self.state.requests[n];
        let failure = match self.work.remove(&id) {
            Some(Work::Spawned(alive)) if alive.strong_count() > 0 => {
                self.work.insert(id, Work::Spawned(alive));
                return Ok(());
            }
            _ if continuation.is_cancelled() => {
                Error::new(ErrorKind::Cancelled, "the answer was cut short, as its scope has ended")
            }
            _ if *restarts == MAX_RESTARTS => {
                Error::other(format!("it was given up after {MAX_RESTARTS} tries"))
            }
            Some(Work::Reserved(ticket)) => {
                *restarts += 1;
                let request = request.clone();
                return self.spawn(id, request, ticket, ctx);
            }
            _ => return Ok(()),
        };
        self.answer(n, AgentMessage::failure(&failure), ctx).await
    }

    /// There is a reminder for as long as any request needs work.
    async fn update_reminder(&mut self, ctx: &Context) -> Result<()> {
        let is_needed = self.state.requests.iter().any(|it| !it.is_suspended);
        if let Some(reminder) = self.state.reminder.take_if(|_| !is_needed) {
            ctx.cancel_timer(reminder).await?;
        } else if is_needed && self.state.reminder.is_none() {
            let check =
                ctx.tell(Check, ctx.id()).unscoped().cancellation_token(CancellationToken::new());
            self.state.reminder = Some(check.every(CHECK_EVERY).await?);
        }
        Ok(())
    }
}

fn key_of(request: &AgentMessage) -> (String, String) {
    (request.conversation().to_owned(), request.message_id.clone())
}

/// Whether the answer says that it is pending, and the requester cannot take that.
fn must_wait(request: &AgentMessage, answer: &AgentMessage) -> bool {
    answer.is_pending() && patient_requester(request).is_none()
}

async fn tell_position(
    position: usize,
    request: &AgentMessage,
    requester: &AgentId,
    ctx: &Context,
) -> Result<()> {
    let notice = AgentMessage::new(format!("The team is busy. You are number {position} in line."))
        .with_event_type(EventType::Notification)
        .with_structured_content(json!({ "position": position }))
        .answering(request);
    if is_human(requester) {
        return deliver(ctx, notice, requester).await;
    }
    // Published on its own topic, so that an agent with no handler for it skips it.
    ctx.publish(notice, (format!("{}:notice", requester.agent_type()), requester.key())).await
}

impl std::fmt::Debug for TeamActor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("TeamActor").field(&self.team).finish()
    }
}
