//! elfo: one group of keyed actors. Only an actor can send, so the driver is one too.

use crate::common::{
    Outcome, Peer, Place, Publisher, SUBSCRIBERS, State, drive, pause, tokio_builder,
};
use elfo::config::AnyConfig;
use elfo::prelude::*;
use elfo::routers::{MapRouter, Outcome as Route};
use elfo::{Addr, Local, Topology};
use std::sync::OnceLock;
use tokio::sync::mpsc;

#[message(ret = Local<Addr>)]
struct Start {
    key: u64,
    quota: u32,
}

#[message(ret = u64)]
struct Ask(u64);

#[message(ret = u64)]
struct AskByKey(u64, u64);

#[message(ret = u64)]
struct Nest(u64);

#[message]
struct Add(u64);

#[message]
struct AddByKey(u64, u64);

#[message]
struct AddToAll(u64);

#[message]
struct Hop(u64);

#[message]
struct Wait(u64);

#[message]
struct Work(u64);

#[message]
struct Link(Local<Addr>);

fn agents() -> Blueprint {
    let router = MapRouter::new(|envelope| {
        msg!(match envelope {
            Start { key, .. } => Route::Unicast(*key),
            AskByKey(key, _) => Route::Unicast(*key),
            AddByKey(key, _) => Route::Unicast(*key),
            AddToAll => Route::Broadcast,
            _ => Route::Default,
        })
    });
    ActorGroup::new().router(router).exec(agent)
}

async fn agent(mut ctx: Context<(), u64>) {
    let mut state = State::<Addr>::new(1);
    while let Some(envelope) = ctx.recv().await {
        msg!(match envelope {
            Hop(v) => {
                if let Some(&next) = state.hop(v) {
                    ctx.unbounded_send_to(next, Hop(v - 1)).unwrap();
                }
            }
            Add(v) => state.add(v),
            (Ask(v), token) => ctx.respond(token, state.ask(v)),
            (Nest(v), token) => {
                let mut sum = state.ask(v);
                if let Some(next) = state.next {
                    sum += ctx.request_to(next, Nest(v)).resolve().await.unwrap();
                }
                ctx.respond(token, sum);
            }
            Wait(v) => {
                pause().await;
                if let Some(&next) = state.hop(v) {
                    ctx.unbounded_send_to(next, Wait(v - 1)).unwrap();
                }
            }
            AddToAll(v) => state.add(v),
            AddByKey(_, v) => state.add(v),
            Work(v) => state.work(v),
            (AskByKey(_, v), token) => ctx.respond(token, state.ask(v)),
            Link(next) => state.next = Some(*next),
            (Start { quota, .. }, token) => {
                state = State::new(quota);
                ctx.respond(token, ctx.addr().into());
            }
        });
    }
}

/// `Peer` sends with nothing but an address, where elfo also needs the sender's context.
static DRIVER: OnceLock<Context> = OnceLock::new();

fn driver() -> &'static Context {
    DRIVER.get().unwrap()
}

#[derive(Clone, Copy)]
enum To {
    Addr(Addr),
    /// The first message to a key starts its actor, so `spawn` need not wait for an address.
    Key(u64),
}

impl To {
    fn addr(self) -> Addr {
        let Self::Addr(addr) = self else { unreachable!("`spawn` only adds and asks") };
        addr
    }
}

struct Elfo {
    by_key: bool,
}

impl Peer for Elfo {
    type Addr = To;

    async fn spawn(&self, quota: u32, Place { index: key, .. }: Place) -> To {
        if self.by_key {
            return To::Key(key);
        }
        To::Addr(*driver().request(Start { key, quota }).resolve().await.unwrap())
    }
    async fn ask(to: &To, v: u64) -> u64 {
        match *to {
            To::Addr(addr) => driver().request_to(addr, Ask(v)).resolve().await.unwrap(),
            To::Key(key) => driver().request(AskByKey(key, v)).resolve().await.unwrap(),
        }
    }
    async fn nest(to: &To, v: u64) -> u64 {
        driver().request_to(to.addr(), Nest(v)).resolve().await.unwrap()
    }
    fn add(to: &To, v: u64) {
        match *to {
            To::Addr(addr) => driver().unbounded_send_to(addr, Add(v)).unwrap(),
            To::Key(key) => driver().unbounded_send(AddByKey(key, v)).unwrap(),
        }
    }
    fn hop(to: &To, v: u64) {
        driver().unbounded_send_to(to.addr(), Hop(v)).unwrap();
    }
    fn wait(to: &To, v: u64) {
        driver().unbounded_send_to(to.addr(), Wait(v)).unwrap();
    }
    fn work(to: &To, v: u64) {
        driver().unbounded_send_to(to.addr(), Work(v)).unwrap();
    }
    fn link(to: &To, next: To) {
        driver().unbounded_send_to(to.addr(), Link(next.addr().into())).unwrap();
    }
    async fn topic(&self, quota: u32) -> Option<(Vec<To>, Publisher)> {
        let mut agents = Vec::new();
        for index in 0..SUBSCRIBERS {
            agents.push(self.spawn(quota, Place { index, upper: false }).await);
        }
        Some((agents, Box::new(|v| driver().unbounded_send(AddToAll(v)).unwrap())))
    }
}

fn topology(
    workload: String,
    n: u64,
    outcomes: mpsc::UnboundedSender<Option<Outcome>>,
) -> Topology {
    let topology = Topology::empty();
    let configurers = topology.local("system.configurers").entrypoint();
    // Groups are configured in this order, and one takes no message until it has been.
    let (group, drivers) = (topology.local("agents"), topology.local("driver"));
    drivers.route_all_to(&group);
    group.mount(agents());
    drivers.mount(ActorGroup::new().exec(move |ctx| {
        assert!(DRIVER.set(ctx).is_ok());
        let driver = drive(Elfo { by_key: workload == "spawn" }, workload.clone(), n);
        // elfo would catch a panic of the driver, such as a wrong checksum, and run on for ever.
        let task = tokio::spawn(elfo::scope::expose().within(driver));
        let outcomes = outcomes.clone();
        async move { assert!(outcomes.send(task.await.ok()).is_ok()) }
    }));
    configurers.mount(elfo::batteries::configurer::fixture(&topology, AnyConfig::default()));
    topology
}

pub fn run(workload: String, threads: usize, n: u64) -> Outcome {
    // elfo listens for signals, which takes tokio's I/O driver.
    let runtime = tokio_builder(threads).enable_io().build().unwrap();
    let (sender, mut outcomes) = mpsc::unbounded_channel();
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = outcomes.recv() => outcome.flatten().expect("the driver panicked"),
            () = elfo::init::start(topology(workload, n, sender)) => panic!("elfo was stopped"),
        }
    });
    std::mem::forget(runtime);
    outcome
}
