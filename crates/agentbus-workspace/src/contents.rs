//! All of a workspace, read for one piece of work.

use std::collections::BTreeSet;
use std::path::Path;

use agentbus_files::{Version, did_you_mean};
use agentbus_sim::{Entry, Memory, Profile, SavedMemory, Values};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::Config;
use crate::error::{InFile, Result, too_much};
use crate::extras::Extras;
use crate::folder::{Commit, ManagedFile, Stored};
use crate::identity::Identity;
use crate::memory::{Memories, Moment};
use crate::react::observation;
use crate::setup::Setup;
use crate::skill::{Catalog, Skill, Source};
use crate::todo::Todos;

/// How many unread entries of the stream a prompt shows.
const MAX_UNREAD_SHOWN: usize = 100;

/// `state/runtime/values.json`: what AgentSociety 2's files have no place for.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RuntimeValues {
    schema_version: Version<1>,
    memory: SavedMemory,
    context: Values,
    /// The id of the first entry of the stream that no step has seen.
    first_unread: u64,
    /// The default skills that have had their one activation.
    defaults_applied: BTreeSet<String>,
    todo_ids_made: u64,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// Who a person is and what it can do, which is all that an inspection needs.
#[derive(Debug)]
pub(crate) struct Definition {
    pub(crate) config: Stored<Config>,
    pub(crate) identity: Stored<Identity>,
    pub(crate) values: Stored<RuntimeValues>,
    pub(crate) catalog: Catalog,
}

impl Definition {
    pub(crate) fn read(root: &Path, setup: &Setup, of_environment: Vec<Source>) -> Result<Self> {
        let mut identity = Stored::<Identity>::read(root, ManagedFile::Agent)?;
        let config = Stored::<Config>::read(root, ManagedFile::Config)?;
        identity.complete(&config).in_file(ManagedFile::Agent.path(root))?;
        let values = Stored::read_or_default(root, ManagedFile::Values)?;
        let sources = [setup.sources(root, &config), of_environment].concat();
        let mut catalog = Catalog::discover(sources, &setup.0.runner);
        catalog.warnings.extend(config.warnings());
        let mut definition = Self { config, identity, values, catalog };
        definition.resolve_skills();
        Ok(definition)
    }

    /// An activated skill that is missing for now stays activated, for when it is back.
    fn resolve_skills(&mut self) {
        let sets = &mut self.identity.skills;
        let is_disabled =
            |it: &Skill| [&it.id, &it.name].iter().any(|&it| sets.disabled.contains(it));
        let (disabled, visible): (Vec<_>, Vec<_>) =
            self.catalog.iter().partition(|it| is_disabled(it));
        sets.visible = visible.iter().map(|skill| skill.id.clone()).collect();
        let id_of =
            |name: &String| self.catalog.find(name, |_| true).map_or(name, |it| &it.id).clone();
        sets.activated = sets.activated.iter().map(id_of).collect();
        sets.activated.retain(|id| disabled.iter().all(|skill| skill.id != *id));
        let mut warnings = Vec::new();
        for name in &sets.default_activated {
            match self.catalog.find(name, |_| true) {
                Ok(Skill { id, .. }) => {
                    if sets.visible.contains(id) && self.values.defaults_applied.insert(id.clone())
                    {
                        sets.activated.insert(id.clone());
                    }
                }
                Err(error) => warnings.push(format!("a default skill is not active: {error}")),
            }
        }
        let names = || self.catalog.iter().flat_map(|skill| [&*skill.id, &skill.name]);
        // Outside a simulation, the environment's skills are not there.
        let listed = self.config.disabled_skill_ids.iter().filter(|name| !name.starts_with("env:"));
        for name in listed.filter(|name| names().all(|known| known != *name)).take(100) {
            let hint = did_you_mean(name, names());
            warnings.push(format!("config.json: there is no skill `{name}` to disable{hint}"));
        }
        self.catalog.warnings.extend(warnings);
    }

    /// In the order of their ids.
    pub(crate) fn visible(&self) -> Vec<&Skill> {
        let ids = &self.identity.skills.visible;
        let mut skills: Vec<_> = self.catalog.iter().filter(|it| ids.contains(&it.id)).collect();
        skills.sort_by_key(|skill| &skill.id);
        skills
    }

    /// In the order of their ids.
    pub(crate) fn activated(&self) -> Vec<&Skill> {
        let ids = &self.identity.skills.activated;
        self.visible().into_iter().filter(|skill| ids.contains(&skill.id)).collect()
    }

    /// A visible skill, by its id or name.
    pub(crate) fn skill(&self, name: &str) -> Result<&Skill> {
        self.catalog.find(name, |skill| self.identity.skills.visible.contains(&skill.id))
    }
}

