//! ractor: native async traits, no span propagation, unnamed and unsupervised actors.

use crate::common::{Peer, Place, Publisher, SUBSCRIBERS, State, pause};
use ractor::{Actor, ActorProcessingErr, ActorRef, OutputPort, RpcReplyPort};

pub enum Msg {
    Ask(u64, RpcReplyPort<u64>),
    Nest(u64, RpcReplyPort<u64>),
    Add(u64),
    Hop(u64),
    Wait(u64),
    Work(u64),
    Link(Addr),
}

type Addr = ActorRef<Msg>;

type Handled = Result<(), ActorProcessingErr>;

fn handle_now(msg: Msg, state: &mut State<Addr>) -> Handled {
    match msg {
        Msg::Ask(v, reply) => reply.send(state.ask(v))?,
        Msg::Add(v) => state.add(v),
        Msg::Hop(v) => {
            if let Some(next) = state.hop(v) {
                Ractor::hop(next, v - 1);
            }
        }
        Msg::Work(v) => state.work(v),
        Msg::Link(next) => state.next = Some(next),
        Msg::Nest(..) | Msg::Wait(_) => unreachable!("only a Waiter gets these"),
    }
    Ok(())
}

struct Agent;

impl Actor for Agent {
    type Msg = Msg;
    type State = State<Addr>;
    type Arguments = u32;

    async fn pre_start(&self, _: Addr, quota: u32) -> Result<Self::State, ActorProcessingErr> {
        Ok(State::new(quota))
    }

    async fn handle(&self, _: Addr, msg: Msg, state: &mut Self::State) -> Handled {
        handle_now(msg, state)
    }
}

/// A type of its own, so that its larger future does not weigh on the other workloads.
struct Waiter;

impl Actor for Waiter {
    type Msg = Msg;
    type State = State<Addr>;
    type Arguments = u32;

    async fn pre_start(&self, _: Addr, quota: u32) -> Result<Self::State, ActorProcessingErr> {
        Ok(State::new(quota))
    }

    async fn handle(&self, _: Addr, msg: Msg, state: &mut Self::State) -> Handled {
        match msg {
            Msg::Nest(v, reply) => {
                let mut sum = state.ask(v);
                if let Some(next) = &state.next {
                    sum += Ractor::nest(next, v).await;
                }
                reply.send(sum)?;
            }
            Msg::Wait(v) => {
                pause().await;
                if let Some(next) = state.hop(v) {
                    Ractor::wait(next, v - 1);
                }
            }
            other => handle_now(other, state)?,
        }
        Ok(())
    }
}

pub struct Ractor {
    /// Whether the workload's handlers wait.
    pub waits: bool,
}

impl Peer for Ractor {
    type Addr = Addr;

    async fn spawn(&self, quota: u32, _: Place) -> Addr {
        if self.waits {
            Actor::spawn(None, Waiter, quota).await.unwrap().0
        } else {
            Actor::spawn(None, Agent, quota).await.unwrap().0
        }
    }
    async fn ask(to: &Addr, v: u64) -> u64 {
        to.call(|reply| Msg::Ask(v, reply), None).await.unwrap().unwrap()
    }
    async fn nest(to: &Addr, v: u64) -> u64 {
        to.call(|reply| Msg::Nest(v, reply), None).await.unwrap().unwrap()
    }
    fn add(to: &Addr, v: u64) {
        to.cast(Msg::Add(v)).unwrap();
    }
    fn hop(to: &Addr, v: u64) {
        to.cast(Msg::Hop(v)).unwrap();
    }
    fn wait(to: &Addr, v: u64) {
        to.cast(Msg::Wait(v)).unwrap();
    }
    fn work(to: &Addr, v: u64) {
        to.cast(Msg::Work(v)).unwrap();
    }
    fn link(to: &Addr, next: Addr) {
        to.cast(Msg::Link(next)).unwrap();
    }
    async fn topic(&self, quota: u32) -> Option<(Vec<Addr>, Publisher)> {
        let port = OutputPort::<u64>::default();
        let mut agents = Vec::new();
        for index in 0..SUBSCRIBERS {
            let agent = self.spawn(quota, Place { index, upper: false }).await;
            port.subscribe(agent.clone(), |v| Some(Msg::Add(v)));
            agents.push(agent);
        }
        Some((agents, Box::new(move |v| port.send(v))))
    }
}
