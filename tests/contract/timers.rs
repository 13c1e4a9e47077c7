//! One-shot and periodic timers.

use std::time::Duration;

use agentbus::prelude::*;
use tokio::time::{Instant, sleep};

use crate::harness::*;

/// Logs the whole seconds from now until it is handled.
fn stopwatch() -> Script {
    let began = Instant::now();
    script().report(move |_| began.elapsed().as_secs())
}

#[test]
fn timers_fire_when_due_and_keep_the_runtime_from_being_idle() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        subscribe(&runtime, "news", &["b"]).await?;
        runtime.tell(stopwatch(), "a/x").after(3 * SECOND).await?;
        runtime.publish(stopwatch(), "news/x").after(2 * SECOND).await?;
        runtime.tell(stopwatch(), "a/x").after(Duration::ZERO).await?;
        assert_eq!(runtime.inspect().timers, 3);
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["0", "2", "3"]);
        assert_eq!(runtime.inspect().timers, 0);
        Ok(())
    });
}

#[test]
fn agent_can_remind_itself_even_after_its_release() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        register_kept(&runtime, &log).await?;
        let reminder = script().report(|ctx| ctx.sender().unwrap().clone());
        runtime.send(script().tell_after(MINUTE, reminder, "kept/x"), "kept/x").await?;
        assert!(runtime.release("kept/x").await?);
        runtime.idle().await?;
        assert_eq!(log.take(), ["kept/x"]);
        Ok(())
    });
}

#[test]
fn cancelled_timer_sends_nothing_and_is_no_failure() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let scope = runtime.scope().open();
        for delay in [SECOND, Duration::MAX] {
            scope.cancel_timer(scope.tell(stopwatch(), "a/x").after(delay).await?).await?;
            scope.cancel_timer(scope.tell(stopwatch(), "a/x").every(delay).await?).await?;
        }
        assert!(!outlasts(MILLISECOND, scope.idle()).await);
        sleep(MINUTE).await;
        assert_eq!(log.take(), NOTHING);
        assert_eq!(dead_letter_kinds(&runtime), []);
        Ok(())
    });
}

#[test]
fn delayed_publish_goes_to_the_subscribers_of_its_time_past_the_interventions() {
    paused(async |setup| {
        let (runtime, _) = setup.running_with(|| dropping(Add(100))).await?;
        runtime.publish(Add(1), "news/x").after(SECOND).await?;
        runtime.publish(Add(100), "news/x").after(SECOND).await?;
        subscribe(&runtime, "news", &["a"]).await?;
        runtime.idle().await?;
        assert_eq!(runtime.send(Add(0), "a/x").await?, 1);
        Ok(())
    });
}

#[test]
fn bad_timer_is_refused_when_it_is_set() {
    without(Transport, "another worker may have the type").paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let unknown = runtime.tell(Add(1), "nobody/x").after(SECOND).await;
        assert_fails(unknown, ErrorKind::UnknownType, &["nobody"]);
        let restless = runtime.tell(Add(1), "a/x").every(Duration::ZERO).await;
        assert_fails(restless, ErrorKind::InvalidOption, &["zero"]);
        Ok(())
    });
}

#[test]
fn timer_that_comes_due_while_stopped_waits_for_the_start() {
    paused(async |setup| {
        let (runtime, log) = setup.stopped().await?;
        runtime.tell(stopwatch(), "a/x").after(SECOND).await?;
        runtime.tell(stopwatch(), "b/x").every(25 * SECOND).await?;
        sleep(MINUTE).await;
        runtime.start().await?;
        sleep(20 * SECOND).await;
        assert_eq!(log.take(), ["60", "75"]);
        Ok(())
    });
}

#[test]
fn periodic_timer_ticks_until_cancelled_and_keeps_nothing_from_being_idle() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let scope = runtime.scope().open();
        let timer = scope.tell(stopwatch(), "a/x").every(2 * SECOND).await?;
        scope.idle().await?;
        runtime.idle().await?;
        assert_eq!(log.take(), NOTHING);
        sleep(7 * SECOND).await;
        runtime.cancel_timer(timer).await?;
        sleep(MINUTE).await;
        assert_eq!(log.take(), ["2", "4", "6"]);
        Ok(())
    });
}

#[test]
fn ticks_do_not_pile_up_behind_a_slow_handler() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.tell(stopwatch().sleep(5 * SECOND), "a/x").every(2 * SECOND).await?;
        sleep(15 * SECOND).await;
        assert_eq!(log.take(), ["2", "8", "14"]);
        Ok(())
    });
}

#[test]
fn work_that_a_tick_starts_does_not_hold_back_the_next_tick() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let tick = stopwatch().tell(script().hang(), "b/x");
        let tick = tick.spawn_tell(&Gate::default(), script(), "b/x");
        runtime.tell(tick, "a/x").every(2 * SECOND).await?;
        sleep(7 * SECOND).await;
        assert_eq!(log.take(), ["2", "4", "6"]);
        Ok(())
    });
}

#[test]
fn periodic_timer_ends_with_its_scope() {
    without(Scoped, "it counts scopes").paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let scope = runtime.scope().open();
        scope.tell(stopwatch(), "a/x").every(2 * SECOND).await?;
        sleep(3 * SECOND).await;
        scope.detach();
        sleep(MINUTE).await;
        assert_eq!(log.take(), ["2"]);
        assert_eq!(runtime.inspect().scopes, 0);
        Ok(())
    });
}

#[test]
fn each_tick_counts_once_towards_the_message_limit() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let scope = runtime.scope().message_limit(3).open();
        scope.tell(stopwatch(), "a/x").every(SECOND).await?;
        sleep(MINUTE).await;
        assert_fails(scope.idle().await, ErrorKind::LimitExceeded, &["a/x"]);
        assert_eq!(log.take(), ["1", "2", "3"]);
        Ok(())
    });
}
