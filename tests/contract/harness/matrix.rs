//! Chooses a test's configurations, and runs it under each.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use agentbus::Result;
use tracing::Dispatch;

use super::Setup;
use super::feature::{Feature, Features, sets_for};
use crate::server::Engine;
use crate::support::{Flavor, Host, WORKERS};

/// Real time after which one configuration counts as hung. A busy machine may give it a tenth of
/// a core.
const WALL_LIMIT: Duration = Duration::from_secs(200);

/// The configurations that a test runs under.
#[must_use = "finish with `everywhere`, `paused` or `on`"]
pub(crate) struct Matrix {
    flavors: Vec<Flavor>,
    left_out: Features,
    needs_quick_network: bool,
    has_servers: bool,
    workers: usize,
    subscriber: Option<fn() -> Dispatch>,
    wall_limit: Duration,
}

/// Both runtimes, with every feature.
pub(crate) fn matrix() -> Matrix {
    Matrix {
        flavors: vec![Flavor::Single, Flavor::Multi],
        left_out: Features::new(),
        needs_quick_network: false,
        has_servers: true,
        workers: WORKERS,
        subscriber: None,
        wall_limit: WALL_LIMIT,
    }
}

pub(crate) fn without(feature: Feature, reason: &str) -> Matrix {
    matrix().without(feature, reason)
}

pub(crate) fn everywhere(test: impl AsyncFn(Setup) -> Result<()> + Clone + Send + 'static) {
    matrix().everywhere(test);
}

pub(crate) fn paused(test: impl AsyncFn(Setup) -> Result<()> + Clone + Send + 'static) {
    matrix().paused(test);
}

impl Matrix {
    /// Takes a feature out of every configuration, as the promise does not apply with it.
    /// Leaving out `Intercepted` leaves out both interventions, and leaving out `Store` or `Transport` the cluster.
    pub(crate) fn without(mut self, feature: Feature, reason: &str) -> Self {
        println!("without {feature:?}: {reason}");
        self.left_out.insert(feature);
        if feature == Feature::Intercepted {
            self.left_out.insert(Feature::Yielding);
        } else if matches!(feature, Feature::Store | Feature::Transport) {
            self.left_out.insert(Feature::Cluster);
        }
        self
    }

    /// Takes out every feature, for a long test that has a short twin under the whole matrix.
    pub(crate) fn full_size(mut self) -> Self {
        self.left_out.extend(Feature::IN_ONE_PROCESS.into_iter().chain([Feature::Cluster]));
        self
    }

    /// For a test that counts on news having reached the other workers, which only a paused clock can wait for. On
    /// other hosts, its agents stay on its own worker.
    pub(crate) fn remote_if_paused(self) -> Self {
        Self { needs_quick_network: true, ..self }
    }

    /// For a test that builds too many runtimes to start a server for each. Its clusters run in memory.
    pub(crate) fn without_servers(self) -> Self {
        Self { has_servers: false, ..self }
    }

    pub(crate) fn only(self, flavor: Flavor) -> Self {
        Self { flavors: vec![flavor], ..self }
    }

    pub(crate) fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Gives each run, with its threads, a new subscriber in place of that of `Traced`.
    pub(crate) fn subscriber(self, subscriber: fn() -> Dispatch) -> Self {
        Self { subscriber: Some(subscriber), ..self }.without(Feature::Traced, "it has its own")
    }

    /// For a test whose way of failing is to block its threads.
    pub(crate) fn hung_after(self, wall_limit: Duration) -> Self {
        Self { wall_limit, ..self }
    }

    /// Runs a test on paused time, and then on real threads.
    pub(crate) fn everywhere(
        self,
        test: impl AsyncFn(Setup) -> Result<()> + Clone + Send + 'static,
    ) {
        self.on(&[Host::Paused, Host::Threads], test);
    }

    pub(crate) fn paused(self, test: impl AsyncFn(Setup) -> Result<()> + Clone + Send + 'static) {
        self.on(&[Host::Paused], test);
    }

    /// Stops after the first host with a failure, as what hangs at once on paused time would take
    /// minutes on the next.
    pub(crate) fn on(
        self,
        hosts: &[Host],
        test: impl AsyncFn(Setup) -> Result<()> + Clone + Send + 'static,
    ) {
        for &host in hosts {
            let setups = self.setups(host);
            let failures = Vec::from_iter(setups.iter().filter_map(|setup| {
                let failure = self.attempt(setup.clone(), test.clone()).err()?;
                Some(format!("on {setup}: {failure}"))
            }));
            let (failed, all) = (failures.len(), setups.len());
            assert!(failed == 0, "{failed} of {all} configurations fail\n{}", failures.join("\n"));
        }
    }

    fn setups(&self, host: Host) -> Vec<Setup> {
        let mut setups = Vec::new();
        for set in sets_for(host) {
            // Without the cluster, its set would be one more of those in one process.
            if set.contains(&Feature::Cluster) && self.left_out.contains(&Feature::Cluster) {
                continue;
            }
            // Servers take time to start, so they get one kind of runtime.
            let is_real =
                self.has_servers && host == Host::Threads && set.contains(&Feature::Cluster);
            let kinds: Vec<_> = match self.flavors.last() {
                Some(&flavor) if is_real => {
                    Engine::all().into_iter().map(|it| (flavor, Some(it))).collect()
                }
                _ => self.flavors.iter().map(|&flavor| (flavor, None)).collect(),
            };
            let mut features = &set - &self.left_out;
            features.retain(|&it| {
                it != Feature::Remote || host == Host::Paused || !self.needs_quick_network
            });
            for (flavor, engine) in kinds {
                let setup = Setup {
                    flavor,
                    host,
                    engine,
                    workers: self.workers,
                    features: features.clone(),
                };
                if !setups.contains(&setup) {
                    setups.push(setup);
                }
            }
        }
        setups
    }

    /// Runs a test on a thread of its own, so that even a busy loop fails it in the end.
    fn attempt(
        &self,
        setup: Setup,
        test: impl AsyncFnOnce(Setup) -> Result<()> + Send + 'static,
    ) -> Result<(), String> {
        let (name, subscriber) = (setup.to_string(), self.subscriber);
        let (alive, ended) = channel::<()>();
        let thread = std::thread::Builder::new().name(name.clone()).spawn(move || {
            let _alive = alive;
            setup.run(subscriber.map(|make| make()), test)
        });
        let hangs = ended.recv_timeout(self.wall_limit) == Err(RecvTimeoutError::Timeout);
        assert!(!hangs, "on {name}: the test hangs");
        match thread.unwrap().join() {
            Ok(result) => result.map_err(|error| format!("{error:?}")),
            Err(panic) => Err(match panic.downcast::<String>() {
                Ok(text) => *text,
                Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"it panicked").to_string(),
            }),
        }
    }
}
