//! What is known about a message apart from its contents.

use crate::id::{AgentId, LazyId, MessageId, TopicId};

/// Who sent a message, and where it is going.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub(crate) id: LazyId,
    pub(crate) sender: Option<AgentId>,
    pub(crate) recipient: Option<AgentId>,
    pub(crate) topic: Option<TopicId>,
    pub(crate) is_request: bool,
}

impl Delivery {
    /// The message's id. For a reply, it is the request's.
    pub fn message_id(&self) -> &MessageId {
        self.id.get()
    }

    /// The sending agent, or `None` for a message from outside.
    pub fn sender(&self) -> Option<&AgentId> {
        self.sender.as_ref()
    }

    /// The receiving agent. It is `None` for a publish that has not been routed yet, and for a
    /// reply to an outside caller.
    pub fn recipient(&self) -> Option<&AgentId> {
        self.recipient.as_ref()
    }

    /// The topic, if the message was published.
    pub fn topic(&self) -> Option<&TopicId> {
        self.topic.as_ref()
    }

    /// Whether the sender waits for a reply.
    pub fn is_request(&self) -> bool {
        self.is_request
    }
}
