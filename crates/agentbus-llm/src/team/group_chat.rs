//! Agents that take turns in one shared conversation.

use std::collections::BTreeMap;
use std::sync::Arc;

use agentbus::{Agent, Behavior, Context, Deferred, Handles, Registration, Result, Runtime};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::chat_run::{Agenda, Order, Run};
use super::condition::Condition;
use super::minutes::{Minutes, Position, SuspendedRun};
use super::relay::relay;
use super::utterance::Utterance;
use crate::agent::{
    AgentMessage, EventType, FollowUp, Later, Reply, Resume, notice, team_type, withdrawn,
};
use crate::chat::MAX_ATTACHED_BYTES;
use crate::commit;
use crate::error::{Error, ErrorKind};
use crate::model::Model;
use crate::version::Version;

/// How many conversations one chat has beside that of its own key.
const MAX_OTHERS: usize = 10_000;

/// Agents that speak in turn about each request, at the address `team:NAME`. Its agent type is
/// `team.NAME`.
///
/// Each speaker is sent what it has not heard yet. One that [hands off](crate::Tool::handoff) picks
/// the next. The answer has the last thing said as its text, the attachments of all, and as its data `messages` and a
/// `stop_reason`: `condition`, `max_turns`, `handoff` or `answer`. The next request of the same
/// conversation carries on from there.
/// Each utterance is also emitted to the scope, whose timeout and budget end a run with an error.
/// A durable chat gives an [error answer](AgentMessage::cause) instead, and so commits what was said.
///
/// ```
/// # use agentbus::prelude::*;
/// # use agentbus_llm::{AgentMessage, Conversational, GroupChat, Model, Scripted};
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let runtime = Runtime::single_threaded();
/// # let model = Model::new(Scripted::new().say("Roses are red.").say(r#"{"approved": true}"#));
/// #[derive(schemars::JsonSchema)]
/// struct Verdict {
///     approved: bool,
/// }
///
/// Conversational::new("poet", "Write verse.", model.clone()).register(&runtime).await?;
/// Conversational::new("critic", "Judge the verse.", model).output::<Verdict>().register(&runtime).await?;
/// GroupChat::new("verse", ["poet", "critic"]).until_field("approved", true).register(&runtime).await?;
/// runtime.start().await?;
///
/// let answer = runtime.send(AgentMessage::new("A poem, please."), "team.verse/1").await?;
/// assert_eq!(answer.unwrap().structured_content.unwrap()["stop_reason"], "condition");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct GroupChat {
    pub(super) name: String,
    pub(super) agenda: Agenda,
}

impl GroupChat {
    /// A chat in which these addresses speak round-robin, for 20 turns.
    pub fn new(
        name: impl Into<String>,
        participants: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let participants = participants.into_iter().map(Into::into).collect();
        let agenda = Agenda {
            participants,
            order: Order::RoundRobin,
            max_turns: 20,
            conditions: Vec::new(),
        };
        Self { name: name.into(), agenda }
    }

    /// Has a model choose each speaker, by the participants' descriptions and the last 20
    /// utterances. If it names no participant in three tries, the next in order speaks.
    pub fn select_with(mut self, model: Model) -> Self {
        self.agenda.order = Order::Selected(model);
        self
    }

    /// Lets the first participant have each request until it hands off, and so on. What one says without
    /// handing off is the answer.
    pub fn handoffs_only(mut self) -> Self {
        self.agenda.order = Order::HandoffsOnly;
        self
    }

    /// Ends a run after this many turns, but at least one.
    pub fn max_turns(mut self, turns: usize) -> Self {
        self.agenda.max_turns = turns.max(1);
        self
    }

    /// Also ends a run when a participant's [output](crate::Conversational::output) has this field and value.
    pub fn until_field(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.until_said(Condition::field(name, value))
    }

    /// Also ends a run when a participant says something that contains this text, whatever else it says.
    /// For a verdict, use [`until_field`](Self::until_field).
    pub fn until_mention(self, text: impl Into<String>) -> Self {
        self.until_said(Condition::mentions(text))
    }

    fn until_said(self, condition: Condition) -> Self {
        self.until(move |said| said.last().is_some_and(|last| condition.holds(last)))
    }

    /// Also ends a run when this holds of what the participants have said in it.
    pub fn until(
        mut self,
        condition: impl Fn(&[Utterance]) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.agenda.conditions.push(Arc::new(condition));
        self
    }

    /// Registers the chat. Its participants are registered on their own.
    pub fn register(self, runtime: &Runtime) -> Registration<'_, GroupChatActor> {
        let (name, chat) = (team_type(&self.name), Arc::new(self));
        runtime.register_fallible(name, move |_| match chat.agenda.participants.is_empty() {
            true => Err("a group chat needs a participant"),
            false => Ok(GroupChatActor { chat: chat.clone(), state: State::default() }),
        })
    }
}

/// The runtime's agent for a [`GroupChat`] or a [`Graph`](crate::Graph).
pub struct GroupChatActor {
    chat: Arc<GroupChat>,
    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    version: Version<2>,
    /// Those of the conversation that has the chat's own key.
    #[serde(flatten)]
    own: Minutes,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    others: BTreeMap<String, Minutes>,
}

