//! The guard around user code.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use super::{CURRENT, Context};
use crate::cold::ColdOption;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::scheduler::Deadline;
use crate::unwind::catch_panic;

/// Polls user code within its context and span, and keeps it to its type's `handler_timeout`.
#[derive(Default)]
pub(crate) struct Guard(ColdOption<Box<Deadline>>);

/// Awaits user code under a [`Guard`].
pub(crate) fn guard<'a, F: Future + ?Sized>(
    ctx: &'a Context,
    mut code: Pin<&'a mut F>,
) -> impl Future<Output = Result<F::Output>> {
    let mut guard = Guard::default();
    poll_fn(move |cx| guard.poll(ctx, cx, |cx| code.as_mut().poll(cx)))
}

impl Guard {
    /// An error means that the code panicked or timed out.
    #[inline(always)]
    pub(crate) fn poll<T>(
        &mut self,
        ctx: &Context,
        cx: &mut task::Context<'_>,
        code: impl FnOnce(&mut task::Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T>> {
        let entered = ctx.header.span().map(tracing::Span::enter);
        let polled = CURRENT.set(ctx, || catch_panic(|| code(cx)));
        drop(entered);
        match (polled, ctx.cell.kind.handler_timeout) {
            (Ok(Poll::Ready(output)), _) => Poll::Ready(Ok(output)),
            (Ok(Poll::Pending), Some(limit)) if ctx.role.is_handler() || ctx.outbox().is_some() => {
                self.poll_timeout(ctx, limit, cx).map(Err)
            }
            (Ok(Poll::Pending), _) => Poll::Pending,
            (Err(panic), _) => Poll::Ready(Err(panic.into())),
        }
    }

    /// The clock starts at the handler's first wait, so one that never waits never reads it.
    fn poll_timeout(
        &mut self,
        ctx: &Context,
        limit: Duration,
        cx: &task::Context<'_>,
    ) -> Poll<Error> {
        let deadlines = &ctx.router.scheduler.deadlines;
        let start = || Box::new(deadlines.insert(host::after(limit), cx.waker().clone()));
        let timed_out =
            |()| Error::new(ErrorKind::Timeout, format!("it ran past its timeout of {limit:?}"));
        self.0.get_or_insert_with(start).poll(cx).map(timed_out)
    }
}
