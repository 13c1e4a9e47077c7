//! Reaches a server, and prepares the namespace.

use std::sync::Arc;
use std::time::Duration;

use agentbus::BoxError;
use agentbus_cluster::wire;
use async_nats::{Client, ConnectOptions, Event, ServerAddr, ServerError};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::api::Api;
use super::jet::Jet;
use super::{streams, tls};
use crate::names::Stream;
use crate::settings::{Credentials, Settings};

pub(crate) async fn connect(settings: &Settings) -> Result<Jet, BoxError> {
    let violation = Arc::default();
    let client = client(settings, &violation).await?;
    let prefix = settings
        .domain
        .as_ref()
        .map_or("$JS.API".into(), |domain| format!("$JS.{domain}.API").into());
    let jet = Jet::new(
        Api { client, prefix, violation },
        &settings.namespace,
        settings.cluster.partitions,
    );
    prepare(&jet, settings).await.map(|()| jet)
}

async fn client(settings: &Settings, violation: &Arc<Mutex<String>>) -> Result<Client, BoxError> {
    let parse = |url: &str| url.trim().parse::<ServerAddr>().map_err(|_| "that is no NATS URL");
    let servers = settings.servers.split(',').map(parse).collect::<Result<Vec<_>, _>>()?;
    let plain = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let in_url = servers.iter().find_map(|server| match (server.username()?, server.password()) {
        (user, Some(password)) => Some(Credentials::Password(plain(user), plain(password))),
        (token, None) => Some(Credentials::Token(plain(token))),
    });
    let options = match settings.credentials.clone().or(in_url) {
        Some(Credentials::Password(user, password)) => {
            ConnectOptions::with_user_and_password(user, password)
        }
        Some(Credentials::Token(token)) => ConnectOptions::with_token(token),
        Some(Credentials::File(path)) => ConnectOptions::with_credentials_file(&path)
            .await
            .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?,
        None => ConnectOptions::new(),
    };
    let (files, violation) = (settings.clone(), violation.clone());
    let tls = tokio::task::spawn_blocking(move || tls::config(&files)).await??;
    let has_files = settings.root_certificates.is_some() || settings.client_certificate.is_some();
    let options = match has_files || servers.iter().any(ServerAddr::tls_required) {
        true => options.require_tls(true),
        false => options.tls_optional(),
    };
    // A worker that came back later than this would lose its lease to those that came back first.
    let longest = settings.cluster.heartbeat();
    let backoff = move |attempts: usize| {
        let wait = Duration::from_millis(10 << attempts.min(16)).min(longest);
        if attempts <= 1 { Duration::ZERO } else { wait.mul_f64(0.5 + fastrand::f64() / 2.0) }
    };
    let options = options
        .name("agentbus")
        .tls_client_config(tls)
        .request_timeout(None)
        .ping_interval(longest)
        .reconnect_delay_callback(backoff)
        .event_callback(move |event| {
            if let Event::ServerError(ServerError::Other(text)) = &event {
                violation.lock().clone_from(text);
            }
            match event {
                Event::Connected | Event::Closed => {
                    tracing::info!(target: "agentbus", %event, "NATS")
                }
                _ => tracing::warn!(target: "agentbus", %event, "NATS"),
            }
            std::future::ready(())
        });
    Ok(options.connect(servers).await?)
}

async fn prepare(jet: &Jet, settings: &Settings) -> Result<(), BoxError> {
    let info = jet.client.server_info();
    if !jet.client.is_server_compatible(2, 9, 10) {
        return Err(format!("it has version {}, and 2.9.10 is needed", info.version).into());
    }
    if !info.jetstream && info.cluster.is_none() && settings.domain.is_none() {
        return Err("it has no JetStream; start it with `-js`".into());
    }
    let (replicas, version) = (streams::prepare(jet, settings).await?, &info.version);
    if replicas > 1 && !jet.client.is_server_compatible(2, 11, 0) {
        tracing::warn!(target: "agentbus", version, "replicated streams are safer from NATS 2.11 on");
    }
    if replicas < settings.replicas.unwrap_or(if info.cluster.is_some() { 3 } else { 1 }) {
        tracing::warn!(target: "agentbus", replicas, "a stream has few replicas; `nats stream edit` adds more");
    }
    // A key would otherwise have a different partition on each worker.
    let (subject, partitions) =
        (jet.subject(Stream::Control, "partitions"), settings.cluster.partitions);
    let stored = loop {
        match jet.last(Stream::Control, &subject).await? {
            Some(stored) => break wire::decode::<u16>(&stored.body, "the namespace")?,
            None => _ = jet.swap(Stream::Control, &subject, 0, wire::encode(&partitions)?).await?,
        }
    };
    match stored == partitions {
        true => Ok(()),
        false => Err(format!(
            "the namespace `{}` has {stored} partitions, not {partitions}",
            settings.namespace
        )
        .into()),
    }
}
