//! Runs outside work on behalf of a handler, if there is one.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use agentbus::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;

/// Runs work that a durable handler must not repeat once it has finished, and gives it its
/// idempotency key. The work is dropped once the handler's message is cancelled.
pub(crate) async fn once<T, F>(
    ctx: Option<&Context>,
    name: &str,
    work: impl FnOnce(Option<String>) -> F + Send,
) -> Result<T>
where
    T: Serialize + DeserializeOwned + Send,
    F: Future<Output = Result<T>> + Send,
{
    let Some(ctx) = ctx else { return work(None).await };
    let has_finished = AtomicBool::new(false);
    let mut effect = pin!(ctx.effect(name, |key| async {
        let result = work(Some(key)).await?;
        has_finished.store(true, Relaxed);
        Ok(result)
    }));
    match ctx.cancellable(&mut effect).await {
        // Its result is on the way to the store, and must not be lost.
        Err(_) if has_finished.load(Relaxed) => Ok(effect.await?),
        result => Ok(result??),
    }
}
