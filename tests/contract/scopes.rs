//! What a scope covers, and what it gives back.

use agentbus::FailurePolicy;
use agentbus::prelude::*;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::harness::*;

#[derive(Debug, Message, Serialize, Deserialize)]
#[message(wire = "User")]
struct User(String);

fn report_user() -> Script {
    script().report(|ctx| ctx.value::<User>().map_or("nobody", |user| &user.0).to_owned())
}

#[test]
fn idle_waits_for_sends_publishes_timers_and_spawned_work() {
    paused(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, log) = setup.running_with(builder).await?;
            subscribe(&runtime, "news", &["b", "c"]).await?;
            let gate = Gate::default();
            let timed = script().tell_after(MINUTE, script().sleep(SECOND).sign(), "a/last");
            let spawning = script().spawn_tell(&gate, timed, "a/timed");
            let publishing = script().publish(spawning, "news/x");
            let scope = runtime.scope().open();
            scope.tell(script().send(publishing, "a/second"), "a/first").await?;

            assert!(outlasts(10 * MINUTE, scope.idle()).await);
            let opened = Instant::now();
            gate.open();
            scope.idle().await?;
            assert_eq!(opened.elapsed(), MINUTE + 2 * SECOND);
            assert_eq!(log.take(), ["a/last", "a/last"]);
        }
        Ok(())
    });
}

#[test]
fn idle_ignores_other_work_on_the_same_agent() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let (slow, quick) = (runtime.scope().open(), runtime.scope().open());
        slow.tell(script().hang().shared(), "a/shared").await?;
        runtime.tell(script().hang().shared(), "a/shared").await?;
        quick.tell(script().note("quick").shared(), "a/shared").await?;
        quick.idle().await?;
        assert_eq!(log.take(), ["quick"]);
        assert!(slow.idle().now_or_never().is_none());
        Ok(())
    });
}

#[test]
fn idle_waits_for_a_request_whose_caller_gave_up() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let scope = runtime.scope().open();
        let sent = scope.send(script().sleep(MINUTE).note("done"), "a/x").timeout(SECOND).await;
        assert_fails(sent, ErrorKind::Timeout, &["a/x"]);
        scope.idle().await?;
        assert_eq!(log.take(), ["done"]);
        Ok(())
    });
}

#[test]
fn idle_on_a_runtime_that_never_starts_fails_naming_start() {
    paused(async |setup| {
        let (runtime, _) = setup.stopped().await?;
        let scope = runtime.scope().open();
        scope.idle().await?;
        scope.tell(Add(1), "a/x").await?;
        assert_fails(scope.idle().await, ErrorKind::NotStarted, &["`start`"]);
        runtime.start().await?;
        scope.idle().await
    });
}

#[test]
fn handler_cannot_wait_for_its_own_scope() {
    without(Remote, ENCODED).everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().open();
        let own = scope.clone();
        let waiting = script().then(|_, _| async move { own.idle().await }.boxed());
        assert_fails(scope.send(waiting, "a/x").await, ErrorKind::Deadlock, &["own scope"]);
        Ok(())
    });
}

#[test]
fn failures_come_back_once_and_only_from_their_own_scope() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let (bad, good) = (runtime.scope().open(), runtime.scope().open());
        bad.tell(script().fail("first"), "a/x").await?;
        good.tell(script().note("good"), "a/x").await?;
        bad.tell(script().tell(script().fail("second"), "b/x"), "a/x").await?;

        let error = assert_fails(bad.idle().await, ErrorKind::HandlerFailed, &["a/x", "first"]);
        assert_eq!(error.failure_count(), 2);
        assert_eq!(error.failures()[1].agent(), Some(&id("b/x")));
        good.idle().await?;
        bad.tell(script().note("again"), "a/x").await?;
        bad.idle().await?;
        assert_eq!(log.take(), ["good", "again"]);
        drop((bad, good));
        runtime.stop_when_idle().await
    });
}

