//! Sets TLS up with a named provider. The client's own setup panics if the program has rustls's other one too.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentbus::BoxError;
use async_nats::rustls::client::ResolvesClientCert;
use async_nats::rustls::crypto::{CryptoProvider, ring};
use async_nats::rustls::pki_types::pem::PemObject;
use async_nats::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use async_nats::rustls::sign::CertifiedKey;
use async_nats::rustls::{ClientConfig, RootCertStore, SignatureScheme};

use crate::settings::Settings;

/// It is read for each connection, as it may have been renewed.
#[derive(Debug)]
struct ClientCertificate {
    files: (PathBuf, PathBuf),
    provider: Arc<CryptoProvider>,
}

/// This reads files.
pub(super) fn config(settings: &Settings) -> Result<ClientConfig, BoxError> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds much faster")]
    let (provider, mut roots) = (Arc::new(ring::default_provider()), RootCertStore::empty());
    match &settings.root_certificates {
        Some(path) => certificates(path)?.into_iter().try_for_each(|it| roots.add(it))?,
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    let config = ClientConfig::builder_with_provider(provider.clone());
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let Some(files) = settings.client_certificate.clone() else {
        return Ok(config.with_no_client_auth());
    };
    let certificate = ClientCertificate { files, provider };
    certificate.read()?;
    Ok(config.with_client_cert_resolver(Arc::new(certificate)))
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> BoxError {
    format!("cannot read {}: {cause}", path.display()).into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| unreadable(path, cause))
}

impl ClientCertificate {
    fn read(&self) -> Result<CertifiedKey, BoxError> {
        let (chain, key) = &self.files;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable(key, cause))?;
        Ok(CertifiedKey::from_der(certificates(chain)?, key, &self.provider)?)
    }
}

impl ResolvesClientCert for ClientCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.read()
            .inspect_err(|error| tracing::warn!(target: "agentbus", %error, "TLS"))
            .ok()
            .map(Arc::new)
    }

    fn has_certs(&self) -> bool {
        true
    }
}
