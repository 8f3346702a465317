//! Copies a built image to a registry, for a cluster to pull.

use std::sync::Arc;

use bollard::models::ContainerCreateBody;
use bollard::query_parameters::TagImageOptions;

use super::container::Container;
use super::engine::failed;
use super::{DockerDriver, EngineKind, registry};
use base::digest;
use base::errors::InfraError;
use sandbox::published::RECIPE_VARIABLE;
use sandbox::reference::Reference;
use sandbox::{Context, Log, Recipe, published, retried};

/// A repository that images can be pushed to.
#[derive(Debug, Clone)]
pub struct Repository(String);

impl std::str::FromStr for Repository {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let example = "like registry.example.com/team/reeval";
        let reference = Reference::parse(name)
            .map_err(|_| format!("write a repository in lower case with no scheme, {example}"))?;
        if !name.contains('/') {
            return Err(format!("give a registry and a path in it, {example}"));
        }
        if reference.repository != name {
            return Err(format!("reeval tags the images itself. Write {}", reference.repository));
        }
        Ok(Self(name.into()))
    }
}

impl Repository {
    /// `<repository>:<tag>`.
    pub async fn name_of(&self, recipe: &Recipe, cx: &Context) -> Result<String, InfraError> {
        Ok(format!("{}:{}", self.0, published::tag(recipe, &cx.settings).await?))
    }
}

pub struct Publisher(Arc<DockerDriver>);

impl Publisher {
    pub async fn connect(cx: &Context) -> Result<Self, InfraError> {
        Ok(Self(DockerDriver::of(EngineKind::Docker, cx).await?))
    }

    /// Whether the registry has `name`, built on today's base image.
    pub async fn is_published(&self, name: &str, log: &Log) -> bool {
        let digest =
            async |name| registry::digest_of(&self.0.engine, name, &self.0.settings.env, log).await;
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
            self.0.store.remove(name).await;
        }
        pushed
    }

    /// A runner does not know the base, so a second tag says which one an image was built on.
    fn with_base(&self, name: &str) -> String {
        format!("{name}-on-{}", &digest::sha256(self.0.default_base())[..8])
    }

    async fn push_as(&self, id: &str, names: &[String; 2], log: &Log) -> Result<(), InfraError> {
        let [first, second] = [0, 1].map(|at| Reference::parse(&names[at]));
        let (first, second) = (first?, second?);
        let env = Some(vec![format!("{RECIPE_VARIABLE}={}", first.version)]);
        let config = ContainerCreateBody { image: Some(id.into()), env, ..Default::default() };
        let container = Container::create(&self.0.engine, &self.0.settings.run_id, config).await;
        let container = container.map_err(failed("creating a container"))?;
        container.commit(first.repository, first.version).await?;
        let (repo, tag) = (Some(second.repository.into()), Some(second.version.into()));
        let tagged =
            self.0.engine.api.tag_image(&names[0], Some(TagImageOptions { repo, tag })).await;
        tagged.map_err(failed("tagging the image"))?;
        for name in names {
            registry::push(&self.0.engine, name, &self.0.settings.env, log).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_has_a_path_and_no_version() {
        for name in ["team/reeval", "localhost:5000/reeval", "a.test/team/reeval"] {
            assert_eq!(name.parse::<Repository>().unwrap().0, name);
        }
        let refusal = |name: &str| name.parse::<Repository>().unwrap_err();
        assert!(refusal("a.test/b:1").ends_with("Write a.test/b"));
        assert!(refusal("a.test/b@sha256:00").ends_with("Write a.test/b"));
        assert!(refusal("a.test").starts_with("give a registry and a path"));
        assert!(refusal("localhost:5000").starts_with("give a registry and a path"));
        assert!(refusal("https://a.test/b").contains("no scheme"));
    }
}
