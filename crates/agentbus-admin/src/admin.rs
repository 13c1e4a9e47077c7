//! Builds the router.

use std::net::SocketAddr;
use std::sync::Arc;

use agentbus::{Error, ErrorKind, Result, Runtime};
use axum::Router;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::from_fn_with_state;
use axum::routing::{any, get};
use tokio::net::TcpListener;

use crate::auth::{self, Access, Authority, Gate};
use crate::failure::Failure;
use crate::state::Shared;
use crate::{api, console, prometheus};

const TOKEN_VARIABLE: &str = "AGENTBUS_ADMIN_TOKEN";

/// The routes with which to operate one runtime, or its cluster. Each needs authorization, and none changes anything
/// unless that is [allowed](Self::allow_changes).
#[must_use = "finish with `into_router` or `spawn`"]
pub struct Admin {
    runtime: Runtime,
    authority: Authority,
    allows_changes: bool,
    /// A token that nobody knows unless it is shown.
    made_token: Option<String>,
}

impl Admin {
    /// Lets in requests that have `Authorization: Bearer TOKEN`. A browser signs in with `?token=TOKEN` in the
    /// console's address, and gets a cookie. It fails unless the token is printable ASCII, with no spaces.
    pub fn with_token(runtime: &Runtime, token: impl Into<String>) -> Result<Self> {
        let token = token.into();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let text = "an admin token is printable ASCII with no spaces, and is not empty";
            return Err(Error::new(ErrorKind::InvalidOption, text));
        }
        Ok(Self::new(runtime, Authority::Token(token)))
    }

    /// As [`with_token`](Self::with_token), with `AGENTBUS_ADMIN_TOKEN`. If that is not set, it makes a random one,
    /// which [`spawn`](Self::spawn) gives.
    pub fn from_env(runtime: &Runtime) -> Result<Self> {
        if let Some(token) = std::env::var_os(TOKEN_VARIABLE) {
            let invalid = |cause: Error| {
                Error::new(cause.kind(), format!("cannot use {TOKEN_VARIABLE}: {cause}"))
            };
            return Self::with_token(runtime, token.to_string_lossy()).map_err(invalid);
        }
        let token = uuid::Uuid::new_v4().simple().to_string();
        Ok(Self { made_token: Some(token.clone()), ..Self::with_token(runtime, token)? })
    }

    /// Has your own code say what each request may do, from its headers and extensions.
    ///
    /// ```
    /// # use agentbus_admin::{Access, Admin};
    /// # #[derive(Clone)] struct User { is_on_call: bool }
    /// # let runtime = agentbus::Runtime::single_threaded();
    /// let admin = Admin::with_check(&runtime, async |request| match request.extensions.get::<User>() {
    ///     Some(user) if user.is_on_call => Access::Change,
    ///     Some(_) => Access::Read,
    ///     None => Access::Denied,
    /// });
    /// ```
    pub fn with_check<F>(
        runtime: &Runtime,
        check: impl Fn(Parts) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Access> + Send + 'static,
    {
        Self::new(runtime, Authority::Check(Box::new(move |request| Box::pin(check(request)))))
    }

    fn new(runtime: &Runtime, authority: Authority) -> Self {
        Self { runtime: runtime.clone(), authority, allows_changes: false, made_token: None }
    }

    /// Lets those who are authorized requeue, discard, cancel, decide and erase.
    pub fn allow_changes(self) -> Self {
        Self { allows_changes: true, ..self }
    }

    /// The routes, to nest in a service or to serve alone. This turns the runtime's metrics on.
    pub fn into_router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let Self { runtime, authority, allows_changes, .. } = self;
        runtime.operations().enable_metrics();
        let api = api::routes();
        #[cfg(feature = "approvals")]
        let api = api.merge(crate::approvals::routes());
        let api = api
            .route(
                "/{*unknown}",
                any(async || Failure(StatusCode::NOT_FOUND, "the API has no such route".into())),
            )
            .method_not_allowed_fallback(async || {
                Failure(StatusCode::METHOD_NOT_ALLOWED, "this route has another method".into())
            });
        Router::new()
            .merge(console::routes())
            .nest("/api", api)
            .route("/health", get(api::health))
            .route("/metrics", get(prometheus::metrics))
            .layer(from_fn_with_state(Arc::new(Gate { authority, allows_changes }), auth::admit))
            .with_state(Shared::new(runtime))
    }

    /// Serves the routes on a task of their own, over plain HTTP, and gives the console's address. That has the token
    /// in it if [`from_env`](Self::from_env) has made one.
    pub async fn spawn(self, address: SocketAddr) -> Result<String> {
        let failed = |cause| Error::other(format!("cannot listen on {address}: {cause}"));
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let query =
            self.made_token.as_ref().map_or(String::new(), |token| format!("?token={token}"));
        let url = format!("http://{}/{query}", listener.local_addr().map_err(failed)?);
        tokio::spawn(axum::serve(listener, self.into_router::<()>()).into_future());
        Ok(url)
    }
}

impl std::fmt::Debug for Admin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Admin")
            .field("allows_changes", &self.allows_changes)
            .finish_non_exhaustive()
    }
}
