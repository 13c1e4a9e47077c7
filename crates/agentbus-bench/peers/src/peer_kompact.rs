//! kompact: a component for each agent, with a message enum, on kompact's own pool of threads.

use crate::common::{Outcome, Peer, Place, Publisher, SUBSCRIBERS, State, drive, pause};
use kompact::prelude::*;
use std::sync::{Arc, mpsc};

#[derive(Debug)]
enum Msg {
    Ask(Ask<u64, u64>),
    Nest(Ask<u64, u64>),
    Add(u64),
    Hop(u64),
    Wait(u64),
    Work(u64),
    Link(Addr),
}

/// A weak `ActorRef` would have to be upgraded for each message.
type Addr = ActorRefStrong<Msg>;

#[derive(ComponentDefinition)]
struct Agent {
    ctx: ComponentContext<Self>,
    state: State<Addr>,
}

ignore_lifecycle!(Agent);

impl Actor for Agent {
    type Message = Msg;

    fn receive_local(&mut self, msg: Msg) -> HandlerResult {
        match msg {
            Msg::Ask(ask) => ask.complete(|v| self.state.ask(v)).unwrap(),
            Msg::Add(v) => self.state.add(v),
            Msg::Hop(v) => {
                if let Some(next) = self.state.hop(v) {
                    Kompact::hop(next, v - 1);
                }
            }
            Msg::Work(v) => self.state.work(v),
            Msg::Link(next) => self.state.next = Some(next),
            // `block_on`, unlike `spawn_local`, holds back the next message.
            Msg::Nest(ask) => {
                let v = *ask.request();
                let sum = self.state.ask(v);
                let Some(next) = &self.state.next else {
                    ask.reply(sum).unwrap();
                    return Handled::OK;
                };
                let rest = next.ask_with(|promise| Msg::Nest(Ask::new(promise, v)));
                return Handled::block_on(self, move |_| async move {
                    ask.reply(sum + rest.await.unwrap()).unwrap();
                    Handled::OK
                });
            }
            Msg::Wait(v) => {
                return Handled::block_on(self, move |mut agent| async move {
                    pause().await;
                    if let Some(next) = agent.state.hop(v) {
                        Kompact::wait(next, v - 1);
                    }
                    Handled::OK
                });
            }
        }
        Handled::OK
    }
}

struct Feed;

impl Port for Feed {
    type Indication = u64;
    type Request = Never;
}

/// Only a component can trigger an event on a port, so this one does it for the driver.
#[derive(ComponentDefinition)]
struct Topic {
    ctx: ComponentContext<Self>,
    feed: ProvidedPort<Feed>,
}

ignore_lifecycle!(Topic);
ignore_requests!(Feed, Topic);

impl Actor for Topic {
    type Message = u64;

    fn receive_local(&mut self, v: u64) -> HandlerResult {
        self.feed.trigger(v);
        Handled::OK
    }
}

/// It is not an `Agent`, so that the other workloads do not pay for a port.
#[derive(ComponentDefinition)]
struct Subscriber {
    ctx: ComponentContext<Self>,
    feed: RequiredPort<Feed>,
    state: State<Addr>,
}

ignore_lifecycle!(Subscriber);

impl Require<Feed> for Subscriber {
    fn handle(&mut self, v: u64) -> HandlerResult {
        self.state.add(v);
        Handled::OK
    }
}

impl Actor for Subscriber {
    type Message = Msg;

    fn receive_local(&mut self, msg: Msg) -> HandlerResult {
        let Msg::Ask(ask) = msg else { unreachable!("a subscriber is only asked for its sum") };
        ask.complete(|v| self.state.ask(v)).unwrap();
        Handled::OK
    }
}

struct Kompact(KompactSystem);

impl Kompact {
    fn start<C: ComponentDefinition>(
        &self,
        component: &Arc<Component<C>>,
    ) -> ActorRefStrong<C::Message> {
        self.0.start(component);
        component.actor_ref().hold().unwrap()
    }
}

impl Peer for Kompact {
    type Addr = Addr;

    async fn spawn(&self, quota: u32, _: Place) -> Addr {
        let agent = || Agent { ctx: ComponentContext::uninitialised(), state: State::new(quota) };
        self.start(&self.0.create(agent))
    }
    async fn ask(to: &Addr, v: u64) -> u64 {
        to.ask_with(|promise| Msg::Ask(Ask::new(promise, v))).await.unwrap()
    }
    async fn nest(to: &Addr, v: u64) -> u64 {
        to.ask_with(|promise| Msg::Nest(Ask::new(promise, v))).await.unwrap()
    }
    fn add(to: &Addr, v: u64) {
        to.tell(Msg::Add(v));
    }
    fn hop(to: &Addr, v: u64) {
        to.tell(Msg::Hop(v));
    }
    fn wait(to: &Addr, v: u64) {
        to.tell(Msg::Wait(v));
    }
    fn work(to: &Addr, v: u64) {
        to.tell(Msg::Work(v));
    }
    fn link(to: &Addr, next: Addr) {
        to.tell(Msg::Link(next));
    }
    async fn topic(&self, quota: u32) -> Option<(Vec<Addr>, Publisher)> {
        let topic = self.0.create(|| Topic {
            ctx: ComponentContext::uninitialised(),
            feed: ProvidedPort::uninitialised(),
        });
        let subscriber = |_| {
            let subscriber = self.0.create(|| Subscriber {
                ctx: ComponentContext::uninitialised(),
                feed: RequiredPort::uninitialised(),
                state: State::new(quota),
            });
            biconnect_components::<Feed, _, _>(&topic, &subscriber).unwrap();
            self.start(&subscriber)
        };
        let agents = (0..SUBSCRIBERS).map(subscriber).collect();
        let topic = self.start(&topic);
        Some((agents, Box::new(move |v| topic.tell(v))))
    }
}

pub fn run(workload: String, threads: usize, n: u64) -> Outcome {
    let mut config = KompactConfig::default();
    config.set_config_value(&kompact::config_keys::system::THREADS, threads);
    let system = config.build().wait().unwrap();
    let (sender, outcome) = mpsc::channel();
    let driver = drive(Kompact(system.clone()), workload, n);
    let _driver = system.spawn(async move { sender.send(driver.await).is_ok() });
    let outcome = outcome.recv().expect("the driver panicked");
    std::mem::forget(system);
    outcome
}
