//! Cycles that pass through a wait for a scope or for a deferred reply.

use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Deferred, Event};
use futures_util::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};

use crate::harness::*;

/// The steps of the cycle, wherever its path begins.
const PATH: [&str; 2] = ["a/x -> b/y", "b/y -> a/x"];

#[derive(Clone, Copy)]
enum Wait {
    Idle,
    Events,
    Stream,
}

const WAITS: [Wait; 3] = [Wait::Idle, Wait::Events, Wait::Stream];

/// Opens a scope, tells `to` the work in it, pauses, and waits for the scope.
fn awaiting(wait: Wait, pause: Duration, work: Script, to: &'static str) -> Script {
    script().then(move |ctx, _| {
        Box::pin(async move {
            let scope = ctx.runtime().scope().open();
            let events =
                (!matches!(wait, Wait::Idle)).then(|| scope.events::<Tick>()).transpose()?;
            scope.tell(work, to).await?;
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let Some(events) = events else { return scope.idle().await };
            scope.detach();
            if matches!(wait, Wait::Events) {
                return read_all(events).await.1;
            }
            match events.collect::<Vec<_>>().await.pop() {
                Some(Event::End(result)) => result,
                _ => panic!("the stream has no end"),
            }
        })
    })
}

fn awaiting_b(wait: Wait, work: Script) -> Script {
    awaiting(wait, Duration::ZERO, work, "b/y")
}

/// Asks a [`Proxy`] to ask this agent for `Add(1)`, after a pause.
#[derive(Clone, Message, Serialize, Deserialize)]
#[message(wire = "Forward", reply = u64)]
struct Forward(String, Duration);

struct Proxy;

#[agent]
impl Proxy {
    #[handler]
    async fn forward(&mut self, Forward(to, pause): Forward, _: &Context) -> Result<Deferred<u64>> {
        Ok(Deferred::spawn(async move |ctx| {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            ctx.send(Add(1), to).await
        }))
    }

    #[handler]
    async fn add(&mut self, Add(n): Add, _: &Context) -> Result<u64> {
        Ok(n)
    }
}

async fn with_proxy(setup: &Setup) -> Result<TestRuntime> {
    let (runtime, _) = setup.running().await?;
    runtime.register("proxy", |_| Proxy).await?;
    Ok(runtime)
}

#[test]
fn request_from_a_scope_to_the_handler_that_awaits_it_fails_with_the_path() {
    without(Remote, DEADLINE).paused(async |setup| {
        for wait in WAITS {
            let (runtime, log) = setup.running().await?;
            let ask_back = script().sleep(SECOND).then(|ctx, log| {
                let asked = ctx.send(Add(1), "a/x").into_future();
                asked.map(|it| it.map(drop).inspect_err(|_| log.push("refused"))).boxed()
            });
            let result = runtime.send(awaiting_b(wait, ask_back), "a/x").await;
            assert_fails(result, ErrorKind::Deadlock, &PATH);
            assert_eq!(log.take(), ["refused"]);
            assert_eq!(runtime.send(Add(0), "a/x").await?, 0);
        }
        Ok(())
    });
}

#[test]
fn cycle_through_a_scope_is_found_whether_the_request_or_the_wait_comes_first() {
    matrix().without_servers().everywhere(async |setup| {
        // Work on another worker may always emit an event, as far as this one knows.
        for wait in WAITS.into_iter().take(if setup.has(Remote) { 1 } else { WAITS.len() }) {
            for pause in [Duration::ZERO, MILLISECOND].repeat(10) {
                let (runtime, _) = setup.running().await?;
                let cycle = awaiting(wait, pause, script().send(Add(1), "a/x"), "b/y");
                assert_fails(runtime.send(cycle, "a/x").await, ErrorKind::Deadlock, &["a/x"]);
            }
        }
        Ok(())
    });
}

#[test]
fn longer_cycle_through_two_scopes_is_found() {
    without(Remote, DEADLINE).paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let ask_back = script().sleep(SECOND).send(Add(1), "a/x");
        let inner = awaiting(Wait::Idle, Duration::ZERO, ask_back, "c/z");
        let result = runtime.send(awaiting_b(Wait::Idle, inner), "a/x").await;
        assert_fails(result, ErrorKind::Deadlock, &["c/z -> a/x"]);
        Ok(())
    });
}

#[test]
fn wait_for_a_scope_fails_if_its_work_tells_the_waiting_agent() {
    paused(async |setup| {
        for wait in WAITS {
            let at_once = awaiting(wait, Duration::ZERO, script(), "a/x");
            let later = awaiting_b(wait, script().sleep(SECOND).tell(Add(1), "a/x"));
            for cycle in [at_once, later] {
                let (runtime, _) = setup.running().await?;
                assert_fails(runtime.send(cycle, "a/x").await, ErrorKind::Deadlock, &["a/x"]);
            }
        }
        Ok(())
    });
}

