//! The futures of `tell` and `publish`, and their timers.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::address::Target;
use super::draft::{Draft, learn, options};
use super::listener::Listener;
use crate::cold::ColdOption;
use crate::commit::CommitFuture;
use crate::context::one_way::{self, Accepting, To};
use crate::context::{Caller, Options, Origin, Watch};
use crate::error::{Error, ErrorKind, Result};
use crate::feed::Feed;
use crate::id::{IntoTopic, TimerId, Topic};
use crate::message::Message;
use crate::payload::{Copier, Payload, TypeInfo};
use crate::router::{Outgoing, Sink};

/// A message for one agent that is queued when it is first polled. [`tell`](crate::Runtime::tell) says
/// what dropping it does.
#[must_use = "a message is not sent until it is awaited"]
pub struct Tell<'a, M> {
    draft: Draft<'a, M>,
    to: Target<'a>,
    accepting: ColdOption<Accepting>,
}

/// A message for a topic's subscribers that is queued when it is first polled.
/// [`publish`](crate::Runtime::publish) says what dropping it does.
#[must_use = "a message is not published until it is awaited"]
pub struct Publish<'a, M> {
    draft: Draft<'a, M>,
    topic: Result<Topic>,
    accepting: ColdOption<Accepting>,
}

/// `after` and `every`, for a builder with a `prepare` method.
macro_rules! timers {
    () => {
        /// Sends the message after `delay`, on tokio's clock. Until then, neither the runtime nor
        /// the scope is idle. If the scope ends or the runtime closes first, it is a dead letter.
        ///
        /// A timer that is set by or for a [durable](crate::Registration::durable) agent is a
        /// *reminder*. It is kept in the store, outlasts its scope and the process, and keeps
        /// nothing from being idle. Dropping the future after its first poll does not undo it.
        ///
        /// ```
        /// # use agentbus::prelude::*;
        /// # #[derive(Message)]
        /// # struct Nudge;
        /// # async fn handler(ctx: &Context) -> Result<()> {
        /// let timer = ctx.tell(Nudge, ctx.id()).after(std::time::Duration::from_secs(60)).await?;
        /// ctx.cancel_timer(timer).await
        /// # }
        /// ```
        pub async fn after(self, delay: Duration) -> Result<TimerId> {
            let origin = self.draft.origin;
            let set =
                self.prepare(|caller, message, _| one_way::set_timer(caller, message, delay, None));
            once_stored(origin, set).await
        }

        /// Sends a copy each `period`, until the timer is cancelled, the scope ends or the runtime
        /// closes. It does not keep either from being idle. A tick is skipped while the last has
        /// yet to be handled, or the runtime is stopped. Each has an id of its own.
        ///
        /// A [reminder](Self::after) goes on until it is cancelled. Give it a
        /// [`message_id`](Self::message_id) to make setting it again change nothing. Dropping the
        /// future after its first poll does not undo it.
        pub async fn every(self, period: Duration) -> Result<TimerId>
        where
            M: Clone,
        {
            let (origin, copy) = (self.draft.origin, Some(Payload::copy::<M> as _));
            let set = self
                .prepare(|caller, message, _| one_way::set_timer(caller, message, period, copy));
            once_stored(origin, set).await
        }
    };
}

pub(super) async fn once_stored<T>(
    origin: Origin<'_>,
    result: Result<(T, Option<CommitFuture>)>,
) -> Result<T> {
    origin.spend_budget().await;
    let (value, commit) = result?;
    match commit {
        Some(commit) => commit.wait().await.map(|()| value),
        None => Ok(value),
    }
}

impl<'a, M: Message> Tell<'a, M> {
    #[inline(always)]
    pub(super) fn new(origin: Origin<'a>, message: M, to: Target<'a>) -> Self {
        Self { draft: Draft::new(origin, message), to, accepting: ColdOption::default() }
    }

    options!("Gives up waiting for capacity after this long.");
    timers!();

    fn prepare<T>(
        mut self,
        act: impl FnOnce(&Caller, Outgoing, Option<&Options>) -> Result<T>,
    ) -> Result<T> {
        let cell = self.to.resolve(self.draft.origin.router())?;
        prepare(self.draft, To::Agent(cell), act)
    }
}

impl<'a, M: Message + Clone> Publish<'a, M> {
    #[inline(always)]
    pub(super) fn new(origin: Origin<'a>, message: M, topic: Result<Topic>) -> Self {
        Self { draft: Draft::new(origin, message), topic, accepting: ColdOption::default() }
    }

    options!("Gives up waiting for capacity after this long.");
    timers!();

