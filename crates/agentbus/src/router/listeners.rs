//! Outside readers of topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::backpressure::{Full, Load, WhenFull};
use crate::feed::Feed;
use crate::id::TopicId;
use crate::payload::{Payload, TypeInfo};
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicU64, AtomicUsize, DashMap};

/// Collects one type of message from one topic.
pub(crate) struct Sink {
    pub(crate) topic: TopicId,
    pub(crate) message: &'static TypeInfo,
    /// Whether a full feed drops its oldest message rather than hold publishers back.
    pub(crate) is_lossy: bool,
    /// The serial number of a publish that this listener does not want, as it made it.
    pub(crate) except: Option<u64>,
    pub(crate) feed: Feed<Payload>,
}

/// Kept apart from the subscriptions, so that a listener for each request costs agents nothing.
#[derive(Default)]
pub(crate) struct Listeners {
    /// A topic's are in the order in which they were added.
    by_topic: DashMap<TopicId, BTreeMap<u64, Arc<Sink>>>,
    count: AtomicUsize,
    added: AtomicU64,
}

impl Listeners {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.count.load(SeqCst)
    }

    pub(crate) fn has(&self, topic: &TopicId) -> bool {
        self.by_topic.get(topic).is_some()
    }

    /// Gives the key to remove it by.
    pub(super) fn add(&self, sink: &Arc<Sink>) -> u64 {
        let key = self.added.fetch_add(1, SeqCst);
        self.count.fetch_add(1, SeqCst);
        self.by_topic.entry(sink.topic.clone()).or_default().insert(key, sink.clone());
        key
    }

    pub(super) fn remove(&self, sink: &Sink, key: u64) {
        self.by_topic.remove_if_mut(&sink.topic, |_, sinks| {
            sinks.remove(&key);
            sinks.is_empty()
        });
        self.count.fetch_sub(1, SeqCst);
        sink.feed.close();
    }

    pub(crate) fn close(&self) {
        let sinks: Vec<_> = self.by_topic.iter().flat_map(|it| it.value().clone()).collect();
        sinks.iter().for_each(|(_, sink)| sink.feed.close());
    }

    pub(super) fn of(&self, topic: &TopicId, message: &TypeInfo) -> Vec<Arc<Sink>> {
        let Some(sinks) = self.by_topic.get(topic) else { return Vec::new() };
        sinks.values().filter(|sink| sink.message.id() == message.id()).cloned().collect()
    }

    pub(super) fn check_room(
        &self,
        topic: &TopicId,
        message: &TypeInfo,
        overload_limit: usize,
        when_full: WhenFull,
    ) -> Result<Load, Full> {
        let mut load = Load::Normal;
        for sink in self.of(topic, message).iter().filter(|sink| !sink.is_lossy) {
            let own = sink.feed.check_room(overload_limit.max(sink.feed.capacity()), when_full);
            load = load.max(own.map_err(|room| Full::queue(sink.name(), room))?);
        }
        Ok(load)
    }
}

impl Sink {
    pub(super) fn name(&self) -> String {
        format!("a listener on `{}`", self.topic)
    }
}
