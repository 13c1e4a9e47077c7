//! The loads and the quiet agent on agentbus.

use agentbus::BoxError;
use agentbus::prelude::*;
use tokio::sync::oneshot;

use super::{Load, PIPELINES, Quiet, work};
use crate::form::Form;

#[derive(Message)]
struct Work;

#[derive(Message)]
struct Link(Address<Busy>);

/// Works on each job, and passes it to the next agent if it has one.
struct Busy(Option<Address<Busy>>);

#[agent]
impl Busy {
    #[handler]
    async fn job(&mut self, job: Work, ctx: &Context) -> Result<()> {
        work();
        match &self.0 {
            Some(next) => ctx.tell(job, next).await,
            None => Ok(()),
        }
    }

    #[handler]
    async fn link(&mut self, Link(next): Link, _: &Context) {
        self.0 = Some(next);
    }
}

#[derive(Message)]
#[message(reply = u64)]
struct Ask(u64);

#[derive(Message)]
struct AskBack(u64, oneshot::Sender<u64>);

struct Counter(u64);

#[agent]
impl Counter {
    #[handler]
    async fn ask(&mut self, Ask(v): Ask, _: &Context) -> Result<u64> {
        self.0 += v;
        Ok(self.0)
    }

    #[handler]
    async fn ask_back(&mut self, AskBack(v, reply): AskBack, _: &Context) {
        self.0 += v;
        reply.send(self.0).unwrap();
    }
}

#[derive(Clone)]
struct QuietAgent {
    runtime: Runtime,
    address: Address<Counter>,
    form: Form,
}

impl Quiet for QuietAgent {
    async fn ask(self) -> Result<u64, BoxError> {
        if self.form != Form::Queued {
            return Ok(self.runtime.send(Ask(1), &self.address).await?);
        }
        let (reply, answer) = oneshot::channel();
        self.runtime.tell(AskBack(1, reply), &self.address).await?;
        Ok(answer.await?)
    }
}

pub(super) async fn start(
    runtime: Runtime,
    load: Load,
    form: Form,
) -> Result<impl Quiet, BoxError> {
    runtime.register("quiet", |_| Counter(0)).await?;
    runtime.register("busy", |_| Busy(None)).await?;
    runtime.start().await?;
    let address = runtime.address("quiet/a")?;
    // Building the agent is not part of the first latency.
    runtime.send(Ask(0), &address).await?;

    match load {
        Load::Pipelines => {
            for parse in couples(&runtime, PIPELINES, false).await? {
                let runtime = runtime.clone();
                tokio::spawn(async move {
                    loop {
                        runtime.tell(Work, &parse).await.unwrap();
                    }
                });
            }
        }
        Load::Pairs { count, messages } => {
            for first in couples(&runtime, count, true).await? {
                for _ in 0..messages {
                    runtime.tell(Work, &first).await?;
                }
            }
        }
    }
    Ok(QuietAgent { runtime, address, form })
}

/// Links agents two by two, and returns the first of each two.
async fn couples(runtime: &Runtime, count: usize, both_ways: bool) -> Result<Vec<Address<Busy>>> {
    let mut firsts = Vec::new();
    for index in 0..count {
        let first = runtime.address::<Busy>(("busy", format!("first-{index}")))?;
        let second = runtime.address::<Busy>(("busy", format!("second-{index}")))?;
        runtime.tell(Link(second.clone()), &first).await?;
        if both_ways {
            runtime.tell(Link(first.clone()), &second).await?;
        }
        firsts.push(first);
    }
    runtime.idle().await?;
    Ok(firsts)
}
