//! Finds a topic's subscribers, and remembers them for the next publish.

use std::sync::Arc;

use crate::cell::{Cell, Route};
use crate::envelope::Extras;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, TopicId};
use crate::lifecycle::Lifecycle;
use crate::subscription::Rule;
use crate::subscription_table::SubscriptionTable;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicU64, Mutex, RwLock};
use crate::unwind::catch_panic;

/// How many topics the runtime remembers, whoever publishes on them.
const RECENT_TOPICS: usize = 64;

/// Who receives what is published on one topic, apart from its sender.
pub(crate) struct Subscribers {
    pub(crate) topic: TopicId,
    /// For messages that have nothing but the topic.
    pub(crate) extras: Arc<Extras>,
    /// Those whose mail does not go through a store.
    pub(crate) cells: Vec<Arc<Cell>>,
    pub(crate) stored: Vec<Arc<Cell>>,
    /// Those that cannot be reached.
    pub(super) missing: Vec<(Option<AgentId>, Error)>,
    /// The version of the subscriptions that this holds for. There is none if a subscriber is
    /// missing, or if a custom subscription may answer differently next time.
    version: Option<u64>,
}

pub(crate) struct Topics {
    pub(crate) subscriptions: RwLock<SubscriptionTable>,
    /// Goes up after each change to the subscriptions.
    version: AtomicU64,
    /// A topic has one slot, and pushes out whatever was there.
    recent: [Mutex<Option<Arc<Subscribers>>>; RECENT_TOPICS],
    hasher: ahash::RandomState,
}

impl Subscribers {
    pub(crate) fn len(&self) -> usize {
        self.cells.len() + self.stored.len() + self.missing.len()
    }
}

impl Topics {
    pub(super) fn new() -> Self {
        Self {
            subscriptions: RwLock::default(),
            version: AtomicU64::new(0),
            recent: std::array::from_fn(|_| Mutex::default()),
            hasher: ahash::RandomState::new(),
        }
    }

    pub(super) fn edit<T>(&self, edit: impl FnOnce(&mut SubscriptionTable) -> T) -> T {
        let mut table = self.subscriptions.write();
        let result = edit(&mut table);
        self.version.fetch_add(1, SeqCst);
        result
    }

    #[inline]
    pub(crate) fn is_current(&self, subscribers: &Subscribers) -> bool {
        subscribers.version == Some(self.version.load(SeqCst))
    }

    /// Whether the subscriptions have changed since these were found, as far as that is known.
    pub(super) fn is_outdated(&self, subscribers: &Subscribers) -> bool {
        subscribers.version.is_some() && !self.is_current(subscribers)
    }

    pub(super) fn subscribers(
        &self,
        topic: &TopicId,
        lifecycle: &Lifecycle,
        find: impl Fn(AgentId) -> Result<Arc<Cell>>,
    ) -> Arc<Subscribers> {
        let slot = &self.recent[self.hasher.hash_one(topic) as usize % RECENT_TOPICS];
        let known = slot.lock().clone();
        if let Some(known) = known.filter(|it| it.topic == *topic && self.is_current(it)) {
            return known;
        }
        let found = Arc::new(self.look_up(topic, find));
        let mut slot = slot.lock();
        // Checked under the lock, so that nothing is added after the slots have been cleared.
        if found.version.is_some() && !lifecycle.is_closed() {
            let _replaced = slot.replace(found.clone());
        }
        found
    }

    fn look_up(&self, topic: &TopicId, find: impl Fn(AgentId) -> Result<Arc<Cell>>) -> Subscribers {
        let table = self.subscriptions.read();
        let mut version = Some(self.version.load(SeqCst));
        let rules = table.candidates(topic);
        drop(table);
        let (mut cells, mut stored, mut missing) =
            (Vec::with_capacity(rules.len()), vec![], vec![]);
        for (_, rule) in rules {
            let recipient = match rule {
                Rule::Fixed(fixed) => {
                    Ok(Some(AgentId::of_checked(&fixed.agent_type, topic.source())))
                }
                Rule::Custom(map) => {
                    version = None;
                    catch_panic(|| map(topic))
                }
            };
            let panicked =
                |panic| Error::caused(ErrorKind::Panicked, "a custom subscription", panic);
            match recipient.map_err(panicked).and_then(|id| id.map(&find).transpose()) {
                Ok(None) => {}
                Ok(Some(cell)) => {
                    let route = cell.route();
                    version = version.filter(|_| route != Route::Unknown);
                    if route == Route::Store { stored.push(cell) } else { cells.push(cell) }
                }
                Err(error) => {
                    version = None;
                    missing.push((error.agent().cloned(), error));
                }
            }
        }
        let extras = Arc::new(Extras { topic: Some(topic.clone()), ..Extras::default() });
        Subscribers { topic: topic.clone(), extras, cells, stored, missing, version }
    }

    pub(crate) fn forget_recent(&self) {
        for slot in &self.recent {
            let _forgotten = slot.lock().take();
        }
    }
}
