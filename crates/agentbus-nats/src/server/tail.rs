//! Follows a stream in order.
//!
//! The position is kept here, and the server's consumer is disposable: after a gap or a silence,
//! another is made that starts at that position.
//!
//! After a power cut or a restore, a stream may have new messages under numbers that it has used before. Their
//! times tell them from those that have been seen.

use std::time::Duration;

use agentbus::{Error, ErrorKind, Result};
use agentbus_cluster::error::refused;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::consumer::{AckPolicy, Config, DeliverPolicy};
use async_nats::{Message, StatusCode, Subject, Subscriber};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::api::StreamMessage;
use super::jet::Jet;
use crate::names::Stream;

const BATCH: usize = 256;
const BATCH_BYTES: usize = 16 << 20;
/// How long the server holds a pull. It then says that there was nothing, which shows it is there.
const PULL: Duration = Duration::from_secs(1);
const UNUSED_FOR: Duration = Duration::from_secs(10);

pub(crate) struct Tail {
    jet: Jet,
    stream: Stream,
    filter: String,
    first: u64,
    progress: Progress,
    consumer: Option<Consumer>,
}

#[derive(Default)]
struct Progress {
    /// The sequence number and the time of the last entry that was given.
    last: (u64, u64),
    /// The latest time of any.
    newest: u64,
    /// The last entry that there was at first, once that is known.
    end: Option<u64>,
    is_caught_up: bool,
}

struct Consumer {
    /// The one on which it was made.
    connection: u64,
    pull: Subject,
    inbox: Subject,
    messages: Subscriber,
    delivered: u64,
    /// How many more messages the current pull may bring.
    awaited: usize,
}

#[derive(Deserialize)]
struct Created {
    name: String,
}

enum Polled {
    StreamMessage(StreamMessage),
    /// It has been given before.
    Known,
    Nothing,
}

impl Tail {
    pub(crate) fn new(jet: &Jet, stream: Stream, filter: String) -> Self {
        Self {
            jet: jet.clone(),
            stream,
            filter,
            first: 1,
            progress: Progress::default(),
            consumer: None,
        }
    }

    /// Leaves out the entries up to this sequence number.
    pub(crate) fn after(self, sequence: u64) -> Self {
        Self {
            first: sequence.saturating_add(1),
            progress: Progress { last: (sequence, 0), ..Progress::default() },
            ..self
        }
    }

    /// Gives `None` once, after the entries that were there at first. From then on it waits through any outage.
    /// If the stream has gone back it fails, and begins again.
    pub(crate) async fn next(&mut self) -> Result<Option<StreamMessage>> {
        loop {
            let Progress { last: (position, _), newest, end, is_caught_up } = self.progress;
            let end = match end {
                Some(end) => end,
                None => *self.progress.end.insert(self.jet.end(self.stream, &self.filter).await?),
            };
            if position >= end && !std::mem::replace(&mut self.progress.is_caught_up, true) {
                return Ok(None);
            }
            match self.poll().await {
                Ok(Polled::StreamMessage(entry)) if entry.sequence <= position => {
                    return Err(self.begin_again());
                }
                Ok(Polled::StreamMessage(entry)) => {
                    (self.progress.last, self.progress.newest) =
                        ((entry.sequence, entry.time), newest.max(entry.time));
                    return Ok(Some(entry));
                }
                // The rest may have been removed.
                Ok(Polled::Nothing) if !is_caught_up => {
                    if self.jet.after(self.stream, &self.filter, position).await?.is_none() {
                        self.progress.end = Some(0);
                    }
                }
                Ok(_) => {}
                Err(error) if !is_caught_up => return Err(error),
                Err(error) => {
                    tracing::warn!(target: "agentbus", %error, "cannot follow a stream");
                    sleep(PULL).await;
                }
            }
        }
    }

    fn begin_again(&mut self) -> Error {
        (self.progress, self.consumer) = (Progress::default(), None);
        gone_back(&self.jet.name(self.stream))
    }

