//! Agents leave memory, and come back on their next message.

use agentbus::Registration;
use agentbus::prelude::*;
use serde_json::json;
use tokio::time::sleep;

use crate::harness::*;

/// Adds a close hook that waits at the gate, and then logs the agent's id and total.
fn closing_at<'a>(
    gate: &Gate,
    log: &Log,
    registration: Registration<'a, Puppet>,
) -> Registration<'a, Puppet> {
    let (gate, log) = (gate.clone(), log.clone());
    registration.behavior(|behavior| {
        behavior.on_close(async move |puppet: &mut Puppet, ctx: &Context| {
            gate.wait().await;
            log.push(format!("{} closed at {}", ctx.id(), puppet.total));
        });
    })
}

async fn on_shelf(setup: Setup) -> Result<(TestRuntime, Log, Shelf)> {
    let shelf = Shelf::default();
    let (runtime, log) = setup.running_with(|| shelf.builder()).await?;
    Ok((runtime, log, shelf))
}

fn residents(runtime: &Runtime) -> usize {
    runtime.inspect().agents
}

#[test]
fn released_agent_is_saved_to_the_store_and_comes_back_with_its_state() {
    without(Store, "it has its own").without(Yielding, HELD).everywhere(async |setup| {
        let (runtime, log, shelf) = on_shelf(setup).await?;
        register_kept(&runtime, &log).persistent().await?;
        runtime.tell(Add(5), "kept/x").await?;
        assert!(runtime.release("kept/x").await?);
        assert!(!runtime.release("kept/x").await?);
        assert_eq!((residents(&runtime), shelf.contents()), (0, json!({ "kept/x": 5 })));
        assert_eq!(runtime.save_state().await?[&id("kept/x")], 5);
        assert_eq!(runtime.send(Add(1), "kept/x").await?, 6);
        Ok(())
    });
}

#[test]
fn state_outlives_the_runtime_in_its_store() {
    without(Store, "it has its own").everywhere(async |setup| {
        let shelf = Shelf::default();
        for expected in 1..=3 {
            let (runtime, log) = setup.running_with(|| shelf.builder()).await?;
            register_kept(&runtime, &log).persistent().await?;
            assert_eq!(runtime.send(Add(1), "kept/x").await?, expected);
            runtime.close().await?;
        }
        Ok(())
    });
}

#[test]
fn agent_without_state_is_released_only_if_its_type_opted_in() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let register = || runtime.register("fresh", Puppet::factory(&log));
        for refused in [
            register().release_after(MINUTE).await,
            register().max_resident(1).await,
            runtime.release("a/x").await.map(drop),
        ] {
            assert_fails(refused, ErrorKind::InvalidOption, &["releasable"]);
        }
        register().releasable().await?;
        runtime.send(Add(5), "fresh/x").await?;
        assert!(runtime.release("fresh/x").await?);
        assert_eq!(runtime.send(Add(1), "fresh/x").await?, 1);
        Ok(())
    });
}

#[test]
fn ready_made_instance_is_never_released() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register_instance("made/x", Puppet::new(&log)).releasable().await?;
        runtime.send(Add(5), "made/x").await?;
        assert_fails(runtime.release("made/x").await, ErrorKind::InvalidOption, &[]);
        assert_eq!(runtime.send(Add(1), "made/x").await?, 6);
        Ok(())
    });
}

#[test]
fn idle_agent_goes_after_its_idle_time_and_within_half_as_long_again() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        register_kept(&runtime, &log).release_after(MINUTE).await?;
        for round in 1..=6 {
            assert_eq!(runtime.send(Add(1), "kept/x").await?, round);
            sleep(59 * SECOND).await;
            assert_eq!(residents(&runtime), 1);
            sleep(32 * SECOND).await;
            assert_eq!(runtime.inspect().mailboxes, 0);
            sleep(7 * SECOND).await;
        }
        Ok(())
    });
}

