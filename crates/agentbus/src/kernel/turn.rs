//! One stretch of work on an agent's instance, and the guard around the user code in it.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::{self, Poll, Waker};

use futures_util::future::BoxFuture;

use super::background::Work;
use super::context::{BoxedInstance, CURRENT, Context, Role};
use crate::erased::{pin_pooled, recycle};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::payload::Payload;
use crate::unwind::{Panic, contain};

/// A future that owns the instance until it ends.
///
/// Its memory comes from a pool of the thread, so handling a message allocates nothing and an idle
/// agent keeps no future.
pub(crate) type Turn = BoxFuture<'static, Finished>;

pub(crate) struct Finished {
    pub(crate) instance: Option<BoxedInstance>,
    pub(crate) outcome: Outcome,
}

/// What came of polling a turn. It is small, as moving a [`Finished`] about costs more than most
/// handlers do.
pub(crate) enum Polled {
    /// There is nothing to report, and the message has been closed.
    Done(BoxedInstance),
    /// The reply has been put where the caller asked.
    Replied(BoxedInstance),
    Ended(Box<Finished>),
    Waiting(Turn),
}

/// How a handler ended.
#[expect(missing_debug_implementations, reason = "seals `HandlerOutput`")]
pub enum Outcome {
    /// Nothing is left to do: a one-way message was handled, or the turn did its own accounting.
    Done,
    Replied(Payload),
    Deferred(Box<Work>),
    /// No handler wanted the message, which is here unless the unhandled hook took it.
    Unhandled(Option<Box<Payload>>),
    Failed(Error),
    /// It panicked or timed out, so the instance cannot be trusted.
    Crashed(Error),
}

impl Polled {
    /// Makes a turn and polls it. `reply` must hold a `()`.
    #[inline(always)]
    pub(crate) fn begin<F>(make: impl FnOnce() -> F, reply: &mut Payload, waker: &Waker) -> Self
    where
        F: Future<Output = Finished> + Send + 'static,
    {
        Self::poll(pin_pooled(make), reply, waker, |turn| turn)
    }

    /// Begins a turn that does its own accounting.
    pub(super) fn begin_chore(
        chore: impl Future<Output = Option<BoxedInstance>> + Send + 'static,
        waker: &Waker,
    ) -> Self {
        let turn = || async { Finished { instance: chore.await, outcome: Outcome::Done } };
        Self::begin(turn, &mut Payload::new(()), waker)
    }

    #[inline(always)]
    pub(super) fn resume(turn: Turn, reply: &mut Payload, waker: &Waker) -> Self {
        Self::poll(turn, reply, waker, |turn| turn)
    }

    #[inline(always)]
    fn poll<F: Future<Output = Finished> + ?Sized>(
        mut turn: Pin<Box<F>>,
        reply: &mut Payload,
        waker: &Waker,
        erase: impl FnOnce(Pin<Box<F>>) -> Turn,
    ) -> Self {
        // Handlers have their own guard. This one catches destructors, which take the instance.
        let polled = contain(|| {
            let mut polled = turn.as_mut().poll(&mut task::Context::from_waker(waker));
            // Looked at in its place, as a copy would stall on the fields just written.
            let polled = if let Poll::Ready(Finished { instance, outcome: Outcome::Done }) =
                &mut polled
                && let Some(mut instance) = instance.take()
            {
                mem::forget(polled);
                drop(instance.ctx.close());
                Self::Done(instance)
            } else {
                match polled {
                    Poll::Pending => return Self::Waiting(erase(turn)),
                    Poll::Ready(Finished {
                        instance: Some(instance),
                        outcome: Outcome::Replied(value),
                    }) => {
                        mem::forget(mem::replace(reply, value));
                        Self::Replied(instance)
                    }
                    Poll::Ready(finished) => Self::Ended(Box::new(finished)),
                }
            };
            recycle(turn);
            polled
        });
        polled.unwrap_or_else(|panic| Self::ended(None, Outcome::Crashed(panic.into())))
    }

    #[cold]
    pub(crate) fn ended(instance: Option<BoxedInstance>, outcome: Outcome) -> Self {
        Self::Ended(Box::new(Finished { instance, outcome }))
    }
}

impl From<Panic> for Error {
    #[cold]
    fn from(panic: Panic) -> Self {
        Self::new(ErrorKind::Panicked, panic.to_string())
    }
}

/// Calls user code within its context and span.
#[inline(always)]
pub(crate) fn enter<T>(ctx: &Context, code: impl FnOnce() -> T) -> Result<T, Panic> {
    let _entered = ctx.header.span().map(tracing::Span::enter);
    CURRENT.set(ctx, || contain(code))
}

/// Polls user code within its context and span. An error means that it panicked or timed out.
#[inline(always)]
pub(crate) fn guard<'a, F: Future + ?Sized>(
    ctx: &'a Context,
    mut code: Pin<&'a mut F>,
) -> impl Future<Output = Result<F::Output>> {
    let mut time_limit = None;
    poll_fn(move |cx| match enter(ctx, || code.as_mut().poll(cx)) {
        Ok(Poll::Ready(output)) => Poll::Ready(Ok(output)),
        Ok(Poll::Pending) => poll_time_limit(ctx, &mut time_limit, cx).map(Err),
        Err(panic) => Poll::Ready(Err(panic.into())),
    })
}

/// The clock starts at the handler's first wait, so one that never waits never reads it.
fn poll_time_limit(
    ctx: &Context,
    timer: &mut Option<BoxFuture<'static, ()>>,
    cx: &mut task::Context<'_>,
) -> Poll<Error> {
    let limit = ctx.cell.kind.config.handler_timeout;
    let Some(limit) = limit.filter(|_| ctx.role != Role::Background) else { return Poll::Pending };
    // Unconstrained, or a handler that always uses up tokio's budget would never time out.
    let timer =
        timer.get_or_insert_with(|| Box::pin(tokio::task::unconstrained(host::sleep(limit))));
    (timer.as_mut().poll(cx))
        .map(|()| Error::new(ErrorKind::Timeout, format!("it ran past its timeout of {limit:?}")))
}
