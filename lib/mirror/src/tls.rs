//! TLS 1.3 for the control connection. Media is never encrypted.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{Error, Result};

/// The certificate chain and private key that a control API presents.
#[derive(Clone)]
pub struct TlsIdentity(pub(crate) TlsAcceptor);

impl TlsIdentity {
    /// Loads a PEM certificate chain, the server's own certificate first, and its PEM key.
    pub fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let (chain, key) = (chain.as_ref(), key.as_ref());
        let private = PrivateKeyDer::from_pem_file(key).map_err(unusable("private key", key))?;
        let config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .expect("aws-lc supports TLS 1.3")
            .with_no_client_auth()
            .with_single_cert(certificates(chain)?, private)
            .map_err(unusable("certificate and key", chain))?;
        Ok(Self(Arc::new(config).into()))
    }
}

impl fmt::Debug for TlsIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsIdentity").finish_non_exhaustive()
    }
}

/// The certificate authorities that a puller trusts.
#[derive(Clone)]
pub struct TlsTrust(pub(crate) TlsConnector);

impl TlsTrust {
    /// Trusts the certificates in a PEM file, and no others.
    pub fn from_pem_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut roots = RootCertStore::empty();
        for certificate in certificates(path)? {
            roots
                .add(certificate)
                .map_err(unusable("certificate", path))?;
        }
        Ok(Self::of(roots))
    }

    /// Trusts what the system trusts.
    pub fn system() -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            return Err(Error::Config(
                "this system trusts no certificate authority; install ca-certificates or give \
                 --tls-ca FILE"
                    .into(),
            ));
        }
        Ok(Self::of(roots))
    }

    fn of(roots: RootCertStore) -> Self {
        let config = ClientConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .expect("aws-lc supports TLS 1.3")
            .with_root_certificates(roots)
            .with_no_client_auth();
        Self(Arc::new(config).into())
    }
}

impl fmt::Debug for TlsTrust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsTrust").finish_non_exhaustive()
    }
}

fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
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
    move |cause| {
        Error::Config(format!(
            "cannot use the TLS {what} in {}: {cause}",
            path.display()
        ))
    }
}
