//! Where things are in a workspace.

use std::path::{Path, PathBuf};

use agentbus_files::Lock;
use agentbus_sim::Folders;
use agentbus_sim::files::read_text;
use serde::{Deserialize, Serialize};

use crate::disk::if_exists;
use crate::error::{InFile, Result, invalid};

pub(crate) const SKILLS: &str = "custom/skills";
pub(super) const MEMORY: &str = "memory";
pub(super) const RUNTIME: &str = "state/runtime";
pub(super) const LARGEST_FILE: u64 = 64 << 20;

const AGENTS: &str = "agents";

/// A file that the runtime looks after, and that tools may not write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ManagedFile {
    Config,
    Agent,
    Summary,
    Episodes,
    MemoryState,
    Todos,
    TodoArchive,
    Values,
    Journal,
}

impl ManagedFile {
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Config => "config.json",
            Self::Agent => "AGENT.json",
            Self::Summary => "MEMORY.md",
            Self::Episodes => "memory/episodes.jsonl",
            Self::MemoryState => "memory/state.json",
            Self::Todos => "TODO.json",
            Self::TodoArchive => "state/todos_archive.jsonl",
            Self::Values => "state/runtime/values.json",
            Self::Journal => "state/runtime/journal.json",
        }
    }

    pub(crate) fn path(self, root: &Path) -> PathBuf {
        root.join(self.name())
    }

    /// Its text, if it exists.
    pub(crate) fn read(self, root: &Path) -> Result<Option<String>> {
        let path = self.path(root);
        // The journal holds several of the others, escaped.
        let limit = if self == Self::Journal { 16 * LARGEST_FILE } else { LARGEST_FILE };
        match if_exists(path.metadata()).in_file(&path)? {
            None => Ok(None),
            Some(found) if found.is_file() => read_text(path, limit).map(Some),
            Some(_) => Err(invalid("it is not a file")).in_file(path),
        }
    }
}

pub(super) const PROTECTED: [&str; 9] = [
    ManagedFile::Config.name(),
    ManagedFile::Agent.name(),
    ManagedFile::Summary.name(),
    ManagedFile::Todos.name(),
    ManagedFile::TodoArchive.name(),
    MEMORY,
    RUNTIME,
    SKILLS,
    Lock::FILE,
];

pub(crate) fn folders_in(run: &Path) -> Folders {
    Folders::new(run.join(AGENTS)).shared(run.join(SKILLS))
}

/// The run's folder, if the workspace is in one. Those of forks are in `agents.<name>`.
pub(crate) fn run_of(root: &Path) -> Option<&Path> {
    root.parent().filter(|parent| parent.file_prefix().is_some_and(|it| it == AGENTS))?.parent()
}
