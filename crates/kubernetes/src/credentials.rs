//! What proves the user to the cluster: headers and a TLS certificate, from files or a plugin.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use super::kubeconfig::{Cluster, Config, Plugin, User};
use super::tls;
use base::host_env::HostEnv;

/// A pod's token and certificates are replaced while it runs.
const READ_AGAIN_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// So that none expires on its way to the cluster.
const RENEW_EARLY_BY: SignedDuration = SignedDuration::from_secs(10);
const PLUGIN_EXTENSION: &str = "client.authentication.k8s.io/exec";

pub struct Credentials {
    pub headers: HeaderMap,
    /// `None` for a server on plain HTTP.
    pub tls: Option<Arc<rustls::ClientConfig>>,
    pub renew_at: Timestamp,
}

/// What a plugin prints, under `status`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Credentials {
    /// Blocks.
    pub fn load(Config { cluster, user, .. }: &Config, env: &HostEnv) -> io::Result<Self> {
        let roots = pem(&cluster.certificate_authority_data, &cluster.certificate_authority)?;
        let (issued, renew_at) = match &user.exec {
            Some(plugin) => {
                let issued = run(plugin, cluster, roots.as_deref(), env)?;
                let expiry = issued.expiration_timestamp;
                let early = expiry.and_then(|at| at.checked_sub(RENEW_EARLY_BY).ok());
                (issued, early.unwrap_or(Timestamp::MAX))
            }
            None => (Issued::default(), Timestamp::now() + READ_AGAIN_AFTER),
        };
        let identity = match issued.client_certificate_data.zip(issued.client_key_data) {
            Some((certificate, key)) => Some((certificate.into(), key.into())),
            None => pem(&user.client_certificate_data, &user.client_certificate)?
                .zip(pem(&user.client_key_data, &user.client_key)?),
        };
        let is_plain = cluster.server.starts_with("http://");
        let tls =
            (!is_plain).then(|| tls::config(roots, cluster.insecure_skip_tls_verify, identity));
        Ok(Self { headers: headers(user, issued.token)?, tls: tls.transpose()?, renew_at })
    }
}

fn headers(user: &User, issued: Option<String>) -> io::Result<HeaderMap> {
    let in_file = user.token_file.as_ref().map(read).transpose()?;
    let in_file = in_file.map(|token| String::from_utf8_lossy(&token).into_owned());
    let token = in_file.or(user.token.clone()).filter(|token| !token.is_empty()).or(issued);
    let login = user.username.as_ref().zip(user.password.as_ref()).map(|(name, password)| {
        format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")))
    });
    let authorization = token.map(|token| format!("Bearer {}", token.trim())).or(login);

    let mut headers = HeaderMap::new();
    let mut add = |name: &str, values: &[String]| {
        let name = HeaderName::try_from(name).map_err(io::Error::other)?;
        for value in values.iter().filter(|value| !value.is_empty()) {
            headers.append(&name, HeaderValue::try_from(value).map_err(io::Error::other)?);
        }
        io::Result::Ok(())
    };
    add(AUTHORIZATION.as_str(), authorization.as_slice())?;
    add("impersonate-user", user.r#as.as_slice())?;
    add("impersonate-uid", user.as_uid.as_slice())?;
    add("impersonate-group", user.as_groups.as_deref().unwrap_or_default())?;
    for (key, values) in user.as_user_extra.iter().flatten() {
        add(&format!("impersonate-extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC)), values)?;
    }
    Ok(headers)
}

/// A kubeconfig gives each as base64, or as a file.
fn pem(data: &Option<String>, file: &Option<PathBuf>) -> io::Result<Option<Vec<u8>>> {
    let Some(data) = data.as_ref().filter(|data| !data.is_empty()) else {
        return file.as_ref().map(read).transpose();
    };
    let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
    decoded.map(Some).map_err(|_| io::Error::other("a certificate or key is not in base64"))
}

fn read(file: &PathBuf) -> io::Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| io::Error::other(format!("{}: {error}", file.display())))
}

/// Its stderr is the user's, since it may ask them to log in. No error quotes its output.
fn run(
    plugin: &Plugin,
    cluster: &Cluster,
    roots: Option<&[u8]>,
    env: &HostEnv,
) -> io::Result<Issued> {
    #[derive(Deserialize)]
    struct Printed {
        status: Issued,
    }
    let failed = |what: String| {
        io::Error::other(format!("its credential plugin {} {what}", plugin.command.display()))
    };
    let interactive =
        plugin.interactive_mode.as_deref() != Some("Never") && io::stdin().is_terminal();
    let mut spec = json!({ "interactive": interactive });
    if plugin.provide_cluster_info {
        let own = cluster.extensions.iter().flatten().find(|it| it["name"] == PLUGIN_EXTENSION);
        spec["cluster"] = json!({
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": roots.map(|roots| BASE64_STANDARD.encode(roots)),
            "proxy-url": cluster.proxy_url,
            "config": own.map(|it| &it["extension"]),
        });
    }
    let request =
        json!({ "apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec });
    let output = Command::new(&plugin.command)
        .args(plugin.args.iter().flatten())
        .env_clear()
        .envs(env.iter())
        .envs(plugin.env.iter().flatten().map(|it| (&it.name, &it.value)))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| failed(format!("cannot be run: {error}")))?;
    if !output.status.success() {
        return Err(failed(format!("ended with {}", output.status)));
    }
    // As kubectl does, it takes YAML as well as JSON.
    let printed = serde_norway::from_slice::<Printed>(&output.stdout);
    printed.map(|it| it.status).map_err(|_| failed("printed no ExecCredential".into()))
}
