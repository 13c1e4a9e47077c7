//! The builder and the future of `send`.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;

use super::address::Target;
use super::draft::{Draft, options};
use crate::error::{Error, Result};
use crate::kernel::Origin;
use crate::message::Message;
use crate::payload::Payload;

/// A request that is sent when it is awaited. [`send`](crate::Runtime::send) says what dropping the
/// future does.
#[must_use = "a request is not sent until it is awaited"]
pub struct Request<'a, M>(Draft<'a, M, Target<'a>>);

impl<'a, M: Message> Request<'a, M> {
    #[inline(always)]
    pub(super) fn new(origin: Origin<'a>, message: M, to: Target<'a>) -> Self {
        origin.core().learn::<M>();
        Self(Draft::new(origin, message, to))
    }

    options!("Gives up waiting for capacity and for the reply after this long.");
}

impl<'a, M: Message> IntoFuture for Request<'a, M> {
    type Output = Result<M::Reply>;
    type IntoFuture = RequestFuture<'a, M>;

    #[inline(always)]
    fn into_future(self) -> Self::IntoFuture {
        RequestFuture { draft: Some(self.0), waiting: None }
    }
}

#[must_use = "futures do nothing unless they are awaited"]
pub struct RequestFuture<'a, M> {
    draft: Option<Draft<'a, M, Target<'a>>>,
    waiting: Option<Waiting>,
}

type Waiting = BoxFuture<'static, Result<Payload>>;

/// The message is never pinned.
impl<M> Unpin for RequestFuture<'_, M> {}

impl<M: Message> Future for RequestFuture<'_, M> {
    type Output = Result<M::Reply>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(Draft { origin, message, to, options }) = self.draft.take() {
            let mut payload = Payload::new(message);
            let sent = to
                .resolve(origin.core())
                .and_then(|cell| origin.request(options, &cell, &mut payload));
            // A loop of requests that never wait must still let others run.
            let must_yield = origin.must_yield(cx);
            self.waiting = Some(match sent {
                Ok(None) if !must_yield => return Poll::Ready(reply(&mut payload)),
                Ok(None) => at_once(Ok(payload)),
                Ok(Some(waiting)) => waiting,
                Err(error) => at_once(Err(error)),
            });
            if must_yield {
                return Poll::Pending;
            }
        }
        let Some(waiting) = &mut self.waiting else { return Poll::Pending };
        let answered = ready!(waiting.as_mut().poll(cx));
        self.waiting = None;
        Poll::Ready(reply(&mut answered?))
    }
}

#[cold]
fn at_once(result: Result<Payload>) -> Waiting {
    Box::pin(std::future::ready(result))
}

/// Only an unhandled hook can give a reply of the wrong type.
#[inline(always)]
fn reply<R: 'static>(payload: &mut Payload) -> Result<R> {
    payload.take().map_err(Error::in_doubt)
}

super::opaque_debug!(Request<'a, M>, RequestFuture<'a, M>);
