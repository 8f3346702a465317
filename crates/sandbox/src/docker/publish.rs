//! Copies a built image to a registry, for a cluster to pull.

use bollard::models::ContainerCreateBody;
use bollard::query_parameters::TagImageOptions;

use super::container::Container;
use super::engine::failed;
use super::{DockerDriver, registry};
use crate::Log;
use crate::published::RECIPE_VARIABLE;
use crate::reference::Reference;
use crate::retry::retried;
use base::digest;
use base::errors::InfraError;

impl DockerDriver {
    pub async fn is_published(&self, name: &str, log: &Log) -> bool {
        let digest =
            async |name| registry::digest_of(&self.engine, name, &self.settings.env, log).await;
        let on_this_base = self.with_base(name);
        let (image, on_this_base) = tokio::join!(digest(name), digest(&on_this_base));
        image.is_some() && image == on_this_base
    }

    /// Pushes the image `id` as `name`, and leaves no new name in the engine.
    pub async fn publish(&self, id: &str, name: &str, log: &Log) -> Result<(), InfraError> {
        log(&format!("pushing {name}"));
        let names = [name.to_owned(), self.with_base(name)];
        let pushed = retried(log, || self.push_as(id, &names, log)).await;
        for name in &names {
            self.store.remove(name).await;
        }
        pushed
    }

    /// A runner does not know the base, so a second tag says which one an image was built on.
    fn with_base(&self, name: &str) -> String {
        format!("{name}-on-{}", &digest::sha256(self.default_base())[..8])
    }

    async fn push_as(&self, id: &str, names: &[String; 2], log: &Log) -> Result<(), InfraError> {
        let [first, second] =
            [0, 1].map(|at| Reference::parse(&names[at]).map_err(InfraError::permanent));
        let (first, second) = (first?, second?);
        let env = Some(vec![format!("{RECIPE_VARIABLE}={}", first.version)]);
        let config = ContainerCreateBody { image: Some(id.into()), env, ..Default::default() };
        let container = Container::create(&self.engine, &self.settings.run_id, config).await;
        let container = container.map_err(failed("creating a container"))?;
        container.commit(first.repository, first.version).await?;
        let (repo, tag) = (Some(second.repository.into()), Some(second.version.into()));
        let tagged =
            self.engine.api.tag_image(&names[0], Some(TagImageOptions { repo, tag })).await;
        tagged.map_err(failed("tagging the image"))?;
        for name in names {
            registry::push(&self.engine, name, &self.settings.env, log).await?;
        }
        Ok(())
    }
}
