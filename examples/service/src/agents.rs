//! The count-down agents. They know nothing of HTTP, cancellation or limits.

use std::time::Duration;

use agentbus::prelude::*;

#[derive(Clone, Message, serde::Deserialize)]
pub(crate) struct Count {
    from: u64,
    /// Milliseconds to wait after each step.
    pause_ms: Option<u32>,
}

#[derive(Message, serde::Serialize)]
pub(crate) struct Counted(u64);

pub(crate) struct Modifier;

#[agent(default_subscription)]
impl Modifier {
    #[handler]
    async fn count(&mut self, count: Count, ctx: &Context) -> Result<()> {
        let from = count.from.saturating_sub(1);
        ctx.emit(Counted(from)).await?;
        let next = ctx.publish(Count { from, ..count }, DefaultTopic);
        match count.pause_ms {
            Some(pause) => next.after(Duration::from_millis(pause.into())).await.map(drop),
            None => next.await,
        }
    }
}

pub(crate) struct Checker;

#[agent(default_subscription)]
impl Checker {
    #[handler]
    async fn count(&mut self, count: Count, ctx: &Context) -> Result<()> {
        if count.from > 1 { ctx.publish(count, DefaultTopic).await } else { Ok(()) }
    }
}
