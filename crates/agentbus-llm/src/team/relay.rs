//! Passes messages between a team, its members and its requesters.

use agentbus::{AgentId, Context, Request, Result};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::agent::{AgentMessage, Caller, deliver, resolve};
use crate::tool::ChatEvent;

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

/// Asks a team's members on behalf of its `request`.
#[derive(Clone, Copy)]
pub(super) struct Members<'a> {
    pub(super) request: &'a AgentMessage,
    /// The id under which a durable team keeps the request.
    pub(super) stored_as: Option<&'a str>,
    pub(super) ctx: &'a Context,
}

impl<'a> Members<'a> {
    /// A copy of `message` from the team to a member, with that member's id. The scope is told who is asked.
    pub(super) async fn address(
        self,
        message: AgentMessage,
        member: &str,
        caller: Option<Caller>,
    ) -> Result<(AgentMessage, AgentId)> {
        let to = resolve(member, self.ctx.id().key())?;
        let asked = ChatEvent::Asked { team: self.ctx.id().clone(), agent: to.clone() };
        // It fails only if the reader has gone.
        let _ = self.ctx.emit(asked).await;
        Ok((message.request(self.ctx, &to, self.request.conversation(), caller).await?, to))
    }

    /// For a stored request, the message has the same id after a restart, so that a durable member knows it.
    pub(super) fn send(self, message: AgentMessage, to: &'a AgentId) -> Request<'a, AgentMessage> {
        let id = self.stored_as.map(|stored_as| {
            derived_id(&json!([self.ctx.id(), stored_as, to, message.message_id, message.meta]))
        });
        id.into_iter().fold(self.ctx.send(message, to), Request::message_id)
    }
}

pub(super) fn derived_id(parts: &Value) -> String {
    Uuid::new_v5(&Uuid::nil(), parts.to_string().as_bytes()).to_string()
}

/// Who is to be told an answer that has been pending, if the team need not wait for that itself.
pub(super) fn patient_requester(request: &AgentMessage) -> Option<AgentId> {
    request.caller().filter(|it| it.may_suspend).map(|it| it.reply_to.unwrap_or(it.id))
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
