//! One login.

use std::error::Error;
use std::future::poll_fn;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, Client};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::target::{Target, for_host};

/// How long one host may take, unless the URL has a `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Session {
    pub(crate) client: Client,
    /// It ends with the connection.
    pub(crate) driver: AbortOnDropHandle<Option<()>>,
}

/// The client's errors have their causes only as sources. The server's details are left out, as they may
/// quote users' data.
pub(crate) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl Session {
    /// It lasts until `stop`. `notified` gets the payload of each notification.
    pub(crate) async fn open(
        Target { config, tls }: &Target,
        stop: &CancellationToken,
        notified: impl Fn(&str) + Send + 'static,
    ) -> Result<Self, String> {
        let tls = tls.clone();
        let tls =
            tokio::task::spawn_blocking(move || tls.config()).await.map_err(|it| it.to_string())?;
        let tls = MakeRustlsConnect::new(tls.map_err(|it| it.to_string())?);
        let limit = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let (mut hosts, mut causes) =
            ((0..).map_while(|place| for_host(config, place)), Vec::new());
        let (client, mut connection) = loop {
            let host = hosts.next().ok_or_else(|| causes.join("; "))?;
            match timeout(limit, host.connect(tls.clone())).await {
                Ok(Ok(connected)) => break connected,
                Ok(Err(error)) => causes.push(describe(&error)),
                Err(_) => causes.push(format!("it has not answered within {limit:?}")),
            }
        };
        let driver = stop.clone().run_until_cancelled_owned(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(notification) = message {
                    notified(notification.payload());
                }
            }
        });
        Ok(Self { client, driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    /// Runs statements that have no parameters, as one transaction.
    pub(crate) async fn run(&self, script: &str) -> Result<(), String> {
        self.client.batch_execute(script).await.map_err(|error| describe(&error))
    }
}
