//! The agents that do the jobs, and what lies outside them.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Delivery, Intervention, Payload, RetryPolicy, Snapshot, Verdict, async_trait};
use fastrand::Rng;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};

use super::model::{Job, Mishap, Step, Way};
use crate::fixtures::{Ruling, SECOND, User, World, panic_quietly};

async fn sleep(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

/// One finished run of an effect.
#[derive(Clone)]
pub(super) struct Call {
    /// The job's number, and the step's index.
    pub(super) effect: (u32, usize),
    pub(super) key: String,
    pub(super) process: u64,
}

/// The world outside, which no crash or restore changes.
#[derive(Clone, Default)]
pub(super) struct Provider {
    calls: Arc<Mutex<Vec<Call>>>,
    mishaps: Arc<Mutex<HashSet<(u32, usize)>>>,
}

impl Provider {
    pub(super) fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Seen", reply = Vec<u32>)]
pub(super) struct Seen;

struct Node {
    provider: Provider,
    process: u64,
    seen: Vec<u32>,
}

#[agent(state = seen)]
impl Node {
    #[handler]
    async fn job(&mut self, job: Job, ctx: &Context) -> Result<()> {
        // A wrong user shows as a job that is lost.
        if ctx.value::<User>().is_some_and(|user| user.0 == job.root.to_string()) {
            self.seen.push(job.number);
        }
        for (index, step) in job.steps.into_iter().enumerate() {
            self.perform((job.number, index), step, ctx).await?;
        }
        Ok(())
    }

    #[handler]
    async fn seen(&mut self, _: Seen, _: &Context) -> Result<Vec<u32>> {
        Ok(self.seen.clone())
    }

    async fn perform(&self, place: (u32, usize), step: Step, ctx: &Context) -> Result<()> {
        let Self { provider, process, .. } = self;
        match step {
            Step::Effect(time) => {
                let call = async |key| {
                    sleep(time).await;
                    let call = Call { effect: place, key, process: *process };
                    provider.calls.lock().unwrap().push(call);
                    Ok(())
                };
                ctx.effect("call", call).await
            }
            Step::Sleep(time) => sleep(time).map(Ok).await,
            Step::Cancellable(time) => ctx.cancellable(sleep(time)).await,
            Step::Once(_) if !provider.mishaps.lock().unwrap().insert(place) => Ok(()),
            Step::Once(Mishap::Panic) => panic_quietly("a mishap"),
            Step::Once(Mishap::Hang) => std::future::pending().await,
            Step::Once(Mishap::Fail) => Err(Error::other("a mishap")),
            Step::Send(way, job) => {
                let to = job.agent();
                match way {
                    Way::Ask => ctx.send(job, to).await,
                    Way::Tell => ctx.tell(job, to).await,
                    Way::Publish => ctx.publish(job, ("jobs", to.key())).await,
                    Way::Remind(time) => {
                        ctx.tell(job, to).after(Duration::from_millis(time)).await.map(drop)
                    }
                }
            }
        }
    }
}

/// Drops the jobs that are planned so, and holds up some others.
struct Censor;

async fn rule(message: &mut Payload) -> Ruling {
    let Some(job) = message.downcast_ref::<Job>() else { return Ok(Verdict::Pass) };
    let verdict = if job.is_dropped { Verdict::Drop } else { Verdict::Pass };
    if job.number % 5 == 0 {
        sleep(2).await;
    }
    Ok(verdict)
}

#[async_trait]
impl Intervention for Censor {
    async fn on_send(&self, message: &mut Payload, _: &Delivery) -> Ruling {
        rule(message).await
    }

    async fn on_publish(&self, message: &mut Payload, _: &Delivery) -> Ruling {
        rule(message).await
    }
}

pub(super) async fn running(
    world: &World,
    provider: &Provider,
    mut random: Rng,
    backup: Option<Snapshot>,
) -> Result<Runtime> {
    let mut builder = Runtime::builder().intervention(Censor);
    if random.bool() {
        builder = builder.mailbox_capacity(2).overload_limit(6);
    }
    let (runtime, provider, process) = (world.bare(builder), provider.clone(), random.u64(..));
    let node = move |_: &AgentId| Node { provider: provider.clone(), process, seen: Vec::new() };
    let nodes = runtime.register("node", node).durable().subscribe("jobs").max_tries(1_000);
    let soon = Duration::from_millis(5);
    let nodes = nodes.retry(RetryPolicy::new(1_000).backoff(soon, soon));
    let nodes = nodes.restart(agentbus::RestartPolicy::default().backoff(soon, soon));
    nodes.handler_timeout(SECOND / 10).max_resident(random.usize(1..6)).await?;
    if let Some(backup) = backup {
        runtime.restore(&backup).await?;
    }
    runtime.start().await.map(|()| runtime)
}
