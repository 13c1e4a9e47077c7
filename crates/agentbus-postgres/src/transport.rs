//! The one public type.

use std::sync::Arc;
use std::time::Duration;

use agentbus::transport::cluster::Cluster;
use agentbus::transport::{Announcement, Link, Outgoing, Transport};
use agentbus::{Error, ErrorKind, Result, async_trait};
use agentbus_cluster::engine::Engine;
use agentbus_cluster::{ClusterTransport, Settings};
use tokio_util::sync::CancellationToken;

use crate::network::Messages;
use crate::registry::RegistryTable;
use crate::schema;
use crate::server::{Connection, Server, Target};
use crate::store::Tables;
use crate::wakeups::Wakeups;

/// Makes a runtime a worker of a cluster. Give it to
/// [`RuntimeBuilder::transport`](agentbus::RuntimeBuilder::transport).
///
/// The runtime's first `register` or `start` connects, makes the tables if there are none, and reports a
/// setting that is wrong. A connection that breaks later is made again, for as long as it takes.
///
/// ```no_run
/// use agentbus::Runtime;
/// use agentbus_postgres::Postgres;
///
/// # async fn serve() -> agentbus::Result<()> {
/// let postgres = Postgres::new("postgres://shop@localhost/shop?sslmode=verify-full").schema("orders");
/// let runtime = Runtime::builder().transport(postgres).multi_threaded();
/// runtime.start().await?;
/// runtime.close().await
/// # }
/// ```
#[must_use = "give it to `RuntimeBuilder::transport`"]
pub struct Postgres {
    url: String,
    listen_url: Option<String>,
    schema: String,
    create_if_missing: bool,
    settings: Settings,
    worker: ClusterTransport,
}

impl Postgres {
    /// `url` is as `psql` takes it: `postgres://user:password@host:5432/database?sslmode=require`, or
    /// `host=localhost user=shop`.
    pub fn new(url: impl Into<String>) -> Self {
        let (listen_url, settings, worker) = Default::default();
        Self {
            url: url.into(),
            listen_url,
            schema: "agentbus".to_owned(),
            create_if_missing: true,
            settings,
            worker,
        }
    }

    /// Sets the schema of the tables, which is `agentbus` by default. It has 1 to 63 ASCII letters, digits, `-`
    /// or `_`. Workers in different schemas do not see each other.
    pub fn schema(mut self, schema: impl Into<String>) -> Self {
        self.schema = schema.into();
        self
    }

    /// Whether to make the tables if there are none, as it does by default. Otherwise that is an error.
    pub fn create_if_missing(mut self, create: bool) -> Self {
        self.create_if_missing = create;
        self
    }

    /// Makes the one connection that listens for notifications at this URL. Give the database's own, if the
    /// other is that of a pooler in transaction mode.
    pub fn listen_url(mut self, url: impl Into<String>) -> Self {
        self.listen_url = Some(url.into());
        self
    }

    /// Declares agent types durable, for the life of the schema. Their mail then waits in the store, also
    /// before any worker has registered them. A tell to a type that is neither registered nor declared fails.
    pub fn durable_types(mut self, types: impl IntoIterator<Item: Into<String>>) -> Self {
        self.settings.durable_types.extend(types.into_iter().map(Into::into));
        self
    }

    /// Into how many partitions each agent type falls, and so how many workers can share it: from 1
    /// to 1,024. The default is 16. It is fixed for the life of the schema.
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

    async fn engine(&self, server: &Arc<Server>, listen_at: Target, link: &Link) -> Result<Engine> {
        let unless_made = server.stop.clone().drop_guard();
        let (control, reads) = (Connection::open(server).await?, Connection::open(server).await?);
        if !self.create_if_missing {
            schema::check_exists(&control).await?;
        }
        schema::prepare(&control, self.settings.partitions).await?;
        let wakeups =
            Wakeups::listen(listen_at, &control, &self.settings, link.node().id()?).await?;
        let engine = Engine {
            registry: Arc::new(RegistryTable::new(&control, &wakeups, link)),
            network: Arc::new(Messages::new(&Connection::open(server).await?, &wakeups)),
            storage: Arc::new(Tables::new(
                &reads,
                &Connection::open(server).await?,
                &wakeups,
                &self.settings,
                link,
            )),
            stop: unless_made.disarm(),
        };
        Ok(engine)
    }
}

#[async_trait]
impl Transport for Postgres {
    async fn connect(&self, link: Link) -> Result<()> {
        self.settings.check()?;
        schema::check_name(&self.schema)?;
        let target = Target::parse(&self.url)?;
        let listen_at = Target::parse(self.listen_url.as_ref().unwrap_or(&self.url))?;
        let server = Arc::new(Server {
            target,
            schema: self.schema.clone(),
            stop: CancellationToken::new(),
        });
        let engine = self.engine(&server, listen_at, &link).await.map_err(|cause| {
            let text = format!("cannot use the PostgreSQL server at {}: {cause}", server.target);
            Error::new(ErrorKind::Transport, text)
        })?;
        self.worker.connect(link, &self.settings, engine).await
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

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Postgres")
            .field("server", &Target::parse(&self.url).ok().map(|it| it.to_string()))
            .field("schema", &self.schema)
            .finish_non_exhaustive()
    }
}
