//! The one public type.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agentbus::transport::cluster::Cluster;
use agentbus::transport::{Announcement, Link, Outgoing, Transport};
use agentbus::{BoxError, ErrorKind, Result, async_trait};
use agentbus_cluster::ClusterTransport;
use agentbus_cluster::engine::Engine;
use agentbus_cluster::error::refused;
use tokio_util::sync::CancellationToken;

use crate::control::Control;
use crate::server::connect;
use crate::settings::{Credentials, Settings};
use crate::store::Streams;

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
    worker: ClusterTransport,
}

impl Nats {
    /// `servers` is a URL such as `nats://127.0.0.1:4222`, or several with commas between them. The
    /// scheme `tls` requires TLS, and a URL may hold a user and password, or a token.
    pub fn new(servers: impl Into<String>) -> Self {
        Self { settings: Settings::new(servers.into()), worker: ClusterTransport::default() }
    }

    /// Sets the name that the streams and subjects begin with, which is `agentbus` by default.
    /// It has 1 to 64 ASCII letters, digits, `-` or `_`. Workers in different namespaces do not see
    /// each other.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.settings.namespace = namespace.into();
        self
    }

    /// Whether to make the streams if there are none, as it does by default. Otherwise that is an error.
    pub fn create_if_missing(mut self, create: bool) -> Self {
        self.settings.create_if_missing = create;
        self
    }

    /// Uses the JetStream of this domain, as behind a leaf node.
    pub fn domain(mut self, domain: impl Into<String>) -> Self {
        self.settings.domain = Some(domain.into());
        self
    }

    /// On how many NATS servers each stream is kept, if this worker creates it: from 1 to 5. By default it is as
    /// many as the servers can give, up to 3.
    pub fn replicas(mut self, replicas: usize) -> Self {
        self.settings.replicas = Some(replicas);
        self
    }

    /// The most bytes in each of the six streams, if this worker creates them. Some accounts demand that.
    pub fn max_stream_bytes(mut self, bytes: u64) -> Self {
        self.settings.max_stream_bytes = Some(bytes);
        self
    }

    /// Declares agent types durable, for the life of the namespace. Their mail then waits in the store, also
    /// before any worker has registered them. A tell to a type that is neither registered nor declared fails.
    pub fn durable_types(mut self, types: impl IntoIterator<Item: Into<String>>) -> Self {
        self.settings.cluster.durable_types.extend(types.into_iter().map(Into::into));
        self
    }

    /// Into how many partitions each agent type falls, and so how many workers can share it: from 1
    /// to 1,024. The default is 16. It is fixed for the life of the namespace.
    pub fn partitions(mut self, partitions: u16) -> Self {
        self.settings.cluster.partitions = partitions;
        self
    }

    /// For how long this worker may be silent before others take its agents: from 0.5 to 600 s.
    /// The default is 5 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.cluster.lease = lease;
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

    async fn engine(&self, link: &Link) -> Result<Engine, BoxError> {
        let jet = connect(&self.settings).await?;
        let stop = CancellationToken::new();
        let storage = Arc::new(Streams::open(&jet, link, &self.settings.cluster, &stop).await?);
        let control = Arc::new(Control::new(&jet, link));
        // A handle to the runtime may be kept for long after it has closed.
        let stopped = stop.clone().cancelled_owned();
        tokio::spawn(async move {
            stopped.await;
            jet.client.drain().await
        });
        Ok(Engine { registry: control.clone(), network: control, storage, stop })
    }
}

#[async_trait]
impl Transport for Nats {
    async fn connect(&self, link: Link) -> Result<()> {
        self.settings.check()?;
        let engine = self.engine(&link).await.map_err(|cause| {
            let text =
                format!("cannot use the NATS server at {}: {cause}", self.settings.address());
            refused(ErrorKind::Transport, text)
        })?;
        self.worker.connect(link, &self.settings.cluster, engine).await
    }

    async fn announce(&self, announcement: Announcement<'_>) -> Result<()> {
        self.worker.announce(announcement).await
    }

    fn send(&self, outgoing: Outgoing) -> Result<()> {
        self.worker.send(outgoing)
    }

    async fn close(&self) -> Result<()> {
        self.worker.close().await
    }

    fn check(&self) -> Result<()> {
        self.worker.check()
    }

    fn cluster(&self) -> Option<Arc<dyn Cluster>> {
        Some(self.worker.cluster())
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
