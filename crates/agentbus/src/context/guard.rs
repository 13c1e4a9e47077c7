//! The guard around user code.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{self, Poll, ready};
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
    /// An error means that the code panicked, timed out or was cancelled by an operator.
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
        let ended = match (polled, ctx.cell.kind.handler_timeout) {
            (Ok(Poll::Ready(output)), _) => Ok(output),
            (Ok(Poll::Pending), _) if ctx.cell.is_cancelled() && ctx.role.is_handler() => {
                Err(Error::by_operator())
            }
            (Ok(Poll::Pending), Some(limit)) if ctx.handles_message() => {
                Err(ready!(self.poll_timeout(ctx, limit, cx)))
            }
            (Ok(Poll::Pending), _) => return Poll::Pending,
            (Err(panic), _) => Err(panic.into()),
        };
        if let Some(sample) = ctx.header.sample().filter(|_| ctx.handles_message()) {
            ctx.cell.kind.counters.measures.end(sample);
        }
        Poll::Ready(ended)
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
