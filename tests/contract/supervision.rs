//! What follows a panic or a handler timeout.

use agentbus::RestartPolicy;
use agentbus::prelude::*;
use futures_util::StreamExt;
use tokio::time::Instant;

use crate::harness::*;

async fn crash(runtime: &Runtime, agent: &str) {
    assert_fails(runtime.send(script().panic("boom"), agent).await, ErrorKind::Panicked, &["boom"]);
}

/// Queues ten messages, which log their numbers, except that the third panics.
async fn queue_ten(runtime: &TestRuntime, agent: &str) -> Result<()> {
    let gate = occupy(runtime, agent, script()).await?;
    for n in 1..=10 {
        runtime.tell(if n == 3 { script().panic("boom") } else { script().note(n) }, agent).await?;
    }
    gate.open();
    Ok(())
}

#[test]
fn after_a_panic_on_message_3_of_10_the_other_nine_are_handled() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        queue_ten(&runtime, "a/x").await?;
        let error = assert_fails(runtime.idle().await, ErrorKind::Panicked, &["a/x", "boom"]);
        assert_eq!(error.failure_count(), 1);
        assert_eq!(log.take(), ["1", "2", "4", "5", "6", "7", "8", "9", "10"]);
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Panicked]);
        Ok(())
    });
}

#[test]
fn ready_made_instance_reports_the_seven_that_it_cannot_handle() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register_instance("made/x", Puppet::new(&log)).await?;
        queue_ten(&runtime, "made/x").await?;
        assert_eq!(assert_fails(runtime.idle().await, ErrorKind::Panicked, &[]).failure_count(), 8);
        assert_eq!(log.take(), ["1", "2"]);
        assert_eq!(dead_letter_kinds(&runtime)[1..], [ErrorKind::AgentStopped; 7]);

        runtime.register_instance("made/x", Puppet::new(&log)).await?;
        assert_eq!(runtime.send(Add(1), "made/x").await?, 1);
        Ok(())
    });
}

#[test]
fn crashed_agent_restarts_from_its_last_saved_state() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        register_kept(&runtime, &log).await?;
        runtime.send(Add(5), "kept/x").await?;
        runtime.save_agent_state("kept/x").await?;
        for _ in 0..2 {
            assert_eq!(runtime.send(Add(100), "kept/x").await?, 105);
            crash(&runtime, "kept/x").await;
        }
        Ok(())
    });
}

#[test]
fn backoff_doubles_up_to_its_longest_and_holds_up_no_other_agent() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let policy = RestartPolicy::new(10, 60 * MINUTE).backoff(SECOND, 5 * SECOND);
        register_kept(&runtime, &log).restart(policy).await?;
        for seconds in [1, 2, 4, 5, 5] {
            crash(&runtime, "kept/x").await;
            let crashed = Instant::now();
            let next = begin(runtime.send(Add(1), "kept/x")).await;
            runtime.send(Add(1), "kept/other").await?;
            assert!(crashed.elapsed().is_zero());
            next.await?;
            assert_eq!(crashed.elapsed(), seconds * SECOND);
        }
        Ok(())
    });
}

#[test]
fn agent_past_its_budget_is_stopped_until_the_window_ends() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        register_kept(&runtime, &log).restart(RestartPolicy::new(2, MINUTE)).await?;
        for _ in 0..2 {
            let began = Instant::now();
            for _ in 0..3 {
                crash(&runtime, "kept/x").await;
            }
            tokio::time::sleep_until(began + MINUTE - SECOND).await;
            let refused = runtime.send(Add(1), "kept/x").await;
            let error = assert_fails(refused, ErrorKind::AgentStopped, &["3 times", "boom"]);
            assert!(!error.may_have_run());
            runtime.send(Add(1), "kept/other").await?;
            tokio::time::sleep(2 * SECOND).await;
            assert_eq!(runtime.send(Add(1), "kept/x").await?, 1);
        }
        Ok(())
    });
}

#[test]
fn crashes_further_apart_than_the_window_never_stop_an_agent() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        register_kept(&runtime, &log).restart(RestartPolicy::new(1, MINUTE)).await?;
        for _ in 0..5 {
            crash(&runtime, "kept/x").await;
            assert!(!outlasts(MILLISECOND, runtime.idle()).await);
            tokio::time::sleep(MINUTE + SECOND).await;
        }
        assert_eq!(runtime.inspect().mailboxes, 0);
        Ok(())
    });
}

