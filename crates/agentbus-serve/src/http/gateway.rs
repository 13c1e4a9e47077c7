//! Who may call, and within what limits.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use agentbus::{CancellationToken, Message, Runtime, Scope};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use serde::{Deserialize, Serialize};

use super::error::HttpError;
use super::streams::Streams;

const MAX_CALLER_BYTES: usize = 256;

/// On whose behalf a request is made. It is the [identity](agentbus::ScopeBuilder::identity) of the request's scope, so
/// a handler reads it with `ctx.value::<Caller>()`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Caller")]
pub struct Caller(pub String);

type Identify = dyn Fn(&Parts) -> Option<String> + Send + Sync;

/// The way from HTTP into a runtime. It is the state from which a [`Session`](crate::Session) is extracted. Cloning is
/// cheap.
#[derive(Clone)]
pub struct Gateway(pub(super) Arc<Settings>);

#[derive(Clone)]
pub(super) struct Settings {
    runtime: Runtime,
    identify: Arc<Identify>,
    pub(super) timeout: Duration,
    message_limit: u64,
    body_limit: usize,
    pub(super) max_streams: usize,
    pub(super) streams: Arc<Streams>,
    /// Ends the streams of runs, whose readers can come back to another server.
    pub(super) draining: CancellationToken,
}

impl Gateway {
    /// `identify` gives the name of a request's caller, of up to 256 bytes. `None` is a 401. If finding the name must
    /// wait, do that in a middleware, and leave it in the request's extensions.
    pub fn new(
        runtime: &Runtime,
        identify: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Settings {
            runtime: runtime.clone(),
            identify: Arc::new(identify),
            timeout: Duration::from_secs(60),
            message_limit: u64::MAX,
            body_limit: 2 << 20,
            max_streams: 1000,
            streams: Arc::default(),
            draining: CancellationToken::new(),
        }))
    }

    /// For a server that listens on loopback and has no sign-in. Each request is this caller's, unless its `Host` or
    /// `Origin` is another machine, as when a page from elsewhere makes it.
    pub fn loopback(runtime: &Runtime, caller: impl Into<String>) -> Self {
        let caller = caller.into();
        Self::new(runtime, move |request| is_loopback(request).then(|| caller.clone()))
    }

    /// The deadline of each request's scope. The default is 60 seconds. A run has a timeout of its own.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.timeout = timeout)
    }

    /// The [message limit](agentbus::ScopeBuilder::message_limit) of each request's scope. By default there is none.
    #[must_use]
    pub fn message_limit(self, messages: u64) -> Self {
        self.with(|it| it.message_limit = messages)
    }

    /// How large a body the protocols' routes and a [`Server`](crate::Server) take. The default is 2 MiB.
    #[must_use]
    pub fn body_limit(self, bytes: usize) -> Self {
        self.with(|it| it.body_limit = bytes)
    }

    /// How many streams one caller may have open here. More get a 429. The default is 1,000.
    #[must_use]
    pub fn max_streams(self, streams: usize) -> Self {
        self.with(|it| it.max_streams = streams)
    }

    /// The runtime.
    pub fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn max_body_bytes(&self) -> usize {
        self.0.body_limit
    }

    pub(crate) fn identify(&self, request: &Parts) -> Result<Caller, HttpError> {
        let name =
            (self.0.identify)(request).filter(|it| (1..=MAX_CALLER_BYTES).contains(&it.len()));
        name.map(Caller)
            .ok_or_else(|| HttpError::new(StatusCode::UNAUTHORIZED, "the caller is not known"))
    }

    pub(super) fn open_scope(&self, caller: Caller) -> Scope {
        let Settings { runtime, timeout, message_limit, .. } = &*self.0;
        runtime.scope().identity(caller).timeout(*timeout).message_limit(*message_limit).open()
    }
}

fn is_loopback(request: &Parts) -> bool {
    let is_local = |authority: &str| {
        authority.parse::<Authority>().is_ok_and(|it| {
            let host = it.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost")
                || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        })
    };
    let text = |name| request.headers.get(name).map(|it| it.to_str().unwrap_or_default());
    text(header::HOST).or(request.uri.host()).is_none_or(is_local)
        && text(header::ORIGIN)
            .is_none_or(|it| it.split_once("://").is_some_and(|it| is_local(it.1)))
}

impl std::fmt::Debug for Gateway {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Gateway").finish_non_exhaustive()
    }
}
