//! Keeps what a durable handler has done when it cannot finish.
//!
//! The runtime rolls back a durable handler that fails. An agent would so forget the tools that it
//! has run, and run them again when it is next asked. One whose scope has ended would also be run
//! again without the scope, and call its model for nobody. It gives an error answer instead.

use agentbus::{Context, Error, Result};

/// Whether failing with this error would lose what the handler has done.
pub(crate) fn would_be_lost(ctx: &Context, error: &Error) -> bool {
    !error.is_transient() && ctx.is_durable()
}

/// Whether a handler has met this error as its message was cancelled, and not as the runtime has cut
/// it off.
pub(crate) async fn is_called_off(ctx: &Context, error: &Error) -> bool {
    ctx.is_cancelled() && !error.is_transient() && !ctx.cancelled().await.is_transient()
}

/// Reports a failure as that of a told message, though the handler commits.
pub(crate) fn report(ctx: &Context, error: Error) {
    let failure = error.clone();
    if ctx.spawn(async move |_| Err(failure)).is_err() {
        tracing::error!(agent = %ctx.id(), %error, "a turn failed");
    }
}

/// What a handler returns once it has tried to send its answer. One that cannot be delivered is no
/// reason to take back what was done.
pub(crate) async fn after_answer<T>(ctx: &Context, sent: Result<Option<T>>) -> Result<Option<T>> {
    match sent {
        Err(error) if is_called_off(ctx, &error).await => Ok(None),
        Err(error) if would_be_lost(ctx, &error) => {
            report(ctx, error);
            Ok(None)
        }
        sent => sent,
    }
}
