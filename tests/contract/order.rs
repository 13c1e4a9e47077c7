//! One message at a time for each agent, in the order of each sender.

use agentbus::prelude::*;
use futures_util::future::try_join_all;

use crate::harness::*;

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|n| n.to_string()).collect()
}

#[test]
fn outside_order_holds_across_send_tell_and_publish() {
    everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, log) = setup.running_with(builder).await?;
            for n in 0..300 {
                match n % 5 {
                    0 | 2 => runtime.tell(script().note(n), "a/1").await?,
                    1 | 3 => runtime.publish(script().note(n), "a:/1").await?,
                    _ => runtime.send(script().note(n), "a/1").await?,
                }
            }
            assert_eq!(log.take(), numbers(300));
        }
        Ok(())
    });
}

#[test]
fn agents_order_holds_across_send_tell_and_publish() {
    everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, log) = setup.running_with(builder).await?;
            let mixed = (0..300).fold(script(), |so_far, n| match n % 5 {
                0 | 2 => so_far.tell(script().note(n), "b/1"),
                1 | 3 => so_far.publish(script().note(n), "b:/1"),
                _ => so_far.send(script().note(n), "b/1"),
            });
            runtime.send(mixed, "a/1").await?;
            assert_eq!(log.take(), numbers(300));
        }
        Ok(())
    });
}

#[test]
fn joined_requests_arrive_in_the_order_of_their_first_poll() {
    everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        let requests = (0..25).map(|_| runtime.send(Add(1), "a/1").into_future());
        assert_eq!(try_join_all(requests).await?, Vec::from_iter(1..=25));
        Ok(())
    });
}

#[test]
fn order_holds_across_stops_and_starts() {
    everywhere(async |setup| {
        for builder in [Runtime::builder, intercepted] {
            let (runtime, log) = setup.stopped_with(builder).await?;
            for n in 0..1010 {
                runtime.tell(script().note(n), "a/1").await?;
                match n % 100 {
                    5 => runtime.start().await?,
                    90 => runtime.stop().await?,
                    _ => {}
                }
            }
            runtime.stop_when_idle().await?;
            assert_eq!(log.take(), numbers(1010));
        }
        Ok(())
    });
}

#[test]
fn waiting_handler_holds_back_its_own_agent_and_no_other() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let gate = occupy(&runtime, "a/1", script().note("first")).await?;
        let second = begin(runtime.send(script().note("second"), "a/1")).await;
        runtime.send(script().note("other key"), "a/2").await?;
        gate.open();
        second.await?;
        assert_eq!(log.take(), ["other key", "first", "second"]);
        Ok(())
    });
}

#[test]
fn message_to_self_waits_for_the_handler_that_told_it() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        let first = script().tell(script().note("second"), "a/1").sleep(SECOND).note("first");
        runtime.tell(first, "a/1").await?;
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), ["first", "second"]);
        Ok(())
    });
}

#[test]
fn agents_that_never_rest_do_not_starve_another() {
    matrix().on(&[Host::OneThread, Host::Threads], async |setup| {
        let (runtime, _) = setup.running().await?;
        let bounce = async |ball: Stray, ctx: &Context| {
            ctx.tell(ball, ("player", if ctx.id().key() == "x" { "y" } else { "x" })).await
        };
        runtime.register_closure("player", bounce).await?;
        let spin = async |ball: Stray, ctx: &Context| ctx.tell(ball, ctx.id()).await;
        runtime.register_closure("spinner", spin).await?;
        runtime.tell(Stray(0), "player/x").await?;
        runtime.tell(Stray(0), "spinner/1").await?;
        for total in 1..=10 {
            assert_eq!(runtime.send(Add(1), "a/1").await?, total);
        }
        runtime.stop().await
    });
}