    /// Publishes, and then gives the first `R` on `topic` that `matches` accepts, or fails with
    /// [`Timeout`](ErrorKind::Timeout). It listens before it publishes, so no answer is too quick.
    ///
    /// Dropping the future stops the listening, not what was published.
    pub async fn first_answer<R: Message>(
        self,
        topic: impl IntoTopic,
        timeout: Duration,
        mut matches: impl FnMut(&R) -> bool,
    ) -> Result<R> {
        let router = self.draft.origin.router();
        let (mut listener, mut watch, mut accepted) =
            self.prepare(|caller, message, options| {
                let header = &message.envelope.header;
                let sink = Arc::new(Sink {
                    topic: topic.into_topic()?.resolve(caller.handler.map(|ctx| &ctx.cell.id))?,
                    message: TypeInfo::of::<R>(),
                    is_lossy: false,
                    except: Some(header.serial),
                    feed: Feed::new(router.bounds.capacity),
                });
                let listener = Listener::<R>::open(router, sink)?;
                let watch = Watch::of_sender(header.extras.as_deref(), Some(timeout));
                Ok((listener, watch, one_way::send_awaited(caller, message, options)?))
            })?;
        let context = format!("no `{}` came on `{}`", TypeInfo::of::<R>(), listener.topic());
        let answer = watch.over(router, async {
            // What comes before the question is accepted is no answer, and must not fill the
            // listener, or the question would wait for that too.
            while let Some(waiting) = &mut accepted {
                tokio::select! {
                    biased;
                    result = waiting => accepted = result.map(|()| None)?,
                    early = listener.next() => drop(early.ok_or_else(Error::closed)?),
                }
            }
            loop {
                match listener.next().await.ok_or_else(Error::closed)? {
                    answer if matches(&answer) => return Ok(answer),
                    _ => {}
                }
            }
        });
        answer.await.map_err(|error| match error.kind() {
            ErrorKind::Timeout => Error::caused(ErrorKind::Timeout, context, error).in_doubt(),
            _ => error,
        })
    }

    fn prepare<T>(
        self,
        act: impl FnOnce(&Caller, Outgoing, Option<&Options>) -> Result<T>,
    ) -> Result<T> {
        prepare(self.draft, To::Topic(&self.topic?, Payload::copy::<M>), act)
    }
}

/// Calls `act` with a message that it has more to do with than to send it.
fn prepare<M: Message, T>(
    Draft { origin, message, mut options }: Draft<'_, M>,
    to: To,
    act: impl FnOnce(&Caller, Outgoing, Option<&Options>) -> Result<T>,
) -> Result<T> {
    learn::<M>(origin.router())?;
    let sent = || Error::new(ErrorKind::InvalidOption, "the message has already been sent");
    let payload = Payload::new(message.ok_or_else(sent)?);
    origin.call(|caller| {
        let message = one_way::prepare(caller, payload, to, options.as_mut())?;
        act(caller, message, options.as_ref())
    })
}

/// Polls a tell or a publish. The first time, `to` says where it goes.
#[inline(always)]
fn poll_send<'t, M: Message, T: Into<To<'t>>>(
    Draft { origin, message, options }: &mut Draft<'_, M>,
    accepting: &mut Option<Accepting>,
    cx: &mut Context<'_>,
    to: impl FnOnce() -> Result<T>,
) -> Poll<Result<()>> {
    let Some(message) = message.take() else { return poll_accepting(accepting, cx) };
    let sent = match learn::<M>(origin.router()).and_then(|()| to()) {
        Ok(to) => one_way::send(*origin, message, to, options.as_mut(), accepting, cx),
        Err(error) => Poll::Ready(Err(error)),
    };
    match sent {
        Poll::Ready(Err(error)) => fail(*origin, error, accepting, cx),
        Poll::Pending if accepting.is_some() => poll_accepting(accepting, cx),
        sent => sent,
    }
}

#[inline(never)]
fn poll_accepting(accepting: &mut Option<Accepting>, cx: &mut Context<'_>) -> Poll<Result<()>> {
    let Some(waiting) = accepting else { return Poll::Ready(Ok(())) };
    let accepted = ready!(waiting.as_mut().poll(cx));
    *accepting = None;
    Poll::Ready(accepted)
}

/// A loop of sends that fail must let others run too.
#[cold]
fn fail(
    origin: Origin,
    error: Error,
    accepting: &mut Option<Accepting>,
    cx: &mut Context<'_>,
) -> Poll<Result<()>> {
    if !origin.must_yield(cx) {
        return Poll::Ready(Err(error));
    }
    *accepting = Some(Box::pin(std::future::ready(Err(error))));
    Poll::Pending
}

/// The message is never pinned.
impl<M> Unpin for Tell<'_, M> {}
impl<M> Unpin for Publish<'_, M> {}

impl<M: Message> Future for Tell<'_, M> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { draft, to, accepting } = self.get_mut();
        let router = draft.origin.router();
        poll_send(draft, accepting, cx, || to.resolve(router))
    }
}

impl<M: Message + Clone> Future for Publish<'_, M> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { draft, topic, accepting } = self.get_mut();
        let to = || Ok((topic.as_ref().map_err(Error::clone)?, Payload::copy::<M> as Copier));
        poll_send(draft, accepting, cx, to)
    }
}

super::opaque_debug!(Tell<'a, M>, Publish<'a, M>);
