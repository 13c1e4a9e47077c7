//! The drivers of the workloads.

use std::time::Instant;

use agentbus::BoxError;
use agentbus::prelude::*;
use agentbus_bench::{burn, resident_bytes};

use crate::agent::{
    Add, Ask, Hop, Link, Nest, Node, TopicHop, Wait, Work, expect_signals, signals,
};

const TELL_BATCH: u64 = 10_000;
const FAN_OUT_BATCH: u64 = 10;
const SPAWN_BATCH: u64 = 1_000;
const RING: u64 = 1_000;
const SUBSCRIBERS: u64 = 1_000;
const SESSION_HOPS: u64 = 200;
const WAITING_HOPS: u64 = 50;
const CHAIN: u64 = 4;
const CPU_AGENTS: u64 = 64;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Workload {
    Ask,
    Tell,
    PingPong,
    Ring,
    FanOut,
    FanOutNative,
    Sessions,
    Spawn,
    Cpu,
    Nested,
    Waiting,
    DefaultTopic,
}

pub(crate) struct Measurement {
    pub(crate) ops: u64,
    pub(crate) seconds: f64,
    pub(crate) bytes_per_agent: Option<u64>,
}

type Nodes = Vec<Address<Node>>;

fn triangle(n: u64) -> u64 {
    n * (n + 1) / 2
}

impl Workload {
    pub(crate) async fn run(
        self,
        runtime: Runtime,
        n: Option<u32>,
    ) -> Result<Measurement, BoxError> {
        let (default, batch) = self.default_size_and_batch();
        let n = n.map_or(default, u64::from).next_multiple_of(batch);
        runtime.start().await?;
        let mut nodes = self.populate(&runtime, n).await?;
        assert_eq!(total(&runtime, &nodes).await?, 0);

        let resident = resident_bytes()?;
        let start = Instant::now();
        let ops = self.exercise(&runtime, &mut nodes, n).await?;
        let seconds = start.elapsed().as_secs_f64();
        let growth = resident_bytes()?.saturating_sub(resident);

        assert_eq!(total(&runtime, &nodes).await?, self.checksum(n), "checksum");
        runtime.stop_when_idle().await?;
        Ok(Measurement {
            ops,
            seconds,
            bytes_per_agent: (self == Self::Spawn).then_some(growth / n),
        })
    }

    fn default_size_and_batch(self) -> (u64, u64) {
        match self {
            Self::Ask => (1_000_000, 1),
            Self::Tell => (3_000_000, TELL_BATCH),
            Self::PingPong | Self::Ring | Self::DefaultTopic => (2_000_000, 1),
            Self::FanOut | Self::FanOutNative => (2_000, FAN_OUT_BATCH),
            Self::Sessions | Self::Waiting => (10_000, 1),
            Self::Spawn => (200_000, SPAWN_BATCH),
            Self::Cpu => (25_600, CPU_AGENTS),
            Self::Nested => (250_000, 1),
        }
    }

    fn checksum(self, n: u64) -> u64 {
        match self {
            Self::FanOut | Self::FanOutNative => SUBSCRIBERS * triangle(n),
            Self::Sessions => n * triangle(SESSION_HOPS),
            Self::Waiting => n * triangle(WAITING_HOPS),
            Self::Nested => CHAIN * triangle(n),
            Self::Cpu => (1..=16).map(burn).sum::<u64>() * (n / 16),
            _ => triangle(n),
        }
    }

    async fn populate(self, runtime: &Runtime, n: u64) -> Result<Nodes> {
        let (count, quota) = match self {
            Self::Ask | Self::Tell => (1, TELL_BATCH),
            Self::PingPong | Self::DefaultTopic => (2, 1),
            Self::Ring => (RING, 1),
            Self::FanOut | Self::FanOutNative => (SUBSCRIBERS, FAN_OUT_BATCH),
            Self::Sessions | Self::Waiting => (2 * n, 1),
            Self::Spawn => (0, 1),
            Self::Cpu => (CPU_AGENTS, n / CPU_AGENTS),
            Self::Nested => (CHAIN, 1),
        };
        let factory = move |_: &AgentId| Node::new(quota as u32);
        runtime.register("node", factory).await?;
        let mut nodes = Nodes::with_capacity(if self == Self::Spawn { n } else { count } as usize);
        for index in 0..count {
            // A topic reaches one agent of each subscribed type.
            if matches!(self, Self::DefaultTopic | Self::FanOutNative) {
                let agent_type = format!("node-{index}");
                runtime.register(&agent_type, factory).default_subscription().await?;
                nodes.push(runtime.address((agent_type, "default"))?);
            } else {
                nodes.push(runtime.address(("node", index.to_string()))?);
            }
        }
        for (index, node) in nodes.iter().enumerate() {
            let next = match self {
                Self::PingPong | Self::Sessions | Self::Waiting => nodes.get(index ^ 1),
                Self::Ring => nodes.get((index + 1) % nodes.len()),
                Self::Nested => nodes.get(index + 1),
                _ => None,
            };
            if let Some(next) = next {
                runtime.tell(Link(next.clone()), node).await?;
            }
        }
        Ok(nodes)
    }

