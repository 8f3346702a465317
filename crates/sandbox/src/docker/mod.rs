//! The driver for Docker and Podman: the guest is a container's PID 1, on its attached stdio.

mod archive;
mod build;
mod build_context;
mod confinement;
mod container;
mod discovery;
mod engine;
mod image;
mod layer;
mod leftovers;
mod publish;
mod registry;
mod seccomp;
mod socket;
mod ssh;
mod store;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;

use self::confinement::Purpose;
use self::container::Container;
use self::engine::Engine;
use self::image::Builder;
use self::store::Store;
use super::{
    Capacity, DockerSpec, EngineKind, ImageState, Launched, Log, Recipe, Settings, StartOptions,
    blocking, file_digest,
};
use base::errors::{InfraError, Problem};
use base::inputs::ImageInfo;

pub struct DockerDriver {
    engine: Arc<Engine>,
    settings: Arc<Settings>,
    store: Store,
    /// By architecture.
    guest_digests: Mutex<HashMap<&'static str, String>>,
}

impl DockerDriver {
    pub async fn connect(
        kind: EngineKind,
        settings: Arc<Settings>,
        background: &TaskTracker,
    ) -> Result<Self, Problem> {
        let engine = Arc::new(Engine::find(kind, &settings.env, background).await?);
        let store = Store::new(engine.clone(), settings.cache_dir().join("images"));
        Ok(Self { engine, settings, store, guest_digests: Mutex::default() })
    }

    pub fn capacity(&self) -> Capacity {
        self.engine.capacity.clone()
    }

    pub fn remove_leftovers(&self) {
        self.engine.background.spawn(leftovers::remove_all(self.engine.clone()));
    }

    pub async fn image_state(
        &self,
        spec: &DockerSpec,
        recipe: &Recipe,
    ) -> Result<(ImageState, String), InfraError> {
        let log: Log = Arc::new(|_| {});
        Builder { driver: self, spec, recipe, force: false, log: &log }.state().await
    }

    pub async fn build_image(
        &self,
        spec: &DockerSpec,
        recipe: &Recipe,
        force: bool,
        log: &Log,
    ) -> Result<ImageInfo, InfraError> {
        Box::pin(Builder { driver: self, spec, recipe, force, log }.build()).await
    }

    /// `None` if the engine no longer has the image.
    pub async fn launch(
        &self,
        spec: &DockerSpec,
        image: &str,
        options: &StartOptions,
    ) -> Result<Option<Launched>, InfraError> {
        let StartOptions { keep_network, nested_sandbox, .. } = *options;
        let purpose = Purpose { keep_network, nested_sandbox, building: false };
        let config = confinement::config(&self.engine, spec, image, purpose);
        Box::pin(Container::run(&self.engine, &self.settings.run_id, config, spec, purpose)).await
    }

    /// Call it once the run's containers are gone.
    pub async fn drop_outdated_images(&self) {
        self.store.tidy().await;
    }

    pub async fn clean_images(&self) -> usize {
        self.store.clean().await
    }

    async fn guest_digest(&self, arch: &'static str) -> Result<String, InfraError> {
        let mut digests = self.guest_digests.lock().await;
        if !digests.contains_key(arch) {
            let path = self.settings.guest("linux", arch).await?;
            let digest = blocking(move || file_digest(&path)).await;
            digests.insert(arch, digest.map_err(|error| InfraError::permanent(error.to_string()))?);
        }
        Ok(digests[arch].clone())
    }
}
