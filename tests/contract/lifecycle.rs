//! Starting, stopping, idling and stepping.

use agentbus::prelude::*;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use crate::harness::*;

#[test]
fn messages_queue_until_start() {
    paused(async |setup| {
        let (runtime, log) = setup.stopped().await?;
        runtime.tell(script().note("told"), "a/1").await?;
        runtime.publish(script().note("published"), "a:/1").await?;
        sleep(MINUTE).await;
        let sent = begin(runtime.send(script().note("sent"), "a/1")).await;
        assert_eq!(log.take(), NOTHING);
        runtime.start().await?;
        sent.await?;
        assert_eq!(log.take(), ["told", "published", "sent"]);
        Ok(())
    });
}

#[test]
fn calls_out_of_turn_say_what_is_wrong() {
    everywhere(async |setup| {
        let (runtime, _) = setup.stopped().await?;
        for (result, call) in [
            (runtime.stop().await, "`stop`"),
            (runtime.stop_when_idle().await, "`stop_when_idle`"),
            (runtime.stop_when(async {}).await, "`stop_when`"),
            (runtime.idle().await, "`idle`"),
        ] {
            assert_fails(result, ErrorKind::NotStarted, &[call, "`start`"]);
        }
        runtime.start().await?;
        assert_fails(runtime.start().await, ErrorKind::AlreadyStarted, &["already"]);
        assert_fails(runtime.step().await, ErrorKind::AlreadyStarted, &["`step`"]);
        runtime.stop_when_idle().await
    });
}

#[test]
fn start_outside_tokio_is_an_error() {
    let result = Runtime::single_threaded().start().now_or_never().unwrap();
    assert_fails(result, ErrorKind::NotStarted, &["tokio"]);
}

#[test]
fn restart_keeps_agents_and_subscriptions() {
    without(Remote, ENCODED).everywhere(async |setup| {
        let (runtime, _) = setup.stopped().await?;
        subscribe(&runtime, "news", &["a"]).await?;
        for round in 1..=50 {
            runtime.publish(Add(1), "news/1").await?;
            runtime.start().await?;
            runtime.stop_when_idle().await?;
            assert_eq!(runtime.with_agent("a/1", |it: &mut Puppet| it.total).await?, round);
        }
        Ok(())
    });
}

#[test]
fn stop_when_idle_waits_for_a_whole_slow_cascade() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let last = script().sleep(MINUTE).note("last");
        let middle = script().sleep(MINUTE).publish(last, "c:/1");
        let began = Instant::now();
        runtime.tell(script().sleep(MINUTE).tell(middle, "b/1"), "a/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!((log.take(), began.elapsed().as_secs()), (vec!["last".to_owned()], 180));
        assert!(!runtime.inspect().running);
        Ok(())
    });
}

#[test]
fn idle_wakes_every_waiter_and_leaves_the_runtime_running() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let gate = occupy(&runtime, "a/1", script().note("done")).await?;
        let (one, other) = (begin(runtime.idle()).await, begin(runtime.idle()).await);
        gate.open();
        tokio::try_join!(one, other)?;
        assert_eq!(log.take(), ["done"]);
        assert_eq!(runtime.send(Add(1), "a/1").await?, 1);
        Ok(())
    });
}

#[test]
fn two_callers_of_stop_when_idle_both_return() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let gate = occupy(&runtime, "a/1", script()).await?;
        let one = begin(runtime.stop_when_idle()).await;
        let other = begin(runtime.stop_when_idle()).await;
        gate.open();
        tokio::try_join!(one, other)?;
        assert!(!runtime.inspect().running);
        Ok(())
    });
}

#[test]
fn dropping_a_wait_to_stop_leaves_the_runtime_running() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let gate = occupy(&runtime, "a/1", script()).await?;
        drop(begin(runtime.stop_when_idle()).await);
        drop(begin(runtime.stop_when(std::future::pending::<()>())).await);
        gate.open();
        runtime.idle().await?;
        assert_eq!(runtime.send(Add(1), "a/1").await?, 1);
        Ok(())
    });
}

#[test]
fn stop_finishes_the_handler_under_way_and_keeps_the_rest_for_later() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let rest = script().tell(script().note("told"), "b/1").note("finished");
        let gate = occupy(&runtime, "a/1", rest).await?;
        runtime.tell(script().note("queued"), "a/1").await?;
        let stopping = begin(runtime.stop()).await;
        gate.open();
        stopping.await?;
        assert_eq!(log.take(), ["finished"]);

        runtime.start().await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take_sorted(), ["queued", "told"]);
        Ok(())
    });
}

#[test]
fn stop_serves_the_requests_that_a_handler_awaits_in_order() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, log) = setup.running_with(builder).await?;
            let ask = script().note("asked").send(script().note("nested"), "c/1");
            let rest =
                script().tell(script().note("told"), "b/1").send(ask, "b/1").note("answered");
            let gate = occupy(&runtime, "a/1", rest).await?;
            let stopping = begin(runtime.stop()).await;
            gate.open();
            stopping.await?;
            assert_eq!(log.take(), ["told", "asked", "nested", "answered"]);
        }
        Ok(())
    });
}

#[test]
fn stop_gives_up_on_a_stuck_handler_and_names_it() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let (runtime, log) = setup.running_with(|| Runtime::builder().grace_period(MINUTE)).await?;
        let gate = occupy(&runtime, "a/stuck", script().note("finished")).await?;
        let began = Instant::now();
        assert_fails(runtime.stop().await, ErrorKind::Timeout, &["a/stuck"]);
        assert_eq!(began.elapsed(), MINUTE);

        runtime.start().await?;
        gate.open();
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["finished"]);
        Ok(())
    });
}

