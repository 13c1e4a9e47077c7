//! Sends frames in order. Those that queue up for one worker go as one message.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use agentbus::{ErrorKind, Result, TopicId};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::frame::{Batch, Frame, Part};
use super::parts::MAX_FRAME_BYTES;
use crate::engine::Network;
use crate::error::refused;
use crate::names::hash;
use crate::wire::{self, WorkerId};

/// How much may wait to be sent before users' messages are refused.
const MAX_QUEUED: usize = 64 << 20;
/// A frame's length in a batch takes no more than this.
const LENGTH_BYTES: usize = 9;
/// Nor does all else that a batch and a part have beside their bytes.
const OVERHEAD: usize = 64;

pub(crate) struct Outbox {
    me: WorkerId,
    network: Arc<dyn Network>,
    queue: Mutex<Queue>,
    queued: Notify,
    /// How many frames have gone in parts.
    split: AtomicU64,
}

pub(crate) fn channel_of(worker: WorkerId) -> String {
    format!("worker.{worker}")
}

fn channel_of_topic(topic: &TopicId) -> String {
    format!("topic.{}", hash(&[topic.as_str()]))
}

#[derive(Default)]
struct Queue {
    orders: Vec<Order>,
    bytes: usize,
}

enum Order {
    Send(WorkerId, Bytes),
    Publish(TopicId, Bytes),
    /// In this queue, so that it takes effect before what is sent next.
    Listen(TopicId, bool),
    Flush(oneshot::Sender<()>),
}

/// A subscription, and the number of listeners that share it.
struct Listening(JoinHandle<()>, usize);

impl Drop for Listening {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Outbox {
    pub(crate) fn new(me: WorkerId, network: &Arc<dyn Network>) -> Self {
        let (queue, queued, split) = Default::default();
        Self { me, network: network.clone(), queue, queued, split }
    }

    /// Encodes a frame that has a user's message or reply in it, if there is room for that.
    pub(crate) fn admit(&self, what: &str, frame: &Frame) -> Result<Bytes> {
        let bytes = wire::encode(frame)?;
        if bytes.len() > MAX_FRAME_BYTES {
            let text =
                format!("{what} is {} bytes, and the limit is {MAX_FRAME_BYTES}", bytes.len());
            return Err(refused(ErrorKind::Codec, text));
        }
        if self.queue.lock().bytes > MAX_QUEUED {
            let text = format!("{MAX_QUEUED} bytes are waiting to go to other workers");
            return Err(refused(ErrorKind::Overloaded, text));
        }
        Ok(bytes)
    }

    pub(crate) fn send_encoded(&self, to: WorkerId, frame: Bytes) {
        self.push(frame.len(), Order::Send(to, frame));
    }

    /// If the queue is far beyond its bound, the frame is lost as if on the way.
    pub(crate) fn send(&self, to: WorkerId, frame: &Frame) {
        let has_room = self.queue.lock().bytes <= 2 * MAX_QUEUED;
        wire::encode(frame)
            .into_iter()
            .filter(|_| has_room)
            .for_each(|it| self.send_encoded(to, it));
    }

    pub(crate) fn publish(&self, topic: TopicId, frame: Bytes) {
        self.push(frame.len(), Order::Publish(topic, frame));
    }

    pub(crate) fn listen(&self, topic: &TopicId, gained: bool) {
        self.push(0, Order::Listen(topic.clone(), gained));
    }

    /// Waits until all that is queued has left the process.
    pub(crate) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        self.push(0, Order::Flush(done));
        let _ = flushed.await;
    }

    fn push(&self, bytes: usize, order: Order) {
        let mut queue = self.queue.lock();
        queue.bytes += bytes;
        queue.orders.push(order);
        self.queued.notify_one();
    }

    /// `heard` gets what is published on the topics that have listeners.
    pub(crate) async fn run(&self, heard: mpsc::Sender<Bytes>) {
        let mut topics = HashMap::<TopicId, Listening>::new();
        let mut batches = HashMap::<WorkerId, Vec<Bytes>>::new();
        loop {
            self.queued.notified().await;
            // The tasks that are ready add their frames first. With none, this costs no time.
            tokio::task::yield_now().await;
            let Queue { orders, .. } = std::mem::take(&mut *self.queue.lock());
            let mut flushes = Vec::new();
            for order in orders {
                match order {
                    Order::Send(to, frame) => batches.entry(to).or_default().push(frame),
                    Order::Publish(topic, frame) => {
                        self.transmit(&channel_of_topic(&topic), vec![frame]).await;
                    }
                    Order::Listen(topic, true) => self.gain(&mut topics, topic, &heard).await,
                    Order::Listen(topic, false) => {
                        topics.entry(topic.clone()).and_modify(|it| it.1 -= 1);
                        if topics.get(&topic).is_some_and(|it| it.1 == 0) {
                            topics.remove(&topic);
                        }
                    }
                    Order::Flush(done) => flushes.push(done),
                }
            }
            for (to, frames) in batches.drain() {
                self.transmit(&channel_of(to), frames).await;
            }
            if !flushes.is_empty() {
                self.network.flush().await;
            }
        }
    }

    async fn gain(
        &self,
        topics: &mut HashMap<TopicId, Listening>,
        topic: TopicId,
        heard: &mpsc::Sender<Bytes>,
    ) {
        if let Some(Listening(_, listeners)) = topics.get_mut(&topic) {
            *listeners += 1;
        } else if let Ok(mut messages) = self.network.listen(&channel_of_topic(&topic)).await {
            let heard = heard.clone();
            let forward = tokio::spawn(async move {
                while let Some(message) = messages.next().await
                    && heard.send(message).await.is_ok()
                {}
            });
            topics.insert(topic, Listening(forward, 1));
        }
    }

    async fn transmit(&self, channel: &str, frames: Vec<Bytes>) {
        let most = self.network.max_len().saturating_sub(OVERHEAD).max(OVERHEAD);
        let mut rest = frames.into_iter().flat_map(|frame| self.in_parts(frame, most)).peekable();
        while let Some(first) = rest.next() {
            let mut size = first.len() + LENGTH_BYTES;
            let mut frames = vec![first];
            while let Some(frame) = rest.next_if(|it| size + it.len() + LENGTH_BYTES <= most) {
                size += frame.len() + LENGTH_BYTES;
                frames.push(frame);
            }
            let Ok(body) = wire::encode(&Batch { from: self.me, frames }) else { continue };
            if let Err(error) = self.network.send(channel, body).await {
                tracing::warn!(target: "agentbus", %error, "cannot send to another worker");
            }
        }
    }

    /// The frame, or else frames that each have `most` of its bytes.
    fn in_parts(&self, frame: Bytes, most: usize) -> impl Iterator<Item = Bytes> + use<> {
        let length = frame.len();
        let serial = (length > most).then(|| self.split.fetch_add(1, Relaxed));
        (0..length).step_by(most).filter_map(move |offset| {
            let bytes = frame.slice(offset..length.min(offset + most));
            let Some(serial) = serial else { return Some(bytes) };
            wire::encode(&Frame::Part(Part {
                serial,
                offset,
                is_last: offset + most >= length,
                bytes,
            }))
            .ok()
        })
    }
}
