//! Archives, from every store into every store.

use std::io::{self, Cursor as Input};
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use agentbus::MemoryStore;
use agentbus::ops::{ArchiveSummary, Cursor, DeadLetterFilter};
use agentbus::prelude::*;
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, ReadBuf};

use crate::fixtures::*;
use crate::operations::{until_buried, until_busy};

const SETUP: Setup = Setup(Flavor::Multi, Host::Threads);

fn disks() -> Vec<Disk> {
    Disk::all().into_iter().chain(Engine::all().into_iter().map(Disk::cluster)).collect()
}

async fn backup(runtime: &Runtime) -> Result<Vec<u8>> {
    let mut archive = Vec::new();
    runtime.operations().backup(&mut archive).await.map(|_| archive)
}

async fn restore(world: &World, archive: &[u8]) -> Result<ArchiveSummary> {
    world.on_disk(Runtime::builder()).restore(Input::new(archive)).await
}

/// Leaves one of each kind of record, and a handler that is stuck behind one effect and within another.
async fn fill(world: &World, runtime: &Runtime) -> Result<()> {
    runtime.send(add(5), "durable/a\0␀").message_id("paid").await?;
    runtime.add_subscription(Subscription::topic("late", "durable")?).await?;
    runtime.tell(add(1), "durable/a\0␀").every(Duration::from_secs(3_000_000_000)).await?;
    runtime.tell(ops([first_time("fails", Op::Fail), Op::Add(7)]), "durable/failed").await?;
    until_buried(runtime, 1).await?;
    let stuck = ops([Op::Effect(ops([])), Op::Effect(ops([first_time("stuck", Op::Hang)]))]);
    runtime.tell(stuck, "durable/b").await?;
    for digit in 1..=3 {
        runtime.tell(ops([Op::Append(digit)]), "durable/b").await?;
    }
    world.until_met("stuck", 1).await;
    Ok(())
}

/// Gives the reminder's due time, and the key of the effect that has run again.
async fn assert_filled(world: &World) -> Result<String> {
    world.visit("stuck");
    world.visit("fails");
    let runtime = world.running().await?;
    assert_eq!(total(&runtime, "durable/b").await?, 20_123);
    assert_eq!(runtime.send(add(5), "durable/a\0␀").message_id("paid").await?, 5);
    runtime.publish(add(1), "late/a\0␀").await?;
    runtime.publish(add(1), "news/a\0␀").await?;
    assert_eq!(total(&runtime, "durable/a\0␀").await?, 7);
    let (operations, all) = (runtime.operations(), DeadLetterFilter::default());
    assert_eq!(operations.dead_letters(&all, &Cursor::default(), 5).await?.items[0].tries, Some(1));
    operations.requeue(&all).await?;
    assert_eq!(total(&runtime, "durable/failed").await?, 7);
    Ok(format!("{:?} {:?}", due_times(&runtime).await?, world.log.take()))
}

async fn due_times(runtime: &Runtime) -> Result<Vec<std::time::SystemTime>> {
    Ok(runtime
        .operations()
        .reminders(None, &Cursor::default(), 5)
        .await?
        .items
        .iter()
        .map(|it| it.due)
        .collect())
}

#[test]
fn an_archive_of_any_store_restores_whole_into_any_store() {
    SETUP.run(async |setup| {
        for source in disks() {
            let world = World::new(setup, source);
            let runtime = world.running().await?;
            fill(&world, &runtime).await?;
            let (archive, keys) = (backup(&runtime).await?, world.log.take());
            let expected = format!("{:?} {:?}", due_times(&runtime).await?, &keys[1..]);
            for target in disks() {
                let copy = World::new(setup, target);
                let summary = restore(&copy, &archive).await?;
                assert_eq!(
                    (summary.states, summary.mail, summary.reminders, summary.dead_letters),
                    (1, 4, 1, 1)
                );
                assert_eq!(assert_filled(&copy).await?, expected);
            }
        }
        Ok(())
    });
}

