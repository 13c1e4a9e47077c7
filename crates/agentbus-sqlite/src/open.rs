//! Claims a file, and checks that it is ours before anything is written to it.

use std::fs::{File, TryLockError};
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use agentbus::BoxError;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::new_notes::NewNotes;
use crate::read;

/// "abus", in the file's header.
const APPLICATION_ID: i32 = 0x6162_7573;
const FORMAT: i32 = 2;
/// How long to wait for the last owner to let go.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(2);
/// The smallest page that SQLite allows.
const SMALLEST_FILE: u64 = 512;

const IN_USE: &str = "another process or runtime is using it";

pub(crate) struct Database {
    pub(crate) connection: Connection,
    pub(crate) new_notes: NewNotes,
    /// It is absolute.
    pub(crate) path: PathBuf,
    /// It is let go after the connection.
    _lock: File,
}

impl Database {
    pub(crate) fn close(self) -> Result<(), BoxError> {
        self.connection.close().map_err(|(_, error)| error.into())
    }
}

pub(crate) fn open(path: &Path) -> Result<Database, BoxError> {
    // So that SQLite takes no name for a URI, or for a database in memory.
    let path = std::path::absolute(path)?;
    check_size(&path)?;
    let _lock = lock(&path)?;
    #[cfg(unix)]
    create_for_owner(&path)?;
    let connection = claim(&path).map_err(|error| {
        match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
            Some(ErrorCode::DatabaseBusy) => IN_USE.into(),
            _ => error,
        }
    })?;
    Ok(Database { new_notes: NewNotes::load(&connection)?, connection, path, _lock })
}

/// On Unix, a process loses SQLite's own lock when it closes any handle of the file, as `fs::copy`
/// does. This lock, on a file beside it, belongs to its handle.
fn lock(path: &Path) -> Result<File, BoxError> {
    let mut name = path.canonicalize().unwrap_or_else(|_| path.into()).into_os_string();
    name.push("-lock");
    let (file, began) = (File::options().append(true).create(true).open(name)?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if began.elapsed() < CLAIM_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(5));
            }
            Err(TryLockError::WouldBlock) => return Err(IN_USE.into()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

/// SQLite would let all users read a new file. It gives the write-ahead log the file's own permissions.
#[cfg(unix)]
fn create_for_owner(path: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::OpenOptionsExt;

    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
        created => created.map(drop),
    }
}

/// SQLite would take these for a new database, and write over them.
fn check_size(path: &Path) -> Result<(), BoxError> {
    let size = |path: &Path| match path.metadata() {
        Ok(file) if file.is_dir() => Err("it is a directory".into()),
        Ok(file) => Ok(file.len()),
        Err(error) if error.kind() == NotFound => Ok(0),
        Err(error) => Err(BoxError::from(error)),
    };
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    // The log is looked at first, as another process makes it only after the file.
    match (size(log.as_ref())?, size(path)?) {
        (1.., 0) => Err("it is missing or empty, but its write-ahead log (`-wal`) is there".into()),
        (_, 1..SMALLEST_FILE) => Err("file is not a database".into()),
        _ => Ok(()),
    }
}

/// On Unix, the process keeps SQLite's lock from its first read on, and its connections share the log's index in
/// memory. So a second one costs the first nothing.
pub(crate) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let (flags, vfs) = (
        OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI,
        if cfg!(unix) { "unix-excl" } else { "win32" },
    );
    let connection = Connection::open_with_flags_and_vfs(path, flags, vfs)?;
    connection.busy_timeout(CLAIM_TIMEOUT).map(|()| connection)
}

fn claim(path: &Path) -> Result<Connection, BoxError> {
    let mut connection = connect(path)?;
    connection.set_prepared_statement_cache_capacity(48);
    let format = format(&*connection.transaction_with_behavior(TransactionBehavior::Exclusive)?)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON;
         PRAGMA cache_size = -16384;
         PRAGMA journal_size_limit = 16777216;",
    )?;
    if format < FORMAT {
        let transaction = connection.transaction()?;
        if format == 0 {
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        } else {
            transaction.execute_batch(include_str!("from_format_1.sql"))?;
            name_agents_of_reminders(&transaction)?;
        }
        transaction.pragma_update(None, "user_version", FORMAT)?;
        transaction.commit()?;
    }
    Ok(connection)
}

fn name_agents_of_reminders(connection: &Connection) -> Result<(), BoxError> {
    let mut after = String::new();
    loop {
        let query = "SELECT * FROM reminders WHERE id > ? ORDER BY id LIMIT 256";
        let page = read::all(connection, query, [&after], read::reminder)?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.id.clone();
        for reminder in page {
            let [recipient, sender] = reminder.agents().map(|it| it.map(|it| it.to_string()));
            let mut update = connection
                .prepare_cached("UPDATE reminders SET recipient = ?, sender = ? WHERE id = ?")?;
            update.execute((recipient, sender, reminder.id))?;
        }
    }
}

/// It is zero for a new file.
fn format(connection: &Connection) -> Result<i32, BoxError> {
    let number = |query| connection.query_row(query, [], |row| row.get::<_, i32>(0));
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (APPLICATION_ID, format @ 1..=FORMAT) => Ok(format),
        (APPLICATION_ID, other) => {
            Err(format!("it has format {other}, and this release reads up to {FORMAT}").into())
        }
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(0),
        _ => Err("it is a SQLite database, but not an agentbus store".into()),
    }
}
