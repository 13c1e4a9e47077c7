//! Reads and writes the streams of a namespace.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use agentbus::{ErrorKind, Result};
use agentbus_cluster::engine::RETRY_TIMEOUT;
use agentbus_cluster::error::{in_doubt, refused, unreadable};
use async_nats::header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID};
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::stream::{PurgeRequest, PurgeResponse};
use async_nats::{Client, HeaderMap, Request};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{Answer, Api, StreamMessage};
use super::reserve::{NO_ROOM, Reserve};
use crate::names::Stream;

/// The room in a NATS message for its headers.
const HEADROOM: usize = 1024;
const MAX_BYTES: usize = 8 << 20;
/// How many removals are under way at once.
pub(crate) const AT_ONCE: usize = 32;
/// The wait before a write that has found no room is tried again.
const ROOM_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Jet {
    pub(crate) client: Client,
    pub(super) api: Api,
    pub(crate) reserve: Arc<Reserve>,
    namespace: Arc<str>,
    pub(crate) partitions: u16,
    /// Whether its writes wait for room, and take the reserve's.
    may_use_reserve: bool,
}

impl Jet {
    pub(super) fn new(api: Api, namespace: &str, partitions: u16) -> Self {
        let reserve = Arc::new(Reserve::new(&api, namespace));
        Self {
            client: api.client.clone(),
            api,
            reserve,
            namespace: namespace.into(),
            partitions,
            may_use_reserve: true,
        }
    }

    /// The same, for work that is refused where room is short.
    pub(crate) fn for_new_work(&self) -> Self {
        Self { may_use_reserve: false, ..self.clone() }
    }

    pub(crate) fn name(&self, stream: Stream) -> String {
        stream.name(&self.namespace)
    }

    pub(crate) fn subject(&self, stream: Stream, rest: impl Display) -> String {
        stream.subject(&self.namespace, rest)
    }

