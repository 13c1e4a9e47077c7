//! What `send`, `tell` and `publish` share.

use crate::cold::ColdOption;
use crate::context::{Options, Origin};
use crate::error::Result;
use crate::message::Message;
use crate::router::Router;
use crate::wire::Coder;

/// A message that has not been sent yet, and who sends it.
pub(super) struct Draft<'a, M> {
    pub(super) origin: Origin<'a>,
    /// Taken at the first poll.
    pub(super) message: Option<M>,
    pub(super) options: ColdOption<Options>,
}

impl<'a, M: Message> Draft<'a, M> {
    #[inline(always)]
    pub(super) fn new(origin: Origin<'a>, message: M) -> Self {
        Self { origin, message: Some(message), options: ColdOption::default() }
    }

    #[inline]
    pub(super) fn edit(&mut self, edit: impl FnOnce(&mut Options) -> Result<()>) {
        let options = self.options.get_or_insert_default();
        if let Err(error) = edit(options) {
            options.invalid.get_or_insert(error);
        }
    }
}

/// Lets an `M` reach other runtimes although no handler here takes it. It fails if another type has
/// its wire name.
#[inline(always)]
pub(super) fn learn<M: Message>(router: &Router) -> Result<()> {
    if M::WIRE.is_none() || router.peers.get().is_none() {
        return Ok(());
    }
    Coder::of::<M>().map_or(Ok(()), |coder| router.coders.add(coder))
}

/// The options of a builder that has a [`Draft`].
macro_rules! options {
    ($timeout:literal) => {
        #[doc = $timeout]
        #[inline]
        pub fn timeout(self, timeout: std::time::Duration) -> Self {
            self.set(|options| options.timeout = Some(timeout))
        }

        /// Gives the message this token, in place of the one that it would inherit.
        #[inline]
        pub fn cancellation_token(self, token: $crate::CancellationToken) -> Self {
            self.set(|options| options.token = Some(token))
        }

        /// Gives the message this id, of up to 4,096 bytes, in place of a UUID. A
        /// [durable](crate::Registration::durable) agent handles each such id once.
        pub fn message_id(mut self, id: impl AsRef<str>) -> Self {
            self.draft.edit(|options| id.as_ref().parse().map(|id| options.id = Some(id)));
            self
        }

        /// Names this agent as the sender. It is not built, and need not be registered.
        pub fn sender(mut self, sender: impl $crate::IntoAgentId) -> Self {
            self.draft.edit(|options| sender.into_agent_id().map(|id| options.sender = Some(id)));
            self
        }

        /// Leaves the message, and all that it causes, out of the current scope.
        pub fn unscoped(self) -> Self {
            self.set(|options| options.is_unscoped = true)
        }

        pub(super) fn without_waiting(self) -> Self {
            self.set(|options| options.fails_when_full = true)
        }

        #[inline]
        pub(super) fn set(mut self, edit: impl FnOnce(&mut $crate::context::Options)) -> Self {
            edit(self.draft.options.get_or_insert_default());
            self
        }
    };
}

pub(super) use options;
