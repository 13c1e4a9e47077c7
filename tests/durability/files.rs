//! What is particular to a SQLite file.

use std::fs;
use std::time::Duration;

use agentbus::prelude::*;
use agentbus_sqlite::SqliteStore;
use futures_util::future::try_join_all;

use crate::fixtures::*;

fn on_sqlite(test: impl AsyncFnOnce(World) -> Result<()> + Send + 'static) {
    Setup(Flavor::Multi, Host::Paused)
        .run(async |setup| test(World::new(setup, Disk::sqlite())).await);
}

/// Makes a store, lets `damage` at it, and checks that it is then refused and left as it is.
fn assert_refused(cause: &'static str, damage: impl FnOnce(&std::path::Path) + Send + 'static) {
    on_sqlite(async move |world| {
        let runtime = world.running().await?;
        runtime.send(add(1), "durable/x").await?;
        runtime.close().await?;
        damage(&world.file());
        let before = fs::read(world.file())?;
        assert_fails(world.running().await, ErrorKind::Store, &["agents.db", cause]);
        assert!(fs::read(world.file())? == before, "the file has changed");
        Ok(())
    });
}

fn execute(file: &std::path::Path, sql: &str) {
    rusqlite::Connection::open(file).unwrap().execute_batch(sql).unwrap();
}

#[test]
fn file_that_is_not_a_whole_store_of_this_format_is_refused_and_untouched() {
    assert_refused("format 3", |file| execute(file, "PRAGMA user_version = 3"));
    assert_refused("not a database", |file| fs::write(file, "x").unwrap());
    assert_refused("not a database", |file| fs::write(file, "notes\n".repeat(999)).unwrap());
    assert_refused("malformed", |file| fs::write(file, &fs::read(file).unwrap()[..8192]).unwrap());
    assert_refused("not an agentbus store", |file| {
        fs::remove_file(file).unwrap();
        execute(file, "CREATE TABLE customers (name)");
    });
    assert_refused("write-ahead log", |file| {
        fs::write(file.with_extension("db-wal"), "committed work").unwrap();
        fs::write(file, "").unwrap();
    });
}

#[test]
fn path_that_cannot_be_opened_is_named() {
    on_sqlite(async |world| {
        let folder = world.file().with_file_name("");
        for (path, cause) in [(folder.join("no/such.db"), "such.db"), (folder, "directory")] {
            let runtime = Runtime::builder().store(SqliteStore::new(path)).single_threaded();
            assert_fails(runtime.start().await, ErrorKind::Store, &[cause]);
        }
        Ok(())
    });
}

#[test]
fn file_does_not_grow_under_steady_load() {
    on_sqlite(async |world| {
        let mut sizes = Vec::new();
        for life in 0..4 {
            let builder = Runtime::builder().idempotency_window(Duration::ZERO);
            let runtime = world.running_with(builder).await?;
            for round in 0..5 {
                let transfer = |key: u32| {
                    let message =
                        ops([Op::Effect(ops([])), ask(add(1), &format!("durable/to{key}"))]);
                    let request = runtime.send(message, ("durable", key.to_string()));
                    request.message_id(format!("{life}-{round}")).into_future()
                };
                try_join_all((0..100).map(transfer)).await?;
                // The store's clock is the later of tokio's and the system's, so keep tokio's ahead.
                tokio::time::sleep(10 * MINUTE).await;
            }
            runtime.close().await?;
            sizes.push(fs::metadata(world.file())?.len());
        }
        assert!(sizes[3] < sizes[1] * 5 / 4, "{sizes:?}");
        Ok(())
    });
}

#[cfg(unix)]
#[test]
fn file_stays_locked_when_its_own_process_copies_it() {
    on_sqlite(async |world| {
        let _runtime = world.running().await?;
        fs::copy(world.file(), world.file().with_extension("copy"))?;
        let lock = fs::File::open(world.file().with_extension("db-lock"))?;
        assert!(matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)));
        assert_fails(world.running().await, ErrorKind::Store, &["is using it"]);
        Ok(())
    });
}

#[test]
fn stored_replies_are_found_before_and_after_they_move_into_the_index() {
    on_sqlite(async |world| {
        let mut runtime = world.running().await?;
        for _ in 0..2 {
            for round in 0..9 {
                let ask = |key: u32| {
                    runtime.send(add(1), ("durable", key.to_string())).message_id(round.to_string())
                };
                assert_eq!(try_join_all((0..1_000).map(ask)).await?, [round + 1; 1_000]);
            }
            runtime = world.crash(runtime).await?;
        }
        Ok(())
    });
}

#[test]
fn commit_statement_that_fails_is_in_doubt() {
    on_sqlite(async |world| {
        world.running().await?.close().await?;
        // SQLite checks a deferred constraint during `COMMIT`, which is also when it syncs.
        execute(
            &world.file(),
            "CREATE TABLE orphans (agent REFERENCES states DEFERRABLE INITIALLY DEFERRED);
             CREATE TRIGGER spoil AFTER INSERT ON mail WHEN new.id = 'spoilt'
             BEGIN INSERT INTO orphans VALUES ('nobody'); END;",
        );
        let runtime = world.running().await?;
        let failure = runtime.tell(add(1), "durable/x").message_id("spoilt").await.unwrap_err();
        assert_eq!((failure.kind(), failure.may_have_run()), (ErrorKind::Store, true));
        assert_eq!(runtime.send(add(2), "durable/x").await?, 2);
        Ok(())
    });
}

#[cfg(unix)]
#[tokio::test]
async fn a_new_file_and_its_log_are_only_their_owners() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir()?;
    let store = agentbus_sqlite::SqliteStore::new(folder.path().join("new.db"));
    let runtime = Runtime::builder().store(store).single_threaded();
    runtime.start().await?;
    for name in ["new.db", "new.db-wal"] {
        assert_eq!(folder.path().join(name).metadata()?.permissions().mode() & 0o777, 0o600);
    }
    Ok(())
}
