//! A cycle of waiting handlers is an error, and nothing else is taken for one.

use agentbus::prelude::*;
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::harness::*;

#[test]
fn send_to_self_fails_and_is_never_handled() {
    everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, _) = setup.running_with(builder).await?;
            for _ in 0..3 {
                let result = runtime.send(script().send(Add(1), "a/1"), "a/1").await;
                assert_fails(result, ErrorKind::Deadlock, &["a/1 -> a/1"]);
            }
            assert_eq!(runtime.send(Add(0), "a/1").await?, 0);
            runtime.stop_when_idle().await?;
            assert_eq!(dead_letter_kinds(&runtime), []);
        }
        Ok(())
    });
}

#[test]
fn cycle_of_any_length_fails_with_its_path() {
    everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, _) = setup.running_with(builder).await?;
            for length in [2, 3, 3, 40, 40, 200] {
                let ids = Vec::from_iter((0..length).map(|n| format!("a/{n}")));
                let closing = script().send(script(), "a/0");
                let ring = ids[1..].iter().rfold(closing, |rest, id| script().send(rest, id));
                let result = runtime.send(ring, "a/0").await;
                let error = assert_fails(result, ErrorKind::Deadlock, &[]).to_string();
                let path: Vec<_> = error.rsplit(": ").next().unwrap().split(" -> ").collect();
                assert_eq!(path[0], ids[length - 1], "{error}");
                assert_eq!(path[1..], ids, "{error}");
            }
            runtime.stop_when_idle().await?;
        }
        Ok(())
    });
}

#[test]
fn one_of_two_crossing_requests_fails_and_the_other_is_answered() {
    matrix().remote_if_paused().everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, log) = setup.running_with(builder).await?;
            for _ in 0..100 {
                let [a, b] = gates();
                let (one, other) = tokio::join!(
                    runtime.send(script().open(&a).wait(&b).send(script().sign(), "b/1"), "a/1"),
                    runtime.send(script().open(&b).wait(&a).send(script().sign(), "a/1"), "b/1"),
                );
                assert_ne!(one.is_ok(), other.is_ok(), "{one:?} and {other:?}");
                assert_fails(one.and(other), ErrorKind::Deadlock, &["a/1 -> b/1", "b/1 -> a/1"]);
                assert_eq!(log.take().len(), 1);
            }
        }
        Ok(())
    });
}

#[test]
fn ring_of_independent_requests_loses_exactly_one() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let mut waiting = Vec::new();
        for n in 0..12 {
            let ask_next = script().send(script().sign(), &format!("a/{}", (n + 1) % 12));
            waiting.push(occupy(&runtime, &format!("a/{n}"), ask_next).await?);
        }
        waiting.iter().for_each(Gate::open);
        let error = assert_fails(runtime.stop_when_idle().await, ErrorKind::Deadlock, &[]);
        assert_eq!((error.failure_count(), log.take().len()), (1, 11));
        Ok(())
    });
}

#[test]
fn refused_request_is_safe_to_replace_with_a_tell() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let call_back = script().then(|ctx, _| {
            async {
                let refused = ctx.send(script().note("sent"), "a/1").await;
                assert!(!assert_fails(refused, ErrorKind::Deadlock, &[]).may_have_run());
                ctx.tell(script().note("told"), "a/1").await
            }
            .boxed()
        });
        runtime.send(script().send(call_back, "b/1"), "a/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["told"]);
        Ok(())
    });
}

#[test]
fn cycle_through_one_of_several_joined_requests_is_found() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let fan_out = script().then(|ctx, _| {
            let (harmless, circular) = (script().sign(), script().send(Add(1), "a/1"));
            async {
                let (one, other) =
                    tokio::join!(ctx.send(harmless, "b/1"), ctx.send(circular, "c/1"));
                one.and(other)
            }
            .boxed()
        });
        assert_fails(runtime.send(fan_out, "a/1").await, ErrorKind::Deadlock, &["a/1 -> c/1"]);
        assert_eq!(log.take(), ["b/1"]);
        Ok(())
    });
}

#[test]
fn handler_cannot_wait_for_itself_through_the_runtime_handle() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let try_all = script().then(|ctx, log| {
            async {
                let runtime = ctx.runtime();
                for result in [
                    runtime.send(script(), ctx.id()).await,
                    runtime.with_agent(ctx.id(), |_: &mut Puppet| ()).await,
                    runtime.save_state().await.map(drop),
                    runtime.stop().await,
                    runtime.stop_when_idle().await,
                    runtime.stop_when(async {}).await,
                    runtime.idle().await,
                    runtime.step().await.map(drop),
                    runtime.close().await,
                ] {
                    log.push(format!("{:?}", result.map_err(|error| error.kind())));
                }
                Ok(())
            }
            .boxed()
        });
        runtime.send(try_all, "a/1").await?;
        assert_eq!(log.take(), ["Err(Deadlock)"; 9]);
        runtime.stop_when_idle().await
    });
}