#[test]
fn stop_when_ends_an_endless_exchange() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let [gate] = gates();
        let enough = gate.clone();
        let count = async move |Stray(n), ctx: &Context| {
            if n == 100 {
                gate.open();
            }
            ctx.tell(Stray(n + 1), ctx.id()).await
        };
        runtime.register_closure("counter", count).await?;
        runtime.tell(Stray(0), "counter/1").await?;
        runtime.stop_when(enough.wait()).await?;
        assert!(enough.wait().now_or_never().is_some());
        assert!(runtime.step().await?, "the next message still waits");
        Ok(())
    });
}

#[test]
fn waits_to_stop_end_when_another_caller_stops_the_runtime() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let gate = occupy(&runtime, "a/1", script()).await?;
        runtime.tell(Add(1), "a/1").await?;
        let never = begin(runtime.stop_when(std::future::pending::<()>())).await;
        let idle = begin(runtime.stop_when_idle()).await;
        let stopping = begin(runtime.stop()).await;
        gate.open();
        tokio::try_join!(stopping, never)?;
        assert_fails(idle.await, ErrorKind::NotStarted, &["before it was idle"]);
        Ok(())
    });
}

#[test]
fn send_to_a_stopped_runtime_is_withdrawn_after_five_seconds() {
    paused(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, _) = setup.stopped_with(builder).await?;
            let began = Instant::now();
            let result = runtime.send(Add(1), "a/1").await;
            assert!(!assert_fails(result, ErrorKind::NotStarted, &["`start`"]).may_have_run());
            assert_eq!(began.elapsed(), 5 * SECOND);

            runtime.start().await?;
            assert_eq!(runtime.send(Add(0), "a/1").await?, 0);
            assert_eq!(dead_letter_kinds(&runtime), []);
        }
        Ok(())
    });
}

#[test]
fn start_within_five_seconds_saves_a_send_however_slow_its_handler() {
    paused(async |setup| {
        let (runtime, log) = setup.stopped().await?;
        runtime.tell(script().sleep(MINUTE), "a/1").await?;
        let mut sent = begin(runtime.send(script().sleep(MINUTE).sign(), "a/1")).await;
        assert!(outlasts(4 * SECOND, &mut sent).await);
        runtime.start().await?;
        sent.await?;
        assert_eq!(log.take(), ["a/1"]);
        Ok(())
    });
}

#[test]
fn wait_for_capacity_on_a_stopped_runtime_is_withdrawn_after_five_seconds() {
    paused(async |setup| {
        let tight = || Runtime::builder().mailbox_capacity(1).overload_limit(1);
        let (runtime, _) = setup.stopped_with(tight).await?;
        runtime.tell(Add(1), "a/1").await?;
        let began = Instant::now();
        assert_fails(runtime.tell(Add(10), "a/1").await, ErrorKind::NotStarted, &["`start`"]);
        assert_eq!(began.elapsed(), 5 * SECOND);
        runtime.start().await?;
        assert_eq!(runtime.send(Add(0), "a/1").await?, 1);
        Ok(())
    });
}

#[test]
fn step_handles_one_message_with_the_requests_that_it_awaits() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, log) = setup.stopped_with(builder).await?;
            subscribe(&runtime, "news", &["b", "c"]).await?;
            let first = script().send(script().sign(), "b/0").publish(script().sign(), "news/1");
            runtime.tell(first, "a/1").await?;
            runtime.tell(script().sign(), "a/1").await?;
            let mut steps = Vec::new();
            while runtime.step().await? {
                steps.push(log.take().join(" "));
            }
            assert_eq!(steps[0], "b/0");
            steps.sort();
            assert_eq!(steps, ["a/1", "b/0", "b/1", "c/1"]);
        }
        Ok(())
    });
}

#[test]
fn step_takes_one_concurrent_message_at_a_time() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, log) = setup.stopped().await?;
        let twice = script().tell(script().note(1).shared(), "b/1");
        runtime.tell(twice.tell(script().note(2).shared(), "b/1"), "a/1").await?;
        for expected in ["", "1", "2"] {
            assert!(runtime.step().await?);
            assert_eq!(log.take().concat(), expected);
        }
        assert!(!runtime.step().await?);
        Ok(())
    });
}

#[test]
fn step_answers_a_waiting_request_and_reports_a_failure() {
    without(Remote, PER_WORKER).without(Scoped, "a scope keeps its own failures").everywhere(
        async |setup| {
            let (runtime, _) = setup.stopped().await?;
            let sent = begin(runtime.send(Add(3), "a/1")).await;
            runtime.tell(script().fail("broken"), "a/1").await?;
            assert!(runtime.step().await?);
            assert_eq!(sent.await?, 3);
            assert_fails(runtime.step().await, ErrorKind::HandlerFailed, &["broken"]);
            assert!(!runtime.step().await?);
            Ok(())
        },
    );
}

#[test]
fn send_behind_a_stuck_handler_is_withdrawn_five_seconds_after_stop() {
    without(Remote, PER_WORKER).paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let _stuck = occupy(&runtime, "a/1", script()).await?;
        let queued = begin(runtime.send(Add(1), "a/1")).await;
        let start = Instant::now();
        let (_, outcome) = tokio::join!(runtime.stop(), queued);
        assert!(!assert_fails(outcome, ErrorKind::NotStarted, &["`start`"]).may_have_run());
        assert_eq!(start.elapsed(), 5 * SECOND);
        Ok(())
    });
}
