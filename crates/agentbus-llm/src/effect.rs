//! Runs outside work on behalf of a handler, if there is one.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use agentbus::{Context, ErrorKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;

/// Runs work that a durable handler must not repeat once it has finished, and gives it its
/// idempotency key. The work is dropped once the handler's message is cancelled.
pub(crate) fn once<T, F>(
    ctx: Option<&Context>,
    name: &str,
    work: impl FnOnce(Option<String>) -> F + Send,
) -> impl Future<Output = Result<T>>
where
    T: Serialize + DeserializeOwned + Send,
    F: Future<Output = Result<T>> + Send,
{
    run(ctx, name, OnCancel::Drop, work)
}

/// As [`once`], for work that changes something outside. Once a durable handler has begun it, or a
/// person has approved it, it finishes after a cancel, or nobody would know what came of it.
pub(crate) fn to_the_end<T, F>(
    ctx: Option<&Context>,
    name: &str,
    is_approved: bool,
    work: impl FnOnce(Option<String>) -> F + Send,
) -> impl Future<Output = Result<T>>
where
    T: Serialize + DeserializeOwned + Send,
    F: Future<Output = Result<T>> + Send,
{
    let must_finish = is_approved || ctx.is_some_and(Context::is_durable);
    run(ctx, name, if must_finish { OnCancel::Finish } else { OnCancel::Drop }, work)
}

#[derive(PartialEq)]
enum OnCancel {
    Drop,
    Finish,
}

async fn run<T, F>(
    ctx: Option<&Context>,
    name: &str,
    on_cancel: OnCancel,
    work: impl FnOnce(Option<String>) -> F + Send,
) -> Result<T>
where
    T: Serialize + DeserializeOwned + Send,
    F: Future<Output = Result<T>> + Send,
{
    // Each future around it would have a copy, on the stack too.
    let work = |key| Box::pin(work(key));
    let Some(ctx) = ctx else { return work(None).await };
    let (has_begun, has_finished) = (AtomicBool::new(false), AtomicBool::new(false));
    let mut effect = pin!(ctx.effect(name, |key| async {
        has_begun.store(true, Relaxed);
        let result = work(Some(key)).await?;
        has_finished.store(true, Relaxed);
        Ok(result)
    }));
    let reason = match ctx.cancellable(&mut effect).await {
        Ok(result) => return Ok(result?),
        Err(reason) => reason,
    };
    // After a close it runs again with the same key, so it need not hold that up.
    let may_finish = on_cancel == OnCancel::Finish && reason.kind() != ErrorKind::Closed;
    // The result of finished work is on the way to the store, and must not be lost.
    if has_finished.load(Relaxed) || may_finish && has_begun.load(Relaxed) {
        return Ok(effect.await?);
    }
    Err(reason.into())
}
