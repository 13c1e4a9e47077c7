//! No agent starves, and the single-threaded runtime shares turns by count and not by the clock.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Delivery, Intervention, Payload, Verdict, async_trait};
use futures_util::FutureExt;
use futures_util::future::poll_immediate;
use tokio::task::yield_now;

use crate::harness::*;

/// How many messages of busy agents a worker may handle before it turns to a quiet one. The
/// promise is about 64.
const TURN: u64 = 2 * 64;

/// Counts the messages of busy agents, and ends their work when it is dropped.
#[derive(Default)]
struct Load(Arc<Meter>);

#[derive(Default)]
struct Meter {
    handled: AtomicU64,
    is_over: AtomicBool,
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

impl Meter {
    fn handled(&self) -> u64 {
        self.handled.load(SeqCst)
    }

    /// Counts a message, and gives whether to go on. The limit frees an agent that starves.
    fn goes_on(&self, limit: u64) -> bool {
        self.handled.fetch_add(1, SeqCst) < limit && !self.is_over.load(SeqCst)
    }
}

impl Load {
    /// Starts pairs of agents, each of which passes so many messages back and forth.
    async fn of_pairs(runtime: &TestRuntime, pairs: u64, messages: u64) -> Result<Self> {
        let load = Self::default();
        for (name, other) in [("left", "right"), ("right", "left")] {
            let meter = load.0.clone();
            let bounce = async move |ball: Stray, ctx: &Context| match meter.goes_on(1_000_000) {
                true => ctx.tell(ball, (other, ctx.id().key())).await,
                false => Ok(()),
            };
            runtime.register_closure(name, bounce).await?;
        }
        for key in 0..pairs {
            for _ in 0..messages {
                runtime.tell(Stray(0), ("left", key.to_string())).await?;
            }
        }
        load.passes(2 * pairs * messages).await;
        Ok(load)
    }

    async fn passes(&self, messages: u64) {
        let goal = self.0.handled() + messages;
        while self.0.handled() < goal {
            yield_now().await;
        }
    }

