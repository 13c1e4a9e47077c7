//! Hand-written actors: a task and an unbounded channel each, a oneshot for each reply.

use crate::common::{Peer, Place, Publisher, SUBSCRIBERS, State, pause};
use tokio::sync::{broadcast, mpsc, oneshot};

pub enum Msg {
    Ask(u64, oneshot::Sender<u64>),
    Nest(u64, oneshot::Sender<u64>),
    Add(u64),
    Hop(u64),
    Wait(u64),
    Work(u64),
    Link(Addr),
}

type Addr = mpsc::UnboundedSender<Msg>;

/// A macro, not an `async fn`, so that messages that do not wait pay for no future.
macro_rules! handle {
    ($state:ident, $msg:expr) => {
        match $msg {
            Msg::Nest(v, reply) => {
                let mut sum = $state.ask(v);
                if let Some(next) = &$state.next {
                    sum += Tokio::nest(next, v).await;
                }
                reply.send(sum).unwrap();
            }
            Msg::Wait(v) => {
                pause().await;
                if let Some(next) = $state.hop(v) {
                    Tokio::wait(next, v - 1);
                }
            }
            Msg::Ask(v, reply) => reply.send($state.ask(v)).unwrap(),
            Msg::Add(v) => $state.add(v),
            Msg::Hop(v) => {
                if let Some(next) = $state.hop(v) {
                    Tokio::hop(next, v - 1);
                }
            }
            Msg::Work(v) => $state.work(v),
            Msg::Link(next) => $state.next = Some(next),
        }
    };
}

pub struct Tokio;

impl Peer for Tokio {
    type Addr = Addr;

    async fn spawn(&self, quota: u32, _: Place) -> Addr {
        let (tx, mut rx) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut state = State::new(quota);
            while let Some(msg) = rx.recv().await {
                handle!(state, msg);
            }
        });
        tx
    }
    async fn ask(to: &Addr, v: u64) -> u64 {
        let (tx, rx) = oneshot::channel();
        to.send(Msg::Ask(v, tx)).unwrap();
        rx.await.unwrap()
    }
    async fn nest(to: &Addr, v: u64) -> u64 {
        let (tx, rx) = oneshot::channel();
        to.send(Msg::Nest(v, tx)).unwrap();
        rx.await.unwrap()
    }
    fn add(to: &Addr, v: u64) {
        to.send(Msg::Add(v)).unwrap();
    }
    fn hop(to: &Addr, v: u64) {
        to.send(Msg::Hop(v)).unwrap();
    }
    fn wait(to: &Addr, v: u64) {
        to.send(Msg::Wait(v)).unwrap();
    }
    fn work(to: &Addr, v: u64) {
        to.send(Msg::Work(v)).unwrap();
    }
    fn link(to: &Addr, next: Addr) {
        to.send(Msg::Link(next)).unwrap();
    }
    async fn topic(&self, quota: u32) -> Option<(Vec<Addr>, Publisher)> {
        let (topic, _) = broadcast::channel(16);
        let subscriber = |_| {
            let (tx, mut rx) = mpsc::unbounded_channel();
            let mut feed = topic.subscribe();
            tokio::spawn(async move {
                let mut state = State::new(quota);
                loop {
                    tokio::select! {
                        biased;
                        v = feed.recv() => state.add(v.unwrap()),
                        Some(msg) = rx.recv() => handle!(state, msg),
                    }
                }
            });
            tx
        };
        let agents = (0..SUBSCRIBERS).map(subscriber).collect();
        Some((agents, Box::new(move |v| assert!(topic.send(v).is_ok()))))
    }
}
