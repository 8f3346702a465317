//! The roots that this machine trusts. Each is read when it is first needed, once a run.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexSet;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use base::host_env::HostEnv;

const EXTRA_ROOT_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];

#[expect(deprecated, reason = "it lacks post-quantum key exchange, as the threat model says")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub struct Trust {
    extra_files: IndexSet<String>,
    extra_pem: OnceLock<String>,
    roots: tokio::sync::OnceCell<Arc<RootCertStore>>,
}

impl Trust {
    pub fn new(env: &HostEnv) -> Self {
        let files = EXTRA_ROOT_VARIABLES.iter().filter_map(|name| env.get(name));
        Self {
            extra_files: files.map(str::to_owned).collect(),
            extra_pem: OnceLock::new(),
            roots: tokio::sync::OnceCell::new(),
        }
    }

    /// Written anew from the certificates alone: the user's file may hold a private key too.
    pub fn extra_pem(&self) -> &str {
        self.extra_pem.get_or_init(|| to_pem(read_certificates(&self.extra_files)))
    }

    /// Verifies a host against the system's roots and the extra ones.
    pub async fn client(&self, offer_http2: bool) -> Arc<ClientConfig> {
        let roots = self.roots.get_or_init(|| async {
            let files = self.extra_files.clone();
            let load = move || {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(system_roots());
                roots.add_parsable_certificates(read_certificates(&files));
                Arc::new(roots)
            };
            tokio::task::spawn_blocking(load).await.expect("loading roots does not panic")
        });
        let roots = roots.await.clone();
        let mut client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        if offer_http2 {
            client.alpn_protocols.push(b"h2".to_vec());
        }
        client.alpn_protocols.push(b"http/1.1".to_vec());
        Arc::new(client)
    }
}

/// For an image that has no roots of its own. It blocks.
pub fn system_roots_pem() -> String {
    to_pem(system_roots())
}

fn system_roots() -> IndexSet<CertificateDer<'static>> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    // The library reads the process's own variables. Given this one it loads nothing else, while
    // OpenSSL still trusts its folder, so the file often holds only a company's root.
    let is_set = |name: &str| std::env::var_os(name).is_some();
    if is_set("SSL_CERT_FILE") && !is_set("SSL_CERT_DIR") {
        let [file, folder] = ["/etc/ssl/cert.pem", "/etc/ssl/certs"].map(Path::new);
        roots.extend(rustls_native_certs::load_certs_from_paths(Some(file), Some(folder)).certs);
    }
    roots.into_iter().collect()
}

fn to_pem(certificates: IndexSet<CertificateDer<'static>>) -> String {
    let mut pem = String::new();
    for certificate in certificates {
        pem.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem.push_str("-----END CERTIFICATE-----\n");
    }
    pem
}

fn read_certificates(files: &IndexSet<String>) -> IndexSet<CertificateDer<'static>> {
    let read = |file: &String| {
        let bytes = std::fs::read(file)
            .inspect_err(|error| tracing::debug!("can't read the roots in {file}: {error}"))
            .unwrap_or_default();
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        CertificateDer::pem_slice_iter(text).map_while(Result::ok).collect::<Vec<_>>()
    };
    files.iter().flat_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certificates_are_passed_on() {
        let made = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
        let saved = format!("\u{feff}{}{}", made.cert.pem(), made.signing_key.serialize_pem());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, saved.replace('\n', "\r\n")).unwrap();
        let path = file.path().to_str().unwrap();
        let env = EXTRA_ROOT_VARIABLES.map(|name| (name, path)).into_iter().collect();
        assert_eq!(Trust::new(&env).extra_pem(), made.cert.pem());
    }
}
