//! The trust store and cryptography of TLS clients.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::{Error, Result};

/// The certificates of a PEM file, or else the system's.
pub fn load_root_certificates(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let Some(path) = ca_file else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let bytes = std::fs::read(path).map_err(Error::from_file(path))?;
    let roots: Vec<_> = CertificateDer::pem_slice_iter(&bytes).flatten().collect();
    if roots.is_empty() {
        Err(Error::Setting(format!("{} holds no PEM certificate", path.display())))
    } else {
        Ok(roots)
    }
}

#[expect(deprecated, reason = "the other provider needs more than a C compiler to build")]
pub fn create_crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