impl State {
    fn minutes(&mut self, conversation: &str, ctx: &Context) -> Result<&mut Minutes, Error> {
        let own = (ctx.id().key(), &mut self.own);
        let all = self.others.iter_mut().map(|(key, it)| (key.as_str(), it)).chain([own]);
        // The other conversations share as much room as this one has, or they would fill a durable state.
        let mut room = MAX_ATTACHED_BYTES;
        all.filter(|(key, _)| *key != conversation)
            .for_each(|(_, it)| it.limit_attachments(&mut room));
        if conversation == ctx.id().key() {
            return Ok(&mut self.own);
        }
        if self.others.len() >= MAX_OTHERS && !self.others.contains_key(conversation) {
            let text = format!(
                "`{}` has {MAX_OTHERS} conversations; give each a key of its own",
                ctx.id()
            );
            return Err(Error::new(ErrorKind::Full, text));
        }
        Ok(self.others.entry(conversation.to_owned()).or_default())
    }

    /// The minutes that have a run which waits for the answer to this question, and its place there.
    fn find_suspended(&mut self, id: &str) -> Option<(&mut Minutes, usize)> {
        let mut all = self.others.values_mut().chain([&mut self.own]);
        all.find_map(|minutes| {
            minutes.suspended.iter().position(|it| it.position.waits_for(id)).map(|n| (minutes, n))
        })
    }
}

impl Agent for GroupChatActor {
    fn define(behavior: &mut Behavior<Self>) {
        behavior.state(|actor| &mut actor.state).handle(Self::receive);
        behavior.handle(Self::resume);
    }
}

impl Handles<AgentMessage> for GroupChatActor {}

impl GroupChatActor {
    async fn receive(&mut self, request: AgentMessage, ctx: &Context) -> Result<Reply> {
        let request = request.received(ctx)?;
        if let Some(id) = request.settles()
            && let Some((minutes, n)) = self.state.find_suspended(id)
        {
            let SuspendedRun { position, continuation, .. } = &mut minutes.suspended[n];
            let waiting = position.waiting.iter_mut().filter(|it| it.id == id);
            waiting.for_each(|it| it.answer = Some(request.clone()));
            continuation.resume(ctx, Resume(id.to_owned())).await?;
            return Ok(Deferred::ready(None));
        }
        if request.event_type != EventType::Message || request.in_reply_to().is_some() {
            return Ok(Deferred::ready(None));
        }
        let (agenda, minutes) =
            (&self.chat.agenda, self.state.minutes(request.conversation(), ctx)?);
        if let Some(purpose) = request.follow_up() {
            let answer = follow_up(agenda, minutes, &request, purpose, ctx).await?;
            return Ok(Deferred::ready(Some(answer.answering(&request))));
        }
        let mut run =
            Run { agenda, minutes, request: &request, position: Position::default(), ctx };
        let answer = match run.begin().await {
            Ok(Some(answer)) => answer,
            Ok(None) => {
                let (later, reply) = Later::new(ctx, &request)?;
                return suspend(run, later).map(|()| reply);
            }
            Err(error) => {
                let can_fail = ctx.is_request() || ctx.is_cancelled();
                if can_fail
                    && !commit::would_be_lost(ctx, &error)
                    && !request.must_answer_with(&error)
                {
                    return Err(error);
                }
                AgentMessage::failure(&error)
            }
        };
        let sent = relay(ctx, ctx.is_request(), answer.answering(&request)).await;
        commit::after_answer(ctx, sent).await.map(Deferred::ready)
    }

    async fn resume(&mut self, Resume(id): Resume, ctx: &Context) -> Result<()> {
        let Some((minutes, n)) = self.state.find_suspended(&id) else { return Ok(()) };
        let SuspendedRun { position, later, .. } = minutes.suspended.remove(n);
        let mut run =
            Run { agenda: &self.chat.agenda, minutes, request: &later.question, position, ctx };
        let answer = match run.resume().await {
            Ok(Some(answer)) => answer,
            Ok(None) => return suspend(run, later.clone()),
            Err(error) if ctx.is_durable() && error.is_transient() => return Err(error),
            Err(error) => AgentMessage::failure(&error),
        };
        let sent =
            later.answer(ctx, answer.answering(&later.question), &mut run.minutes.late).await;
        commit::after_answer(ctx, sent.map(|()| None::<()>)).await.map(drop)
    }
}

/// Answers one who asks about a request whose answer was pending.
async fn follow_up(
    agenda: &Agenda,
    minutes: &mut Minutes,
    message: &AgentMessage,
    purpose: FollowUp,
    ctx: &Context,
) -> Result<AgentMessage> {
    Ok(match minutes.suspended.iter().position(|it| it.later.is_meant_by(message)) {
        Some(n) if purpose == FollowUp::Withdraw => {
            let position = minutes.suspended.remove(n).position;
            Run { agenda, minutes, request: message, position, ctx }.abandon().await?;
            withdrawn()
        }
        Some(_) => notice(),
        None => minutes.late.recall(message),
    })
}

fn suspend(Run { minutes, position, ctx, .. }: Run, later: Later) -> Result<()> {
    later.suspend(ctx)?;
    // The answer goes to the last of those who have sent the same request.
    minutes
        .suspended
        .retain(|other| !position.waiting.iter().any(|it| other.position.waits_for(&it.id)));
    minutes.suspended.push(SuspendedRun { position, later, continuation: ctx.continuation() });
    Ok(())
}

impl std::fmt::Debug for GroupChat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GroupChat").field(&self.name).field(&self.agenda.participants).finish()
    }
}

impl std::fmt::Debug for GroupChatActor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GroupChatActor").field(&self.chat).finish()
    }
}
