//! Reads and writes streams. Each call is safe to repeat, and is repeated through a short outage.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use agentbus::{ErrorKind, Result};
use async_nats::connection::State;
use async_nats::header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::RawMessage;
use async_nats::{Client, HeaderMap, Request};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::error::{in_doubt, refused, unreadable};
use crate::names::Stream;

/// For how long a call is repeated.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);
/// How long the first try waits for its answer.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// The room in a NATS message for its headers.
const HEADROOM: usize = 1024;
const MOST_BYTES: usize = 8 << 20;

const UNAVAILABLE: u64 = 10008;
const NO_MESSAGE: u64 = 10037;
const WRONG_SEQUENCE: u64 = 10071;
/// Those that a cluster gives while it forms or elects a leader, or has the same write under way.
const PASSING: [u64; 6] = [UNAVAILABLE, 10005, 10009, 10118, 10158, 10164];

#[derive(Clone)]
pub(crate) struct Jet {
    pub(crate) client: Client,
    namespace: Arc<str>,
}

/// A message in a stream.
#[derive(Default)]
pub(crate) struct Entry {
    pub(crate) sequence: u64,
    pub(crate) subject: String,
    pub(crate) body: Bytes,
}

#[derive(Deserialize)]
pub(super) struct Answer {
    error: Option<Refusal>,
    #[serde(default)]
    seq: u64,
    message: Option<Box<RawMessage>>,
    #[serde(default)]
    pub(super) name: String,
    #[serde(default)]
    purged: usize,
    /// Whether an earlier try may have had an effect.
    #[serde(skip)]
    is_repeat: bool,
}

#[derive(Deserialize)]
struct Refusal {
    #[serde(default)]
    err_code: u64,
    #[serde(default)]
    description: String,
}

impl Answer {
    /// Nothing if it has one of these error codes. Any other is an error.
    pub(super) fn or_else(self, expected: &[u64]) -> Result<Option<Self>> {
        let Some(Refusal { err_code, description }) = &self.error else { return Ok(Some(self)) };
        let text = format!("JetStream refused: {description} (error {err_code})");
        match expected.contains(err_code) {
            true => Ok(None),
            false if self.is_repeat => Err(in_doubt(ErrorKind::Store, text)),
            false => Err(refused(ErrorKind::Store, text)),
        }
    }

    fn sequence(self) -> Result<u64> {
        Ok(self.or_else(&[])?.map_or(0, |answer| answer.seq))
    }
}

