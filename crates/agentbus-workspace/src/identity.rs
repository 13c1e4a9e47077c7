//! `AGENT.json`: who the person is, and how far it has come.

use std::collections::BTreeSet;

use agentbus_files::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::config::Config;
use crate::error::{Result, invalid};
use crate::folder::{ManagedFile, nullable};
use crate::time::Stamp;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Identity {
    schema_version: Version<1>,
    agent_class: Option<String>,
    agent_id: Option<u64>,
    name: Option<String>,
    pub(crate) profile: Value,
    pub(crate) step_count: u64,
    pub(crate) tick: Option<u64>,
    pub(crate) current_time: Option<Stamp>,
    pub(crate) initialized_at: Option<Stamp>,
    #[serde(deserialize_with = "nullable")]
    workspace: Map<String, Value>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) skills: SkillSets,
    #[serde(deserialize_with = "nullable")]
    pub(crate) world_description: String,
    #[serde(deserialize_with = "nullable")]
    memory: Map<String, Value>,

    // AgentSociety 2 starts a workspace with these, which move into `skills`.
    #[serde(skip_serializing)]
    visible_skills: Option<BTreeSet<String>>,
    #[serde(skip_serializing)]
    activated_skills: Option<BTreeSet<String>>,
    #[serde(skip_serializing)]
    disabled_skills: Option<BTreeSet<String>>,
    #[serde(skip_serializing)]
    default_activated_skills: Option<BTreeSet<String>>,

    #[serde(flatten)]
    pub(crate) unknown: Map<String, Value>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SkillSets {
    pub(crate) visible: BTreeSet<String>,
    pub(crate) activated: BTreeSet<String>,
    pub(crate) disabled: BTreeSet<String>,
    pub(crate) default_activated: BTreeSet<String>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl Identity {
    pub(crate) fn new(profile: Value) -> Result<Self> {
        let fault = || invalid("a profile must be an object whose `id` is a whole number from 0");
        let id = read_id(profile.get("id")).ok_or_else(fault)?;
        Ok(Self { agent_id: Some(id), profile, ..Self::default() })
    }

    /// Fills in what the file left out, and what follows from its configuration.
    pub(crate) fn complete(&mut self, config: &Config) -> Result<()> {
        let id = self.agent_id.or_else(|| read_id(self.unknown.get("id")));
        let id = *self.agent_id.insert(id.ok_or_else(|| invalid("it has no `agent_id`"))?);
        let names = [self.name.as_deref(), self.profile.get("name").and_then(Value::as_str)];
        let name = names.into_iter().flatten().find(|name| !name.trim().is_empty());
        self.name = Some(name.map_or_else(|| format!("Agent_{id}"), str::to_owned));
        self.agent_class.get_or_insert_with(|| "PersonAgent".into());

        let SkillSets { visible, activated, disabled, default_activated, .. } = &mut self.skills;
        visible.extend(self.visible_skills.take().into_iter().flatten());
        activated.extend(self.activated_skills.take().into_iter().flatten());
        disabled.extend(self.disabled_skills.take().into_iter().flatten());
        disabled.extend(config.disabled_skill_ids.iter().cloned());
        default_activated.extend(self.default_activated_skills.take().into_iter().flatten());
        default_activated.extend(config.default_activated_skill_ids.iter().cloned());

        // Its own path would make a fork differ from the run that it equals.
        self.workspace.insert("root".into(), ".".into());
        self.workspace.insert("agent_json_path".into(), ManagedFile::Agent.name().into());
        self.memory.insert("enabled".into(), json!(config.has_memory()));
        self.memory.insert("summary_path".into(), ManagedFile::Summary.name().into());
        self.memory.insert("episodes_path".into(), ManagedFile::Episodes.name().into());
        Ok(())
    }

    pub(crate) fn id(&self) -> u64 {
        self.agent_id.unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }
}

fn read_id(id: Option<&Value>) -> Option<u64> {
    id?.as_u64().or_else(|| id?.as_str()?.trim().parse().ok())
}
