//! What a handler may be and return, and how its types are erased.

use std::any::Any;
use std::pin::pin;
use std::task::Waker;

use crate::error::{BoxError, Error, Result};
use crate::kernel::{BoxedInstance, Context, Finished, Outcome, Polled, enter, guard};
use crate::payload::Payload;

/// An async function or closure whose future is `Send`, which `AsyncFn` cannot yet say.
///
/// It is implemented for all such functions of one to three arguments.
#[diagnostic::on_unimplemented(
    message = "this handler's future cannot be sent between threads, or its signature is wrong",
    note = "a handler must not hold an `Rc`, a `MutexGuard` or the like across an `.await`"
)]
pub trait SendFn<Args, Output> {
    /// What a call gives.
    type Future: Future<Output = Output> + Send;

    /// Calls it, with its arguments as a tuple.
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
    message = "this message's reply type is `{R}`, so its handler must return `Result<{R}>`, not `{Self}`",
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
            Err(error) => Outcome::Failed(Error::other(error)),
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

/// Begins the turn in which `handler` has the agent to itself.
#[inline(always)]
pub(super) fn exclusive<A, M, F, O>(
    mut instance: BoxedInstance,
    mut message: M,
    handler: F,
    conclude: impl Fn(O, bool) -> Outcome + Send + 'static,
    reply: &mut Payload,
    waker: &Waker,
) -> Polled
where
    A: Any + Send,
    M: Send + 'static,
    F: for<'a> SendFn<(&'a mut A, M, &'a Context), O> + Clone + Send + 'static,
{
    let turn = || async move {
        let outcome = match instance.parts::<A>() {
            Ok((agent, ctx)) => loop {
                let (agent, shared, handler) = (&mut *agent, &*ctx, handler.clone());
                let output = {
                    // Not in an async block, which would copy the arguments and stall on them.
                    let call =
                        pin!(match enter(shared, || handler.invoke((agent, message, shared))) {
                            Ok(call) => call,
                            Err(panic) => break Outcome::Crashed(panic.into()),
                        });
                    guard(shared, call).await
                };
                let outcome =
                    output.map_or_else(Outcome::Crashed, |it| conclude(it, ctx.is_request));
                let Outcome::Done = outcome else { break outcome };
                std::mem::forget(outcome);
                let Some(next) = ctx.next_like() else { break Outcome::Done };
                message = next;
            },
            Err(error) => Outcome::Failed(error),
        };
        Finished { instance: Some(instance), outcome }
    };
    Polled::begin(turn, reply, waker)
}
