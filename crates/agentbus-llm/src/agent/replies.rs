//! Tries a conversational agent's reply functions, for one question or for several that overlap.

use std::time::Duration;

use agentbus::{AgentId, CancellationToken, Context, Result};
use futures_util::future::{BoxFuture, join_all};

use super::context::AgentContext;
use super::conversation::Conversation;
use super::direct::requested_call;
use super::later::Later;
use super::message::AgentMessage;
use super::resume::conclude;
use super::suspended::{Gathered, StopGathering};
use super::turn::{Next, Suspension, Turns, answer_or_fail, final_answer};
use crate::chat::ChatMessage;
use crate::commit;
use crate::error::ErrorKind;
use crate::history::ChatHistory;
use crate::tool::{Attached, CallState, Progress, Tool};

/// How long questions wait for the others of their turn, which may have been refused on the way.
const GATHERING: Duration = Duration::from_millis(100);

pub(super) type Answer = Result<Option<AgentMessage>>;
type ReplyFn<S> = dyn for<'a> Fn(&'a mut Conversation<S>, &'a AgentMessage, AgentContext<'a>) -> BoxFuture<'a, Answer>
    + Send
    + Sync;

pub(super) enum Reply<S> {
    Direct,
    Model,
    Custom(Box<ReplyFn<S>>),
}

pub(super) struct Replies<S> {
    pub(super) functions: Vec<(String, Reply<S>)>,
    pub(super) direct_calls: Vec<String>,
    pub(super) turns: Turns<S>,
}

/// What comes of the functions before the model.
enum Early {
    Next(Next),
    Model(AgentId),
    Silence,
}

impl<S: Send> Replies<S> {
    pub(super) async fn answer(
        &self,
        state: &mut Conversation<S>,
        question: &AgentMessage,
        cx: AgentContext<'_>,
    ) -> Answer {
        let (turns, ctx) = (&self.turns, cx.handler());
        let overlapping = question.caller().map_or(1, |it| it.overlapping);
        if let Some(requester) = question.requester().filter(|_| overlapping > 1) {
            return self.gather(state, question, requester, overlapping, cx).await.map(|()| None);
        }
        let next = match self.before_model(state, question, cx).await? {
            Early::Silence => return Ok(None),
            Early::Next(next) => next,
            Early::Model(requester) => {
                let history =
                    turns.asking(state.history(&requester).cloned().unwrap_or_default(), question);
                let (turn, tools) = (turns.turn(state, question, history), turns.tools(ctx).await);
                let ended = turns.run(turn, &tools, Some(&mut state.own), ctx).await;
                turns.record(state, question, true, ended, ctx).await?
            }
        };
        match next {
            Next::Answer(answer) => {
                state.pay_for(&answer);
                Ok(Some(*answer))
            }
            next => conclude(state, cx.put_off(question)?, Ok(next), cx).await.map(|()| None),
        }
    }

    async fn before_model(
        &self,
        state: &mut Conversation<S>,
        question: &AgentMessage,
        cx: AgentContext<'_>,
    ) -> Result<Early> {
        for (_, function) in &self.functions {
            let next = match function {
                Reply::Direct => self.direct(&mut state.own, question, cx.handler()).await?,
                Reply::Custom(function) => function(state, question, cx).await?.map(Next::answer),
                Reply::Model => {
                    let requester = question.requester().unwrap_or_else(|| cx.id().clone());
                    self.turns.admit(state, &requester, cx.handler()).await?;
                    return Ok(Early::Model(requester));
                }
            };
            if let Some(next) = next {
                return Ok(Early::Next(next));
            }
        }
        Ok(Early::Silence)
    }