#[test]
fn any_kind_of_message_restarts_the_idle_time() {
    paused(async |setup| {
        let (runtime, log, shelf) = on_shelf(setup).await?;
        register_kept(&runtime, &log).persistent().subscribe("news").release_after(MINUTE).await?;
        for _ in 0..10 {
            runtime.send(Add(1), "kept/sent").await?;
            runtime.tell(Add(1), "kept/told").await?;
            runtime.publish(Add(1), "news/published").await?;
            runtime.send(script().shared(), "kept/concurrent").await?;
            runtime.send(script().send(Add(1), "kept/nested"), "a/x").await?;
            sleep(50 * SECOND).await;
        }
        assert_eq!(shelf.contents(), json!({}));
        Ok(())
    });
}

#[test]
fn cap_holds_over_many_keys_and_no_state_is_lost() {
    everywhere(async |setup| {
        let (runtime, log, _) = on_shelf(setup).await?;
        register_kept(&runtime, &log).persistent().max_resident(4).await?;
        for round in 1..=3 {
            for key in 0..50 {
                assert_eq!(runtime.send(Add(1), ("kept", key.to_string())).await?, round);
            }
            eventually(|| runtime.inspect().mailboxes <= 4).await;
        }
        Ok(())
    });
}

#[test]
fn cap_spares_the_agent_that_is_in_constant_use() {
    paused(async |setup| {
        let (runtime, log, shelf) = on_shelf(setup).await?;
        register_kept(&runtime, &log).persistent().max_resident(8).await?;
        for key in 0..100 {
            runtime.send(Add(1), ("kept", key.to_string())).await?;
            runtime.send(Add(1), "kept/hot").await?;
            settle().await;
        }
        assert_eq!(residents(&runtime), 8);
        assert_eq!(shelf.contents().get("kept/hot"), None);
        Ok(())
    });
}

#[test]
fn busy_agents_outlast_the_idle_time_and_the_cap() {
    paused(async |setup| {
        let (runtime, log) = setup.running().await?;
        register_kept(&runtime, &log).release_after(MINUTE).max_resident(1).await?;
        let gate = Gate::default();
        runtime.tell(script().wait(&gate), "kept/handling").await?;
        runtime.tell(script().wait(&gate).shared(), "kept/concurrent").await?;
        runtime.tell(script().spawn_tell(&gate, script(), "a/x"), "kept/spawning").await?;
        sleep(5 * MINUTE).await;
        assert_eq!(residents(&runtime), 3);
        assert_fails(runtime.release("kept/spawning").await, ErrorKind::Busy, &["kept/spawning"]);
        assert_fails(runtime.forget("kept/spawning").await, ErrorKind::Busy, &[]);
        gate.open();
        sleep(SECOND).await;
        runtime.forget("a/x").await?;
        assert_eq!(residents(&runtime), 1);
        Ok(())
    });
}

#[test]
fn release_waits_its_turn_and_the_next_instance_waits_for_the_close_hook() {
    without(Yielding, HELD).paused(async |setup| {
        let ((runtime, log), hook) = (setup.running().await?, Gate::default());
        closing_at(&hook, &log, register_kept(&runtime, &log)).await?;
        let handler = occupy(&runtime, "kept/x", script().note("handled")).await?;
        runtime.tell(Add(5), "kept/x").await?;
        let release = begin(runtime.release("kept/x")).await;
        runtime.tell(script().note("next"), "kept/x").await?;
        handler.open();
        sleep(MINUTE).await;
        assert_eq!(log.take(), ["handled"]);
        hook.open();
        assert!(release.await?);
        assert_eq!(runtime.send(Add(1), "kept/x").await?, 6);
        assert_eq!(log.take(), ["kept/x closed at 5", "next"]);
        Ok(())
    });
}

#[test]
fn handler_that_releases_its_own_agent_gets_an_error_and_not_a_hang() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        register_kept(&runtime, &log).await?;
        let own = script()
            .then(|ctx, _| Box::pin(async { ctx.runtime().release(ctx.id()).await.map(drop) }));
        assert_fails(runtime.send(own, "kept/x").await, ErrorKind::Deadlock, &["kept/x"]);
        Ok(())
    });
}

