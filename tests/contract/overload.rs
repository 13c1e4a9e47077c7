//! At the overload limit a handler waits for as long as its recipient makes progress.

use std::future::poll_fn;
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Delivery, Intervention, Payload, RuntimeBuilder, Verdict, async_trait};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use crate::harness::*;

const CAPACITY: usize = 4;
const LIMIT: usize = 10;
/// How long a recipient may take nothing before its senders give up.
const STALL: Duration = Duration::from_secs(2);
/// A pace that is slow, and still progress.
const SLOW: Duration = Duration::from_millis(1_500);

fn small() -> RuntimeBuilder {
    Runtime::builder().mailbox_capacity(CAPACITY).overload_limit(LIMIT)
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Tell,
    Publish,
}

/// Sends `sink/x` the numbers below `count`.
fn counting(way: Way, count: u64) -> Script {
    script().then(move |ctx, _| {
        Box::pin(async move {
            for n in 0..count {
                match way {
                    Way::Tell => ctx.tell(Count(n), "sink/x").await?,
                    Way::Publish => ctx.publish(Count(n), "numbers/x").await?,
                }
            }
            Ok(())
        })
    })
}

/// Counts the numbers that come in order, and sleeps after each `batch` of them.
struct Sink {
    next: u64,
    batch: Option<u64>,
}

#[agent(subscribe = "numbers")]
impl Sink {
    #[handler]
    async fn take(&mut self, Count(n): Count, _: &Context) {
        assert_eq!(n, self.next);
        self.next += 1;
        if self.batch.is_some_and(|batch| self.next.is_multiple_of(batch)) {
            sleep(SLOW).await;
        }
    }
}

async fn all_are_handled(
    runtime: &TestRuntime,
    way: Way,
    count: u64,
    batch: Option<u64>,
) -> Result<()> {
    runtime.register("sink", move |_| Sink { next: 0, batch }).await?;
    runtime.send(counting(way, count), "a/x").await?;
    runtime.idle().await?;
    assert_eq!(runtime.with_agent("sink/x", |sink: &mut Sink| sink.next).await?, count, "{way:?}");
    assert_eq!(runtime.inspect().dead_letters, 0);
    Ok(())
}

/// Tells `Add(1)` until that fails, and logs the error's kind and how long that tell took.
fn flooding(to: &'static str) -> Script {
    script().then(move |ctx, log| {
        Box::pin(async move {
            for _ in 0..100 * LIMIT {
                let began = Instant::now();
                if let Err(error) = ctx.tell(Add(1), to).await {
                    assert!(!error.may_have_run());
                    log.push(format!("{:?} after {} s", error.kind(), began.elapsed().as_secs()));
                    break;
                }
            }
            Ok(())
        })
    })
}

/// Occupies `b/x`, and fills its mailbox to the overload limit with `Add(1)`.
async fn overload(runtime: &TestRuntime) -> Result<Gate> {
    let gate = occupy(runtime, "b/x", script()).await?;
    runtime.send((0..LIMIT).fold(script(), |it, _| it.tell(Add(1), "b/x")), "a/x").await?;
    settle().await;
    Ok(gate)
}

fn queued(runtime: &Runtime, agent: &str) -> usize {
    runtime.inspect().busy.iter().find(|it| it.id.as_str() == agent).map_or(0, |it| it.queued)
}

#[test]
fn handlers_tell_past_the_capacity_is_accepted_and_then_yields_once() {
    without(Remote, IN_TRANSIT).without(Yielding, "the message is not yet in the mailbox").paused(
        async |setup| {
            let (runtime, log) = setup.running_with(small).await?;
            occupy(&runtime, "b/x", script()).await?;
            let fill = (0..=CAPACITY).fold(script(), |it, _| it.tell(Add(1), "b/x"));
            let one_more = script().then(|ctx, log| {
                let mut tell = ctx.tell(Add(1), "b/x").into_future().boxed();
                Box::pin(poll_fn(move |cx| {
                    let poll = tell.poll_unpin(cx);
                    log.push(format!("{} {}", poll.is_ready(), queued(&ctx.runtime(), "b/x")));
                    poll
                }))
            });
            runtime.send(fill.followed_by(one_more), "a/x").await?;
            assert_eq!(log.take(), ["false 6", "true 6"]);
            Ok(())
        },
    );
}

