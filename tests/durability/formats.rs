//! Data that releases and AutoGen wrote. The files in `format-1` and `format-2` must never change.
//!
//! Those of format 1 hold what `snapshots::fill` leaves, and those of format 2 what [`fill_more`] does.
//! In the SQLite files, the reminder was then made due at time zero and the notes never to expire, so that
//! the date does not matter.

use std::path::Path;

use agentbus::prelude::*;
use agentbus::{RuntimeState, Snapshot};

use crate::fixtures::*;
use crate::snapshots::{assert_durable_part, assert_restores, fill};
use crate::waiting::{Apply, Decide, Office, apply_and_leave};

const SETUP: Setup = Setup(Flavor::Single, Host::Paused);
/// That of [`assert_key`]'s effect, in a store without an identity and in one that is called `fixture`.
const KEYS: [&str; 2] =
    ["995742cd-416b-58ee-b327-49649cbc7613", "e0ee1500-bcdc-55f3-ac6a-75936f41d4f9"];

async fn assert_key(world: &World, runtime: &Runtime, key: &str) -> Result<()> {
    runtime.send(ops([Op::Effect(ops([]))]), "durable/keyed").message_id("k").await?;
    assert_eq!(world.log.take(), [key]);
    Ok(())
}

#[test]
fn sqlite_file_of_format_1_opens_whole_and_keeps_its_keys() {
    SETUP.run(async |setup| {
        let world = World::new(setup, Disk::sqlite());
        std::fs::write(world.file(), include_bytes!("format-1/agents.db"))?;
        // The second runtime opens the migrated file.
        let runtime = world.stopped().await?;
        let runtime = world.crash(runtime).await?;
        assert_durable_part(&world, &runtime).await?;
        assert_key(&world, &runtime, KEYS[0]).await
    });
}

#[test]
fn snapshot_of_format_1_restores_whole_and_keeps_its_keys() {
    SETUP.run(async |setup| {
        let world = World::new(setup, Disk::sqlite());
        assert_restores(&world, include_str!("format-1/snapshot.json")).await?;
        assert_key(&world, &world.running().await?, KEYS[0]).await
    });
}

async fn with_office(world: &World, identity: &str) -> Result<Runtime> {
    let runtime = world.stopped_with(Runtime::builder().store_identity(identity)).await?;
    runtime.register("office", Office::factory(world)).durable().await.map(|()| runtime)
}

/// Adds what format 2 has: a deferred request, and a reply and mail under an identity.
async fn fill_more(world: &World, runtime: &Runtime) -> Result<()> {
    let scope = runtime.scope().identity(User("ann".into())).open();
    runtime.start().await?;
    apply_and_leave(world, runtime).await;
    scope.send(ops([ask(add(2), "durable/asked")]), "durable/own").message_id("own").await?;
    runtime.stop().await?;
    fill(runtime).await?;
    scope.tell(ops([Op::LogUser]), "durable/own").await?;
    scope.detach();
    Ok(())
}

async fn assert_format_2(world: &World, runtime: &Runtime) -> Result<()> {
    runtime.start().await?;
    let repeat = || ops([ask(add(2), "durable/asked")]);
    let scope = runtime.scope().identity(User("ann".into())).open();
    assert_eq!(scope.send(repeat(), "durable/own").message_id("own").await?, 2);
    let stranger = runtime.send(repeat(), "durable/own").message_id("own").await;
    assert_fails(stranger, ErrorKind::Conflict, &["another identity"]);
    assert_eq!(world.log.take(), ["ann"]);
    runtime.send(Decide::Grant(5), "office/x").await?;
    assert_eq!(runtime.send(Apply, "office/x").message_id("a").await?, 5);
    assert_durable_part(world, runtime).await?;
    assert_key(world, runtime, KEYS[1]).await
}

fn format_2_opens_whole(folder: &'static str) {
    SETUP.run(async move |setup| {
        let (world, folder) = (World::new(setup, Disk::sqlite()), Path::new(folder));
        std::fs::copy(folder.join("agents.db"), world.file())?;
        assert_format_2(&world, &with_office(&world, "other").await?).await?;

        let (world, json) =
            (world.elsewhere(), std::fs::read_to_string(folder.join("snapshot.json"))?);
        let runtime = with_office(&world, "other").await?;
        runtime.restore(&Snapshot::from_json(&json)?).await?;
        assert_format_2(&world, &runtime).await
    });
}

#[test]
fn sqlite_file_and_snapshot_of_format_2_open_whole() {
    format_2_opens_whole(concat!(env!("CARGO_MANIFEST_DIR"), "/durability/format-2"));
}

#[test]
#[ignore = "writes the files for a new format, to target/tmp"]
fn sqlite_file_and_snapshot_of_today_open_whole() {
    const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");
    SETUP.run(async |setup| {
        let (world, folder) = (World::new(setup, Disk::sqlite()), Path::new(FOLDER));
        let runtime = with_office(&world, "fixture").await?;
        fill_more(&world, &runtime).await?;
        std::fs::write(folder.join("snapshot.json"), runtime.snapshot().await?.to_json() + "\n")?;
        let _unhandled = runtime.close().await;
        let timeless =
            "UPDATE reminders SET due = 0; UPDATE new_notes SET expires = max(expires, 1 << 62)";
        rusqlite::Connection::open(world.file()).unwrap().execute_batch(timeless).unwrap();
        Ok(std::fs::copy(world.file(), folder.join("agents.db")).map(drop)?)
    });
    format_2_opens_whole(FOLDER);
}

#[test]
fn state_that_python_autogen_saved_loads_and_is_durable() {
    in_every_world(async |world| {
        let states: RuntimeState =
            serde_json::from_str(include_str!("autogen-state.json")).unwrap();
        let runtime = world.stopped().await?;
        assert_eq!(runtime.load_state(states).await?, [id("stateless/default")]);
        assert_eq!(total(&world.crash(runtime).await?, "durable/repo/42 ✓").await?, 42);
        Ok(())
    });
}
