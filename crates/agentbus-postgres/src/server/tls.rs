//! Sets TLS up as libpq would. The provider is named, as the program may have rustls's other one too.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentbus::BoxError;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

#[derive(Clone, Default)]
pub(super) struct Tls {
    pub(super) verify: Verify,
    /// Without these, the system's count.
    pub(super) roots: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
}

/// What the server's certificate must get right. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(super) enum Verify {
    #[default]
    Nothing,
    Issuer,
    Name,
}

#[derive(Debug)]
struct Verifier {
    verify: Verify,
    roots: RootCertStore,
    /// A server may show one of these itself, if it has signed its own.
    trusted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> BoxError {
    format!("cannot read {}: {cause}", path.display()).into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    let all: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|it| unreadable(path, it))?;
    if all.is_empty() { Err(unreadable(path, "it has no certificate in PEM")) } else { Ok(all) }
}

impl Tls {
    /// This reads the files, which may have been renewed since the last connection.
    pub(super) fn config(&self) -> Result<ClientConfig, BoxError> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds much faster"
        )]
        let (provider, mut roots) = (Arc::new(ring::default_provider()), RootCertStore::empty());
        let trusted = match &self.roots {
            _ if self.verify == Verify::Nothing => Vec::new(),
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { verify: self.verify, roots, trusted, algorithms });
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = config.dangerous().with_custom_certificate_verifier(verifier);
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => config.with_no_client_auth(),
            (Some(chain), Some(key)) => {
                let key =
                    PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable(key, cause))?;
                config.with_client_auth_cert(certificates(chain)?, key)?
            }
            _ => return Err("`sslcert` and `sslkey` go together".into()),
        };
        // `sslnegotiation=direct` needs this.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = || ParsedCertificate::try_from(own);
        if self.verify >= Verify::Issuer && self.trusted.iter().all(|it| it != own) {
            verify_server_cert_signed_by_trust_anchor(
                &parsed()?,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        if self.verify >= Verify::Name {
            verify_server_name(&parsed()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
