//! Help for testing agents.
//!
//! A [`Probe`] stands in for an agent and shows what it was sent. To look for races, run a test on
//! [`RuntimeBuilder::shuffled`](crate::RuntimeBuilder::shuffled) with many seeds.
//!
//! ```
//! use agentbus::{prelude::*, testing::Probe};
//!
//! #[derive(Clone, Debug, PartialEq, Message)]
//! struct Vote(u8);
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<()> {
//! for seed in 0..20 {
//!     let runtime = Runtime::builder().shuffled(seed);
//!     let probe = Probe::<Vote>::new();
//!     probe.register(&runtime, "counter").default_subscription().await?;
//!     runtime.publish(Vote(1), DefaultTopic).await?;
//!     runtime.start().await?;
//!     assert_eq!(probe.next().await?.0, Vote(1), "seed {seed}");
//! }
//! # Ok(())
//! # }
//! ```

use std::sync::Arc;
use std::time::Duration;

use crate::api::{ClosureAgent, Registration, Runtime};
use crate::context::Context;
use crate::delivery::Delivery;
use crate::error::{Error, ErrorKind, Result};
use crate::feed::Feed;
use crate::message::Message;
use crate::payload::TypeInfo;

const CAPACITY: usize = 100_000;
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps the messages of type `M` that its agents receive. Clones share them.
///
/// Beyond 100,000 unread messages, its handler fails with [`Overloaded`](ErrorKind::Overloaded).
pub struct Probe<M: Message> {
    received: Arc<Feed<(M, Delivery)>>,
    answer: Answer<M>,
}

type Answer<M> = Arc<dyn Fn(&M) -> <M as Message>::Reply + Send + Sync>;

impl<M: Message> Probe<M> {
    /// A probe that answers requests with the reply type's default.
    pub fn new() -> Self
    where
        M::Reply: Default,
    {
        Self::replying(|_| M::Reply::default())
    }

    /// A probe that answers requests with what `answer` gives.
    pub fn replying(answer: impl Fn(&M) -> M::Reply + Send + Sync + 'static) -> Self {
        Self { received: Arc::new(Feed::new(CAPACITY)), answer: Arc::new(answer) }
    }

    /// Registers an agent type whose agents, of any key, report to this probe.
    pub fn register<'a>(
        &self,
        runtime: &'a Runtime,
        agent_type: &str,
    ) -> Registration<'a, ClosureAgent> {
        let probe = self.clone();
        runtime.register_closure(agent_type, async move |message: M, ctx: &Context| {
            let reply = (probe.answer)(&message);
            let kept = probe.received.push_within((message, ctx.delivery()), CAPACITY);
            kept.map(|()| reply).map_err(|_| Error::new(ErrorKind::Overloaded, "the probe is full"))
        })
    }

    /// The oldest unread message. If none comes within five seconds on tokio's clock, it fails
    /// with [`Timeout`](ErrorKind::Timeout), so that a broken test does not hang. Dropping the
    /// future loses no message.
    pub async fn next(&self) -> Result<(M, Delivery)> {
        let next = tokio::time::timeout(RECEIVE_TIMEOUT, self.received.next()).await;
        next.ok().flatten().ok_or_else(|| {
            let text =
                format!("the probe got no `{}` within {RECEIVE_TIMEOUT:?}", TypeInfo::of::<M>());
            Error::new(ErrorKind::Timeout, text)
        })
    }

    /// All unread messages, oldest first.
    pub fn take(&self) -> Vec<(M, Delivery)> {
        std::iter::from_fn(|| self.received.try_next()).collect()
    }
}

impl<M: Message<Reply: Default>> Default for Probe<M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<M: Message> Clone for Probe<M> {
    fn clone(&self) -> Self {
        Self { received: self.received.clone(), answer: self.answer.clone() }
    }
}

impl<M: Message> std::fmt::Debug for Probe<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Probe<{}>", TypeInfo::of::<M>())
    }
}