    /// A subject in the namespace that belongs to no stream.
    pub(crate) fn plain_subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.namespace)
    }

    pub(crate) fn max_bytes(&self) -> usize {
        self.client.max_payload().min(MAX_BYTES).saturating_sub(HEADROOM)
    }

    /// `spare` is the room to leave.
    pub(crate) fn check_size(&self, what: &str, bytes: &[u8], spare: usize) -> Result<()> {
        let (size, limit) = (bytes.len(), self.max_bytes().saturating_sub(spare));
        if size <= limit {
            return Ok(());
        }
        let text = format!(
            "{what} is {size} bytes, and the limit is {limit}, which follows from the NATS \
             server's `max_payload`"
        );
        Err(refused(ErrorKind::Codec, text))
    }

    async fn publish(&self, subject: &str, headers: HeaderMap, body: Bytes) -> Result<Answer> {
        self.check_size("what is to be stored", &body, 0)?;
        let (deadline, mut is_repeat) = (Instant::now() + RETRY_TIMEOUT, false);
        loop {
            let request = || Some(Request::new().headers(headers.clone()).payload(body.clone()));
            let Some(mut answer) = self.api.request(subject, request).await? else { continue };
            is_repeat |= answer.is_repeat;
            if !answer.is_any(&NO_ROOM) || !self.may_use_reserve || Instant::now() >= deadline {
                answer.is_repeat = is_repeat;
                return Ok(answer);
            }
            Box::pin(self.reserve.spend()).await?;
            sleep(ROOM_RETRY).await;
        }
    }

    /// Adds a message, once for each `id`. Gives its sequence number.
    pub(crate) async fn append(&self, subject: &str, id: Option<&str>, body: Bytes) -> Result<u64> {
        let mut headers = HeaderMap::new();
        id.inspect(|id| headers.insert(NATS_MESSAGE_ID, *id));
        Ok(self.publish(subject, headers, body).await?.check()?.seq)
    }

    /// Replaces the subject's message if that has the sequence number `expected`, which is zero for
    /// none. Gives the new one's.
    pub(crate) async fn swap(
        &self,
        stream: Stream,
        subject: &str,
        expected: u64,
        body: Bytes,
    ) -> Result<Option<u64>> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, expected.to_string());
        let answer = self.publish(subject, headers, body.clone()).await?;
        if !answer.is_any(&[ErrorCode::STREAM_WRONG_LAST_SEQUENCE]) {
            return Ok(Some(answer.check()?.seq));
        }
        if !answer.is_repeat {
            return Ok(None);
        }
        let last = Box::pin(self.last(stream, subject)).await;
        let last = last.map_err(|cause| in_doubt(cause.kind(), cause.to_string()))?;
        Ok(last.filter(|last| last.body == body).map(|last| last.sequence))
    }

    /// The stream's leader answers, so this sees every write that has been acknowledged. Before
    /// 2.11, one that has just been elected may answer before it has caught up.
    async fn read(&self, stream: Stream, query: Value) -> Result<Option<StreamMessage>> {
        let answer = self.api.call(format!("STREAM.MSG.GET.{}", self.name(stream)), &query).await?;
        (!answer.is_any(&[ErrorCode::NO_MESSAGE_FOUND])).then(|| answer.entry()).transpose()
    }

    pub(crate) async fn get(&self, stream: Stream, sequence: u64) -> Result<Option<StreamMessage>> {
        self.read(stream, json!({ "seq": sequence })).await
    }

    pub(crate) async fn last(&self, stream: Stream, filter: &str) -> Result<Option<StreamMessage>> {
        self.read(stream, json!({ "last_by_subj": filter })).await
    }

    /// The sequence number of the last message that matches, or zero.
    pub(crate) async fn end(&self, stream: Stream, filter: &str) -> Result<u64> {
        Ok(self.last(stream, filter).await?.map_or(0, |entry| entry.sequence))
    }

    /// The sequence number that the stream has last given.
    pub(crate) async fn last_written(&self, stream: Stream) -> Result<u64> {
        let info: Value = self
            .api
            .call(format!("STREAM.INFO.{}", self.name(stream)), &json!({}))
            .await?
            .parse()?;
        info["state"]["last_seq"]
            .as_u64()
            .ok_or_else(|| unreadable("JetStream's answer", "it has no `last_seq`"))
    }

    pub(crate) async fn after(
        &self,
        stream: Stream,
        filter: &str,
        sequence: u64,
    ) -> Result<Option<StreamMessage>> {
        self.read(stream, json!({ "seq": sequence + 1, "next_by_subj": filter })).await
    }

    /// Removes a message if it `is_meant`. A stream that has gone back has others under the same numbers.
    pub(crate) async fn delete(
        &self,
        stream: Stream,
        sequence: u64,
        is_meant: impl Fn(&StreamMessage) -> bool,
    ) -> Result<()> {
        self.delete_all(stream, &[sequence], is_meant).await.map(drop)
    }

    /// Removes messages if the last `is_meant`, and says whether it is.
    pub(crate) async fn delete_all(
        &self,
        stream: Stream,
        sequences: &[u64],
        is_meant: impl Fn(&StreamMessage) -> bool,
    ) -> Result<bool> {
        let Some((&last, others)) = sequences.split_last() else { return Ok(true) };
        while let Some(connection) = self.find(stream, last, &is_meant).await? {
            let delete = async |sequence: u64| {
                let request = json!({ "seq": sequence, "no_erase": true });
                // Servers differ in how they say that it has gone already.
                match self
                    .call_on(connection, "STREAM.MSG.DELETE", stream, &request)
                    .await?
                    .map(Answer::check)
                {
                    Some(Err(refusal)) if self.get(stream, sequence).await?.is_some() => {
                        Err(refusal)
                    }
                    _ => Ok(()),
                }
            };
            stream::iter(others.to_vec()).map(Ok).try_for_each_concurrent(AT_ONCE, &delete).await?;
            delete(last).await?;
            if self.api.connection() == connection {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Before 2.10, a server goes on counting what a purge with a filter has removed, until it is full.
    pub(crate) fn can_trim_by_filter(&self) -> bool {
        self.client.is_server_compatible(2, 10, 0)
    }

    /// Removes the messages that match, up to and with `last`, if that one `is_meant`. Says whether it is.
    pub(crate) async fn trim(
        &self,
        stream: Stream,
        filter: Option<&str>,
        last: u64,
        is_meant: impl Fn(&StreamMessage) -> bool,
    ) -> Result<bool> {
        let request = PurgeRequest {
            filter: filter.map(str::to_owned),
            sequence: Some(last + 1),
            keep: None,
        };
        while let Some(connection) = self.find(stream, last, &is_meant).await? {
            if let Some(answer) = self.call_on(connection, "STREAM.PURGE", stream, &request).await?
            {
                return answer.check().map(|_| true);
            }
        }
        Ok(false)
    }

    /// Gives the connection on which the message is seen to be meant.
    async fn find(
        &self,
        stream: Stream,
        sequence: u64,
        is_meant: &impl Fn(&StreamMessage) -> bool,
    ) -> Result<Option<u64>> {
        let connection = self.api.connection();
        Ok(self.get(stream, sequence).await?.filter(is_meant).map(|_| connection))
    }

    /// Gives nothing if the connection has been made anew.
    async fn call_on(
        &self,
        connection: u64,
        api: &str,
        stream: Stream,
        request: &impl Serialize,
    ) -> Result<Option<Answer>> {
        let is_same = || self.api.connection() == connection;
        self.api.call_while(format!("{api}.{}", self.name(stream)), request, is_same).await
    }

    /// Removes all but the last `count` messages. Gives how many went.
    pub(crate) async fn keep_last(&self, stream: Stream, count: usize) -> Result<usize> {
        let request = PurgeRequest { keep: Some(count as u64), ..PurgeRequest::default() };
        let answer = self.api.call(format!("STREAM.PURGE.{}", self.name(stream)), &request).await?;
        Ok(answer.parse::<PurgeResponse>()?.purged as usize)
    }
}
