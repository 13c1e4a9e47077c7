//! Counts for the `metrics` facade, if that feature is on, and for the runtime's own metrics, once those are.

use std::sync::Arc;

pub(crate) use crate::measures::Count;
use crate::measures::Measures;

/// One agent type's counters.
#[derive(Clone)]
pub(crate) struct Counters {
    #[cfg(feature = "metrics")]
    facade: [metrics::Counter; 7],
    pub(crate) measures: Arc<Measures>,
}

/// Counts the publishes that reached nobody, and so have no agent type.
pub(crate) struct Unrouted(#[cfg(feature = "metrics")] metrics::Counter);

impl Unrouted {
    pub(crate) fn new() -> Self {
        Self(
            #[cfg(feature = "metrics")]
            metrics::counter!("agentbus_messages_unrouted_total"),
        )
    }

    pub(crate) fn add(&self) {
        #[cfg(feature = "metrics")]
        self.0.increment(1);
    }
}

impl Counters {
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables, reason = "it is a label"))]
    pub(crate) fn new(agent_type: &str) -> Self {
        Self {
            // In the order of `Count`.
            #[cfg(feature = "metrics")]
            facade: [
                "agentbus_messages_delivered_total",
                "agentbus_messages_failed_total",
                "agentbus_messages_skipped_total",
                "agentbus_dead_letters_total",
                "agentbus_agents_crashed_total",
                "agentbus_agents_built_total",
                "agentbus_agents_released_total",
            ]
            .map(|name| metrics::counter!(name, "agent_type" => agent_type.to_owned())),
            measures: Arc::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn add(&self, count: Count) {
        #[cfg(feature = "metrics")]
        self.facade[count as usize].increment(1);
        if let Some(totals) = self.measures.totals() {
            totals.add(count);
        }
    }
}
