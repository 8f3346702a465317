//! Pulls and pushes images, with the logins that the user's Docker has.

use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::query_parameters::{CreateImageOptions, PushImageOptions};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::TryStreamExt;

use super::discovery;
use super::engine::{Engine, message, status};
use base::errors::InfraError;
use base::host_env::HostEnv;
use sandbox::Log;
use sandbox::reference::Reference;

/// Engines pass most of a registry's refusals on as their own failure, with only the words to tell.
const REFUSALS: [&str; 7] = [
    "denied",
    "unauthorized",
    "authentication required",
    "no basic auth",
    "not found",
    "manifest unknown",
    "no matching manifest",
];

pub async fn pull(engine: &Engine, name: &str, env: &HostEnv, log: &Log) -> Result<(), InfraError> {
    let reference = Reference::parse(name)?;
    log(&format!("pulling {name}"));
    let options = CreateImageOptions {
        from_image: Some(reference.repository.into()),
        tag: Some(reference.version.into()),
        ..Default::default()
    };
    let (api, login) = (engine.slow_api(), login(reference.login_server(), env, log).await);
    let pulled = api.create_image(Some(options), None, login).try_for_each(|progress| {
        let is_step = progress.progress_detail.is_none_or(|detail| detail.current.is_none());
        if let Some(status) = progress.status.filter(|_| is_step) {
            log(format!("{} {status}", progress.id.unwrap_or_default()).trim());
        }
        std::future::ready(Ok(()))
    });
    pulled.await.map_err(|error| {
        let doing = format!("the engine has no image {name}, and pulling it failed");
        failure(&doing, &error, "Check its name, and `docker login` if it is private.")
    })
}

/// Sends the engine's image `name` to the registry that the name begins with.
pub async fn push(engine: &Engine, name: &str, env: &HostEnv, log: &Log) -> Result<(), InfraError> {
    let reference = Reference::parse(name)?;
    let server = reference.login_server();
    let options = PushImageOptions { tag: Some(reference.version.into()), ..Default::default() };
    let (api, login) = (engine.slow_api(), login(server, env, log).await);
    let advice = match login {
        Some(_) => "Check that the repository exists, and that your login may write to it.".into(),
        None => format!("Check the repository's name, and run `docker login {server}`."),
    };
    let pushed = api.push_image(reference.repository, Some(options), login);
    let pushed = pushed.try_for_each(|_| std::future::ready(Ok(()))).await;
    pushed.map_err(|error| failure(&format!("pushing {name}"), &error, &advice))
}

/// The digest that the registry has under `name`. `None` if it has none, or will not say.
pub async fn digest_of(engine: &Engine, name: &str, env: &HostEnv, log: &Log) -> Option<String> {
    let login = login(Reference::parse(name).ok()?.login_server(), env, log).await;
    let found = engine.api.inspect_registry_image(name, login).await;
    let found = found.inspect_err(|error| tracing::debug!("no {name}: {}", message(error)));
    found.ok()?.descriptor.digest
}

/// `advice` is for a refusal. Anything else may pass.
fn failure(doing: &str, error: &Error, advice: &str) -> InfraError {
    let words = message(error);
    let refused = REFUSALS.iter().any(|refusal| words.to_lowercase().contains(refusal));
    if refused || matches!(status(error), Some(400..500)) {
        InfraError::permanent(format!("{doing}: {words}. {advice}"))
    } else {
        InfraError::transient(format!("{doing}: {words}"))
    }
}

/// With none, or one that cannot be read, a public image can still be pulled.
pub async fn login(server: &str, env: &HostEnv, log: &Log) -> Option<DockerCredentials> {
    let config = tokio::fs::read(discovery::config_dir(env)?.join("config.json")).await.ok()?;
    let asked = server.to_owned();
    let found = tokio::task::spawn_blocking(move || {
        let config = config.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&config);
        docker_credential::get_credential_from_reader(config, &asked)
    });
    let login = DockerCredentials { serveraddress: Some(server.into()), ..Default::default() };
    match found.await.ok()? {
        Ok(DockerCredential::IdentityToken(token)) => {
            Some(DockerCredentials { identitytoken: Some(token), ..login })
        }
        Ok(DockerCredential::UsernamePassword(username, password)) => {
            Some(DockerCredentials { username: Some(username), password: Some(password), ..login })
        }
        Err(CredentialRetrievalError::NoCredentialConfigured) => None,
        // The error holds the helper's output, which may be a password.
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
            log(&format!("{helper} has no login for {server}"));
            None
        }
        Err(error) => {
            log(&format!("cannot read the login for {server}: {error}"));
            None
        }
    }
}
