//! Tells readers when to look at a table.
//!
//! A notification only names what has changed. Each reader also looks now and then, so one that is lost costs a
//! delay. None is sent by a transaction that must be synced, as the server commits those that notify one at a time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use agentbus::{Error, ErrorKind, Result};
use agentbus_cluster::{Settings, hash};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::server::{Connection, Server, Session, Target};

/// The longest time between two looks.
const POLL: Duration = Duration::from_millis(500);
/// How long a notification may take.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A payload has less than 8,000 bytes.
const MAX_TOPICS: usize = 800;
/// Stands for more topics than that.
const EVERYTHING: &str = "*";

/// A short hash of what has changed. Two that are the same wake each other's readers for nothing.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Topic(String);

impl Topic {
    pub(crate) fn of(parts: &[&str]) -> Self {
        Self(hash(parts)[..8].to_owned())
    }
}

pub(crate) struct Wakeups {
    /// Tells this worker from the others.
    pub(crate) worker: i64,
    readers: Mutex<HashMap<Topic, watch::Sender<()>>>,
}

impl Wakeups {
    /// Listens at `target`, and checks that what `connection` says arrives there.
    pub(crate) async fn listen(
        target: Target,
        connection: &Connection,
        settings: &Settings,
        worker: u64,
    ) -> Result<Arc<Self>> {
        let (server, poll) = (connection.server.clone(), POLL.min(settings.heartbeat() / 2));
        let wakeups = Arc::new(Self { worker: worker as i64, readers: Mutex::default() });
        let fail = |text| Error::new(ErrorKind::Transport, text);
        let session = wakeups.open(&target, &server).await;
        let session =
            session.map_err(|cause| fail(format!("cannot listen at {target}: {cause}")))?;
        let probe = Topic::of(&["probe", &worker.to_string()]);
        let mut arrived = wakeups.subscribe(probe.clone());
        connection
            .query("SELECT pg_notify($1, $2)", &[&server.schema, &format!("- {}", probe.0)])
            .await?;
        if timeout(TIMEOUT, arrived.changed()).await.is_err() {
            return Err(fail(format!(
                "notifications do not arrive at {target}. A pooler in transaction mode, such as PgBouncer, cannot \
                 pass them on, so give the URL of the same database without the pooler as `listen_url`"
            )));
        }
        server.spawn(wakeups.clone().keep_listening(session, target, server.clone()));
        let own = wakeups.clone();
        server.spawn(async move {
            loop {
                sleep(poll).await;
                own.wake_all();
            }
        });
        Ok(wakeups)
    }

    async fn open(self: &Arc<Self>, target: &Target, server: &Server) -> Result<Session, String> {
        let own = self.clone();
        let session = Session::open(target, &server.stop, move |payload| own.hear(payload)).await?;
        let listening =
            timeout(TIMEOUT, session.run(&format!("LISTEN \"{}\"", server.schema))).await;
        listening.map_err(|late| late.to_string())?.map(|()| session)
    }

    async fn keep_listening(
        self: Arc<Self>,
        mut session: Session,
        target: Target,
        server: Arc<Server>,
    ) {
        loop {
            while timeout(TIMEOUT, &mut session.driver).await.is_err()
                && matches!(timeout(TIMEOUT, session.client.check_connection()).await, Ok(Ok(())))
            {
            }
            session = loop {
                match self.open(&target, &server).await {
                    Ok(session) => break session,
                    Err(cause) => {
                        tracing::debug!(target: "agentbus", cause, "cannot listen for notifications")
                    }
                }
                sleep(POLL).await;
            };
            self.wake_all();
        }
    }

    fn hear(&self, payload: &str) {
        let mut words = payload.split(' ');
        if words.next().and_then(|it| it.parse().ok()) == Some(self.worker) {
            return;
        }
        for word in words {
            match word {
                EVERYTHING => self.wake_all(),
                _ => _ = self.wake(&Topic(word.to_owned())),
            }
        }
    }

    pub(crate) fn subscribe(&self, topic: Topic) -> watch::Receiver<()> {
        self.readers.lock().entry(topic).or_default().subscribe()
    }

    /// Wakes this worker's readers, and says whether there are any.
    pub(crate) fn wake(&self, topic: &Topic) -> bool {
        self.readers.lock().get(topic).is_some_and(|readers| readers.send(()).is_ok())
    }

    fn wake_all(&self) {
        self.readers.lock().retain(|_, readers| readers.send(()).is_ok());
    }

    /// What wakes the other workers' readers.
    pub(crate) fn payload(&self, topics: &BTreeSet<Topic>) -> String {
        let words = Vec::from_iter(topics.iter().map(|topic| &*topic.0));
        format!(
            "{} {}",
            self.worker,
            if words.len() > MAX_TOPICS { EVERYTHING.to_owned() } else { words.join(" ") }
        )
    }

    /// Tries once to wake the other workers' readers.
    pub(crate) async fn notify(&self, connection: &Connection, topics: &BTreeSet<Topic>) {
        if !topics.is_empty() {
            let (channel, payload) = (&connection.server.schema, self.payload(topics));
            connection
                .try_once(
                    "SELECT pg_notify($1, $2)",
                    &[channel, &payload],
                    Instant::now() + TIMEOUT,
                )
                .await;
        }
    }
}
