//! What is tried again, how often, and what a failure is blamed on.

use std::time::Duration;

use agentbus::RetryPolicy;
use agentbus::prelude::*;
use tokio::time::{Instant, sleep};

use crate::fixtures::*;

const THRICE: RetryPolicy = RetryPolicy::new(3).backoff(SECOND, MINUTE);

async fn patient(world: &World) -> Result<Runtime> {
    let runtime = world.running().await?;
    world.register(&runtime, "patient").durable().retry(THRICE).await.map(|()| runtime)
}

fn failing(times: u32, failure: Op) -> Op {
    Op::Meet("trap".into(), times, ops([failure]))
}

#[test]
fn handler_is_rolled_back_and_retried_before_later_mail_without_its_finished_effects() {
    in_timed_worlds(async |world| {
        let (runtime, began) = (patient(&world).await?, Instant::now());
        let message = ops([Op::Effect(ops([])), tell(add(1), "durable/y"), failing(2, Op::Fail)]);
        runtime.tell(message, "patient/x").await?;
        assert_eq!(runtime.send(ops([Op::Append(7)]), "patient/x").await?, 107);
        assert!(began.elapsed() >= 3 * SECOND);
        assert_eq!((total(&runtime, "durable/y").await?, world.log.take().len()), (1, 1));
        runtime.idle().await
    });
}

#[test]
fn retries_end_at_the_policys_limit_or_at_a_final_error() {
    for (failure, runs) in [(Op::Fail, 3), (Op::FailForGood, 1)] {
        in_paused_worlds(async move |world| {
            let runtime = patient(&world).await?;
            runtime.tell(ops([failing(9, failure.clone())]), "patient/x").await?;
            assert_fails(runtime.idle().await, ErrorKind::HandlerFailed, &["refused"]);
            assert_eq!((world.visits("trap"), buried(&runtime).await?.len()), (runs, 1));
            Ok(())
        });
    }
}

#[test]
fn retried_handler_makes_its_failed_effects_and_requests_again() {
    let trap = || ops([failing(1, Op::Fail), Op::Add(10)]);
    for (step, expected) in [(Op::Effect(trap()), 20), (ask(trap(), "durable/y"), 10)] {
        in_paused_worlds(async move |world| {
            let runtime = patient(&world).await?;
            assert_eq!(runtime.send(ops([step.clone()]), "patient/x").await?, expected);
            Ok(())
        });
    }
}

#[test]
fn effect_is_retried_with_one_key() {
    in_paused_worlds(async |world| {
        let (runtime, log) = (world.running().await?, world.log.clone());
        let pay = async move |_: Later, ctx: &Context| {
            let charge = |key| {
                log.push(key);
                async {
                    ctx.tell(add(1), "durable/y").await?;
                    Err(Error::other("the provider is down"))
                }
            };
            ctx.effect_with_retry::<(), _>("charge", THRICE, charge).await
        };
        runtime.register_closure("payer", pay).durable().await?;
        assert_fails(runtime.send(Later, "payer/x").await, ErrorKind::HandlerFailed, &["is down"]);
        let keys = world.log.take();
        assert_eq!(keys, [&*keys[0]; 3]);
        assert_eq!(total(&runtime, "durable/y").await?, 1);
        Ok(())
    });
}

#[test]
fn effect_runs_once_though_writes_fail_for_a_while_after_it() {
    in_timed_worlds(async |world| {
        let runtime = world.running().await?;
        runtime
            .tell(ops([Op::Effect(ops([first_time("run", Op::FillDisk)]))]), "durable/x")
            .await?;
        world.until_met("run", 1).await;
        sleep(2 * SECOND).await;
        world.breaker.set_broken(false);
        assert_eq!((total(&runtime, "durable/x").await?, world.visits("run")), (10, 1));
        Ok(())
    });
}

#[test]
fn kills_are_not_blamed_on_a_handler_that_waits() {
    in_paused_worlds(async |world| {
        let mut runtime = world.running().await?;
        let payment = Op::Effect(ops([failing(12, Op::Hang)]));
        runtime.tell(ops([payment]), "durable/x").await?;
        runtime.tell(ops([Op::Append(7)]), "durable/x").await?;
        for kills in 1..=12 {
            world.until_met("trap", kills).await;
            sleep(Duration::from_millis(200)).await;
            runtime = world.crash(runtime).await?;
        }
        assert_eq!(total(&runtime, "durable/x").await?, 107);
        assert_eq!(buried(&runtime).await?, NOTHING);
        Ok(())
    });
}

#[test]
fn handler_that_passes_on_anothers_transport_error_is_given_up_in_the_end() {
    in_paused_worlds(async |world| {
        let runtime = world.running().await?;
        let relay = async |_: Later, _: &Context| -> Result<()> {
            Err(Error::new(ErrorKind::Transport, "the callee's worker is gone"))
        };
        runtime.register_closure("relay", relay).durable().await?;
        runtime.tell(Later, "relay/x").await?;
        sleep(5 * MINUTE).await;
        assert_eq!(buried(&runtime).await?, NOTHING);
        sleep(10 * MINUTE).await;
        assert!(buried(&runtime).await?[0].contains("is gone"));
        Ok(())
    });
}

#[test]
fn outage_of_the_store_uses_no_try() {
    in_paused_worlds(async |world| {
        let runtime = world.running().await?;
        let message = ops([first_time("run", Op::FillDisk), ask(add(1), "durable/y")]);
        runtime.tell(message, "durable/x").await?;
        sleep(60 * MINUTE).await;
        world.breaker.set_broken(false);
        assert_eq!(total(&runtime, "durable/x").await?, 1);
        Ok(())
    });
}

#[test]
fn reminder_for_a_wire_name_that_is_gone_is_reported_as_any_dead_letter() {
    in_paused_worlds(async |world| {
        world.stopped().await?.tell(add(5), "durable/x").after(SECOND).await?;
        let runtime = world.bare(Runtime::builder());
        runtime.register_closure("durable", async |_: Later, _: &Context| {}).durable().await?;
        runtime.start().await?;
        sleep(MINUTE).await;
        assert_fails(runtime.idle().await, ErrorKind::Unhandled, &["\"Ops\""]);
        assert_eq!((runtime.inspect().dead_letters, buried(&runtime).await?.len()), (1, 1));
        Ok(())
    });
}

#[test]
fn stop_does_not_wait_for_a_retry_and_the_next_start_makes_it() {
    in_paused_worlds(async |world| {
        let runtime = patient(&world).await?;
        runtime.tell(ops([failing(1, Op::Fail), Op::Add(1)]), "patient/x").await?;
        world.until_met("trap", 1).await;
        runtime.stop().await?;
        sleep(MINUTE).await;
        runtime.snapshot().await?;
        assert_eq!(world.visits("trap"), 1);
        runtime.start().await?;
        assert_eq!(total(&runtime, "patient/x").await?, 1);
        Ok(())
    });
}

#[test]
fn tells_that_were_rolled_back_do_not_count_against_the_message_limit() {
    in_paused_worlds(async |world| {
        let runtime = world.stopped().await?;
        world.register(&runtime, "retried").durable().retry(RetryPolicy::new(5)).await?;
        runtime.start().await?;
        let work = ops([tell(add(1), "durable/x"), Op::Meet("busy".into(), 4, ops([Op::Fail]))]);
        let scope = runtime.scope().message_limit(2).open();
        scope.send(work, "retried/x").await?;
        scope.idle().await?;
        assert_eq!(total(&runtime, "durable/x").await?, 1);
        Ok(())
    });
}