#[test]
fn concurrent_handlers_may_ask_themselves_and_each_other() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let back = script().send(script().sign().shared(), "a/1");
        let both = script().send(script().sign().shared(), "a/1").send(back, "b/1");
        runtime.send(both.shared(), "a/1").await?;
        assert_eq!(log.take(), ["a/1"; 2]);
        Ok(())
    });
}

#[test]
fn cycle_that_needs_a_concurrent_handler_to_end_is_found() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let exclusive = script().send(Add(1), "a/1");
        let round = script().send(exclusive.clone(), "b/1");
        for result in [
            runtime.send(exclusive.shared(), "a/1").await,
            runtime.send(round.shared(), "a/1").await,
            runtime.send(script().send(script().shared(), "a/1"), "a/1").await,
        ] {
            assert_fails(result, ErrorKind::Deadlock, &["a/1"]);
        }
        runtime.stop_when_idle().await
    });
}

#[test]
fn concurrent_request_to_self_behind_an_exclusive_message_does_not_hang() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let blocked = script().tell(Add(1), "a/1").send(script().shared(), "a/1");
        assert_fails(runtime.send(blocked.shared(), "a/1").await, ErrorKind::Deadlock, &["a/1"]);
        assert_eq!(runtime.send(Add(0), "a/1").await?, 1);
        Ok(())
    });
}

#[test]
fn tell_or_publish_back_to_a_waiting_agent_is_no_cycle() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let back = script().tell(script().note("told"), "a/1");
        let back = back.publish(script().note("published"), "a:/1");
        runtime.send(script().send(back, "b/1").note("answered"), "a/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["answered", "told", "published"]);
        Ok(())
    });
}

#[test]
fn many_agents_waiting_for_one_are_no_cycle() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let gate = occupy(&runtime, "c/1", script()).await?;
        let callers = (0..60).map(|n| {
            let diamond = script().send(script().send(Add(1), "c/1"), &format!("b/{}", n % 3));
            runtime.send(diamond, ("a", n.to_string())).into_future()
        });
        let (results, ()) = tokio::join!(join_all(callers), async { gate.open() });
        results.into_iter().try_for_each(|result| result)?;
        assert_eq!(runtime.send(Add(0), "c/1").await?, 60);
        Ok(())
    });
}

#[test]
fn request_back_to_a_caller_that_has_its_answer_is_no_cycle() {
    matrix().without_servers().everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, _) = setup.running_with(builder).await?;
            for _ in 0..200 {
                let answer_then_ask = script().tell(script().send(Add(1), "a/1"), "b/1");
                runtime.send(script().send(answer_then_ask, "b/1"), "a/1").await?;
                runtime.idle().await?;
            }
            assert_eq!(runtime.send(Add(0), "a/1").await?, 200);
        }
        Ok(())
    });
}

#[test]
fn request_back_to_a_caller_that_gave_up_is_no_cycle() {
    matrix().without_servers().paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let impatient = script().then(|ctx, _| {
            let late = script().sleep(2 * SECOND).send(script().note("called back"), "a/1");
            ctx.send(late, "b/1").timeout(SECOND).into_future().map(|_| Ok(())).boxed()
        });
        runtime.send(impatient.sleep(MINUTE).note("done"), "a/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["done", "called back"]);
        Ok(())
    });
}

#[test]
fn unrelated_wait_of_a_concurrent_agent_is_no_cycle() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let busy = script().sleep(SECOND).send(script().sleep(SECOND).note(1).shared(), "a/1");
        runtime.tell(busy, "b/1").await?;
        runtime.send(script().send(script().note(2), "b/1").shared(), "a/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["1", "2"]);
        Ok(())
    });
}

#[test]
fn same_id_in_another_runtime_is_no_cycle() {
    everywhere(async |setup| {
        let ((runtime, _), (other, log)) = (setup.running().await?, setup.running().await?);
        let handle = other.clone();
        let across =
            script().then(|_, _| async move { handle.send(script().sign(), "a/1").await }.boxed());
        for _ in 0..3 {
            runtime.send(across.clone(), "a/1").await?;
        }
        assert_eq!(log.take(), ["a/1"; 3]);
        Ok(())
    });
}

#[test]
fn cycle_through_a_close_hook_is_found() {
    without(Remote, DEADLINE).everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let registration = runtime.register("k", Puppet::factory(&log)).releasable();
        registration
            .behavior(|behavior| {
                behavior.on_close(async |_, ctx| ctx.send(Add(1), "a/1").await.map(drop));
            })
            .await?;
        runtime.activate("k/1").await?;
        let release =
            script().then(|ctx, _| async { ctx.runtime().release("k/1").await.map(drop) }.boxed());
        assert_fails(
            runtime.send(release, "a/1").await,
            ErrorKind::Deadlock,
            &["k/1 -> a/1 -> k/1"],
        );
        Ok(())
    });
}
