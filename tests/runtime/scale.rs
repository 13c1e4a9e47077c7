//! Many conversations, and long races.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use agentbus::prelude::*;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::fixtures::*;

#[derive(Default)]
struct Census {
    built: AtomicUsize,
    live: AtomicUsize,
    most_live: AtomicUsize,
}

struct Counted {
    total: u64,
    census: Arc<Census>,
}

#[agent(state = total)]
impl Counted {
    fn new(census: &Arc<Census>) -> Self {
        census.built.fetch_add(1, SeqCst);
        census.most_live.fetch_max(census.live.fetch_add(1, SeqCst) + 1, SeqCst);
        Self { total: 0, census: census.clone() }
    }

    #[handler]
    async fn add(&mut self, Add(n): Add, _: &Context) -> Result<u64> {
        self.total += n;
        Ok(self.total)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.census.live.fetch_sub(1, SeqCst);
    }
}

/// Adds 25,000 to `counted/x`, by id and by address, with and without waiting.
async fn increment(runtime: Runtime) -> Result<()> {
    let address = runtime.address::<Counted>("counted/x")?;
    for _ in 0..6_250 {
        runtime.tell(Add(1), "counted/x").await?;
        runtime.tell(Add(1), &address).await?;
        runtime.send(Add(1), "counted/x").await?;
        runtime.send(Add(1), &address).await?;
    }
    Ok(())
}

#[test]
fn release_racing_100_000_increments_loses_none_and_never_overlaps_instances() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running_with(Shelf::default().builder()).await?;
        let census = Arc::new(Census::default());
        let shared = census.clone();
        runtime
            .register("counted", move |_| Counted::new(&shared))
            .release_after(MILLISECOND)
            .await?;
        let adders = Vec::from_iter((0..4).map(|_| tokio::spawn(increment(runtime.clone()))));
        while !adders.iter().all(|adder| adder.is_finished()) {
            runtime.release("counted/x").await?;
        }
        try_join_all(adders).await.unwrap().into_iter().collect::<Result<()>>()?;
        assert_eq!(runtime.send(Add(0), "counted/x").await?, 100_000);
        assert!(census.built.load(SeqCst) > 1, "no release came between the increments");
        assert_eq!(census.most_live.load(SeqCst), 1);
        Ok(())
    });
}

/// Plays one game, and checks that its stream and its listener show that game and no other.
async fn converse(runtime: Runtime, number: u64, from: u64) -> Result<()> {
    let (key, scope) = (number.to_string(), runtime.scope().timeout(10 * MINUTE).open());
    let events = scope.events::<Move>()?;
    let mut listener = runtime.listen::<Count>(("game", &key)).await?;
    scope.tell(Count(from), ("ping", &key)).await?;
    scope.detach();
    let (seen, end) = read_all(events).await;
    assert_eq!(seen, Vec::from_iter((0..=from).rev().map(|n| Move(key.clone(), n))));
    for n in (0..from).rev() {
        assert_eq!(listener.next().await, Some(Count(n)));
    }
    end
}

#[test]
fn thousand_concurrent_conversations_show_no_cross_talk() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        register_game(&runtime).await?;
        let all = (0..1_000).map(|n| tokio::spawn(converse(runtime.clone(), n, 5 + n % 7)));
        try_join_all(all).await.unwrap().into_iter().collect::<Result<()>>()?;
        runtime.stop_when_idle().await
    });
}

fn counts_return_after_100_000_conversations(flavor: Flavor) {
    Setup(flavor, Host::Paused).run(async |setup| {
        let (runtime, _) = setup.running().await?;
        register_game(&runtime).await?;
        let counts = || {
            let it = runtime.inspect();
            [it.agents, it.mailboxes, it.subscriptions, it.listeners, it.scopes, it.timers]
        };
        let before = counts();
        let one = |n| converse(runtime.clone(), n, 1);
        stream::iter(0..100_000).map(Ok).try_for_each_concurrent(16, one).await?;
        tokio::time::sleep(2 * GAME_IDLE_TIME).await;
        assert_eq!(counts(), before);
        runtime.stop_when_idle().await
    });
}

#[test]
fn single_threaded_counts_return_after_100_000_conversations() {
    counts_return_after_100_000_conversations(Flavor::Single);
}

#[test]
fn multi_threaded_counts_return_after_100_000_conversations() {
    counts_return_after_100_000_conversations(Flavor::Multi);
}

#[test]
fn conversations_finish_while_endless_ones_go_on() {
    for flavor in [Flavor::Single, Flavor::Multi] {
        for host in [Host::OneThread, Host::Threads] {
            Setup(flavor, host).run(async |setup| {
                let (runtime, _) = setup.running().await?;
                register_game(&runtime).await?;
                let laps = Arc::new(AtomicU64::new(0));
                let counter = laps.clone();
                let spin = async move |lap: Count, ctx: &Context| {
                    counter.fetch_add(1, SeqCst);
                    ctx.tell(lap, ctx.id()).await
                };
                runtime.register_closure("spinner", spin).await?;
                let asking = script().then(|ctx, _| {
                    Box::pin(async {
                        loop {
                            ctx.send(Add(1), ("b", ctx.id().key())).await?;
                        }
                    })
                });
                // More of each kind of loop than there are workers.
                let endless = runtime.scope().open();
                for key in ["p", "q", "r", "s", "t"] {
                    endless.tell(Count(u64::MAX), ("ping", key)).await?;
                    endless.tell(Count(0), ("spinner", key)).await?;
                    endless.tell(asking.clone(), ("a", key)).await?;
                }
                eventually(|| laps.load(SeqCst) > 1_000).await;
                converse(runtime.clone(), 0, 20).await?;
                endless.cancel();
                assert_fails(endless.idle().await, ErrorKind::Cancelled, &[]);
                runtime.stop_when_idle().await
            });
        }
    }
}
