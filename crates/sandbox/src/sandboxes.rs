//! A run's sandboxes: checks that they can be had, prepares each recipe once, and starts them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use futures_util::TryFutureExt;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::task::TaskTracker;

use super::docker::DockerDriver;
use super::install::{self, Installed};
use super::kubernetes::{self, Cluster};
use super::{
    ClusterInfo, DockerSpec, EngineKind, ImageState, ImageStatus, KubernetesSpec, Launched, Log,
    Platform, Recipe, Sandbox, SandboxSpec, fake, local,
};
use base::errors::{InfraError, Problem};
use base::host_env::HostEnv;
use base::inputs::ImageInfo;
use gateway::{Gateway, Network};

const PREPARED_AT_ONCE: usize = 3;
/// On a cluster, where it costs this machine nothing.
const TRIED_AT_ONCE: usize = 32;

pub struct Settings {
    /// Holds the guests.
    pub bin_dir: PathBuf,
    /// The project's root.
    pub root: PathBuf,
    pub env: HostEnv,
    pub run_id: String,
    pub network: Arc<Network>,
}

impl Settings {
    /// Absolute, because npm and the guest run in other folders.
    pub(super) fn cache_dir(&self) -> PathBuf {
        let dir = self.env.cache_dir();
        std::path::absolute(&dir).unwrap_or(dir)
    }

    pub(super) async fn guest(&self, os: &str, arch: &str) -> Result<PathBuf, InfraError> {
        let path = self.bin_dir.join(format!("guest-{os}-{arch}"));
        tokio::fs::canonicalize(&path).await.map_err(|error| {
            InfraError::permanent(format!(
                "this install of reeval has no guest for {os} {arch} ({}: {error}). \
                 Install reeval again; a build from source has only its own machine's guest.",
                path.display()
            ))
        })
    }

    async fn host_guest(&self) -> Result<PathBuf, InfraError> {
        if cfg!(windows) {
            return Err(InfraError::permanent("on Windows, the only sandbox is docker()"));
        }
        let Platform { os, arch, .. } = Platform::host();
        self.guest(os, arch).await
    }
}

/// The machine that sandboxes run on, which for an engine may be a VM or another host.
#[derive(Debug, Clone)]
pub struct Capacity {
    pub cpus: usize,
    /// `u64::MAX` where it is unknown.
    pub memory_bytes: u64,
    /// The engine's address, as `DOCKER_HOST` takes it.
    pub endpoint: Option<String>,
    /// `Docker 28.2.2`.
    pub version: Option<String>,
    /// Limits that the engine cannot enforce.
    pub warnings: Vec<String>,
}

impl Capacity {
    fn of_host() -> Self {
        #[cfg(target_os = "linux")]
        let memory_bytes = {
            let info = rustix::system::sysinfo();
            info.totalram * u64::from(info.mem_unit)
        };
        #[cfg(not(target_os = "linux"))]
        let memory_bytes = u64::MAX;
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cpus, memory_bytes, endpoint: None, version: None, warnings: Vec::new() }
    }

    /// Its size is not ours to read, and may change.
    fn of_cluster(ClusterInfo { server, version, namespace, uncut }: ClusterInfo) -> Self {
        let warnings = Vec::from_iter(uncut.map(|_| {
            format!(
                "pods in namespace {namespace} may not remove their network, so egress policies \
                 rest on a NetworkPolicy, which a network plugin's own rules can override"
            )
        }));
        let version = Some(format!("Kubernetes {version}"));
        Self { cpus: usize::MAX, memory_bytes: u64::MAX, endpoint: Some(server), version, warnings }
    }
}

#[derive(Debug, Clone, Default)]
pub struct StartOptions {
    /// Under `'allow-all'`; a local sandbox also under `'proxy'`.
    pub keep_network: bool,
    /// Files of the host that a local sandbox must not see.
    pub hidden: Vec<PathBuf>,
    /// The agent confines its own commands, with namespaces.
    pub nested_sandbox: bool,
    /// The most that the attempt's timeouts add up to, which sets a pod's deadline.
    pub longest: Duration,
}

/// A recipe that is ready to start, any number of times.
pub struct Prepared {
    recipe: Recipe,
    image: Mutex<Option<ImageInfo>>,
    /// For a sandbox that has no image.
    agent: Option<Installed>,
}

impl Prepared {
    pub fn image(&self) -> Option<ImageInfo> {
        self.image.lock().clone()
    }
}

type Preparing = Arc<OnceCell<Result<Arc<Prepared>, InfraError>>>;

type Connecting = Arc<OnceCell<Result<Arc<Cluster>, Problem>>>;

pub struct Sandboxes {
    pub(super) settings: Arc<Settings>,
    docker: Slot,
    podman: Slot,
    clusters: Mutex<Vec<(KubernetesSpec, Connecting)>>,
    waits: Arc<OnceLock<Log>>,
    /// By the recipe's key.
    prepared: Mutex<HashMap<String, Preparing>>,
    preparing: Semaphore,
    trying: Semaphore,
    cache_swept: Once,
    background: TaskTracker,
}

