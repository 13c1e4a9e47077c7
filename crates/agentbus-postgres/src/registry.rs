//! The registry, which is a table.

use std::collections::VecDeque;
use std::sync::Arc;

use agentbus::transport::Link;
use agentbus::{Error, ErrorKind, Result, async_trait};
use agentbus_cluster::engine::{Feed, Registry, RegistryEntry};
use bytes::Bytes;
use tokio::sync::watch;

use crate::server::{Connection, column};
use crate::wakeups::{Topic, Wakeups};

pub(crate) struct RegistryTable {
    connection: Arc<Connection>,
    wakeups: Arc<Wakeups>,
    link: Link,
}

struct Watch {
    connection: Arc<Connection>,
    link: Link,
    woken: watch::Receiver<()>,
    /// What has been read and not given. `None` follows what was there at first.
    unread: VecDeque<Option<RegistryEntry>>,
    /// The last revision that has been read, and the server process that gave it.
    position: Option<(i64, i64)>,
}

pub(crate) fn gone_back() -> Error {
    let text = "the database has gone back, as after a restore or a failover to a replica that was behind, so what it \
                had taken since may be lost";
    Error::new(ErrorKind::Store, text)
}

fn topic() -> Topic {
    Topic::of(&["registry"])
}

fn entry(revision: i64, value: Vec<u8>) -> RegistryEntry {
    RegistryEntry { revision: revision as u64, value: value.into() }
}

impl RegistryTable {
    pub(crate) fn new(connection: &Arc<Connection>, wakeups: &Arc<Wakeups>, link: &Link) -> Self {
        Self { connection: connection.clone(), wakeups: wakeups.clone(), link: link.clone() }
    }

    async fn write(&self, key: &str, expected: Option<u64>, value: &[u8]) -> Result<Option<u64>> {
        let row = self
            .connection
            .call_one("write_entry", &[&key, &expected.map(|it| it as i64), &value])
            .await?;
        self.wakeups.wake(&topic());
        self.wakeups.notify(&self.connection, &[topic()].into()).await;
        Ok(column::<Option<i64>>(&row, 0)?.map(|it| it as u64))
    }
}

#[async_trait]
impl Registry for RegistryTable {
    async fn get(&self, key: &str) -> Result<Option<RegistryEntry>> {
        let row = self.connection.call("read_entry", &[&key]).await?.pop();
        row.map(|row| Ok(entry(column(&row, 0)?, column(&row, 1)?))).transpose()
    }

    async fn put(&self, key: &str, value: Bytes) -> Result<u64> {
        Ok(self.write(key, None, &value).await?.unwrap_or_default())
    }

    async fn swap(&self, key: &str, expected: u64, value: Bytes) -> Result<Option<u64>> {
        self.write(key, Some(expected), &value).await
    }

    async fn remove(&self, key: &str, revision: u64) -> Result<()> {
        self.connection.call("remove_entry", &[&key, &(revision as i64)]).await.map(drop)
    }

    fn watch(&self) -> Box<dyn Feed<RegistryEntry>> {
        let (connection, link, woken) =
            (self.connection.clone(), self.link.clone(), self.wakeups.subscribe(topic()));
        Box::new(Watch { connection, link, woken, unread: VecDeque::new(), position: None })
    }
}

#[async_trait]
impl Feed<RegistryEntry> for Watch {
    async fn next(&mut self) -> Result<Option<RegistryEntry>> {
        loop {
            if let Some(next) = self.unread.pop_front() {
                return Ok(next);
            }
            if self.position.is_some() {
                let _ = self.woken.changed().await;
            }
            let (after, known_server) = self.position.unwrap_or_default();
            let row = match self.connection.call_one("read_entries", &[&after]).await {
                Err(error) if self.position.is_some() => {
                    tracing::warn!(target: "agentbus", %error, "cannot follow the registry");
                    continue;
                }
                row => row?,
            };
            let (server, inherited, last): (i64, i64, i64) =
                (column(&row, 0)?, column(&row, 1)?, column(&row, 2)?);
            if after > if server == known_server { last } else { inherited } {
                self.position = None;
                self.link.reject(gone_back());
                return Err(gone_back());
            }
            let entries =
                column::<Vec<i64>>(&row, 3)?.into_iter().zip(column::<Vec<Vec<u8>>>(&row, 4)?);
            self.unread.extend(entries.map(|(revision, value)| Some(entry(revision, value))));
            if self.position.replace((last, server)).is_none() {
                self.unread.push_back(None);
            }
        }
    }
}
