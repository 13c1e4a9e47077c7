//! Passes messages between a team, its members and its requesters.

use agentbus::{AgentId, Context, Result};

use crate::agent::{AgentMessage, Caller, deliver, resolve};

/// Sends a team's answer the way that the request came.
pub(super) async fn relay(
    ctx: &Context,
    is_request: bool,
    answer: AgentMessage,
) -> Result<Option<AgentMessage>> {
    match answer.destination.clone() {
        Some(requester) if !is_request => deliver(ctx, answer, &requester).await.map(|()| None),
        _ => Ok(Some(answer)),
    }
}

/// A copy of `message` from the team to a member, on behalf of the team's `request`, with that member's id.
pub(super) async fn addressed(
    message: &AgentMessage,
    request: &AgentMessage,
    member: &str,
    caller: Option<Caller>,
    ctx: &Context,
) -> Result<(AgentMessage, AgentId)> {
    let to = resolve(member, ctx.id().key())?;
    Ok((message.clone().request(ctx, &to, request.conversation(), caller).await?, to))
}

/// A team that lets its member wait for a person, and is told the answer afterwards.
pub(super) fn patient(request: &AgentMessage, ctx: &Context) -> Caller {
    let is_tool = request.caller().is_some_and(|it| it.is_tool);
    Caller {
        id: ctx.id().clone(),
        is_tool,
        is_chat: false,
        overlapping: 1,
        may_suspend: true,
        reply_to: None,
    }
}
