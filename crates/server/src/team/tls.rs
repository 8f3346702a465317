//! The server's certificate.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{Error, ServerConfig};
use tokio_rustls::TlsAcceptor;

use base::errors::Problem;

/// Both are PEM files. `certificate` has the server's own first, then its chain.
pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Problem> {
    let chain = read("--tls-cert", certificate, "certificate", |text| {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
        if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
    })?;
    let secret =
        read("--tls-key", key, "private key without a passphrase", PrivateKeyDer::from_pem_slice)?;
    let config = ServerConfig::builder_with_provider(gateway::provider())
        .with_safe_default_protocol_versions()
        .and_then(|it| it.with_no_client_auth().with_single_cert(chain, secret));
    config.map(|config| Arc::new(config).into()).map_err(|error| {
        let (certificate, key) = (certificate.display(), key.display());
        Problem::new(match error {
            Error::InconsistentKeys(_) => {
                format!("{key} is not the key of the first certificate in {certificate}.")
            }
            error => format!("can't serve TLS with {certificate} and {key}: {error}."),
        })
    })
}

fn read<T>(
    flag: &str,
    file: &Path,
    wanted: &str,
    parse: impl Fn(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, Problem> {
    let problem = |why: String| Problem::new(format!("{flag} {}: {why}.", file.display()));
    let text = std::fs::read(file).map_err(|error| problem(error.to_string()))?;
    parse(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text))
        .map_err(|_| problem(format!("it holds no {wanted} in PEM form")))
}