    async fn direct(
        &self,
        own: &mut S,
        question: &AgentMessage,
        ctx: &Context,
    ) -> Result<Option<Next>> {
        if self.direct_calls.is_empty() {
            return Ok(None);
        }
        let Some(call) = requested_call(question) else { return Ok(None) };
        let is_allowed =
            |tool: &Tool<S>| self.direct_calls.iter().any(|it| it == tool.spec().name());
        let mut tools = self.turns.tools(ctx).await;
        if tools.get(call.name()).is_some_and(|tool| !is_allowed(tool)) {
            return Ok(None);
        }
        // The answer to an unknown name lists the tools, and the sender may see only these.
        tools.retain(is_allowed);
        let progress = Progress::default();
        *progress.attached.lock() = Attached::of(&[], &[question.to_chat()]);
        let calls = self.turns.tool_loop.calls(&tools, &progress, Some(ctx));
        Ok(Some(match calls.make(1, &call, Some(own), "direct", CallState::suspendable()).await {
            Ok(None) => Next::Suspend(Box::new(Suspension {
                pending: progress.take_pending(),
                messages: Vec::from_iter(Some(question.to_chat()).filter(ChatMessage::has_media)),
                ..Suspension::default()
            })),
            Ok(Some(observation)) => Next::answer(final_answer(observation, &[])),
            Err(error) if error.kind() == ErrorKind::Tool => {
                Next::answer(AgentMessage::failure(&error.into()))
            }
            Err(error) => Next::answer(answer_or_fail(error.into(), question, &progress, ctx)?),
        }))
    }

    /// An agent handles one message at a time, so the last of the questions has it answer all.
    async fn gather(
        &self,
        state: &mut Conversation<S>,
        question: &AgentMessage,
        requester: AgentId,
        expected: usize,
        cx: AgentContext<'_>,
    ) -> Result<()> {
        let (ctx, entry) = (cx.handler(), (question.clone(), cx.put_off(question)?));
        let Some(gathered) = state.gathered.iter_mut().find(|it| it.requester == requester) else {
            let timer = ctx.tell(StopGathering(requester.clone()), ctx.id()).unscoped();
            let timer = timer.cancellation_token(CancellationToken::new()).after(GATHERING).await?;
            let continuation = ctx.continuation();
            state.gathered.push(Gathered {
                requester,
                questions: vec![entry],
                timer,
                continuation,
            });
            return Ok(());
        };
        gathered.questions.push(entry);
        match gathered.questions.len() < expected {
            true => Ok(()),
            false => self.answer_gathered(state, &requester, cx).await,
        }
    }

    /// Each question has a history of its own while it is answered, which then joins the requester's.
    pub(super) async fn answer_gathered(
        &self,
        state: &mut Conversation<S>,
        requester: &AgentId,
        cx: AgentContext<'_>,
    ) -> Result<()> {
        let (turns, ctx) = (&self.turns, cx.handler());
        let gathered = state.gathered.extract_if(.., |it| it.requester == *requester).next();
        let Some(Gathered { questions, timer, continuation, .. }) = gathered else { return Ok(()) };
        ctx.cancel_timer(timer).await?;
        if continuation.is_cancelled() {
            for (_, later) in questions {
                let answer = AgentMessage::error("it was cancelled before it began");
                conclude(state, later, Ok(Next::answer(answer)), cx).await?;
            }
            return Ok(());
        }
        let mut for_model: Vec<(AgentMessage, Later)> = Vec::new();
        for (question, later) in questions {
            let next = match self.before_model(state, &question, cx).await {
                Ok(Early::Model(_)) => {
                    for_model.push((question, later));
                    continue;
                }
                Ok(Early::Next(next)) => Ok(next),
                Ok(Early::Silence) => Ok(Next::answer(AgentMessage::error("it gave no answer"))),
                // What the function has half done must be rolled back.
                Err(error) if commit::would_be_lost(ctx, &error) && ctx.is_cancelled() => {
                    return Err(error);
                }
                Err(error) => Err(error),
            };
            conclude(state, later, next, cx).await?;
        }
        let (tools, mut prepared) = (turns.tools(ctx).await, Vec::new());
        for (n, (question, _)) in for_model.iter().enumerate() {
            let turn = turns.turn(state, question, turns.asking(ChatHistory::default(), question));
            prepared.push_mut(turn).prefix = format!("question {n}:");
        }
        let mut ended = Vec::new();
        if tools.iter().any(Tool::needs_state) {
            for turn in prepared {
                ended.push(turns.run(turn, &tools, Some(&mut state.own), ctx).await);
            }
        } else {
            let running =
                Vec::from_iter(prepared.into_iter().map(|turn| turns.run(turn, &tools, None, ctx)));
            ended = join_all(running).await;
        }
        for ((question, later), ended) in for_model.into_iter().zip(ended) {
            let mut next = turns.record(state, &question, true, ended, ctx).await;
            if let Ok(Next::Suspend(suspension)) = &mut next {
                suspension.is_apart = true;
            }
            conclude(state, later, next, cx).await?;
        }
        Ok(())
    }
}
