//! The worker's options, and its side of the transport seam.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use agentbus::transport::{Announcement, Hosting, Link, Outgoing, Packet, Signal, Transport};
use agentbus::{BoxError, ErrorKind, Result, Subscription, async_trait};

use super::claims::{Claim, Claims, is_duplicate};
use super::client::Dialer;
use super::session::Session;
use crate::convert::callee;
use crate::error::refused;
use crate::node::Node;
use crate::proto::{Event, Rule};
use crate::settings::Settings;

/// Makes a runtime a worker of an AutoGen host. Give it to
/// [`RuntimeBuilder::transport`](agentbus::RuntimeBuilder::transport).
///
/// The runtime's first `register` or `start` connects, and reports a setting that is wrong. A
/// connection that breaks later is made again, for as long as it takes, and the types and
/// subscriptions are registered again. Meanwhile, messages for other workers fail with
/// [`Transport`](ErrorKind::Transport).
///
/// ```no_run
/// use agentbus::Runtime;
/// use agentbus_grpc::Worker;
///
/// # async fn serve() -> agentbus::Result<()> {
/// let worker = Worker::new("localhost:50051").token("s3cret").root_certificates("ca.pem");
/// let runtime = Runtime::builder().transport(worker).multi_threaded();
/// runtime.start().await?;
/// runtime.close().await
/// # }
/// ```
#[must_use = "give it to `RuntimeBuilder::transport`"]
pub struct Worker {
    address: String,
    settings: Settings,
    claims: Arc<Claims>,
    session: OnceLock<Arc<Session>>,
}

impl Worker {
    /// `address` is the host's, such as `localhost:50051`. With `tls://` before it, TLS is required.
    pub fn new(address: impl Into<String>) -> Self {
        let (settings, session) = Default::default();
        Self { address: address.into(), settings, claims: Arc::new(Claims::new()), session }
    }

    /// Shows the host a token, as the metadata `authorization: Bearer TOKEN`.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.settings.token = Some(token.into());
        self
    }

    /// Requires TLS, and trusts the certificates in this PEM file in place of the system's.
    pub fn root_certificates(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.root_certificates = Some(path.into());
        self
    }

    /// Requires TLS, and shows the host a certificate. Both files are PEM.
    pub fn client_certificate(
        mut self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.settings.certificate = Some((certificate.into(), key.into()));
        self
    }

    /// The most bytes that a message to the host may have, with its envelope. A larger one fails
    /// alone. It is from 1 KiB to 1 GiB. The default is 4 MiB, which is what Python accepts unless
    /// told otherwise.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.settings.limits.message = bytes;
        self
    }

    /// How many bytes may wait for the host before messages fail with
    /// [`Overloaded`](ErrorKind::Overloaded). It is at least 1 KiB, and 64 MiB by default.
    pub fn max_queued_bytes(mut self, bytes: usize) -> Self {
        self.settings.limits.queue = bytes;
        self
    }

    async fn join(&self, link: Link) -> Result<Arc<Session>, BoxError> {
        let dialer = Dialer::new(&self.address, &self.settings)?;
        Session::start(Node::new(link, self.settings.limits), dialer, self.claims.clone()).await
    }

    fn session(&self) -> Result<&Arc<Session>> {
        let early = || refused(ErrorKind::NotStarted, "a worker connects in `register` or `start`");
        self.session.get().ok_or_else(early)
    }

    async fn admit(&self, agent_type: &str, hosting: Hosting) -> Result<()> {
        if hosting == Hosting::Private {
            return Ok(());
        }
        self.claims.add(Claim::Type(agent_type.to_owned())).await.map_err(|status| {
            let kind =
                if is_duplicate(&status) { ErrorKind::DuplicateType } else { ErrorKind::Transport };
            refused(kind, format!("the host refuses the type `{agent_type}`: {}", status.message()))
        })
    }

    async fn subscribe(&self, subscription: &Subscription) -> Result<()> {
        let Some(rule) = Rule::of(subscription) else { return Ok(()) };
        self.claims.add(Claim::Rule(rule)).await.map_err(|status| {
            let text = format!("the host refuses the {subscription}: {}", status.message());
            refused(ErrorKind::Transport, text)
        })
    }

    fn publish(&self, packet: Packet) -> Result<()> {
        let (session, delivery) = (self.session()?, packet.delivery());
        let Some(topic) = delivery.topic().filter(|_| packet.json().is_some()) else {
            return Ok(());
        };
        session.host()?.publish(Event::of(&packet, topic, session.node.id)?)
    }

    /// Without any credentials that were put in it by mistake.
    fn shown_address(&self) -> &str {
        self.address.rsplit('@').next().unwrap_or_default()
    }
}

#[async_trait]
impl Transport for Worker {
    async fn connect(&self, link: Link) -> Result<()> {
        self.settings.check()?;
        let session = self.join(link).await.map_err(|cause| {
            let text = format!("cannot join the host at {}: {cause}", self.shown_address());
            refused(ErrorKind::Transport, text).with_source(cause)
        })?;
        self.session.get_or_init(|| session);
        Ok(())
    }

    async fn announce(&self, announcement: Announcement<'_>) -> Result<()> {
        match announcement {
            Announcement::Registering(agent_type, hosting) => {
                self.admit(agent_type, hosting).await?
            }
            Announcement::Subscribed(subscription) => self.subscribe(subscription).await?,
            Announcement::Unsubscribed(subscription) if let Some(rule) = Rule::of(subscription) => {
                self.claims.remove(&Claim::Rule(rule)).await;
            }
            _ => {}
        }
        Ok(())
    }

    fn send(&self, outgoing: Outgoing) -> Result<()> {
        match outgoing {
            Outgoing::Message(packet) => {
                self.session()?.host()?.send(&packet, &callee(&packet)?)?
            }
            Outgoing::Publish(packet) => self.publish(packet)?,
            Outgoing::Signal(exchange, Signal::Forget) => self.session()?.host()?.forget(exchange),
            Outgoing::Listen(topic) => self.claims.listen(topic.topic_type(), true),
            Outgoing::Unlisten(topic) => self.claims.listen(topic.topic_type(), false),
            _ => {}
        }
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.session()?.close().await
    }

    fn check(&self) -> Result<()> {
        self.session()?.host().map(drop)
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker")
            .field("address", &self.shown_address())
            .field("limits", &self.settings.limits)
            .finish_non_exhaustive()
    }
}
