//! Makes requests of JetStream. Each must be safe to repeat, and is repeated through a short outage.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use agentbus::{ErrorKind, Result};
use agentbus_cluster::engine::RETRY_TIMEOUT;
use agentbus_cluster::error::{in_doubt, refused, unreadable};
use async_nats::connection::State;
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, Request};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tokio::time::{Instant, sleep, timeout};

/// How long the first try waits for its answer.
const FIRST_WAIT: Duration = Duration::from_secs(1);

/// Those that servers give while they elect a leader, have the same write under way, or are too busy.
const PASSING: [ErrorCode; 6] = [
    ErrorCode::CLUSTER_NOT_AVAILABLE,
    ErrorCode::CLUSTER_NOT_LEADER,
    ErrorCode::STREAM_OFFLINE,
    ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT,
    ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT,
    ErrorCode::STREAM_TOO_MANY_REQUESTS,
];

#[derive(Clone)]
pub(super) struct Api {
    pub(super) client: Client,
    /// What the subjects of its calls begin with.
    pub(super) prefix: Arc<str>,
    /// The server's last word on something that this user may not do. Such a request gets no answer.
    pub(super) violation: Arc<Mutex<String>>,
}

/// A message in a stream.
#[derive(Default)]
pub(crate) struct StreamMessage {
    pub(crate) sequence: u64,
    /// When the server stored it, in nanoseconds since 1970.
    pub(crate) time: u64,
    pub(crate) subject: String,
    /// The id by which the server drops repeats.
    pub(crate) id: Option<String>,
    pub(crate) body: Bytes,
}

#[derive(Deserialize)]
pub(super) struct Answer {
    error: Option<jetstream::Error>,
    #[serde(default)]
    pub(super) seq: u64,
    #[serde(skip)]
    json: Bytes,
    /// Whether an earlier try may have had an effect.
    #[serde(skip)]
    pub(super) is_repeat: bool,
}

#[derive(Deserialize)]
struct Found {
    message: Message,
}

/// The client's own type has a time whose type depends on the program's features.
#[derive(Deserialize)]
struct Message {
    subject: String,
    seq: u64,
    time: String,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl Answer {
    pub(super) fn is_any(&self, codes: &[ErrorCode]) -> bool {
        self.error.as_ref().is_some_and(|error| codes.contains(&error.error_code()))
    }

    /// Fails if it is a refusal.
    pub(super) fn check(self) -> Result<Self> {
        let Some(error) = &self.error else { return Ok(self) };
        let fail = if self.is_repeat { in_doubt } else { refused };
        Err(fail(ErrorKind::Store, format!("JetStream refused: {error}")))
    }

    pub(super) fn parse<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_slice(&self.check()?.json)
            .map_err(|cause| unreadable("JetStream's answer", cause))
    }

    pub(super) fn entry(self) -> Result<StreamMessage> {
        let Message { subject, seq, time, hdrs, data } = self.parse::<Found>()?.message;
        let decode =
            |text| STANDARD.decode(text).map_err(|cause| unreadable("a stored message", cause));
        let time = OffsetDateTime::parse(&time, &Rfc3339)
            .map_err(|cause| unreadable("a message's time", cause))?;
        let headers = decode(hdrs)?;
        let id = String::from_utf8_lossy(&headers)
            .lines()
            .find_map(|it| Some(it.strip_prefix("Nats-Msg-Id:")?.trim().to_owned()));
        Ok(StreamMessage {
            sequence: seq,
            time: time.unix_timestamp_nanos() as u64,
            subject,
            id,
            body: decode(data)?.into(),
        })
    }
}

impl Api {
    /// It changes each time that the connection is made again.
    pub(super) fn connection(&self) -> u64 {
        self.client.statistics().connects.load(Relaxed)
    }

    /// Gives nothing once `request` has given nothing for a try.
    pub(super) async fn request(
        &self,
        subject: &str,
        request: impl Fn() -> Option<Request>,
    ) -> Result<Option<Answer>> {
        let (deadline, mut wait) = (Instant::now() + RETRY_TIMEOUT, FIRST_WAIT);
        let mut is_repeat = false;
        while let Some(request) = request() {
            let sent = async {
                // The client would keep it for as long as the outage lasts, and JetStream might by
                // then have forgotten an earlier try.
                if self.client.connection_state() != State::Connected {
                    return Err("there is no connection".to_owned());
                }
                self.client
                    .send_request(subject.to_owned(), request)
                    .await
                    .map_err(|it| it.to_string())
            };
            // Boxed, as it is large, and the futures around it are moved for each message.
            let cause = match Box::pin(timeout(wait, sent)).await {
                Ok(Ok(reply)) => {
                    let answer: Answer = serde_json::from_slice(&reply.payload)
                        .map_err(|cause| unreadable("JetStream's answer", cause))?;
                    match answer.error {
                        Some(error) if PASSING.contains(&error.error_code()) => error.to_string(),
                        _ => return Ok(Some(Answer { is_repeat, json: reply.payload, ..answer })),
                    }
                }
                Ok(Err(cause)) => cause,
                Err(_) => {
                    self.check_allowed(subject)?;
                    wait = (2 * wait).min(RETRY_TIMEOUT / 5);
                    "it timed out".to_owned()
                }
            };
            if Instant::now() >= deadline {
                let text = format!("JetStream has not answered for {RETRY_TIMEOUT:?}: {cause}");
                return Err(in_doubt(ErrorKind::Transport, text));
            }
            is_repeat = true;
            sleep(Duration::from_millis(fastrand::u64(50..150))).await;
        }
        Ok(None)
    }

    fn check_allowed(&self, subject: &str) -> Result<()> {
        let mut violation = self.violation.lock();
        match violation.to_lowercase().contains(&format!("{:?}", subject.to_lowercase())) {
            true => Err(refused(ErrorKind::Store, std::mem::take(&mut *violation))),
            false => Ok(()),
        }
    }

    pub(super) async fn call(&self, api: String, body: &impl Serialize) -> Result<Answer> {
        let answer = self.call_while(api, body, || true).await?;
        answer.ok_or_else(|| refused(ErrorKind::Transport, "the request was not made"))
    }

    /// Tries for as long as `holds`.
    pub(super) async fn call_while(
        &self,
        api: String,
        body: &impl Serialize,
        holds: impl Fn() -> bool,
    ) -> Result<Option<Answer>> {
        let body = Bytes::from(serde_json::to_vec(body).map_err(agentbus::Error::other)?);
        self.request(&format!("{}.{api}", self.prefix), || {
            holds().then(|| Request::new().payload(body.clone()))
        })
        .await
    }
}