struct Slot {
    driver: OnceCell<Result<DockerDriver, Problem>>,
    swept: Once,
}

impl Sandboxes {
    pub fn new(settings: Settings) -> Arc<Self> {
        let slot = || Slot { driver: OnceCell::new(), swept: Once::new() };
        Arc::new(Self {
            settings: Arc::new(settings),
            docker: slot(),
            podman: slot(),
            clusters: Mutex::default(),
            waits: Arc::default(),
            prepared: Mutex::default(),
            preparing: Semaphore::new(PREPARED_AT_ONCE),
            trying: Semaphore::new(TRIED_AT_ONCE),
            cache_swept: Once::new(),
            background: TaskTracker::new(),
        })
    }

    /// `log` is told when a pod has to wait, and why.
    pub fn report_waits(&self, log: Log) {
        let _ = self.waits.set(log);
    }

    /// Also starts to remove what dead runs left behind.
    pub async fn check(&self, spec: &SandboxSpec) -> Result<Capacity, Problem> {
        self.cache_swept.call_once(|| {
            let cache = install::cache_dir(&self.settings);
            self.background.spawn_blocking(move || install::sweep(&cache));
        });
        if let SandboxSpec::Kubernetes(spec) = spec {
            return Ok(Capacity::of_cluster(self.cluster(spec).await?.info()));
        }
        let SandboxSpec::Docker(spec) = spec else {
            self.settings.host_guest().await.map_err(|error| Problem::new(error.message))?;
            return Ok(Capacity::of_host());
        };
        let driver = self.driver(spec.engine).await.map_err(|error| Problem::new(error.message))?;
        self.slot(spec.engine).swept.call_once(|| driver.remove_leftovers());
        Ok(driver.capacity())
    }

    /// With it, whether the network can be cut, as far as that can be told with no pod.
    pub async fn cluster_info(
        &self,
        spec: &KubernetesSpec,
    ) -> Result<(ClusterInfo, Result<(), InfraError>), Problem> {
        let cluster = self.cluster(spec).await?;
        Ok((cluster.info(), cluster.can_isolate().await))
    }

    /// `None` for a sandbox that has no image.
    pub async fn status(&self, recipe: &Recipe) -> Option<ImageStatus> {
        if let SandboxSpec::Kubernetes(spec) = &*recipe.sandbox {
            let detail = match kubernetes::image_name(spec, recipe, &self.settings).await {
                Ok((name, _)) => format!("{name}, which the cluster pulls"),
                Err(error) => error.message,
            };
            return Some(ImageStatus { name: recipe.name(), state: ImageState::Unchecked, detail });
        }
        let SandboxSpec::Docker(spec) = &*recipe.sandbox else { return None };
        let unchecked = |why: String| (ImageState::Unchecked, why);
        let (state, detail) = match self.driver(spec.engine).await {
            Ok(driver) => {
                let state = driver.image_state(spec, recipe).await;
                state.unwrap_or_else(|error| unchecked(error.message))
            }
            Err(_) => unchecked("no engine answered".into()),
        };
        Some(ImageStatus { name: recipe.name(), state, detail })
    }

    /// Builds the image or installs the agent, once a recipe. A failure has already been retried.
    pub async fn prepare(&self, recipe: &Recipe, log: Log) -> Result<Arc<Prepared>, InfraError> {
        let preparing = self.prepared.lock().entry(recipe.key()).or_default().clone();
        preparing.get_or_init(|| self.make(recipe, false, log)).await.clone()
    }

    /// As `prepare`, and builds again the layers that an earlier run built.
    pub async fn rebuild(&self, recipe: &Recipe, log: Log) -> Result<Arc<Prepared>, InfraError> {
        self.make(recipe, true, log).await
    }

    async fn make(
        &self,
        recipe: &Recipe,
        force: bool,
        log: Log,
    ) -> Result<Arc<Prepared>, InfraError> {
        let on_cluster = matches!(*recipe.sandbox, SandboxSpec::Kubernetes(_));
        let turns = if on_cluster { &self.trying } else { &self.preparing };
        let _turn = turns.acquire().await;
        let (mut image, mut agent) = (None, None);
        if let SandboxSpec::Kubernetes(spec) = &*recipe.sandbox {
            let cluster = self.cluster(spec).await.map_err(unusable)?;
            image = Some(Box::pin(cluster.find_image(recipe, &self.settings, &log)).await?);
        } else if let SandboxSpec::Docker(spec) = &*recipe.sandbox {
            let built =
                self.driver(spec.engine).await?.build_image(spec, recipe, force, &log).await;
            let doing = format!("building the image for {}", recipe.name());
            image = Some(built.map_err(|error| error.context(doing))?);
        } else if let (SandboxSpec::Local(_), Some(wanted)) = (&*recipe.sandbox, &recipe.agent) {
            let installed = install::ensure(wanted, Platform::host(), &self.settings, &log).await;
            agent = Some(installed.map_err(|error| InfraError::permanent(error.message))?);
        }
        Ok(Arc::new(Prepared { recipe: recipe.clone(), image: Mutex::new(image), agent }))
    }

