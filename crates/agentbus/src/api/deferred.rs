//! Replies that come after the handler has returned.

use std::marker::PhantomData;

use tokio::sync::oneshot;

use super::handler::HandlerOutput;
use crate::cell::HandlerResult;
use crate::context::{Context, Work};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::payload::Payload;
use crate::scheduler::TaskKind;
use crate::send_fn::SendFn;

/// A reply that a handler returns in place of its value, so that the agent can go on meanwhile.
///
/// If the request's scope ends, the work is dropped. The runtime cannot know who will use a
/// [`Replier`], so a caller who waits for one should set a timeout.
///
/// ```
/// use agentbus::{Deferred, prelude::*};
/// # #[derive(Message)]
/// # #[message(reply = usize)]
/// # struct Fetch(String);
/// # async fn download(url: &str) -> std::io::Result<String> { Ok(url.into()) }
/// # struct Fetcher;
///
/// #[agent]
/// impl Fetcher {
///     #[handler]
///     async fn fetch(&mut self, Fetch(url): Fetch, _: &Context) -> Result<Deferred<usize>> {
///         Ok(Deferred::spawn(async move |_ctx| Ok(download(&url).await?.len())))
///     }
/// }
/// ```
#[must_use = "a deferred reply does nothing unless a handler returns it"]
pub struct Deferred<R>(HandlerResult, PhantomData<fn() -> R>);

/// Gives the value of a [`Deferred::channel`]. Dropping it fails the caller with
/// [`Dropped`](ErrorKind::Dropped).
#[must_use = "dropping it fails the request"]
pub struct Replier<R>(oneshot::Sender<Result<R>>);

impl<R: Send + 'static> Deferred<R> {
    pub(super) fn of(work: Work) -> Self {
        Self(HandlerResult::Deferred(Payload::new(work)), PhantomData)
    }

    /// The reply is given at once, by a handler that defers others.
    pub fn ready(reply: R) -> Self {
        Self(HandlerResult::Replied(Payload::new(reply)), PhantomData)
    }

    /// The reply is what `work` gives. The runtime is not idle until then.
    pub fn spawn<F>(work: F) -> Self
    where
        F: AsyncFnOnce(&Context) -> Result<R> + Send + 'static,
        F: for<'a> SendFn<(&'a Context,), Result<R>>,
    {
        Self::of(work_of(work))
    }

    /// The reply is what the [`Replier`] is given, such as by a later handler. Waiting for that
    /// keeps the request's scope from being idle, but not the runtime.
    pub fn channel() -> (Replier<R>, Self) {
        let (sender, receiver) = oneshot::channel::<Result<R>>();
        let dropped = |_| Error::new(ErrorKind::Dropped, "its deferred reply was dropped");
        let reply = async move { receiver.await.map_err(dropped)?.map(Payload::new) };
        let work = Work {
            body: Box::new(|_| Box::pin(reply)),
            kind: TaskKind::Daemon,
            only_listens: false,
            is_for_reply: false,
        };
        (Replier(sender), Self::of(work))
    }
}

pub(crate) fn work_of<R: Send + 'static, F>(work: F) -> Work
where
    F: for<'a> SendFn<(&'a Context,), Result<R>> + Send + 'static,
{
    Work {
        only_listens: false,
        is_for_reply: false,
        body: Box::new(|ctx| Box::pin(async { work.invoke((ctx,)).await.map(Payload::new) })),
        kind: TaskKind::Work,
    }
}

impl<R> Replier<R> {
    /// Whether a reply would still go anywhere. It would not once the request's scope has ended.
    pub fn is_awaited(&self) -> bool {
        !self.0.is_closed()
    }

    /// Answers the request. If its scope has ended, the reply is discarded.
    pub fn reply(self, reply: R) {
        let _ = self.0.send(Ok(reply));
    }

    /// Fails the request, as if its handler had returned `error`.
    pub fn fail(self, error: impl Into<BoxError> + 'static) {
        let _ = self.0.send(Err(Error::other(error)));
    }
}

#[diagnostic::do_not_recommend]
impl<R, E: Into<BoxError> + 'static> HandlerOutput<R> for Result<Deferred<R>, E> {
    fn into_outcome(self, is_request: bool) -> HandlerResult {
        match self {
            Ok(Deferred(HandlerResult::Replied(_), _)) if !is_request => HandlerResult::Done,
            Ok(deferred) => deferred.0,
            Err(error) => HandlerResult::Failed(Error::other(error)),
        }
    }
}

super::opaque_debug!(Deferred<R>, Replier<R>);
