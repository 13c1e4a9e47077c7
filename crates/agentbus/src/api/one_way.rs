//! The builders and futures of `tell` and `publish`, and their timers.

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::address::Target;
use super::draft::{Draft, options};
use super::listener::Listener;
use crate::error::{Error, ErrorKind, Result};
use crate::feed::Feed;
use crate::id::{IntoTopic, TimerId, Topic};
use crate::kernel::{Accepted, Caller, Options, Origin, Parcel, Receipt, Sink, Watch};
use crate::message::Message;
use crate::payload::{Payload, TypeInfo};

/// A message for one agent that is queued when it is awaited. [`tell`](crate::Runtime::tell) says
/// what dropping the future does.
#[must_use = "a message is not sent until it is awaited"]
pub struct Tell<'a, M>(Draft<'a, M, Target<'a>>);

/// A message for a topic's subscribers that is queued when it is awaited.
/// [`publish`](crate::Runtime::publish) says what dropping the future does.
#[must_use = "a message is not published until it is awaited"]
pub struct Publish<'a, M>(Draft<'a, M, Result<Topic>>);

/// `after` and `every`, for a builder with a `with_parcel` method.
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
            once_stored(self.with_parcel(|caller, parcel| caller.set_timer(parcel, delay, None))?)
                .await
        }

        /// Sends a copy each `period`, until the timer is cancelled, the scope ends or the runtime
        /// closes. It does not keep either from being idle. A tick is skipped while the last has
        /// yet to be handled, or the runtime is stopped.
        ///
        /// A [reminder](Self::after) goes on until it is cancelled. Give it a
        /// [`message_id`](Self::message_id) to make setting it again change nothing. Dropping the
        /// future after its first poll does not undo it.
        pub async fn every(self, period: Duration) -> Result<TimerId>
        where
            M: Clone,
        {
            let copy = Some(Payload::copy::<M> as _);
            once_stored(self.with_parcel(|caller, parcel| caller.set_timer(parcel, period, copy))?)
                .await
        }
    };
}

pub(super) async fn once_stored<T>((value, receipt): (T, Option<Receipt>)) -> Result<T> {
    match receipt {
        Some(receipt) => receipt.wait().await.map(|()| value),
        None => Ok(value),
    }
}

impl<'a, M: Message> Tell<'a, M> {
    #[inline(always)]
    pub(super) fn new(origin: Origin<'a>, message: M, to: Target<'a>) -> Self {
        origin.core().learn::<M>();
        Self(Draft::new(origin, message, to))
    }

    options!("Gives up waiting for capacity after this long.");
    timers!();

    fn with_parcel<T>(self, act: impl FnOnce(&Caller, Parcel) -> Result<T>) -> Result<T> {
        let Draft { origin, message, to, options } = self.0;
        let cell = to.resolve(origin.core())?;
        origin.call(options.as_deref(), |it| act(it, it.parcel_to(&cell, Payload::new(message))?))
    }
}

