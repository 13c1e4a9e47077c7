//! Concurrency models of the wake-up and idle protocols.
//!
//! Each runs the real runtime under shuttle, which chooses which thread goes on at every lock and
//! atomic operation. Shuttle treats all atomics as sequentially consistent, as the protocols' own
//! are. A failure prints a schedule for `shuttle::replay`.

mod idleness;
mod instances;
pub(crate) mod shim;
mod waking;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use shuttle::future::{block_on, yield_now};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};

use crate::prelude::*;
use crate::{Behavior, Handles, RuntimeBuilder};

const SEED: u64 = 1;
const SCHEDULES: usize = 1_000;

/// Explores `scenario` on both runtimes: with uniformly random schedules, and with ones that let a
/// thread run long and preempt it at a few points, which find other bugs.
fn check(scenario: impl AsyncFn(World) -> Result<()> + Copy + Send + Sync + 'static) {
    for build in [RuntimeBuilder::single_threaded, RuntimeBuilder::multi_threaded] {
        let run = move || {
            block_on(async {
                let world = World::new(build(Runtime::builder().mailbox_capacity(2))).await?;
                let (runtime, tally) = (world.runtime.clone(), world.tally.clone());
                scenario(world).await?;
                runtime.close().await?;
                assert_eq!(tally.alive.load(SeqCst), 0, "an instance outlived the runtime");
                Ok::<(), Error>(())
            })
            .expect("the scenario failed");
        };
        let mut config = Config::new();
        config.stack_size = 1 << 20;
        config.failure_persistence = shuttle::FailurePersistence::Print;
        Runner::new(RandomScheduler::new_from_seed(SEED, SCHEDULES), config.clone()).run(run);
        Runner::new(PctScheduler::new_from_seed(SEED, 3, SCHEDULES), config).run(run);
    }
}

/// Is passed on this many more times between the agents `a` and `b`.
struct Hop(u32);

/// Has its recipient ask this agent for a `Hop(0)`.
struct Relay(&'static str);

impl Message for Hop {
    type Reply = ();
}

impl Message for Relay {
    type Reply = ();
}

/// What the agents have done. These atomics are real ones, so they add no scheduling points.
#[derive(Default)]
struct Tally {
    handled: AtomicU32,
    alive: AtomicU32,
    /// Whether `a` or `b` has an instance.
    built: [AtomicBool; 2],
}

struct Node {
    tally: Arc<Tally>,
    index: usize,
    count: u32,
}

impl Node {
    fn new(tally: &Arc<Tally>, id: &AgentId) -> Self {
        let index = usize::from(id.key() == "b");
        assert!(!tally.built[index].swap(true, SeqCst), "two instances of {id} overlap");
        tally.alive.fetch_add(1, SeqCst);
        Self { tally: tally.clone(), index, count: 0 }
    }

    async fn hop(&mut self, Hop(left): Hop, ctx: &Context) -> Result<()> {
        if left % 2 == 1 {
            yield_now().await;
        }
        self.count += 1;
        self.tally.handled.fetch_add(1, SeqCst);
        match left {
            0 => Ok(()),
            _ => ctx.tell(Hop(left - 1), ("node", ["b", "a"][self.index])).await,
        }
    }

    async fn relay(&mut self, Relay(key): Relay, ctx: &Context) -> Result<()> {
        ctx.send(Hop(0), ("node", key)).await
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.tally.built[self.index].store(false, SeqCst);
        self.tally.alive.fetch_sub(1, SeqCst);
    }
}

impl Handles<Hop> for Node {}

impl Agent for Node {
    fn define(behavior: &mut Behavior<Self>) {
        behavior.state(|node| &mut node.count);
        behavior.handle(Self::hop);
        behavior.handle(Self::relay);
    }
}

#[derive(Clone)]
struct World {
    runtime: Runtime,
    tally: Arc<Tally>,
}

impl World {
    async fn new(runtime: Runtime) -> Result<Self> {
        let tally = Arc::new(Tally::default());
        let shared = tally.clone();
        runtime.register("node", move |id| Node::new(&shared, id)).await?;
        runtime.start().await?;
        Ok(Self { runtime, tally })
    }

    fn handled(&self) -> u32 {
        self.tally.handled.load(SeqCst)
    }

    /// Runs `act` on a thread of its own.
    fn meanwhile<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        act: impl FnOnce(Runtime) -> F,
    ) -> impl Future<Output = T> {
        let task = shuttle::future::spawn(act(self.runtime.clone()));
        async { task.await.expect("the task was not aborted") }
    }
}
