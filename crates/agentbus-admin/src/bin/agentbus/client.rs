//! Calls the API: that of a service, or the same routes in this process around a store.

use std::time::Duration;

use agentbus::Runtime;
use agentbus_admin::{Access, Admin};
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Request, Response, StatusCode};
use reqwest::Url;
use serde_json::Value;
use tower::ServiceExt;

use crate::arguments::Arguments;
use crate::store::Store;
use crate::text::Result;

pub(crate) enum Client {
    Service {
        http: reqwest::Client,
        api: Url,
        token: Option<String>,
    },
    /// Its runtime has no types and is never started, so no agent runs.
    Store(Runtime, Router),
}

/// With the causes, which the client's own text leaves out.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

impl Client {
    pub(crate) fn new(Arguments { url, token, store, cluster, .. }: &Arguments) -> Result<Self> {
        if let Some(name) = store {
            let runtime = Store::named(name, cluster, false)?.builder().single_threaded();
            let router =
                Admin::with_check(&runtime, async |_| Access::Change).allow_changes().into_router();
            return Ok(Self::Store(runtime, router));
        }
        let url = url.as_deref().ok_or("say where the agents are, with `--url` or `--store`")?;
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let mut api = Url::parse(&url).map_err(|cause| format!("`--url` is no URL: {cause}"))?;
        let in_url = api
            .query_pairs()
            .find(|(name, _)| name == "token")
            .map(|(_, token)| token.into_owned());
        api.set_path(&format!("{}/api/", api.path().trim_end_matches('/')));
        #[allow(deprecated, reason = "it is the provider that the workspace builds")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .build()
            .map_err(describe)?;
        Ok(Self::Service { http, api, token: in_url.or_else(|| token.clone()) })
    }

    /// `path` is below `/api/`. With a body it is a `POST`.
    pub(crate) async fn call(&self, path: &str, body: Option<&Value>) -> Result<Response<Body>> {
        let (method, body) =
            body.map_or((Method::GET, String::new()), |body| (Method::POST, body.to_string()));
        match self {
            Self::Service { http, api, token } => {
                let request = http
                    .request(method, api.join(path)?)
                    .header(CONTENT_TYPE, "application/json")
                    .body(body);
                let response = token
                    .iter()
                    .fold(request, |request, token| request.bearer_auth(token))
                    .send()
                    .await;
                let unreachable = |it| {
                    format!("cannot reach {}: {}", api.origin().ascii_serialization(), describe(it))
                };
                Ok(Response::from(response.map_err(unreachable)?).map(Body::new))
            }
            Self::Store(_, router) => {
                let request = Request::builder().method(method).uri(format!("/api/{path}"));
                Ok(router
                    .clone()
                    .oneshot(request.header(CONTENT_TYPE, "application/json").body(body)?)
                    .await?)
            }
        }
    }

    /// As [`call`](Self::call), but it fails unless the status says success.
    pub(crate) async fn fetch(&self, path: &str, body: Option<&Value>) -> Result<Body> {
        let response = self.call(path, body).await?;
        Err(match response.status() {
            StatusCode::OK => return Ok(response.into_body()),
            StatusCode::UNAUTHORIZED => {
                "the service has refused the token; give it with `--token` or AGENTBUS_ADMIN_TOKEN"
                    .into()
            }
            status => match serde_json::from_str::<Value>(&text_of(response.into_body()).await?)
                .map(|mut it| it.get_mut("error").map(Value::take))
            {
                Ok(Some(Value::String(error))) => error.into(),
                _ => format!(
                    "the service has answered `/api/{}` with {status}",
                    path.split('?').next().unwrap_or(path)
                )
                .into(),
            },
        })
    }

    pub(crate) fn is_direct(&self) -> bool {
        matches!(self, Self::Store(..))
    }

    pub(crate) async fn close(self) -> Result<()> {
        if let Self::Store(runtime, _) = self { Ok(runtime.close().await?) } else { Ok(()) }
    }
}

pub(crate) async fn text_of(body: Body) -> Result<String> {
    Ok(String::from_utf8(to_bytes(body, usize::MAX).await?.into())?)
}

/// A path with those of the parameters that have a value.
pub(crate) fn with_query(path: &str, parameters: &Value) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (name, value) in
        parameters.as_object().into_iter().flatten().filter(|(_, it)| !it.is_null())
    {
        query.append_pair(name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    }
    format!("{path}?{}", query.finish())
}
