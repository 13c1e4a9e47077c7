//! Messages that were accepted and then not handled.

use crate::delivery::Delivery;
use crate::error::Error;
use crate::payload::{Payload, TypeInfo};

/// A message that was not handled, or whose failure had no caller to go to. Like the
/// [`Payload`] in it, it is `Send` but not `Sync`.
pub struct DeadLetter {
    pub(crate) delivery: Delivery,
    pub(crate) message_type: &'static TypeInfo,
    pub(crate) reason: Error,
    pub(crate) payload: Option<Payload>,
}

impl DeadLetter {
    /// Why. [`Error::may_have_run`] tells whether a handler had begun.
    pub fn reason(&self) -> &Error {
        &self.reason
    }

    /// The message's id, sender, recipient and topic.
    pub fn delivery(&self) -> &Delivery {
        &self.delivery
    }

    /// The Rust name of the message's type.
    pub fn type_name(&self) -> &'static str {
        self.message_type.name()
    }

    /// The message itself, unless a handler or hook took it, or no
    /// [`DeadLetters`](crate::DeadLetters) stream existed to keep it for.
    pub fn into_payload(self) -> Option<Payload> {
        self.payload
    }
}

impl std::fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DeadLetter")
            .field("type_name", &self.type_name())
            .field("delivery", &self.delivery)
            .field("reason", &self.reason)
            .finish()
    }
}
