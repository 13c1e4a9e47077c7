//! `config.json`, which is only ever read.

use std::collections::BTreeSet;
use std::path::PathBuf;

use agentbus_files::unknown_key;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::folder::nullable;

/// A number outside its range counts as the nearest one inside.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Config {
    max_react_turns: Option<i64>,
    enable_todo_list: Option<bool>,
    enable_memory: Option<bool>,
    memory_context_max_chars: Option<i64>,
    recent_memory_limit: Option<i64>,
    memory_consolidation_pending_threshold: Option<i64>,
    memory_consolidation_interval_steps: Option<i64>,
    memory_high_importance_threshold: Option<f64>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) disabled_skill_ids: BTreeSet<String>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) default_activated_skill_ids: BTreeSet<String>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) extra_skill_paths: Vec<PathBuf>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// Each key, with its default and its meaning.
pub(crate) const KEYS: [(&str, &str, &str); 11] = [
    ("max_react_turns", "10", "the turns in a step or a question, from 1 to 1000"),
    ("enable_todo_list", "true", "whether it has a TODO list"),
    ("enable_memory", "true", "whether it has episodes and MEMORY.md"),
    ("memory_context_max_chars", "4000", "the size of MEMORY.md, at least 500"),
    ("recent_memory_limit", "8", "the episodes in its prompt"),
    (
        "memory_consolidation_pending_threshold",
        "10",
        "the episodes after which MEMORY.md is rewritten",
    ),
    ("memory_consolidation_interval_steps", "8", "the steps after which it is rewritten"),
    ("memory_high_importance_threshold", "0.75", "the importance that has it rewritten at once"),
    ("disabled_skill_ids", "[]", "skills that it never sees"),
    ("default_activated_skill_ids", "[]", "skills that are activated once"),
    ("extra_skill_paths", "[]", "more folders of skills, relative to the workspace"),
];

impl Config {
    /// One for each of the first 100 keys that are unknown.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let warning =
            |key: &String| format!("config.json: {}", unknown_key(key, KEYS.map(|it| it.0)));
        self.unknown.keys().take(100).map(warning)
    }

    pub(crate) fn turns(&self) -> usize {
        self.max_react_turns.unwrap_or(10).clamp(1, 1000) as usize
    }

    pub(crate) fn has_todos(&self) -> bool {
        self.enable_todo_list.unwrap_or(true)
    }

    pub(crate) fn has_memory(&self) -> bool {
        self.enable_memory.unwrap_or(true)
    }

    pub(crate) fn summary_chars(&self) -> usize {
        self.memory_context_max_chars.unwrap_or(4000).clamp(500, 1_000_000) as usize
    }

    pub(crate) fn recent_episodes(&self) -> usize {
        self.recent_memory_limit.unwrap_or(8).clamp(0, 1000) as usize
    }

    pub(crate) fn pending_threshold(&self) -> usize {
        self.memory_consolidation_pending_threshold.unwrap_or(10).clamp(1, 1000) as usize
    }

    pub(crate) fn interval_steps(&self) -> u64 {
        self.memory_consolidation_interval_steps.unwrap_or(8).max(1) as u64
    }

    pub(crate) fn high_importance(&self) -> f64 {
        self.memory_high_importance_threshold.unwrap_or(0.75)
    }
}
