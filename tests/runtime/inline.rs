//! A request to an idle agent may run on its caller's stack, and nobody can tell.

use std::time::Duration;

use agentbus::prelude::*;
use futures_util::FutureExt;

use crate::support::*;

/// Makes the agent live, idle and known to be quick, which is when its handler runs in place.
async fn warm_up(runtime: &Runtime, agent: &str) -> Result<()> {
    for _ in 0..10 {
        runtime.send(script(), agent).await?;
    }
    runtime.idle().await
}

/// Asks without ever waiting for anything else.
async fn ask_for_ever(runtime: Runtime) -> Result<()> {
    loop {
        runtime.send(Add(1), "b/1").await?;
    }
}

#[test]
fn very_deep_chain_of_requests_does_not_overflow_the_stack() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let descend = async |Add(depth), ctx: &Context| -> Result<u64> {
            let Some(next) = depth.checked_sub(1) else { return Ok(0) };
            Ok(ctx.send(Add(next), ("link", next.to_string())).await? + 1)
        };
        runtime.register_closure("link", descend).await?;
        for _agents_exist in [false, true] {
            assert_eq!(runtime.send(Add(5000), "link/top").await?, 5000);
        }
        runtime.stop_when_idle().await
    });
}

#[test]
fn handler_finishes_although_its_caller_is_dropped() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        warm_up(&runtime, "a/1").await?;
        warm_up(&runtime, "b/1").await?;
        let [gate] = gates();
        let nested = script().send(script().wait(&gate).sign(), "b/1").sign();
        drop(begin(runtime.send(nested, "a/1")).await);
        let stopping = begin(runtime.stop_when_idle()).await;
        gate.open();
        stopping.await?;
        assert_eq!(log.take(), ["b/1", "a/1"]);
        Ok(())
    });
}

#[test]
fn handler_goes_on_while_its_caller_is_not_polled() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        warm_up(&runtime, "a/1").await?;
        let [gate] = gates();
        let neglected = begin(runtime.send(script().wait(&gate).tell(Add(1), "b/1"), "a/1")).await;
        gate.open();
        runtime.idle().await?;
        assert_eq!(runtime.send(Add(0), "b/1").await?, 1);
        neglected.await
    });
}

#[test]
fn callee_finishes_although_its_caller_times_out_and_crashes() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register("timed", Puppet::factory(&log)).handler_timeout(SECOND).await?;
        warm_up(&runtime, "b/1").await?;
        let slow = script().send(script().sleep(MINUTE).sign(), "b/1");
        assert_fails(runtime.send(slow, "timed/1").await, ErrorKind::Timeout, &["timed/1"]);
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["b/1"]);
        Ok(())
    });
}

#[test]
fn callees_panic_does_not_unwind_into_its_caller() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        runtime.send(Add(5), "a/1").await?;
        warm_up(&runtime, "b/1").await?;
        let nested = script().send(script().panic("boom"), "b/1");
        assert_fails(runtime.send(nested, "a/1").await, ErrorKind::Panicked, &["b/1"]);
        assert_eq!(runtime.send(Add(0), "a/1").await?, 5);
        Ok(())
    });
}

#[test]
fn caller_is_itself_again_after_a_request() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        warm_up(&runtime, "b/1").await?;
        runtime.add_subscription(Subscription::default_topic("c")?).await?;
        let announce = script().send(script(), "b/1").then(|ctx, _| {
            async { ctx.runtime().publish(script().sign(), DefaultTopic).await }.boxed()
        });
        runtime.send(announce, "a/mine").await?;
        runtime.publish(script().sign(), DefaultTopic).await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take_sorted(), ["c/default", "c/mine"]);
        Ok(())
    });
}

#[test]
fn handler_gets_the_hosts_timer_when_asked_from_a_plain_thread() {
    for flavor in [Flavor::Single, Flavor::Multi] {
        Setup(flavor, Host::Threads).run(async |setup| {
            let (runtime, log) = setup.running().await?;
            warm_up(&runtime, "a/1").await?;
            let timerless = move || {
                let foreign = tokio::runtime::Builder::new_current_thread().build().unwrap();
                foreign.block_on(
                    runtime.send(script().sleep(Duration::ZERO).sign(), "a/1").into_future(),
                )
            };
            tokio::task::spawn_blocking(timerless).await.unwrap()?;
            assert_eq!(log.take(), ["a/1"]);
            Ok(())
        });
    }
}

#[test]
fn loop_of_requests_from_outside_lets_the_hosts_timers_fire() {
    for flavor in [Flavor::Single, Flavor::Multi] {
        Setup(flavor, Host::OneThread).run(async |setup| {
            let (runtime, _) = setup.running().await?;
            assert!(outlasts(Duration::from_millis(20), ask_for_ever(runtime)).await);
            Ok(())
        });
    }
}

#[test]
fn loop_of_requests_in_a_handler_starves_neither_timers_nor_agents() {
    for flavor in [Flavor::Single, Flavor::Multi] {
        Setup(flavor, Host::OneThread).run(async |setup| {
            let (runtime, log) = setup.running().await?;
            let limit = Duration::from_millis(20);
            runtime.register("timed", Puppet::factory(&log)).handler_timeout(limit).await?;
            let spin = script().then(|ctx, _| ask_for_ever(ctx.runtime()).boxed());
            runtime.tell(spin.clone(), "a/1").await?;
            tokio::time::sleep(limit).await;
            assert_eq!(runtime.send(Add(1), "c/1").await?, 1);
            assert_fails(runtime.send(spin, "timed/1").await, ErrorKind::Timeout, &["timed/1"]);
            Ok(())
        });
    }
}

#[test]
fn loop_of_failing_requests_lets_the_hosts_timers_fire() {
    for flavor in [Flavor::Single, Flavor::Multi] {
        Setup(flavor, Host::OneThread).run(async |setup| {
            let (runtime, _) = setup.running().await?;
            let retry = async {
                // Bounded, so that a loop that never yields fails the test and does not hang it.
                for _ in 0..200_000 {
                    runtime.send(script().fail("not yet"), "a/1").await.unwrap_err();
                }
            };
            assert!(outlasts(Duration::from_millis(5), retry).await);
            Ok(())
        });
    }
}