impl<'a, M: Message + Clone> Publish<'a, M> {
    #[inline(always)]
    pub(super) fn new(origin: Origin<'a>, message: M, topic: Result<Topic>) -> Self {
        origin.core().learn::<M>();
        Self(Draft::new(origin, message, topic))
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
        let (mut listener, watch, mut accepted) = self.with_parcel(|caller, parcel| {
            let header = &parcel.envelope.header;
            let sink = Arc::new(Sink {
                topic: topic.into_topic()?.resolve(caller.parent.map(|ctx| &ctx.cell.id))?,
                message: TypeInfo::of::<R>(),
                lossy: false,
                except: Some(header.serial),
                feed: Feed::new(caller.core.config.mailbox_capacity),
            });
            let listener = Listener::<R>::open(caller.core, sink)?;
            Ok((listener, Watch::of(header, Some(timeout)), caller.submit(parcel, true)?))
        })?;
        let context = format!("no `{}` came on `{}`", TypeInfo::of::<R>(), listener.topic());
        let answer = watch.over(async {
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

    fn with_parcel<T>(self, act: impl FnOnce(&Caller, Parcel) -> Result<T>) -> Result<T> {
        let Draft { origin, message, to, options } = self.0;
        let (topic, payload) = (to?, Payload::new(message));
        origin.call(options.as_deref(), |it| {
            act(it, it.parcel_for(&topic, payload, Payload::copy::<M>)?)
        })
    }
}

/// A builder whose message can be offered to the runtime.
pub trait Offer {
    fn offer(self) -> Accepted;
}

impl<M: Message> Offer for Tell<'_, M> {
    #[inline(always)]
    fn offer(self) -> Accepted {
        let Draft { origin, message, to, options } = self.0;
        let cell = to.resolve(origin.core())?;
        let message = match origin.express().filter(|_| options.is_none()) {
            Some(express) => match express.tell(&cell, message) {
                Ok(()) => return accepted_without(options),
                Err(message) => message,
            },
            None => message,
        };
        origin.tell(options, &cell, Payload::new(message))
    }
}

impl<M: Message + Clone> Offer for Publish<'_, M> {
    #[inline(always)]
    fn offer(self) -> Accepted {
        let Draft { origin, message, to, options } = self.0;
        let (topic, copy) = (to?, Payload::copy::<M>);
        let message = match origin.express().filter(|_| options.is_none()) {
            Some(express) => match express.publish(origin.core(), &topic, message) {
                Ok(()) => return accepted_without(options),
                Err(message) => message,
            },
            None => message,
        };
        origin.publish(options, &topic, Payload::new(message), copy)
    }
}

/// There are no options, and the compiler would still make a call to drop them.
#[inline(always)]
fn accepted_without(options: Option<Box<Options>>) -> Accepted {
    std::mem::forget(options);
    Ok(None)
}

impl<M: Message> IntoFuture for Tell<'_, M> {
    type Output = Result<()>;
    type IntoFuture = Acceptance<Self>;

    #[inline(always)]
    fn into_future(self) -> Self::IntoFuture {
        Acceptance(ManuallyDrop::new(Stage::Unsent(self)))
    }
}

impl<M: Message + Clone> IntoFuture for Publish<'_, M> {
    type Output = Result<()>;
    type IntoFuture = Acceptance<Self>;

    #[inline(always)]
    fn into_future(self) -> Self::IntoFuture {
        Acceptance(ManuallyDrop::new(Stage::Unsent(self)))
    }
}

/// Finishes when the runtime has accepted the message.
#[must_use = "futures do nothing unless they are awaited"]
pub struct Acceptance<B>(ManuallyDrop<Stage<B>>);

enum Stage<B> {
    Unsent(B),
    Waiting(BoxFuture<'static, Result<()>>),
    Over,
}

impl<B> Acceptance<B> {
    #[inline(always)]
    fn take(&mut self) -> Stage<B> {
        std::mem::replace(&mut self.0, Stage::Over)
    }

    #[cold]
    fn give_up(&mut self) {
        drop(self.take());
    }
}

/// By hand, as the compiler's own would be a call for each message, nearly always for nothing.
impl<B> Drop for Acceptance<B> {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(*self.0, Stage::Over) {
            self.give_up();
        }
    }
}

/// The message is never pinned.
impl<B> Unpin for Acceptance<B> {}

impl<B: Offer> Future for Acceptance<B> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut waiting = match self.take() {
            Stage::Unsent(builder) => match builder.offer()? {
                Some(waiting) => waiting,
                None => return Poll::Ready(Ok(())),
            },
            Stage::Waiting(waiting) => waiting,
            Stage::Over => return Poll::Pending,
        };
        let accepted = waiting.as_mut().poll(cx);
        if accepted.is_pending() {
            *self.0 = Stage::Waiting(waiting);
        }
        accepted
    }
}

super::opaque_debug!(Tell<'a, M>, Publish<'a, M>, Acceptance<B>);
