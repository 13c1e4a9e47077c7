//! Keeps a connection to an MCP server, and makes it again when it has ended.

use std::error::Error as StdError;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use agentbus::__private::excerpt;
use agentbus::BoxError;
use reqwest::header::HeaderValue;
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::{RoleClient, ServiceError};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::process::{self, Process};
use crate::error::{Error, ErrorKind, Result, with_causes};
use crate::http::{self, LARGEST_REPLY, Secrets};

pub(super) const START_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_WAIT: Duration = Duration::from_millis(100);
const MAX_WAIT: Duration = Duration::from_secs(30);
/// A server may answer a call only when it has finished, and rmcp's own limit would have the 17th wait for that.
const MAX_REQUESTS: usize = 1024;

pub(super) type Service = Arc<RunningService<RoleClient, ClientConfig>>;

pub(super) struct Connection {
    /// The program, or the origin of the URL.
    pub(super) name: String,
    secrets: Secrets,
    /// How often a process has been started since it last answered a call.
    starts: AtomicU32,
    state: Mutex<State>,
}

struct State {
    target: Target,
    open: Option<(Service, Option<Process>)>,
    last_start: Instant,
}

enum Target {
    Command(Box<tokio::process::Command>),
    Url(reqwest::Client, Box<StreamableHttpClientTransportConfig>),
}

impl Connection {
    pub(super) fn to_process(command: Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        Self::new(name, Secrets::default(), Target::Command(Box::new(process::prepare(command))))
    }

    pub(super) fn to_url(url: &str, token: Option<&str>) -> Result<Self> {
        let (url, token) = (http::parse_url(url)?, token.map(str::trim));
        if token.is_some_and(|it| HeaderValue::from_str(it).is_err()) {
            return Err(Error::config("the token has a character that no HTTP header may have"));
        }
        let mut secrets = Secrets::of(&url);
        secrets.add(token.unwrap_or_default());
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
        (config.auth_header, config.max_concurrent_requests) =
            (token.map(str::to_owned), MAX_REQUESTS);
        (config.max_json_response_size, config.max_sse_event_size) = (LARGEST_REPLY, LARGEST_REPLY);
        let target =
            Target::Url(http::client(&url)?.build().map_err(http::unsent)?, Box::new(config));
        Ok(Self::new(url.origin().ascii_serialization(), secrets, target))
    }

    fn new(name: String, secrets: Secrets, target: Target) -> Self {
        let state = Mutex::new(State { target, open: None, last_start: Instant::now() });
        Self { name, secrets, starts: AtomicU32::new(0), state }
    }

    pub(super) fn note_answer(&self) {
        self.starts.store(0, Relaxed);
    }

    /// Says why something has failed, without the token.
    pub(super) fn describe(&self, cause: &(dyn StdError + 'static)) -> String {
        excerpt(&self.hide(explain(cause)), 2000)
    }

    /// Hides the token, which servers quote in their errors.
    pub(super) fn hide(&self, text: String) -> String {
        self.secrets.hide(text)
    }

    /// The way to the server, which is opened unless it is open.
    pub(super) async fn service(&self) -> Result<Service> {
        let state = &mut *self.state.lock().await;
        if let Some((service, process)) = &mut state.open {
            if !service.is_transport_closed() && process.as_mut().is_none_or(Process::is_running) {
                return Ok(service.clone());
            }
            tracing::warn!(
                server = self.name,
                "the connection to an MCP server has ended, and is made again"
            );
            state.open = None;
        }
        let (kind, verb) = match state.target {
            Target::Url(..) => (ErrorKind::Connection, "connect to"),
            Target::Command(_) => {
                if let Some(failures) = self.starts.load(Relaxed).checked_sub(1) {
                    sleep_until(
                        state.last_start + MAX_WAIT.min(FIRST_WAIT * (1 << failures.min(16))),
                    )
                    .await;
                }
                self.starts.fetch_add(1, Relaxed);
                (ErrorKind::Config, "start")
            }
        };
        state.last_start = Instant::now();
        let opened = timeout(START_TIMEOUT, state.target.open())
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let opened = opened.map_err(|cause| {
            Error::new(
                kind,
                format!("cannot {verb} the MCP server `{}`: {}", self.name, self.describe(&*cause)),
            )
        })?;
        // An agent lists the tools for each message, and would otherwise miss a change.
        opened.0.set_response_cache_config(ClientCacheConfig::disabled()).await;
        Ok(state.open.insert(opened).0.clone())
    }

    /// Has the next call connect anew, unless another has done so already. A server at a URL may have been replaced
    /// by one of another revision.
    pub(super) fn give_up(&self, failed: &Service) {
        if let Ok(mut state) = self.state.try_lock() {
            state
                .open
                .take_if(|(service, process)| process.is_none() && Arc::ptr_eq(service, failed));
        }
    }
}

/// rmcp's own texts name its types, and leave out the status or the cause.
fn explain(error: &(dyn StdError + 'static)) -> String {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientInitializeError::LegacyFallbackFailed { fallback, .. }), _) => {
            return explain(&**fallback);
        }
        (Some(ClientInitializeError::TransportError { error, .. }), _)
        | (_, Some(ServiceError::TransportSend(error))) => return explain(&*error.error),
        _ => {}
    }
    match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => {
            // Its path may be a secret.
            let url = error.url().map(|url| format!(" for url ({url})")).unwrap_or_default();
            with_causes(error).replace(&url, "")
        }
        Some(StreamableHttpError::AuthRequired(_)) => "HTTP 401: it needs a valid token".to_owned(),
        Some(StreamableHttpError::InsufficientScope(_)) => {
            "HTTP 403: the token does not allow this".to_owned()
        }
        Some(StreamableHttpError::UnexpectedContentType(found)) => {
            let found = found.as_deref().unwrap_or("no media type");
            format!("it has answered with {found}, so the URL may be no MCP endpoint")
        }
        _ => with_causes(error),
    }
}

impl Target {
    async fn open(&mut self) -> Result<(Service, Option<Process>), BoxError> {
        let mut client = ClientConfig::default();
        client.client_info = Implementation::new("agentbus", env!("CARGO_PKG_VERSION"));
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let command = match self {
            Self::Command(command) => command,
            Self::Url(http, config) => {
                let open = |mode| {
                    let transport = StreamableHttpClientTransport::with_client(
                        http.clone(),
                        (**config).clone(),
                    );
                    client.clone().serve_with_lifecycle(transport, mode)
                };
                let started = match open(ClientLifecycleMode::Auto {
                    preferred_versions,
                    legacy_version: None,
                })
                .await
                {
                    // Some old servers answer a method that they do not know with an empty result.
                    Err(ClientInitializeError::ExpectedInitResult(_)) => {
                        open(ClientLifecycleMode::Initialize).await
                    }
                    started => started,
                };
                return Ok((Arc::new(started?), None));
            }
        };
        // Old servers exit, or say nothing, when they are asked something before the handshake.
        let (mut process, mut pipes) = Process::spawn(command)?;
        let mut started =
            client.clone().serve_with_lifecycle(pipes, ClientLifecycleMode::Initialize).await;
        if let Err(ClientInitializeError::JsonRpcError(_)) = started {
            (process, pipes) = Process::spawn(command)?;
            started = client
                .serve_with_lifecycle(pipes, ClientLifecycleMode::Discover { preferred_versions })
                .await;
        }
        Ok((Arc::new(started?), Some(process)))
    }
}
