//! Cancellation tokens, callers' timeouts and handler timeouts.

use std::time::Duration;

use agentbus::prelude::*;
use futures_util::FutureExt;
use tokio::time::Instant;

use crate::harness::*;

fn cancelled_token() -> CancellationToken {
    let token = CancellationToken::new();
    token.cancel();
    token
}

/// Logs the agent's id and whether its message is cancelled.
fn status() -> Script {
    script().report(|ctx| format!("{} {}", ctx.id(), ctx.is_cancelled()))
}

#[test]
fn cancelling_releases_the_caller_and_leaves_the_handler_running() {
    matrix().remote_if_paused().everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let ([entered, gate], token) = (gates(), CancellationToken::new());
        let work = script().open(&entered).wait(&gate);
        let work = work.report(|ctx| ctx.cancellation_token().is_cancelled());
        let sent = begin(runtime.send(work, "a/1").cancellation_token(token.clone())).await;
        entered.wait().await;
        token.cancel();
        assert!(assert_fails(sent.await, ErrorKind::Cancelled, &["a/1"]).may_have_run());
        runtime.spread().await;
        gate.open();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["true"]);
        Ok(())
    });
}

#[test]
fn cancelled_token_never_prevents_delivery() {
    everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, log) = setup.running_with(builder).await?;
            runtime.send(Add(1), "a/1").await?;
            let sent = runtime.send(status(), "a/1").cancellation_token(cancelled_token()).await;
            assert_fails(sent, ErrorKind::Cancelled, &[]);
            runtime.tell(status(), "a/1").cancellation_token(cancelled_token()).await?;
            runtime.publish(status(), "a:/1").cancellation_token(cancelled_token()).await?;
            runtime.send(status(), "a/1").await?;
            assert_eq!(log.take(), ["a/1 true", "a/1 true", "a/1 true", "a/1 false"]);
        }
        Ok(())
    });
}

#[test]
fn whatever_a_handler_sends_inherits_its_token() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let onward = script()
            .tell(status().tell(status(), "c/told"), "b/told")
            .publish(status(), "b:/published")
            .then(|ctx, _| async { ctx.runtime().tell(status(), "b/handle").await }.boxed())
            .send(status(), "b/sent");
        runtime.tell(onward, "a/1").cancellation_token(cancelled_token()).await?;
        assert_fails(runtime.stop_when_idle().await, ErrorKind::Cancelled, &["b/sent"]);
        let reached = ["b/handle", "b/published", "b/sent", "b/told", "c/told"];
        assert_eq!(log.take_sorted(), reached.map(|id| format!("{id} true")));
        Ok(())
    });
}

#[test]
fn handler_can_give_a_message_another_token() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let detach = script().then(|ctx, _| {
            ctx.send(status(), "b/1")
                .cancellation_token(CancellationToken::new())
                .into_future()
                .boxed()
        });
        runtime.tell(detach, "a/1").cancellation_token(cancelled_token()).await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["b/1 false"]);
        Ok(())
    });
}

#[test]
fn cancelling_unwinds_a_chain_of_requests() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let ([entered], token) = (gates(), CancellationToken::new());
        let leaf = script().open(&entered).then(|ctx, log| {
            async {
                let work = ctx.cancellable(std::future::pending::<()>()).await;
                log.push(format!(
                    "{:?} {:?}",
                    work.unwrap_err().kind(),
                    ctx.cancelled().await.kind()
                ));
                Ok(())
            }
            .boxed()
        });
        let chain = script().send(script().send(leaf, "c/1").note("b went on"), "b/1");
        runtime.tell(chain.note("a went on"), "a/1").cancellation_token(token.clone()).await?;
        entered.wait().await;
        token.cancel();
        assert_fails(runtime.stop_when_idle().await, ErrorKind::Cancelled, &[]);
        assert_eq!(log.take(), ["Cancelled Cancelled"]);
        Ok(())
    });
}

#[test]
fn waits_for_start_and_for_capacity_observe_the_token() {
    paused(async |setup| {
        let tight = || Runtime::builder().mailbox_capacity(1).overload_limit(1);
        let (runtime, _) = setup.stopped_with(tight).await?;
        let token = CancellationToken::new();
        let queued = begin(runtime.send(Add(1), "a/1").cancellation_token(token.clone())).await;
        let outside = begin(runtime.send(Add(10), "a/1").cancellation_token(token.clone())).await;
        token.cancel();
        assert!(assert_fails(queued.await, ErrorKind::Cancelled, &[]).may_have_run());
        assert!(!assert_fails(outside.await, ErrorKind::Cancelled, &[]).may_have_run());
        runtime.start().await?;
        assert_eq!(runtime.send(Add(0), "a/1").await?, 1);
        Ok(())
    });
}

#[test]
fn dropping_a_queued_send_discards_only_the_reply() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let gate = occupy(&runtime, "a/1", script()).await?;
        drop(begin(runtime.send(Add(1), "a/1")).await);
        gate.open();
        assert_eq!(runtime.send(Add(1), "a/1").await?, 2);
        assert_eq!(dead_letter_kinds(&runtime), []);
        Ok(())
    });
}

#[test]
fn timeout_releases_the_caller_without_cancelling_the_handler() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let slow = script().sleep(MINUTE).report(Context::is_cancelled);
        let began = Instant::now();
        let result = runtime.send(slow, "a/1").timeout(SECOND).await;
        assert!(assert_fails(result, ErrorKind::Timeout, &["a/1", "1s"]).may_have_run());
        assert_eq!(began.elapsed(), SECOND);
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["false"]);
        Ok(())
    });
}

#[test]
fn send_has_no_timeout_unless_given_one() {
    without(Remote, DEADLINE).paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let slow = || script().sleep(60 * MINUTE).sign();
        runtime.send(slow(), "a/1").await?;
        runtime.send(slow(), "a/1").timeout(Duration::MAX).await?;
        assert_eq!(log.take(), ["a/1"; 2]);
        Ok(())
    });
}

#[test]
fn handler_timeout_drops_the_handler_and_counts_as_a_crash() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register("timed", Puppet::factory(&log)).handler_timeout(10 * SECOND).await?;
        runtime.send(Add(5), "timed/1").await?;
        for _ in 0..3 {
            runtime.send(script().sleep(9 * SECOND).note("in time"), "timed/1").await?;
        }
        let began = Instant::now();
        let stuck = begin(runtime.send(script().sleep(MINUTE).note("late"), "timed/1")).await;
        let behind = begin(runtime.send(Add(1), "timed/1")).await;
        assert!(assert_fails(stuck.await, ErrorKind::Timeout, &["timed/1", "10s"]).may_have_run());
        assert_eq!(began.elapsed(), 10 * SECOND);
        assert_eq!(behind.await?, 1, "a new instance has the mailbox");
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["in time"; 3]);
        Ok(())
    });
}
