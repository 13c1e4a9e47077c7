//! What an agent knows and remembers.

mod attribute;
mod similarity;
mod status;
mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use agentbus_files::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::attribute::{Attribute, ValueType};
pub use self::similarity::{Bm25, Cosine, Document, Similarity};
pub use self::status::{StatusMatch, StatusMemory};
pub(crate) use self::stream::DEFAULT_CAPACITY;
pub use self::stream::{Entry, Search, StreamMemory};
use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::template::{Filling, fill};
use crate::values::{Values, descend, split};

pub(crate) const SUMMARY: &str = "status_summary";
pub(crate) const SURVEY_RESPONSES: &str = "survey_responses";

/// An agent's status, its stream of experiences, and the contexts of its blocks.
///
/// A simulation makes one for each agent. Make your own to try a block without one.
///
/// ```
/// # use agentbus_sim::*;
/// let profile = Profile::with_fields(1, json!({"name": "Ada"}))?;
/// let mut memory = Memory::new(profile, [Attribute::new("mood", ValueType::Text, "calm")])?;
/// memory.status_mut().set("mood", "curious")?;
/// assert!(memory.status_mut().set("mood", 3).is_err());
///
/// let template = "${profile.name} is ${status.mood}. Plan: ${context.plan}";
/// assert_eq!(memory.render(template, &Values::new()), "Ada is curious. Plan: Don't know");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Memory {
    status: StatusMemory,
    stream: StreamMemory,
    /// By the blocks' names.
    pub(crate) blocks: BTreeMap<String, Value>,
}

/// What has changed in a [`Memory`] since it was made, in a form that serde can store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedMemory {
    /// The first version is not written, as a checkpoint would hold it once for each agent.
    #[serde(skip_serializing)]
    version: Version<1>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    status: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    stream: VecDeque<Entry>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    blocks: BTreeMap<String, Value>,
}

impl Memory {
    /// A memory with these attributes, and `status_summary` and `survey_responses`. It fails if a
    /// default or a field of the profile has the wrong type.
    pub fn new(profile: Profile, attributes: impl IntoIterator<Item = Attribute>) -> Result<Self> {
        Self::declared(profile, declare(attributes)?)
    }

    /// For many agents that share what [`declare`] gave.
    pub(crate) fn declared(profile: Profile, attributes: Arc<[Attribute]>) -> Result<Self> {
        let status = StatusMemory::new(attributes, profile)?;
        Ok(Self { status, stream: StreamMemory::new(), blocks: BTreeMap::new() })
    }

    /// Keeps this many stream entries, and at least one. The default is 1,000.
    #[must_use]
    pub fn stream_capacity(mut self, capacity: usize) -> Self {
        self.stream.capacity = capacity.max(1);
        self
    }

    /// What is true of the agent now.
    pub fn status(&self) -> &StatusMemory {
        &self.status
    }

    /// The status, to change or to search.
    pub fn status_mut(&mut self) -> &mut StatusMemory {
        &mut self.status
    }

    /// What has happened to the agent.
    pub fn stream(&self) -> &StreamMemory {
        &self.stream
    }

    /// The stream, to add to.
    pub fn stream_mut(&mut self) -> &mut StreamMemory {
        &mut self.stream
    }

    /// Fills in `${context.path}` from `context`, and `${status.path}` and `${profile.path}` from
    /// the status. A missing value gives `Don't know`. Inserted text is never expanded again.
    pub fn render(&self, template: &str, context: &Values) -> String {
        fill(template, "${", |name| match split(name) {
            ("context", Some(path)) => context.get(path).into(),
            ("status" | "profile", Some(path)) => {
                let (key, rest) = split(path);
                self.status.get(key).and_then(|value| descend(value, rest)).into()
            }
            _ => Filling::Literal,
        })
    }

    /// A copy of all but the profile and the attributes.
    pub fn save(&self) -> SavedMemory {
        SavedMemory {
            version: Version,
            status: self.status.changed.clone(),
            stream: self.stream.entries.clone(),
            blocks: self.blocks.clone(),
        }
    }

    /// Goes back to what was saved.
    pub fn load(&mut self, saved: SavedMemory) {
        self.status.changed = saved.status;
        self.stream.entries = saved.stream;
        self.blocks = saved.blocks;
    }

    /// Starts to note changes, so that they can be taken back at a cost that does not grow with
    /// all that is remembered.
    pub(crate) fn begin(&mut self) -> Mark {
        self.status.begin();
        self.stream.begin();
        Mark(self.blocks.clone())
    }

    pub(crate) fn end(&mut self, Mark(blocks): Mark, keep: bool) {
        self.status.end(keep);
        self.stream.end(keep);
        if !keep {
            self.blocks = blocks;
        }
    }
}

pub(crate) struct Mark(BTreeMap<String, Value>);

/// Checks attributes, and adds the built-in ones that are not among them.
pub(crate) fn declare(attributes: impl IntoIterator<Item = Attribute>) -> Result<Arc<[Attribute]>> {
    let mut all: Vec<Attribute> = Vec::new();
    let has = |all: &[Attribute], name: &str| all.iter().any(|other| other.name() == name);
    for attribute in attributes {
        if has(&all, attribute.name()) {
            let name = attribute.name();
            return Err(Error::invalid(format!("the attribute `{name}` is declared twice")));
        }
        attribute.default().map_or(Ok(()), |default| attribute.check(default))?;
        all.push(attribute);
    }
    for built_in in [
        Attribute::new(SUMMARY, ValueType::Text, "Nothing")
            .with_description("The agent's state in brief"),
        Attribute::new(SURVEY_RESPONSES, ValueType::List, Value::Array(Vec::new()))
            .with_description("The agent's answers to each survey"),
    ] {
        if !has(&all, built_in.name()) {
            all.push(built_in);
        }
    }
    Ok(all.into())
}
