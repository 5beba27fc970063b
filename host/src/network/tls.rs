//! TLS for the connections that mitten makes itself.

use std::path::Path;

use anyhow::{Context, Result};
use tokio_rustls::rustls::ClientConfig;
pub(crate) use tokio_rustls::rustls::RootCertStore as Roots;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

/// What the system trusts, or what `SSL_CERT_FILE` names.
pub(crate) fn system_roots() -> Roots {
    let mut roots = Roots::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

pub(crate) fn roots_in(file: &Path) -> Result<Roots> {
    let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut roots = Roots::empty();
    roots.add_parsable_certificates(certificates.with_context(|| format!("{} cannot be read", file.display()))?);
    Ok(roots)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, and builds in a fraction of the time")]
pub(crate) fn client(roots: Roots) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("ring supports them");
    builder.with_root_certificates(roots).with_no_client_auth()
}
