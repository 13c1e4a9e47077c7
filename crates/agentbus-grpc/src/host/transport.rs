//! The host's options, and its side of the transport seam.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use agentbus::transport::{Announcement, Link, Outgoing, Packet, Signal, Transport};
use agentbus::{BoxError, ErrorKind, Result, async_trait};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::roster::Roster;
use super::server::Server;
use crate::error::refused;
use crate::node::Node;
use crate::proto::Event;
use crate::settings::Settings;
use crate::tls;

/// Makes a runtime the host of AutoGen workers. Give it to
/// [`RuntimeBuilder::transport`](agentbus::RuntimeBuilder::transport).
///
/// The runtime's first `register` or `start` begins to serve, and reports a setting that is wrong.
///
/// ```
/// use agentbus::Runtime;
/// use agentbus_grpc::Host;
///
/// # #[tokio::main] async fn main() -> agentbus::Result<()> {
/// let host = Host::new().bind("127.0.0.1:0").token("s3cret");
/// let runtime = Runtime::builder().transport(host).multi_threaded();
/// runtime.start().await?;
/// runtime.close().await
/// # }
/// ```
#[must_use = "give it to `RuntimeBuilder::transport`"]
pub struct Host {
    address: String,
    listener: Mutex<Option<std::net::TcpListener>>,
    settings: Settings,
    server: OnceLock<Arc<Server>>,
}

impl Host {
    /// Listens on `127.0.0.1:50051`, without TLS, and admits any worker.
    pub fn new() -> Self {
        let (listener, settings, server) = Default::default();
        Self { address: "127.0.0.1:50051".to_owned(), listener, settings, server }
    }

    /// Listens on another `HOST:PORT`.
    pub fn bind(self, address: impl Into<String>) -> Self {
        Self { address: address.into(), listener: Mutex::default(), ..self }
    }

    /// Listens on a socket that is bound already, such as to a port that the system chose.
    pub fn listener(self, listener: std::net::TcpListener) -> Self {
        let address = listener.local_addr().map_or("a socket".to_owned(), |it| it.to_string());
        Self { address, listener: Mutex::new(Some(listener)), ..self }
    }

    /// Admits only workers that show this token: as the metadata `authorization: Bearer TOKEN`, or as
    /// `token/TOKEN` in their user agent. Without TLS, the network can read it.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.settings.token = Some(token.into());
        self
    }

    /// Requires TLS, and shows workers this certificate. Both files are PEM.
    pub fn certificate(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.settings.certificate = Some((certificate.into(), key.into()));
        self
    }

    /// Admits only workers with a certificate that one in this PEM file has signed. The host needs a
    /// [`certificate`](Self::certificate) of its own.
    pub fn root_certificates(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.root_certificates = Some(path.into());
        self
    }

    /// The most bytes that a message to a worker may have, with its envelope. A larger one fails
    /// alone. It is from 1 KiB to 1 GiB. The default is 4 MiB, which is what Python accepts unless
    /// told otherwise.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.settings.limits.message = bytes;
        self
    }

    /// How many bytes may wait for one worker before its messages fail with
    /// [`Overloaded`](ErrorKind::Overloaded). It is at least 1 KiB, and 64 MiB by default.
    pub fn max_queued_bytes(mut self, bytes: usize) -> Self {
        self.settings.limits.queue = bytes;
        self
    }

    async fn serve(&self, link: Link) -> Result<Arc<Server>, BoxError> {
        let Settings { limits, token, root_certificates, .. } = &self.settings;
        let tls = tls::acceptor(&self.settings)?;
        let bound = self.listener.lock().take();
        let listener = match bound {
            Some(bound) => {
                bound.set_nonblocking(true).and_then(|()| TcpListener::from_std(bound))?
            }
            None => TcpListener::bind(&self.address).await?,
        };
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() && token.is_none() && root_certificates.is_none() {
            tracing::warn!(target: "agentbus", %address, "whoever reaches this host may join it");
        }
        Ok(Server::start(listener, Roster::new(Node::new(link, *limits)), tls, token.clone()))
    }

    fn publish(&self, packet: Packet) -> Result<()> {
        let (roster, delivery) = (self.roster()?, packet.delivery());
        let Some(topic) = delivery.topic().filter(|_| packet.json().is_some()) else {
            return Ok(());
        };
        // One worker's failure must not cost the others their copies.
        let failures: Vec<_> = (roster.subscribers_of(topic.topic_type()).iter())
            .filter_map(|peer| {
                Event::of(&packet, topic, roster.node.id).and_then(|it| peer.publish(it)).err()
            })
            .collect();
        match &failures[..] {
            [] => Ok(()),
            [only] => Err(only.clone()),
            [first, ..] => {
                let text = format!("{first} (the first of {} workers to miss it)", failures.len());
                Err(refused(first.kind(), text))
            }
        }
    }

    fn roster(&self) -> Result<&Roster> {
        let early = || refused(ErrorKind::NotStarted, "the host serves from `register` or `start`");
        Ok(&self.server.get().ok_or_else(early)?.roster)
    }
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl Transport for Host {
    async fn connect(&self, link: Link) -> Result<()> {
        self.settings.check()?;
        let server = self.serve(link).await.map_err(|cause| {
            let text = format!("cannot listen on {}: {cause}", self.address);
            refused(ErrorKind::Transport, text).with_source(cause)
        })?;
        self.server.get_or_init(|| server);
        Ok(())
    }

    async fn announce(&self, announcement: Announcement<'_>) -> Result<()> {
        let roster = self.roster()?;
        match announcement {
            Announcement::Registering(agent_type, _) => roster.host(agent_type)?,
            Announcement::Subscribed(subscription) => roster.list(subscription, true),
            Announcement::Unsubscribed(subscription) => roster.list(subscription, false),
            _ => {}
        }
        Ok(())
    }

    fn send(&self, outgoing: Outgoing) -> Result<()> {
        match outgoing {
            Outgoing::Message(packet) => self.roster()?.send(&packet),
            Outgoing::Publish(packet) => self.publish(packet),
            Outgoing::Signal(exchange, Signal::Forget) => {
                self.roster().map(|it| it.forget(exchange))
            }
            _ => Ok(()),
        }
    }

    async fn close(&self) -> Result<()> {
        if let Some(server) = self.server.get() {
            server.close().await;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host")
            .field("address", &self.address)
            .field("limits", &self.settings.limits)
            .finish_non_exhaustive()
    }
}
