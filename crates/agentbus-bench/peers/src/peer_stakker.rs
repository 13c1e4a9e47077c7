//! stakker: one thread, no futures, and one flat queue of calls. Its handles cannot leave their
//! thread, so it has a driver of its own, which runs the queue dry where the others await a signal.

use crate::common::{
    CPU_AGENTS, Outcome, RING, SESSION_HOPS, SUBSCRIBERS, State, WINDOW, cpu_checksum,
    resident_bytes, triangle,
};
use stakker::{Actor, ActorOwn, CX, Ret, Stakker, actor, call, ret, ret_nop, ret_some_to};
use std::time::Instant;

struct Agent(State<Actor<Agent>>);

impl Agent {
    fn init(_: CX![], quota: u32) -> Option<Self> {
        Some(Self(State::new(quota)))
    }
    fn ask(&mut self, _: CX![], v: u64, reply: Ret<u64>) {
        ret!([reply], self.0.ask(v));
    }
    fn add(&mut self, _: CX![], v: u64) {
        self.0.add(v);
    }
    fn hop(&mut self, _: CX![], v: u64) {
        if let Some(next) = self.0.hop(v) {
            call!([next], hop(v - 1));
        }
    }
    fn work(&mut self, _: CX![], v: u64) {
        self.0.work(v);
    }
    fn link(&mut self, _: CX![], next: Actor<Agent>) {
        self.0.next = Some(next);
    }
}

/// Sends each request of `ask` when it has the reply to the one before.
struct Asker {
    agent: Actor<Agent>,
    n: u64,
}

impl Asker {
    fn init(cx: CX![], agent: Actor<Agent>, n: u64) -> Option<Self> {
        call!([cx], answered(0, 0));
        Some(Self { agent, n })
    }
    fn answered(&mut self, cx: CX![], v: u64, sum: u64) {
        assert_eq!(sum, triangle(v));
        if v < self.n {
            let reply = ret_some_to!([cx], answered(v + 1) as (u64));
            call!([self.agent], ask(v + 1, reply));
        }
    }
}

fn spawn(stakker: &mut Stakker, quota: u64) -> ActorOwn<Agent> {
    actor!(stakker, Agent::init(quota as u32), ret_nop!())
}

/// Runs until no call is left. The time stands still, as there are no timers.
fn settle(stakker: &mut Stakker) {
    let now = stakker.now();
    stakker.run(now, false);
}

fn total(stakker: &mut Stakker, agents: &[ActorOwn<Agent>]) -> u64 {
    settle(stakker);
    agents.iter().map(|agent| agent.query(stakker, |agent, _| agent.0.ask(0)).unwrap()).sum()
}

pub fn run(workload: &str, n: u64) -> Outcome {
    let per_window = WINDOW / SUBSCRIBERS;
    let (count, quota) = match workload {
        "ask" | "tell" => (1, WINDOW),
        "ping_pong" => (2, 1),
        "ring" => (RING, 1),
        "sessions" => (2 * n, 1),
        "fan_out" => (SUBSCRIBERS, per_window),
        "cpu" => (CPU_AGENTS, n / CPU_AGENTS),
        "spawn" => (0, 1),
        _ => crate::unsupported("stakker has no pub/sub, and no handler that waits"),
    };
    let stakker = &mut Stakker::new(Instant::now());
    let mut agents = Vec::with_capacity(if workload == "spawn" { n } else { count } as usize);
    agents.extend((0..count).map(|_| spawn(stakker, quota)));
    if matches!(workload, "ping_pong" | "ring" | "sessions") {
        for (i, agent) in agents.iter().enumerate() {
            let next = if workload == "ring" { (i + 1) % agents.len() } else { i ^ 1 };
            let next = agents[next].clone();
            call!([agent], link(next));
        }
    }
    assert_eq!(total(stakker, &agents), 0);

    let resident = resident_bytes();
    let start = Instant::now();
    let (ops, checksum) = match workload {
        "ask" => {
            let agent = agents[0].clone();
            let _asker = actor!(stakker, Asker::init(agent, n), ret_nop!());
            settle(stakker);
            (n, triangle(n))
        }
        "tell" | "fan_out" => {
            for base in (0..n).step_by(quota as usize) {
                for v in base + 1..=base + quota {
                    agents.iter().for_each(|agent| call!([agent], add(v)));
                }
                settle(stakker);
            }
            (n * count, triangle(n) * count)
        }
        "ping_pong" | "ring" => {
            call!([agents[0]], hop(n));
            settle(stakker);
            (n, triangle(n))
        }
        "sessions" => {
            agents.iter().step_by(2).for_each(|agent| call!([agent], hop(SESSION_HOPS)));
            settle(stakker);
            (n * SESSION_HOPS, n * triangle(SESSION_HOPS))
        }
        "spawn" => {
            for base in (0..n).step_by(1_000) {
                for v in base + 1..=base + 1_000 {
                    let agent = spawn(stakker, quota);
                    call!([agent], add(v));
                    agents.push(agent);
                }
                settle(stakker);
            }
            (n, triangle(n))
        }
        "cpu" => {
            (0..n).zip(agents.iter().cycle()).for_each(|(i, to)| call!([to], work(i % 16 + 1)));
            settle(stakker);
            (n, 0)
        }
        _ => unreachable!(),
    };
    let seconds = start.elapsed().as_secs_f64();
    let bytes_per_agent =
        (workload == "spawn").then(|| resident_bytes().saturating_sub(resident) / n);

    let checksum = if workload == "cpu" { cpu_checksum(n) } else { checksum };
    assert_eq!(total(stakker, &agents), checksum, "checksum");
    std::mem::forget(agents); // teardown is not measured
    Outcome { ops, seconds, bytes_per_agent }
}
