//! Reads a URL. The client does that, but for the settings of TLS, most of which it does not know.

use std::error::Error as _;
use std::fmt::{Display, Formatter};
use std::path::Path;
use std::time::Duration;

use agentbus::{Error, ErrorKind, Result};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::tls::{Tls, Verify};

/// After how much silence the system asks whether the server is still there, and how long it waits for an answer.
const KEEPALIVE: Duration = Duration::from_secs(10);
const ADVICE: &str = "it should be like `postgres://user:password@host:5432/database`, with any `@`, `?`, `&` or `%` in \
                      the password percent-encoded, or like `host=localhost password='a b'`";

/// A database, and how to log in to it. It is displayed without the password.
#[derive(Clone)]
pub(crate) struct Target {
    pub(super) config: Config,
    pub(super) tls: Tls,
}

/// A setting's key and value, and all of it as it is written.
type Setting<'a> = (&'a str, String, &'a str);

fn invalid(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidOption, format!("cannot read the PostgreSQL URL: {cause}"))
}

/// Of the form `key=value key = 'a value'`. What is malformed is left to the client.
fn settings_of(mut text: &str) -> Vec<Setting<'_>> {
    let mut settings = Vec::new();
    while let Some((key, rest)) = text.split_once('=') {
        let mut chars = rest.trim_start().chars();
        let is_quoted = chars.as_str().starts_with('\'') && chars.next().is_some();
        let mut value = String::new();
        while let Some(c) =
            chars.next().filter(|&c| if is_quoted { c != '\'' } else { !c.is_whitespace() })
        {
            value.extend(if c == '\\' { chars.next() } else { Some(c) });
        }
        let (written, rest) = text.split_at(text.len() - chars.as_str().len());
        settings.push((key.trim(), value, written));
        text = rest;
    }
    settings.push(("", String::new(), text));
    settings
}

fn parameters_of(query: &str) -> Vec<Setting<'_>> {
    let setting = |written| {
        let (key, value) = str::split_once(written, '=').unwrap_or((written, ""));
        (key, percent_decode_str(value).decode_utf8_lossy().into_owned(), written)
    };
    query.split('&').filter(|it| !it.is_empty()).map(setting).collect()
}

impl Target {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let is_url = ["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme));
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        // Otherwise a part of the password would be taken for the address or a setting, and shown.
        let has_cut_password =
            query.contains('@') && !base.contains('@') && base.matches('/').count() < 3;
        if text.is_empty() || (is_url && (base.matches('@').count() > 1 || has_cut_password)) {
            return Err(invalid(ADVICE));
        }
        let (mut tls, mut mode, mut others) = (Tls::default(), "prefer".to_owned(), Vec::new());
        for (key, value, written) in if is_url { parameters_of(query) } else { settings_of(text) } {
            match key {
                "sslmode" => mode = value,
                "sslrootcert" => tls.roots = Some(value.into()),
                "sslcert" => tls.certificate = Some(value.into()),
                "sslkey" => tls.key = Some(value.into()),
                "ssl" if value == "true" => mode = "require".to_owned(),
                // The worker needs its own values for these, or has no use for them.
                "target_session_attrs"
                | "client_encoding"
                | "fallback_application_name"
                | "sslsni" => {}
                "gssencmode" if value != "require" => {}
                _ => others.push(written),
            }
        }
        let rest = match is_url {
            true => format!("{base}?{}", others.join("&").replace('@', "%40")),
            false => others.concat(),
        };
        let mut config: Config = rest.parse().map_err(|error: tokio_postgres::Error| {
            let cause = error.source().map(ToString::to_string).unwrap_or_default();
            let is_safe = (is_url && !query.contains('@') && !query.contains("password="))
                || cause.starts_with("invalid value");
            invalid(if is_safe { &cause } else { ADVICE })
        })?;
        let is_system = tls.roots.take_if(|path| *path == Path::new("system")).is_some();
        let (ssl_mode, verify) = match &*mode {
            "disable" => (SslMode::Disable, Verify::Nothing),
            "verify-full" => (SslMode::Require, Verify::Name),
            "allow" | "prefer" | "require" | "verify-ca" if is_system => {
                (SslMode::Require, Verify::Name)
            }
            "allow" | "prefer" if tls.roots.is_some() => (SslMode::Prefer, Verify::Issuer),
            "allow" | "prefer" => (SslMode::Prefer, Verify::Nothing),
            "require" if tls.roots.is_none() => (SslMode::Require, Verify::Nothing),
            "require" | "verify-ca" if tls.roots.is_some() => (SslMode::Require, Verify::Issuer),
            "verify-ca" => return Err(invalid("`sslmode=verify-ca` needs an `sslrootcert`")),
            _ => {
                return Err(invalid(
                    "`sslmode` is disable, allow, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        config.ssl_mode(ssl_mode);
        add_defaults(&mut config);
        Ok(Self { config, tls: Tls { verify, ..tls } })
    }
}

/// The same settings for the host in this place alone. The client has one time limit for all hosts' logins.
pub(super) fn for_host(all: &Config, place: usize) -> Option<Config> {
    let (host, address, mut one) =
        (all.get_hosts().get(place), all.get_hostaddrs().get(place), Config::new());
    match host {
        Some(Host::Tcp(name)) => one.host(name),
        #[cfg(unix)]
        Some(Host::Unix(folder)) => one.host_path(folder),
        None => one.host(address?.to_string()),
    };
    address.map(|&it| one.hostaddr(it));
    all.get_ports().get(place).or(all.get_ports().first()).map(|&it| one.port(it));
    all.get_user().map(|it| one.user(it));
    all.get_password().map(|it| one.password(it));
    all.get_dbname().map(|it| one.dbname(it));
    all.get_options().map(|it| one.options(it));
    all.get_application_name().map(|it| one.application_name(it));
    all.get_tcp_user_timeout().map(|&it| one.tcp_user_timeout(it));
    all.get_keepalives_interval().map(|it| one.keepalives_interval(it));
    all.get_keepalives_retries().map(|it| one.keepalives_retries(it));
    one.keepalives(all.get_keepalives()).keepalives_idle(all.get_keepalives_idle());
    one.ssl_mode(all.get_ssl_mode()).ssl_negotiation(all.get_ssl_negotiation());
    one.channel_binding(all.get_channel_binding())
        .target_session_attrs(TargetSessionAttrs::ReadWrite);
    Some(one)
}

fn add_defaults(config: &mut Config) {
    config.keepalives_idle(config.get_keepalives_idle().min(KEEPALIVE));
    config.tcp_user_timeout(config.get_tcp_user_timeout().copied().unwrap_or(KEEPALIVE));
    if config.get_application_name().is_none() {
        config.application_name("agentbus");
    }
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        let folder = ["/var/run/postgresql", "/tmp"].into_iter().find(|it| Path::new(it).is_dir());
        config.host(folder.unwrap_or("localhost"));
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        let (config, ports) = (&self.config, self.config.get_ports());
        let name = |host: &Host| match host {
            Host::Tcp(name) if name.contains(':') => format!("[{name}]"),
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        };
        let hosts = match config.get_hosts() {
            [] => Vec::from_iter(config.get_hostaddrs().iter().map(ToString::to_string)),
            hosts => hosts.iter().map(name).collect(),
        };
        let with_port =
            |(n, host)| format!("{host}:{}", ports.get(n).or(ports.first()).unwrap_or(&5432));
        f.write_str(&Vec::from_iter(hosts.iter().enumerate().map(with_port)).join(","))
    }
}
