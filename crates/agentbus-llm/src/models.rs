//! An agent's models, by name.

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::http::{parse_url, variable};
use crate::layer::RetryPolicy;
use crate::model::Model;
use crate::openai::OpenAi;
use crate::provider::PROVIDERS;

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

/// An entry of a list of OpenAI-compatible models, as in AutoGen's `config_list`. It cannot be serialized,
/// so that its key is never stored.
///
/// | Field | Is |
/// |---|---|
/// | `model` | The model, or for Azure the deployment. The other fields may be left out. |
/// | `tag`, `tags` | Its name in place of the model's, and further names, which several entries may share |
/// | `base_url`, `api_key` | The server and its key |
/// | `api_type` | The provider, such as `azure`, `mistral` or `ollama`, which has a usual URL and key variable |
/// | `api_version`, `azure_deployment` | The dated version of Azure's API, and the deployment |
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    model: String,
    tag: Option<String>,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(alias = "azure_endpoint")]
    base_url: Option<String>,
    api_key: Option<String>,
    api_type: Option<String>,
    api_version: Option<String>,
    azure_deployment: Option<String>,
}

impl ModelConfig {
    fn client(&self) -> Result<OpenAi> {
        let Self { model, base_url, api_key, .. } = self;
        let api_type = self.api_type.as_deref().map(str::to_lowercase);
        let Some(name) = api_type.as_deref().filter(|it| !["openai", "open_ai"].contains(it))
        else {
            return match (base_url.as_deref(), api_key) {
                (None, None) => OpenAi::from_env(None, model),
                (Some(url), None) => OpenAi::new(url, model),
                (url, Some(key)) => {
                    OpenAi::new(url.unwrap_or(OpenAi::BASE_URL), model)?.api_key(key)
                }
            };
        };
        let provider = PROVIDERS.iter().find(|it| name.starts_with(it.name)).ok_or_else(|| {
            let known = Vec::from_iter(PROVIDERS.iter().map(|it| it.name));
            Error::config(format!("the api_type {name:?} of {model:?} is none of {known:?}"))
        })?;
        let lacks = |field| Error::config(format!("the {name} model {model:?} needs `{field}`"));
        let url = base_url.as_deref().or(provider.base_url).ok_or_else(|| lacks("base_url"))?;
        // A key from the environment goes only to the provider that it is for.
        let is_own = base_url.is_none() || provider.base_url.is_none();
        let key = api_key.clone().or_else(|| variable(provider.key_variable.filter(|_| is_own)?));
        let client = match (provider.name, key) {
            ("azure", Some(key)) => self.azure(url)?.header("api-key", &key)?,
            (_, Some(key)) => OpenAi::new(url, model)?.api_key(&key)?,
            (_, None) if is_own && provider.key_variable.is_some() => return Err(lacks("api_key")),
            (_, None) => OpenAi::new(url, model)?,
        };
        Ok(client.with_rules_of(provider))
    }

    fn azure(&self, endpoint: &str) -> Result<OpenAi> {
        let deployment = self.azure_deployment.as_ref().unwrap_or(&self.model);
        let mut url = parse_url(endpoint)?;
        if !url.path().contains("/openai/")
            && let Ok(mut path) = url.path_segments_mut()
        {
            match self.api_version {
                Some(_) => path.pop_if_empty().extend(["openai", "deployments", deployment]),
                None => path.pop_if_empty().extend(["openai", "v1"]),
            };
        }
        if let Some(version) = &self.api_version {
            url.query_pairs_mut().append_pair("api-version", version);
        }
        OpenAi::new(url.as_str(), deployment)
    }
}

impl Models {
    /// A client for each entry, with the default [`RetryPolicy`], named by its tag or else its
    /// model. An entry with neither a URL nor a key takes both [from the environment](OpenAi::from_env).
    /// A name that several entries have selects the first.
    pub fn from_config(entries: &[ModelConfig]) -> Result<Self> {
        let mut named: Vec<(String, Model)> = Vec::new();
        let mut tagged = Vec::new();
        for entry in entries {
            let name = entry.tag.as_ref().unwrap_or(&entry.model);
            if entry.tags.is_empty() && named.iter().any(|(other, _)| other == name) {
                return Err(Error::config(format!(
                    "two models are named {name:?}; give one a tag"
                )));
            }
            let model = Model::new(entry.client()?).retry(RetryPolicy::default());
            tagged.extend(entry.tags.iter().map(|tag| (tag.clone(), model.clone())));
            named.push((name.clone(), model));
        }
        named.extend(tagged);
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