impl Jet {
    pub(super) fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.into() }
    }

    pub(super) fn name(&self, stream: Stream) -> String {
        format!("{}_{}", self.namespace, stream.word())
    }

    pub(crate) fn subject(&self, stream: Stream, rest: impl Display) -> String {
        self.plain_subject(stream.word(), rest)
    }

    /// A subject in the namespace that need not belong to a stream.
    pub(crate) fn plain_subject(&self, word: &str, rest: impl Display) -> String {
        format!("{}.{word}.{rest}", self.namespace)
    }

    pub(crate) fn most_bytes(&self) -> usize {
        self.client.max_payload().min(MOST_BYTES).saturating_sub(HEADROOM)
    }

    /// `spare` is the room to leave.
    pub(crate) fn check_size(&self, what: &str, bytes: &[u8], spare: usize) -> Result<()> {
        let (size, limit) = (bytes.len(), self.most_bytes().saturating_sub(spare));
        if size <= limit {
            return Ok(());
        }
        let text = format!(
            "{what} is {size} bytes, and the limit is {limit}, which follows from the NATS \
             server's `max_payload`"
        );
        Err(refused(ErrorKind::Codec, text))
    }

    async fn request(&self, subject: String, request: impl Fn() -> Request) -> Result<Answer> {
        let (deadline, mut wait) = (Instant::now() + PATIENCE, FIRST_WAIT);
        let mut is_repeat = false;
        loop {
            let sent = async {
                // The client would keep it for as long as the outage lasts, and JetStream might by
                // then have forgotten an earlier try.
                if self.client.connection_state() != State::Connected {
                    return Err("there is no connection".to_owned());
                }
                self.client
                    .send_request(subject.clone(), request())
                    .await
                    .map_err(|it| it.to_string())
            };
            // Boxed, as it is large, and the futures around it are moved for each message.
            let cause = match Box::pin(timeout(wait, sent)).await {
                Ok(Ok(reply)) => {
                    let answer: Answer = serde_json::from_slice(&reply.payload)
                        .map_err(|cause| unreadable("JetStream's answer", cause))?;
                    match answer.error {
                        Some(error) if PASSING.contains(&error.err_code) => error.description,
                        _ => return Ok(Answer { is_repeat, ..answer }),
                    }
                }
                Ok(Err(cause)) => cause,
                Err(_) => {
                    wait = (2 * wait).min(PATIENCE / 5);
                    "it timed out".to_owned()
                }
            };
            if Instant::now() >= deadline {
                let text = format!("JetStream has not answered for {PATIENCE:?}: {cause}");
                return Err(in_doubt(ErrorKind::Transport, text));
            }
            is_repeat = true;
            sleep(Duration::from_millis(fastrand::u64(50..150))).await;
        }
    }

    pub(super) async fn call(&self, api: String, body: &Value) -> Result<Answer> {
        self.request(format!("$JS.API.{api}"), || Request::new().payload(body.to_string().into()))
            .await
    }

    async fn publish(&self, subject: &str, headers: HeaderMap, body: Bytes) -> Result<Answer> {
        self.check_size("what is to be stored", &body, 0)?;
        self.request(subject.to_owned(), || {
            Request::new().headers(headers.clone()).payload(body.clone())
        })
        .await
    }

    /// Adds a message, once for each `id`. Gives its sequence number.
    pub(crate) async fn append(&self, subject: &str, id: Option<&str>, body: Bytes) -> Result<u64> {
        let mut headers = HeaderMap::new();
        id.inspect(|id| headers.insert(NATS_MESSAGE_ID, *id));
        self.publish(subject, headers, body).await?.sequence()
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
        let is_repeat = answer.is_repeat;
        match answer.or_else(&[WRONG_SEQUENCE])? {
            Some(answer) => Ok(Some(answer.seq)),
            None if is_repeat => {
                let last = Box::pin(self.last(stream, subject)).await;
                let last = last.map_err(|cause| in_doubt(cause.kind(), cause.to_string()))?;
                Ok(last.filter(|last| last.body == body).map(|last| last.sequence))
            }
            None => Ok(None),
        }
    }

    /// The stream's leader answers, so this sees every write that has been acknowledged. Before
    /// 2.11, one that has just been elected may answer before it has caught up.
    async fn read(&self, stream: Stream, query: Value) -> Result<Option<Entry>> {
        let answer = self.call(format!("STREAM.MSG.GET.{}", self.name(stream)), &query).await?;
        let Some(raw) = answer.or_else(&[NO_MESSAGE])?.and_then(|it| it.message) else {
            return Ok(None);
        };
        let StreamMessage { sequence, subject, payload, .. } =
            (*raw).try_into().map_err(|cause| unreadable("JetStream's answer", cause))?;
        Ok(Some(Entry { sequence, subject: subject.to_string(), body: payload }))
    }

    pub(crate) async fn get(&self, stream: Stream, sequence: u64) -> Result<Option<Entry>> {
        self.read(stream, json!({ "seq": sequence })).await
    }

    pub(crate) async fn last(&self, stream: Stream, filter: &str) -> Result<Option<Entry>> {
        self.read(stream, json!({ "last_by_subj": filter })).await
    }

    /// The sequence number of the last message that matches, or zero.
    pub(crate) async fn end(&self, stream: Stream, filter: &str) -> Result<u64> {
        Ok(self.last(stream, filter).await?.map_or(0, |entry| entry.sequence))
    }

    pub(crate) async fn after(
        &self,
        stream: Stream,
        filter: &str,
        sequence: u64,
    ) -> Result<Option<Entry>> {
        self.read(stream, json!({ "seq": sequence + 1, "next_by_subj": filter })).await
    }

    pub(crate) async fn delete(&self, stream: Stream, sequence: u64) -> Result<()> {
        let api = format!("STREAM.MSG.DELETE.{}", self.name(stream));
        let answer = self.call(api, &json!({ "seq": sequence, "no_erase": true })).await?;
        // Servers differ in how they say that it has gone already.
        match answer.or_else(&[]) {
            Err(refusal) if self.get(stream, sequence).await?.is_some() => Err(refusal),
            _ => Ok(()),
        }
    }

    /// Removes the messages that match, up to and with `last`.
    pub(crate) async fn trim(&self, stream: Stream, filter: &str, last: u64) -> Result<()> {
        // The server would take a limit of one for none at all.
        if last > 0 {
            self.purge(stream, json!({ "filter": filter, "seq": last + 1 })).await?;
        }
        Ok(())
    }

    /// Removes all but the last `count` messages. Gives how many went.
    pub(crate) async fn keep_last(&self, stream: Stream, count: usize) -> Result<usize> {
        self.purge(stream, json!({ "keep": count })).await
    }

    async fn purge(&self, stream: Stream, what: Value) -> Result<usize> {
        let answer = self.call(format!("STREAM.PURGE.{}", self.name(stream)), &what).await?;
        Ok(answer.or_else(&[])?.map_or(0, |answer| answer.purged))
    }
}
