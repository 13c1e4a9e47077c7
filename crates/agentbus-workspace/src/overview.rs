//! What can be seen of a person without running it.

use std::path::PathBuf;

use agentbus_sim::SimTime;

use crate::contents::Definition;
use crate::time;

/// A person at a glance.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Overview {
    /// Its id.
    pub id: u64,
    /// Its name.
    pub name: String,
    /// How many steps it has finished.
    pub step_count: u64,
    /// When its last step began.
    pub current_time: Option<SimTime>,
    /// How long its last step lasted, in simulated seconds.
    pub tick: Option<u64>,
    /// All of its skills, in the order of their discovery.
    pub skills: Vec<SkillOverview>,
    /// Why other skills were skipped, and which keys, paths and names have no effect.
    pub warnings: Vec<String>,
}

/// A skill at a glance.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SkillOverview {
    /// `built-in@name`, `custom@name` or `env:<Module>@name`.
    pub id: String,
    /// What it is for.
    pub description: String,
    /// The folder of skills that added it.
    pub source: PathBuf,
    /// Whether the model is told of it, as it is unless the skill is disabled.
    pub visible: bool,
    /// Whether its instructions are in the prompt, and its hooks run.
    pub activated: bool,
}

impl Overview {
    pub(crate) fn of(Definition { identity, catalog, .. }: &Definition) -> Self {
        let skills = catalog.skills.iter().map(|(skill, source)| SkillOverview {
            id: skill.id.clone(),
            description: skill.description.clone(),
            source: source.clone(),
            visible: identity.skills.visible.contains(&skill.id),
            activated: identity.skills.activated.contains(&skill.id),
        });
        let current_time = identity.current_time.as_ref();
        Self {
            id: identity.id(),
            name: identity.name().to_owned(),
            step_count: identity.step_count,
            current_time: current_time.and_then(|stamp| time::format(stamp.time).parse().ok()),
            tick: identity.tick,
            skills: skills.collect(),
            warnings: catalog.warnings.clone(),
        }
    }
}
