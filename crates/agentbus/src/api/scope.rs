//! One handle for everything that a request causes.

use std::any::Any;
use std::time::Duration;

use super::runtime::Runtime;
use super::scope_events::Events;
use super::sending::{sending, try_sending};
use crate::context::{Origin, ScopeHandle};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Message;
use crate::recorder::Recorder;
use crate::router::{BreakableWait, Until};
use crate::scope::ScopeSettings;
use crate::send_fn::SendFn;
use crate::values::{Reach, ScopeValue};

/// Covers the messages sent through it, and all sends, publishes, timers and spawned work that they
/// cause, while other requests share the runtime and its agents.
///
/// A scope *ends* early if it is cancelled, times out or reaches its message limit. Then its queued
/// messages become dead letters, new ones are refused, its timers and spawned work are dropped, and
/// every wait in its handlers that the library offers fails.
///
/// **Dropping the last handle cancels what is left**, unless it was [detached](Self::detach). If
/// nobody had waited for the scope, the failures that this causes come back from the runtime.
///
/// ```
/// # use agentbus::prelude::*;
/// # use std::time::Duration;
/// # #[derive(Clone, Message)]
/// # struct Question(&'static str);
/// # async fn serve(runtime: Runtime) -> Result<()> {
/// let scope = runtime.scope().timeout(Duration::from_secs(30)).message_limit(1_000).open();
/// scope.publish(Question("why?"), ("default", "conversation-7")).await?;
/// scope.idle().await
/// # }
/// ```
#[must_use = "dropping a scope cancels its work"]
pub struct Scope(ScopeHandle);

impl Clone for Scope {
    fn clone(&self) -> Self {
        self.0.state.add_handle();
        Self(self.0.clone())
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.0.state.drop_handle();
    }
}

/// Settings for a [`Scope`].
#[must_use = "finish with `open`"]
pub struct ScopeBuilder<'a> {
    runtime: &'a Runtime,
    settings: ScopeSettings,
}

impl Runtime {
    /// Begins a [`Scope`]. One that a handler opens lies within that handler's own, up to 64 deep.
    pub fn scope(&self) -> ScopeBuilder<'_> {
        ScopeBuilder { runtime: self, settings: ScopeSettings::default() }
    }
}

impl ScopeBuilder<'_> {
    /// Ends the scope with [`Timeout`](crate::ErrorKind::Timeout) this long after it opens. By
    /// default it has no deadline.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }

    /// Ends the scope with [`LimitExceeded`](crate::ErrorKind::LimitExceeded) at the first send,
    /// tell or publish beyond this many. One that a full mailbox refuses counts too, so this also
    /// ends a loop of retries. By default there is no limit.
    pub fn message_limit(mut self, messages: u64) -> Self {
        self.settings.message_limit = messages;
        self
    }

    /// How many unread events make handlers wait. The default is 1,024.
    pub fn event_capacity(mut self, events: usize) -> Self {
        self.settings.event_capacity = events;
        self
    }

    /// Adds a value for handlers to read with [`Context::value`](crate::Context::value). It
    /// replaces an earlier one of its type.
    ///
    /// If its type derives [`Message`] with a wire name, it travels with each message that is stored or
    /// leaves the process. Otherwise such a message is refused.
    pub fn value(self, value: impl Any + Send + Sync) -> Self {
        self.with(ScopeValue::new(value, Reach::Travels))
    }

    /// As [`value`](Self::value), for one that stays in this process. A durable handler may not find it.
    pub fn local_value(self, value: impl Any + Send + Sync) -> Self {
        self.with(ScopeValue::new(value, Reach::Local))
    }

    /// As [`value`](Self::value), for the one that says on whose behalf the messages are sent. A message
    /// id that is repeated under another identity fails with [`Conflict`](ErrorKind::Conflict).
    pub fn identity(self, value: impl Message + Sync) -> Self {
        self.with(ScopeValue::new(value, Reach::Identity))
    }

    fn with(mut self, value: ScopeValue) -> Self {
        self.settings.values.push(value);
        self
    }

    /// Records the scope's deliveries.
    pub fn recorder(mut self, recorder: Recorder) -> Self {
        self.settings.recorder = Some(recorder);
        self
    }

    /// Makes the scope stand alone, even if a handler opens it.
    pub fn unscoped(mut self) -> Self {
        self.settings.stands_alone = true;
        self
    }

    /// Opens the scope.
    pub fn open(self) -> Scope {
        let Self { runtime, settings } = self;
        let parent =
            runtime.origin().call(|caller| Some(caller.handler?.inherited_scope()?.into_owned()));
        let router = runtime.core.for_scopes.local().clone();
        Scope(ScopeHandle {
            state: router.open_scope(parent.filter(|_| !settings.stands_alone), settings),
            router,
        })
    }
}

