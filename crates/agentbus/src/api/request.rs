//! The builder and the future of `send`.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use tokio::task::coop;

use super::address::Target;
use super::draft::{Draft, options};
use crate::error::Result;
use crate::kernel::{Asked, Origin};
use crate::message::Message;
use crate::payload::Payload;

/// A request that is sent when it is awaited.
#[must_use = "a request is not sent until it is awaited"]
pub struct Request<'a, M>(Draft<'a, M, Target<'a>>);

impl<'a, M: Message> Request<'a, M> {
    #[inline(always)]
    pub(super) fn new(origin: Origin<'a>, message: M, to: Target<'a>) -> Self {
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
    waiting: Option<BoxFuture<'static, Result<Payload>>>,
}

/// The message is never pinned.
impl<M> Unpin for RequestFuture<'_, M> {}

impl<M: Message> Future for RequestFuture<'_, M> {
    type Output = Result<M::Reply>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(Draft { origin, message, to, options }) = self.draft.take() {
            let cell = to.resolve(origin.core())?;
            let payload = Payload::new(message);
            self.waiting =
                Some(match origin.call(options.as_deref(), |it| it.request(&cell, payload))? {
                    // Without using up budget, a loop of requests would never let the host's timers fire.
                    Asked::Replied(reply) => match coop::poll_proceed(cx) {
                        Poll::Ready(budget) => {
                            budget.made_progress();
                            return Poll::Ready(reply.take());
                        }
                        Poll::Pending => {
                            self.waiting = Some(Box::pin(std::future::ready(Ok(reply))));
                            return Poll::Pending;
                        }
                    },
                    Asked::Waiting(waiting) => waiting,
                });
        }
        let Some(waiting) = &mut self.waiting else { return Poll::Pending };
        let reply = ready!(waiting.as_mut().poll(cx));
        self.waiting = None;
        Poll::Ready(reply?.take())
    }
}

super::opaque_debug!(Request<'a, M>, RequestFuture<'a, M>);