#[test]
fn handler_timeout_drops_the_handler_and_counts_as_a_panic() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let policy = RestartPolicy::new(1, MINUTE);
        register_kept(&runtime, &log).handler_timeout(SECOND).restart(policy).await?;
        let slow = script().sleep(2 * SECOND).note("finished");
        runtime.send(Add(5), "kept/x").await?;
        let began = Instant::now();
        let sent = runtime.send(slow.clone(), "kept/x").await;
        assert!(assert_fails(sent, ErrorKind::Timeout, &["kept/x", "1s"]).may_have_run());
        assert_eq!(began.elapsed(), SECOND);
        assert_eq!(runtime.send(Add(1), "kept/x").await?, 1);

        assert_fails(runtime.send(slow.shared(), "kept/x").await, ErrorKind::Timeout, &[]);
        assert_fails(runtime.send(Add(1), "kept/x").await, ErrorKind::AgentStopped, &[]);
        tokio::time::sleep(MINUTE).await;
        assert_eq!(log.take(), NOTHING);
        Ok(())
    });
}

#[test]
fn handler_timeout_is_for_each_message_and_not_for_its_wait_in_the_mailbox() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        register_kept(&runtime, &log).handler_timeout(3 * SECOND).await?;
        for n in 0..3 {
            runtime.tell(script().sleep(2 * SECOND).note(n), "kept/x").await?;
        }
        runtime.idle().await?;
        assert_eq!(log.take(), ["0", "1", "2"]);
        Ok(())
    });
}

#[test]
fn dead_letter_stream_wakes_its_reader_and_is_bounded_by_default() {
    without(Remote, PER_WORKER).without(Scoped, "a scope keeps its own failures").everywhere(
        async |setup| {
            let (runtime, _) = setup.running().await?;
            let mut letters = runtime.dead_letters();
            let first = begin(letters.next()).await;
            runtime.tell(script().panic("boom"), "a/x").await?;
            assert_eq!(first.await.unwrap().reason().kind(), ErrorKind::Panicked);
            for n in 0..2_000 {
                runtime.tell(Stray(n), "b/x").await?;
            }
            assert!(runtime.shutdown(MINUTE).await?.failures.is_some());
            assert_eq!(letters.lost(), 2_000 - 1_024);
            assert_eq!(letters.count().await, 1_024);
            Ok(())
        },
    );
}

#[test]
fn forgetting_an_agent_forgets_its_crashes() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime
            .register("once", Puppet::factory(&log))
            .restart(RestartPolicy::new(0, MINUTE))
            .await?;
        runtime.register_instance("made/1", Puppet::new(&log)).await?;
        for agent in ["once/1", "made/1"] {
            crash(&runtime, agent).await;
            runtime.forget(agent).await?;
        }
        runtime.idle().await?;
        assert_eq!(runtime.inspect().mailboxes, 0);
        assert_eq!(runtime.send(Add(1), "once/1").await?, 1);
        Ok(())
    });
}

#[test]
fn destructor_that_panics_at_a_handler_timeout_harms_no_other_handler() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic_quietly("bomb")
        }
    }
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register("timed", Puppet::factory(&log)).handler_timeout(3 * SECOND).await?;
        let armed = script().then(|_, _| {
            Box::pin(async {
                let _bomb = Bomb;
                std::future::pending().await
            })
        });
        let beside = async {
            tokio::time::sleep(2 * SECOND).await;
            runtime.send(script().sleep(2 * SECOND).shared(), "timed/x").await
        };
        let (timed_out, beside) =
            tokio::join!(runtime.send(armed.clone().shared(), "timed/x"), beside);
        assert_fails(timed_out, ErrorKind::Panicked, &["timed/x", "bomb"]);
        beside?;

        // With no caller to tell, it is a dead letter.
        runtime.send(armed, "timed/y").timeout(SECOND).await.unwrap_err();
        runtime.idle().await?;
        assert_eq!(dead_letters(&runtime).pop().unwrap().reason().agent(), Some(&id("timed/y")));
        Ok(())
    });
}
