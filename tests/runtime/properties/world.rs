//! Agents and outside callers that act at random.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{
    DeadLetter, Delivery, FailurePolicy, Intervention, Payload, Request, RestartPolicy, Verdict,
    async_trait,
};
use fastrand::Rng;
use futures_util::future::{poll_immediate, try_join_all};

use super::record::{Answer, Manner, Number, Party, Record, party};
use crate::support::{MINUTE, Ruling, Setup, dead_letters, panic_quietly};

const KEY: &str = "k";
const OUTSIDE_CALLERS: usize = 2;
const MESSAGES_EACH: usize = 12;
const DEPTH: u8 = 3;
const TICK: Duration = Duration::from_millis(1);

struct World {
    agents: usize,
    /// The subscribers of each topic.
    topics: Vec<Vec<Party>>,
    with_interventions: bool,
    with_concurrent: bool,
    record: Mutex<Record>,
}

#[derive(Clone)]
struct Work {
    number: Number,
    /// Decides what the handler and the intervention do.
    seed: u64,
    /// How many more generations of messages it may cause.
    depth: u8,
    is_doomed: bool,
}

/// A message for the concurrent handler if `SHARED`, and else for the exclusive one.
#[derive(Clone, Message)]
#[message(reply = Number)]
struct Job<const SHARED: bool>(Work);

fn work_in(payload: &Payload) -> Option<&Work> {
    let shared = payload.downcast_ref::<Job<true>>().map(|job| &job.0);
    shared.or(payload.downcast_ref::<Job<false>>().map(|job| &job.0))
}

struct Actor(Arc<World>);

#[agent]
impl Actor {
    #[handler]
    async fn alone(&mut self, Job(work): Job<false>, ctx: &Context) -> Result<Number> {
        self.0.handle(work, ctx, false).await
    }

    #[handler(concurrent)]
    async fn shared(&self, Job(work): Job<true>, ctx: &Context) -> Result<Number> {
        self.0.handle(work, ctx, true).await
    }
}

/// Delays some messages, drops the doomed ones, and drops some replies.
struct Meddler;

#[async_trait]
impl Intervention for Meddler {
    async fn on_send(&self, message: &mut Payload, _: &Delivery) -> Ruling {
        let Work { seed, is_doomed, .. } = *work_in(message).unwrap();
        dawdle(&mut Rng::with_seed(!seed)).await;
        Ok(if is_doomed { Verdict::Drop } else { Verdict::Pass })
    }

    async fn on_publish(&self, message: &mut Payload, delivery: &Delivery) -> Ruling {
        self.on_send(message, delivery).await
    }

    async fn on_response(&self, reply: &mut Payload, _: &Delivery) -> Ruling {
        let number = *reply.downcast_ref::<Number>().unwrap();
        dawdle(&mut Rng::with_seed(number as u64)).await;
        Ok(if number.is_multiple_of(11) { Verdict::Drop } else { Verdict::Pass })
    }
}

/// Mostly goes straight on, sometimes yields, and now and then sleeps.
async fn dawdle(rng: &mut Rng) {
    match rng.u8(..40) {
        0 => tokio::time::sleep(TICK).await,
        1..10 => tokio::task::yield_now().await,
        _ => {}
    }
}

#[derive(Clone, Copy)]
enum Via<'a> {
    Handler(&'a Context),
    Outside(&'a Runtime),
}

/// Makes the same call on a context or a runtime.
macro_rules! via {
    ($via:expr, $($call:tt)+) => {
        match $via {
            Via::Handler(ctx) => ctx.$($call)+,
            Via::Outside(runtime) => runtime.$($call)+,
        }
    };
}

impl World {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    async fn handle(&self, work: Work, ctx: &Context, shared: bool) -> Result<Number> {
        let me = party(ctx.id());
        self.record().begin(work.number, me, ctx.message_id(), shared);
        let rng = &mut Rng::with_seed(work.seed ^ me as u64);
        dawdle(rng).await;
        if let Some(depth) = work.depth.checked_sub(1) {
            for _ in 0..rng.u8(..3) {
                self.act(Via::Handler(ctx), me, depth, rng).await?;
                dawdle(rng).await;
            }
        }
        let ending = rng.u8(..15);
        self.record().end(work.number, me, ending > 1);
        match ending {
            0 => panic_quietly("planned"),
            1 => Err(Error::other("planned")),
            _ => Ok(work.number),
        }
    }

    /// Sends, tells or publishes one message.
    async fn act(&self, via: Via<'_>, me: Party, depth: u8, rng: &mut Rng) -> Result<()> {
        match self.with_concurrent && rng.bool() {
            true => self.act_with::<true>(via, me, depth, rng).await,
            false => self.act_with::<false>(via, me, depth, rng).await,
        }
    }

    async fn act_with<const SHARED: bool>(
        &self,
        via: Via<'_>,
        me: Party,
        depth: u8,
        rng: &mut Rng,
    ) -> Result<()> {
        let (seed, is_doomed) = (rng.u64(..), self.with_interventions && rng.u8(..10) == 0);
        let job = |to: &[Party], is_request| {
            let manner = Manner { is_request, is_doomed, is_from_outside: me >= self.agents };
            let number = self.record().send(me, to, manner);
            Job::<SHARED>(Work { number, seed, depth, is_doomed })
        };
        let (to, topic) = (rng.usize(..self.agents), rng.usize(..self.topics.len()));
        let recipient = (to.to_string(), KEY);
        match rng.u8(..5) {
            0 => {
                let others =
                    Vec::from_iter(self.topics[topic].iter().copied().filter(|&it| it != me));
                via!(via, publish(job(&others, false), (format!("topic{topic}"), KEY)).await)
            }
            1 | 2 => via!(via, tell(job(&[to], false), recipient).await),
            _ => {
                let job = job(&[to], true);
                let number = job.0.number;
                let answer = ask(via!(via, send(job, recipient)), rng).await;
                self.record().answer(number, to, answer);
                Ok(())
            }
        }
    }
}

/// Awaits a request, or gives up on it in one of the ways that there are.
async fn ask<const SHARED: bool>(request: Request<'_, Job<SHARED>>, rng: &mut Rng) -> Answer {
    let result = match rng.u8(..12) {
        0 => poll_immediate(request.into_future()).await,
        1 => Some(request.timeout(TICK).await),
        2 => {
            let token = CancellationToken::new();
            let request = request.cancellation_token(token.clone());
            let cancel = async {
                dawdle(rng).await;
                token.cancel();
            };
            Some(tokio::join!(biased; request, cancel).0)
        }
        _ => Some(request.await),
    };
    match result {
        Some(Ok(reply)) => Answer::Reply(reply),
        Some(Err(error)) if !matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Timeout) => {
            Answer::Failed(error)
        }
        _ => Answer::GaveUp,
    }
}

