//! Carries a message's id through the plain agents that it reaches.
//!
//! Plain agents keep no journal, and may do something else when the message comes again. So what they
//! pass on gets an id from its content and its destination: the same message has the same id, and another
//! is no `Conflict`.

use std::sync::{Arc, Weak};

use ahash::HashMap;
use uuid::Uuid;

use crate::id::{AgentId, MessageId, TopicId, derive};
use crate::sync::Mutex;

/// After this many different messages, counting begins anew from another seed.
const MAX_COUNTED: usize = 1 << 16;

/// The nearest message with an id from which a message stems.
pub(crate) struct Cause {
    id: MessageId,
    /// An id is a key for one destination.
    to: (Option<TopicId>, Option<AgentId>),
    pub(crate) repeat: Repeat,
    sent: Mutex<Sent>,
}

/// When a message with the same id may come again.
#[derive(Clone)]
pub(crate) enum Repeat {
    /// Only after a restore. The id then keeps the keys of effects, and nothing is stored about it.
    AfterRestore,
    /// At any time, so the id is an idempotency key. This has the id of the message whose durable handler
    /// has sent it, for as long as that handler runs.
    Anytime(Weak<MessageId>),
}

#[derive(Default)]
struct Sent {
    seed: Option<Uuid>,
    counts: HashMap<Uuid, u64>,
}

impl Cause {
    pub(crate) fn new(
        id: &MessageId,
        topic: Option<&TopicId>,
        recipient: Option<&AgentId>,
        repeat: Repeat,
    ) -> Arc<Self> {
        let to = (topic.cloned(), recipient.filter(|_| topic.is_none()).cloned());
        Arc::new(Self { id: id.clone(), to, repeat, sent: Mutex::default() })
    }

    /// The id of the next message that has these parts.
    pub(crate) fn next_id(&self, parts: &[&[u8]]) -> MessageId {
        let message = derive(&Uuid::max(), parts);
        let Sent { seed, counts } = &mut *self.sent.lock();
        let seed = seed.get_or_insert_with(|| {
            let to = match &self.to {
                (Some(topic), _) => topic.as_str(),
                (_, recipient) => recipient.as_ref().map_or("", AgentId::as_str),
            };
            derive(&Uuid::max(), &[to.as_bytes(), self.id.as_str().as_bytes()])
        });
        if counts.len() == MAX_COUNTED {
            (*seed, *counts) = (derive(seed, &[b"more"]), HashMap::default());
        }
        let ordinal = *counts.entry(message).and_modify(|last| *last += 1).or_default();
        MessageId::of_uuid(derive(seed, &[message.as_bytes(), &ordinal.to_be_bytes()]))
    }
}
