//! Keeps the messages of the latest requests, while metrics are on.
//!
//! A message from outside, from the store or from another worker may begin a log, which all that it causes in this
//! process inherits. The logs of one request on several workers are joined by the ids of the messages between them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::delivery::Delivery;
use crate::error::Error;
use crate::id::{AgentId, MessageId, TopicId};
use crate::text::excerpt;
use crate::wait_reasons::MAX_SHOWN_BYTES;

const MAX_STEPS: usize = 256;
const LOGS_A_SECOND: usize = 100;
const KEPT: usize = 1000;
/// How many more are kept of those that have failed, or were still under way when their time came.
const NOTABLE_KEPT: usize = 200;

/// One thing that has happened because of a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RequestStep {
    /// What kind of thing.
    pub kind: StepKind,
    /// When, by its worker's clock.
    #[serde(with = "crate::seconds")]
    pub time: SystemTime,
    /// The id of the message that it is about.
    pub id: MessageId,
    /// That message's type, or the effect's name.
    pub name: String,
    /// Its sender, unless it came from outside.
    pub sender: Option<AgentId>,
    /// Its recipient.
    pub recipient: Option<AgentId>,
    /// Its topic, if it was published.
    pub topic: Option<TopicId>,
    /// The text of a failure.
    pub error: Option<String>,
}

/// What a [`RequestStep`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepKind {
    /// A request has reached its handler.
    Request,
    /// A told or published message has.
    Tell,
    /// A message has left for a worker or the shared store, and no worker has a record of its handler.
    Left,
    /// The recipient has begun an effect.
    Effect,
    /// The recipient has replied.
    Reply,
    /// The message, or one attempt at it, has failed.
    Failure,
}

#[derive(Default)]
pub(crate) struct RequestLog(Mutex<Vec<RequestStep>>);

impl RequestLog {
    pub(crate) fn is_full(&self) -> bool {
        self.0.lock().len() >= MAX_STEPS
    }

    pub(crate) fn add(&self, kind: StepKind, name: &str, of: &Delivery, error: Option<&Error>) {
        let step = RequestStep {
            kind,
            time: SystemTime::now(),
            id: of.message_id().clone(),
            name: excerpt(name, MAX_SHOWN_BYTES),
            sender: of.sender.clone(),
            recipient: of.recipient.clone(),
            topic: of.topic.clone(),
            error: error.map(|it| excerpt(&it.to_string(), MAX_SHOWN_BYTES)),
        };
        let mut steps = self.0.lock();
        if steps.len() < MAX_STEPS {
            steps.push(step);
        }
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&[RequestStep]) -> T) -> T {
        look(&self.0.lock())
    }

    pub(crate) fn involves(&self, agent: &AgentId) -> bool {
        let is_party = |it: &RequestStep| {
            [&it.sender, &it.recipient].into_iter().flatten().any(|it| it == agent)
        };
        self.read(|steps| steps.iter().any(is_party))
    }

    /// Whether any message of it is still about, beside the one reference that keeps it.
    pub(crate) fn is_under_way(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }
}

#[derive(Default)]
pub(crate) struct RequestLogs(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    notable: VecDeque<Arc<RequestLog>>,
    latest: VecDeque<Arc<RequestLog>>,
    /// When this second began, and how many have begun in it.
    second: Option<(Instant, usize)>,
}

impl RequestLogs {
    /// Gives none if too many have begun lately.
    pub(crate) fn begin(&self) -> Option<Arc<RequestLog>> {
        let (now, Kept { notable, latest, second }) = (Instant::now(), &mut *self.0.lock());
        second.take_if(|(began, _)| now - *began >= Duration::from_secs(1));
        let (_, count) = second.get_or_insert((now, 0));
        *count += 1;
        if *count > LOGS_A_SECOND {
            return None;
        }
        if latest.len() >= KEPT {
            let has_failed = |steps: &[RequestStep]| steps.iter().any(|it| it.error.is_some());
            notable
                .extend(latest.pop_front().filter(|it| it.is_under_way() || it.read(has_failed)));
            if notable.len() > NOTABLE_KEPT {
                notable.remove(notable.iter().position(|it| !it.is_under_way()).unwrap_or(0));
            }
        }
        latest.push_back(Arc::default());
        latest.back().cloned()
    }

    /// Visits the newest first.
    pub(crate) fn collect<T>(
        &self,
        limit: usize,
        pick: impl Fn(&Arc<RequestLog>) -> Option<T>,
    ) -> Vec<T> {
        let kept = self.0.lock();
        kept.notable.iter().chain(&kept.latest).rev().filter_map(pick).take(limit).collect()
    }

    pub(crate) fn forget(&self, agent: &AgentId) {
        let Kept { notable, latest, .. } = &mut *self.0.lock();
        [notable, latest].into_iter().for_each(|logs| logs.retain(|it| !it.involves(agent)));
    }
}
