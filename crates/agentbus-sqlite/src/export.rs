//! Reads the whole file as of one instant, on a connection of its own, while commits go on.
//!
//! Meanwhile the write-ahead log cannot be moved into the file, and grows. The commit that came next would have to
//! move all of it, so commits leave that to the export until it has caught up.

use agentbus::BoxError;
use agentbus::store::Record;
use rusqlite::{Connection, Row};
use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, mpsc};

use crate::blocking::Blocking;
use crate::open::{self, Database};
use crate::read;

/// About how many bytes are handed over at a time.
const BATCH_BYTES: usize = 256 << 10;
/// SQLite's default for the length of the log, in pages, at which a commit moves it.
const CHECKPOINT_PAGES: i64 = 1000;

/// The last is `None`.
type Batch = Result<Option<Vec<Record>>, BoxError>;
type Convert = fn(&Row) -> Result<Record, BoxError>;

const QUERIES: [(&str, Convert); 7] = [
    ("SELECT id, body FROM rules ORDER BY place", |row| read::rule(row).map(Record::Subscription)),
    ("SELECT version, json, agent FROM states", |row| {
        Ok(Record::State(read::parse(row, 2)?, read::state_in(row)?))
    }),
    (
        "SELECT * FROM notes WHERE rowid NOT IN (SELECT notes.rowid FROM new_notes CROSS JOIN notes USING (agent, message, name))",
        |row| read::note(row).map(Record::Note),
    ),
    (
        "SELECT * FROM new_notes WHERE rowid IN (SELECT max(rowid) FROM new_notes GROUP BY agent, message, name)",
        |row| read::note(row).map(Record::Note),
    ),
    ("SELECT * FROM mail ORDER BY number", |row| read::mail(row).map(Record::Mail)),
    ("SELECT * FROM reminders", |row| read::reminder(row).map(Record::Reminder)),
    ("SELECT * FROM dead_mail ORDER BY number", |row| read::dead_letter(row).map(Record::DeadMail)),
];

/// It ends, and clears up after itself, also if the receiver is dropped.
pub(crate) fn begin(
    writer: Blocking<Option<Database>>,
    alone: OwnedMutexGuard<()>,
) -> mpsc::Receiver<Batch> {
    let (batches, receiver) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        let checkpoint_at = |pages: i64| {
            let set = writer.run(move |database| {
                let Database { connection, path, .. } =
                    database.as_ref().ok_or("it is not open")?;
                connection.pragma_update(None, "wal_autocheckpoint", pages)?;
                Ok::<_, BoxError>(path.clone())
            });
            Handle::current().block_on(set).flatten()
        };
        let exported = checkpoint_at(0).and_then(|path| {
            let mut connection = open::connect(&path)?;
            let sent = send_all(&*connection.transaction()?, &batches);
            sent.and(catch_up(&connection))
        });
        let resumed = checkpoint_at(CHECKPOINT_PAGES);
        drop(alone);
        let _ = batches.blocking_send(exported.and(resumed).map(|_| None));
    });
    receiver
}

fn send_all(connection: &Connection, batches: &mpsc::Sender<Batch>) -> Result<(), BoxError> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    let send =
        |batch| batches.blocking_send(Ok(Some(batch))).map_err(|_| "nobody reads the export");
    for (query, convert) in QUERIES {
        let mut statement = connection.prepare(query)?;
        let (columns, mut rows) = (statement.column_count(), statement.query([])?);
        while let Some(row) = rows.next()? {
            let len = |column| row.get_ref(column).ok()?.as_bytes().ok().map(<[u8]>::len);
            bytes += (0..columns).filter_map(len).sum::<usize>();
            batch.push(convert(row)?);
            if bytes >= BATCH_BYTES {
                send(std::mem::take(&mut batch))?;
                bytes = 0;
            }
        }
    }
    Ok(send(batch)?)
}

/// Moves the log into the file, until little has been added meanwhile.
fn catch_up(connection: &Connection) -> Result<(), BoxError> {
    let mut before = 0;
    for _ in 0..8 {
        let pages: i64 =
            connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.get(1))?;
        if pages - std::mem::replace(&mut before, pages) < CHECKPOINT_PAGES {
            break;
        }
    }
    Ok(())
}
