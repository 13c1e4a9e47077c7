//! Handlers that fail or panic, and the policies for failures that have no caller.

use agentbus::prelude::*;
use agentbus::{FailurePolicy, RuntimeBuilder};

use crate::harness::*;

fn policy(policy: FailurePolicy) -> RuntimeBuilder {
    Runtime::builder().on_failure(policy)
}

#[test]
fn error_goes_to_the_caller_alone_and_keeps_the_instance() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| policy(FailurePolicy::StopAtFirst)).await?;
        runtime.send(Add(5), "a/1").await?;
        let result = runtime.send(script().fail("no luck"), "a/1").await;
        assert_fails(result, ErrorKind::HandlerFailed, &["a/1", "Script", "no luck"]);
        assert_eq!(runtime.send(Add(1), "a/1").await?, 6);
        assert_eq!(dead_letter_kinds(&runtime), []);
        runtime.stop_when_idle().await
    });
}

#[test]
fn panic_rebuilds_the_agent_keeps_its_mailbox_and_is_not_retried() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.send(Add(100), "a/1").await?;
        runtime.send(Add(100), "a/2").await?;
        let gate = occupy(&runtime, "a/1", script()).await?;
        let crashing = begin(runtime.send(script().note("tried").panic("boom"), "a/1")).await;
        runtime.tell(Add(1), "a/1").await?;
        gate.open();
        assert!(assert_fails(crashing.await, ErrorKind::Panicked, &["a/1", "boom"]).may_have_run());
        assert_eq!(runtime.send(Add(1), "a/1").await?, 2);
        assert_eq!(runtime.send(Add(1), "a/2").await?, 101);
        assert_eq!(log.take(), ["tried"]);
        runtime.stop_when_idle().await
    });
}

#[test]
fn ready_made_instance_stops_after_a_panic() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register_instance("made/1", Puppet::new(&log)).await?;
        assert_fails(
            runtime.send(script().panic("boom"), "made/1").await,
            ErrorKind::Panicked,
            &[],
        );
        runtime.tell(Add(1), "made/1").await?;
        let result = runtime.send(Add(1), "made/1").await;
        assert_fails(result, ErrorKind::AgentStopped, &["made/1", "no factory", "boom"]);
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::AgentStopped]);
        Ok(())
    });
}

#[test]
fn by_default_others_go_on_and_the_failure_comes_back_once() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.tell(script().fail("first"), "a/1").await?;
        runtime.publish(script().panic("second"), "a:/1").await?;
        runtime.tell(script().sign(), "a/1").await?;
        let result = runtime.stop_when_idle().await;
        let error = assert_fails(result, ErrorKind::HandlerFailed, &["first", "2 failures"]);
        let kinds = Vec::from_iter(error.failures().iter().map(Error::kind));
        assert_eq!(kinds, [ErrorKind::HandlerFailed, ErrorKind::Panicked]);
        assert_eq!(log.take(), ["a/1"]);

        runtime.start().await?;
        runtime.stop_when_idle().await
    });
}

#[test]
fn only_the_first_few_failures_are_kept_and_all_are_counted() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        for key in 0..100 {
            runtime.tell(script().fail("bad"), ("a", key.to_string())).await?;
        }
        let error =
            assert_fails(runtime.stop_when_idle().await, ErrorKind::HandlerFailed, &["100"]);
        assert_eq!((error.failures().len(), error.failure_count()), (16, 100));
        Ok(())
    });
}

#[test]
fn idle_stop_and_close_also_return_failures() {
    without(Scoped, "a scope keeps its own failures").everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let fail = async |text| {
            runtime.tell(script().fail(text), "a/1").await?;
            runtime.send(script(), "a/1").await
        };
        fail("for idle").await?;
        assert_fails(runtime.idle().await, ErrorKind::HandlerFailed, &["for idle"]);
        fail("for stop").await?;
        assert_fails(runtime.stop().await, ErrorKind::HandlerFailed, &["for stop"]);
        runtime.start().await?;
        fail("for close").await?;
        assert_fails(runtime.close().await, ErrorKind::HandlerFailed, &["for close"]);
        Ok(())
    });
}

#[test]
fn ignored_failure_is_still_a_dead_letter() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| policy(FailurePolicy::Ignore)).await?;
        runtime.tell(script().fail("bad"), "a/1").await?;
        runtime.publish(script().panic("worse"), "a:/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::HandlerFailed, ErrorKind::Panicked]);
        Ok(())
    });
}

#[test]
fn stop_at_first_keeps_later_messages_for_the_next_start() {
    without(Scoped, "a scope keeps its own failures").everywhere(async |setup| {
        let (runtime, log) = setup.stopped_with(|| policy(FailurePolicy::StopAtFirst)).await?;
        runtime.tell(script().note("before"), "a/1").await?;
        runtime.tell(script().fail("bad"), "a/1").await?;
        runtime.tell(script().note("after"), "a/1").await?;
        runtime.start().await?;
        assert_fails(runtime.stop_when_idle().await, ErrorKind::HandlerFailed, &["bad"]);
        assert_eq!(log.take(), ["before"]);

        runtime.start().await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["after"]);
        Ok(())
    });
}

#[test]
fn stop_at_first_ends_a_wait_for_a_condition() {
    without(Remote, PER_WORKER).without(Scoped, "a scope keeps its own failures").everywhere(
        async |setup| {
            let (runtime, _) = setup.running_with(|| policy(FailurePolicy::StopAtFirst)).await?;
            runtime.tell(script().fail("bad"), "a/1").await?;
            let result = runtime.stop_when(std::future::pending::<()>()).await;
            assert_fails(result, ErrorKind::HandlerFailed, &["bad"]);
            Ok(())
        },
    );
}

#[test]
fn stop_at_first_still_brings_the_failed_publish_to_every_subscriber() {
    without(Scoped, "a scope keeps its own failures").everywhere(async |setup| {
        let (runtime, log) = setup.running_with(|| policy(FailurePolicy::StopAtFirst)).await?;
        subscribe(&runtime, "news", &["a", "b", "c"]).await?;
        runtime.publish(script().sign().fail("bad"), "news/1").await?;
        assert_fails(runtime.stop_when_idle().await, ErrorKind::HandlerFailed, &["bad"]);
        assert_eq!(log.take_sorted(), ["a/1", "b/1", "c/1"]);
        Ok(())
    });
}

#[test]
fn panicking_clone_costs_only_that_subscribers_copy() {
    #[derive(Message)]
    struct Unique;

    impl Clone for Unique {
        fn clone(&self) -> Self {
            panic_quietly("one of a kind")
        }
    }

    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        for name in ["x", "y"] {
            let log = log.clone();
            let sign = async move |_: Unique, ctx: &Context| log.push(ctx.id());
            runtime.register_closure(name, sign).default_subscription().await?;
        }
        runtime.publish(Unique, DefaultTopic).await?;
        let error = assert_fails(runtime.stop_when_idle().await, ErrorKind::Panicked, &["a kind"]);
        assert_eq!((error.failure_count(), log.take().len()), (1, 1));
        Ok(())
    });
}
