//! Draining with a deadline.

use std::sync::Arc;
use std::time::Duration;

use agentbus::prelude::*;
use futures_util::FutureExt;
use serde_json::json;
use tokio::time::Instant;

use crate::background::{Clerk, Hold};
use crate::harness::*;

/// Registers `hooked`, whose close hook takes `time` and then logs the agent's id and total.
async fn register_hooked(runtime: &Runtime, log: &Log, time: Duration) -> Result<()> {
    let (registration, log) = (runtime.register("hooked", Puppet::factory(log)), log.clone());
    let hook = async move |puppet: &mut Puppet, ctx: &Context| {
        tokio::time::sleep(time).await;
        log.push(format!("{} closed at {}", ctx.id(), puppet.total));
    };
    registration.behavior(|behavior| _ = behavior.on_close(hook)).await
}

#[test]
fn shutdown_refuses_outside_work_and_drains_all_that_was_accepted() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, log) = setup.running_with(builder).await?;
            register_hooked(&runtime, &log, Duration::ZERO).await?;
            subscribe(&runtime, "news", &["hooked"]).await?;
            let (scope, gate) = (runtime.scope().open(), Gate::default());
            let last = script().send(Add(1), "hooked/x").publish(Add(10), "news/x");
            let timed = script().tell_after(MILLISECOND, last, "c/x");
            scope.tell(script().wait(&gate).spawn_tell(&gate, timed, "b/x"), "a/x").await?;

            let shutdown = begin(runtime.shutdown(MINUTE)).await;
            for refused in [
                runtime.send(Add(1), "b/x").await.map(drop),
                runtime.tell(Add(1), "b/x").await,
                runtime.publish(Add(1), "news/x").await,
                runtime.tell(Add(1), "b/x").after(SECOND).await.map(drop),
                scope.tell(Add(1), "b/x").await,
            ] {
                assert!(!assert_fails(refused, ErrorKind::Closed, &[]).may_have_run());
            }
            gate.open();
            let report = shutdown.await?;
            assert!(report.is_clean(), "{report:?}");
            assert_eq!(log.take(), ["hooked/x closed at 11"]);
            scope.idle().await?;
        }
        Ok(())
    });
}

#[test]
fn shutdown_of_a_stopped_runtime_handles_what_waited_for_the_start() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, log) = setup.stopped().await?;
        runtime.tell(script().sign(), "a/x").await?;
        assert!(runtime.shutdown(MINUTE).await?.is_clean());
        assert_eq!(log.take(), ["a/x"]);
        Ok(())
    });
}

#[test]
fn at_the_deadline_the_report_says_what_was_left() {
    without(Remote, PER_WORKER)
        .without(Scoped, "a caller whose scope ends leaves before its request's turn")
        .paused(async |setup| {
            let (runtime, log) = setup.running().await?;
            register_hooked(&runtime, &log, SECOND).await?;
            runtime.tell(Add(1), "hooked/x").await?;
            let scope = runtime.scope().open();
            enter(&scope, "a/stuck", Script::hang).await?;
            runtime.tell(Add(1), "a/stuck").await?;
            let queued = begin(runtime.send(Add(1), "a/stuck")).await;
            runtime
                .tell(script().spawn_tell(&Gate::default(), script(), "c/x"), "b/spawning")
                .await?;

            let began = Instant::now();
            let report = runtime.shutdown(MINUTE).await?;
            assert_eq!(began.elapsed(), MINUTE + SECOND);
            let left = report.unfinished.iter().map(|it| (it.id.as_str(), it.queued, it.spawned));
            assert_eq!(Vec::from_iter(left), [("a/stuck", 2, 0), ("b/spawning", 0, 1)]);
            assert_eq!(report.undelivered, 2);
            assert!(!report.is_clean());
            assert!(!assert_fails(queued.await, ErrorKind::Closed, &[]).may_have_run());
            assert_fails(scope.idle().await, ErrorKind::Closed, &[]);
            assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Closed; 3]);
            assert_eq!(log.take(), ["hooked/x closed at 1"]);
            Ok(())
        });
}

#[test]
fn deadline_ends_a_loop_that_never_waits() {
    matrix().on(&[Host::OneThread, Host::Threads], async |setup| {
        let (runtime, _) = setup.running().await?;
        register_game(&runtime).await?;
        runtime.tell(Count(u64::MAX), "ping/x").await?;
        assert!(!runtime.shutdown(10 * MILLISECOND).await?.is_clean());
        Ok(())
    });
}

#[test]
fn only_timers_due_before_the_deadline_are_waited_for() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.tell(script().note("soon"), "a/x").after(5 * SECOND).await?;
        runtime.tell(script().note("late"), "a/x").after(2 * MINUTE).await?;
        runtime.tell(script().note("tick"), "a/x").every(SECOND).await?;
        let began = Instant::now();
        let report = runtime.shutdown(MINUTE).await?;
        assert_eq!((began.elapsed(), report.undelivered), (5 * SECOND, 1));
        assert_eq!(log.take(), ["soon"]);
        Ok(())
    });
}