#[test]
fn a_store_that_has_only_been_started_on_is_still_empty() {
    SETUP.run(async |setup| {
        for [source, target] in disks().into_iter().zip(disks()).map(<[_; 2]>::from) {
            let (world, copy) = (World::new(setup, source), World::new(setup, target));
            let (runtime, idle) = (world.running().await?, copy.running().await?);
            fill(&world, &runtime).await?;
            idle.add_subscription(Subscription::topic("late", "durable")?).await?;
            idle.close().await?;
            restore(&copy, &backup(&runtime).await?).await?;
            assert_filled(&copy).await?;
        }
        Ok(())
    });
}

#[test]
fn archive_of_format_1_restores_whole() {
    SETUP.run(async |setup| {
        let world = World::new(setup, Disk::sqlite());
        restore(&world, include_bytes!("archive-1/backup.agentbus")).await?;
        assert_eq!(assert_filled(&world).await?, include_str!("archive-1/expected.txt"));
        Ok(())
    });
}

#[test]
#[ignore = "writes the files for a new format, to target/tmp"]
fn archive_of_today_is_written() {
    SETUP.run(async |setup| {
        let (world, folder) =
            (World::new(setup, Disk::sqlite()), std::path::Path::new(env!("CARGO_TARGET_TMPDIR")));
        let runtime =
            world.running_with(Runtime::builder().idempotency_window(Duration::MAX)).await?;
        fill(&world, &runtime).await?;
        let (archive, copy) = (backup(&runtime).await?, world.elsewhere());
        restore(&copy, &archive).await?;
        std::fs::write(folder.join("expected.txt"), assert_filled(&copy).await?)?;
        Ok(std::fs::write(folder.join("backup.agentbus"), archive)?)
    });
}

