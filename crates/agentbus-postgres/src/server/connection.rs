//! Runs statements. Each must be safe to repeat, and is repeated through a short outage.
//!
//! Each is a transaction of its own, sent in one piece and under no name. So a worker that is paused holds no lock,
//! and a pooler may give each statement to another session.

use std::sync::Arc;
use std::time::Duration;

use agentbus::{ErrorKind, Result};
use agentbus_cluster::engine::RETRY_TIMEOUT;
use agentbus_cluster::error::{in_doubt, refused, unreadable};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_postgres::Row;
use tokio_postgres::error::{DbError, Severity};
use tokio_util::sync::CancellationToken;

use super::param::Param;
use super::session::{Session, describe};
use super::target::Target;

/// Codes and classes of errors that pass: a conflict with another transaction, a server that is
/// shutting down, too many connections, and a lock that took too long.
const PASSING: [&str; 4] = ["40", "57P", "53300", "55P03"];
/// The code of a server that has become a replica.
const READ_ONLY: &str = "25006";

/// What a worker's connections share.
pub(crate) struct Server {
    pub(crate) target: Target,
    /// It is safe between double quotes.
    pub(crate) schema: String,
    pub(crate) stop: CancellationToken,
}

/// Statements that overlap are pipelined.
pub(crate) struct Connection {
    pub(crate) server: Arc<Server>,
    session: Mutex<Option<Arc<Session>>>,
}

enum Failure {
    /// The statement has had no effect, and would fail again.
    Refused(String),
    /// It has had no effect.
    Passing(String),
    /// Its answer is lost.
    Unanswered(String),
}

impl Server {
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }
}

impl Connection {
    /// It connects when it is first used.
    pub(crate) fn new(server: &Arc<Server>) -> Arc<Self> {
        Arc::new(Self { server: server.clone(), session: Mutex::default() })
    }

    pub(crate) async fn open(server: &Arc<Server>) -> Result<Arc<Self>> {
        let connection = Self::new(server);
        connection.session().await.map_err(|cause| refused(ErrorKind::Transport, cause))?;
        Ok(connection)
    }

    pub(crate) async fn session(&self) -> Result<Arc<Session>, String> {
        let mut session = self.session.lock().await;
        if let Some(open) = session.as_ref().filter(|it| !it.client.is_closed()) {
            return Ok(open.clone());
        }
        let new = Session::open(&self.server.target, &self.server.stop, |_| ()).await?;
        Ok(session.insert(Arc::new(new)).clone())
    }

    /// Calls a function of the schema.
    pub(crate) async fn call(&self, function: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        let places = Vec::from_iter((1..=params.len()).map(|n| format!("${n}"))).join(",");
        self.query(
            &format!("SELECT * FROM \"{}\".{function}({places})", self.server.schema),
            params,
        )
        .await
    }

    pub(crate) async fn call_one(&self, function: &str, params: &[&dyn Param]) -> Result<Row> {
        self.call(function, params)
            .await?
            .pop()
            .ok_or_else(|| unreadable(function, "it has given no row"))
    }

    pub(crate) async fn query(&self, sql: &str, params: &[&dyn Param]) -> Result<Vec<Row>> {
        let (deadline, mut may_have_run, mut wait) = (Instant::now() + RETRY_TIMEOUT, false, 10);
        while !self.server.stop.is_cancelled() {
            let cause = match self.try_query(sql, params, deadline).await {
                Ok(rows) => return Ok(rows),
                Err(Failure::Refused(cause)) if !may_have_run => {
                    return Err(refused(ErrorKind::Store, format!("PostgreSQL refused: {cause}")));
                }
                Err(Failure::Refused(cause) | Failure::Passing(cause)) => cause,
                Err(Failure::Unanswered(cause)) => {
                    may_have_run = true;
                    cause
                }
            };
            sleep(Duration::from_millis(fastrand::u64(wait / 2..wait))).await;
            wait = (2 * wait).min(250);
            if Instant::now() >= deadline {
                let text = format!(
                    "PostgreSQL at {} has not answered for {RETRY_TIMEOUT:?}: {cause}",
                    self.server.target
                );
                return Err(if may_have_run { in_doubt } else { refused }(
                    ErrorKind::Transport,
                    text,
                ));
            }
        }
        Err(in_doubt(ErrorKind::Closed, "the worker has left the cluster"))
    }

    pub(crate) async fn try_once(
        &self,
        sql: &str,
        params: &[&dyn Param],
        deadline: Instant,
    ) -> bool {
        self.try_query(sql, params, deadline).await.is_ok()
    }

    async fn try_query(
        &self,
        sql: &str,
        params: &[&dyn Param],
        deadline: Instant,
    ) -> Result<Vec<Row>, Failure> {
        let late = || "it timed out".to_owned();
        let session =
            timeout_at(deadline, Box::pin(self.session())).await.unwrap_or_else(|_| Err(late()));
        let session = session.map_err(Failure::Passing)?;
        let params = Vec::from_iter(params.iter().map(|&it| (it as _, it.sql_type())));
        let failure = match timeout_at(deadline, session.client.query_typed(sql, &params)).await {
            Ok(Ok(rows)) => return Ok(rows),
            Ok(Err(error)) => match error
                .as_db_error()
                .filter(|it| has_rolled_back(it))
                .map(|it| it.code().code())
            {
                Some(READ_ONLY) => Failure::Passing(describe(&error)),
                Some(code) if PASSING.iter().any(|it| code.starts_with(it)) => {
                    return Err(Failure::Passing(describe(&error)));
                }
                Some(_) => return Err(Failure::Refused(describe(&error))),
                None => Failure::Unanswered(describe(&error)),
            },
            Err(_) => Failure::Unanswered(late()),
        };
        session.driver.abort();
        Err(failure)
    }
}

/// A session may be ended after it has committed, and a pooler may lose its server then.
fn has_rolled_back(error: &DbError) -> bool {
    error.parsed_severity() == Some(Severity::Error) && !error.code().code().starts_with("08")
}
