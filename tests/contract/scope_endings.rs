//! Cancelling, dropping, detaching, deadlines and message limits.

use agentbus::prelude::*;
use futures_util::FutureExt;
use tokio::time::Instant;

use crate::harness::*;

#[test]
fn cancel_reaches_a_nested_handler_with_no_token_passed() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let (scope, [entered, finish]) = (runtime.scope().open(), gates());
        let inner = script().open(&entered).await_cancel().wait(&finish);
        let call = begin(scope.send(script().send(inner, "b/x").note("went on"), "a/x")).await;
        entered.wait().await;
        scope.cancel();
        assert_fails(call.await, ErrorKind::Cancelled, &[]);
        assert_fails(scope.idle().await, ErrorKind::Cancelled, &[]);
        // The outer handler is free while the inner one has yet to reply.
        runtime.send(Add(1), "a/x").await?;
        finish.open();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["Cancelled"]);
        Ok(())
    });
}

#[test]
fn cancel_fires_the_token_that_a_handler_hands_to_other_libraries() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let scope = runtime.scope().open();
        enter(&scope, "a/x", |it| {
            it.then(|ctx, _| ctx.cancellation_token().cancelled_owned().map(Ok).boxed())
                .report(Context::is_cancelled)
        })
        .await?;
        scope.cancel();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["true"]);
        Ok(())
    });
}

#[test]
fn cancel_turns_queued_messages_into_dead_letters_and_spares_the_rest() {
    matrix().remote_if_paused().everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, _) = setup.running_with(builder).await?;
            let gate = occupy(&runtime, "a/x", script()).await?;
            let (doomed, other) = (runtime.scope().open(), runtime.scope().open());
            doomed.tell(Add(1), "a/x").await?;
            other.tell(Add(10), "a/x").await?;
            doomed.tell(Add(1), "a/x").await?;
            runtime.tell(Add(100), "a/x").await?;
            doomed.cancel();
            runtime.spread().await;
            gate.open();
            runtime.idle().await?;
            assert_eq!(runtime.send(Add(0), "a/x").await?, 110);
            assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Cancelled; 2]);
        }
        Ok(())
    });
}

#[test]
fn cancelled_scope_refuses_new_work_from_outside_and_from_handlers() {
    matrix().remote_if_paused().everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let (scope, gate) = (runtime.scope().open(), Gate::default());
        enter(&scope, "a/x", |it| {
            it.wait(&gate).then(|ctx, log| {
                Box::pin(async {
                    let results = [
                        ctx.send(script(), "b/x").await,
                        ctx.tell(script(), "b/x").await,
                        ctx.publish(script(), "news/x").await,
                        ctx.tell(script(), "b/x").after(SECOND).await.map(drop),
                        ctx.spawn(async |_| Ok(())),
                        ctx.emit(Tick(1)).await,
                    ];
                    for result in results {
                        log.push(format!("{:?}", result.map_err(|error| error.kind())));
                    }
                    Ok(())
                })
            })
        })
        .await?;
        scope.cancel();
        let refused = assert_fails(scope.send(Add(1), "b/x").await, ErrorKind::Cancelled, &[]);
        assert!(!refused.may_have_run());
        runtime.spread().await;
        gate.open();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["Err(Cancelled)"; 6]);
        Ok(())
    });
}

#[test]
fn cancel_drops_timers_and_spawned_work_at_once() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let scope = runtime.scope().open();
        let late = script().note("late");
        let work = script().tell_after(MINUTE, late.clone(), "b/x");
        scope.send(work.spawn_tell(&Gate::default(), late.clone(), "b/x"), "a/x").await?;
        scope.tell(late, "b/x").every(SECOND).await?;
        scope.cancel();
        assert!(!outlasts(SECOND / 10, runtime.idle()).await);
        tokio::time::sleep(2 * MINUTE).await;
        assert_eq!(log.take(), NOTHING);
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Cancelled; 2]);
        Ok(())
    });
}

#[test]
fn idle_reports_a_cancel_without_waiting_for_a_deaf_handler() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().open();
        scope.tell(script().fail("earlier"), "a/x").await?;
        enter(&scope, "a/x", Script::hang).await?;
        let idle = begin(scope.idle()).await;
        scope.cancel();
        let error = assert_fails(idle.await, ErrorKind::Cancelled, &[]);
        assert!(error.failures()[0].to_string().contains("earlier"));
        Ok(())
    });
}

#[test]
fn only_dropping_the_last_handle_cancels() {
    without(Scoped, "it counts scopes").paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let scope = runtime.scope().open();
        enter(&scope, "a/x", Script::await_cancel).await?;
        let last = scope.clone();
        drop(scope);
        assert!(outlasts(MINUTE, runtime.idle()).await);
        drop(last);
        runtime.idle().await?;
        assert_eq!(log.take(), ["Cancelled"]);
        assert_eq!(runtime.inspect().scopes, 0);
        Ok(())
    });
}

