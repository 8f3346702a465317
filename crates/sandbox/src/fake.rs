//! The fake sandbox: a temporary folder and a guest that isolates nothing.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use ts_rs::TS;

use super::local::{check_host, start_guest, temporary_folder};
use super::options::{self, Id};
use super::{
    Capabilities, Capacity, Context, Egress, Place, Prepared, Provider, Read, Sandbox, StartOptions,
};
use base::errors::{InfraError, Problem};
use gateway::Gateway;

/// The options of `fakeSandbox()`.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[ts(export_to = "sandbox.ts", optional_fields)]
pub struct FakeSandboxOptions {
    /// The sandbox's name in plans and records.
    #[ts(optional, type = "string")]
    pub id: Option<Id>,
    /// The folder in which each attempt's temporary one is made.
    #[ts(optional, type = "string | URL")]
    pub dir: Option<PathBuf>,
    /// The most attempts that use this sandbox at once.
    pub max_concurrent: Option<NonZeroUsize>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Fake {
    id: String,
    dir: Option<PathBuf>,
    max_concurrent: Option<usize>,
}

pub fn read(written: Map<String, Value>, base_dir: &Path) -> Read {
    let FakeSandboxOptions { id, dir, max_concurrent } = options::read(written)?;
    Ok(Arc::new(Fake {
        id: id.map_or("fake".into(), |id| id.0),
        dir: dir.map(|dir| base_dir.join(dir)),
        max_concurrent: max_concurrent.map(NonZeroUsize::get),
    }))
}

#[async_trait]
impl Provider for Fake {
    fn id(&self) -> &str {
        &self.id
    }

    fn options(&self) -> Value {
        options::tagged("fake", self)
    }

    fn capabilities(&self) -> Capabilities {
        let why = "the fake sandbox enforces no egress policy (its commands run on the host)";
        Capabilities {
            engine: "fake",
            max_concurrent: self.max_concurrent,
            egress: Egress::Unobserved { why: why.into() },
            simulated: true,
            ..Capabilities::default()
        }
    }

    async fn check(&self, cx: &Context) -> Result<Capacity, Problem> {
        check_host(&cx.settings).await
    }

    async fn launch(
        &self,
        _: &Prepared,
        _: StartOptions,
        gateway: Arc<Gateway>,
        cx: &Context,
    ) -> Result<Sandbox, InfraError> {
        let (guest, env) = (cx.settings.host_guest().await?, &cx.settings.env);
        let folder = temporary_folder(env, self.dir.as_deref())?;
        let place = Place::Fake { folder: folder.clone() };
        Sandbox::connect(start_guest(&guest, env, place, folder)?, gateway).await
    }
}