#[test]
fn fast_consumer_gets_every_message_past_the_overload_limit() {
    everywhere(async |setup| {
        for way in [Way::Tell, Way::Publish] {
            all_are_handled(&setup.running_with(small).await?.0, way, 500, None).await?;
        }
        Ok(())
    });
}

#[test]
fn slow_consumer_gets_every_message_past_the_overload_limit() {
    paused(async |setup| {
        for way in [Way::Tell, Way::Publish] {
            all_are_handled(&setup.running_with(small).await?.0, way, 100, Some(1)).await?;
        }
        Ok(())
    });
}

#[test]
fn fast_consumer_gets_all_of_150_000_tells_or_publishes() {
    matrix().full_size().everywhere(async |setup| {
        for way in [Way::Tell, Way::Publish] {
            all_are_handled(&setup.running().await?.0, way, 150_000, None).await?;
        }
        Ok(())
    });
}

#[test]
fn slow_consumer_gets_all_of_150_000_tells_or_publishes() {
    matrix().full_size().paused(async |setup| {
        for way in [Way::Tell, Way::Publish] {
            all_are_handled(&setup.running().await?.0, way, 150_000, Some(1_000)).await?;
        }
        Ok(())
    });
}

#[test]
fn mailbox_stays_within_the_overload_limit_while_a_handler_waits() {
    without(Remote, IN_TRANSIT).without(Yielding, HELD).paused(async |setup| {
        let (runtime, log) = setup.running_with(small).await?;
        let measure = script().sleep(SLOW).report(|ctx| queued(&ctx.runtime(), "b/x"));
        runtime
            .send((0..50).fold(script(), |it, _| it.tell(measure.clone(), "b/x")), "a/x")
            .await?;
        runtime.idle().await?;
        let depths = Vec::from_iter(log.take().iter().map(|it| it.parse::<usize>().unwrap()));
        assert!(depths.len() == 50 && depths.iter().all(|&depth| depth <= LIMIT), "{depths:?}");
        Ok(())
    });
}

#[test]
fn request_waits_for_room_too() {
    paused(async |setup| {
        let (runtime, log) = setup.running_with(small).await?;
        let gate = overload(&runtime).await?;
        let mut asking = begin(runtime.send(script().send(script().sign(), "b/x"), "a/x")).await;
        assert!(outlasts(SLOW, &mut asking).await);
        gate.open();
        asking.await?;
        assert_eq!(log.take(), ["b/x"]);
        Ok(())
    });
}

#[test]
fn slow_listener_gets_every_message_that_a_handler_publishes() {
    without(Remote, NOT_SLOWED).paused(async |setup| {
        let (runtime, _) = setup.running_with(small).await?;
        let mut listener = runtime.listen::<Count>("numbers/x").await?;
        runtime.tell(counting(Way::Publish, 100), "a/x").await?;
        for n in 0..100 {
            sleep(SLOW).await;
            assert_eq!((listener.lost(), listener.next().await), (0, Some(Count(n))));
        }
        runtime.idle().await
    });
}

/// Holds each direct message from an agent for this long.
struct Delay(Duration);

#[async_trait]
impl Intervention for Delay {
    async fn on_send(&self, _: &mut Payload, delivery: &Delivery) -> Ruling {
        if delivery.sender().is_some() {
            sleep(self.0).await;
        }
        Ok(Verdict::Pass)
    }
}

#[test]
fn slow_intervention_passes_every_message_that_a_handler_tells() {
    paused(async |setup| {
        let (runtime, _) = setup.running_with(|| small().intervention(Delay(SLOW))).await?;
        all_are_handled(&runtime, Way::Tell, 100, None).await
    });
}

#[test]
fn tell_fails_once_an_intervention_has_passed_nothing_for_two_seconds() {
    paused(async |setup| {
        let (runtime, log) = setup.running_with(|| small().intervention(Delay(MINUTE))).await?;
        runtime.tell(flooding("b/x"), "a/x").await?;
        sleep(3 * STALL).await;
        assert_eq!(log.take(), ["Overloaded after 2 s"]);
        Ok(())
    });
}