#[test]
fn agent_stays_when_its_state_cannot_be_saved() {
    without(Store, "it has its own").paused(async |setup| {
        let (runtime, log, shelf) = on_shelf(setup).await?;
        register_kept(&runtime, &log).persistent().release_after(MINUTE).await?;
        runtime.send(Add(5), "kept/x").await?;
        shelf.set_broken(true);
        assert_fails(runtime.release("kept/x").await, ErrorKind::Store, &["kept/x", "disk"]);
        sleep(5 * MINUTE).await;
        assert_fails(runtime.idle().await, ErrorKind::Store, &["kept/x", "disk"]);
        assert_eq!(residents(&runtime), 1);
        shelf.set_broken(false);
        sleep(2 * MINUTE).await;
        assert_eq!((residents(&runtime), shelf.contents()), (0, json!({ "kept/x": 5 })));
        Ok(())
    });
}

#[test]
fn cap_holds_again_once_the_store_is_mended() {
    without(Store, "it has its own").paused(async |setup| {
        let (runtime, log, shelf) = on_shelf(setup).await?;
        register_kept(&runtime, &log).persistent().max_resident(1).await?;
        let first = occupy(&runtime, "kept/x", script()).await?;
        let second = occupy(&runtime, "kept/y", script()).await?;
        shelf.set_broken(true);
        first.open();
        second.open();
        sleep(SECOND).await;
        assert_eq!(residents(&runtime), 2);
        shelf.set_broken(false);
        sleep(10 * MINUTE).await;
        assert_eq!(residents(&runtime), 1);
        Ok(())
    });
}

#[test]
fn agent_never_starts_afresh_because_its_state_cannot_be_read() {
    without(Store, "it has its own").everywhere(async |setup| {
        let (runtime, log, shelf) = on_shelf(setup).await?;
        register_kept(&runtime, &log).persistent().await?;
        runtime.send(Add(5), "kept/x").await?;
        runtime.release("kept/x").await?;
        shelf.set_broken(true);
        let refused =
            assert_fails(runtime.send(Add(1), "kept/x").await, ErrorKind::Store, &["disk"]);
        assert!(!refused.may_have_run());
        shelf.set_broken(false);
        assert_eq!(runtime.send(Add(1), "kept/x").await?, 6);
        Ok(())
    });
}

#[test]
fn forgotten_agent_loses_its_saved_state_whether_live_or_not() {
    everywhere(async |setup| {
        let (runtime, log, shelf) = on_shelf(setup).await?;
        register_kept(&runtime, &log).persistent().await?;
        for agent in ["kept/live", "kept/released"] {
            runtime.send(Add(5), agent).await?;
            runtime.release(agent).await?;
        }
        runtime.activate("kept/live").await?;
        assert!(runtime.forget("kept/live").await?);
        assert!(!runtime.forget("kept/released").await?);
        assert_eq!((residents(&runtime), shelf.contents()), (0, json!({})));
        assert_eq!(runtime.send(Add(1), "kept/live").await?, 1);
        Ok(())
    });
}

#[test]
fn addresses_and_subscriptions_reach_one_instance_across_releases() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        register_kept(&runtime, &log).subscribe("news").await?;
        let old = runtime.address::<Puppet>("kept/x")?;
        for round in 1..=20 {
            let new = runtime.address::<Puppet>("kept/x")?;
            let order = if round % 2 == 0 { [&old, &new] } else { [&new, &old] };
            runtime.tell(Add(1), order[0]).await?;
            runtime.send(script().publish(Add(1), "news/x"), "a/x").await?;
            runtime.tell(Add(1), "kept/x").await?;
            assert_eq!(runtime.send(Add(1), order[1]).await?, 4 * round);
            assert!(runtime.release("kept/x").await?);
            runtime.idle().await?;
            assert_eq!(runtime.inspect().mailboxes, 1);
        }
        Ok(())
    });
}