#[test]
fn report_has_the_uncollected_failures_and_the_slow_close_hook() {
    without(Remote, PER_WORKER).without(Scoped, "a scope keeps its own failures").paused(
        async |setup| {
            let (runtime, log) =
                setup.running_with(|| Runtime::builder().grace_period(SECOND)).await?;
            register_hooked(&runtime, &log, MINUTE).await?;
            runtime.tell(script().fail("no"), "hooked/x").await?;
            let began = Instant::now();
            let failures = runtime.shutdown(Duration::MAX).await?.failures.unwrap();
            assert_eq!(began.elapsed(), SECOND);
            let [failed, late] = failures.failures() else { panic!("{:?}", failures.failures()) };
            assert_eq!(failed.kind(), ErrorKind::HandlerFailed);
            assert_fails::<()>(Err(late.clone()), ErrorKind::Timeout, &["close hooks", "hooked/x"]);
            Ok(())
        },
    );
}

#[test]
fn shutdown_saves_state_to_the_store() {
    without(Store, "it has its own").everywhere(async |setup| {
        let shelf = Shelf::default();
        let (runtime, log) = setup.running_with(|| shelf.builder()).await?;
        register_kept(&runtime, &log).persistent().await?;
        runtime.tell(Add(5), "kept/x").await?;
        assert!(runtime.shutdown(MINUTE).await?.is_clean());
        assert_eq!(shelf.contents(), json!({ "kept/x": 5 }));
        Ok(())
    });
}

#[test]
fn caller_that_waits_for_capacity_is_refused_when_the_shutdown_begins() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let (runtime, _) = setup.running_with(|| Runtime::builder().mailbox_capacity(1)).await?;
        occupy(&runtime, "a/x", script()).await?;
        runtime.tell(Add(1), "a/x").await?;
        let waiting = begin(runtime.tell(Add(1), "a/x")).await;
        let began = Instant::now();
        let refusal = waiting.map(|result| (result, began.elapsed()));
        let ((refused, waited), report) = tokio::join!(refusal, runtime.shutdown(MINUTE));
        assert_fails(refused, ErrorKind::Closed, &[]);
        assert_eq!((waited, report?.undelivered), (Duration::ZERO, 1));
        Ok(())
    });
}

#[test]
fn second_shutdown_waits_for_the_first_and_a_handler_may_not_call_it() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let inside = script()
            .then(|ctx, _| async { ctx.runtime().shutdown(SECOND).await.map(drop) }.boxed());
        assert_fails(runtime.send(inside, "a/x").await, ErrorKind::Deadlock, &["shutdown"]);
        runtime.tell(script().sleep(10 * SECOND).sign(), "a/x").await?;
        let second = runtime.shutdown(SECOND).map(|_| log.take());
        let (first, seen) = tokio::join!(biased; runtime.shutdown(MINUTE), second);
        assert!(first?.is_clean());
        assert_eq!(seen, ["a/x"]);
        Ok(())
    });
}

#[test]
fn no_task_agent_or_message_outlives_the_shutdown() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, log) = setup.running_with(intercepted).await?;
        let witness = Arc::new(());
        let carrying = || {
            let witness = witness.clone();
            script().report(move |_| Arc::strong_count(&witness))
        };
        let in_factory = Arc::downgrade(&witness);
        let factory = move |_: &AgentId| Keeper { _witness: in_factory.upgrade() };
        runtime.register("keeper", factory).releasable().release_after(MINUTE).await?;
        runtime.register("clerk", |_| Clerk::default()).await?;
        let address = runtime.address::<Keeper>("keeper/x")?;
        runtime.activate(address.id()).await?;
        runtime.send(script().panic("boom"), "c/x").await.unwrap_err();
        let scope = runtime.scope().timeout(10 * MINUTE).open();
        enter(&scope, "a/x", |it| it.hang().tell(carrying(), "b/x")).await?;
        scope.tell(carrying(), "a/x").await?;
        scope.send(script().spawn_tell(&Gate::default(), carrying(), "b/x"), "b/x").await?;
        runtime.tell(carrying(), "b/x").after(MINUTE).await?;
        runtime.tell(carrying(), "b/x").every(MINUTE).await?;
        let held = begin(runtime.send(Hold, "clerk/x")).await;

        runtime.shutdown(MILLISECOND).await?;
        let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
        // On threads, tokio counts a task for a moment after its handle has seen it end.
        assert!(setup.host == Host::Threads || tasks() == 0);
        eventually(|| tasks() == 0).await;
        assert_fails(held.await, ErrorKind::Closed, &[]);
        drop(dead_letters(&runtime));
        assert_eq!(Arc::strong_count(&witness), 1);
        assert_eq!(log.take(), NOTHING);
        Ok(())
    });
}

struct Keeper {
    _witness: Option<Arc<()>>,
}

#[agent]
impl Keeper {}