/// Changes stay here until they are committed, so work that is dropped leaves no trace in these.
#[derive(Debug)]
pub(crate) struct Contents {
    pub(crate) definition: Definition,
    pub(crate) extras: Extras,
    pub(crate) memories: Option<Memories>,
    pub(crate) todos: Option<Todos>,
    /// The id after that of the last entry that the stream had in the folder.
    pub(crate) next_entry: u64,
}

impl Contents {
    pub(crate) fn read(root: &Path, setup: &Setup, of_environment: Vec<Source>) -> Result<Self> {
        let mut definition = Definition::read(root, setup, of_environment)?;
        let Definition { config, identity, values, .. } = &mut definition;
        let memories = config.has_memory().then(|| Memories::read(root, config)).transpose()?;
        let todos =
            config.has_todos().then(|| Todos::read(root, identity.id(), values.todo_ids_made));

        let profile = match identity.profile.is_object() {
            true => Profile::with_fields(identity.id(), &identity.profile),
            false => Ok(Profile::new(identity.id())),
        };
        let mut memory =
            profile.and_then(|it| Memory::new(it, [])).in_file(ManagedFile::Agent.path(root))?;
        if let Some(capacity) = setup.0.stream_capacity {
            memory = memory.stream_capacity(capacity);
        }
        memory.load(values.memory.clone());
        let oldest = memory.stream().entries().next().map_or(0, Entry::id);
        values.first_unread = values.first_unread.max(oldest);
        let (fields, context) = (identity.unknown.clone(), values.context.clone());
        let next_entry =
            memory.stream().entries().next_back().map_or(0, |it| it.id().saturating_add(1));
        let extras = Extras { fields, memory, context };
        Ok(Self { definition, extras, memories, todos: todos.transpose()?, next_entry })
    }

    /// Entries of the stream that no step has seen, as observations. A step gets the oldest, so that
    /// steps see them all in order. Other work marks none as read, and gets the latest.
    pub(crate) fn unread(&self, is_step: bool) -> Vec<Value> {
        let skipped = if is_step { 0 } else { self.backlog() };
        let shown = self.unread_entries().skip(skipped).take(MAX_UNREAD_SHOWN);
        shown.map(|it| observation(0, it.topic(), &Ok(it.description().into()))).collect()
    }

    /// How many unread entries do not fit in a prompt.
    pub(crate) fn backlog(&self) -> usize {
        self.unread_entries().count().saturating_sub(MAX_UNREAD_SHOWN)
    }

    fn unread_entries(&self) -> impl Iterator<Item = &Entry> {
        let first_unread = self.definition.values.first_unread;
        self.extras.memory.stream().entries().filter(move |it| it.id() >= first_unread)
    }

    /// Counts a step, and marks as read the entries that it was shown of those in the folder.
    pub(crate) fn count_step(&mut self, now: Moment, world: String) {
        let first_not_shown = self.unread_entries().nth(MAX_UNREAD_SHOWN).map(Entry::id);
        let first_unread = first_not_shown.map_or(self.next_entry, |id| id.min(self.next_entry));
        let Definition { identity, values, .. } = &mut self.definition;
        identity.initialized_at.get_or_insert_with(|| now.time.into());
        if !world.is_empty() {
            identity.world_description = world;
        }
        identity.step_count = now.step;
        identity.tick = Some(now.tick);
        identity.current_time = Some(now.time.into());
        values.first_unread = values.first_unread.max(first_unread);
    }

    pub(crate) fn changes(&mut self) -> Result<Commit> {
        let Definition { identity, values, .. } = &mut self.definition;
        let mut entries = self.extras.memory.stream().entries();
        let capacity = entries.len();
        if entries.next().is_some_and(|oldest| oldest.id() > values.first_unread) {
            return Err(too_much(format!(
                "the stream is full of {capacity} entries that no step has seen; take a step, or \
                 raise `Setup::stream_capacity`"
            )));
        }
        identity.unknown.clone_from(&self.extras.fields);
        values.memory = self.extras.memory.save();
        values.context.clone_from(&self.extras.context);

        let mut commit = Commit::default();
        if let Some(memories) = &self.memories {
            memories.stage(&mut commit)?;
        }
        if let Some(todos) = &self.todos {
            values.todo_ids_made = todos.ids_made;
            todos.stage(&mut commit)?;
        }
        values.stage(&mut commit)?;
        // Last, so that a reader who sees the new count finds the rest of the step too.
        identity.stage(&mut commit)?;
        Ok(commit)
    }
}