    pub async fn start(
        &self,
        prepared: &Prepared,
        options: StartOptions,
        gateway: Arc<Gateway>,
    ) -> Result<Sandbox, InfraError> {
        let env = &self.settings.env;
        let launched = match &*prepared.recipe.sandbox {
            SandboxSpec::Docker(spec) => {
                let launched = self.launch_container(spec, prepared, &options).await?;
                return Sandbox::connect(launched, gateway).await;
            }
            SandboxSpec::Kubernetes(spec) => {
                let cluster = self.cluster(spec).await.map_err(unusable)?;
                let image = prepared.image().unwrap_or_default();
                let launching = cluster.launch(&image.id, &options, gateway.listed_addresses());
                return Sandbox::connect(Box::pin(launching).await?, gateway).await;
            }
            SandboxSpec::Local(spec) => local::launch(local::Options {
                guest: self.settings.host_guest().await?,
                settings: &self.settings,
                opened: &spec.opened,
                agent_dir: prepared.agent.as_ref().map(|agent| agent.dir.clone()),
                cut_network: !options.keep_network,
                hidden: options.hidden,
            })?,
            SandboxSpec::Fake(spec) => {
                fake::launch(&self.settings.host_guest().await?, env, spec.dir.as_deref())?
            }
        };
        let sandbox = Sandbox::connect(launched, gateway).await?;
        for step in &prepared.recipe.steps {
            if let Err(error) = step.run_in(&sandbox, &debug_log()).await {
                sandbox.destroy().await;
                return Err(error);
            }
        }
        Ok(sandbox)
    }

    async fn launch_container(
        &self,
        spec: &DockerSpec,
        prepared: &Prepared,
        options: &StartOptions,
    ) -> Result<Launched, InfraError> {
        let driver = self.driver(spec.engine).await?;
        let image = prepared.image().unwrap_or_default();
        if let Some(launched) = driver.launch(spec, &image.id, options).await? {
            return Ok(launched);
        }
        // Somebody has pruned the engine's images since the run began.
        let image = driver.build_image(spec, &prepared.recipe, false, &debug_log()).await?;
        *prepared.image.lock() = Some(image.clone());
        let gone = || InfraError::transient(format!("the image {} was removed", image.reference));
        driver.launch(spec, &image.id, options).await?.ok_or_else(gone)
    }

    /// Ends the run: waits until its containers are gone, then drops the images that it outdated.
    pub async fn drain(&self) {
        let cache = install::cache_dir(&self.settings);
        self.background.spawn_blocking(move || install::sweep_staging(&cache));
        let clusters = std::mem::take(&mut *self.clusters.lock());
        for cluster in clusters.iter().filter_map(|(_, cluster)| cluster.get()?.as_ref().ok()) {
            cluster.close().await;
        }
        self.background.close();
        self.background.wait().await;
        for slot in [&self.docker, &self.podman] {
            if let Some(Ok(driver)) = slot.driver.get() {
                driver.drop_outdated_images().await;
            }
        }
    }

    /// Drops reeval's images that have lost their tag or have long been unused, and counts them.
    pub async fn clean_images(&self) -> Result<usize, Problem> {
        let driver = self.driver(EngineKind::Docker).await;
        Ok(driver.map_err(|error| Problem::new(error.message))?.clean_images().await)
    }

    fn slot(&self, kind: EngineKind) -> &Slot {
        match kind {
            EngineKind::Docker => &self.docker,
            EngineKind::Podman => &self.podman,
        }
    }

    async fn cluster(&self, spec: &KubernetesSpec) -> Result<Arc<Cluster>, Problem> {
        let connecting = {
            let mut clusters = self.clusters.lock();
            let known = clusters.iter().position(|(known, _)| known == spec);
            let index = known.unwrap_or_else(|| {
                clusters.push((spec.clone(), Connecting::default()));
                clusters.len() - 1
            });
            clusters[index].1.clone()
        };
        let waits = self.waits.clone();
        let waits: Log = Arc::new(move |line| waits.get().into_iter().for_each(|log| log(line)));
        let connect = || {
            Box::pin(
                Cluster::connect(spec, &self.settings, waits, &self.background).map_ok(Arc::new),
            )
        };
        connecting.get_or_init(connect).await.clone()
    }

    pub(super) async fn driver(&self, kind: EngineKind) -> Result<&DockerDriver, InfraError> {
        let connect = || DockerDriver::connect(kind, self.settings.clone(), &self.background);
        let driver = self.slot(kind).driver.get_or_init(connect).await;
        driver.as_ref().map_err(|problem| InfraError::permanent(&problem.message))
    }
}

fn unusable(problem: Problem) -> InfraError {
    InfraError::permanent(problem.message)
}

fn debug_log() -> Log {
    Arc::new(|line| tracing::debug!("{line}"))
}
