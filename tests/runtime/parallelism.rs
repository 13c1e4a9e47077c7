//! The multi-threaded runtime runs agents in parallel. The single-threaded one never does.

use std::collections::HashSet;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use agentbus::prelude::*;
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::support::*;

const MULTI: Setup = Setup(Flavor::Multi, Host::Threads);
const TIMEOUT: Duration = Duration::from_secs(20);

/// Adds a step that blocks its thread until `count` handlers are in that step at once.
fn meeting(count: u32) -> impl Fn(Script) -> Script {
    let room = Arc::new((Mutex::new(0), Condvar::new()));
    move |before| {
        let room = room.clone();
        before.then(move |_, _| {
            let mut present = room.0.lock().unwrap();
            *present += 1;
            room.1.notify_all();
            let (_present, wait) =
                room.1.wait_timeout_while(present, TIMEOUT, |n| *n < count).unwrap();
            let result = if wait.timed_out() { Err(Error::other("nobody came")) } else { Ok(()) };
            async { result }.boxed()
        })
    }
}

#[test]
fn told_agents_run_in_parallel() {
    MULTI.run(async |setup| {
        let (runtime, log) = setup.running().await?;
        for _ in 0..20 {
            let meet = meeting(3);
            for agent in ["a/1", "a/2", "b/1"] {
                runtime.tell(meet(script()).sign(), agent).await?;
            }
            runtime.idle().await?;
            assert_eq!(log.take_sorted(), ["a/1", "a/2", "b/1"]);
        }
        Ok(())
    });
}

#[test]
fn subscribers_of_an_agents_publish_run_in_parallel() {
    MULTI.run(async |setup| {
        let (runtime, log) = setup.running().await?;
        subscribe(&runtime, "news", &["a", "b", "c"]).await?;
        for _ in 0..20 {
            runtime.tell(script().publish(meeting(3)(script()).sign(), "news/1"), "a/0").await?;
            runtime.idle().await?;
            assert_eq!(log.take_sorted(), ["a/1", "b/1", "c/1"]);
        }
        Ok(())
    });
}

#[test]
fn joined_requests_from_outside_run_in_parallel() {
    MULTI.run(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.activate("a/1").await?;
        runtime.activate("b/1").await?;
        let meet = meeting(2)(script()).sign();
        tokio::try_join!(runtime.send(meet.clone(), "a/1"), runtime.send(meet, "b/1"))?;
        assert_eq!(log.take_sorted(), ["a/1", "b/1"]);
        Ok(())
    });
}

#[test]
fn joined_requests_from_a_handler_run_in_parallel() {
    MULTI.run(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.activate("b/1").await?;
        runtime.activate("c/1").await?;
        let meet = meeting(2)(script()).sign();
        let fan_out = script().then(|ctx, _| {
            async move {
                tokio::try_join!(ctx.send(meet.clone(), "b/1"), ctx.send(meet, "c/1")).map(drop)
            }
            .boxed()
        });
        runtime.send(fan_out, "a/1").await?;
        assert_eq!(log.take_sorted(), ["b/1", "c/1"]);
        Ok(())
    });
}

#[test]
fn joined_requests_run_in_parallel_again_once_a_quick_handler_has_turned_slow() {
    MULTI.run(async |setup| {
        let (runtime, log) = setup.running().await?;
        let slow = script().then(|_, _| {
            std::thread::sleep(Duration::from_micros(100));
            async { Ok(()) }.boxed()
        });
        // One request in 64 is timed, so these are enough to notice the change.
        for work in [script(), slow] {
            for _ in 0..1_000 {
                runtime.send(work.clone(), "a/1").await?;
            }
        }
        runtime.activate("b/1").await?;
        runtime.idle().await?;
        let meet = meeting(2)(script()).sign();
        tokio::try_join!(runtime.send(meet.clone(), "a/1"), runtime.send(meet, "b/1"))?;
        assert_eq!(log.take_sorted(), ["a/1", "b/1"]);
        Ok(())
    });
}

#[test]
fn recipient_runs_while_its_sender_blocks() {
    MULTI.run(async |setup| {
        let (runtime, log) = setup.running().await?;
        for _ in 0..50 {
            let meet = meeting(2);
            runtime.tell(meet(script().tell(meet(script()).sign(), "b/1")).sign(), "a/1").await?;
            runtime.idle().await?;
            assert_eq!(log.take_sorted(), ["a/1", "b/1"]);
        }
        Ok(())
    });
}

#[test]
fn single_threaded_never_polls_two_handlers_at_once() {
    for host in [Host::OneThread, Host::Threads] {
        Setup(Flavor::Single, host).run(async |setup| {
            let (runtime, log) = setup.running().await?;
            let polling = Arc::new(AtomicU32::new(0));
            let count = move |_: &Context| {
                let others = polling.fetch_add(1, SeqCst);
                std::thread::yield_now();
                polling.fetch_sub(1, SeqCst);
                others
            };
            let callers = (0..4).map(|n| {
                let (runtime, key) = (runtime.clone(), n.to_string());
                let check = script().report(count.clone());
                let work = check.clone().tell(check.clone(), "b/1").send(check, "c/1");
                tokio::spawn(async move {
                    for _ in 0..100 {
                        runtime.send(work.clone(), ("a", &key)).await.unwrap();
                    }
                })
            });
            join_all(callers).await.into_iter().for_each(Result::unwrap);
            runtime.stop_when_idle().await?;
            assert_eq!(log.take(), ["0"; 1200]);
            Ok(())
        });
    }
}

/// The order in which agents handle a cascade of tells and publishes.
fn cascade_order(setup: Setup) -> Vec<String> {
    let order = Log::default();
    let result = order.clone();
    setup.run(async move |setup| {
        let runtime = setup.build(Runtime::builder());
        for name in ["x", "y", "z"] {
            let order = order.clone();
            let spread = async move |Stray(n), ctx: &Context| -> Result<()> {
                order.push(format!("{} {n}", ctx.id()));
                if n < 729 {
                    ctx.tell(Stray(n * 3), ("x", (n % 7).to_string())).await?;
                    ctx.publish(Stray(n * 3 + 1), ("news", (n % 5).to_string())).await?;
                }
                Ok(())
            };
            runtime.register_closure(name, spread).subscribe("news").await?;
        }
        runtime.publish(Stray(2), "news/0").await?;
        runtime.start().await?;
        runtime.stop_when_idle().await
    });
    result.take()
}

#[test]
fn single_threaded_order_repeats_on_either_tokio_flavor() {
    let first = cascade_order(Setup(Flavor::Single, Host::Paused));
    assert!(first.len() > 1000, "{}", first.len());
    for host in [Host::Paused, Host::OneThread, Host::Threads].repeat(4) {
        assert!(cascade_order(Setup(Flavor::Single, host)) == first, "the order differs");
    }
}

#[test]
fn shuffled_order_depends_on_the_seed_alone() {
    let order = |seed| cascade_order(Setup(Flavor::Shuffled(seed), Host::Paused));
    assert!(order(1) == order(1), "the order differs");
    assert_eq!(HashSet::<_>::from_iter((0..4).map(order)).len(), 4);
}