#[test]
fn tell_or_request_fails_once_the_recipient_has_taken_nothing_for_two_seconds() {
    paused(async |setup| {
        for over in [script().tell(Add(1), "b/x"), script().send(Add(1), "b/x")] {
            let (runtime, _) = setup.running_with(small).await?;
            let (gate, began) = (overload(&runtime).await?, Instant::now());
            assert_fails(runtime.send(over, "a/x").await, ErrorKind::Overloaded, &["b/x"]);
            assert_waited_for_a_stall(began);
            gate.open();
            runtime.idle().await?;
            assert_eq!(runtime.send(Add(0), "b/x").await?, LIMIT as u64);
            assert_eq!(dead_letter_kinds(&runtime), []);
        }
        Ok(())
    });
}

#[track_caller]
fn assert_waited_for_a_stall(began: Instant) {
    let waited = began.elapsed();
    assert!(waited.abs_diff(STALL) < STALL / 10, "it waited for {waited:?}");
}

#[test]
fn publish_is_a_dead_letter_only_for_the_subscriber_that_took_nothing_for_two_seconds() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let (runtime, _) = setup.running_with(small).await?;
        subscribe(&runtime, "news", &["b", "c"]).await?;
        let (gate, began) = (overload(&runtime).await?, Instant::now());
        runtime.send(script().publish(Add(100), "news/x"), "a/x").await?;
        let letter = runtime.dead_letters().next().await.unwrap();
        assert_waited_for_a_stall(began);
        assert_eq!(letter.delivery().recipient(), Some(&id("b/x")));
        gate.open();
        assert_fails(runtime.idle().await, ErrorKind::Overloaded, &["b/x"]);
        assert_eq!(runtime.send(Add(0), "b/x").await?, LIMIT as u64);
        assert_eq!(runtime.send(Add(0), "c/x").await?, 100);
        assert_eq!(runtime.inspect().dead_letters, 1);
        Ok(())
    });
}

#[test]
fn handler_never_waits_for_room_in_its_own_mailbox() {
    paused(async |setup| {
        let (runtime, log) = setup.running_with(small).await?;
        runtime.send(flooding("a/x"), "a/x").await?;
        assert_eq!(log.take(), ["Overloaded after 0 s"]);
        Ok(())
    });
}

#[test]
fn handler_never_waits_for_room_in_a_stopped_runtime() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let (runtime, log) = setup.running_with(small).await?;
        let gate = occupy(&runtime, "a/x", flooding("b/x")).await?;
        let stopping = begin(runtime.stop()).await;
        gate.open();
        stopping.await?;
        assert_eq!(log.take(), ["Overloaded after 0 s"]);
        Ok(())
    });
}

#[test]
fn handler_never_waits_for_room_at_an_agent_that_waits_for_it() {
    without(Remote, IN_TRANSIT).paused(async |setup| {
        let direct = script().send(flooding("b/x"), "a/x");
        for asking in [direct.clone(), script().send(direct, "c/x")] {
            let (runtime, log) = setup.running_with(small).await?;
            runtime.send(asking, "b/x").await?;
            assert_eq!(log.take(), ["Overloaded after 0 s"]);
        }
        Ok(())
    });
}

#[test]
fn two_handlers_that_flood_each_other_do_not_hang() {
    paused(async |setup| {
        let (runtime, log) = setup.running_with(small).await?;
        let a = occupy(&runtime, "a/x", flooding("b/x")).await?;
        let b = occupy(&runtime, "b/x", flooding("a/x")).await?;
        a.open();
        b.open();
        sleep(MINUTE).await;
        assert_eq!(runtime.inspect().busy, []);
        assert!(log.take()[0].starts_with("Overloaded"));
        Ok(())
    });
}

#[test]
fn handlers_wait_for_room_ends_with_its_scope() {
    paused(async |setup| {
        let (runtime, log) = setup.running_with(small).await?;
        let _gate = overload(&runtime).await?;
        let scope = runtime.scope().timeout(SLOW).open();
        scope.tell(flooding("b/x"), "a/x").await?;
        sleep(MINUTE).await;
        assert_eq!(log.take(), ["Timeout after 1 s"]);
        Ok(())
    });
}

#[test]
fn outside_caller_gets_room_though_a_handler_floods_the_mailbox_for_ever() {
    paused(async |setup| {
        let (runtime, _) = setup.running_with(small).await?;
        let flood = script().then(|ctx, _| {
            Box::pin(async {
                loop {
                    ctx.tell(script().sleep(MILLISECOND), "b/x").await?;
                }
            })
        });
        runtime.tell(flood, "a/x").await?;
        sleep(SECOND).await;
        runtime.send(Add(1), "b/x").timeout(SECOND).await.map(drop)
    });
}
