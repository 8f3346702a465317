//! Making every client trust the gateway's certificates, beside the roots that it already has.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::protocol::{Reply, Routes};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Cannot;
use super::boot::{Variables, text};
use super::system_files::{SystemFiles, read};

/// Where Debian, Fedora, openSUSE, and Alpine or macOS keep their roots.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Each of these replaces a client's roots, so its file must hold them all.
const BUNDLE_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "NIX_SSL_CERT_FILE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];
/// Each of these adds to a client's roots. A short file keeps Node quick to start.
const EXTRA_VARIABLES: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "DENO_CERT"];

/// What was installed, so that it can be taken out again.
pub struct Trust {
    folder: PathBuf,
    bundles: BTreeSet<PathBuf>,
    added: String,
}

impl Trust {
    pub fn install(
        state: &Path,
        system_files: &SystemFiles,
        routes: &Routes,
        env: &mut Variables,
        host_roots: impl FnOnce() -> io::Result<String>,
    ) -> Reply<Self> {
        let mut bundles = real_paths(SYSTEM_BUNDLES);
        let named = |names: &[&str]| real_paths(names.iter().filter_map(|name| env.get(*name)));
        let mut all = concatenated(bundles.union(&named(&BUNDLE_VARIABLES)));
        let mut extra = concatenated(&named(&EXTRA_VARIABLES));
        let mut added = format!("\n{}\n", routes.trust_pem);
        extra.push_str(&added);
        if certificates(&all).next().is_none() {
            added.push_str(&host_roots().cannot("get the host's root certificates")?);
            bundles.insert(SYSTEM_BUNDLES[0].into());
        }
        all.push_str(&added);

        let folder = state.join("trust");
        let [all_file, extra_file, java_file] =
            ["bundle.pem", "extra.pem", "bundle.jks"].map(|name| folder.join(name));
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&all_file, &all))
            .and_then(|()| fs::write(&extra_file, &extra))
            .and_then(|()| fs::write(&java_file, java_key_store(&all)))
            .cannot("write the trusted certificates")?;
        for bundle in &bundles {
            // For programs started with a bare environment. The rest do without, so a read-only
            // bundle is no reason to fail.
            let _ = system_files.replace(bundle, &(read(bundle) + &added));
        }
        env.extend(BUNDLE_VARIABLES.map(|name| (name.into(), text(&all_file))));
        env.extend(EXTRA_VARIABLES.map(|name| (name.into(), text(&extra_file))));
        add_java_option(env, &format!("\"-Djavax.net.ssl.trustStore={}\"", java_file.display()));
        Ok(Self { folder, bundles, added })
    }

    /// Leaves the image's bundles as they were, or as a build step has since made them.
    pub fn remove(&self) -> io::Result<()> {
        for bundle in &self.bundles {
            match read(bundle).split_once(&self.added) {
                Some(("", "")) => fs::remove_file(bundle)?,
                Some((before, after)) => fs::write(bundle, [before, after].concat())?,
                None => {}
            }
        }
        crate::folder::remove(&self.folder)
    }
}

/// The JVM reads neither the proxy variables nor a PEM bundle, only its own options.
pub fn add_java_option(env: &mut Variables, option: &str) {
    let options = env.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    *options = format!("{options} {option}").trim_start().into();
}

fn real_paths(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> BTreeSet<PathBuf> {
    paths.into_iter().filter_map(|path| fs::canonicalize(path).ok()).collect()
}

fn concatenated<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> String {
    files.into_iter().map(|file| read(file) + "\n").collect()
}

fn certificates(pem: &str) -> impl Iterator<Item = Vec<u8>> {
    pem.split("-----BEGIN CERTIFICATE-----").skip(1).filter_map(|block| {
        let (encoded, _) = block.split_once('-')?;
        BASE64_STANDARD.decode(encoded.split_ascii_whitespace().collect::<String>()).ok()
    })
}

/// A JKS file of trusted certificates. The JVM checks the closing digest only when it is given a
/// password, and it is given none.
fn java_key_store(pem: &str) -> Vec<u8> {
    const MAGIC: u32 = 0xFEED_FEED;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let short_text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();

    let certificates: Vec<_> = certificates(pem).collect();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (alias, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(short_text(&alias.to_string()));
        store.extend(0u64.to_be_bytes()); // The date of the entry.
        store.extend(short_text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate);
    }
    store.extend([0; 20]);
    store
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn finds_each_certificate_among_comments(
            bodies in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..200), 0..4),
            newline in "\r?\n",
        ) {
            let pem: String = bodies.iter().map(|body| {
                let lines = body.chunks(48).map(|line| BASE64_STANDARD.encode(line) + &newline);
                let lines: String = lines.collect();
                format!("# A-1\n-----BEGIN CERTIFICATE-----{newline}{lines}-----END CERTIFICATE-----")
            }).collect();
            prop_assert_eq!(certificates(&pem).collect::<Vec<_>>(), bodies);
        }
    }
}
