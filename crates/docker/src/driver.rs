//! What the sandboxes of one engine share during a run.

use std::collections::HashMap;
use std::sync::{Arc, Once};

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::engine::Engine;
use super::store::Store;
use super::{EngineKind, leftovers};
use base::errors::{InfraError, Problem};
use sandbox::{Backend, Context, Settings, blocking, file_digest};

pub struct DockerDriver {
    pub engine: Arc<Engine>,
    pub settings: Arc<Settings>,
    pub store: Store,
    /// By architecture.
    guest_digests: Mutex<HashMap<&'static str, String>>,
    swept: Once,
}

impl DockerDriver {
    pub async fn of(kind: EngineKind, cx: &Context) -> Result<Arc<Self>, Problem> {
        let connect = async {
            let settings = cx.settings.clone();
            let engine = Arc::new(Engine::find(kind, &settings.env, &cx.background).await?);
            let store = Store::new(engine.clone(), settings.cache_dir().join("images"));
            let (guest_digests, swept) = (Mutex::default(), Once::new());
            Ok(Self { engine, settings, store, guest_digests, swept })
        };
        cx.backend(kind.name().into(), Box::pin(connect)).await
    }

    pub fn remove_leftovers(&self) {
        self.swept.call_once(|| {
            self.engine.background.spawn(leftovers::remove_all(self.engine.clone()));
        });
    }

    pub async fn guest_digest(&self, arch: &'static str) -> Result<String, InfraError> {
        let mut digests = self.guest_digests.lock().await;
        if !digests.contains_key(arch) {
            let path = self.settings.guest("linux", arch).await?;
            let digest = blocking(move || file_digest(&path)).await;
            digests.insert(arch, digest.map_err(|error| InfraError::permanent(error.to_string()))?);
        }
        Ok(digests[arch].clone())
    }
}

#[async_trait]
impl Backend for DockerDriver {
    async fn tidy(&self) {
        self.store.tidy().await;
    }
}
