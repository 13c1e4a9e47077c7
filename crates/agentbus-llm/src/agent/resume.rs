//! Suspends a conversational agent's turn, and goes on with it when its calls are settled.

use agentbus::{AgentId, Context, Result};

use super::context::AgentContext;
use super::conversation::Conversation;
use super::later::{Later, notice, withdrawn};
use super::message::{AgentMessage, FollowUp};
use super::suspended::{Resume, Settlement, Suspended, Waiting};
use super::tools::result_of;
use super::turn::{Next, Suspension, Turns, final_answer};
use crate::chat::{ChatMessage, Role, ToolCall};
use crate::commit;
use crate::error::Error;
use crate::history::ChatHistory;
use crate::tool::{
    Attached, Calls, ChatEvent, Decision, Observation, PENDING, Pending, Progress, Tool,
};

/// Gives the answer of a turn whose handler cannot return it, or suspends the turn. A failure is an error
/// answer, as the handler must keep what else it has done.
pub(super) async fn conclude<S>(
    state: &mut Conversation<S>,
    later: Later,
    next: Result<Next>,
    cx: AgentContext<'_>,
) -> Result<()> {
    let ctx = cx.handler();
    let answer = match next {
        Ok(Next::Suspend(suspension)) => {
            let Suspension { requester, pending, messages: own, is_apart } = *suspension;
            let mut messages = ChatHistory::default();
            messages.extend(own);
            later.suspend(ctx)?;
            let ids = Vec::from_iter(pending.iter().map(|it| it.id.clone()));
            let calls = pending.into_iter().map(|pending| Waiting { pending, settlement: None });
            let (calls, continuation) = (calls.collect(), ctx.continuation());
            state.suspended.push(Suspended {
                requester,
                calls,
                messages,
                is_apart,
                later,
                continuation,
            });
            for id in ids {
                if let Some(settlement) = state.unclaimed.take(&id) {
                    settle(state, &id, settlement, ctx).await?;
                }
            }
            return Ok(());
        }
        Ok(Next::Answer(answer)) => *answer,
        Err(error) if ctx.is_durable() && error.is_transient() => return Err(error),
        Err(error) => AgentMessage::failure(&error),
    };
    answer.trace_failure();
    state.pay_for(&answer);
    let sent = cx.answer_later(&later, answer, &mut state.late).await;
    commit::after_answer(ctx, sent.map(|()| None::<()>)).await.map(drop)
}

/// Notes what has settled a call, and has its turn go on as part of the message that began it.
pub(super) async fn settle<S>(
    state: &mut Conversation<S>,
    id: &str,
    settlement: Settlement,
    ctx: &Context,
) -> Result<()> {
    let Some((turn, n)) = state.find_waiting(id) else {
        if ctx.is_durable() {
            state.unclaimed.keep(id, settlement);
        }
        return Ok(());
    };
    let Suspended { calls, continuation, .. } = &mut state.suspended[turn];
    calls[n].settlement = Some(settlement);
    match continuation.resume(ctx, Resume(id.to_owned())).await {
        // The call must not run as somebody else's.
        Err(error) if error.kind() == agentbus::ErrorKind::Codec => {
            calls[n].settlement = Some(Settlement::Decision(Decision::refuse(error.to_string())));
            ctx.tell(Resume(id.to_owned()), ctx.id()).await
        }
        resumed => resumed,
    }
}

