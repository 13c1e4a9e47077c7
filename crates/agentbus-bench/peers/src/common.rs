//! What every peer shares: the agent's logic, the completion latch and the workloads.

use std::future::{Future, poll_fn};
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Instant;
use tokio::sync::Notify;

pub const WINDOW: u64 = 10_000;
pub const RING: u64 = 1_000;
pub const SUBSCRIBERS: u64 = 1_000;
pub const SESSION_HOPS: u64 = 200;
pub const WAITING_HOPS: u64 = 50;
pub const CHAIN: u64 = 4;
pub const CPU_AGENTS: u64 = 64;

static PENDING: AtomicU64 = AtomicU64::new(0);
static DONE: Notify = Notify::const_new();

/// Sets how many signals end the next wait. Call it before sending.
pub fn arm(signals: u64) {
    PENDING.store(signals, Ordering::SeqCst);
}

pub fn signal() {
    if PENDING.fetch_sub(1, Ordering::AcqRel) == 1 {
        DONE.notify_one();
    }
}

/// About 20 microseconds of dependent integer steps.
#[inline(never)]
pub fn burn(mut x: u64) -> u64 {
    for _ in 0..10_000 {
        x ^= x << 13;
        x ^= x >> 7;
        x ^= x << 17;
    }
    x >> 40
}

/// Stands in for I/O: wakes itself and returns `Pending` once.
pub fn pause() -> impl Future<Output = ()> + Send {
    let mut first = true;
    poll_fn(move |cx| {
        if std::mem::take(&mut first) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    })
}

/// One agent's state; `A` is the peer's address type.
pub struct State<A> {
    sum: u64,
    quota: u32,
    left: u32,
    pub next: Option<A>,
}

impl<A> State<A> {
    /// The agent signals after every `quota` Add or Work messages.
    pub fn new(quota: u32) -> Self {
        Self { sum: 0, quota, left: quota, next: None }
    }

    pub fn ask(&mut self, v: u64) -> u64 {
        self.sum += v;
        self.sum
    }

    pub fn add(&mut self, v: u64) {
        self.sum += v;
        self.left -= 1;
        if self.left == 0 {
            self.left = self.quota;
            signal();
        }
    }

    pub fn work(&mut self, v: u64) {
        self.add(burn(v));
    }

    /// Returns who gets `Hop(v - 1)` or `Wait(v - 1)`, if anyone.
    pub fn hop(&mut self, v: u64) -> Option<&A> {
        self.sum += v;
        if v == 1 {
            signal();
            return None;
        }
        self.next.as_ref()
    }
}

/// Where an agent stands in its workload. Only peers that pin agents to threads read it.
#[derive(Clone, Copy)]
pub struct Place {
    pub index: u64,
    /// True for the upper half of a population that can be cut in two cheaply.
    pub upper: bool,
}

pub type Publisher = Box<dyn Fn(u64) + Send>;

pub trait Peer: Send + Sync + 'static {
    type Addr: Clone + Send + Sync + 'static;
    fn spawn(&self, quota: u32, place: Place) -> impl Future<Output = Self::Addr> + Send;
    fn ask(to: &Self::Addr, v: u64) -> impl Future<Output = u64> + Send;
    fn nest(to: &Self::Addr, v: u64) -> impl Future<Output = u64> + Send;
    fn add(to: &Self::Addr, v: u64);
    fn hop(to: &Self::Addr, v: u64);
    fn wait(to: &Self::Addr, v: u64);
    fn work(to: &Self::Addr, v: u64);
    fn link(to: &Self::Addr, next: Self::Addr);
    /// Subscribers on the peer's own pub/sub, and the function that publishes to them.
    fn topic(
        &self,
        _quota: u32,
    ) -> impl Future<Output = Option<(Vec<Self::Addr>, Publisher)>> + Send {
        async { None }
    }
}

pub struct Outcome {
    pub ops: u64,
    pub seconds: f64,
    pub bytes_per_agent: Option<u64>,
}

pub fn triangle(n: u64) -> u64 {
    n * (n + 1) / 2
}

pub fn cpu_checksum(n: u64) -> u64 {
    let table: Vec<u64> = (1..=16).map(burn).collect();
    (0..n).map(|i| table[(i % 16) as usize]).sum()
}

