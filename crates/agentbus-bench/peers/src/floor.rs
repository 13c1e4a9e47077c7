//! The floor for a runtime that boxes: one queue, a boxed message, a dynamic call and a boxed
//! future polled once. No tasks, wakers, atomics, name lookup or handlers that wait.

use crate::common::*;
use std::any::Any;
use std::collections::VecDeque;
use std::future::Future;
use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

type Payload = Box<dyn Any>;
type Queue = VecDeque<(usize, Payload)>;
type Handling<'a> = Pin<Box<dyn Future<Output = Option<Payload>> + 'a>>;

enum Msg {
    Ask(u64),
    Add(u64),
    Hop(u64),
    Work(u64),
}

trait Agent {
    fn handle<'a>(&'a mut self, msg: Payload, queue: &'a mut Queue) -> Handling<'a>;
}

struct Counter {
    sum: u64,
    next: usize,
}

impl Agent for Counter {
    fn handle<'a>(&'a mut self, msg: Payload, queue: &'a mut Queue) -> Handling<'a> {
        Box::pin(async move {
            match *msg.downcast::<Msg>().unwrap() {
                Msg::Ask(v) => {
                    self.sum += v;
                    return Some(Box::new(self.sum) as Payload);
                }
                Msg::Add(v) => self.sum += v,
                Msg::Hop(v) => {
                    self.sum += v;
                    if v > 1 {
                        queue.push_back((self.next, Box::new(Msg::Hop(v - 1))));
                    }
                }
                Msg::Work(v) => self.sum += burn(v),
            }
            None
        })
    }
}

#[derive(Default)]
struct Floor {
    agents: Vec<Box<dyn Agent>>,
    queue: Queue,
}

impl Floor {
    fn spawn(&mut self, next: u64) {
        // black_box keeps the optimiser from removing the dynamic call and the boxes.
        self.agents.push(black_box(Box::new(Counter { sum: 0, next: next as usize })));
    }

    fn send(&mut self, to: u64, msg: Msg) {
        self.queue.push_back((to as usize, Box::new(msg)));
    }

    /// Handles everything queued and returns the last reply.
    fn drain(&mut self) -> Option<Payload> {
        let mut cx = Context::from_waker(Waker::noop());
        let mut last = None;
        while let Some((to, msg)) = self.queue.pop_front() {
            let mut future = black_box(self.agents[to].handle(msg, &mut self.queue));
            let Poll::Ready(reply) = future.as_mut().poll(&mut cx) else { unreachable!() };
            last = reply;
        }
        last
    }

    fn ask(&mut self, to: u64, v: u64) -> u64 {
        self.send(to, Msg::Ask(v));
        *self.drain().unwrap().downcast().unwrap()
    }
}

pub fn run(workload: &str, n: u64) -> Outcome {
    let mut floor = Floor::default();
    match workload {
        "ask" | "tell" => floor.spawn(0),
        "ping_pong" => (0..2).for_each(|i| floor.spawn(i ^ 1)),
        "ring" => (0..RING).for_each(|i| floor.spawn((i + 1) % RING)),
        "fan_out" => (0..SUBSCRIBERS).for_each(|_| floor.spawn(0)),
        "sessions" => (0..2 * n).for_each(|i| floor.spawn(i ^ 1)),
        "cpu" => (0..CPU_AGENTS).for_each(|_| floor.spawn(0)),
        "spawn" => floor.agents.reserve(n as usize),
        _ => crate::unsupported("the floor has no pub/sub and no handlers that wait"),
    }
    let (ops, checksum) = match workload {
        "fan_out" => (n * SUBSCRIBERS, triangle(n) * SUBSCRIBERS),
        "sessions" => (n * SESSION_HOPS, n * triangle(SESSION_HOPS)),
        "cpu" => (n, cpu_checksum(n)),
        _ => (n, triangle(n)),
    };

    let resident = resident_bytes();
    let start = Instant::now();
    match workload {
        "ask" => (1..=n).for_each(|v| assert_eq!(floor.ask(0, v), triangle(v))),
        "ping_pong" | "ring" => floor.send(0, Msg::Hop(n)),
        "sessions" => (0..n).for_each(|i| floor.send(2 * i, Msg::Hop(SESSION_HOPS))),
        "cpu" => (0..n).for_each(|i| floor.send(i % CPU_AGENTS, Msg::Work(i % 16 + 1))),
        "tell" => (1..=n).for_each(|v| {
            floor.send(0, Msg::Add(v));
            if v % WINDOW == 0 {
                floor.drain();
            }
        }),
        "fan_out" => (1..=n).for_each(|v| {
            (0..SUBSCRIBERS).for_each(|to| floor.send(to, Msg::Add(v)));
            if v % (WINDOW / SUBSCRIBERS) == 0 {
                floor.drain();
            }
        }),
        _ => (1..=n).for_each(|v| {
            floor.spawn(0);
            floor.send(v - 1, Msg::Add(v));
            if v % 1_000 == 0 {
                floor.drain();
            }
        }),
    }
    floor.drain();
    let seconds = start.elapsed().as_secs_f64();
    let bytes_per_agent =
        (workload == "spawn").then(|| resident_bytes().saturating_sub(resident) / n);

    let total: u64 = (0..floor.agents.len() as u64).map(|i| floor.ask(i, 0)).sum();
    assert_eq!(total, checksum, "checksum");
    Outcome { ops, seconds, bytes_per_agent }
}
