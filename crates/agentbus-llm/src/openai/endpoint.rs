//! Where requests go, and with which key.

use reqwest::header::{
    AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue,
};
use reqwest::{Client, Response, Url};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::http::{self, Secrets};

#[derive(Clone)]
pub(super) struct Endpoint {
    client: Client,
    base: Url,
    headers: HeaderMap,
    pub(super) secrets: Secrets,
}

impl Endpoint {
    pub(super) fn new(base_url: &str) -> Result<Self> {
        let base = http::parse_url(base_url)?;
        let client = http::client(&base)?;
        let secrets = Secrets::of(&base);
        let json = (CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let headers = HeaderMap::from_iter([json]);
        Ok(Self { client: client.build().map_err(http::unsent)?, base, headers, secrets })
    }

    pub(super) fn host(&self) -> &str {
        self.base.host_str().unwrap_or_default()
    }

    pub(super) fn set_key(&mut self, key: &str) -> Result<()> {
        self.secrets.add(key);
        self.set_header(AUTHORIZATION.as_str(), &format!("Bearer {key}"))
    }

    pub(super) fn set_header(&mut self, name: &str, value: &str) -> Result<()> {
        let invalid =
            |part| Error::config(format!("the {part} of the header {name:?} is not valid"));
        let header = HeaderName::try_from(name).map_err(|_| invalid("name"))?;
        let mut hidden = HeaderValue::try_from(value).map_err(|_| invalid("value"))?;
        hidden.set_sensitive(true);
        self.secrets.add(value);
        // What follows a scheme, such as `Bearer`.
        value.rsplit_once(' ').inspect(|(_, key)| self.secrets.add(key));
        self.headers.insert(header, hidden);
        Ok(())
    }

    /// Keeps the base URL's query, where Azure has its API version.
    pub(super) async fn post(
        &self,
        path: &str,
        body: &(impl Serialize + Sync),
        is_streaming: bool,
    ) -> Result<Response> {
        let body = serde_json::to_vec(body)
            .map_err(|error| Error::config(format!("cannot encode the request: {error}")))?;
        let mut url = self.base.clone();
        let base = self.base.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        let base = base.trim_end_matches("/responses");
        url.set_path(&format!("{base}/{path}"));
        let mut request = self.client.post(url).headers(self.headers.clone()).body(body);
        // llama.cpp offers to keep the connection but closes it after a stream, which can lose the
        // next request. Without TLS, a new one costs little.
        if is_streaming && self.base.scheme() == "http" {
            request = request.header(CONNECTION, "close");
        }
        http::accepted(request.send().await.map_err(http::unsent)?).await
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.base.origin().ascii_serialization())
    }
}
