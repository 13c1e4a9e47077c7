//! What a user can choose about a worker.

use std::path::PathBuf;

use agentbus::{ErrorKind, Result};
use agentbus_cluster::error::refused;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) servers: String,
    pub(crate) namespace: String,
    pub(crate) create_if_missing: bool,
    pub(crate) domain: Option<String>,
    pub(crate) replicas: Option<usize>,
    pub(crate) max_stream_bytes: Option<u64>,
    pub(crate) cluster: agentbus_cluster::Settings,
    pub(crate) credentials: Option<Credentials>,
    pub(crate) root_certificates: Option<PathBuf>,
    pub(crate) client_certificate: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone)]
pub(crate) enum Credentials {
    Password(String, String),
    Token(String),
    File(PathBuf),
}

impl Settings {
    pub(crate) fn new(servers: String) -> Self {
        Self {
            servers,
            namespace: "agentbus".to_owned(),
            create_if_missing: true,
            domain: None,
            replicas: None,
            max_stream_bytes: None,
            cluster: Default::default(),
            credentials: None,
            root_certificates: None,
            client_certificate: None,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_bad =
            |name: &&String| !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain);
        let problem = if let Some(name) = self.domain.iter().chain([&self.namespace]).find(is_bad) {
            format!("a namespace or a domain has 1 to 64 letters, digits, `-` or `_`, not {name:?}")
        } else if let Some(replicas) = self.replicas.filter(|it| !(1..=5).contains(it)) {
            format!("JetStream keeps 1 to 5 replicas, not {replicas}")
        } else if let Some(bytes) =
            self.max_stream_bytes.filter(|it| !(1 << 20..1 << 63).contains(it))
        {
            format!("a stream needs room for at least 1 MiB, and cannot have {bytes} bytes")
        } else {
            return self.cluster.check();
        };
        Err(refused(ErrorKind::InvalidOption, problem))
    }

    /// The servers' addresses without their credentials.
    pub(crate) fn address(&self) -> String {
        // A password may hold a comma, so all before the last `@` goes.
        match self.servers.rsplit_once('@') {
            Some((_, host)) => host.to_owned(),
            None => self.servers.clone(),
        }
    }
}
