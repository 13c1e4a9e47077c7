//! The stream of a scope's events.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::{FusedFuture, maybe_done};
use futures_util::stream::{self, Stream, StreamExt};

use super::outlet::Outlet;
use crate::context::ScopeHandle;
use crate::error::{Error, ErrorKind, Result};
use crate::message::Message;
use crate::payload::TypeInfo;
use crate::router::{BreakableWait, Until};
use crate::scope::{Reader, ScopeState, events};
use crate::wire::Coder;

/// An entry of an [`Events`] stream. It will never have more variants.
#[derive(Debug)]
pub enum Event<E, T = ()> {
    /// A handler emitted this.
    Item(E),
    /// The last entry: the scope's failures, or why it ended early. In a
    /// [`stream`](crate::Scope::stream), it is otherwise the result of the work.
    End(Result<T>),
}

/// A scope's events, followed by exactly one [`Event::End`].
///
/// The end comes when no [`Scope`](crate::Scope) handle is left and the work is done, so
/// [`detach`](crate::Scope::detach) the scope after sending. It also comes when the scope ends
/// early: after a cancel at once, and otherwise after the events so far.
///
/// Dropping the stream before its end cancels the scope.
///
/// ```
/// # use agentbus::{Event, prelude::*};
/// # #[derive(Message)]
/// # struct Prompt(&'static str);
/// # #[derive(Message)]
/// # struct Token(String);
/// # async fn serve(runtime: Runtime) -> Result<()> {
/// let scope = runtime.scope().open();
/// let mut tokens = scope.events::<Token>()?;
/// scope.tell(Prompt("hello"), ("writer", "7")).await?;
/// scope.detach();
/// while let Some(event) = tokens.next().await {
///     match event {
///         Event::Item(Token(token)) => print!("{token}"),
///         Event::End(result) => result?,
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[must_use = "dropping the stream cancels the scope"]
pub struct Events<E, T = ()> {
    entries: Outlet<Event<E, T>>,
    /// Until the end has been read.
    scope: Option<ScopeHandle>,
    /// The wait of the handler that last polled it as a stream, with its message's serial number.
    wait: Option<(u64, BreakableWait)>,
}

struct CancelOnDrop(Arc<ScopeState>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl<E: Message, T: Send + 'static> Events<E, T> {
    /// Reading the stream polls `work`, whose result it ends with.
    pub(super) fn open(
        handle: &ScopeHandle,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Self> {
        let scope = &handle.state;
        if !events::open(scope, Reader::Local(TypeInfo::of::<E>(), Coder::of::<E>())) {
            let text = "the scope already has an event stream";
            return Err(Error::new(ErrorKind::InvalidOption, text));
        }
        let reading = (CancelOnDrop(scope.clone()), Box::pin(maybe_done(work)));
        let entries = stream::unfold(Some(reading), async |reading| {
            let (scope, mut work) = reading?;
            let event = loop {
                tokio::select! {
                    biased;
                    () = &mut work, if !work.is_terminated() => {}
                    event = events::next(&scope.0) => break event,
                }
            };
            if let Some(event) = event.and_then(|event| event.downcast().ok()) {
                return Some((Event::Item(event), Some((scope, work))));
            }
            let end = match (work.as_mut().take_output(), scope.0.take_result()) {
                (Some(Err(own)), Err(others)) => Err(own.with_failures_of(&others)),
                (Some(result), Ok(())) => result,
                (_, Err(reason)) => Err(reason),
                (None, Ok(())) => Err(Error::new(ErrorKind::Cancelled, "the scope has ended")),
            };
            Some((Event::End(end), None))
        });
        Ok(Self { entries: Outlet::new(entries), scope: Some(handle.clone()), wait: None })
    }
}

impl<E, T> Events<E, T> {
    /// The next entry, or `None` after the end. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Event<E, T>> {
        if let Poll::Ready(entry) = poll_fn(|cx| Poll::Ready(self.poll_entry(cx))).await {
            return entry;
        }
        let scope = self.scope.clone().filter(|scope| !scope.covers_caller());
        let wait = scope.as_ref().and_then(|scope| scope.add_wait(Until::Event));
        tokio::select! {
            biased;
            entry = poll_fn(|cx| self.poll_entry(cx)) => return entry,
            deadlock = BreakableWait::broken(wait) => scope?.state.end(Err(deadlock)),
        }
        poll_fn(|cx| self.poll_entry(cx)).await
    }

    fn poll_entry(&mut self, cx: &mut Context<'_>) -> Poll<Option<Event<E, T>>> {
        let entry = ready!(self.entries.stream().poll_next_unpin(cx));
        self.wait = None;
        self.scope.take_if(|_| matches!(entry, Some(Event::End(_))));
        Poll::Ready(entry)
    }
}

impl<E, T> Stream for Events<E, T> {
    type Item = Event<E, T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let ready @ Poll::Ready(_) = self.poll_entry(cx) {
            return ready;
        }
        let Self { scope: Some(scope), wait, .. } = &mut *self else { return Poll::Pending };
        let handler = scope.calling_handler().filter(|_| !scope.covers_caller());
        if wait.as_ref().map(|(serial, _)| *serial) != handler {
            *wait = handler.and_then(|serial| Some((serial, scope.add_wait(Until::Polled)?)));
        }
        let Some((_, wait)) = wait else { return Poll::Pending };
        scope.state.end(Err(ready!(wait.poll(cx))));
        self.poll_entry(cx)
    }
}

super::opaque_debug!(Events<E, T>);
