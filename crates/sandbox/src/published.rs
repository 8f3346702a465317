//! The images that a cluster runs: each is built as for `docker()`, and pushed under a tag that any
//! machine can work out from the recipe alone.

use serde_json::{Value, json};

use super::reference::Reference;
use super::{EngineKind, Log, Recipe, Sandboxes, Settings, blocking, file_digest, slug};
use base::digest;
use base::errors::InfraError;
use base::inputs::ImageInfo;

/// The variable in which a published image holds its tag, so that a pod can say what it was made for.
pub const RECIPE_VARIABLE: &str = "REEVAL_RECIPE";

/// The same for every checkout of a project, whatever its sandbox's options and its base image.
pub async fn tag(recipe: &Recipe, settings: &Settings) -> Result<String, InfraError> {
    let (steps, bin_dir) = (recipe.steps.clone(), settings.bin_dir.clone());
    let contents = blocking(move || {
        // Every package has both, and a build from source has one.
        let guests = ["x64", "arm64"]
            .map(|arch| file_digest(&bin_dir.join(format!("guest-linux-{arch}"))).ok());
        let steps = steps.iter().map(|step| Ok(json!([step.wording(), step.files_digest()?])));
        Ok(json!([guests, steps.collect::<std::io::Result<Vec<Value>>>()?]))
    });
    let contents = contents.await.map_err(|error| {
        InfraError::permanent(format!("reading the files for {}: {error}", recipe.name()))
    })?;
    let agent = recipe.agent.as_ref();
    let name = agent.map_or("base".into(), ToString::to_string);
    let parts = agent.map(|agent| ["x64", "arm64"].map(|arch| agent.linux_digests(arch)));
    let hash = digest::sha256(json!([name, parts, contents]).to_string());
    Ok(format!("{}-{}", slug(&name), &hash[..16]))
}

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

impl Sandboxes {
    /// `<repository>:<tag>`.
    pub async fn published_name(
        &self,
        recipe: &Recipe,
        Repository(repository): &Repository,
    ) -> Result<String, InfraError> {
        Ok(format!("{repository}:{}", tag(recipe, &self.settings).await?))
    }

    /// Whether the registry has `name`, built on today's base image.
    pub async fn is_published(&self, name: &str, log: &Log) -> Result<bool, InfraError> {
        Ok(self.driver(EngineKind::Docker).await?.is_published(name, log).await)
    }

    pub async fn publish(
        &self,
        image: &ImageInfo,
        name: &str,
        log: &Log,
    ) -> Result<(), InfraError> {
        self.driver(EngineKind::Docker).await?.publish(&image.id, name, log).await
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
