//! actix: synchronous handlers where nothing waits, and `do_send`. Two threads are the system's
//! arbiter, which also runs the driver, and one more.

use crate::common::{Outcome, Peer, Place, State, drive, pause, tokio_builder};
use actix::prelude::*;

pub struct Agent(State<Addr<Agent>>);

impl Actor for Agent {
    type Context = Context<Self>;
}

macro_rules! message {
    ($name:ident($payload:ty) -> $reply:ty, |$state:ident, $v:ident| $body:expr) => {
        struct $name($payload);
        impl Message for $name {
            type Result = $reply;
        }
        impl Handler<$name> for Agent {
            type Result = $reply;
            fn handle(&mut self, $name($v): $name, _: &mut Context<Self>) -> $reply {
                let $state = &mut self.0;
                $body
            }
        }
    };
}

message!(Ask(u64) -> u64, |state, v| state.ask(v));
message!(Add(u64) -> (), |state, v| state.add(v));
message!(Hop(u64) -> (), |state, v| if let Some(next) = state.hop(v) { next.do_send(Hop(v - 1)) });
message!(Work(u64) -> (), |state, v| state.work(v));
message!(Link(Addr<Agent>) -> (), |state, next| state.next = Some(next));

struct Nest(u64);

impl Message for Nest {
    type Result = u64;
}

impl Handler<Nest> for Agent {
    /// Unlike `ResponseFuture`, this holds back the next message until the reply is ready.
    type Result = AtomicResponse<Self, u64>;

    fn handle(&mut self, Nest(v): Nest, _: &mut Context<Self>) -> Self::Result {
        let sum = self.0.ask(v);
        AtomicResponse::new(match &self.0.next {
            Some(next) => {
                let reply = next.send(Nest(v)).into_actor(self);
                Box::pin(reply.map(move |rest, _, _| sum + rest.unwrap()))
            }
            None => Box::pin(fut::ready(sum)),
        })
    }
}

struct Wait(u64);

impl Message for Wait {
    type Result = ();
}

impl Handler<Wait> for Agent {
    type Result = ();

    fn handle(&mut self, Wait(v): Wait, ctx: &mut Context<Self>) {
        // `wait`, unlike `spawn`, holds back the next message.
        ctx.wait(pause().into_actor(self).map(move |(), agent, _| {
            if let Some(next) = agent.0.hop(v) {
                next.do_send(Wait(v - 1));
            }
        }));
    }
}

struct Actix {
    other: Option<ArbiterHandle>,
    /// Deal agents out in turn instead of keeping those that talk to each other together.
    split: bool,
}

impl Peer for Actix {
    type Addr = Addr<Agent>;

    async fn spawn(&self, quota: u32, place: Place) -> Self::Addr {
        let away = if self.split { place.index.is_multiple_of(2) } else { place.upper };
        match &self.other {
            Some(other) if away => {
                Agent::start_in_arbiter(other, move |_| Agent(State::new(quota)))
            }
            _ => Agent(State::new(quota)).start(),
        }
    }
    async fn ask(to: &Self::Addr, v: u64) -> u64 {
        to.send(Ask(v)).await.unwrap()
    }
    async fn nest(to: &Self::Addr, v: u64) -> u64 {
        to.send(Nest(v)).await.unwrap()
    }
    fn add(to: &Self::Addr, v: u64) {
        to.do_send(Add(v));
    }
    fn hop(to: &Self::Addr, v: u64) {
        to.do_send(Hop(v));
    }
    fn wait(to: &Self::Addr, v: u64) {
        to.do_send(Wait(v));
    }
    fn work(to: &Self::Addr, v: u64) {
        to.do_send(Work(v));
    }
    fn link(to: &Self::Addr, next: Self::Addr) {
        to.do_send(Link(next));
    }
}

pub fn run(workload: String, threads: usize, n: u64, split: bool) -> Outcome {
    let runtime = || tokio_builder(1).build().unwrap();
    let system = System::with_tokio_rt(runtime);
    let outcome = system.block_on(async move {
        let other = (threads == 2).then(|| Arbiter::with_tokio_rt(runtime).handle());
        actix::spawn(drive(Actix { other, split }, workload, n)).await.unwrap()
    });
    std::mem::forget(system);
    outcome
}
