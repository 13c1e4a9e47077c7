//! What a handler may be and return, and how its types are erased.

use std::any::Any;
use std::pin::pin;
use std::task::Waker;

use crate::agent::Instance;
use crate::cell::{AnyInstance, Finished, Outcome, Polled};
use crate::context::{Context, guard};
use crate::envelope::Envelope;
use crate::error::{BoxError, Error, Result};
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
    mut instance: Box<Instance>,
    message: M,
    handler: F,
    conclude: impl Fn(O, bool) -> Outcome + Send + 'static,
    envelope: &mut Envelope,
    waker: &Waker,
) -> Polled
where
    A: Any + Send,
    M: Send + 'static,
    F: for<'a> SendFn<(&'a mut A, M, &'a Context), O> + Send + 'static,
{
    let turn = || async move {
        let outcome = match instance.parts::<A>() {
            Ok((agent, &mut ref ctx)) => {
                let call = pin!(async move { handler.invoke((agent, message, ctx)).await });
                guard(ctx, call)
                    .await
                    .map_or_else(Outcome::Crashed, |it| conclude(it, ctx.is_request))
            }
            Err(error) => Outcome::Failed(error),
        };
        if let Outcome::Done = outcome {
            drop(instance.ctx.close());
        }
        Finished { instance: Some(instance), outcome }
    };
    Polled::begin(turn, waker, |instance, reply| replied(instance, reply, envelope))
}

/// Leaves a reply that has come at once in the envelope, with the header of its request.
#[inline(always)]
fn replied(mut instance: AnyInstance, reply: Payload, envelope: &mut Envelope) -> Polled {
    std::mem::forget(std::mem::replace(&mut envelope.payload, reply));
    if let Some(Instance { ctx, .. }) = instance.downcast_mut() {
        std::mem::forget(std::mem::replace(&mut envelope.header, ctx.close()));
    }
    Polled::Replied(instance)
}
