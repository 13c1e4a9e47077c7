//! What a handler may be and return, and how its types are erased.

use std::any::Any;
use std::pin::pin;

use crate::error::{BoxError, Error, Result};
use crate::kernel::{BoxedInstance, Context, Finished, Outcome, Turn, guard};
use crate::payload::Payload;
use crate::unwind::contain;

/// An async function or closure whose future is `Send`, which `AsyncFn` cannot yet say.
///
/// It is implemented for all such functions of one to three arguments.
#[diagnostic::on_unimplemented(
    message = "this handler's future cannot be sent between threads, or its signature is wrong",
    note = "a handler must not hold an `Rc`, a `MutexGuard` or the like across an `.await`"
)]
pub trait SendFn<Args, Output> {
    #[doc(hidden)]
    type Future: Future<Output = Output> + Send;

    #[doc(hidden)]
    fn invoke(self, args: Args) -> Self::Future;
}

macro_rules! send_fn {
    ($($arg:ident: $Arg:ident),+) => {
        impl<F, Fut, $($Arg),+> SendFn<($($Arg,)+), Fut::Output> for F
        where
            F: FnOnce($($Arg),+) -> Fut,
            Fut: Future + Send,
        {
            type Future = Fut;

            #[inline(always)]
            fn invoke(self, ($($arg,)+): ($($Arg,)+)) -> Fut {
                self($($arg),+)
            }
        }
    };
}
send_fn!(a: A);
send_fn!(a: A, b: B);
send_fn!(a: A, b: B, c: C);

/// What a handler may return for a message whose reply type is `R`: `Result<R, E>`,
/// `Result<Deferred<R>, E>` or, if `R` is `()`, nothing. `E` is any error that converts into a
/// [`BoxError`]. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "this message's reply type is `{R}`, so its handler cannot return `{Self}`",
    label = "expected `Result<{R}>`",
    note = "a message names its reply type with `#[message(reply = Type)]`; the default is `()`"
)]
pub trait HandlerOutput<R> {
    #[doc(hidden)]
    fn into_outcome(self, is_request: bool) -> Outcome;
}

#[diagnostic::do_not_recommend]
impl<R: Send + 'static, E: Into<BoxError> + 'static> HandlerOutput<R> for Result<R, E> {
    #[inline(always)]
    fn into_outcome(self, is_request: bool) -> Outcome {
        match self {
            Ok(reply) if is_request => Outcome::Replied(Payload::new(reply)),
            Ok(_) => Outcome::Done,
            Err(error) => Outcome::Failed(Error::from_handler(error)),
        }
    }
}

#[diagnostic::do_not_recommend]
impl HandlerOutput<()> for () {
    #[inline(always)]
    fn into_outcome(self, is_request: bool) -> Outcome {
        Ok::<(), Error>(()).into_outcome(is_request)
    }
}

/// Makes the turn in which `handler` has the agent to itself.
#[inline(always)]
pub(super) fn exclusive<A, M, F, O>(
    mut instance: BoxedInstance,
    message: M,
    handler: F,
    conclude: impl FnOnce(O, bool) -> Outcome + Send + 'static,
) -> Turn
where
    A: Any + Send,
    M: Send + 'static,
    F: for<'a> SendFn<(&'a mut A, M, &'a Context), O> + Send + 'static,
{
    Turn::new(|| async move {
        let outcome = 'call: {
            let (agent, ctx) = match instance.parts::<A>() {
                Ok(parts) => parts,
                Err(error) => break 'call Outcome::Failed(error),
            };
            let call = pin!(match contain(|| handler.invoke((agent, message, ctx))) {
                Ok(call) => call,
                Err(panic) => break 'call Outcome::Crashed(panic.into()),
            });
            match guard(ctx, call).await {
                Ok(output) => conclude(output, ctx.is_request),
                Err(crash) => Outcome::Crashed(crash),
            }
        };
        Finished { instance: Some(instance), outcome }
    })
}

/// A turn that only reports `error`.
#[cold]
pub(super) fn refuse(instance: BoxedInstance, error: Error) -> Turn {
    Turn::new(|| async { Finished { instance: Some(instance), outcome: Outcome::Failed(error) } })
}
