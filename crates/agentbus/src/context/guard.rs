//! The guard around user code.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;

use super::{CURRENT, Context};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::unwind::catch_panic;

/// Polls user code within its context and span. An error means that it panicked or timed out.
#[inline(always)]
pub(crate) fn guard<'a, F: Future + ?Sized>(
    ctx: &'a Context,
    mut code: Pin<&'a mut F>,
) -> impl Future<Output = Result<F::Output>> {
    let mut time_limit = None;
    poll_fn(move |cx| {
        let entered = ctx.header.span().map(tracing::Span::enter);
        let polled = CURRENT.set(ctx, || catch_panic(|| code.as_mut().poll(cx)));
        drop(entered);
        match polled {
            Ok(Poll::Ready(output)) => Poll::Ready(Ok(output)),
            Ok(Poll::Pending) => poll_time_limit(ctx, &mut time_limit, cx).map(Err),
            Err(panic) => Poll::Ready(Err(panic.into())),
        }
    })
}

/// The clock starts at the handler's first wait, so one that never waits never reads it.
fn poll_time_limit(
    ctx: &Context,
    timer: &mut Option<BoxFuture<'static, ()>>,
    cx: &mut task::Context<'_>,
) -> Poll<Error> {
    let limit = ctx.cell.kind.handler_timeout;
    let Some(limit) = limit.filter(|_| ctx.role.is_handler()) else { return Poll::Pending };
    let timer = timer.get_or_insert_with(|| {
        let deadlines = &ctx.router.scheduler.deadlines;
        let deadline = deadlines.insert(host::after(limit), cx.waker().clone());
        Box::pin(poll_fn(move |cx| deadline.poll(cx)))
    });
    (timer.as_mut().poll(cx))
        .map(|()| Error::new(ErrorKind::Timeout, format!("it ran past its timeout of {limit:?}")))
}