    /// How many busy messages pass between accepting a message for `a/quiet` and handling it.
    async fn delay(&self, runtime: &TestRuntime, is_request: bool) -> Result<u64> {
        let (meter, served_at, served) =
            (self.0.clone(), Arc::new(AtomicU64::new(0)), Gate::default());
        let stamp = served_at.clone();
        let probe = script()
            .act(move |_, _| {
                stamp.store(meter.handled(), SeqCst);
                Ok(())
            })
            .open(&served);
        let mut call = match is_request {
            true => runtime.send(probe, "a/quiet").into_future().boxed(),
            false => runtime.tell(probe, "a/quiet").into_future().boxed(),
        };
        let at_once = poll_immediate(&mut call).await;
        let accepted_at = self.0.handled();
        match at_once {
            Some(result) => result?,
            None => call.await?,
        }
        served.wait().await;
        Ok(served_at.load(SeqCst).saturating_sub(accepted_at))
    }
}

/// On one thread, where one worker's counts do not depend on how the system schedules threads.
fn quiet_agent_is_served_promptly(pairs: u64, messages: u64) {
    for workers in [1, 2] {
        let matrix = without(Remote, NO_TOTAL_ORDER)
            .without(Yielding, "busy agents go on while the intervention waits");
        matrix.workers(workers).on(&[Host::OneThread], async move |setup| {
            let (runtime, _) = setup.running().await?;
            let load = Load::of_pairs(&runtime, pairs, messages).await?;
            let workers = if setup.flavor == Flavor::Multi { setup.workers as u64 } else { 1 };
            let most = workers * (TURN + 3 * pairs);
            let mut delays = Vec::new();
            for is_request in [true, false].repeat(3) {
                delays.push(load.delay(&runtime, is_request).await?);
                load.passes(300).await;
            }
            // Two workers take turns by the clock, so the system may cut one's turn short.
            let (late, may_be_late) =
                (delays.iter().filter(|&&it| it > most).count(), usize::from(workers > 1));
            assert!(
                late <= may_be_late,
                "it waited for {delays:?} messages, and {most} are allowed"
            );
            Ok(())
        });
    }
}

#[test]
fn quiet_agent_waits_for_one_turn_of_backlogged_agents() {
    quiet_agent_is_served_promptly(4, 200);
}

#[test]
fn quiet_agent_waits_for_one_message_of_each_of_500_lively_pairs() {
    quiet_agent_is_served_promptly(500, 1);
}

#[test]
fn two_slow_pipelines_on_two_workers_do_not_starve_a_third_agent() {
    const LIMIT: u64 = 30_000;

    matrix().workers(2).on(&[Host::Threads], async |setup| {
        let ((runtime, _), load) = (setup.running().await?, Load::default());
        for (name, next) in [("parse", Some("store")), ("store", None)] {
            let meter = load.0.clone();
            let stage = async move |item: Stray, ctx: &Context| {
                if meter.goes_on(LIMIT) {
                    std::thread::sleep(Duration::from_micros(100));
                }
                let Some(next) = next else { return Ok(()) };
                ctx.tell(item, (next, ctx.id().key())).await
            };
            runtime.register_closure(name, stage).await?;
        }
        for parser in ["parse/1", "parse/2"] {
            let (runtime, meter) = (runtime.clone(), load.0.clone());
            tokio::spawn(async move {
                while meter.handled() < LIMIT && !meter.is_over.load(SeqCst) {
                    runtime.tell(Stray(0), parser).await?;
                }
                Ok::<_, Error>(())
            });
        }
        eventually(|| load.0.handled() > 500).await;
        for is_request in [true, false] {
            let delay = load.delay(&runtime, is_request).await?;
            assert!(delay < LIMIT / 3, "it waited for {delay} messages");
        }
        Ok(())
    });
}

#[test]
fn no_agent_starves_while_one_worker_is_blocked_and_the_other_is_never_idle() {
    without(Remote, NO_TOTAL_ORDER).only(Flavor::Multi).workers(2).on(
        &[Host::Threads],
        async |setup| {
            let (runtime, log) = setup.running().await?;
            let load = Load::of_pairs(&runtime, 2, 10).await?;
            let [blocked, told, asked] = gates();
            let (meter, awaited) = (load.0.clone(), [told.clone(), asked.clone()]);
            let blocking = script().tell(script().open(&told), "b/told").open(&blocked);
            let blocking = blocking.report(move |_| {
                let limit = meter.handled() + 300_000;
                let are_served = || awaited.iter().all(|gate| gate.wait().now_or_never().is_some());
                // Bounded twice, as the busy agents may be stuck behind this handler too.
                for _ in 0..20_000 {
                    if are_served() || meter.handled() > limit {
                        break;
                    }
                    std::thread::sleep(MILLISECOND);
                }
                if are_served() { "served" } else { "starved" }
            });
            runtime.tell(blocking, "a/blocking").await?;
            blocked.wait().await;
            runtime.send(script().open(&asked), "c/asked").await?;
            runtime.send(script(), "a/blocking").await?;
            assert_eq!(log.take(), ["served"]);
            Ok(())
        },
    );
}

/// What each handler does first.
#[derive(Clone, Copy)]
enum Habit {
    Nothing,
    Yield,
    SpendBudget,
}

/// The order in which three agents with backlogs, and those that they tell, handle their messages.
async fn order(setup: &Setup, habit: Habit, pause: Duration) -> Result<Vec<String>> {
    let (runtime, log) = setup.stopped().await?;
    for (name, next) in [("first", Some("second")), ("second", None)] {
        let log = log.clone();
        let stage = async move |Stray(n), ctx: &Context| {
            match habit {
                Habit::Nothing => {}
                Habit::Yield => yield_now().await,
                Habit::SpendBudget => {
                    for _ in 0..3 {
                        tokio::task::coop::consume_budget().await;
                    }
                }
            }
            if n % 4 == 0 {
                std::thread::sleep(pause);
            }
            log.push(format!("{} {n}", ctx.id()));
            let Some(next) = next else { return Ok(()) };
            ctx.tell(Stray(n), (next, (n % 2).to_string())).await
        };
        runtime.register_closure(name, stage).await?;
    }
    let fill = (0..450).fold(script(), |it, n| it.tell(Stray(n), &format!("first/{}", n % 3)));
    runtime.tell(fill, "a/x").await?;
    runtime.start().await?;
    runtime.stop_when_idle().await?;
    Ok(log.take())
}

fn order_is_the_same_slow_or_fast(habit: Habit, hosts: &[Host]) {
    let matrix = without(Remote, NO_TOTAL_ORDER)
        .without(Yielding, "when an intervention wakes is outside the runtime");
    matrix.only(Flavor::Single).on(hosts, async move |setup| {
        let fast = order(&setup, habit, Duration::ZERO).await?;
        let slow = order(&setup, habit, Duration::from_micros(200)).await?;
        assert_eq!((fast.len(), slow.len()), (900, 900));
        let difference = fast.iter().zip(&slow).enumerate().find(|(_, (fast, slow))| fast != slow);
        assert_eq!(difference, None);
        Ok(())
    });
}

#[test]
fn single_threaded_order_is_the_same_for_slow_and_fast_handlers() {
    order_is_the_same_slow_or_fast(Habit::Nothing, &[Host::OneThread, Host::Threads]);
}

#[test]
fn single_threaded_order_is_the_same_for_slow_and_fast_handlers_that_yield() {
    // On several threads, tokio's wake-ups of those that have yielded race with the worker.
    order_is_the_same_slow_or_fast(Habit::Yield, &[Host::OneThread]);
}

#[test]
fn single_threaded_order_is_the_same_for_slow_and_fast_handlers_that_spend_budget() {
    order_is_the_same_slow_or_fast(Habit::SpendBudget, &[Host::OneThread, Host::Threads]);
}

#[test]
fn single_threaded_order_is_the_same_for_slow_and_fast_handlers_whose_hooks_send() {
    /// Tells `a/audit` of each `Stray`.
    struct Audit(Arc<OnceLock<Runtime>>);

    #[async_trait]
    impl Intervention for Audit {
        async fn on_send(&self, message: &mut Payload, _: &Delivery) -> Ruling {
            if let Some(runtime) = self.0.get().filter(|_| message.is::<Stray>()) {
                runtime.tell(script().note("audit"), "a/audit").await?;
            }
            Ok(Verdict::Pass)
        }
    }

    async fn order(setup: &Setup, pause: Duration) -> Result<Vec<String>> {
        let handle = Arc::new(OnceLock::new());
        let builder = || Runtime::builder().intervention(Audit(handle.clone()));
        let (runtime, log) = setup.stopped_with(builder).await?;
        handle.get_or_init(|| Runtime::clone(&runtime));
        let sink = log.clone();
        let note = async move |Stray(n), ctx: &Context| sink.push(format!("{} {n}", ctx.id()));
        runtime.register_closure("sink", note).await?;
        for key in 0..100 {
            let sends = (0..10).fold(script(), |it, n| it.tell(Stray(n), &format!("sink/{key}")));
            let sends = sends.act(move |_, _| {
                std::thread::sleep(pause);
                Ok(())
            });
            runtime.tell(sends, ("b", key.to_string())).await?;
        }
        runtime.start().await?;
        runtime.idle().await?;
        runtime.close().await.map(|()| log.take())
    }

    let matrix = without(Remote, NO_TOTAL_ORDER)
        .without(Yielding, "when an intervention wakes is outside the runtime");
    matrix.only(Flavor::Single).on(&[Host::OneThread], async |setup| {
        let fast = order(&setup, Duration::ZERO).await?;
        assert!(fast.len() == 2_000 && fast == order(&setup, Duration::from_micros(600)).await?);
        Ok(())
    });
}
