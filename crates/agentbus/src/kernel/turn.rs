//! One stretch of work on an agent's instance, and the guard around the user code in it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{self, Poll, Waker};

use futures_util::future::BoxFuture;
use tokio_util::sync::ReusableBoxFuture;

use super::background::Work;
use super::context::{BoxedInstance, CURRENT, Context, Role};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::payload::Payload;
use crate::sync::thread_local;
use crate::unwind::{Panic, contain};

/// A future that owns the instance until it ends.
///
/// Its allocation comes from a pool of the thread, so handling a message allocates nothing and an
/// idle agent keeps no future.
pub(crate) struct Turn {
    future: Reusable,
    bucket: u8,
}

type Reusable = ReusableBoxFuture<'static, Finished>;

pub(crate) struct Finished {
    pub(crate) instance: Option<BoxedInstance>,
    pub(crate) outcome: Outcome,
}

/// How a handler ended.
#[expect(missing_debug_implementations, reason = "seals `HandlerOutput`")]
pub enum Outcome {
    /// Nothing is left to do: a one-way message was handled, or the turn did its own accounting.
    Done,
    Replied(Payload),
    Deferred(Box<Work>),
    /// No handler wanted the message, which is here unless the unhandled hook took it.
    Unhandled(Option<Box<Payload>>),
    Failed(Error),
    /// It panicked or timed out, so the instance cannot be trusted.
    Crashed(Error),
}

/// The pool sorts allocations by size. Two sizes that share a bucket only cost a reallocation.
const BUCKETS: usize = 64;
/// Enough for the deepest nest of requests.
const POOLED_PER_BUCKET: usize = 20;
const LARGEST_POOLED: usize = 8192;

thread_local! {
    static POOL: RefCell<[Vec<Reusable>; BUCKETS]> =
        const { RefCell::new([const { Vec::new() }; BUCKETS]) };
}

impl Turn {
    /// Takes a closure so that the future is built after the pool is searched, in its place.
    #[inline(always)]
    pub(crate) fn new<F>(future: impl FnOnce() -> F) -> Self
    where
        F: Future<Output = Finished> + Send + 'static,
    {
        let size = size_of::<F>();
        let bucket = if size <= LARGEST_POOLED { size / 8 % BUCKETS } else { BUCKETS };
        let pooled = POOL.try_with(|pool| pool.borrow_mut().get_mut(bucket)?.pop());
        let future = match pooled {
            Ok(Some(mut pooled)) => {
                pooled.set(future());
                pooled
            }
            _ => Reusable::new(future()),
        };
        Self { future, bucket: bucket as u8 }
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<Finished> {
        // Handlers have their own guard. This one catches destructors, which take the instance.
        contain(|| self.future.poll(&mut task::Context::from_waker(waker))).unwrap_or_else(
            |panic| {
                Poll::Ready(Finished { instance: None, outcome: Outcome::Crashed(panic.into()) })
            },
        )
    }

    /// Pools the allocation of a turn that has finished.
    #[inline(always)]
    pub(super) fn recycle(self) {
        let _ = POOL.try_with(|pool| {
            if let Some(bucket) = pool.borrow_mut().get_mut(usize::from(self.bucket))
                && bucket.len() < POOLED_PER_BUCKET
            {
                bucket.push(self.future);
            }
        });
    }
}

impl From<Panic> for Error {
    #[cold]
    fn from(panic: Panic) -> Self {
        Self::new(ErrorKind::Panicked, panic.to_string())
    }
}

/// Runs user code within its context and span. An error means that it panicked or timed out.
#[inline(always)]
pub(crate) fn guard<'a, F: Future + ?Sized>(
    ctx: &'a Context,
    mut code: Pin<&'a mut F>,
) -> impl Future<Output = Result<F::Output>> {
    let mut time_limit = None;
    poll_fn(move |cx| {
        let _entered = ctx.header.span().map(tracing::Span::enter);
        match CURRENT.set(ctx, || contain(|| code.as_mut().poll(cx))) {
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
    let limit = ctx.cell.kind.config.handler_timeout;
    let Some(limit) = limit.filter(|_| ctx.role != Role::Background) else { return Poll::Pending };
    // Unconstrained, or a handler that always uses up tokio's budget would never time out.
    let timer =
        timer.get_or_insert_with(|| Box::pin(tokio::task::unconstrained(host::sleep(limit))));
    (timer.as_mut().poll(cx))
        .map(|()| Error::new(ErrorKind::Timeout, format!("it ran past its timeout of {limit:?}")))
}