pub fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("needs Linux");
    let line = status.lines().find(|l| l.starts_with("VmRSS:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
}

async fn populate<P: Peer>(peer: &P, count: u64, quota: u32) -> Vec<P::Addr> {
    let mut agents = Vec::with_capacity(count as usize);
    for index in 0..count {
        let upper = count > CHAIN && index / 2 >= count / 4;
        agents.push(peer.spawn(quota, Place { index, upper }).await);
    }
    agents
}

/// Asks every agent for its sum. Before timing, this proves that each one has started.
async fn total<P: Peer>(agents: &[P::Addr]) -> u64 {
    let mut sum = 0;
    for agent in agents {
        sum += P::ask(agent, 0).await;
    }
    sum
}

pub async fn drive<P: Peer>(peer: P, workload: String, n: u64) -> Outcome {
    let workload = workload.as_str();
    let per_window = WINDOW / SUBSCRIBERS;
    let mut publisher = None;
    let mut agents = match workload {
        "ask" | "tell" => populate(&peer, 1, WINDOW as u32).await,
        "ping_pong" => populate(&peer, 2, 1).await,
        "ring" => populate(&peer, RING, 1).await,
        "nested" => populate(&peer, CHAIN, 1).await,
        "sessions" | "waiting" => populate(&peer, 2 * n, 1).await,
        "fan_out" => populate(&peer, SUBSCRIBERS, per_window as u32).await,
        "fan_out_native" => {
            let Some((agents, publish)) = peer.topic(per_window as u32).await else {
                crate::unsupported("this peer has no pub/sub of its own")
            };
            publisher = Some(publish);
            agents
        }
        "cpu" => populate(&peer, CPU_AGENTS, (n / CPU_AGENTS) as u32).await,
        _ => Vec::with_capacity(n as usize),
    };
    if matches!(workload, "ping_pong" | "ring" | "sessions" | "waiting") {
        for (i, agent) in agents.iter().enumerate() {
            let next = if workload == "ring" { (i + 1) % agents.len() } else { i ^ 1 };
            P::link(agent, agents[next].clone());
        }
    }
    if workload == "nested" {
        for pair in agents.windows(2) {
            P::link(&pair[0], pair[1].clone());
        }
    }
    assert_eq!(total::<P>(&agents).await, 0);

    let resident = resident_bytes();
    let start = Instant::now();
    let (ops, checksum) = match workload {
        "ask" => {
            for v in 1..=n {
                assert_eq!(P::ask(&agents[0], v).await, triangle(v));
            }
            (n, triangle(n))
        }
        "nested" => {
            for v in 1..=n {
                assert_eq!(P::nest(&agents[0], v).await, CHAIN * triangle(v));
            }
            (n * CHAIN, CHAIN * triangle(n))
        }
        "tell" => {
            for base in (0..n).step_by(WINDOW as usize) {
                arm(1);
                (1..=WINDOW).for_each(|v| P::add(&agents[0], base + v));
                DONE.notified().await;
            }
            (n, triangle(n))
        }
        "ping_pong" | "ring" => {
            arm(1);
            P::hop(&agents[0], n);
            DONE.notified().await;
            (n, triangle(n))
        }
        "fan_out" | "fan_out_native" => {
            for base in (0..n).step_by(per_window as usize) {
                arm(SUBSCRIBERS);
                for v in base + 1..=base + per_window {
                    match &publisher {
                        Some(publish) => publish(v),
                        None => agents.iter().for_each(|agent| P::add(agent, v)),
                    }
                }
                DONE.notified().await;
            }
            (n * SUBSCRIBERS, triangle(n) * SUBSCRIBERS)
        }
        "sessions" => {
            arm(n);
            agents.iter().step_by(2).for_each(|agent| P::hop(agent, SESSION_HOPS));
            DONE.notified().await;
            (n * SESSION_HOPS, n * triangle(SESSION_HOPS))
        }
        "waiting" => {
            arm(n);
            agents.iter().step_by(2).for_each(|agent| P::wait(agent, WAITING_HOPS));
            DONE.notified().await;
            (n * WAITING_HOPS, n * triangle(WAITING_HOPS))
        }
        "spawn" => {
            for base in (0..n).step_by(1_000) {
                arm(1_000);
                for index in base..base + 1_000 {
                    let agent = peer.spawn(1, Place { index, upper: index % 2 == 1 }).await;
                    P::add(&agent, index + 1);
                    agents.push(agent);
                }
                DONE.notified().await;
            }
            (n, triangle(n))
        }
        "cpu" => {
            arm(CPU_AGENTS);
            (0..n).for_each(|i| P::work(&agents[(i % CPU_AGENTS) as usize], i % 16 + 1));
            DONE.notified().await;
            (n, 0)
        }
        _ => unreachable!(),
    };
    let seconds = start.elapsed().as_secs_f64();
    let bytes_per_agent =
        (workload == "spawn").then(|| resident_bytes().saturating_sub(resident) / n);

    let checksum = if workload == "cpu" { cpu_checksum(n) } else { checksum };
    assert_eq!(total::<P>(&agents).await, checksum, "checksum");
    std::mem::forget((agents, publisher, peer)); // teardown is not measured
    Outcome { ops, seconds, bytes_per_agent }
}

/// A runtime with timers but no I/O driver. elfo turns on tokio's `signal` feature for the whole
/// program, so `enable_all` would make every peer poll for I/O, which `agentbus-bench` does not.
pub fn tokio_builder(threads: usize) -> tokio::runtime::Builder {
    let mut builder = match threads {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    builder.worker_threads(threads).enable_time();
    builder
}

/// Runs the driver as a spawned task.
pub fn on_tokio<P: Peer>(peer: P, workload: String, threads: usize, n: u64) -> Outcome {
    let runtime = tokio_builder(threads).build().unwrap();
    let outcome = runtime.block_on(runtime.spawn(drive(peer, workload, n))).unwrap();
    std::mem::forget(runtime);
    outcome
}
