//! The stream of a scope's events.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, Stream, StreamExt};

use super::outlet::Outlet;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::ScopeState;
use crate::message::Message;

/// An entry of an [`Events`] stream. It will never have more variants.
#[derive(Debug)]
pub enum Event<E> {
    /// A handler emitted this.
    Item(E),
    /// The last entry: the scope's failures, or why it ended early.
    End(Result<()>),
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
pub struct Events<E>(Outlet<Event<E>>);

struct CancelOnDrop(Arc<ScopeState>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl<E: Message> Events<E> {
    pub(super) fn open(scope: &Arc<ScopeState>) -> Result<Self> {
        if !scope.open_events::<E>() {
            return Err(Error::new(
                ErrorKind::InvalidOption,
                "the scope already has an event stream",
            ));
        }
        let events = stream::unfold(Some(CancelOnDrop(scope.clone())), async |scope| {
            let scope = scope?;
            Some(match scope.0.next_event().await.and_then(|event| event.downcast().ok()) {
                Some(event) => (Event::Item(event), Some(scope)),
                None => (Event::End(scope.0.take_result()), None),
            })
        });
        Ok(Self(Outlet::new(events)))
    }
}

impl<E> Events<E> {
    /// The next entry, or `None` after the end. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Event<E>> {
        self.0.stream().next().await
    }
}

impl<E> Stream for Events<E> {
    type Item = Event<E>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event<E>>> {
        self.0.stream().poll_next_unpin(cx)
    }
}

super::opaque_debug!(Events<E>);
