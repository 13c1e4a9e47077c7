//! An agent's models, by name.

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::layer::RetryPolicy;
use crate::model::Model;
use crate::openai::OpenAi;

/// One or more named models, of which the first is the default.
///
/// ```
/// # use agentbus_llm::{Model, Models, Scripted};
/// let model = |name| Model::new(Scripted::new().with_name(name));
/// let models = Models::from(model("large")).tagged("quick", model("small"));
/// assert_eq!(models.select(Some("quick")).name(), "small");
/// assert_eq!(models.select(Some("unknown")).name(), "large");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Models {
    default: Model,
    named: Vec<(String, Model)>,
}

/// An entry of a list of OpenAI-compatible models, with the fields `model`, and optionally `tag`,
/// `base_url` and `api_key`. It cannot be serialized, so that its key is never stored.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    model: String,
    tag: Option<String>,
    base_url: Option<String>,
    api_key: Option<String>,
}

impl Models {
    /// A client for each entry, with the default [`RetryPolicy`], named by its tag or else its
    /// model. An entry with neither a URL nor a key takes both [from the environment](OpenAi::from_env).
    pub fn from_config(entries: &[ModelConfig]) -> Result<Self> {
        let mut named: Vec<(String, Model)> = Vec::new();
        for ModelConfig { model, tag, base_url, api_key } in entries {
            let name = tag.as_ref().unwrap_or(model);
            if named.iter().any(|(other, _)| other == name) {
                return Err(Error::config(format!(
                    "two models are named {name:?}; give one a tag"
                )));
            }
            let client = match (base_url.as_deref(), api_key) {
                (None, None) => OpenAi::from_env(None, model)?,
                (Some(url), None) => OpenAi::new(url, model)?,
                (url, Some(key)) => {
                    OpenAi::new(url.unwrap_or(OpenAi::BASE_URL), model)?.api_key(key)?
                }
            };
            named.push((name.clone(), Model::new(client).retry(RetryPolicy::default())));
        }
        let first = named.first().ok_or_else(|| Error::config("the list of models is empty"))?;
        Ok(Self { default: first.1.clone(), named })
    }

    /// Adds a model under its own name.
    pub fn with(self, model: Model) -> Self {
        self.tagged(model.name().to_owned(), model)
    }

    /// Adds a model under this name, in place of any that has it.
    pub fn tagged(mut self, tag: impl Into<String>, model: Model) -> Self {
        let tag = tag.into();
        self.named.retain(|(name, _)| *name != tag);
        self.named.push((tag, model));
        self
    }

    /// The model with this name. No name, or an unknown one, selects the default.
    pub fn select(&self, name: Option<&str>) -> &Model {
        let found = self.named.iter().find(|(other, _)| Some(other.as_str()) == name);
        found.map_or(&self.default, |(_, model)| model)
    }
}

impl From<Model> for Models {
    fn from(model: Model) -> Self {
        Self { default: model.clone(), named: Vec::new() }.with(model)
    }
}

impl std::fmt::Debug for ModelConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { model, tag, .. } = self;
        f.debug_struct("ModelConfig")
            .field("model", model)
            .field("tag", tag)
            .finish_non_exhaustive()
    }
}
