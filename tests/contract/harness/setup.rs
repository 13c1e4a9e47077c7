//! One configuration, and the runtimes that a test builds under it.

use std::fmt;

use agentbus::RuntimeBuilder;
use agentbus::prelude::*;
use tracing::dispatcher::set_default;
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Instrument, Span, info_span};

use super::feature::{Feature, Features};
use super::hub::Hub;
use super::{TestRuntime, subscriber_at};
use crate::server::Engine;
use crate::support::{Flavor, Host, Log, PAUSED_LIMIT, Puppet};

#[derive(Clone, PartialEq)]
pub(crate) struct Setup {
    pub(crate) flavor: Flavor,
    pub(crate) host: Host,
    /// A cluster without one runs in memory.
    pub(super) engine: Option<Engine>,
    pub(crate) workers: usize,
    pub(super) features: Features,
}

impl Setup {
    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// A stopped runtime with these settings and no agents. The features' interventions come after
    /// the test's own.
    pub(crate) fn build(&self, builder: RuntimeBuilder) -> TestRuntime {
        let hub = self.has(Feature::Cluster).then(|| Hub::new(self.engine));
        TestRuntime::new(self.worker(builder, hub.as_ref()), self.has(Feature::Scoped), Vec::new())
    }

    fn worker(&self, builder: RuntimeBuilder, hub: Option<&Hub>) -> Runtime {
        let builder = self.features.iter().fold(builder, |so_far, it| it.configure(so_far));
        let builder = hub.into_iter().fold(builder, |so_far, hub| hub.join(so_far));
        let runtime = match self.flavor {
            Flavor::Single => builder.single_threaded(),
            Flavor::Multi => builder.workers(self.workers).multi_threaded(),
            Flavor::Shuffled(seed) => builder.shuffled(seed),
        };
        if self.has(Feature::Measured) {
            runtime.operations().enable_metrics();
        }
        runtime
    }

    /// A stopped runtime with [`Puppet`]s of the types `a`, `b` and `c`, and their log. Each worker of a cluster
    /// gets its own `settings`.
    pub(crate) async fn stopped_with(
        &self,
        settings: impl Fn() -> RuntimeBuilder,
    ) -> Result<(TestRuntime, Log)> {
        let (hub, log) =
            (self.has(Feature::Cluster).then(|| Hub::new(self.engine)), Log::default());
        // Of two workers that have a type, the earlier gets `a` and the later `b`.
        let worker = async |types: &[&str]| {
            let runtime = self.worker(settings(), hub.as_ref());
            for name in types {
                runtime.register(*name, Puppet::factory(&log)).await?;
            }
            Ok::<_, Error>(runtime)
        };
        let mut others = Vec::new();
        if self.has(Feature::Remote) {
            others.push(worker(&["a"]).await?);
        }
        let runtime = worker(&["a", "b", "c"]).await?;
        if self.has(Feature::Remote) {
            others.push(worker(&["b"]).await?);
        }
        Ok((TestRuntime::new(runtime, self.has(Feature::Scoped), others), log))
    }

    pub(crate) async fn stopped(&self) -> Result<(TestRuntime, Log)> {
        self.stopped_with(Runtime::builder).await
    }

    /// As [`stopped_with`](Self::stopped_with), but started.
    pub(crate) async fn running_with(
        &self,
        settings: impl Fn() -> RuntimeBuilder,
    ) -> Result<(TestRuntime, Log)> {
        let (runtime, log) = self.stopped_with(settings).await?;
        runtime.start().await?;
        Ok((runtime, log))
    }

    pub(crate) async fn running(&self) -> Result<(TestRuntime, Log)> {
        self.running_with(Runtime::builder).await
    }

    /// Blocks on the test, with the subscriber on this thread and on all of the host's.
    pub(super) fn run(
        self,
        subscriber: Option<Dispatch>,
        test: impl AsyncFnOnce(Self) -> Result<()>,
    ) -> Result<()> {
        let is_traced = self.has(Feature::Traced);
        let subscriber =
            subscriber.or_else(|| is_traced.then(|| subscriber_at(LevelFilter::DEBUG)));
        let _installed = subscriber.as_ref().map(set_default);
        let mut host = self.host.builder();
        if let Some(subscriber) = subscriber {
            // The subscriber stays until the thread ends.
            host.on_thread_start(move || std::mem::forget(set_default(&subscriber)));
        }
        let span = if is_traced { info_span!("test") } else { Span::none() };
        let limited = async { tokio::time::timeout(PAUSED_LIMIT, test(self)).await };
        let result = host.build()?.block_on(limited.instrument(span));
        result.map_err(|_| Error::other("the test hangs"))?
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.features.iter().map(|it| format!("{it:?}").to_lowercase()));
        let features = if names.is_empty() { "bare".to_owned() } else { names.join(",") };
        write!(f, "{:?}, {:?}, {features}", self.flavor, self.host)?;
        self.engine.iter().try_for_each(|engine| write!(f, " on {engine:?}"))
    }
}
