//! Decides what a request may do, before any route sees it.

use std::sync::Arc;

use axum::extract::{OriginalUri, Request, State};
use axum::http::header::{
    ACCEPT, AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, COOKIE, HOST, HeaderName,
    ORIGIN, REFERRER_POLICY, SET_COOKIE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use futures_util::future::BoxFuture;
use subtle::ConstantTimeEq;

use crate::failure::Failure;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; connect-src 'self'; \
                      img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// What a request may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Nothing. It gets 401.
    Denied,
    /// See all that agents have, and take a backup.
    Read,
    /// Make changes too, if those are [allowed](crate::Admin::allow_changes) at all.
    Change,
}

pub(crate) enum Authority {
    Token(String),
    Check(Box<dyn Fn(Parts) -> BoxFuture<'static, Access> + Send + Sync>),
}

pub(crate) struct Gate {
    pub(crate) authority: Authority,
    pub(crate) allows_changes: bool,
}

fn header(request: &Parts, name: HeaderName) -> Option<&str> {
    request.headers.get(name)?.to_str().ok()
}

fn is_console(request: &Parts) -> bool {
    request.method == Method::GET && request.uri.path() == "/"
}

/// Browsers send a cookie to every port of its host, so each port has a name of its own.
fn cookie_name(request: &Parts) -> String {
    let port = header(request, HOST).and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    format!("agentbus_admin_{}", port.unwrap_or_default())
}

/// The values of a name in a query, or in one cookie.
fn values(pairs: &str, name: &str) -> Vec<String> {
    let pairs = form_urlencoded::parse(pairs.trim().as_bytes());
    pairs.filter(|(own, _)| own == name).map(|(_, value)| value.into_owned()).collect()
}

fn is_token(given: &str, token: &str) -> bool {
    given.as_bytes().ct_eq(token.as_bytes()).into()
}

fn has_token(request: &Parts, token: &str) -> bool {
    let authorization = header(request, AUTHORIZATION).and_then(|it| it.split_once(' '));
    let bearer = authorization
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, it)| it.trim().to_owned());
    let cookies = request
        .headers
        .get_all(COOKIE)
        .into_iter()
        .flat_map(HeaderValue::to_str)
        .flat_map(|it| it.split(';'));
    let name = cookie_name(request);
    bearer
        .into_iter()
        .chain(cookies.flat_map(|it| values(it, &name)))
        .any(|given| is_token(&given, token))
}

/// The cookie for a browser that has brought the token in the console's address.
fn sign_in(request: &Parts, token: &str) -> Option<HeaderValue> {
    let given = values(request.uri.query().filter(|_| is_console(request))?, "token");
    given.iter().find(|given| is_token(given, token))?;
    let path =
        request.extensions.get::<OriginalUri>().map_or("", |it| it.path()).trim_end_matches('/');
    let path = if path.is_empty() || path.contains(';') { "/" } else { path };
    let pair = form_urlencoded::Serializer::new(String::new())
        .append_pair(&cookie_name(request), token)
        .finish();
    let is_https = header(request, HeaderName::from_static("x-forwarded-proto")) == Some("https");
    format!("{pair}; Path={path}; HttpOnly; SameSite=Lax{}", if is_https { "; Secure" } else { "" })
        .parse()
        .ok()
}

/// A browser says so in `Sec-Fetch-Site` or, over plain HTTP, in `Origin`. Other clients send neither.
fn is_from_another_site(request: &Parts) -> bool {
    match (header(request, HeaderName::from_static("sec-fetch-site")), request.headers.get(ORIGIN))
    {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            let theirs =
                origin.to_str().ok().and_then(|it| it.split_once("://")).map(|(_, host)| host);
            theirs.is_none() || theirs != header(request, HOST)
        }
        (None, None) => false,
    }
}

impl Gate {
    /// Also gives the cookie to set.
    async fn access(&self, request: &Parts) -> (Access, Option<HeaderValue>) {
        let (access, cookie) = match &self.authority {
            Authority::Check(check) => (check(request.clone()).await, None),
            Authority::Token(token) => {
                let cookie = sign_in(request, token);
                (
                    if cookie.is_some() || has_token(request, token) {
                        Access::Change
                    } else {
                        Access::Denied
                    },
                    cookie,
                )
            }
        };
        (if self.allows_changes { access } else { access.min(Access::Read) }, cookie)
    }

    fn refusal(&self, request: &Parts, access: Access) -> Option<Response> {
        let forbidden =
            |text: &str| Some(Failure(StatusCode::FORBIDDEN, text.to_owned()).into_response());
        let wants_page = is_console(request)
            && header(request, ACCEPT).is_some_and(|it| it.contains("text/html"));
        match access {
            Access::Denied => {
                let body = match self.authority {
                    Authority::Token(_) if wants_page => {
                        Html(include_str!("../console/sign-in.html")).into_response()
                    }
                    _ => Failure(StatusCode::UNAUTHORIZED, "the request is not authorized".into())
                        .into_response(),
                };
                Some(
                    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], body)
                        .into_response(),
                )
            }
            // A link to the console may stand anywhere.
            _ if !is_console(request) && is_from_another_site(request) => {
                forbidden("the request comes from another site")
            }
            Access::Read if !request.method.is_safe() => forbidden("changes are not allowed here"),
            _ => None,
        }
    }
}

pub(crate) async fn admit(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (mut request, body) = request.into_parts();
    let (access, cookie) = gate.access(&request).await;
    let mut response = match gate.refusal(&request, access) {
        Some(refusal) => refusal,
        None => {
            request.extensions.insert(access);
            next.run(Request::from_parts(request, body)).await
        }
    };
    let fixed = [
        (CACHE_CONTROL, "no-store"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (REFERRER_POLICY, "same-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response
        .headers_mut()
        .extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response.headers_mut().extend(cookie.map(|cookie| (SET_COOKIE, cookie)));
    response
}
