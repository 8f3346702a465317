//! The images that reeval keeps in an engine: each built once, and dropped when it is outdated.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use bollard::models::{ImageInspect, ImageSummary};
use bollard::query_parameters::{InspectImageOptions, ListImagesOptions, RemoveImageOptions};
use parking_lot::Mutex;

use super::engine::{Engine, failed, message, status};
use super::layer::{CONTEXT_LABEL, Identity, KEY_LABEL, REPOSITORY};
use base::errors::InfraError;
use sandbox::locks::{FileLock, KEPT_FOR, Locks};

pub struct Store {
    engine: Arc<Engine>,
    locks: PathBuf,
    run: Mutex<ThisRun>,
}

#[derive(Default)]
struct ThisRun {
    /// By key.
    held: HashMap<String, FileLock>,
    built: Vec<Identity>,
    /// The keys and ids of images whose tags a forced build took.
    replaced: Vec<(String, String)>,
}

impl Store {
    pub fn new(engine: Arc<Engine>, locks: PathBuf) -> Self {
        Self { engine, locks, run: Mutex::default() }
    }

    pub async fn inspect(&self, name: &str) -> Result<Option<ImageInspect>, InfraError> {
        match self.engine.api.inspect_image(name, None::<InspectImageOptions>).await {
            Err(error) if status(&error) == Some(404) => Ok(None),
            found => found.map(Some).map_err(failed(&format!("looking for the image {name}"))),
        }
    }

    /// Keeps other runs from dropping the image until this one ends.
    pub async fn hold(&self, image: &Identity) -> Result<(), InfraError> {
        let lock = Locks::new(&self.locks, &image.key).hold().await?;
        self.run.lock().held.insert(image.key.clone(), lock);
        Ok(())
    }

    /// Awaits `build` unless the image is there, or another run makes it meanwhile.
    pub async fn ensure(
        &self,
        image: &Identity,
        force: bool,
        build: impl Future<Output = Result<(), InfraError>>,
    ) -> Result<ImageInspect, InfraError> {
        self.hold(image).await?;
        let _making = Locks::new(&self.locks, &image.key).make().await?;
        let reference = image.reference();
        let old = self.inspect(&reference).await?;
        let force = force && !self.run.lock().built.contains(image);
        if let Some(old) = old.as_ref().filter(|_| !force) {
            return Ok(old.clone());
        }
        build.await?;
        let built = self.inspect(&reference).await?;
        let mut run = self.run.lock();
        run.built.push(image.clone());
        run.replaced.extend(old.and_then(|old| Some((image.key.clone(), old.id?))));
        built.ok_or_else(|| {
            InfraError::transient(format!("{reference} was removed as it was built"))
        })
    }

    /// Whether the same image was built before, from other contents.
    pub async fn has_older(&self, image: &Identity) -> bool {
        !self.list([("label", format!("{CONTEXT_LABEL}={}", image.context))]).await.is_empty()
    }

    async fn list<const N: usize>(&self, filters: [(&str, String); N]) -> Vec<ImageSummary> {
        let filters = Some(filters.map(|(name, value)| (name.to_owned(), vec![value])).into());
        let options = ListImagesOptions { filters, ..Default::default() };
        self.engine.api.list_images(Some(options)).await.unwrap_or_else(|error| {
            tracing::debug!("cannot list images: {}", message(&error));
            Vec::new()
        })
    }

    /// Ends the run. If it built anything, drops what that replaced and what has long been unused.
    pub async fn tidy(&self) {
        let ThisRun { held, built, replaced } = std::mem::take(&mut *self.run.lock());
        let used: HashSet<String> = held.into_keys().collect();
        if built.is_empty() {
            return;
        }
        for (key, id) in replaced.iter().rev() {
            if let Some(_lock) = Locks::new(&self.locks, key).if_unused() {
                self.remove(id).await;
            }
        }
        self.drop_outdated(&built, &used).await;
    }

    /// Drops the images that have lost their tag or have long been unused, and counts them.
    pub async fn clean(&self) -> usize {
        let mut dropped = self.drop_outdated(&[], &HashSet::new()).await;
        for image in self.list([("label", KEY_LABEL.into()), ("dangling", "true".into())]).await {
            if let Some(_lock) = self.if_unused(&image) {
                dropped += usize::from(self.remove(&image.id).await);
            }
        }
        dropped
    }

    async fn drop_outdated(&self, built: &[Identity], used: &HashSet<String>) -> usize {
        let mut dropped = 0;
        for image in self.list([("label", KEY_LABEL.into())]).await {
            let Some(key) = image.labels.get(KEY_LABEL).filter(|key| !used.contains(*key)) else {
                continue;
            };
            let Some(lock) = self.if_unused(&image) else { continue };
            let context = image.labels.get(CONTEXT_LABEL);
            if lock.idle() > KEPT_FOR || built.iter().any(|new| Some(&new.context) == context) {
                // By our own tag only: a user's image that is built on ours has the same labels.
                let is_ours =
                    |tag: &&String| tag.contains(REPOSITORY) && tag.ends_with(key.as_str());
                for tag in image.repo_tags.iter().filter(is_ours) {
                    dropped += usize::from(self.remove(tag).await);
                }
            }
        }
        dropped
    }

    fn if_unused(&self, image: &ImageSummary) -> Option<FileLock> {
        // Any image can carry the label, and its value goes into a path.
        let is_key = |key: &&String| key.bytes().all(|byte| byte.is_ascii_hexdigit());
        Locks::new(&self.locks, image.labels.get(KEY_LABEL).filter(is_key)?).if_unused()
    }

    /// The engine refuses if a container still uses the image.
    pub async fn remove(&self, image: &str) -> bool {
        let removed = self.engine.api.remove_image(image, None::<RemoveImageOptions>, None).await;
        match &removed {
            Ok(_) => tracing::debug!("dropped the image {image}"),
            Err(error) => tracing::debug!("kept the image {image}: {}", message(error)),
        }
        removed.is_ok()
    }
}