pub(super) async fn resume<S: Send>(
    turns: &Turns<S>,
    state: &mut Conversation<S>,
    id: &str,
    cx: AgentContext<'_>,
) -> Result<()> {
    let (ctx, Some((index, n))) = (cx.handler(), state.find_waiting(id)) else { return Ok(()) };
    let Waiting { pending, settlement: Some(settlement) } = state.suspended[index].calls[n].clone()
    else {
        return Ok(());
    };
    let (tools, progress) = (turns.tools(ctx).await, Progress::default());
    *progress.attached.lock() = attached_at(state, &state.suspended[index], &pending.call);
    let calls = turns.tool_loop.calls(&tools, &progress, Some(ctx));
    let made = match &settlement {
        Settlement::Decision(decision) => {
            calls.make_decided(&pending, decision, &mut state.own).await
        }
        Settlement::Answer(answer) => observe(&pending, answer).map(Some),
    };
    let (observation, failure) = match made.map_err(agentbus::Error::from) {
        Ok(Some(observation)) => (observation, None),
        Ok(None) => {
            let again = progress.take_pending().into_iter().map(|it| Pending {
                edited: Some(it.call.clone()),
                call: pending.call.clone(),
                ..it
            });
            let again = again.map(|pending| Waiting { pending, settlement: None });
            state.suspended[index].calls.splice(n..=n, again);
            return Ok(());
        }
        Err(error) if ctx.is_durable() && error.is_transient() => return Err(error),
        // The scope has ended just now, and that takes no approval back.
        Err(error) if !progress.has_run_tool() && commit::is_called_off(ctx, &error).await => {
            return settle(state, id, settlement, ctx).await;
        }
        Err(error) => {
            (failed(&pending, format!("it may or may not have taken effect: {error}")), Some(error))
        }
    };
    let (mut suspended, call) = (state.suspended.remove(index), &pending.call);
    suspended.calls.remove(n);
    let requester = suspended.requester.clone();
    let result = calls.show(call, &observation);
    suspended.messages.replace_result(call, PENDING, result.clone());
    let is_newest = put_result(turns, state, requester.as_ref(), call, result, ctx).await;
    // It fails only if the reader has gone.
    let _ =
        calls.emit(|agent| ChatEvent::ToolResult { agent, observation: observation.clone() }).await;

    if let Some(error) = failure {
        withdraw_rest(turns, state, &suspended, &calls, ctx).await;
        return conclude(state, suspended.later, Err(error), cx).await;
    }
    if !suspended.calls.is_empty() {
        state.suspended.insert(index, suspended);
        return Ok(());
    }
    let is_final = tools.get(call.name()).is_some_and(Tool::is_final) && observation.result.is_ok();
    let next = match &requester {
        Some(requester) if !is_final => {
            if !is_newest {
                let note = format!(
                    "(Your pending call of `{}` has its result now. Go on from that.)",
                    call.name()
                );
                turns.remember(state, requester, vec![ChatMessage::user(note)], ctx).await;
            }
            let (question, own) = (&suspended.later.question, suspended.messages.messages());
            let all = state.history_mut(requester);
            let is_whole =
                own.iter().all(|it| it.role() == Role::Tool || all.messages().contains(it));
            let history = if is_whole && !suspended.is_apart {
                all.clone()
            } else {
                suspended.messages.clone()
            };
            let mut turn = turns.turn(state, question, history);
            turn.turns_used = pending.turn;
            let ended = turns.run(turn, &tools, Some(&mut state.own), ctx).await;
            let mut next = turns.record(state, question, false, ended, ctx).await;
            if let Ok(Next::Suspend(again)) = &mut next {
                again.messages.splice(..0, own.iter().cloned());
                again.is_apart = suspended.is_apart;
            }
            next
        }
        _ => {
            let history = requester.as_ref().and_then(|it| state.history(it));
            Ok(Next::answer(final_answer(observation, history.map_or(&[], |it| it.messages()))))
        }
    };
    conclude(state, suspended.later, next, cx).await
}

/// What there was when the call was made. One that has come since is no part of what a person has approved.
fn attached_at<S>(state: &Conversation<S>, turn: &Suspended, call: &ToolCall) -> Attached {
    let place = |it: &[ChatMessage]| it.iter().rposition(|it| it.tool_calls().contains(call));
    let history =
        turn.requester.as_ref().filter(|_| !turn.is_apart).and_then(|it| state.history(it));
    let (history, own) = (history.map_or(&[][..], ChatHistory::messages), turn.messages.messages());
    Attached::of(&history[..place(history).unwrap_or(0)], &own[..place(own).unwrap_or(own.len())])
}

/// Answers one who asks about a question whose answer was pending.
pub(super) async fn follow_up<S: Send>(
    turns: &Turns<S>,
    state: &mut Conversation<S>,
    (message, purpose): (&AgentMessage, FollowUp),
    ctx: &Context,
) -> AgentMessage {
    match state.suspended.iter().position(|it| it.later.is_meant_by(message)) {
        Some(n) if purpose == FollowUp::Withdraw => {
            let (suspended, tools, progress) =
                (state.suspended.remove(n), turns.tools.read().clone(), Progress::default());
            withdraw_rest(
                turns,
                state,
                &suspended,
                &turns.tool_loop.calls(&tools, &progress, Some(ctx)),
                ctx,
            )
            .await;
            withdrawn()
        }
        Some(_) => notice(),
        None => state.late.recall(message),
    }
}

fn observe(
    Pending { turn, call, .. }: &Pending,
    answer: &AgentMessage,
) -> Result<Observation, Error> {
    let result = match result_of(answer) {
        Ok(value) => Ok(value),
        Err(error) => Err(error.recover(call.name())?),
    };
    Ok(Observation::new(*turn, call.clone(), result))
}

fn failed(Pending { turn, call, .. }: &Pending, why: String) -> Observation {
    Observation::new(*turn, call.clone(), Err(why))
}

/// Returns whether the history now ends with the results of the call's turn.
async fn put_result<S: Send>(
    turns: &Turns<S>,
    state: &mut Conversation<S>,
    requester: Option<&AgentId>,
    call: &ToolCall,
    result: ChatMessage,
    ctx: &Context,
) -> bool {
    let Some(requester) = requester else { return false };
    if let Some(is_newest) =
        state.history_mut(requester).replace_result(call, PENDING, result.clone())
    {
        return is_newest;
    }
    let note =
        ChatMessage::user("(An earlier call of yours has been pending, and has its result now.)");
    let again = vec![note, ChatMessage::assistant("").with_tool_call(call.clone()), result];
    turns.remember(state, requester, again, ctx).await;
    true
}

/// After a failure, no further tool of the turn may begin.
async fn withdraw_rest<S: Send>(
    turns: &Turns<S>,
    state: &mut Conversation<S>,
    suspended: &Suspended,
    calls: &Calls<'_, S>,
    ctx: &Context,
) {
    for Waiting { pending, .. } in &suspended.calls {
        calls.withdraw_call(pending).await;
        let result = calls.withdrawn(pending);
        put_result(turns, state, suspended.requester.as_ref(), &pending.call, result, ctx).await;
    }
}
