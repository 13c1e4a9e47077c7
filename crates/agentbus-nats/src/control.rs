//! The registry, which is the control stream, and the network, which is core NATS.

use agentbus::transport::Link;
use agentbus::{ErrorKind, Result, async_trait};
use agentbus_cluster::engine::{Feed, Network, Registry, RegistryEntry};
use agentbus_cluster::error::refused;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use crate::names::Stream;
use crate::server::{self, Jet, Tail};

pub(crate) struct Control {
    jet: Jet,
    link: Link,
}

struct Watch(Tail, Link);

fn entry(server::StreamMessage { sequence, body, .. }: server::StreamMessage) -> RegistryEntry {
    RegistryEntry { revision: sequence, value: body }
}

impl Control {
    pub(crate) fn new(jet: &Jet, link: &Link) -> Self {
        Self { jet: jet.clone(), link: link.clone() }
    }

    fn subject(&self, key: &str) -> String {
        self.jet.subject(Stream::Control, key)
    }
}

#[async_trait]
impl Registry for Control {
    async fn get(&self, key: &str) -> Result<Option<RegistryEntry>> {
        Ok(self.jet.last(Stream::Control, &self.subject(key)).await?.map(entry))
    }

    async fn put(&self, key: &str, value: Bytes) -> Result<u64> {
        self.jet.append(&self.subject(key), None, value).await
    }

    async fn swap(&self, key: &str, expected: u64, value: Bytes) -> Result<Option<u64>> {
        self.jet.swap(Stream::Control, &self.subject(key), expected, value).await
    }

    async fn remove(&self, key: &str, revision: u64) -> Result<()> {
        self.jet.delete(Stream::Control, revision, |it| it.subject == self.subject(key)).await
    }

    /// The subjects of one word are this crate's own.
    fn watch(&self) -> Box<dyn Feed<RegistryEntry>> {
        Box::new(Watch(
            Tail::new(&self.jet, Stream::Control, self.subject("*.>")),
            self.link.clone(),
        ))
    }
}

#[async_trait]
impl Feed<RegistryEntry> for Watch {
    async fn next(&mut self) -> Result<Option<RegistryEntry>> {
        Ok(self.0.next().await.inspect_err(|error| self.1.reject(error.clone()))?.map(entry))
    }
}

#[async_trait]
impl Network for Control {
    fn max_len(&self) -> usize {
        self.jet.max_bytes()
    }

    async fn send(&self, channel: &str, message: Bytes) -> Result<()> {
        let sent = self.jet.client.publish(self.jet.plain_subject(channel), message).await;
        sent.map_err(|cause| refused(ErrorKind::Transport, cause.to_string()))
    }

    async fn listen(&self, channel: &str) -> Result<BoxStream<'static, Bytes>> {
        let messages = self.jet.client.subscribe(self.jet.plain_subject(channel)).await;
        let messages =
            messages.map_err(|cause| refused(ErrorKind::Transport, cause.to_string()))?;
        Ok(messages.map(|message| message.payload).boxed())
    }

    async fn flush(&self) {
        let _ = self.jet.client.flush().await;
    }
}
