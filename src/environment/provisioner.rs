//! Gathers what an environment needs. Each source is fetched once a run, so every attempt gets the
//! same files even if a branch moves meanwhile.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use super::contents::{Contents, Workspace};
use super::fetch::{Fetcher, unblocked};
use super::fetched::Fetched;
use super::plugins::{Listing, Plugin, Plugins};
use super::skills::{Skill, Skills};
use super::sources::{Remote, Source};
use super::tree::Tree;
use crate::errors::InfraError;
use crate::host_env::HostEnv;

const FETCHES_AT_ONCE: usize = 4;

pub struct Provisioner {
    fetcher: Fetcher,
    turns: Semaphore,
    remotes: Once<Remote, Tree>,
    workspaces: Once<Workspace, Tree>,
    /// By the address of the contents.
    environments: Once<usize, Fetched>,
}

impl Provisioner {
    pub fn new(root: PathBuf, env: HostEnv) -> Self {
        Self {
            fetcher: Fetcher { root, env },
            turns: Semaphore::new(FETCHES_AT_ONCE),
            remotes: Once::new(),
            workspaces: Once::new(),
            environments: Once::new(),
        }
    }

    /// `contents` must live as long as the provisioner, as a plan's do.
    pub async fn fetch(&self, contents: &Contents) -> Result<Arc<Fetched>, InfraError> {
        let merged = &contents.0;
        let gather = async {
            let (workspace, skills, plugins) = tokio::try_join!(
                try_join_all(merged.workspace.iter().map(|workspace| self.workspace(workspace))),
                try_join_all(merged.skills.iter().map(|entry| self.skills(entry))),
                try_join_all(merged.plugins.iter().map(|entry| self.plugin(entry))),
            )?;
            let merged = merged.clone();
            unblocked(move || Fetched::new(&merged, workspace.first(), skills.concat(), plugins))
                .await
        };
        let fetched = self.environments.get(Arc::as_ptr(merged).addr(), gather).await;
        fetched.map_err(InfraError::permanent)
    }

    async fn remote(&self, remote: &Remote) -> Result<Arc<Tree>, String> {
        let fetch = async {
            let _turn = self.turns.acquire().await;
            self.fetcher.fetch(remote).await.map_err(|why| format!("can't fetch {remote}: {why}"))
        };
        self.remotes.get(remote.clone(), fetch).await
    }

    async fn workspace(&self, workspace: &Workspace) -> Result<Arc<Tree>, String> {
        let Workspace { source, init } = workspace;
        let make = async {
            let mut files = directory(&*self.remote(&source.remote).await?, source)?;
            if *init {
                let repository = self.fetcher.first_commit(&files).await?.0.into_iter();
                files.0.extend(repository.map(|(path, node)| (format!(".git/{path}"), node)));
            }
            Ok(files)
        };
        self.workspaces
            .get(workspace.clone(), make)
            .await
            .map_err(|why| format!("workspace: {why}"))
    }

    async fn skills(&self, entry: &Skills) -> Result<Vec<Skill>, String> {
        match entry {
            Skills::Read(skills) => Ok(skills.clone()),
            Skills::Remote(skills) => (self.remote(&skills.source.remote).await)
                .and_then(|fetched| skills.find(&fetched))
                .map_err(|why| format!("skills: {why}")),
        }
    }

    async fn plugin(&self, entry: &Plugins) -> Result<Plugin, String> {
        let plugin = match entry {
            Plugins::Read(plugin) => return Ok(plugin.clone()),
            Plugins::Remote(plugin) => plugin,
        };
        let load = async {
            let mut files = self.standing_alone(&plugin.source).await?;
            if let Some(name) = &plugin.listed_as {
                let listing = Listing::find(name, &plugin.source, &files)?;
                files = self.standing_alone(&listing.source).await?;
                files = listing.complete(files);
            }
            plugin.choice.load(files)
        };
        load.await.map_err(|why| format!("plugins: {why}"))
    }

    async fn standing_alone(&self, source: &Source) -> Result<Tree, String> {
        directory(&self.remote(&source.remote).await?.with_links_followed(), source)
    }
}

fn directory(fetched: &Tree, source: &Source) -> Result<Tree, String> {
    let path = source.path.as_deref().unwrap_or_default();
    let files = fetched.subtree(path);
    if files.0.is_empty() && !path.is_empty() {
        return Err(format!("{} has no directory \"{path}\". Correct `path`.", source.remote));
    }
    Ok(files)
}

type Made<T> = Result<Arc<T>, String>;

/// Makes the value of each key once, however many ask at the same time.
struct Once<K, T>(Mutex<HashMap<K, Arc<OnceCell<Made<T>>>>>);

impl<K: Eq + Hash, T> Once<K, T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    async fn get(&self, key: K, make: impl Future<Output = Result<T, String>>) -> Made<T> {
        let cell = self.0.lock().entry(key).or_default().clone();
        cell.get_or_init(|| async { make.await.map(Arc::new) }).await.clone()
    }
}
