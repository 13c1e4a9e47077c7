//! What one runtime's agents are doing, by type.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ahash::HashMap;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::counters::Count;
use crate::durable::Durability;
use crate::histogram::Histogram;
use crate::host;
use crate::router::Router;
use crate::runtime::BusyAgent;

/// How many busy agents an overview has.
pub(super) const MAX_BUSY: usize = 200;

/// The figures of one agent type in one runtime. Counts and histograms begin when
/// [metrics are enabled](super::Operations::enable_metrics).
///
/// Up to about 1,000 messages a second, each is timed. Beyond that a random share is, and the histograms of queue
/// time and handler time are estimates.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TypeMetrics {
    /// The type's name.
    pub agent_type: String,
    /// Otherwise it only has stored mail that waits for it.
    pub is_registered: bool,
    /// Its live instances.
    pub residents: usize,
    /// Its agents that have work.
    pub busy: usize,
    /// The messages that wait for its agents, in memory or in the store.
    pub queued: usize,
    /// Messages that have reached a handler.
    pub delivered: u64,
    /// Those of them that have failed.
    pub failed: u64,
    /// Dead letters, stored or not.
    pub dead_letters: u64,
    /// Instances that were lost to a panic or a timeout.
    pub crashed: u64,
    /// From a message's entering its mailbox to the start of its handler.
    pub queue_time: Histogram,
    /// From the start of a handler to its end, with its waits.
    pub handler_time: Histogram,
    /// How long a durable handler's commit has taken.
    pub commit_time: Histogram,
}

pub(super) fn enable(router: &Router) {
    // A registration reads the flag under this lock.
    let _no_registration = router.topics.subscriptions.read();
    router.shared.has_metrics.store(true, SeqCst);
    router.kinds.iter().for_each(|kind| kind.value().counters.measures.enable());
}

/// Those that have been busy for longest come first, and then those with the most mail.
pub(super) fn keep_busiest(busy: &mut Vec<BusyAgent>) {
    busy.sort_by_key(|it| {
        (Reverse(it.busy_for.map_or(0, |it| it.as_secs())), Reverse(it.queued), it.id.clone())
    });
    busy.truncate(MAX_BUSY);
}

/// Looks at each live agent, and yields on the way.
pub(super) async fn collect(
    router: &Router,
    durability: Option<&Durability>,
) -> (Vec<TypeMetrics>, Vec<BusyAgent>) {
    let mut types = HashMap::default();
    for kind in router.kinds.iter() {
        let mut metrics = TypeMetrics {
            agent_type: kind.key().to_string(),
            is_registered: true,
            ..TypeMetrics::default()
        };
        let measures = &kind.value().counters.measures;
        measures.adapt(Instant::now(), 0);
        if let Some(totals) = measures.totals() {
            let counts = [Count::Delivered, Count::Failed, Count::DeadLetters, Count::Crashed];
            [metrics.delivered, metrics.failed, metrics.dead_letters, metrics.crashed] =
                counts.map(|it| totals.count(it));
            [metrics.queue_time, metrics.handler_time, metrics.commit_time] =
                [&totals.queue_time, &totals.handler_time, &totals.commit_time].map(|it| it.load());
        }
        types.insert(Arc::as_ptr(kind.value()).addr(), metrics);
    }
    let (mut busy, mut since_yield) = (Vec::new(), 0);
    for cells in router.cells.directory.parts() {
        for cell in &cells {
            let Some(metrics) = types.get_mut(&Arc::as_ptr(&cell.kind).addr()) else { continue };
            let (is_resident, agent) = BusyAgent::look(router, cell);
            metrics.residents += usize::from(is_resident);
            if let Some(agent) = agent {
                (metrics.busy, metrics.queued) = (metrics.busy + 1, metrics.queued + agent.queued);
                busy.push(agent);
            }
        }
        since_yield += cells.len();
        if since_yield > 10_000 {
            since_yield = 0;
            keep_busiest(&mut busy);
            host::yield_now().await;
        }
    }
    let mut by_name =
        BTreeMap::from_iter(types.into_values().map(|it| (it.agent_type.clone(), it)));
    for (agent, queued) in durability.into_iter().flat_map(Durability::unclaimed_mail) {
        let unregistered =
            |name: &String| TypeMetrics { agent_type: name.clone(), ..TypeMetrics::default() };
        let metrics = by_name.entry(agent.agent_type().to_owned()).or_insert_with_key(unregistered);
        (metrics.busy, metrics.queued) = (metrics.busy + 1, metrics.queued + queued);
        busy.push(BusyAgent::unregistered(agent, queued));
    }
    keep_busiest(&mut busy);
    (by_name.into_values().collect(), busy)
}