async fn build(
    setup: Setup,
    rng: &mut Rng,
    with_interventions: bool,
) -> Result<(Runtime, Arc<World>)> {
    let agents = rng.usize(2..9);
    let topics = (0..3).map(|_| (0..agents).filter(|_| rng.u8(..5) < 2).collect()).collect();
    let (with_concurrent, record) = (rng.bool(), Mutex::default());
    let world = Arc::new(World { agents, topics, with_interventions, with_concurrent, record });

    let builder = Runtime::builder().on_failure(FailurePolicy::Ignore).grace_period(MINUTE);
    let builder = builder.dead_letter_capacity(1 << 20);
    let runtime =
        setup.build(if with_interventions { builder.intervention(Meddler) } else { builder });
    let restart = RestartPolicy::new(u32::MAX, MINUTE).backoff(Duration::ZERO, Duration::ZERO);
    for agent in 0..agents {
        let world = world.clone();
        runtime.register(agent.to_string(), move |_| Actor(world.clone())).restart(restart).await?;
    }
    for (topic, subscribers) in world.topics.iter().enumerate() {
        for agent in subscribers {
            let subscription = Subscription::topic(&format!("topic{topic}"), &agent.to_string())?;
            runtime.add_subscription(subscription).await?;
        }
    }
    Ok((runtime, world))
}

async fn call_from_outside(
    runtime: Runtime,
    world: Arc<World>,
    me: Party,
    mut rng: Rng,
) -> Result<()> {
    for _ in 0..MESSAGES_EACH {
        world.act(Via::Outside(&runtime), me, DEPTH, &mut rng).await?;
        dawdle(&mut rng).await;
    }
    Ok(())
}

async fn stop_and_restart(runtime: &Runtime, world: &World, rng: &mut Rng) -> Result<()> {
    for _ in 0..rng.u8(..4) {
        for _ in 0..rng.u8(..30) {
            dawdle(rng).await;
        }
        runtime.stop().await?;
        world.record().set_stopped(true);
        dawdle(rng).await;
        world.record().set_stopped(false);
        runtime.start().await?;
    }
    Ok(())
}

fn number_in(letter: DeadLetter) -> Option<Number> {
    work_in(&letter.into_payload()?).map(|work| work.number)
}

/// Runs two rounds of traffic, and checks the record at the instant when each claims to be over.
pub(super) async fn run(setup: Setup, seed: u64, with_interventions: bool) -> Result<()> {
    let rng = &mut Rng::with_seed(seed);
    let (runtime, world) = build(setup, rng, with_interventions).await?;
    let _keeps_payloads = runtime.dead_letters();
    for _ in 0..2 {
        world.record().set_stopped(false);
        let callers = Vec::from_iter((world.agents..).take(OUTSIDE_CALLERS).map(|me| {
            tokio::spawn(call_from_outside(runtime.clone(), world.clone(), me, rng.fork()))
        }));
        dawdle(rng).await;
        runtime.start().await?;
        stop_and_restart(&runtime, &world, rng).await?;
        try_join_all(callers).await.unwrap().into_iter().try_for_each(|result| result)?;
        runtime.stop_when_idle().await?;

        let mut record = world.record();
        record.set_stopped(true);
        dead_letters(&runtime).into_iter().for_each(|letter| record.file(letter, number_in));
        let violations = record.violations();
        assert!(violations.is_empty(), "seed {seed} on {setup:?}:\n{}", violations.join("\n"));
        assert!(record.handled() > 0, "seed {seed} tests nothing");
    }
    assert!(!runtime.step().await?, "seed {seed}: a message was left behind");
    runtime.close().await?;
    assert!(dead_letters(&runtime).is_empty(), "seed {seed}: closing found a message");
    Ok(())
}
