//! Keeps room for the commits of mail that has been accepted.
//!
//! A client cannot see how much room a server has left. So the room is held by blocks of zeros in the control
//! stream. The first write that must succeed and finds no room removes them, and new work is refused until
//! they fit again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use agentbus::{ErrorKind, Result};
use agentbus_cluster::error::refused;
use async_nats::Request;
use async_nats::jetstream::ErrorCode;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::api::Api;
use crate::names::Stream;

/// How a server, an account or a stream says that it is full.
pub(super) const NO_ROOM: [ErrorCode; 4] = [
    ErrorCode::INSUFFICIENT_RESOURCES,
    ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
    ErrorCode::STORAGE_RESOURCES_EXCEEDED,
    ErrorCode::STREAM_STORE_FAILED,
];
/// There is one block, and another for each so many times its size of unfinished mail.
const BLOCK: usize = 128 << 10;
const MAIL_PER_BLOCK: usize = 3;
const MAX_BLOCKS: usize = 128;
/// A worker takes only such a share of the room that it sees, as the others see it too.
const SHARES: i64 = 32;
/// Its allowance once it must look again.
const USED_UP: i64 = -1;

pub(crate) struct Reserve {
    api: Api,
    namespace: String,
    /// How many bytes of new work this worker may store until it next looks. It is zero if there is no room.
    allowance: AtomicI64,
}

#[derive(Deserialize)]
struct Info {
    config: Limit,
    state: Usage,
}

#[derive(Deserialize)]
struct Limit {
    max_bytes: i64,
}

#[derive(Deserialize)]
struct Usage {
    bytes: usize,
    #[serde(default)]
    subjects: HashMap<String, u64>,
}

impl Reserve {
    pub(super) fn new(api: &Api, namespace: &str) -> Self {
        Self { api: api.clone(), namespace: namespace.to_owned(), allowance: AtomicI64::new(0) }
    }

    /// Fails if there is no room for so much new work.
    pub(crate) async fn admit(&self, bytes: usize) -> Result<()> {
        let take = |left: i64| {
            (left != 0).then(|| Some(left - bytes as i64).filter(|&it| it > 0).unwrap_or(USED_UP))
        };
        if self.allowance.load(Relaxed) == USED_UP {
            Box::pin(self.look()).await?;
        }
        let text = "the NATS server's storage is full, but for the room that accepted mail needs";
        self.allowance
            .fetch_update(Relaxed, Relaxed, take)
            .map(drop)
            .map_err(|_| refused(ErrorKind::Store, text))
    }

    /// Looks at each `heartbeat`, and as soon as any worker has spent the reserve.
    pub(crate) async fn keep(self: Arc<Self>, heartbeat: Duration) {
        let Ok(mut spent) = self.api.client.subscribe(self.news()).await else { return };
        loop {
            match timeout(heartbeat, spent.next()).await {
                Ok(None) => return,
                Ok(Some(_)) => self.allowance.store(0, Relaxed),
                Err(_) => self.look().await.unwrap_or_else(|error| tracing::warn!(target: "agentbus", %error, "cannot keep room for commits")),
            }
        }
    }

    /// Adds the blocks that are missing, and says how much may be stored.
    pub(crate) async fn look(&self) -> Result<()> {
        let (mail, blocks) = (self.info(Stream::Mail, None).await?, self.blocks().await?);
        let (wanted, mut is_whole) =
            ((1 + mail.state.bytes / (MAIL_PER_BLOCK * BLOCK)).min(MAX_BLOCKS), true);
        let zeros = || Bytes::from(vec![0; BLOCK.min(self.api.client.max_payload())]);
        for block in (0..wanted).map(|n| self.block(n)).filter(|it| !blocks.contains(it)) {
            let answer = self.api.request(&block, || Some(Request::new().payload(zeros()))).await?;
            if answer.is_none_or(|it| it.check().is_err()) {
                is_whole = false;
                break;
            }
        }
        if !is_whole {
            return self.spend().await;
        }
        for block in
            (wanted + 1..MAX_BLOCKS).map(|n| self.block(n)).filter(|it| blocks.contains(it))
        {
            self.remove(block).await?;
        }
        // A stream that has a limit of its own keeps a quarter of that for what handlers send.
        let limit = Some(mail.config.max_bytes).filter(|&bytes| bytes > 0).unwrap_or(i64::MAX);
        self.allowance.store((limit / 4 * 3 - mail.state.bytes as i64).max(0) / SHARES, Relaxed);
        Ok(())
    }

    pub(super) async fn spend(&self) -> Result<()> {
        if self.allowance.swap(0, Relaxed) != 0 {
            tracing::error!(target: "agentbus", "the NATS server's storage is full, so new mail is refused");
        }
        let _ = self.api.client.publish(self.news(), Bytes::new()).await;
        for block in self.blocks().await? {
            self.remove(block).await?;
        }
        Ok(())
    }

    fn news(&self) -> String {
        format!("{}.reserve", self.namespace)
    }

    fn block(&self, number: impl std::fmt::Display) -> String {
        Stream::Control.subject(&self.namespace, format_args!("reserve-{number}"))
    }

    async fn blocks(&self) -> Result<Vec<String>> {
        let filter = Stream::Control.subject(&self.namespace, "*");
        let (subjects, prefix) =
            (self.info(Stream::Control, Some(filter)).await?.state.subjects, self.block(""));
        Ok(subjects.into_keys().filter(|it| it.starts_with(&prefix)).collect())
    }

    async fn info(&self, stream: Stream, filter: Option<String>) -> Result<Info> {
        let request = json!({ "subjects_filter": filter.unwrap_or_default() });
        self.api
            .call(format!("STREAM.INFO.{}", stream.name(&self.namespace)), &request)
            .await?
            .parse()
    }

    /// Not by a purge, after which 2.9 would go on counting it.
    async fn remove(&self, block: String) -> Result<()> {
        let stream = Stream::Control.name(&self.namespace);
        let found = self
            .api
            .call(format!("STREAM.MSG.GET.{stream}"), &json!({ "last_by_subj": block }))
            .await?;
        // Another worker may have removed it, then or meanwhile.
        if let Ok(entry) = found.entry() {
            let request = json!({ "seq": entry.sequence, "no_erase": true });
            self.api.call(format!("STREAM.MSG.DELETE.{stream}"), &request).await?;
        }
        Ok(())
    }
}
