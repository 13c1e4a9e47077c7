//! Runs as they are stored. The fixture is never written again once its version is released.

use agentbus::prelude::*;
use agentbus::{MemoryStore, Snapshot};
use agentbus_serve::Runs;

use crate::support::*;

const CENTURY: std::time::Duration = std::time::Duration::from_secs(99 * 365 * 24 * 3600);

async fn stopped(store: &MemoryStore) -> Result<World> {
    World::stopped(
        Runtime::builder().store(store.clone()),
        Runs::builder("speech").timeout(CENTURY),
    )
    .await
}

#[tokio::test(start_paused = true)]
async fn stored_runs_open_whole() -> Result<()> {
    let world = stopped(&MemoryStore::new()).await?;
    world.runtime.restore(&Snapshot::from_json(include_str!("../fixtures/runs.json"))?).await?;
    world.runtime.start().await?;
    let ended = Reader::default().finish(&world, &run_id("ended")).await?;
    assert_eq!(
        (ended.summary().as_str(), ended.last.to_string().as_str()),
        ("a inner b | 0 | ann 1", "3-90153087004a7851")
    );
    assert_eq!(
        Reader::default().finish(&world, &run_id("running")).await?.summary(),
        "c d | 0 | ann 2"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
#[ignore = "it writes a fixture, into the target folder"]
async fn write_runs_of_today() -> Result<()> {
    let store = MemoryStore::new();
    let world = stopped(&store).await?;
    world.runtime.start().await?;
    Reader::default().finish(&world, &world.start("ended", "a !ask b").await?).await?;
    Reader::default().read(&world, &world.start("running", "c d").await?, 1).await?;
    drop(world);
    let snapshot = stopped(&store).await?.runtime.snapshot().await?;
    Ok(std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/runs.json"), snapshot.to_json())?)
}
