//! What may cut a wait short.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{self, Poll};
use std::time::Duration;

use tokio_util::sync::WaitForCancellationFutureOwned;

use crate::envelope::{Extras, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::router::Router;
use crate::scheduler::Deadline;
use crate::scope::EndWatch;

/// It keeps no scope from being idle.
#[derive(Default)]
pub(crate) struct Watch {
    token: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    scope: Option<EndWatch>,
    timeout: Option<Duration>,
    /// Set at the first wait.
    deadline: Option<Deadline>,
}

impl Watch {
    /// For the sender of a message that has these extras.
    pub(crate) fn of_sender(extras: Option<&Extras>, timeout: Option<Duration>) -> Self {
        let Some(Extras { token, ticket, own, .. }) = extras else {
            return Self { timeout, ..Self::default() };
        };
        let ticket = ticket.as_ref().filter(|_| !own.as_ref().is_some_and(|it| it.outlasts_scope));
        let token = token.as_ref().filter(|_| !own.as_ref().is_some_and(|it| it.outlasts_token));
        Self {
            token: token.map(|it| Box::pin(it.token.clone().cancelled_owned())),
            scope: ticket.map(|ticket| EndWatch::new(ticket.scope())),
            timeout,
            deadline: None,
        }
    }

    /// For the handler of a message, or for work that it has begun.
    pub(crate) fn of_handler(header: &Header) -> Self {
        let token = header.token().map(|token| Box::pin(token.clone().cancelled_owned()));
        Self { token, ..Self::of_scope(header) }
    }

    pub(super) fn of_scope(header: &Header) -> Self {
        Self { scope: header.scope().map(EndWatch::new), ..Self::default() }
    }

    /// Polls `wait`. Cancellation wins over a result, and a result wins over the timeout.
    #[inline]
    pub(super) fn poll<T>(
        &mut self,
        cx: &mut task::Context<'_>,
        router: &Router,
        wait: impl FnOnce(&mut task::Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T>> {
        self.scope.iter().try_for_each(|watch| watch.scope().check_live())?;
        if self.token.as_mut().is_some_and(|token| token.as_mut().poll(cx).is_ready()) {
            let text = "the cancellation token was cancelled";
            return Poll::Ready(Err(Error::new(ErrorKind::Cancelled, text)));
        }
        if let Poll::Ready(result) = wait(cx) {
            return Poll::Ready(Ok(result));
        }
        if let Some(watch) = &mut self.scope {
            watch.register(cx.waker());
            watch.scope().check_live()?;
        }
        let Some(timeout) = self.timeout else { return Poll::Pending };
        if let Some(deadline) = &self.deadline {
            let timed_out =
                || Error::new(ErrorKind::Timeout, format!("timed out after {timeout:?}"));
            return deadline.poll(cx).map(|()| Err(timed_out()));
        }
        router.scheduler.start()?;
        let deadlines = &router.scheduler.deadlines;
        self.deadline = Some(deadlines.insert(host::after(timeout), cx.waker().clone()));
        Poll::Pending
    }

    /// Awaits `wait`, as [`poll`](Self::poll) says.
    pub(crate) async fn over<T>(
        &mut self,
        router: &Router,
        wait: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut wait = pin!(wait);
        poll_fn(|cx| self.poll(cx, router, |cx| wait.as_mut().poll(cx))).await?
    }

    /// Keeps only the timeout, for a message that can no longer be taken back.
    pub(super) fn ignore_cancellation(&mut self) {
        (self.token, self.scope) = (None, None);
    }
}
