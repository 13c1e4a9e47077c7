//! The one public type.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use agentbus::store::{
    Change, Commit, Contents, Cursor, DeadMail, Erasure, Listed, Mail, Maintenance, Note, Pruned,
    Record, RecordSink, Recovered, Reminder, State, Store,
};
use agentbus::{AgentId, BoxError, Error, ErrorKind, MessageId, async_trait};
use rusqlite::Connection;
use tokio::sync::Mutex;

use crate::blocking::Blocking;
use crate::open::{self, Database};
use crate::{export, list, read, write};

/// A [`Store`] in a SQLite file, which is made if it does not exist. Give it to
/// [`RuntimeBuilder::store`](agentbus::RuntimeBuilder::store).
///
/// The runtime opens it when it is first used, and holds it exclusively until it closes. Every
/// commit is synced to the disk before it counts. All file access happens on tokio's blocking
/// threads. Once a [`Store`] method has been polled, its work is done whole even if its future is
/// dropped.
#[must_use = "give it to `RuntimeBuilder::store`"]
pub struct SqliteStore {
    path: PathBuf,
    connection: Blocking<Option<Database>>,
    /// Held for as long as an export has its own connection.
    exporting: Arc<Mutex<()>>,
}

impl SqliteStore {
    /// Names the file, without touching it yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), connection: Blocking::default(), exporting: Arc::default() }
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Option<Database>) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        self.connection.run(job).await.flatten().map_err(|cause| self.error(cause))
    }

    async fn with<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        self.with_database(|database| job(&mut database.connection)).await
    }

    async fn with_database<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Database) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        self.run(|database| job(database.as_mut().ok_or("it is not open")?)).await
    }

    fn refusal(&self, write::Failed { cause, is_in_doubt }: write::Failed) -> BoxError {
        let cause = self.error(cause);
        if !is_in_doubt {
            return cause;
        }
        let text =
            format!("a write to the store has failed, and a restart may yet find it: {cause}");
        Box::new(Error::new(ErrorKind::Store, text).with_source(cause).in_doubt())
    }

    fn error(&self, cause: BoxError) -> BoxError {
        Box::new(FileError { path: self.path.clone(), cause })
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn recover(&self) -> Result<Recovered, BoxError> {
        let path = self.path.clone();
        self.run(move |slot| {
            let database = slot.take().map_or_else(|| open::open(&path), Ok)?;
            let recovered = read::unfinished(&database.connection)?;
            *slot = Some(database);
            Ok(recovered)
        })
        .await
    }

    async fn commit(&self, commits: Vec<Commit>) -> Vec<Result<(), BoxError>> {
        let count = commits.len();
        match self.with_database(move |database| Ok(write::commit(database, &commits))).await {
            Ok(results) => results.into_iter().map(|it| it.map_err(|e| self.refusal(e))).collect(),
            Err(error) => (0..count).map(|_| Err(error.to_string().into())).collect(),
        }
    }

    async fn identity(&self, if_new: u128) -> Result<u128, BoxError> {
        self.with(move |connection| write::identity(connection, if_new)).await
    }

    async fn mail(&self, agent: &AgentId, after: u64, limit: usize) -> Result<Vec<Mail>, BoxError> {
        let agent = agent.clone();
        self.with(move |connection| read::mail_of(connection, &agent, after, limit)).await
    }

    async fn state(&self, agent: &AgentId) -> Result<Option<State>, BoxError> {
        let agent = agent.clone();
        self.with(move |connection| read::state(connection, &agent)).await
    }

    async fn agents(&self) -> Result<Vec<AgentId>, BoxError> {
        self.with(|connection| read::agents(connection)).await
    }

    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>, BoxError> {
        let (agent, message) = (agent.clone(), message.clone());
        self.with_database(move |it| it.new_notes.read(&it.connection, &agent, &message)).await
    }

    async fn reminders(&self, limit: usize) -> Result<Vec<Reminder>, BoxError> {
        self.with(move |connection| read::reminders(connection, limit)).await
    }

    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>, BoxError> {
        self.with(move |connection| read::dead_mail(connection, after, limit)).await
    }

    async fn prune(&self, now: u64, max_dead: usize) -> Result<Pruned, BoxError> {
        self.with_database(move |database| write::prune(database, now, max_dead)).await
    }

    async fn contents(&self) -> Result<Contents, BoxError> {
        self.with(|connection| read::contents(connection)).await
    }

    fn maintenance(&self) -> Option<&dyn Maintenance> {
        Some(self)
    }

    async fn close(&self) -> Result<(), BoxError> {
        self.run(|slot| slot.take().map_or(Ok(()), Database::close)).await
    }
}

#[async_trait]
impl Maintenance for SqliteStore {
    async fn list_agents(&self, prefix: &str, after: &Cursor, limit: usize) -> Listed<AgentId> {
        let (prefix, after) = (prefix.to_owned(), after.key()?);
        self.with(move |connection| list::agents(connection, &prefix, after, limit)).await
    }

    async fn list_notes(&self, agent: &AgentId, after: &Cursor, limit: usize) -> Listed<Note> {
        let (agent, after) = (agent.clone(), after.key()?);
        self.with(move |connection| list::notes(connection, &agent, after, limit)).await
    }

    async fn list_reminders(
        &self,
        agent: Option<&AgentId>,
        after: &Cursor,
        limit: usize,
    ) -> Listed<Reminder> {
        let (agent, after) = (agent.cloned(), after.key()?);
        self.with(move |connection| list::reminders(connection, agent.as_ref(), after, limit)).await
    }

    async fn export(&self, sink: &mut dyn RecordSink) -> Result<(), BoxError> {
        let alone = self.exporting.clone().lock_owned().await;
        let mut batches = export::begin(self.connection.clone(), alone);
        while let Some(batch) = batches.recv().await {
            let Some(records) = batch.map_err(|cause| self.error(cause))? else { return Ok(()) };
            for record in records {
                sink.put(record).await?;
            }
        }
        Err(self.error("it has been closed".into()))
    }

    async fn is_empty(&self) -> Result<bool, BoxError> {
        self.with(|connection| list::is_empty(connection)).await
    }

    async fn import(&self, records: Vec<Record>) -> Result<(), BoxError> {
        let commit = Commit::new(None, records.into_iter().map(Change::from).collect());
        self.commit(vec![commit]).await.into_iter().collect()
    }

    async fn erase(&self, agent: &AgentId, erasure: Erasure) -> Result<(), BoxError> {
        let agent = agent.clone();
        self.with_database(move |database| write::erase(database, &agent, erasure)).await
    }

    async fn erase_notes_from(&self, senders: &HashSet<AgentId>) -> Result<(), BoxError> {
        let senders = senders.clone();
        self.with_database(move |database| write::erase_notes_from(database, &senders)).await
    }

    async fn scrub(&self) -> Result<(), BoxError> {
        let _no_export = self.exporting.lock().await;
        self.with_database(write::scrub).await
    }
}

impl std::fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SqliteStore").field(&self.path).finish()
    }
}

/// An error that names its file.
#[derive(Debug)]
struct FileError {
    path: PathBuf,
    cause: BoxError,
}

impl std::fmt::Display for FileError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.cause)
    }
}

impl std::error::Error for FileError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.cause)
    }
}
