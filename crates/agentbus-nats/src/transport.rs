//! The one public type.

use std::path::PathBuf;
use std::time::Duration;

use agentbus::store::Store;
use agentbus::transport::{Hosting, Link, Packet, Placement, Signal, Transport};
use agentbus::{AgentId, Result, Subscription, TopicId, async_trait};
use parking_lot::Mutex;

use crate::cluster::Rule;
use crate::idle;
use crate::post::Frame;
use crate::settings::{Credentials, Settings};
use crate::shared_store::{Joined, SharedStore};
use crate::wire::Envelope;
use crate::worker::Worker;

/// Makes a runtime a worker of a cluster. Give it to
/// [`RuntimeBuilder::transport`](agentbus::RuntimeBuilder::transport).
///
/// The runtime's first `register` or `start` connects, and reports a setting that is wrong. A
/// connection that breaks later is made again, for as long as it takes.
///
/// ```no_run
/// use agentbus::Runtime;
/// use agentbus_nats::Nats;
///
/// # async fn serve() -> agentbus::Result<()> {
/// let nats = Nats::new("tls://localhost:4222").credentials_file("shop.creds").replicas(3);
/// let runtime = Runtime::builder().transport(nats).multi_threaded();
/// runtime.start().await?;
/// runtime.close().await
/// # }
/// ```
#[must_use = "give it to `RuntimeBuilder::transport`"]
pub struct Nats {
    settings: Settings,
    joined: Joined,
    /// What listeners have done before the worker joined.
    early_listeners: Mutex<Vec<(TopicId, bool)>>,
}

impl Nats {
    /// `servers` is a URL such as `nats://127.0.0.1:4222`, or several with commas between them. The
    /// scheme `tls` requires TLS, and a URL may hold a user and password, or a token.
    pub fn new(servers: impl Into<String>) -> Self {
        let settings = Settings::new(servers.into());
        Self { settings, joined: Joined::default(), early_listeners: Mutex::default() }
    }

    /// Sets the name that the streams and subjects begin with, which is `agentbus` by default.
    /// It has 1 to 64 ASCII letters, digits, `-` or `_`. Workers in different namespaces do not see
    /// each other.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.settings.namespace = namespace.into();
        self
    }

    /// On how many NATS servers each stream is kept, if this worker creates it: from 1, the
    /// default, to 5.
    pub fn replicas(mut self, replicas: usize) -> Self {
        self.settings.replicas = replicas;
        self
    }

    /// Into how many partitions each agent type falls, and so how many workers can share it: from 1
    /// to 1,024. The default is 16. It is fixed for the life of the namespace.
    pub fn partitions(mut self, partitions: u16) -> Self {
        self.settings.partitions = partitions;
        self
    }

    /// For how long this worker may be silent before others take its agents: from 0.5 to 600 s.
    /// The default is 5 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// Logs in with a user name and password. Of the ways to log in, the last one set counts, and
    /// any of them comes before what a URL holds.
    pub fn password(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.settings.credentials = Some(Credentials::Password(user.into(), password.into()));
        self
    }

    /// Logs in with a token.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.settings.credentials = Some(Credentials::Token(token.into()));
        self
    }

    /// Logs in with a `.creds` file, which holds a JWT and its seed.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.credentials = Some(Credentials::File(path.into()));
        self
    }

    /// Requires TLS, and trusts the certificates in this PEM file in place of the system's.
    pub fn root_certificates(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.root_certificates = Some(path.into());
        self
    }

    /// Requires TLS, and shows the server a certificate. Both files are PEM.
    pub fn client_certificate(
        mut self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.settings.client_certificate = Some((certificate.into(), key.into()));
        self
    }

    async fn write_rule(&self, subscription: &Subscription, id: Option<&str>) -> Result<()> {
        let Some(rule) = Rule::of(subscription) else { return Ok(()) };
        self.joined.get()?.control.write_rule(rule, id).await
    }
}

#[async_trait]
impl Transport for Nats {
    async fn connect(&self, link: Link) -> Result<()> {
        let worker = Worker::join(&self.settings, link).await?;
        let mut early = self.early_listeners.lock();
        early.drain(..).for_each(|(topic, gained)| worker.site.outbox.listen(&topic, gained));
        self.joined.0.get_or_init(|| worker);
        Ok(())
    }

    async fn admit(&self, agent_type: &str, hosting: Hosting) -> Result<()> {
        self.joined.get()?.admit(agent_type, hosting).await
    }

    async fn host(&self, agent_type: &str, hosting: Hosting) -> Result<()> {
        self.joined.get()?.host(agent_type, hosting == Hosting::Durable).await.map(drop)
    }

    fn is_hosted(&self, agent_type: &str) -> bool {
        self.joined.get().is_ok_and(|it| !it.site.members.read().hosts(agent_type).is_empty())
    }

    async fn subscribe(&self, subscription: &Subscription) -> Result<()> {
        self.write_rule(subscription, Some(subscription.id().unwrap_or_default())).await
    }

    async fn unsubscribe(&self, subscription: &Subscription) -> Result<()> {
        self.write_rule(subscription, None).await
    }

    fn place(&self, agent: &AgentId) -> Placement {
        self.joined.0.get().map_or(Placement::Unknown, |it| it.control.directory.place(agent))
    }

    fn send(&self, packet: Packet) -> Result<()> {
        let worker = self.joined.get()?;
        worker.control.directory.send(Envelope::new(worker.site.me, packet))
    }

    fn publish(&self, packet: Packet) -> Result<()> {
        let site = &self.joined.get()?.site;
        let Some(topic) = packet.delivery().topic().cloned() else { return Ok(()) };
        let frame = Frame::Overhear(Envelope::new(site.me, packet));
        site.outbox.publish(topic, site.outbox.admit("the message", &frame)?);
        Ok(())
    }

    fn signal(&self, exchange: u64, signal: Signal) {
        self.joined.0.get().inspect(|worker| worker.site.calls.signal(exchange, signal));
    }

    fn listen(&self, topic: &TopicId, gained: bool) {
        let mut early = self.early_listeners.lock();
        match self.joined.0.get() {
            Some(worker) => worker.site.outbox.listen(topic, gained),
            None => early.push((topic.clone(), gained)),
        }
    }

    async fn idle(&self) -> Result<()> {
        let worker = self.joined.get()?;
        idle::everywhere(&worker.site, &worker.control).await
    }

    fn store(&self) -> Option<Box<dyn Store>> {
        Some(Box::new(SharedStore::new(&self.joined)))
    }

    fn leave(&self) {
        self.joined.0.get().inspect(|worker| worker.leave());
    }

    async fn close(&self) -> Result<()> {
        self.joined.get()?.close().await
    }
}

impl std::fmt::Debug for Nats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Nats")
            .field("server", &self.settings.address())
            .field("namespace", &self.settings.namespace)
            .finish_non_exhaustive()
    }
}
