//! A whole runtime, copied and restored.

use agentbus::Snapshot;
use agentbus::prelude::*;
use tokio::time::sleep;

use crate::fixtures::*;

/// Gives a stopped runtime some of everything that a snapshot or a store holds.
pub(crate) async fn fill(runtime: &Runtime) -> Result<()> {
    runtime.add_subscription(Subscription::prefix("sport.", "durable")?.with_id("sport")).await?;
    runtime.start().await?;
    runtime.send(ops([Op::Append(1)]), "durable/x").message_id("first").await?;
    runtime.send(ops([Op::Append(1)]), "plain/x").await?;
    runtime
        .tell(ops([Op::Effect(ops([])), Op::Meet("dead".into(), 1, ops([Op::Fail]))]), "durable/y")
        .await?;
    runtime.stop_when_idle().await.unwrap_err();
    runtime.publish(ops([Op::Append(2)]), "news/x").await?;
    runtime.tell(ops([Op::Append(3)]), "plain/x").await?;
    for agent in ["durable/x", "plain/x"] {
        runtime.tell(ops([Op::Append(4)]), agent).after(MINUTE).await?;
    }
    runtime.tell(add(1), "plain/ticker").every(MINUTE).await.map(drop)
}

/// Checks the durable part of what [`fill`] left, in a runtime that has been started.
pub(crate) async fn assert_durable_part(world: &World, runtime: &Runtime) -> Result<()> {
    assert_eq!(runtime.send(ops([Op::Append(1)]), "durable/x").message_id("first").await?, 1);
    sleep(MINUTE + 30 * SECOND).await;
    runtime.publish(ops([Op::Append(5)]), "sport.golf/x").await?;
    assert_eq!(total(runtime, "durable/x").await?, 1245);

    runtime.send(ops([Op::Meet("dead".into(), 0, ops([]))]), "plain/z").await?;
    runtime.requeue_dead_letter(runtime.stored_dead_letters(0).await?[0].number()).await?;
    assert_eq!((total(runtime, "durable/y").await?, world.log.take().len()), (10, 0));
    Ok(())
}

pub(crate) async fn assert_restores(world: &World, json: &str) -> Result<()> {
    let runtime = world.stopped().await?;
    runtime.restore(&Snapshot::from_json(json)?).await?;
    runtime.start().await?;
    assert_durable_part(world, &runtime).await?;
    assert_eq!(
        (total(&runtime, "plain/x").await?, total(&runtime, "plain/ticker").await?),
        (1234, 1)
    );
    runtime.stop_when_idle().await
}

#[test]
fn snapshot_restores_everything_any_number_of_times_and_the_original_goes_on() {
    in_paused_worlds(async |world| {
        let runtime = world.stopped().await?;
        fill(&runtime).await?;
        let json = runtime.snapshot().await?.to_json();
        world.log.take();
        runtime.start().await?;
        assert_durable_part(&world, &runtime).await?;
        assert_restores(&world.elsewhere(), &json).await?;
        assert_restores(&world.elsewhere(), &json).await
    });
}

#[test]
fn snapshot_of_a_busy_runtime_is_one_instant() {
    in_local_worlds(async |world| {
        let (runtime, agents) = (world.running().await?, ["durable/a", "plain/b", "plain/c"]);
        let relay =
            (0..30).fold(ops([]), |next, hop| ops([Op::Add(1), tell(next, agents[hop % 3])]));
        for agent in agents {
            runtime.tell(relay.clone(), agent).await?;
        }
        runtime.stop().await?;
        let copy = world.elsewhere().stopped().await?;
        copy.restore(&runtime.snapshot().await?).await?;
        copy.start().await?;
        copy.stop_when_idle().await?;
        let states = copy.save_state().await?;
        assert_eq!(states.values().map(|it| it["total"].as_i64().unwrap()).sum::<i64>(), 90);
        Ok(())
    });
}

#[test]
fn runtime_without_a_store_has_snapshots_and_its_timers_keep_their_names() {
    in_paused_worlds(async |world| {
        let new = async || {
            let runtime = world.setup.build(Runtime::builder());
            world.register(&runtime, "plain").await.map(|()| runtime)
        };
        let (runtime, copy) = (new().await?, new().await?);
        runtime
            .tell(ops([Op::Add(1), Op::After(MINUTE, add(10), "plain/x".into())]), "plain/x")
            .await?;
        runtime.step().await?;
        runtime.tell(ops([Op::CancelTimer]), "plain/x").await?;
        copy.activate("plain/x").await?;
        copy.restore(&runtime.snapshot().await?).await?;
        assert_eq!(copy.inspect().timers, 1);
        copy.start().await?;
        copy.idle().await?;
        assert_eq!(total(&copy, "plain/x").await?, 1);
        Ok(())
    });
}

#[test]
fn what_cannot_be_copied_or_does_not_fit_is_an_error_and_changes_nothing() {
    in_paused_worlds(async |world| {
        let runtime = world.stopped().await?;
        fill(&runtime).await?;
        let snapshot = runtime.snapshot().await?;
        assert_fails(runtime.restore(&snapshot).await, ErrorKind::State, &["of its own"]);
        runtime.tell(Stray(1), "plain/x").await?;
        assert_fails(runtime.snapshot().await, ErrorKind::Codec, &["Stray", "wire name"]);
        runtime.start().await?;
        assert_fails(runtime.snapshot().await, ErrorKind::AlreadyStarted, &["stopped"]);

        let elsewhere = world.elsewhere();
        let partial = elsewhere.bare(Runtime::builder());
        elsewhere.register(&partial, "durable").durable().await?;
        assert_fails(partial.restore(&snapshot).await, ErrorKind::UnknownType, &["plain"]);
        elsewhere.register(&partial, "plain").await?;
        partial.restore(&snapshot).await?;

        let json = snapshot.to_json();
        assert_fails(Snapshot::from_json(&json[..99]), ErrorKind::State, &["snapshot", "EOF"]);
        let newer = json.replacen("\"format\":2", "\"format\":3", 1);
        assert_fails(Snapshot::from_json(&newer), ErrorKind::State, &["format 3"]);
        Ok(())
    });
}
