//! What the HTTP clients share: TLS, keys, bounded bodies and errors.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use reqwest::{ClientBuilder, Response, Url};
use rustls_platform_verifier::BuilderVerifierExt;
use serde_json::Value;

use crate::error::{Error, ErrorKind, Result, with_causes};
use crate::provider::{provider_text, retry_delay};

/// The most bytes that a reply, or all of a stream, may have.
pub(crate) const LARGEST_REPLY: usize = 64 << 20;
const LARGEST_ERROR: usize = 64 << 10;
/// How long the text of an error may take to follow its status.
const ERROR_TIMEOUT: Duration = Duration::from_secs(2);

/// Keys, which are kept out of everything that can be printed or stored.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub(crate) fn add(&mut self, secret: &str) {
        // Hiding a placeholder such as `x` would only garble the text around it.
        if secret.len() >= 4 {
            self.0.push(secret.to_owned());
        }
    }

    /// Those in a URL.
    pub(crate) fn of(url: &Url) -> Self {
        let mut secrets = Self::default();
        secrets.add(url.password().unwrap_or_default());
        let keys = url.query_pairs().filter(|(name, _)| name != "api-version");
        keys.for_each(|(_, key)| secrets.add(&key));
        secrets
    }

    /// Hides the keys, which servers quote in their errors.
    pub(crate) fn hide(&self, text: String) -> String {
        self.0.iter().fold(text, |text, secret| text.replace(secret, "[key]"))
    }

    pub(crate) fn clean(&self, error: Error) -> Error {
        error.map_text(|text| self.hide(text))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// An environment variable that is not blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The error does not quote the URL, which may hold a key.
pub(crate) fn parse_url(url: &str) -> Result<Url> {
    let cause = match Url::parse(url.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => return Ok(url),
        Ok(_) => "it must start with http:// or https://".to_owned(),
        Err(error) => format!("{error}; it should look like http://localhost:8080/v1"),
    };
    Err(Error::config(format!("the URL is not valid: {cause}")))
}

/// A client that follows no redirect, as that could take a key elsewhere. For plain HTTP it does
/// not read the system's certificates, which a machine need not have.
pub fn client(server: &Url) -> Result<ClientBuilder> {
    let unusable = |error| Error::config(format!("cannot set up TLS: {error}"));
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds much faster")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().map_err(unusable)?;
    let config = match server.scheme() == "https" {
        true => config.with_platform_verifier().map_err(unusable)?,
        false => config.with_root_certificates(rustls::RootCertStore::empty()),
    };
    let mut client = reqwest::Client::builder();
    if matches!(server.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        client = client.no_proxy();
    }
    Ok(client
        .tls_backend_preconfigured(config.with_no_client_auth())
        .user_agent(concat!("agentbus/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .read_timeout(Duration::from_secs(600)))
}

/// An error from before any reply.
pub(crate) fn unsent(error: reqwest::Error) -> Error {
    let origin = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let kind = match &error {
        error if error.is_builder() => ErrorKind::Config,
        error if error.is_timeout() && !error.is_connect() => ErrorKind::Timeout,
        _ => ErrorKind::Connection,
    };
    Error::new(kind, format!("no reply from {origin}: {}", with_causes(&error.without_url())))
}

pub(crate) fn cut_short(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Incomplete, format!("the model's reply was cut short: {cause}"))
}

pub(crate) fn broken(error: reqwest::Error) -> Error {
    cut_short(with_causes(&error.without_url()))
}

pub(crate) fn too_large(most: usize) -> Error {
    Error::malformed(format!("the reply is larger than the limit of {most} bytes"))
}

/// Appends the rest of a body. What came before an error stays in `body`.
pub(crate) async fn read(response: &mut Response, body: &mut Vec<u8>, most: usize) -> Result<()> {
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        body.extend_from_slice(&chunk);
        if body.len() > most {
            return Err(too_large(most));
        }
    }
    Ok(())
}

/// Passes on a response with a good status, and makes an error of any other.
pub(crate) async fn accepted(mut response: Response) -> Result<Response> {
    if response.status().is_success() {
        return Ok(response);
    }
    let mut body = Vec::new();
    // The status is the news, so a body that fails is shown as far as it came.
    let _ =
        tokio::time::timeout(ERROR_TIMEOUT, read(&mut response, &mut body, LARGEST_ERROR)).await;
    Err(refusal(response.status(), Some(response.headers()), &String::from_utf8_lossy(&body)))
}

pub(crate) fn refusal(
    status: reqwest::StatusCode,
    headers: Option<&HeaderMap>,
    body: &str,
) -> Error {
    let json = serde_json::from_str::<Value>(body).ok();
    let text = match &json {
        Some(json) => provider_text(json),
        None if body.trim().is_empty() => status.canonical_reason().unwrap_or("no text").into(),
        None => body.trim().to_owned(),
    };
    let wait = headers.and_then(retry_after).or_else(|| retry_delay(json.as_ref()?));
    wait.into_iter().fold(Error::provider(status.as_u16(), text), Error::with_retry_after)
}

/// `Retry-After` is in seconds or is a date. OpenAI and Azure also send milliseconds.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name, per_second: f64| {
        let seconds = header(name)?.parse::<f64>().ok().filter(|it| *it >= 0.0)? / per_second;
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    };
    number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(|| {
        let date = httpdate::parse_http_date(header("retry-after")?).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}
