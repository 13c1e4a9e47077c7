//! What a service may switch on, and which sets of those are tested.

use std::collections::BTreeSet;

use agentbus::{
    Delivery, Intervention, MemoryStore, Payload, RuntimeBuilder, Verdict, async_trait,
};

use super::LoneTransport;
use crate::support::{Host, Ruling, hook};

/// Something that must leave the promises as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feature {
    /// The test's own sends go through one scope.
    Scoped,
    /// A subscriber takes spans at `DEBUG`, and the test runs inside a span.
    Traced,
    /// An intervention passes everything at once.
    Intercepted,
    /// An intervention yields once, and then passes everything.
    Yielding,
    /// The runtime has a store, which the test's agents do not use.
    Store,
    /// The runtime has a transport, which places every agent here.
    Transport,
    /// Its metrics are on, so that messages are timed and requests recorded.
    Measured,
    /// The runtime is a worker of a cluster.
    Cluster,
    /// That cluster has three workers, and the puppets `a` and `b` live on the other two.
    Remote,
}

pub(super) type Features = BTreeSet<Feature>;

impl Feature {
    /// Those that are tested alone too. A cluster brings its own store and transport.
    pub(super) const IN_ONE_PROCESS: [Self; 6] = [
        Self::Scoped,
        Self::Traced,
        Self::Intercepted,
        Self::Yielding,
        Self::Store,
        Self::Transport,
    ];

    pub(super) fn configure(self, builder: RuntimeBuilder) -> RuntimeBuilder {
        match self {
            Self::Scoped | Self::Traced | Self::Measured | Self::Cluster | Self::Remote => builder,
            Self::Intercepted => builder.intervention(hook(|_, _, _| Ok(Verdict::Pass))),
            Self::Yielding => builder.intervention(YieldOnce),
            Self::Store => builder.store(MemoryStore::default()),
            Self::Transport => builder.transport(LoneTransport),
        }
    }

    fn named(name: &str) -> Self {
        let all =
            [&Self::IN_ONE_PROCESS[..], &[Self::Measured, Self::Cluster, Self::Remote]].concat();
        let found = all.iter().copied().find(|it| format!("{it:?}").eq_ignore_ascii_case(name));
        found.unwrap_or_else(|| panic!("{name:?} is neither `bare` nor one of {all:?}"))
    }
}

/// None, each alone, and all together. Real threads leave out each alone, to save time.
pub(super) fn sets_for(host: Host) -> Vec<Features> {
    if let Ok(names) = std::env::var("AGENTBUS_FEATURES") {
        return vec![names.split(',').filter(|&name| name != "bare").map(Feature::named).collect()];
    }
    let mut sets = vec![Features::new()];
    if host != Host::Threads {
        sets.extend(Feature::IN_ONE_PROCESS.map(|feature| Features::from([feature])));
    }
    // An intervention that waits sends every message down the slow path, so try both ways.
    let all = Feature::IN_ONE_PROCESS.into_iter().chain([Feature::Measured]);
    sets.push(all.clone().filter(|&it| it != Feature::Yielding).collect());
    sets.push(all.collect());
    if host != Host::Threads {
        sets.push([Feature::Cluster, Feature::Remote].into());
    }
    sets.push(
        [
            Feature::Cluster,
            Feature::Remote,
            Feature::Scoped,
            Feature::Traced,
            Feature::Intercepted,
            Feature::Measured,
        ]
        .into(),
    );
    sets
}

struct YieldOnce;

async fn yield_and_pass() -> Ruling {
    tokio::task::yield_now().await;
    Ok(Verdict::Pass)
}

#[async_trait]
impl Intervention for YieldOnce {
    async fn on_send(&self, _: &mut Payload, _: &Delivery) -> Ruling {
        yield_and_pass().await
    }

    async fn on_publish(&self, _: &mut Payload, _: &Delivery) -> Ruling {
        yield_and_pass().await
    }

    async fn on_response(&self, _: &mut Payload, _: &Delivery) -> Ruling {
        yield_and_pass().await
    }
}
