//! The agent that every workload uses, and the signals that it gives the driver.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use agentbus::prelude::*;
use agentbus_bench::burn;
use tokio::sync::Notify;

static PENDING: AtomicU64 = AtomicU64::new(0);
static DONE: Notify = Notify::const_new();

/// Sets how many signals end the next wait. Call it before sending.
pub(crate) fn expect_signals(count: u64) {
    PENDING.store(count, Ordering::SeqCst);
}

pub(crate) async fn signals() {
    DONE.notified().await;
}

fn signal() {
    if PENDING.fetch_sub(1, Ordering::AcqRel) == 1 {
        DONE.notify_one();
    }
}

/// Stands in for I/O: wakes itself and is pending once.
fn pause() -> impl Future<Output = ()> {
    let mut first = true;
    poll_fn(move |cx| {
        if std::mem::take(&mut first) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    })
}

#[derive(Message)]
#[message(reply = u64)]
pub(crate) struct Ask(pub(crate) u64);

#[derive(Message)]
#[message(reply = u64)]
pub(crate) struct Nest(pub(crate) u64);

#[derive(Clone, Message)]
pub(crate) struct Add(pub(crate) u64);

#[derive(Message)]
pub(crate) struct Work(pub(crate) u64);

#[derive(Message)]
pub(crate) struct Hop(pub(crate) u64);

/// A `Hop` that goes on by the default topic.
#[derive(Clone, Message)]
pub(crate) struct TopicHop(pub(crate) u64);

#[derive(Message)]
pub(crate) struct Wait(pub(crate) u64);

#[derive(Message)]
pub(crate) struct Link(pub(crate) Address<Node>);

pub(crate) struct Node {
    sum: u64,
    quota: u32,
    left: u32,
    next: Option<Address<Node>>,
}

#[agent]
impl Node {
    /// It signals after every `quota` messages of `Add` or `Work`.
    pub(crate) fn new(quota: u32) -> Self {
        Self { sum: 0, quota, left: quota, next: None }
    }

    #[handler]
    async fn ask(&mut self, Ask(v): Ask, _: &Context) -> Result<u64> {
        self.sum += v;
        Ok(self.sum)
    }

    #[handler]
    async fn add(&mut self, Add(v): Add, _: &Context) -> Result<()> {
        self.count(v);
        Ok(())
    }

    #[handler]
    async fn work(&mut self, Work(v): Work, _: &Context) -> Result<()> {
        self.count(burn(v));
        Ok(())
    }

    #[handler]
    async fn hop(&mut self, Hop(v): Hop, ctx: &Context) -> Result<()> {
        match (self.goes_on(v), &self.next) {
            (true, Some(next)) => ctx.tell(Hop(v - 1), next).await,
            _ => Ok(()),
        }
    }

    #[handler]
    async fn topic_hop(&mut self, TopicHop(v): TopicHop, ctx: &Context) -> Result<()> {
        if self.goes_on(v) {
            ctx.publish(TopicHop(v - 1), DefaultTopic).await?;
        }
        Ok(())
    }

    #[handler]
    async fn nest(&mut self, Nest(v): Nest, ctx: &Context) -> Result<u64> {
        self.sum += v;
        match &self.next {
            Some(next) => Ok(self.sum + ctx.send(Nest(v), next).await?),
            None => Ok(self.sum),
        }
    }

    #[handler]
    async fn wait(&mut self, Wait(v): Wait, ctx: &Context) -> Result<()> {
        pause().await;
        match (self.goes_on(v), &self.next) {
            (true, Some(next)) => ctx.tell(Wait(v - 1), next).await,
            _ => Ok(()),
        }
    }

    #[handler]
    async fn link(&mut self, Link(next): Link, _: &Context) -> Result<()> {
        self.next = Some(next);
        Ok(())
    }

    fn count(&mut self, v: u64) {
        self.sum += v;
        self.left -= 1;
        if self.left == 0 {
            self.left = self.quota;
            signal();
        }
    }

    fn goes_on(&mut self, v: u64) -> bool {
        self.sum += v;
        if v == 1 {
            signal();
        }
        v > 1
    }
}