    /// The timed part. Returns the number of operations.
    async fn exercise(self, runtime: &Runtime, nodes: &mut Nodes, n: u64) -> Result<u64> {
        match self {
            Self::Ask => {
                for v in 1..=n {
                    assert_eq!(runtime.send(Ask(v), &nodes[0]).await?, triangle(v));
                }
                Ok(n)
            }
            Self::Nested => {
                for v in 1..=n {
                    assert_eq!(runtime.send(Nest(v), &nodes[0]).await?, CHAIN * triangle(v));
                }
                Ok(CHAIN * n)
            }
            Self::Tell => add_in_batches(runtime, nodes, n, TELL_BATCH).await,
            Self::FanOut => add_in_batches(runtime, nodes, n, FAN_OUT_BATCH).await,
            Self::FanOutNative => publish_in_batches(runtime, n).await,
            Self::PingPong | Self::Ring => set_off(runtime, &nodes[..1], Hop, n).await,
            Self::DefaultTopic => set_off(runtime, &nodes[..1], TopicHop, n).await,
            Self::Sessions => set_off(runtime, nodes, Hop, SESSION_HOPS).await,
            Self::Waiting => set_off(runtime, nodes, Wait, WAITING_HOPS).await,
            Self::Spawn => spawn(runtime, nodes, n).await,
            Self::Cpu => {
                expect_signals(CPU_AGENTS);
                for (i, node) in (0..n).zip(nodes.iter().cycle()) {
                    runtime.tell(Work(i % 16 + 1), node).await?;
                }
                signals().await;
                Ok(n)
            }
        }
    }
}

/// Before the timing, this also proves that each agent has been built.
async fn total(runtime: &Runtime, nodes: &Nodes) -> Result<u64> {
    let mut sum = 0;
    for node in nodes {
        sum += runtime.send(Ask(0), node).await?;
    }
    Ok(sum)
}

async fn add_in_batches(runtime: &Runtime, nodes: &Nodes, n: u64, batch: u64) -> Result<u64> {
    for base in (0..n).step_by(batch as usize) {
        expect_signals(nodes.len() as u64);
        for v in base + 1..=base + batch {
            for node in nodes {
                runtime.tell(Add(v), node).await?;
            }
        }
        signals().await;
    }
    Ok(n * nodes.len() as u64)
}

async fn publish_in_batches(runtime: &Runtime, n: u64) -> Result<u64> {
    for base in (0..n).step_by(FAN_OUT_BATCH as usize) {
        expect_signals(SUBSCRIBERS);
        for v in base + 1..=base + FAN_OUT_BATCH {
            runtime.publish(Add(v), DefaultTopic).await?;
        }
        signals().await;
    }
    Ok(n * SUBSCRIBERS)
}

/// Starts a chain of `hops` messages at every second node, and waits for all to end.
async fn set_off<M: Message>(
    runtime: &Runtime,
    nodes: &[Address<Node>],
    message: fn(u64) -> M,
    hops: u64,
) -> Result<u64>
where
    Node: agentbus::Handles<M>,
{
    let chains = nodes.len().div_ceil(2) as u64;
    expect_signals(chains);
    for node in nodes.iter().step_by(2) {
        runtime.tell(message(hops), node).await?;
    }
    signals().await;
    Ok(chains * hops)
}

async fn spawn(runtime: &Runtime, nodes: &mut Nodes, n: u64) -> Result<u64> {
    for base in (0..n).step_by(SPAWN_BATCH as usize) {
        expect_signals(SPAWN_BATCH);
        for v in base + 1..=base + SPAWN_BATCH {
            let node = runtime.address(("node", v.to_string()))?;
            runtime.tell(Add(v), &node).await?;
            nodes.push(node);
        }
        signals().await;
    }
    Ok(n)
}
