//! Listening to a topic from outside, and waiting for an answer on one.

use agentbus::Listener;
use agentbus::prelude::*;
use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;

use crate::harness::*;

const NEWS: &str = "news/x";

fn publishing(counts: std::ops::Range<u64>) -> Script {
    counts.fold(script(), |it, n| it.publish(Count(n), NEWS))
}

/// Closes the runtime, and gives what was unread.
async fn rest(runtime: &Runtime, listener: Listener<Count>) -> Result<Vec<u64>> {
    runtime.close().await?;
    Ok(listener.map(|Count(n)| n).collect().await)
}

#[test]
fn listener_gets_its_type_on_its_topic_from_when_it_began() {
    without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        runtime.publish(Count(90), NEWS).await?;
        let first = runtime.listen::<Count>(NEWS).await?;
        let second = runtime.listen::<Count>(NEWS).await?;
        runtime.publish(Count(0), NEWS).await?;
        runtime.publish(Count(91), "news/other").await?;
        runtime.publish(Count(92), "other/x").await?;
        runtime.publish(Stray(93), NEWS).await?;
        runtime.send(publishing(1..3), "a/x").await?;
        runtime.idle().await?;
        assert_eq!(rest(&runtime, first).await?, [0, 1, 2]);
        assert_eq!(rest(&runtime, second).await?, [0, 1, 2]);
        Ok(())
    });
}

#[test]
fn listener_does_not_see_what_an_intervention_dropped() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running_with(|| dropping(Count(1))).await?;
        let listener = runtime.listen::<Count>(NEWS).await?;
        runtime.send(publishing(0..3), "a/x").await?;
        runtime.idle().await?;
        assert_eq!(rest(&runtime, listener).await?, [0, 2]);
        Ok(())
    });
}

#[test]
fn slow_listener_loses_nothing_from_outside_publishers() {
    everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, _) = setup.running_with(|| builder().mailbox_capacity(4)).await?;
            let mut listener = runtime.listen::<Count>(NEWS).capacity(2).await?;
            let publisher = tokio::spawn(async move {
                for n in 0..2_000 {
                    runtime.publish(Count(n), NEWS).await?;
                }
                runtime.stop_when_idle().await
            });
            for n in 0..2_000 {
                assert_eq!(listener.next().await, Some(Count(n)));
                tokio::task::yield_now().await;
            }
            assert_eq!(listener.lost(), 0);
            publisher.await.unwrap()?;
        }
        Ok(())
    });
}

#[test]
fn full_listener_holds_publishers_back_until_it_is_dropped() {
    without(Yielding, HELD).paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let listener = runtime.listen::<Count>(NEWS).capacity(1).await?;
        runtime.publish(Count(0), NEWS).await?;
        assert_fails(runtime.try_publish(Count(1), NEWS).await, ErrorKind::Overloaded, &[NEWS]);
        let mut waiting = begin(runtime.publish(Count(1), NEWS)).await;
        assert!(outlasts(MINUTE, &mut waiting).await);
        drop(listener);
        waiting.await?;
        assert_eq!(runtime.inspect().listeners, 0);
        Ok(())
    });
}

#[test]
fn handlers_pass_a_listeners_capacity_and_lose_only_beyond_the_overload_limit() {
    matrix().remote_if_paused().without(Yielding, HELD).everywhere(async |setup| {
        let small = || Runtime::builder().mailbox_capacity(2).overload_limit(5);
        let (runtime, _) = setup.running_with(small).await?;
        let listener = runtime.listen::<Count>(NEWS).await?;
        runtime.send(publishing(0..7), "a/x").await?;
        assert_eq!(listener.lost(), 2);
        assert_fails(runtime.idle().await, ErrorKind::Overloaded, &["listener", NEWS]);
        assert_eq!(dead_letter_kinds(&runtime), [ErrorKind::Overloaded; 2]);
        assert_eq!(rest(&runtime, listener).await?, [0, 1, 2, 3, 4]);
        Ok(())
    });
}

#[test]
fn lossy_listener_keeps_the_newest_and_counts_the_rest() {
    without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let listener = runtime.listen::<Count>(NEWS).capacity(3).lossy().await?;
        for n in 0..10 {
            runtime.try_publish(Count(n), NEWS).await?;
        }
        assert_eq!(listener.lost(), 7);
        assert_eq!(rest(&runtime, listener).await?, [7, 8, 9]);
        Ok(())
    });
}

#[test]
fn first_answer_skips_what_does_not_match_and_stops_listening() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        subscribe(&runtime, "ask", &["a"]).await?;
        let asked = runtime.publish(publishing(0..9), "ask/x");
        assert_eq!(asked.first_answer(NEWS, MINUTE, |Count(n)| *n > 4).await?, Count(5));
        assert_eq!(runtime.inspect().listeners, 0);
        Ok(())
    });
}

#[test]
fn first_answer_is_never_the_question_itself() {
    everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, _) = setup.running_with(builder).await?;
            register_game(&runtime).await?;
            let asked = runtime.publish(Count(1), "game/x");
            assert_eq!(asked.first_answer("game/x", MINUTE, |_: &Count| true).await?, Count(0));
        }
        Ok(())
    });
}

#[test]
fn first_answer_times_out_naming_the_type_and_the_topic() {
    paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let began = Instant::now();
        let answer =
            runtime.publish(Stray(0), "ask/x").first_answer(NEWS, MINUTE, |_: &Count| true);
        assert_fails(answer.await, ErrorKind::Timeout, &["Count", NEWS]);
        assert_eq!((began.elapsed(), runtime.inspect().listeners), (MINUTE, 0));
        Ok(())
    });
}

#[test]
fn first_answer_ends_with_its_scope_or_the_runtime() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let (scope, any) = (runtime.scope().open(), |_: &Count| true);
        let scoped = begin(scope.publish(Stray(0), "ask/x").first_answer(NEWS, MINUTE, any)).await;
        let plain = begin(runtime.publish(Stray(0), "ask/x").first_answer(NEWS, MINUTE, any)).await;
        scope.cancel();
        assert_fails(scoped.await, ErrorKind::Cancelled, &[]);
        runtime.close().await?;
        assert_fails(plain.await, ErrorKind::Closed, &[]);
        Ok(())
    });
}

#[test]
fn first_answer_that_waits_for_capacity_is_not_blocked_by_its_own_listener() {
    paused(async |setup| {
        let (runtime, _) = setup.running_with(|| Runtime::builder().mailbox_capacity(1)).await?;
        register_game(&runtime).await?;
        subscribe(&runtime, "game", &["a"]).await?;
        let chatter = script().publish(Count(0), "game/x");
        let gate = occupy(&runtime, "a/x", chatter).await?;
        runtime.tell(Add(1), "a/x").await?;
        let asked = runtime.publish(Count(2), "game/x");
        let answer = begin(asked.first_answer("game/x", MINUTE, |Count(n)| *n == 1)).await;
        gate.open();
        assert_eq!(answer.await?, Count(1));
        Ok(())
    });
}

#[test]
fn handler_can_await_a_first_answer() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        subscribe(&runtime, "ask", &["b"]).await?;
        let asking = script().then(|ctx, log| {
            let asked = ctx.publish(publishing(3..4), "ask/x");
            let answer = asked.first_answer(NEWS, MINUTE, |_: &Count| true);
            answer.map(|answer| answer.map(|Count(n)| log.push(n))).boxed()
        });
        runtime.send(asking, "a/x").await?;
        assert_eq!(log.take(), ["3"]);
        Ok(())
    });
}
