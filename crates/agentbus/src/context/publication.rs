//! Finds the subscribers of a publish. An agent remembers those of its last.

use std::sync::Arc;

use crate::error::Result;
use crate::id::{AgentId, Topic};
use crate::router::{Router, Subscribers};
use crate::sync::AtomicCell;

/// An agent remembers this many subscribers at most, or a big group would take quadratic memory.
const MAX_REMEMBERED: usize = 16;

pub(super) struct LastPublish(AtomicCell<Option<Box<Publication>>>);

/// It has the topic as its publisher names it, and so is found again without resolving that.
pub(super) struct Publication {
    topic: Topic,
    pub(super) subscribers: Arc<Subscribers>,
}

impl LastPublish {
    pub(super) fn new() -> Self {
        Self(AtomicCell::new(None))
    }

    /// Takes what is remembered, if it is about this topic and still holds.
    #[inline(always)]
    pub(super) fn take(&self, router: &Router, topic: &Topic) -> Option<Box<Publication>> {
        let last = self.0.swap(None)?;
        (last.topic == *topic && router.topics.is_current(&last.subscribers)).then_some(last)
    }

    #[inline(always)]
    pub(super) fn remember(&self, publication: Box<Publication>) {
        if publication.subscribers.len() <= MAX_REMEMBERED
            && let Some(replaced) = self.0.swap(Some(publication))
        {
            drop(replaced);
        }
    }
}

impl Publication {
    #[inline(never)]
    pub(super) fn find(
        router: &Router,
        topic: &Topic,
        publisher: Option<&AgentId>,
    ) -> Result<Box<Self>> {
        let subscribers = router.subscribers(&topic.resolve(publisher)?);
        Ok(Box::new(Self { topic: topic.clone(), subscribers }))
    }
}
