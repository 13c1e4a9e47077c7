//! Counters for the `metrics` facade. Without that feature, counting compiles to nothing.

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Delivered,
    Failed,
    Skipped,
    DeadLetters,
    Crashed,
    Built,
    Released,
}

/// One agent type's counters.
#[derive(Clone)]
pub(crate) struct Counters(#[cfg(feature = "metrics")] [metrics::Counter; 7]);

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

#[cfg(feature = "metrics")]
impl Counters {
    pub(crate) fn new(agent_type: &str) -> Self {
        // In the order of `Count`.
        let names = [
            "agentbus_messages_delivered_total",
            "agentbus_messages_failed_total",
            "agentbus_messages_skipped_total",
            "agentbus_dead_letters_total",
            "agentbus_agents_crashed_total",
            "agentbus_agents_built_total",
            "agentbus_agents_released_total",
        ];
        Self(names.map(|name| metrics::counter!(name, "agent_type" => agent_type.to_owned())))
    }

    #[inline]
    pub(crate) fn add(&self, count: Count) {
        self.0[count as usize].increment(1);
    }
}

#[cfg(not(feature = "metrics"))]
impl Counters {
    pub(crate) fn new(_agent_type: &str) -> Self {
        Self()
    }

    #[inline]
    pub(crate) fn add(&self, _count: Count) {}
}
