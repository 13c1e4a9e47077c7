//! One partition's mail, for one epoch.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use agentbus::store::{DeadMail, State};
use agentbus::{AgentId, Error, ErrorKind, Result, async_trait};
use agentbus_cluster::PartitionId;
use agentbus_cluster::engine::{Feed, Grant, Mail, PartitionStore};
use agentbus_cluster::error::{moved, refused};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::group::{CommitRows, Owner};
use super::reads::Reads;
use super::writer::Writer;
use crate::cursor::Cursor;
use crate::server::column;
use crate::wakeups::Wakeups;

pub(super) struct Partition {
    grant: Arc<Grant>,
    reads: Arc<Reads>,
    writer: Arc<Writer>,
    wakeups: Arc<Wakeups>,
    /// The server process from which the mail is read. Another may lack some of what has been committed.
    server: OnceLock<i64>,
    /// Held during a read.
    cursor: tokio::sync::Mutex<Cursor>,
    log: Mutex<Log>,
}

/// Mail is numbered anew as it is read, since rows may become visible out of order.
#[derive(Default)]
struct Log {
    /// The last that has been read, that has been fed, and that had gone before it could be.
    last: u64,
    fed: u64,
    skipped: u64,
    /// The row's own number, for all that is unfinished.
    rows: HashMap<u64, i64>,
    /// What has been read and not fed. A large body has been left out.
    unfed: VecDeque<(u64, Option<Vec<u8>>)>,
    /// The last that an earlier owner may have had, once all that has been read.
    last_inherited: Option<u64>,
}

struct MailFeed {
    partition: Arc<Partition>,
    woken: watch::Receiver<()>,
    is_caught_up: bool,
}

impl Partition {
    pub(super) fn new(
        grant: Arc<Grant>,
        reads: &Arc<Reads>,
        writer: &Arc<Writer>,
        wakeups: &Arc<Wakeups>,
    ) -> Self {
        let (server, cursor, log) = Default::default();
        Self {
            grant,
            reads: reads.clone(),
            writer: writer.clone(),
            wakeups: wakeups.clone(),
            server,
            cursor,
            log,
        }
    }

    fn id(&self) -> &PartitionId {
        self.grant.partition()
    }

    pub(super) fn owner(&self) -> Owner {
        Owner { grant: self.grant.clone(), server: self.server.get().copied() }
    }

    pub(super) fn row(&self, number: u64) -> Result<i64> {
        self.log.lock().rows.get(&number).copied().ok_or_else(moved)
    }

    /// Reads a page unless the last is still being fed. If that reaches the end, it gives the last number.
    async fn read_page(&self) -> Result<Option<u64>> {
        let mut cursor = self.cursor.lock().await;
        if !self.log.lock().unfed.is_empty() {
            return Ok(None);
        }
        let (agent_type, number) = (self.id().agent_type().to_owned(), self.id().number().into());
        let page =
            self.reads.mail.read((agent_type, number, cursor.position, cursor.running())).await?;
        let server = column(&page, 0)?;
        if *self.server.get_or_init(|| server) != server {
            self.grant.end();
            return Err(refused(
                ErrorKind::WorkerLost,
                "PostgreSQL has restarted, so the agents are read anew",
            ));
        }
        let (has_more, rows, bodies): (bool, Vec<i64>, Vec<_>) =
            (column(&page, 2)?, column(&page, 3)?, column(&page, 4)?);
        cursor.advance(rows.last().copied(), column(&page, 1)?);
        let log = &mut *self.log.lock();
        for (row, body) in rows.into_iter().zip(bodies) {
            log.last += 1;
            log.rows.insert(log.last, row);
            log.unfed.push_back((log.last, body));
        }
        let end = (!has_more).then_some(log.last);
        log.last_inherited = log.last_inherited.or(end);
        Ok(end)
    }
}

#[async_trait]
impl Feed<Mail> for MailFeed {
    async fn next(&mut self) -> Result<Option<Mail>> {
        let Self { partition, woken, is_caught_up } = self;
        loop {
            let (next, has_read_all) = {
                let mut log = partition.log.lock();
                (log.unfed.pop_front(), log.last_inherited.is_some())
            };
            if let Some((number, body)) = next {
                let body = match body {
                    Some(body) => body.into(),
                    None => match partition.read_mail(number).await? {
                        Some(mail) => mail.body,
                        None => {
                            partition.forget_mail(number);
                            partition.log.lock().skipped = number;
                            continue;
                        }
                    },
                };
                partition.log.lock().fed = number;
                return Ok(Some(Mail { number, body }));
            }
            if has_read_all && !std::mem::replace(is_caught_up, true) {
                return Ok(None);
            }
            let _ = woken.changed().await;
            match partition.read_page().await {
                Ok(None) => woken.mark_changed(),
                Err(error) if error.kind() == ErrorKind::WorkerLost || !*is_caught_up => {
                    return Err(error);
                }
                Err(error) => tracing::warn!(target: "agentbus", %error, "cannot read mail"),
                Ok(Some(_)) => {}
            }
        }
    }
}

#[async_trait]
impl PartitionStore for Partition {
    fn mail(self: Arc<Self>) -> Box<dyn Feed<Mail>> {
        let mut woken = self.wakeups.subscribe(super::group::mail_topic(self.id()));
        woken.mark_changed();
        Box::new(MailFeed { partition: self, woken, is_caught_up: false })
    }

    async fn read_mail(&self, number: u64) -> Result<Option<Mail>> {
        let found = self.reads.find_mail(self.id(), self.row(number)?, true).await?;
        Ok(column::<Option<Vec<u8>>>(&found, 1)?.map(|body| Mail { number, body: body.into() }))
    }

    async fn last_mail(&self) -> Result<u64> {
        let end = self.read_page().await?;
        let log = self.log.lock();
        if !log.unfed.is_empty() {
            self.wakeups.wake(&super::group::mail_topic(self.id()));
        }
        Ok(end.map_or(u64::MAX, |end| if log.skipped == end { log.fed } else { end }))
    }

    async fn tries(&self, _: &AgentId, number: u64) -> Result<Option<u32>> {
        if self.log.lock().last_inherited.is_some_and(|last| number > last) {
            return Ok(Some(0));
        }
        let found = self.reads.find_mail(self.id(), self.row(number)?, false).await?;
        Ok(column::<Option<i64>>(&found, 0)?.map(|tries| tries as u32))
    }

    async fn state(&self, agent: &AgentId) -> Result<Option<State>> {
        self.reads.state(agent).await
    }

    async fn set_aside(&self, Mail { number, body }: &Mail, reason: &Error) -> Result<()> {
        let (row, mut entry) =
            (self.row(*number)?, CommitRows { owner: Some(self.owner()), ..CommitRows::default() });
        let id = format!("unreadable-{row}").parse()?;
        entry.old_mail.push((row, None));
        entry.outputs.dead_mail.push(DeadMail {
            number: 0,
            id,
            reason: reason.to_string(),
            body: body.to_vec(),
        });
        self.writer.write(vec![Ok(entry)]).await.into_iter().try_for_each(|result| result.map(drop))
    }

    fn forget_mail(&self, number: u64) {
        self.log.lock().rows.remove(&number);
    }

    async fn tidy(&self, _: bool, _: &(dyn for<'a> Fn(&'a AgentId) -> bool + Sync)) -> Result<()> {
        Ok(())
    }
}
