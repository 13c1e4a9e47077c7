//! Thousands of waiting handlers or listeners get the same answers as a few.

use agentbus::prelude::*;
use futures_util::FutureExt;
use futures_util::future::try_join_all;

use crate::harness::*;

/// Has `b/hub` await `size` agents of type `c`, and as many of type `a` ask the hub. When they all
/// wait, `c/7` plays `twist` and the others answer. Gives the hub's result.
async fn hourglass(setup: &Setup, size: u64, twist: Script) -> Result<Result<()>> {
    let (runtime, log) = setup.running().await?;
    let gate = Gate::default();
    let leaf = script().wait(&gate);
    let fan_out = script().then(move |ctx, _| {
        let asked = (0..size).map(|n| {
            let work = if n == 7 { leaf.clone().followed_by(twist.clone()) } else { leaf.clone() };
            ctx.send(work, ("c", n.to_string())).into_future()
        });
        try_join_all(asked).map(|replies| replies.map(drop)).boxed()
    });
    let hub = begin(runtime.send(fan_out, "b/hub")).await;
    settle().await;
    let ask_hub = script().then(|ctx, log| {
        ctx.send(Add(1), "b/hub").into_future().map(|sum| sum.map(|sum| log.push(sum))).boxed()
    });
    for n in 0..size {
        runtime.tell(ask_hub.clone(), ("a", n.to_string())).await?;
    }
    settle().await;
    assert_eq!(runtime.inspect().busy.len() as u64, 2 * size + 1);
    gate.open();
    let result = hub.await;
    runtime.idle().await?;
    let mut sums = Vec::from_iter(log.take().iter().map(|sum| sum.parse::<u64>().unwrap()));
    sums.sort_unstable();
    assert!(sums.into_iter().eq(1..=size), "not each handler got an answer of its own");
    Ok(result)
}

async fn hidden_cycle_is_found(setup: &Setup, size: u64) -> Result<()> {
    let result = hourglass(setup, size, script().send(Add(1), "a/42")).await?;
    assert_fails(result, ErrorKind::Deadlock, &["c/7 -> a/42 -> b/hub -> c/7"]);
    Ok(())
}

#[test]
fn handlers_that_ask_an_agent_which_awaits_many_are_all_answered() {
    without(Remote, PER_WORKER).paused(async |setup| hourglass(&setup, 100, script()).await?);
}

#[test]
fn four_thousand_handlers_that_ask_an_agent_which_awaits_as_many_are_all_answered() {
    matrix().full_size().paused(async |setup| hourglass(&setup, 4_000, script()).await?);
}

#[test]
fn cycle_among_many_waiting_handlers_is_found() {
    without(Yielding, "a sweep then finds the cycle, and may fail either request")
        .without(Remote, PER_WORKER)
        .paused(async |setup| hidden_cycle_is_found(&setup, 100).await);
}

#[test]
fn cycle_among_eight_thousand_waiting_handlers_is_found() {
    without(Remote, PER_WORKER)
        .full_size()
        .paused(async |setup| hidden_cycle_is_found(&setup, 4_000).await);
}

/// Opens listeners on one topic, and drops every other one between two publishes.
async fn listeners_get_their_messages(setup: &Setup, count: usize) -> Result<()> {
    let (runtime, _) = setup.running().await?;
    let mut listeners = Vec::new();
    for _ in 0..count {
        listeners.push(runtime.listen::<Count>("news/x").await?);
    }
    runtime.publish(Count(1), "news/x").await?;
    runtime.idle().await?;
    let kept = Vec::from_iter(listeners.into_iter().step_by(2));
    assert_eq!(runtime.inspect().listeners, count / 2);
    runtime.publish(Count(2), "news/x").await?;
    for mut listener in kept {
        assert_eq!(
            [listener.next().await, listener.next().await],
            [Some(Count(1)), Some(Count(2))]
        );
    }
    assert_eq!(runtime.inspect().listeners, 0);
    runtime.idle().await
}

#[test]
fn listeners_on_one_topic_get_their_messages_while_others_are_dropped() {
    everywhere(async |setup| listeners_get_their_messages(&setup, 100).await);
}

#[test]
fn twenty_thousand_listeners_on_one_topic_get_their_messages() {
    matrix().full_size().paused(async |setup| listeners_get_their_messages(&setup, 20_000).await);
}

#[test]
fn chain_of_handlers_with_large_frames_fits_on_the_stack() {
    /// Polls the request beneath a frame of 200 KiB.
    fn heavy(next: Script, to: String) -> Script {
        script().then(move |ctx, _| {
            let mut request = ctx.send(next.clone(), to.clone()).into_future().boxed();
            let poll = move |cx: &mut std::task::Context<'_>| {
                let frame = [0_u8; 200 << 10];
                std::hint::black_box(&frame);
                request.poll_unpin(cx).map_ok(drop)
            };
            std::future::poll_fn(poll).boxed()
        })
    }
    without(Remote, ENCODED).paused(async |setup| {
        let (runtime, _) = setup.running().await?;
        let chain = (0..15).fold(script(), |next, n| heavy(next, format!("a/{n}")));
        // The second time, the agents are idle.
        for _ in 0..2 {
            runtime.send(chain.clone(), "b/first").await?;
        }
        assert_eq!(runtime.inspect().agents, 16);
        Ok(())
    });
}