#[test]
fn failed_request_goes_to_its_caller_and_not_to_the_scope() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().open();
        assert_fails(scope.send(script().fail("no"), "a/x").await, ErrorKind::HandlerFailed, &[]);
        scope.idle().await
    });
}

#[test]
fn failures_that_nobody_asked_the_scope_for_go_to_the_runtime() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let scope = runtime.scope().open();
        scope.tell(script().fail("unseen"), "a/x").await?;
        runtime.idle().await?;
        drop(scope);
        assert_fails(runtime.idle().await, ErrorKind::HandlerFailed, &["unseen"]);
        Ok(())
    });
}

#[test]
fn ignored_failure_leaves_the_scope_clean() {
    everywhere(async |setup| {
        let ignoring = || Runtime::builder().on_failure(FailurePolicy::Ignore);
        let (runtime, _) = setup.running_with(ignoring).await?;
        let scope = runtime.scope().open();
        scope.tell(script().fail("no"), "a/x").await?;
        scope.idle().await?;
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::HandlerFailed]);
        Ok(())
    });
}

#[test]
fn stop_at_first_ends_the_scope_and_not_the_runtime() {
    everywhere(async |setup| {
        let strict = || Runtime::builder().on_failure(FailurePolicy::StopAtFirst);
        let (runtime, log) = setup.running_with(strict).await?;
        let gate = occupy(&runtime, "a/x", script()).await?;
        let scope = runtime.scope().open();
        scope.tell(script().fail("no"), "a/x").await?;
        scope.tell(script().note("same scope"), "a/x").await?;
        runtime.tell(script().note("other"), "a/x").await?;
        gate.open();
        assert_fails(scope.idle().await, ErrorKind::HandlerFailed, &["no"]);
        drop(scope);
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["other"]);
        Ok(())
    });
}

#[test]
fn values_follow_every_kind_of_hop() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        subscribe(&runtime, "news", &["c"]).await?;
        let gate = Gate::default();
        gate.open();
        let hops = report_user()
            .send(report_user(), "b/x")
            .tell(report_user(), "b/x")
            .publish(report_user(), "news/x")
            .tell_after(SECOND, report_user(), "b/x")
            .spawn_tell(&gate, report_user(), "b/x")
            .then(|ctx, _| async { ctx.runtime().tell(report_user(), "b/x").await }.boxed());
        let scope = runtime
            .scope()
            .value(User("replaced".into()))
            .local_value(7_u8)
            .value(User("ada".into()))
            .open();
        scope.tell(hops, "a/x").await?;
        scope.idle().await?;
        assert_eq!(log.take(), ["ada"; 7]);
        Ok(())
    });
}

#[test]
fn shared_agent_sees_each_messages_own_scope() {
    without(Yielding, "each scope waits for it in a queue of its own").everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        subscribe(&runtime, "news", &["b"]).await?;
        let [ada, bob] = ["ada", "bob"].map(|name| runtime.scope().value(User(name.into())).open());
        let relay = script().publish(report_user(), "news/x");
        ada.tell(relay.clone(), "a/x").await?;
        runtime.tell(relay.clone(), "a/x").await?;
        bob.tell(relay.clone(), "a/x").await?;
        runtime.tell(relay, "a/x").await?;
        runtime.idle().await?;
        assert_eq!(log.take(), ["ada", "nobody", "bob", "nobody"]);
        Ok(())
    });
}

#[test]
fn unscoped_message_is_not_awaited_counted_or_cancelled() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let gate = occupy(&runtime, "b/audit", script()).await?;
        let scope = runtime.scope().value(User("ada".into())).message_limit(1).open();
        let audit = script()
            .then(|ctx, _| ctx.tell(report_user(), "b/audit").unscoped().into_future().boxed());
        scope.tell(audit, "a/x").await?;
        scope.idle().await?;
        scope.cancel();
        gate.open();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["nobody"]);
        Ok(())
    });
}