#[test]
fn a_backup_under_load_is_of_one_instant() {
    SETUP.run(async |setup| {
        for disk in disks() {
            let world = World::new(setup, disk);
            let (runtime, enough) = (world.running().await?, CancellationToken::new());
            let pay = async |from: u32| {
                let transfer = ops([
                    Op::Add(-1),
                    tell(
                        ops([Op::Add(2), tell(add(-1), "durable/0")]),
                        &format!("durable/{}", (from + 1) % 6),
                    ),
                ]);
                while !enough.is_cancelled() {
                    runtime.send(transfer.clone(), format!("durable/{from}")).await?;
                    world.visit("paid");
                }
                Ok::<_, Error>(())
            };
            let take = async {
                let (_stop, mut archives) = (enough.drop_guard_ref(), Vec::new());
                for _ in 0..4 {
                    world.until_met("paid", world.visits("paid") + 20).await;
                    archives.push(backup(&runtime).await?);
                }
                Ok(archives)
            };
            for archive in tokio::try_join!(try_join_all((0..6).map(pay)), take)?.1 {
                let copy = world.elsewhere();
                restore(&copy, &archive).await?;
                let runtime = copy.running().await?;
                runtime.idle().await?;
                let totals = try_join_all(
                    (0..6).map(async |n| total(&runtime, &format!("durable/{n}")).await),
                )
                .await?;
                assert!(totals.iter().sum::<i64>() == 0 && totals[0] < 0, "{totals:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn commits_go_on_while_an_archive_is_not_read_and_it_has_none_of_them() {
    SETUP.run(async |setup| {
        for disk in disks() {
            let world = World::new(setup, disk);
            let runtime = world.running().await?;
            runtime.send(add(1), "durable/x").await?;
            for n in 0..8 {
                runtime
                    .tell(ops([Op::Log("x".repeat(400_000))]), format!("durable/{n}"))
                    .after(DAY)
                    .await?;
            }
            let ((writer, mut reader), operations) = (tokio::io::duplex(16), runtime.operations());
            let read_slowly = async {
                let mut archive = vec![reader.read_u8().await?];
                assert_eq!(runtime.send(add(1), "durable/x").await?, 2);
                runtime.tell(add(1), "durable/x").after(DAY).await?;
                Ok(reader.read_to_end(&mut archive).await.map(|_| archive)?)
            };
            let (_, archive) = tokio::try_join!(operations.backup(writer), read_slowly)?;
            let copy = world.elsewhere();
            assert_eq!(restore(&copy, &archive).await?.reminders, 8);
            assert_eq!(total(&copy.running().await?, "durable/x").await?, 1);
        }
        Ok(())
    });
}

#[test]
fn persistent_agents_are_saved_first_and_one_that_is_stuck_is_counted() {
    in_paused_worlds(async |world| {
        let runtime = world.running().await?;
        world.register(&runtime, "kept").persistent().await?;
        runtime.send(add(4), "kept/idle").await?;
        runtime.tell(ops([Op::Hang]), "kept/stuck").await?;
        until_busy(&runtime, "kept/stuck", |it| it.handling.is_some()).await?;
        let copy = world.elsewhere();
        let summary = restore(&copy, &backup(&runtime).await?).await?;
        assert_eq!((summary.states, summary.unsaved), (1, 1));
        let runtime = copy.running().await?;
        copy.register(&runtime, "kept").persistent().await?;
        assert_eq!(total(&runtime, "kept/idle").await?, 4);
        Ok(())
    });
}

#[test]
fn an_archive_that_is_cut_or_has_any_byte_changed_is_refused_before_the_store_is_touched() {
    SETUP.run(async |setup| {
        let (world, target) = (
            World::new(setup, Disk::Memory(MemoryStore::new())),
            World::new(setup, Disk::sqlite()),
        );
        let runtime = world.running().await?;
        fill(&world, &runtime).await?;
        let archive = backup(&runtime).await?;
        for place in 0..archive.len() {
            let mut changed = archive.clone();
            changed[place] ^= 0x10;
            for damaged in [&archive[..place], &changed] {
                assert_fails(
                    ArchiveSummary::read(damaged).await,
                    ErrorKind::State,
                    &["cannot read the archive"],
                );
            }
        }
        assert_fails(
            restore(&target, &archive[..archive.len() - 1]).await,
            ErrorKind::State,
            &["cut off"],
        );
        assert_fails(
            restore(&target, &archive.repeat(2)).await,
            ErrorKind::State,
            &["after its end"],
        );
        assert_fails(
            restore(&target, b"SQLite format 3\0 and so on").await,
            ErrorKind::State,
            &["not an agentbus archive"],
        );
        assert!(!target.file().exists());
        Ok(())
    });
}

#[test]
fn a_store_that_has_data_is_never_overwritten() {
    SETUP.run(async |setup| {
        for disk in disks() {
            let world = World::new(setup, disk);
            let runtime = world.running().await?;
            runtime.send(add(1), "durable/x").await?;
            let archive = backup(&runtime).await?;
            runtime.send(add(1), "durable/x").await?;
            runtime.close().await?;
            assert_fails(restore(&world, &archive).await, ErrorKind::State, &["has data"]);
            assert_eq!(total(&world.running().await?, "durable/x").await?, 2);
        }
        Ok(())
    });
}

#[test]
fn a_store_whose_restore_was_cut_off_is_not_opened() {
    SETUP.run(async |setup| {
        let (world, store) = (World::new(setup, Disk::sqlite()), MemoryStore::new());
        let runtime = world.running().await?;
        runtime.send(add(1), "durable/x").await?;
        let (archive, target) = (backup(&runtime).await?, World::new(setup, Disk::Memory(store)));
        let failing = Failing { input: Input::new(archive), seeks: 0 };
        assert_fails(
            target.on_disk(Runtime::builder()).restore(failing).await,
            ErrorKind::State,
            &["the disk is gone"],
        );
        assert_fails(target.running().await, ErrorKind::Store, &["restore", "has not finished"]);
        Ok(())
    });
}

/// A file that can be read through once.
struct Failing {
    input: Input<Vec<u8>>,
    seeks: u32,
}

impl tokio::io::AsyncRead for Failing {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.seeks > 1 {
            return Poll::Ready(Err(io::Error::other("the disk is gone")));
        }
        Pin::new(&mut self.input).poll_read(cx, buffer)
    }
}

impl tokio::io::AsyncSeek for Failing {
    fn start_seek(mut self: Pin<&mut Self>, position: io::SeekFrom) -> io::Result<()> {
        self.seeks += 1;
        Pin::new(&mut self.input).start_seek(position)
    }

    fn poll_complete(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<io::Result<u64>> {
        Pin::new(&mut self.input).poll_complete(cx)
    }
}
