//! What workers say to each other. It passes through a table that is not logged, as a notification is short, is
//! lost with its connection, and can be heard by any user of the database.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use agentbus::{ErrorKind, Result, async_trait};
use agentbus_cluster::engine::{Network, RETRY_TIMEOUT};
use agentbus_cluster::error::refused;
use bytes::{Buf, BufMut, Bytes};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use crate::batcher::Batcher;
use crate::cursor::{Cursor, ROW_BITS};
use crate::server::{Connection, column};
use crate::wakeups::{Topic, Wakeups};

const MAX_LEN: usize = 64 << 10;
/// How many messages are queued, and written at once.
const BATCH: usize = 256;

type Reads = Batcher<(String, i64, String)>;

pub(crate) struct Messages {
    queue: mpsc::Sender<Order>,
    reads: Arc<Reads>,
    wakeups: Arc<Wakeups>,
}

enum Order {
    Send(String, Bytes),
    /// Is dropped once all before it has been written.
    Flush(#[expect(dead_code, reason = "dropping it says all")] oneshot::Sender<()>),
}

struct Listener {
    channel: String,
    reads: Arc<Reads>,
    woken: watch::Receiver<()>,
    cursor: Cursor,
    /// The last serial number of each worker, and when it came. A write whose answer is lost is made again.
    senders: HashMap<i64, (i64, Instant)>,
}

fn topic(channel: &str) -> Topic {
    Topic::of(&["messages", channel])
}

impl Messages {
    pub(crate) fn new(connection: &Arc<Connection>, wakeups: &Arc<Wakeups>) -> Self {
        let (queue, orders) = mpsc::channel(BATCH);
        connection.server.spawn(write(orders, connection.clone(), wakeups.clone()));
        Self {
            queue,
            reads: Arc::new(Batcher::new(connection, "read_messages")),
            wakeups: wakeups.clone(),
        }
    }
}

async fn write(
    mut queue: mpsc::Receiver<Order>,
    connection: Arc<Connection>,
    wakeups: Arc<Wakeups>,
) {
    let mut serial = 0;
    loop {
        let mut orders = Vec::new();
        if queue.recv_many(&mut orders, BATCH).await == 0 {
            return;
        }
        let rows = rows(&orders);
        let (channels, bodies): (Vec<_>, Vec<_>) =
            rows.iter().map(|(channel, body)| (*channel, &body[..])).unzip();
        let topics = BTreeSet::from_iter(channels.iter().map(|channel| topic(channel)));
        let payload = wakeups.payload(&topics);
        if let Err(error) =
            connection.call("send", &[&wakeups.worker, &serial, &channels, &bodies, &payload]).await
        {
            tracing::warn!(target: "agentbus", %error, "cannot send to other workers");
        }
        serial += channels.len() as i64;
        topics.iter().for_each(|topic| _ = wakeups.wake(topic));
    }
}

/// A row has as many of a channel's messages as fit, each behind its length.
fn rows(orders: &[Order]) -> Vec<(&str, Vec<u8>)> {
    let (mut rows, mut open) = (Vec::new(), HashMap::<_, Vec<u8>>::new());
    for order in orders {
        let Order::Send(channel, message) = order else { continue };
        let row = open.entry(channel.as_str()).or_default();
        if !row.is_empty() && row.len() + message.len() > MAX_LEN {
            rows.push((channel.as_str(), std::mem::take(row)));
        }
        row.put_u32(message.len() as u32);
        row.put_slice(message);
    }
    rows.into_iter().chain(open).collect()
}

fn messages(mut row: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let length = row.try_get_u32().ok()? as usize;
        Some(row.split_to(length.min(row.len())))
    })
}

#[async_trait]
impl Network for Messages {
    fn max_len(&self) -> usize {
        MAX_LEN
    }

    async fn send(&self, channel: &str, message: Bytes) -> Result<()> {
        let queued = self.queue.send(Order::Send(channel.to_owned(), message)).await;
        queued.map_err(|_| refused(ErrorKind::Closed, "the worker has left the cluster"))
    }

    async fn listen(&self, channel: &str) -> Result<BoxStream<'static, Bytes>> {
        let (channel, mut woken, mut cursor) =
            (channel.to_owned(), self.wakeups.subscribe(topic(channel)), Cursor::default());
        // It begins behind all that has been sent.
        self.flush().await;
        let row = loop {
            match self.reads.read((channel.clone(), i64::MAX, cursor.running())).await {
                Err(error) if error.kind() != ErrorKind::Closed => _ = woken.changed().await,
                row => break row?,
            }
        };
        cursor.advance(Some((column::<i64>(&row, 0)? << ROW_BITS) - 1), column(&row, 1)?);
        woken.mark_changed();
        let listener =
            Listener { channel, reads: self.reads.clone(), woken, cursor, senders: HashMap::new() };
        let pages = stream::unfold(listener, async |mut listener| {
            listener.woken.changed().await.ok()?;
            let page = listener.read().await.inspect_err(|error| {
                tracing::warn!(target: "agentbus", %error, "cannot hear other workers");
            });
            Some((stream::iter(page.unwrap_or_default()), listener))
        });
        Ok(pages.flatten().boxed())
    }

    async fn flush(&self) {
        let (order, written) = oneshot::channel();
        let _ = self.queue.send(Order::Flush(order)).await;
        let _ = written.await;
    }
}

impl Listener {
    async fn read(&mut self) -> Result<Vec<Bytes>> {
        let Self { channel, reads, woken, cursor, senders } = self;
        let row = reads.read((channel.clone(), cursor.position, cursor.running())).await?;
        // A crash empties the table, and the ids of transactions that wrote only there are given again.
        if column::<i64>(&row, 0)? <= cursor.position >> ROW_BITS {
            *cursor = Cursor::default();
            woken.mark_changed();
            return Ok(Vec::new());
        }
        let (numbers, from, serials): (Vec<i64>, Vec<i64>, Vec<i64>) =
            (column(&row, 3)?, column(&row, 4)?, column(&row, 5)?);
        cursor.advance(numbers.last().copied(), column(&row, 1)?);
        if column(&row, 2)? {
            woken.mark_changed();
        }
        let (now, mut page) = (Instant::now(), Vec::new());
        for ((sender, serial), body) in
            from.into_iter().zip(serials).zip(column::<Vec<Vec<u8>>>(&row, 6)?)
        {
            if senders.get(&sender).is_none_or(|&(last, _)| serial > last) {
                senders.insert(sender, (serial, now));
                page.extend(messages(body.into()));
            }
        }
        senders.retain(|_, (_, heard)| now - *heard < 30 * RETRY_TIMEOUT);
        Ok(page)
    }
}
