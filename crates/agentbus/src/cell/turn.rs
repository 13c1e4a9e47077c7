//! One stretch of work on an agent's instance.

use std::pin::Pin;
use std::task::{self, Poll, Waker};

use futures_util::future::BoxFuture;

use crate::erased::{pin_pooled, recycle};
use crate::error::{Error, ErrorKind};
use crate::payload::Payload;
use crate::unwind::catch_panic;

/// Lets the module that defines instances name their type. A cell holds them without looking inside.
pub(crate) trait HasInstance {
    type Instance: Send;
}

pub(crate) struct Agents;

pub(crate) type AnyInstance = Box<<Agents as HasInstance>::Instance>;

/// A future that owns the instance until it ends, and is then `Done` or `Ended`.
///
/// Its memory comes from a pool of the thread, so handling a message allocates nothing and an idle
/// agent keeps no future.
pub(crate) type Turn = BoxFuture<'static, Polled>;

pub(crate) struct Finished {
    pub(crate) instance: Option<AnyInstance>,
    pub(crate) outcome: HandlerResult,
}

/// How a handler ended.
#[expect(missing_debug_implementations, reason = "seals `HandlerOutput`")]
pub enum HandlerResult {
    /// Nothing is left to do: a one-way message was handled, or the turn did its own accounting.
    Done,
    Replied(Payload),
    /// The work that will give the reply.
    Deferred(Payload),
    /// No handler wanted the message, which is here unless the unhandled hook took it.
    Unhandled(Option<Box<Payload>>),
    Failed(Error),
    /// It panicked or timed out, so the instance cannot be trusted.
    Crashed(Error),
}

impl HandlerResult {
    /// For a handler that its guard has ended. One that is cancelled stops at an `await`, as it would at a `?`, and
    /// so keeps its instance.
    #[cold]
    pub(crate) fn cut_short(cause: Error) -> Self {
        if cause.kind() == ErrorKind::Cancelled {
            Self::Failed(cause)
        } else {
            Self::Crashed(cause)
        }
    }
}

/// What came of polling a turn. It fits two registers, as moving a [`Finished`] about costs more than
/// most handlers do.
pub(crate) enum Polled {
    /// The message has been accounted for.
    Done(AnyInstance),
    /// The envelope holds the reply, with the header of its request.
    Replied(AnyInstance),
    /// The message is not for its caller to poll, and the envelope is as it was.
    Declined(AnyInstance),
    /// The message has yet to be [settled](super::Actor::settle).
    Ended(Box<Finished>),
    Waiting(Waiting),
}

/// A turn behind a thin pointer.
pub(crate) struct Waiting(Pin<Box<Turn>>);

impl Waiting {
    #[inline]
    pub(crate) fn into_turn(mut self) -> Turn {
        let turn = std::mem::replace(&mut *self.0, Box::pin(std::future::pending()));
        recycle(self.0);
        turn
    }
}

impl Polled {
    #[inline]
    pub(crate) fn waiting(turn: Turn) -> Self {
        Self::Waiting(Waiting(pin_pooled(|| turn)))
    }

    /// Begins a turn that does its own accounting.
    pub(crate) fn begin_task(
        task: impl Future<Output = Option<AnyInstance>> + Send + 'static,
        waker: &Waker,
    ) -> Self {
        Self::resume(pin_pooled(|| async { Self::skipped(task.await) }), waker)
    }

    #[inline(always)]
    pub(crate) fn resume(mut turn: Turn, waker: &Waker) -> Self {
        Self::catch(|| match turn.as_mut().poll(&mut task::Context::from_waker(waker)) {
            Poll::Pending => Self::waiting(turn),
            Poll::Ready(polled) => {
                recycle(turn);
                polled
            }
        })
    }

    /// Handlers have their own guard. This one catches destructors, which take the instance.
    #[inline(always)]
    pub(crate) fn catch(poll: impl FnOnce() -> Self) -> Self {
        catch_panic(poll)
            .unwrap_or_else(|panic| Self::ended(None, HandlerResult::Crashed(panic.into())))
    }

    #[inline(never)]
    pub(crate) fn ended(instance: Option<AnyInstance>, outcome: HandlerResult) -> Self {
        Self::Ended(Box::new(Finished { instance, outcome }))
    }

    /// For a message that has been accounted for without a turn.
    pub(crate) fn skipped(instance: Option<AnyInstance>) -> Self {
        instance.map_or_else(|| Self::ended(None, HandlerResult::Done), Self::Done)
    }
}
