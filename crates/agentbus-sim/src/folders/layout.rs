//! Where agents' folders are.

use std::fmt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use super::name::folder_in;
use crate::error::Result;
use crate::turn::Turn;

pub(super) type Recover = fn(&Path) -> Result<()>;
type TextFuture<'a> = Pin<Box<dyn Future<Output = Result<String>> + Send + 'a>>;
type Recall = dyn for<'a> Fn(&'a mut Turn<'_>) -> TextFuture<'a> + Send + Sync;

/// Where a kind of agent keeps its files, for [`SimAgent::folders`](crate::SimAgent::folders).
///
/// Each agent has a folder such as `agent_0007` in it, which checkpoints hold. A fork that finds
/// another run's folders there gets its own beside them, so an agent must find its folder with
/// [`Toolbox::folder`](crate::Toolbox::folder).
///
/// Each checkpoint compares every file's size and times, reads the files that have changed, and stores
/// the 16 KiB chunks that are new. Unused chunks are dropped once they are most of the pack file. A link
/// is saved as a link, without its target.
///
/// # Where a resumed run has its folders
///
/// | You resume | The folders are |
/// |---|---|
/// | In the run's reopened output folder | The run's own, taken back to the checkpoint |
/// | Where these agents have no folders yet | Made there |
/// | On folders that are as at the checkpoint, if they are a copy, or if neither run has an output folder and the arm is the same | Used in place, unless a simulation still has them |
/// | On any other run's folders | Made beside them, in `agents.<arm>` or `agents.fork1`, with a warning |
/// | On folders that differ, and that no simulation made there | Left alone, with an `Occupied` error |
///
/// A checkpoint of version 1 holds no folders. The run continues in the folders that are there, so
/// each fork of such a checkpoint needs a copy of them.
#[derive(Clone)]
#[must_use]
pub struct Folders {
    pub(super) root: PathBuf,
    pub(super) shared: Vec<PathBuf>,
    pub(super) recover: Option<Recover>,
    pub(crate) recall: Option<Arc<Recall>>,
}

impl Folders {
    /// The agents' folders are in `root`. A hidden file beside it, such as `.agents.lock`, says which
    /// run they belong to.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), shared: Vec::new(), recover: None, recall: None }
    }

    /// Adds a folder that the agents only read. Checkpoints hold it, and resuming makes it if it is
    /// missing. One that is there stays as it is, with a warning if it differs.
    pub fn shared(mut self, folder: impl Into<PathBuf>) -> Self {
        self.shared.push(folder.into());
        self
    }

    /// Sets a function that repairs what a killed process left in an agent's folder. It runs before
    /// a checkpoint saves the folder, and before resuming replaces it.
    pub fn recover_with(self, recover: fn(&Path) -> Result<()>) -> Self {
        Self { recover: Some(recover), ..self }
    }

    /// Sets a function that gives, as text for a prompt, what an agent remembers in its folder. The
    /// default [interview](crate::SimAgent::do_interview) and survey show that text to the model.
    pub fn recall_with(
        self,
        recall: impl for<'a> Fn(&'a mut Turn<'_>) -> TextFuture<'a> + Send + Sync + 'static,
    ) -> Self {
        Self { recall: Some(Arc::new(recall)), ..self }
    }

    /// An agent's folder, unless the simulation is a fork that has been given others.
    pub fn of(&self, agent: u64) -> PathBuf {
        folder_in(&self.root, agent)
    }
}

impl fmt::Debug for Folders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { root, shared, .. } = self;
        f.debug_struct("Folders")
            .field("root", root)
            .field("shared", shared)
            .finish_non_exhaustive()
    }
}
