//! Runs, without HTTP.

use agentbus::prelude::*;
use agentbus::{Delivery, Intervention, MemoryStore, Payload, Verdict};
use agentbus_serve::{EventId, RunId, Runs};
use agentbus_sqlite::SqliteStore;
use tokio::time::{Instant, sleep};

use crate::support::*;

async fn whole(world: &World, id: &RunId) -> Result<String> {
    Ok(Reader::default().finish(world, id).await?.summary())
}

#[tokio::test(start_paused = true)]
async fn a_run_goes_on_without_its_client_who_gets_each_event_once() -> Result<()> {
    for store in stores() {
        let (world, began) = (World::new(store.as_ref()).await?, Instant::now());
        let (id, mut reader) = (world.start("1", "a b !ask c").await?, Reader::default());
        reader.read(&world, &id, 1).await?;
        assert_eq!(began.elapsed().as_secs(), 1, "an event comes when it is emitted");
        reader.read(&world, &id, 1).await?;
        sleep(600 * SECOND).await;
        world.start("1", "a b !ask c").await?;
        assert_eq!(reader.finish(&world, &id).await?.summary(), "a b inner c | 0 | ann 1");
        assert_eq!(whole(&world, &id).await?, "a b inner c | 0 | ann 1");
        assert_eq!(world.start("1", "other").await.unwrap_err().kind(), ErrorKind::Conflict);
        assert_eq!(world.begun.count(), 1);
        world.runtime.stop_when_idle().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_reader_is_told_of_an_attempt_that_was_rolled_back() -> Result<()> {
    let world = World::new(Some(&MemoryStore::new())).await?;
    let (id, mut away) = (world.start("1", "a !attempt !panic b").await?, Reader::default());
    away.read(&world, &id, 2).await?;
    assert_eq!(whole(&world, &id).await?, "a 2 b | 1 | ann 1");
    assert_eq!(away.finish(&world, &id).await?.summary(), "a 2 b | 1 | ann 1");

    let id = world.start("2", "a !fail").await?;
    assert_eq!(whole(&world, &id).await?, " | 1 | HandlerFailed");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_outlasts_a_crash_at_any_moment() -> Result<()> {
    for half_seconds in 0..16 {
        let store = MemoryStore::new();
        let world = World::new(Some(&store)).await?;
        let (id, mut reader) = (world.start("1", "a !ask b c").await?, Reader::default());
        let _ =
            tokio::time::timeout(SECOND * half_seconds / 2, reader.read(&world, &id, usize::MAX))
                .await;
        drop(world);
        let world = World::new(Some(&store)).await?;
        sleep(SECOND * (half_seconds % 2) * 100).await;
        let reader = reader.finish(&world, &id).await?;
        let late = Reader::default().finish(&world, &id).await?;
        assert_eq!((&reader.words, reader.last), (&late.words, late.last));
        assert_eq!(late.summary(), "a inner b c | 0 | ann 1", "after {half_seconds}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn message_ids_are_remembered_for_as_long_as_a_run_may_send_its_request_again() -> Result<()>
{
    let world = World::new(Some(&MemoryStore::new())).await?;
    for _repeat in 0..2 {
        assert_eq!(
            world.runtime.send(Say("a".into()), "speaker/a").message_id("1").await?,
            "nobody 1"
        );
        sleep(7000 * SECOND).await;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_is_no_end_of_a_run() -> Result<()> {
    let store = MemoryStore::new();
    let world = World::new(Some(&store)).await?;
    let id = world.start("1", "a b c d").await?;
    Reader::default().read(&world, &id, 1).await?;
    world.runtime.shutdown(SECOND).await?.failures.map_or(Ok(()), Err)?;
    assert_eq!(whole(&World::new(Some(&store)).await?, &id).await?, "a b c d | 0 | ann 1");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_plain_agents_run_begins_anew_after_a_shutdown() -> Result<()> {
    let (store, id) = (MemoryStore::new(), RunId::new("ann", "helper/a", "1")?);
    let world = World::new(Some(&store)).await?;
    world.runs.start(&world.runtime.scope().open(), &id, Say("a b c d".into())).await?;
    Reader::default().read(&world, &id, 1).await?;
    world.runtime.shutdown(2 * SECOND).await?.failures.map_or(Ok(()), Err)?;
    assert_eq!(whole(&World::new(Some(&store)).await?, &id).await?, "a b c d | 0 | nobody 1");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_is_cancelled_by_its_id_or_its_deadline() -> Result<()> {
    for store in stores() {
        let world =
            World::with(store.as_ref(), Runs::builder("speech").timeout(SECOND * 7 / 2)).await?;
        let id = world.start("1", "a b c d e").await?;
        Reader::default().read(&world, &id, 2).await?;
        assert!(world.runs.cancel(&id).await? && world.runs.cancel(&id).await?);
        assert!(!world.runs.cancel(&run_id("none")).await?);
        assert_eq!(whole(&world, &id).await?, "a b | 0 | Cancelled");
        assert_eq!(
            whole(&world, &world.start("2", "a b c d e").await?).await?,
            "a b c | 0 | Timeout"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_expires_and_leaves_nothing() -> Result<()> {
    for store in stores() {
        let world =
            World::with(store.as_ref(), Runs::builder("speech").keep(1000 * SECOND)).await?;
        let id = world.start("1", "a").await?;
        assert!(world.runs.attach(&run_id("none"), EventId::default()).await?.is_none());
        sleep(990 * SECOND).await;
        assert_eq!(whole(&world, &id).await?, "a | 0 | ann 1");
        sleep(20 * SECOND).await;
        assert!(world.runs.attach(&id, EventId::default()).await?.is_none());
        sleep(3000 * SECOND).await;
        let (operations, start) = (world.runtime.operations(), Default::default());
        let agents = operations.agents("", &start, 10).await?.items;
        assert_eq!(Vec::from_iter(agents.iter().map(|it| it.id.as_str())), ["speaker/a"]);
        assert_eq!(world.runtime.inspect().timers, 0);
        assert!(store.is_none() || operations.reminders(None, &start, 10).await?.items.is_empty());
        assert_eq!(whole(&world, &world.start("1", "b").await?).await?, "b | 0 | ann 2");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_caller_has_only_so_many_runs_under_way() -> Result<()> {
    let world = World::with(None, Runs::builder("speech").max_running(1)).await?;
    let long = ["a"; 300].join(" ");
    let id = world.start("1", &long).await?;
    sleep(200 * SECOND).await;
    assert_eq!(world.start("2", "b").await.unwrap_err().kind(), ErrorKind::Overloaded);
    world.start("1", &long).await?;
    assert_eq!(world.start("1", "other").await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(world.start("2", "b").await.unwrap_err().kind(), ErrorKind::Overloaded);
    let others = RunId::new("bo", "speaker/b", "2")?;
    world.runs.start(&world.runtime.scope().open(), &others, Say("b".into())).await?;
    world.runs.cancel(&id).await?;
    world.start("2", "b").await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn events_are_kept_up_to_a_bound() -> Result<()> {
    for store in stores() {
        let world = World::new(store.as_ref()).await?;
        let id = world.start("1", &["!large"; 5].join(" ")).await?;
        sleep(600 * SECOND).await;
        let reader = Reader::default().finish(&world, &id).await?;
        assert!(reader.words == vec!["é".repeat(1 << 19); 5] && reader.result.unwrap().is_ok());
        let id = world.start("2", &["!large"; 50].join(" ")).await?;
        let error = Reader::default().finish(&world, &id).await?.result.unwrap().unwrap_err();
        assert!(
            error.kind() == ErrorKind::LimitExceeded && error.to_string().contains("6 MiB"),
            "{error}"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_cannot_be_stored_ends_the_run() -> Result<()> {
    let world = World::new(Some(&MemoryStore::new())).await?;
    let id = RunId::new("ann", "helper/a", "1")?;
    world.runs.start(&world.runtime.scope().open(), &id, Say("a !huge".into())).await?;
    let ended = tokio::time::timeout(100 * SECOND, whole(&world, &id)).await;
    assert_eq!(ended.expect("it does not end")?, "a | 0 | Codec");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn erasing_an_agent_erases_its_runs() -> Result<()> {
    for store in stores() {
        let world = World::new(store.as_ref()).await?;
        let (ended, others) =
            (world.start("1", "secret").await?, RunId::new("ann", "speaker/a#speaker#", "1")?);
        whole(&world, &ended).await?;
        world.runs.start(&world.runtime.scope().open(), &others, Say("kept".into())).await?;
        let running = world.start("2", &["secret"; 50].join(" ")).await?;
        let reading = async { Reader::default().finish(&world, &running).await.map(drop) };
        let erasing = async {
            sleep(5 * SECOND).await;
            world.runtime.operations().erase(["speaker/a"]).await
        };
        tokio::join!(reading, erasing).1?;
        sleep(600 * SECOND).await;
        for id in [ended, running] {
            assert!(world.runs.attach(&id, EventId::default()).await?.is_none());
        }
        assert_eq!(whole(&world, &others).await?, "kept | 0 | nobody 1");
        world.runtime.stop().await?;
        assert!(!world.runtime.snapshot().await?.to_json().contains("secret"));
        assert_eq!(world.begun.count(), 3);
    }
    Ok(())
}

#[tokio::test]
async fn a_backup_has_runs() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let world = World::new(Some(&MemoryStore::new())).await?;
    let (id, mut archive) = (world.start("1", "a").await?, Vec::new());
    let before = Reader::default().finish(&world, &id).await?;
    world.runtime.operations().backup(&mut archive).await?;

    let store = || SqliteStore::new(folder.path().join("restored.db"));
    Runtime::builder().store(store()).restore(std::io::Cursor::new(archive)).await?;
    let world = World::stopped(Runtime::builder().store(store()), Runs::builder("speech")).await?;
    world.runtime.start().await?;
    let after = Reader::default().finish(&world, &id).await?;
    assert_eq!((after.summary(), after.last), (before.summary(), before.last));
    Ok(())
}

struct Censor;

#[agentbus::async_trait]
impl Intervention for Censor {
    async fn on_send(
        &self,
        message: &mut Payload,
        _: &Delivery,
    ) -> Result<Verdict, agentbus::BoxError> {
        message
            .downcast_mut()
            .into_iter()
            .for_each(|Say(text)| *text = text.replace("rude", "kind"));
        Ok(Verdict::Pass)
    }
}

#[tokio::test(start_paused = true)]
async fn interventions_see_a_runs_request() -> Result<()> {
    let builder = Runtime::builder().store(MemoryStore::new()).intervention(Censor);
    let world = World::stopped(builder, Runs::builder("speech")).await?;
    world.runtime.start().await?;
    assert_eq!(whole(&world, &world.start("1", "a rude b").await?).await?, "a kind b | 0 | ann 1");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_has_the_same_effect_keys_after_a_restore() -> Result<()> {
    let stopped =
        || World::stopped(Runtime::builder().store(MemoryStore::new()), Runs::builder("speech"));
    let (backup, mut keys) = (stopped().await?.runtime.snapshot().await?, Vec::new());
    for id in ["1", "1", "2"] {
        let world = stopped().await?;
        world.runtime.restore(&backup).await?;
        world.runtime.start().await?;
        keys.push(whole(&world, &world.start(id, "!key").await?).await?);
    }
    assert!(keys[0] == keys[1] && keys[0] != keys[2], "{keys:?}");
    Ok(())
}
