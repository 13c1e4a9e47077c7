//! Carries a message's id through the plain agents that it reaches.
//!
//! Plain agents keep no journal, and may do something else when the message comes again. So what they
//! pass on gets an id from its content and its destination: the same message has the same id, and another
//! is no `Conflict`.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use ahash::HashMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::id::{AgentId, MessageId, TopicId, derive};
use crate::sync::Mutex;

/// After this many different messages, counting begins anew from another seed.
const MAX_COUNTED: usize = 1 << 16;

/// The nearest message with an id from which a message stems.
pub(crate) struct Cause {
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

enum Sent {
    /// Its id, and its destination, for which alone the id is a key. Most causes never need a seed.
    Nothing(MessageId, Option<TopicId>, Option<AgentId>),
    /// The seed, and how often each message has been sent.
    Counted(Uuid, HashMap<Uuid, u64>),
}

/// A cause in a snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedCause {
    is_key: bool,
    seed: Uuid,
    counts: BTreeMap<Uuid, u64>,
}

impl Sent {
    fn with_counts<T>(&mut self, edit: impl FnOnce(&mut Uuid, &mut HashMap<Uuid, u64>) -> T) -> T {
        match self {
            Self::Counted(seed, counts) => edit(seed, counts),
            Self::Nothing(id, topic, recipient) => {
                let to =
                    topic.as_ref().map(TopicId::as_str).or(recipient.as_ref().map(AgentId::as_str));
                let seed =
                    derive(&Uuid::max(), &[to.unwrap_or(""), id.as_str()].map(str::as_bytes));
                *self = Self::Counted(seed, HashMap::default());
                self.with_counts(edit)
            }
        }
    }
}

impl Cause {
    pub(crate) fn new(
        id: &MessageId,
        topic: Option<&TopicId>,
        recipient: Option<&AgentId>,
        repeat: Repeat,
    ) -> Arc<Self> {
        let sent = Sent::Nothing(id.clone(), topic.cloned(), recipient.cloned());
        Arc::new(Self { repeat, sent: Mutex::new(sent) })
    }

    /// The id of the next message that has these parts.
    pub(crate) fn next_id(&self, parts: &[&[u8]]) -> Uuid {
        let message = derive(&Uuid::max(), parts);
        self.sent.lock().with_counts(|seed, counts| {
            if counts.len() == MAX_COUNTED {
                (*seed, *counts) = (derive(seed, &[b"more"]), HashMap::default());
            }
            let ordinal = *counts.entry(message).and_modify(|last| *last += 1).or_default();
            derive(seed, &[message.as_bytes(), &ordinal.to_be_bytes()])
        })
    }

    pub(crate) fn save(&self) -> SavedCause {
        let is_key = matches!(self.repeat, Repeat::Anytime(_));
        self.sent.lock().with_counts(|&mut seed, counts| SavedCause {
            is_key,
            seed,
            counts: counts.iter().map(|(&id, &count)| (id, count)).collect(),
        })
    }

    pub(crate) fn load(SavedCause { is_key, seed, counts }: SavedCause) -> Arc<Self> {
        let repeat = if is_key { Repeat::Anytime(Weak::new()) } else { Repeat::AfterRestore };
        Arc::new(Self {
            repeat,
            sent: Mutex::new(Sent::Counted(seed, counts.into_iter().collect())),
        })
    }
}
