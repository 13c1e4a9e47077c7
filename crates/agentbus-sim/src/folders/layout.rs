//! Where agents' folders are.

use std::path::{Path, PathBuf};

/// Where a kind of agent keeps its files, for [`SimAgent::folders`](crate::SimAgent::folders).
///
/// Each agent has a folder such as `agent_0007` in it, which checkpoints hold. A fork that finds
/// another run's folders there gets its own beside them, so an agent must find its folder with
/// [`Toolbox::folder`](crate::Toolbox::folder).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Folders {
    pub(super) root: PathBuf,
    pub(super) shared: Vec<PathBuf>,
}

impl Folders {
    /// The agents' folders are in `root`. A hidden file beside it says which run they belong to.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), shared: Vec::new() }
    }

    /// Adds a folder that the agents only read. Checkpoints hold it, and resuming makes it if it is
    /// missing. One that is there stays as it is, with a warning if it differs.
    pub fn shared(mut self, folder: impl Into<PathBuf>) -> Self {
        self.shared.push(folder.into());
        self
    }

    /// An agent's folder, unless the simulation is a fork that has been given others.
    pub fn of(&self, agent: u64) -> PathBuf {
        folder_in(&self.root, agent)
    }
}

pub(crate) fn folder_in(root: &Path, agent: u64) -> PathBuf {
    root.join(format!("agent_{agent:04}"))
}
