//! Answers a message from a later handler.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use agentbus::{AgentId, CancellationToken, Context, Deferred, Result, StoredReplier};
use serde::{Deserialize, Serialize};

use super::address::{channel_topic, deliver};
use super::message::{AgentMessage, EventType, PENDING, WAS_PENDING};
use crate::chat::{Attachment, MAX_ATTACHED_BYTES};

pub(crate) type Reply = Deferred<Option<AgentMessage>>;

/// The way back to whoever has sent a question. This is part of agents' states, which can be cloned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Later {
    /// Without its text, data and attachments.
    pub(crate) question: AgentMessage,
    replier: Arc<Mutex<Option<StoredReplier<Option<AgentMessage>>>>>,
}

/// How many late answers an agent keeps.
const KEPT: usize = 8;

/// The last answers that were told after a notice, each with its requester. A repeat of such a question
/// gets the stored notice, and so has to ask for the answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LateAnswers(VecDeque<(Option<AgentId>, AgentMessage)>);

impl LateAnswers {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn keep(&mut self, question: &AgentMessage, answer: &AgentMessage) {
        self.0.truncate(KEPT - 1);
        self.0.push_front((question.requester(), answer.clone()));
        // They are part of a state, which has a limit.
        let mut room = MAX_ATTACHED_BYTES;
        for (_, AgentMessage { content, attachments, .. }) in &mut self.0 {
            for lost in Attachment::keep_newest(attachments, &mut room) {
                *content.get_or_insert_default() +=
                    &format!("\n{}", lost.mention(", which is no longer kept"));
            }
        }
    }

    pub(crate) fn recall(&self, question: &AgentMessage) -> AgentMessage {
        let (requester, id) = (question.requester(), Some(question.message_id.as_str()));
        let kept =
            self.0.iter().find(|(to, answer)| *to == requester && answer.in_reply_to() == id);
        kept.map_or_else(
            || AgentMessage::error("it has been answered before"),
            |(_, it)| it.clone(),
        )
    }
}

pub(crate) fn notice() -> AgentMessage {
    AgentMessage::new("The answer waits for a person's approval.")
        .with_event_type(EventType::Notification)
        .with_meta(PENDING, true)
}

pub(crate) fn withdrawn() -> AgentMessage {
    AgentMessage::error("the question has been withdrawn")
}

impl Later {
    /// Also gives what the question's handler must return.
    pub(crate) fn new(ctx: &Context, question: &AgentMessage) -> Result<(Self, Reply)> {
        let (replier, reply) = ctx.is_request().then(|| ctx.defer()).transpose()?.unzip();
        let question = AgentMessage {
            content: None,
            structured_content: None,
            attachments: Vec::new(),
            ..question.clone()
        };
        let later = Self { question, replier: Arc::new(Mutex::new(replier)) };
        Ok((later, reply.unwrap_or_else(|| Deferred::ready(None))))
    }

    fn take_replier(&self) -> Option<StoredReplier<Option<AgentMessage>>> {
        self.replier.lock().ok()?.take()
    }

    /// Says that the answer waits for a person, if the caller can suspend its own turn meanwhile.
    pub(crate) fn suspend(&self, ctx: &Context) -> Result<()> {
        let may_suspend = self.question.caller().is_some_and(|it| it.may_suspend);
        let Some(replier) = may_suspend.then(|| self.take_replier()).flatten() else {
            return Ok(());
        };
        replier.reply(ctx, Some(notice().answering(&self.question)))
    }

    /// Whether the message is about this question.
    pub(crate) fn is_meant_by(&self, message: &AgentMessage) -> bool {
        self.question.message_id == message.message_id
            && self.question.requester() == message.requester()
    }

    /// `answer` has been addressed.
    pub(crate) async fn answer(
        &self,
        ctx: &Context,
        answer: AgentMessage,
        late: &mut LateAnswers,
    ) -> Result<()> {
        if let Some(replier) = self.take_replier() {
            return replier.reply(ctx, Some(answer));
        }
        if let Some(caller) = self.question.caller() {
            late.keep(&self.question, &answer);
            let tell =
                ctx.tell(answer.with_meta(WAS_PENDING, true), caller.reply_to.unwrap_or(caller.id));
            return tell.unscoped().cancellation_token(CancellationToken::new()).await;
        }
        match (answer.channel.clone(), answer.destination.clone()) {
            (Some(channel), _) => {
                ctx.publish(answer, (channel_topic(&channel), ctx.id().key())).await
            }
            (None, Some(requester)) => deliver(ctx, answer, &requester).await,
            (None, None) => Ok(()),
        }
    }
}

impl PartialEq for Later {
    fn eq(&self, other: &Self) -> bool {
        self.question == other.question
    }
}