#[test]
fn detached_scope_runs_to_its_end_and_fails_to_the_runtime() {
    without(Scoped, "it counts scopes").everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let (scope, gate) = (runtime.scope().open(), Gate::default());
        scope.tell(script().wait(&gate).tell(script().fail("later"), "b/x"), "a/x").await?;
        scope.detach();
        gate.open();
        assert_fails(runtime.idle().await, ErrorKind::HandlerFailed, &["b/x", "later"]);
        assert_eq!(runtime.inspect().scopes, 0);
        Ok(())
    });
}

#[test]
fn periodic_timer_does_not_hold_back_a_detached_scopes_failure() {
    matrix().without_servers().everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        for _ in 0..200 {
            let scope = runtime.scope().open();
            scope.tell(Add(1), "b/x").every(MINUTE).await?;
            scope.tell(script().fail("no"), "a/x").await?;
            scope.detach();
            assert_fails(runtime.idle().await, ErrorKind::HandlerFailed, &["no"]);
        }
        Ok(())
    });
}

#[test]
fn detached_scopes_timeout_is_reported_by_the_runtime() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().timeout(SECOND).open();
        scope.tell(script().await_cancel(), "a/x").await?;
        scope.detach();
        assert_fails(runtime.idle().await, ErrorKind::Timeout, &["scope", "1s"]);
        Ok(())
    });
}

#[test]
fn timeout_ends_the_scope_on_time() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let (scope, opened) = (runtime.scope().timeout(MINUTE).open(), Instant::now());
        tokio::time::sleep(SECOND).await;
        let sent = scope.send(script().await_cancel(), "a/x").await;
        assert_eq!(opened.elapsed(), MINUTE);
        assert_fails(sent, ErrorKind::Timeout, &["a/x", "60s"]);
        assert_fails(scope.idle().await, ErrorKind::Timeout, &["60s"]);
        drop(scope);
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["Timeout"]);
        Ok(())
    });
}

#[test]
fn unexpired_timeout_keeps_nothing_from_being_idle() {
    without(Scoped, "it counts scopes").paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        for timeout in [MINUTE, std::time::Duration::MAX] {
            let scope = runtime.scope().timeout(timeout).open();
            scope.tell(Add(1), "a/x").await?;
            assert!(!outlasts(MILLISECOND, scope.idle()).await);
            assert!(!outlasts(MILLISECOND, runtime.idle()).await);
        }
        assert_eq!(runtime.inspect().scopes, 0);
        Ok(())
    });
}

#[test]
fn timeout_stops_a_loop_that_never_waits() {
    matrix().on(&[Host::OneThread], async |setup| {
        let (runtime, _) = setup.running().await?;
        register_game(&runtime).await?;
        let scope = runtime.scope().timeout(20 * MILLISECOND).open();
        let played = scope.tell(Count(u64::MAX), "ping/x").await.and(scope.idle().await);
        assert_fails(played, ErrorKind::Timeout, &[]);
        runtime.stop_when_idle().await
    });
}

#[test]
fn publish_loop_stops_at_the_limit_naming_its_agents_and_topic() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        register_game(&runtime).await?;
        let (endless, finite) = (runtime.scope().message_limit(500).open(), runtime.scope().open());
        endless.tell(Count(u64::MAX), "ping/x").await?;
        finite.tell(Count(1_000), "ping/x").await?;
        let mentions = ["500", "ping/x", "pong/x", "game/x"];
        assert_fails(endless.idle().await, ErrorKind::LimitExceeded, &mentions);
        finite.idle().await?;
        drop(endless);
        runtime.stop_when_idle().await
    });
}

#[test]
fn limit_allows_exactly_that_many_messages() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        register_game(&runtime).await?;
        for (limit, fits) in [(10, true), (9, false)] {
            let scope = runtime.scope().message_limit(limit).open();
            scope.tell(Count(9), "ping/x").await?;
            assert_eq!(scope.idle().await.is_ok(), fits, "with a limit of {limit}");
        }
        let closed = runtime.scope().message_limit(0).open();
        assert_fails(closed.send(Add(1), "a/x").await, ErrorKind::LimitExceeded, &["a/x"]);
        Ok(())
    });
}

#[test]
fn publish_counts_once_however_many_subscribe() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        subscribe(&runtime, "news", &["a", "b", "c"]).await?;
        let scope = runtime.scope().message_limit(1).open();
        scope.publish(script().sign(), "news/x").await?;
        scope.idle().await?;
        assert_eq!(log.take_sorted(), ["a/x", "b/x", "c/x"]);
        Ok(())
    });
}

#[test]
fn refused_messages_count_so_the_limit_ends_a_loop_of_retries() {
    without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| Runtime::builder().mailbox_capacity(1)).await?;
        occupy(&runtime, "a/x", script()).await?;
        let scope = runtime.scope().message_limit(3).open();
        scope.tell(Add(1), "a/x").await?;
        for kind in [ErrorKind::Overloaded, ErrorKind::Overloaded, ErrorKind::LimitExceeded] {
            assert_fails(scope.try_tell(Add(1), "a/x").await, kind, &["a/x"]);
        }
        Ok(())
    });
}
