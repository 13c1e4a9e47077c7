//! kameo: unbounded mailboxes, no tracing, and the calls that do not box a future.

use crate::common::{Peer, Place, State, pause};
use kameo::error::Infallible;
use kameo::prelude::*;

pub struct Agent(State<Addr>);

type Addr = ActorRef<Agent>;

impl Actor for Agent {
    type Args = u32;
    type Error = Infallible;

    async fn on_start(quota: u32, _: Addr) -> Result<Self, Infallible> {
        Ok(Agent(State::new(quota)))
    }
}

macro_rules! message {
    ($name:ident($payload:ty) -> $reply:ty, |$state:ident, $v:ident| $body:expr) => {
        struct $name($payload);
        impl Message<$name> for Agent {
            type Reply = $reply;
            async fn handle(&mut self, $name($v): $name, _: &mut Context<Self, $reply>) -> $reply {
                let $state = &mut self.0;
                $body
            }
        }
    };
}

message!(Ask(u64) -> u64, |state, v| state.ask(v));
message!(Add(u64) -> (), |state, v| state.add(v));
message!(Hop(u64) -> (), |state, v| if let Some(next) = state.hop(v) { Kameo::hop(next, v - 1) });
message!(Work(u64) -> (), |state, v| state.work(v));
message!(Link(Addr) -> (), |state, next| state.next = Some(next));
message!(Nest(u64) -> u64, |state, v| {
    let mut sum = state.ask(v);
    if let Some(next) = &state.next {
        sum += Kameo::nest(next, v).await;
    }
    sum
});
message!(Wait(u64) -> (), |state, v| {
    pause().await;
    if let Some(next) = state.hop(v) {
        Kameo::wait(next, v - 1);
    }
});

pub struct Kameo;

impl Peer for Kameo {
    type Addr = Addr;

    async fn spawn(&self, quota: u32, _: Place) -> Addr {
        Agent::spawn_with_mailbox(quota, mailbox::unbounded())
    }
    async fn ask(to: &Addr, v: u64) -> u64 {
        to.ask(Ask(v)).try_send().await.unwrap()
    }
    async fn nest(to: &Addr, v: u64) -> u64 {
        to.ask(Nest(v)).try_send().await.unwrap()
    }
    fn add(to: &Addr, v: u64) {
        to.tell(Add(v)).try_send().unwrap();
    }
    fn hop(to: &Addr, v: u64) {
        to.tell(Hop(v)).try_send().unwrap();
    }
    fn wait(to: &Addr, v: u64) {
        to.tell(Wait(v)).try_send().unwrap();
    }
    fn work(to: &Addr, v: u64) {
        to.tell(Work(v)).try_send().unwrap();
    }
    fn link(to: &Addr, next: Addr) {
        to.tell(Link(next)).try_send().unwrap();
    }
}
