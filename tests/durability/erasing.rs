//! Erasing durable agents, on every store.

use std::time::Duration;

use agentbus::ops::Cursor;
use agentbus::prelude::*;

use crate::fixtures::*;
use crate::operations::{agents, until_buried, until_busy};

const ADDRESS: &str = "12 Rue Morgue";
/// The text is in its key too.
const ANN: &str = "durable/ann of 12 Rue Morgue";

fn secret() -> Op {
    Op::Log(ADDRESS.repeat(400))
}

/// Gives Ann one of each kind of record, and Bo some beside them.
async fn fill(world: &World, runtime: &Runtime) -> Result<()> {
    for n in 0..20 {
        runtime
            .send(ops([Op::Log(ADDRESS.into()), Op::Effect(ops([]))]), ANN)
            .message_id(format!("{n}"))
            .await?;
        runtime.send(add(1), "durable/bo").message_id(format!("{n}")).await?;
    }
    runtime
        .send(ops([ask(ops([secret()]), "durable/bo"), tell(ops([secret()]), "durable/bo")]), ANN)
        .await?;
    let later = |to: &str| Op::After(DAY / 2, ops([secret()]), to.into());
    runtime.send(ops([later(ANN), later("durable/bo")]), ANN).await?;
    runtime.tell(add(1), "durable/bo").after(DAY / 2).await?;
    runtime.tell(ops([secret(), Op::Fail]), ANN).await?;
    runtime.tell(ops([Op::Fail]), "durable/bo").await?;
    until_buried(runtime, 2).await?;
    runtime.tell(ops([secret(), first_time("stuck", Op::Hang)]), ANN).await?;
    world.until_met("stuck", 1).await;
    runtime.tell(ops([secret()]), ANN).await
}

async fn assert_only_ann_is_gone(world: &World, runtime: &Runtime) -> Result<()> {
    let (operations, start) = (runtime.operations(), Cursor::default());
    let ann = operations.agent(ANN).await?;
    assert!(ann.is_none(), "{ann:?}");
    assert_eq!(agents(runtime, "").await?, ["durable/bo"]);
    assert_eq!(operations.journal(ANN, &start, 100).await?.items.len(), 0);
    assert_eq!(operations.journal("durable/bo", &start, 100).await?.items.len(), 20);
    assert_eq!(
        (operations.reminders(None, &start, 10).await?.items.len(), buried(runtime).await?.len()),
        (1, 1)
    );
    let has_address =
        |bytes: &[u8]| bytes.windows(ADDRESS.len()).any(|it| it == ADDRESS.as_bytes());
    let mut archive = Vec::new();
    operations.backup(&mut archive).await?;
    assert!(!has_address(&archive));
    if let Disk::Sqlite(folder) = &world.disk {
        for file in std::fs::read_dir(folder.path())? {
            let path = file?.path();
            assert!(!has_address(&std::fs::read(&path)?), "{path:?}");
        }
    }
    Ok(())
}

#[test]
fn all_that_an_agent_has_goes_while_it_is_stuck_and_its_text_leaves_the_file() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        fill(&world, &runtime).await?;
        let waiting = begin(runtime.send(add(1), ANN)).await;
        until_busy(&runtime, ANN, |it| it.queued == 2).await?;

        let erased = runtime.operations().erase([ANN, "durable/an"]).await?;
        assert_eq!((erased.agents, erased.not_found), (1, vec![id("durable/an")]));
        assert_eq!((erased.mail, erased.reminders, erased.dead_letters), (2, 2, 2));
        assert_fails(waiting.await, ErrorKind::Dropped, &["erased"]);
        assert_only_ann_is_gone(&world, &runtime).await?;

        let runtime = world.crash(runtime).await?;
        assert_only_ann_is_gone(&world, &runtime).await?;
        assert_eq!((total(&runtime, ANN).await?, total(&runtime, "durable/bo").await?), (0, 20));
        Ok(())
    });
}

