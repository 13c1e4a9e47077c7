//! The future of `send`.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::address::Target;
use super::draft::{Draft, learn, options};
use crate::cold::ColdOption;
use crate::context::Origin;
use crate::context::request::{self, ReplyFuture};
use crate::envelope::{Envelope, Header};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::payload::Payload;

/// A request that is sent when it is first polled. [`send`](crate::Runtime::send) says what dropping
/// it does.
#[must_use = "a request is not sent until it is awaited"]
pub struct Request<'a, M> {
    draft: Draft<'a, M>,
    to: Target<'a>,
    waiting: ColdOption<ReplyFuture>,
    /// What came at once, while the caller yields.
    result: ColdOption<Box<Result<Payload>>>,
}

impl<'a, M: Message> Request<'a, M> {
    #[inline(always)]
    pub(super) fn new(origin: Origin<'a>, message: M, to: Target<'a>) -> Self {
        Self {
            draft: Draft::new(origin, message),
            to,
            waiting: ColdOption::default(),
            result: ColdOption::default(),
        }
    }

    options!("Gives up waiting for capacity and for the reply after this long.");
}

/// The message is never pinned.
impl<M> Unpin for Request<'_, M> {}

impl<M: Message> Future for Request<'_, M> {
    type Output = Result<M::Reply>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { draft: Draft { origin, message, options }, to, waiting, result } =
            self.get_mut();
        let router = origin.router();
        if let Some(message) = message.take() {
            // Once its reply has been taken, it has nothing to drop.
            let envelope =
                &mut *ManuallyDrop::new(Envelope::new(Payload::new(message), Header::default()));
            let (sent, must_yield) = match learn::<M>(router).and_then(|()| to.resolve(router)) {
                Ok(cell) => {
                    request::request(*origin, envelope, cell, options.as_mut(), waiting, cx)
                }
                Err(error) => (Err(error), origin.must_yield(cx)),
            };
            if sent.is_ok() && waiting.is_none() && !must_yield && envelope.payload.is::<M::Reply>()
            {
                return Poll::Ready(take_reply(&mut envelope.payload));
            }
            keep(sent, envelope, waiting, result);
            if must_yield {
                return Poll::Pending;
            }
        }
        let answered = match (result.take(), &mut **waiting) {
            (Some(result), _) => *result,
            (None, Some(future)) => ready!(future.poll(cx, router, to.resolve(router)?)),
            (None, None) => return Poll::Pending,
        };
        **waiting = None;
        Poll::Ready(take_reply(&mut answered?))
    }
}

/// Keeps what has come at once, if anything has.
#[inline(never)]
fn keep(
    sent: Result<()>,
    envelope: &mut Envelope,
    waiting: &Option<ReplyFuture>,
    result: &mut Option<Box<Result<Payload>>>,
) {
    let payload = envelope.take().payload;
    *result = waiting.is_none().then(|| Box::new(sent.map(|()| payload)));
}

/// Only an unhandled hook can give a reply of the wrong type.
#[inline(always)]
fn take_reply<R: 'static>(payload: &mut Payload) -> Result<R> {
    payload.take().map_err(Error::in_doubt)
}

super::opaque_debug!(Request<'a, M>);
