//! What a handler may return.

use crate::cell::HandlerResult;
use crate::error::{BoxError, Error, Result};
use crate::payload::Payload;

/// What a handler may return for a message whose reply type is `R`: `Result<R, E>`,
/// `Result<Deferred<R>, E>` or, if `R` is `()`, nothing. `E` is any error that converts into a
/// [`BoxError`]. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "this message's reply type is `{R}`, so its handler must return `Result<{R}>`, not `{Self}`",
    label = "expected `Result<{R}>`",
    note = "a message names its reply type with `#[message(reply = Type)]`; the default is `()`"
)]
pub trait HandlerOutput<R> {
    #[doc(hidden)]
    fn into_outcome(self, is_request: bool) -> HandlerResult;

    /// The reply, if that is all there is to the outcome.
    #[doc(hidden)]
    fn into_reply(self, is_request: bool) -> Result<R, Box<HandlerResult>>
    where
        Self: Sized,
    {
        Err(Box::new(self.into_outcome(is_request)))
    }
}

#[diagnostic::do_not_recommend]
impl<R: Send + 'static, E: Into<BoxError> + 'static> HandlerOutput<R> for Result<R, E> {
    #[inline(always)]
    fn into_outcome(self, is_request: bool) -> HandlerResult {
        match self {
            Ok(reply) if is_request => HandlerResult::Replied(Payload::new(reply)),
            Ok(_) => HandlerResult::Done,
            Err(error) => HandlerResult::Failed(Error::other(error)),
        }
    }

    #[inline(always)]
    fn into_reply(self, _: bool) -> Result<R, Box<HandlerResult>> {
        self.map_err(|error| Box::new(HandlerResult::Failed(Error::other(error))))
    }
}

#[diagnostic::do_not_recommend]
impl HandlerOutput<()> for () {
    #[inline(always)]
    fn into_outcome(self, is_request: bool) -> HandlerResult {
        Ok::<(), Error>(()).into_outcome(is_request)
    }

    #[inline(always)]
    fn into_reply(self, _: bool) -> Result<(), Box<HandlerResult>> {
        Ok(())
    }
}
