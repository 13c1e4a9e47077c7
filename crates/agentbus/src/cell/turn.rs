//! One stretch of work on an agent's instance.

use std::any::Any;
use std::mem;
use std::pin::Pin;
use std::task::{self, Poll, Waker};

use futures_util::future::BoxFuture;

use crate::erased::{pin_pooled, recycle};
use crate::error::Error;
use crate::payload::Payload;
use crate::unwind::catch_panic;

/// An agent's instance. Only its [`Actor`](super::Actor) looks inside.
pub(crate) type AnyInstance = Box<dyn Any + Send>;

/// A future that owns the instance until it ends.
///
/// Its memory comes from a pool of the thread, so handling a message allocates nothing and an idle
/// agent keeps no future.
pub(crate) type Turn = BoxFuture<'static, Finished>;

pub(crate) struct Finished {
    pub(crate) instance: Option<AnyInstance>,
    pub(crate) outcome: Outcome,
}

/// How a handler ended.
#[expect(missing_debug_implementations, reason = "seals `HandlerOutput`")]
pub enum Outcome {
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

/// What came of polling a turn. It is small, as moving a [`Finished`] about costs more than most
/// handlers do.
pub(crate) enum Polled {
    /// The message has been accounted for.
    Done(AnyInstance),
    /// The envelope holds the reply, with the header of its request.
    Replied(AnyInstance),
    /// The message is not for its caller to poll, and the envelope is as it was.
    Declined(AnyInstance),
    /// The message has yet to be [settled](super::Actor::settle).
    Ended(Box<Finished>),
    Waiting(Turn),
}

impl Polled {
    /// Makes a turn and polls it. If that gives a reply, `replied` says what comes of it.
    #[inline(always)]
    pub(crate) fn begin<F: Future<Output = Finished> + Send + 'static>(
        make: impl FnOnce() -> F,
        waker: &Waker,
        replied: impl FnOnce(AnyInstance, Payload) -> Self,
    ) -> Self {
        Self::poll(pin_pooled(make), waker, |turn| turn, replied)
    }

    /// Begins a turn that does its own accounting.
    pub(crate) fn begin_task<I: Any + Send>(
        task: impl Future<Output = Option<Box<I>>> + Send + 'static,
        waker: &Waker,
    ) -> Self {
        let turn = || async {
            Finished { instance: task.await.map(|it| it as _), outcome: Outcome::Done }
        };
        Self::begin(turn, waker, Self::replied_late)
    }

    #[inline(always)]
    pub(crate) fn resume(turn: Turn, waker: &Waker) -> Self {
        Self::poll(turn, waker, |turn| turn, Self::replied_late)
    }

    fn replied_late(instance: AnyInstance, reply: Payload) -> Self {
        Self::ended(Some(instance), Outcome::Replied(reply))
    }

    #[inline(always)]
    fn poll<F: Future<Output = Finished> + ?Sized>(
        mut turn: Pin<Box<F>>,
        waker: &Waker,
        erase: impl FnOnce(Pin<Box<F>>) -> Turn,
        replied: impl FnOnce(AnyInstance, Payload) -> Self,
    ) -> Self {
        // Handlers have their own guard. This one catches destructors, which take the instance.
        let polled = catch_panic(|| {
            let mut polled = turn.as_mut().poll(&mut task::Context::from_waker(waker));
            // Looked at in its place, as a copy would stall on the fields just written.
            let polled = if let Poll::Ready(Finished { instance, outcome: Outcome::Done }) =
                &mut polled
                && let Some(instance) = instance.take()
            {
                mem::forget(polled);
                Self::Done(instance)
            } else {
                match polled {
                    Poll::Pending => return Self::Waiting(erase(turn)),
                    Poll::Ready(Finished {
                        instance: Some(it),
                        outcome: Outcome::Replied(reply),
                    }) => replied(it, reply),
                    Poll::Ready(finished) => Self::Ended(Box::new(finished)),
                }
            };
            recycle(turn);
            polled
        });
        polled.unwrap_or_else(|panic| Self::ended(None, Outcome::Crashed(panic.into())))
    }

    #[cold]
    pub(crate) fn ended(instance: Option<AnyInstance>, outcome: Outcome) -> Self {
        Self::Ended(Box::new(Finished { instance, outcome }))
    }

    /// For a message that has been accounted for without a turn.
    pub(crate) fn skipped(instance: Option<AnyInstance>) -> Self {
        instance.map_or_else(|| Self::ended(None, Outcome::Done), Self::Done)
    }
}
