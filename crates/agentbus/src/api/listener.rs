//! Reads a topic from outside the agents.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, Stream, StreamExt};

use super::draft::learn;
use super::outlet::Outlet;
use crate::error::Result;
use crate::feed::Feed;
use crate::id::{Topic, TopicId};
use crate::message::Message;
use crate::payload::TypeInfo;
use crate::router::{Router, Sink};

/// A [`Listener`] that starts when it is awaited. If the future is dropped, none is left.
#[must_use = "listening does not start until it is awaited"]
pub struct Listen<'a, M> {
    router: &'a Arc<Router>,
    topic: Result<Topic>,
    capacity: usize,
    lossy: bool,
    message: PhantomData<fn() -> M>,
}

impl<'a, M: Message> Listen<'a, M> {
    pub(super) fn new(router: &'a Arc<Router>, topic: Result<Topic>) -> Self {
        let capacity = router.bounds.capacity;
        Self { router, topic, capacity, lossy: false, message: PhantomData }
    }

    /// How many unread messages make it full. The default is the runtime's mailbox capacity.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// When it is full, drops the oldest message and counts it, so that no publisher waits.
    pub fn lossy(self) -> Self {
        Self { lossy: true, ..self }
    }
}

impl<'a, M: Message> IntoFuture for Listen<'a, M> {
    type Output = Result<Listener<M>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { router, topic, capacity, lossy, .. } = self;
        Box::pin(async move {
            let (topic, message) = (topic?.resolve(None)?, TypeInfo::of::<M>());
            let sink =
                Sink { topic, message, is_lossy: lossy, except: None, feed: Feed::new(capacity) };
            Listener::open(router, Arc::new(sink))
        })
    }
}

/// A stream of the messages of type `M` that are published on one topic. It ends when the runtime
/// closes.
///
/// It fills like a mailbox: at its capacity outside publishers wait, and at the overload limit
/// handlers do. If it is not read then, a message becomes a dead letter. Unread messages do not keep the runtime from being idle.
#[must_use = "it stops listening when it is dropped"]
pub struct Listener<M> {
    router: Arc<Router>,
    sink: Arc<Sink>,
    key: u64,
    messages: Outlet<M>,
}

impl<M: Message> Listener<M> {
    pub(super) fn open(router: &Arc<Router>, sink: Arc<Sink>) -> Result<Self> {
        learn::<M>(router)?;
        let key = router.add_listener(&sink)?;
        let messages = stream::unfold(sink.clone(), async |sink| {
            Some((sink.feed.next().await?.downcast().ok()?, sink))
        });
        Ok(Self { router: router.clone(), sink, key, messages: Outlet::new(messages) })
    }
}

impl<M> Listener<M> {
    /// The next message. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<M> {
        self.messages.stream().next().await
    }

    /// The topic that it listens on.
    pub fn topic(&self) -> &TopicId {
        &self.sink.topic
    }

    /// How many messages did not fit.
    pub fn lost(&self) -> u64 {
        self.sink.feed.lost()
    }
}

impl<M> Stream for Listener<M> {
    type Item = M;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<M>> {
        self.messages.stream().poll_next_unpin(cx)
    }
}

impl<M> Drop for Listener<M> {
    fn drop(&mut self) {
        self.router.remove_listener(&self.sink, self.key);
    }
}

super::opaque_debug!(Listen<'a, M>, Listener<M>);
