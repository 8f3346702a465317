//! An attempt's own certificate authority. Its key never leaves this process's memory.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::trust::provider;

const CACHED_LEAVES: usize = 256;

type Error = Box<dyn std::error::Error + Send + Sync>;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    leaves: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = params("reeval egress gateway");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = KeyPair::generate()
            .and_then(|key| CertifiedIssuer::self_signed(params, key))
            .expect("fixed parameters make a valid certificate");
        Self { issuer, leaves: Mutex::default() }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// What it takes to answer TLS for one name or address.
    pub fn server_for(&self, name: &str) -> Result<Arc<ServerConfig>, Error> {
        let mut leaves = self.leaves.lock();
        if let Some(server) = leaves.get(name) {
            return Ok(server.clone());
        }
        if leaves.len() >= CACHED_LEAVES {
            leaves.clear();
        }
        let server = Arc::new(self.issue(name)?);
        leaves.insert(name.to_owned(), server.clone());
        Ok(server)
    }

    fn issue(&self, name: &str) -> Result<ServerConfig, Error> {
        // A common name ends at 64 characters; clients read the alternative name.
        let mut params = params(&name[..name.len().min(64)]);
        params.subject_alt_names = CertificateParams::new([name.to_owned()])?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(server)
    }
}

/// Valid from two days ago, as a virtual machine's clock may lag, for a month.
fn params(common_name: &str) -> CertificateParams {
    let today = TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
    let day = |offset: i32| {
        let date = today.saturating_add(jiff::Span::new().days(offset));
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (day(-2), day(30));
    params
}
