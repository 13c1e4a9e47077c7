//! Tools that reach other agents.

use std::fmt::Display;
use std::sync::Arc;

use agentbus::Context;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::address::{ask, resolve, withdraw};
use super::message::{AgentMessage, Caller};
use crate::chat::{Attachment, MAX_ATTACHED_BYTES};
use crate::error::{Error, ErrorKind};
use crate::origin::conversation_of;
use crate::tool::{Attached, CallState, Callee, Tool, ToolContext, ToolError};

#[derive(Deserialize, JsonSchema)]
struct Say {
    /// What to say, with all that the other needs to know.
    message: String,
}

#[derive(Deserialize, JsonSchema)]
struct Ask {
    /// What to say, with all that the other needs to know.
    message: String,
    /// The images and files that it gets: `latest` (from the user's last message on), `all` so far, or `none`.
    #[serde(default)]
    attachments: Choice,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Choice {
    #[default]
    Latest,
    All,
    None,
}

impl Ask {
    fn into_message(self, attached: &Attached) -> AgentMessage {
        let mut attachments = match self.attachments {
            Choice::Latest => attached.of_turn().to_vec(),
            Choice::All => attached.all.clone(),
            Choice::None => Vec::new(),
        };
        let left_out = Attachment::keep_newest(&mut attachments, &mut { MAX_ATTACHED_BYTES });
        let notes =
            left_out.iter().map(|it| format!("\n{}", it.mention(", which there is no room for")));
        AgentMessage { attachments, ..AgentMessage::new(self.message + &String::from_iter(notes)) }
    }
}

fn is_fatal(error: &Error) -> bool {
    error.kind() == ErrorKind::Tool
}

/// The model must not take it that nothing was done, and ask for the same again.
fn unfinished(why: impl Display) -> ToolError {
    format!("{why}. What it was asked to do may or may not have taken effect.").into()
}

struct Address(String);

#[async_trait]
impl Callee for Address {
    fn address(&self) -> &str {
        &self.0
    }

    async fn withdraw(&self, id: &str, ctx: &Context) {
        if let Ok(to) = resolve(&self.0, ctx.id().key()) {
            withdraw(id, &to, &conversation_of(ctx), ctx).await;
        }
    }
}

/// What a tool makes of another agent's answer.
pub(super) fn result_of(answer: &AgentMessage) -> Result<Value, ToolError> {
    match answer.cause().filter(is_fatal) {
        Some(cause) => Err(ToolError::fatal(cause)),
        None if answer.is_error() => Err(unfinished(answer.text())),
        None if answer.attachments.is_empty() => Ok(answer.text().into()),
        None => Ok(json!({ "text": answer.text(), "attachments": answer.attachments })),
    }
}

impl<S> Tool<S> {
    /// A tool that asks an agent or a team, whose answer is its result. The address is as for an
    /// [`AgentContext`](crate::AgentContext). The other works within the caller's scope and budget, and a
    /// fatal error of its tools is fatal here too.
    ///
    /// The [turn's attachments](ToolContext::attachments) go with the question, unless the model chooses all of the
    /// conversation's, or none.
    ///
    /// A [`Conversational`](crate::Conversational) agent answers the calls of one turn each with a history of
    /// its own. They overlap unless it has a tool with state.
    pub fn agent(name: impl Into<String>, description: impl Into<String>, address: &str) -> Self {
        let shared = Arc::<str>::from(address);
        let run = async move |asked: Ask, tool: ToolContext<'_>| {
            let (ctx, CallState { may_suspend, overlapping, .. }) = (tool.handler()?, tool.state);
            let to = resolve(&shared, ctx.id().key()).map_err(ToolError::fatal)?;
            let (id, may_suspend, overlapping) = (ctx.id().clone(), *may_suspend, *overlapping);
            let caller = Some(Caller {
                id,
                is_tool: true,
                is_chat: false,
                overlapping,
                may_suspend,
                reply_to: None,
            });
            let question = asked
                .into_message(&tool.state.attached)
                .request(ctx, &to, &conversation_of(ctx), caller)
                .await?;
            match ask(question, ctx, |it| ctx.send(it, &to)).await {
                Ok(Some(answer)) if answer.is_pending() && may_suspend => {
                    Err(ToolError::pending(answer.in_reply_to().unwrap_or_default()))
                }
                Ok(Some(answer)) => result_of(&answer),
                Ok(None) => Err(format!("`{shared}` gave no answer").into()),
                Err(error) if Error::find(&error).is_some_and(is_fatal) => {
                    Err(ToolError::fatal(error))
                }
                Err(error) if ctx.is_durable() && error.is_transient() => Err(error.into()),
                Err(error) if error.may_have_run() => Err(unfinished(error)),
                Err(error) => Err(error.into()),
            }
        };
        Self::with_context(name, description, run).asking(Arc::new(Address(address.to_owned())))
    }

    /// A tool named `transfer_to_TARGET`, which ends the agent's turn in a
    /// [`GroupChat`](crate::GroupChat) and makes `target` speak next. A handoff to `human` ends the
    /// chat's run. The other calls of its turn run first, and what the model says beside it is passed on.
    pub fn handoff(target: &str, description: impl Into<String>) -> Self {
        let name =
            format!("transfer_to_{}", target.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let target = Arc::<str>::from(target);
        let hand_over = move |Say { message }| {
            std::future::ready(Ok(json!({ "handoff": *target, "content": message })))
        };
        Self::new(name, description, hand_over).ends_loop()
    }
}
