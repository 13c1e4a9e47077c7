//! Random systems under random trouble, checked against a model: what was acknowledged took effect
//! once, and in order.
//!
//! `AGENTBUS_SEEDS=0..10000 tests/run --test durability random` runs it for long.

mod model;
mod system;

use std::ops::Range;
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{MemoryStore, Snapshot};
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use self::model::{Job, Model};
use self::system::{Provider, Seen, running};
use crate::fixtures::*;

const CLIENTS: usize = 4;

fn millis(random: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(random.u64(..=most))
}

/// Sends jobs one after another, and outlasts the runtimes.
struct Client {
    random: Rng,
    /// The last is the one that it is sending.
    jobs: Vec<Job>,
    acknowledged: Vec<u32>,
}

impl Client {
    fn new(model: &mut Model, random: &mut Rng) -> Self {
        let jobs = (0..8).map(|_| model.plan(random)).collect();
        Self { jobs, random: random.fork(), acknowledged: Vec::new() }
    }

    async fn work(&mut self, runtime: &Runtime) {
        while let Some(job) = self.jobs.last() {
            let random = &mut self.random;
            let (deadline, limit) = (millis(random, 60), millis(random, 60));
            let scope = runtime.scope().value(User(job.root.to_string())).timeout(deadline).open();
            let (to, id) = (job.agent(), job.number.to_string());
            let sent = match job.number % 2 {
                0 => timeout(limit, scope.send(job.clone(), to).message_id(id)).await,
                _ => timeout(limit, scope.tell(job.clone(), to).message_id(id)).await,
            };
            if let Ok(Ok(())) = sent {
                self.acknowledged.push(job.number);
                self.jobs.pop();
            } else if random.u8(..8) == 0 {
                self.jobs.pop();
            }
            if random.bool() {
                scope.detach();
            }
            sleep(millis(random, 10)).await;
        }
    }
}

/// Fills the disk now and then, and never returns.
async fn fill_now_and_then(world: &World, mut random: Rng) {
    loop {
        sleep(millis(&mut random, 200)).await;
        world.breaker.fill_after(random.usize(..4));
        sleep(millis(&mut random, 40)).await;
        world.breaker.set_broken(false);
    }
}

fn new_disk(random: &mut Rng) -> Disk {
    if random.u8(..4) == 0 { Disk::sqlite() } else { Disk::Memory(MemoryStore::default()) }
}

async fn run(setup: Setup, seed: u64) -> Result<()> {
    let random = &mut Rng::with_seed(seed);
    let (mut model, provider) = (Model::default(), Provider::default());
    let mut clients = [(); CLIENTS].map(|()| Client::new(&mut model, random));
    let (mut world, mut backup) = (World::new(setup, new_disk(random)), None);
    while clients.iter().any(|client| !client.jobs.is_empty()) {
        let runtime = running(&world, &provider, random.fork(), backup.take()).await?;
        let working = join_all(clients.iter_mut().map(|client| client.work(&runtime)));
        let trouble = fill_now_and_then(&world, random.fork());
        outlasts(millis(random, 150), async { tokio::join!(working, trouble) }).await;
        world.breaker.set_broken(false);
        match random.u8(..6) {
            0 => drop(runtime.shutdown(millis(random, 20)).await?),
            1 => {
                // It gives the failures so far.
                let _ = runtime.stop().await;
                backup = Some(Snapshot::from_json(&runtime.snapshot().await?.to_json())?);
                world = World::new(setup, new_disk(random));
            }
            _ => {}
        }
    }

    let runtime = running(&world, &provider, random.fork(), backup).await?;
    check(&runtime, (&model, &provider), clients, seed).await
}

/// One worker after another crashes or leaves, and a new one takes its place.
async fn run_on_three_workers(setup: Setup, engine: Engine, seed: u64) -> Result<()> {
    let random = &mut Rng::with_seed(seed);
    let (mut model, provider) = (Model::default(), Provider::default());
    let mut clients = [(); CLIENTS].map(|()| Client::new(&mut model, random));
    let (world, mut workers) = (World::new(setup, Disk::cluster(engine)), Vec::new());
    loop {
        while workers.len() < 3 {
            workers.push(running(&world, &provider, random.fork(), None).await?);
        }
        if clients.iter().all(|client| client.jobs.is_empty()) {
            return check(&workers[0], (&model, &provider), clients, seed).await;
        }
        let working = join_all(
            clients.iter_mut().zip(workers.iter().cycle()).map(|(client, it)| client.work(it)),
        );
        let trouble = fill_now_and_then(&world, random.fork());
        outlasts(millis(random, 400), async { tokio::join!(working, trouble) }).await;
        world.breaker.set_broken(false);
        let worker = workers.remove(random.usize(..3));
        if random.bool() {
            worker.shutdown(millis(random, 100)).await?;
        }
    }
}

async fn check(
    runtime: &Runtime,
    (model, provider): (&Model, &Provider),
    clients: [Client; CLIENTS],
    seed: u64,
) -> Result<()> {
    let acknowledged = clients.map(|client| client.acknowledged);
    let check = async || -> Result<_> {
        let _ = runtime.idle().await;
        let mut seen = Vec::new();
        for agent in model::agents() {
            seen.push(runtime.send(Seen, agent).await?);
        }
        Ok(model.check(&acknowledged, &seen, &provider.calls()))
    };
    // Reminders may yet fall due.
    let began = Instant::now();
    while check().await?.is_err() && began.elapsed() < MINUTE {
        sleep(SECOND / 10).await;
    }
    sleep(SECOND / 5).await;
    assert_eq!(buried(runtime).await?, NOTHING, "seed {seed}");
    assert_eq!(check().await?, Ok(()), "seed {seed}");
    Ok(())
}

fn seeds(by_default: &str) -> Range<u64> {
    let seeds = std::env::var("AGENTBUS_SEEDS").unwrap_or(by_default.into());
    let (first, end) = seeds.split_once("..").expect("a range, such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn three_workers_keep_the_same_promise() {
    for (seed, engine) in
        seeds("0..3").flat_map(|seed| Engine::all().into_iter().map(move |it| (seed, it)))
    {
        println!("seed {seed}");
        Setup(Flavor::Multi, Host::Threads)
            .run(async move |setup| run_on_three_workers(setup, engine, seed).await);
    }
}

#[test]
fn what_is_acknowledged_takes_effect_once_and_in_order() {
    for seed in seeds("0..64") {
        println!("seed {seed}");
        let flavor = [Flavor::Single, Flavor::Multi, Flavor::Shuffled(seed)][seed as usize % 3];
        let host = if seed % 32 == 1 { Host::Threads } else { Host::Paused };
        Setup(flavor, host).run(async move |setup| run(setup, seed).await);
    }
}
