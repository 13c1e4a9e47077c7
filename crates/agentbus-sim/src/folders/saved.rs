//! The folders in a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pack::{ChunkId, Pack};
use super::tree::Tree;
use crate::error::Result;

/// Whose folder it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Owner {
    Agent(u64),
    /// A kind, and the folder's place among those that it shares.
    Shared(String, usize),
}

/// One line of a checkpoint.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedFolder {
    of: Owner,
    holds: Arc<Tree>,
}

/// Cloning copies no file.
#[derive(Clone, Default)]
pub(crate) struct SavedFolders {
    /// A folder that did not exist is not here.
    pub(super) trees: BTreeMap<Owner, Arc<Tree>>,
    /// There is one if there is any tree.
    pub(super) pack: Option<Arc<Pack>>,
}

/// Where the contents of a checkpoint's folders are kept.
pub(crate) fn pack_path(checkpoint: &Path) -> PathBuf {
    checkpoint.with_added_extension("pack")
}

impl SavedFolders {
    pub(crate) fn load(lines: Vec<SavedFolder>, checkpoint: &Path) -> Result<Self> {
        let pack = (!lines.is_empty()).then(|| Pack::open(&pack_path(checkpoint))).transpose();
        let pack =
            pack.map_err(|error| error.at("the checkpoint's folders are in a second file"))?;
        let trees = lines.into_iter().map(|line| (line.of, line.holds)).collect();
        Ok(Self { trees, pack: pack.map(Arc::new) })
    }

    pub(crate) fn lines(&self) -> Vec<SavedFolder> {
        let line = |(of, holds): (&Owner, &Arc<Tree>)| SavedFolder {
            of: of.clone(),
            holds: holds.clone(),
        };
        self.trees.iter().map(line).collect()
    }

    /// Adds what is new to the pack beside `checkpoint`, and has `write` replace that file. Chunks
    /// are dropped only afterwards, so whichever checkpoint a crash leaves has all of its own.
    pub(crate) fn save(&self, checkpoint: &Path, write: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some(source) = &self.pack else { return write() };
        let (pack, used) = (Pack::open_to_write(&pack_path(checkpoint))?, self.chunks());
        pack.copy_from(source, &used)?;
        pack.sync()?;
        write()?;
        if pack.is_mostly_unused(&used) { pack.compact(&used) } else { Ok(()) }
    }

    pub(super) fn chunks(&self) -> BTreeSet<ChunkId> {
        self.trees.values().flat_map(|tree| tree.chunks()).collect()
    }

    /// Fails unless every chunk can be read.
    pub(super) fn verify(&self) -> Result<()> {
        let Some(pack) = &self.pack else { return Ok(()) };
        self.chunks().into_iter().try_for_each(|id| pack.get(id).map(drop))
    }

    /// Whether a folder is as it was saved.
    pub(super) fn matches(&self, owner: &Owner, folder: &Path) -> Result<bool> {
        Ok(Tree::of(folder)?.as_ref() == self.trees.get(owner))
    }
}