    async fn poll(&mut self) -> Result<Polled> {
        let mut consumer =
            match self.consumer.take().filter(|it| it.connection == self.jet.api.connection()) {
                Some(consumer) => consumer,
                None => Box::pin(self.create_consumer()).await?,
            };
        let Ok(Some(message)) = timeout(2 * PULL, consumer.next(&self.jet)).await else {
            return Ok(Polled::Nothing);
        };
        let polled = match (message.status, numbers(&message)) {
            (Some(StatusCode::TIMEOUT | StatusCode::REQUEST_TERMINATED), _) => {
                consumer.awaited = 0;
                Polled::Nothing
            }
            (None, Some([sequence, delivered, time])) if delivered == consumer.delivered + 1 => {
                (consumer.delivered, consumer.awaited) = (delivered, consumer.awaited - 1);
                let id = message.headers.and_then(|it| Some(it.get(NATS_MESSAGE_ID)?.to_string()));
                let (subject, body) = (message.subject.to_string(), message.payload);
                match sequence <= self.progress.last.0 && time <= self.progress.newest {
                    true => Polled::Known,
                    false => {
                        Polled::StreamMessage(StreamMessage { sequence, time, subject, id, body })
                    }
                }
            }
            _ => {
                sleep(PULL / 10).await;
                return Ok(Polled::Nothing);
            }
        };
        self.consumer = Some(consumer);
        Ok(polled)
    }

    /// It begins at the start, unless the last entry shows that the stream is still the same up to there.
    async fn create_consumer(&self) -> Result<Consumer> {
        let (jet, (position, time), connection) =
            (&self.jet, self.progress.last, self.jet.api.connection());
        let is_same =
            position > 0 && jet.get(self.stream, position).await?.is_some_and(|it| it.time == time);
        let config = Config {
            filter_subject: self.filter.clone(),
            deliver_policy: DeliverPolicy::ByStartSequence {
                start_sequence: if is_same { position + 1 } else { self.first },
            },
            ack_policy: AckPolicy::None,
            inactive_threshold: UNUSED_FOR,
            num_replicas: 1,
            memory_storage: true,
            ..Config::default()
        };
        let (stream, inbox) = (jet.name(self.stream), Subject::from(jet.client.new_inbox()));
        let request = json!({ "stream_name": stream, "config": config });
        let Created { name } =
            jet.api.call(format!("CONSUMER.CREATE.{stream}"), &request).await?.parse()?;
        let messages = jet.client.subscribe(inbox.clone()).await;
        Ok(Consumer {
            connection,
            pull: format!("{}.CONSUMER.MSG.NEXT.{stream}.{name}", jet.api.prefix).into(),
            inbox,
            messages: messages.map_err(|cause| refused(ErrorKind::Transport, cause.to_string()))?,
            delivered: 0,
            awaited: 0,
        })
    }
}

pub(crate) fn gone_back(stream: &str) -> Error {
    let text = format!(
        "the stream `{stream}` has gone back, as after a power cut or a restore, so what it had taken since may be lost"
    );
    refused(ErrorKind::Store, text)
}

impl Consumer {
    async fn next(&mut self, jet: &Jet) -> Option<Message> {
        if self.awaited == 0 {
            let expires = PULL.as_nanos() as u64;
            let pull = json!({ "batch": BATCH, "max_bytes": BATCH_BYTES, "expires": expires });
            let (subject, inbox) = (self.pull.clone(), self.inbox.clone());
            jet.client.publish_with_reply(subject, inbox, pull.to_string().into()).await.ok()?;
            self.awaited = BATCH;
        }
        self.messages.next().await
    }
}

/// A message's numbers in its stream and in its consumer, and its time, from either form of its reply subject.
fn numbers(message: &Message) -> Option<[u64; 3]> {
    let tokens = message.reply.as_ref()?.split('.');
    let before = if tokens.clone().count() == 9 { 5 } else { 7 };
    let mut numbers = tokens.skip(before).map(|token| token.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}