#[test]
fn request_from_deferred_work_to_the_handler_that_awaits_it_fails_with_the_path() {
    everywhere(async |setup| {
        let runtime = with_proxy(&setup).await?;
        for pause in [Duration::ZERO, MILLISECOND].repeat(10) {
            let result =
                runtime.send(script().send(Forward("a/x".into(), pause), "proxy/y"), "a/x").await;
            assert_fails(result, ErrorKind::Deadlock, &["a/x -> proxy/y", "proxy/y -> a/x"]);
        }
        assert_eq!(runtime.send(Add(0), "a/x").await?, 0);
        runtime.stop_when_idle().await
    });
}

#[test]
fn deferred_work_may_ask_its_own_agent_or_any_that_does_not_wait_for_it() {
    everywhere(async |setup| {
        let runtime = with_proxy(&setup).await?;
        for to in ["proxy/y", "b/y"] {
            let forward = Forward(to.into(), Duration::ZERO);
            assert_eq!(runtime.send(forward.clone(), "proxy/y").await?, 1);
            runtime.send(script().send(forward, "proxy/y"), "a/x").await?;
        }
        runtime.stop_when_idle().await
    });
}

#[test]
fn deferred_work_may_ask_a_caller_that_gave_up() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let runtime = with_proxy(&setup).await?;
        let impatient = script().then(|ctx, _| {
            let asked = ctx.send(Forward("a/x".into(), 2 * SECOND), "proxy/y").timeout(SECOND);
            asked.into_future().map(|_| Ok(())).boxed()
        });
        runtime.send(impatient.sleep(MINUTE), "a/x").await?;
        runtime.idle().await?;
        assert_eq!(runtime.send(Add(0), "a/x").await?, 1);
        Ok(())
    });
}

#[test]
fn spawned_work_may_ask_its_agent_while_the_handler_that_spawned_it_runs() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let spawning = script()
            .act(|ctx, _| ctx.spawn(async |ctx| ctx.send(Add(1), ctx.id()).await.map(drop)));
        runtime.send(spawning.send(script().sleep(SECOND), "b/y"), "a/x").await?;
        runtime.idle().await?;
        assert_eq!(runtime.send(Add(0), "a/x").await?, 1);
        Ok(())
    });
}

#[test]
fn scope_that_nobody_awaits_any_more_may_ask_the_agent_that_opened_it() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let impatient = script().then(|ctx, _| {
            Box::pin(async {
                let scope = ctx.runtime().scope().open();
                scope.tell(script().sleep(2 * SECOND).send(Add(1), "a/x"), "b/y").await?;
                assert!(outlasts(SECOND, scope.idle()).await);
                scope.detach();
                Ok(())
            })
        });
        runtime.send(impatient.sleep(MINUTE), "a/x").await?;
        runtime.idle().await?;
        assert_eq!(runtime.send(Add(0), "a/x").await?, 1);
        Ok(())
    });
}

#[test]
fn work_outside_an_awaited_scope_may_ask_the_waiting_agent() {
    paused(async |setup| {
        for wait in WAITS {
            let (runtime, log) = setup.running().await?;
            let work = script().tell(script().sleep(MINUTE), "c/z");
            runtime.tell(awaiting_b(wait, work).note("waited"), "a/x").await?;
            settle().await;
            // `b/y` has done its part of the scope's work.
            runtime.send(script().send(script().note("asked"), "a/x"), "b/y").await?;
            assert_eq!(log.take(), ["waited", "asked"]);
        }
        Ok(())
    });
}

#[test]
fn scope_that_a_concurrent_handler_awaits_may_ask_another_such_handler() {
    everywhere(async |setup| {
        for wait in WAITS {
            let (runtime, log) = setup.running().await?;
            let work = script().send(script().sign().shared(), "a/x");
            runtime.send(awaiting_b(wait, work).shared(), "a/x").await?;
            assert_eq!(log.take(), ["a/x"]);
        }
        Ok(())
    });
}

#[test]
fn wait_for_an_event_is_no_deadlock_while_other_work_of_the_scope_may_emit_one() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let first_event = script().then(|ctx, _| {
            Box::pin(async {
                let scope = ctx.runtime().scope().open();
                let mut events = scope.events::<Tick>()?;
                scope.tell(script().tell(Add(1), "a/x").sleep(SECOND).emit(7..8), "b/y").await?;
                assert!(matches!(events.next().await, Some(Event::Item(Tick(7)))));
                Ok(())
            })
        });
        runtime.send(first_event, "a/x").await
    });
}

#[test]
fn concurrent_handlers_at_their_cap_may_await_scopes_that_tell_their_own_agent() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register("capped", Puppet::factory(&log)).max_concurrent(2).await?;
        let awaiting_itself = script().sleep(SECOND).then(|ctx, _| {
            Box::pin(async {
                let scope = ctx.runtime().scope().open();
                scope.tell(script().note("told").shared(), ctx.id()).await?;
                scope.idle().await
            })
        });
        let call = || runtime.send(awaiting_itself.clone().shared(), "capped/x");
        tokio::try_join!(call(), call())?;
        assert_eq!(log.take(), ["told"; 2]);
        Ok(())
    });
}