impl Scope {
    #[inline(always)]
    fn origin(&self) -> Origin<'_> {
        Origin::Scope(&self.0)
    }

    sending!();
    try_sending!();

    /// Waits until nothing in the scope is queued, running, spawned or due from a one-shot timer,
    /// and returns the failures of its told and published messages. More can be sent afterwards.
    ///
    /// If the scope ends early, this returns the reason at once, while handlers that do not watch
    /// for it may still be running. Dropping the future changes nothing.
    pub async fn idle(&self) -> Result<()> {
        let state = &self.0.state;
        state.set_awaited();
        if self.0.covers_caller() {
            let text = "a handler cannot wait for its own scope to be idle";
            return Err(Error::new(ErrorKind::Deadlock, text));
        }
        if !state.is_settled() {
            tokio::select! {
                biased;
                settled = state.settled() => settled?,
                deadlock = BreakableWait::broken(self.0.add_wait(Until::Idle)) => return Err(deadlock),
            }
        }
        state.take_result()
    }

    /// Ends the scope with [`Cancelled`](crate::ErrorKind::Cancelled).
    pub fn cancel(&self) {
        self.0.state.cancel();
    }

    /// Gives up this handle, and lets the scope's work run to its end without one. Failures go to
    /// the event stream if there is one, and otherwise to the runtime.
    pub fn detach(self) {
        self.0.state.detach();
    }

    /// The stream of the events of type `E` that handlers [`emit`](crate::Context::emit) from now
    /// on. A scope has one stream; asking again fails. Events that have a wire name also come from
    /// other workers, for what is sent after this call.
    pub fn events<E: Message>(&self) -> Result<Events<E>> {
        Events::open(&self.0, std::future::ready(Ok(())))
    }

    /// As [`events`](Self::events), for a request whose reply should end the stream. Reading the
    /// stream runs `work`, and then [detaches](Self::detach) this handle.
    ///
    /// The end is the error of `work`, or else the scope's, or else what `work` gave.
    ///
    /// ```
    /// # use agentbus::{Event, prelude::*};
    /// # #[derive(Message)]
    /// # #[message(reply = String)]
    /// # struct Prompt(&'static str);
    /// # #[derive(Message)]
    /// # struct Token(String);
    /// # async fn serve(runtime: Runtime) -> Result<()> {
    /// let scope = runtime.scope().open();
    /// let mut turn = scope.stream(async |scope| scope.send(Prompt("hi"), "writer/7").await)?;
    /// while let Some(event) = turn.next().await {
    ///     match event {
    ///         Event::Item(Token(token)) => print!("{token}"),
    ///         Event::End(answer) => println!("\n{}", answer?),
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn stream<E, T, F>(self, work: F) -> Result<Events<E, T>>
    where
        E: Message,
        T: Send + 'static,
        F: AsyncFnOnce(&Self) -> Result<T> + Send + 'static,
        F: for<'a> SendFn<(&'a Self,), Result<T>>,
    {
        Events::open(&self.0.clone(), async move {
            let result = work.invoke((&self,)).await;
            self.detach();
            result
        })
    }
}

super::opaque_debug!(Scope, ScopeBuilder<'a>);
