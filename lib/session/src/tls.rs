//! The TLS settings of both ends.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{Resumption, WebPkiServerVerifier};
use tokio_rustls::rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
use tokio_rustls::rustls::crypto::{CryptoProvider, verify_tls13_signature};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
};

use crate::{Error, Result};

/// The application protocol of a connection between Grainline's programs. Its number covers all
/// that they say to each other.
pub(crate) const PROTOCOL: &[u8] = b"grainline/2";

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    Arc::new(CryptoProvider {
        // The fastest first, since media is encrypted too.
        cipher_suites: vec![
            cipher_suite::TLS13_AES_128_GCM_SHA256,
            cipher_suite::TLS13_AES_256_GCM_SHA384,
            cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        ],
        kx_groups: vec![
            kx_group::X25519MLKEM768,
            kx_group::X25519,
            kx_group::SECP256R1,
            kx_group::SECP384R1,
        ],
        ..default_provider()
    })
});

/// The certificate chain and private key that a listener presents.
#[derive(Clone)]
pub struct TlsIdentity(pub(crate) Arc<ServerConfig>);

impl TlsIdentity {
    /// Loads a PEM certificate chain, the server's own certificate first, and its PEM key.
    pub fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let (chain, key) = (chain.as_ref(), key.as_ref());
        let private = PrivateKeyDer::from_pem_file(key).map_err(unusable("private key", key))?;
        Self::new(certificates(chain)?, private).map_err(unusable("certificate and key", chain))
    }

    /// For a listener that only its token vouches for.
    pub(crate) fn self_signed() -> Self {
        let made = rcgen::generate_simple_self_signed(["grainline".into()]);
        let made = made.expect("the name is valid");
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        Self::new(vec![made.cert.into()], key).expect("the key is the certificate's")
    }

    fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![PROTOCOL.into(), b"http/1.1".into()];
        config.send_tls13_tickets = 0;
        Ok(Self(config.into()))
    }
}

impl fmt::Debug for TlsIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsIdentity").finish_non_exhaustive()
    }
}

/// The certificate authorities that a dialer trusts.
#[derive(Clone)]
pub struct TlsTrust(Arc<WebPkiServerVerifier>);

impl TlsTrust {
    /// Trusts the certificates in a PEM file, and no others.
    pub fn from_pem_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut roots = RootCertStore::empty();
        for certificate in certificates(path)? {
            (roots.add(certificate)).map_err(unusable("certificate", path))?;
        }
        Self::new(roots)
    }

    /// Trusts what the system trusts.
    pub fn system() -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Self::new(roots)
    }

    fn new(roots: RootCertStore) -> Result<Self> {
        let none = "this system trusts no certificate authority; install ca-certificates or give \
                    --tls-ca FILE";
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone());
        (verifier.build().map(Self)).map_err(|_| Error::Config(none.into()))
    }
}

impl fmt::Debug for TlsTrust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsTrust").finish_non_exhaustive()
    }
}

pub(crate) fn client_config(trust: Option<&TlsTrust>) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .expect("the provider has TLS 1.3");
    let mut config = match trust {
        Some(TlsTrust(verifier)) => builder.with_webpki_verifier(verifier.clone()),
        None => (builder.dangerous()).with_custom_certificate_verifier(Arc::new(AnyCertificate)),
    }
    .with_no_client_auth();
    config.alpn_protocols = vec![PROTOCOL.into()];
    config.resumption = Resumption::disabled();
    config.into()
}

/// Leaves it to the token to say who the server is: see [`crate::authenticate`].
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        (PROVIDER.signature_verification_algorithms).supported_schemes()
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(unusable("certificate", path))?;
    if found.is_empty() {
        return Err(unusable("certificate", path)("it holds no PEM certificate"));
    }
    Ok(found)
}

fn unusable<E: Display>(what: &str, path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Config(format!("cannot use the TLS {what} in {path:?}: {cause}"))
}