#[test]
fn a_runtime_without_the_type_erases_as_much() {
    in_every_world(async |world| {
        let runtime = world.running_with(Runtime::builder().grace_period(Duration::ZERO)).await?;
        fill(&world, &runtime).await?;
        let _failures = runtime.close().await;

        let bare = world.bare(Runtime::builder());
        if !matches!(world.disk, Disk::Cluster(..)) {
            let busy = bare.operations().overview().await?.busy;
            assert_eq!(
                Vec::from_iter(busy.iter().map(|it| (it.id.as_str(), it.queued))),
                [(ANN, 2)]
            );
        }
        let erased = bare.operations().erase([ANN]).await?;
        assert_eq!((erased.mail, erased.reminders, erased.dead_letters), (2, 2, 1));
        assert_only_ann_is_gone(&world, &bare).await?;
        world.register(&bare, "durable").durable().await?;
        bare.start().await?;
        assert_eq!(total(&bare, ANN).await?, 0);
        Ok(())
    });
}

#[test]
fn mail_that_is_only_in_the_store_goes_too_and_none_of_it_is_handled() {
    in_every_world(async |world| {
        let runtime = world
            .running_with(Runtime::builder().mailbox_capacity(300).overload_limit(300))
            .await?;
        runtime.tell(ops([first_time("stuck", Op::Hang)]), "durable/x").await?;
        world.until_met("stuck", 1).await;
        for _ in 0..3 {
            runtime
                .send(
                    Ops(vec![tell(ops([Op::Log("handled".into())]), "durable/x"); 250]),
                    "durable/sender",
                )
                .await?;
        }
        assert_eq!(runtime.operations().erase(["durable/x"]).await?.mail, 750);
        assert_eq!(runtime.send(add(1), "durable/x").await?, 1);
        assert_eq!(
            (total(&world.crash(runtime).await?, "durable/x").await?, world.log.take()),
            (1, vec![])
        );
        Ok(())
    });
}

#[test]
fn an_agent_that_is_busy_with_its_message_keeps_the_effects_of_that() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        let work = ops([Op::Effect(ops([])), first_time("stuck", Op::Hang)]);
        runtime.send(ops([tell(work, "durable/bo")]), ANN).await?;
        world.until_met("stuck", 1).await;
        runtime.operations().erase([ANN]).await?;
        let runtime = world.crash(runtime).await?;
        assert_eq!((total(&runtime, "durable/bo").await?, world.log.take().len()), (10, 1));
        Ok(())
    });
}

#[test]
fn a_reminder_that_is_being_sent_does_not_bring_it_back() {
    in_every_world(async |world| {
        let runtime = world.running().await?;
        for _ in 0..5 {
            runtime.tell(add(1), "durable/x").every(Duration::from_millis(2)).await?;
            while total(&runtime, "durable/x").await? < 2 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            assert_eq!(runtime.operations().erase(["durable/x"]).await?.reminders, 1);
            runtime.send(ops([Op::Sleep(Duration::from_millis(30))]), "plain/clock").await?;
            assert!(runtime.operations().agent("durable/x").await?.is_none());
        }
        Ok(())
    });
}

#[test]
fn an_erasure_that_the_store_cuts_short_loses_no_mail_and_can_be_repeated() {
    in_local_worlds(async |world| {
        let runtime = world.stopped().await?;
        for _ in 0..3 {
            runtime.tell(add(1), "durable/x").await?;
        }
        world.breaker.fill_after(3);
        assert_fails(runtime.operations().erase(["durable/x"]).await, ErrorKind::Store, &["full"]);
        world.breaker.set_broken(false);
        let left = runtime.operations().mail("durable/x", &Cursor::default(), 5).await?.items.len();
        assert_eq!((runtime.operations().erase(["durable/x"]).await?.mail, left), (2, 2));
        assert_eq!(total(&world.crash(runtime).await?, "durable/x").await?, 0);
        Ok(())
    });
}
