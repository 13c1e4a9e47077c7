//! The folder that a run writes to.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentbus_files::Lock;

use crate::error::{Error, ErrorKind, InFile, Result};
use crate::folders::pack_path;
use crate::replay::{self, Extent, Replay, Writer};

const CHECKPOINT: &str = "checkpoint.jsonl";

/// A folder for a run's results. No other run can take it until every clone is dropped.
///
/// A simulation writes `replay/` and its checkpoint in it. Opening one blocks.
#[derive(Clone, Debug)]
pub struct OutputDir {
    path: PathBuf,
    mode: Mode,
    _lock: Arc<Lock>,
}

#[derive(Clone, Copy, Debug)]
enum Mode {
    Create,
    Overwrite,
    Reopen,
}

impl OutputDir {
    /// Creates the folder, or takes an empty one. If it holds anything, this fails with
    /// [`Occupied`](ErrorKind::Occupied) and touches nothing.
    pub fn create(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        fs::create_dir_all(&path).in_file(&path)?;
        match names(&path)?.iter().any(|name| name != Lock::FILE) {
            true => Err(Error::new(ErrorKind::Occupied, "the folder is not empty")).in_file(&path),
            false => Self::lock(path, Mode::Create),
        }
    }

    /// As [`create`](Self::create), but the folder may hold files. Once a simulation has started in
    /// it, an earlier one's checkpoint, replay tables and their CSV files are gone. Others stay.
    pub fn overwrite(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        fs::create_dir_all(&path).in_file(&path)?;
        Self::lock(path, Mode::Overwrite)
    }

    /// Takes the folder of an earlier run, to [resume](crate::SimulationBuilder::resume) in it.
    /// Resuming drops the rows that were recorded after the checkpoint, and takes the run's
    /// [folders](crate::Folders) back to it.
    pub fn reopen(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        Replay::open(&path)?;
        Self::lock(path, Mode::Reopen)
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the simulation [keeps](crate::SimulationBuilder::checkpoint_every) its checkpoint.
    pub fn checkpoint_path(&self) -> PathBuf {
        self.path.join(CHECKPOINT)
    }

    /// Writes each replay table [as CSV](crate::Table::write_csv), to `<table>.csv` in the folder.
    pub fn export_csv(&self) -> Result<()> {
        let replay = Replay::open(&self.path)?;
        replay.tables().try_for_each(|name| replay.table(name)?.write_csv(self.csv_path(name)))
    }

    /// Readies the tables for a run, and says whether they go on from `checkpoint`'s.
    pub(crate) fn begin(&self, checkpoint: Option<&Extent>) -> Result<(Writer, bool)> {
        let tables = self.path.join(replay::FOLDER);
        match (self.mode, checkpoint) {
            (Mode::Reopen, Some(extent)) => return Ok((Writer::reopen(tables, extent)?, true)),
            (Mode::Reopen, None) => {
                let text = "a reopened folder needs a checkpoint that was made in it";
                return Err(Error::new(ErrorKind::Occupied, text)).in_file(&self.path);
            }
            (Mode::Create, _) if tables.exists() => {
                let text = "another simulation has written to it";
                return Err(Error::new(ErrorKind::Occupied, text)).in_file(&self.path);
            }
            (Mode::Create, _) => {}
            (Mode::Overwrite, _) => {
                let earlier = Replay::open(&self.path).ok();
                let exports = earlier.iter().flat_map(Replay::tables).map(|it| self.csv_path(it));
                for file in exports
                    .chain([self.checkpoint_path(), pack_path(&self.checkpoint_path())])
                    .filter(|file| file.exists())
                {
                    fs::remove_file(&file).in_file(&file)?;
                }
            }
        }
        Ok((Writer::create(tables)?, false))
    }

    /// Whether it goes on with an earlier run.
    pub(crate) fn is_reopened(&self) -> bool {
        matches!(self.mode, Mode::Reopen)
    }

    /// Whether what an earlier run did in it may be replaced.
    pub(crate) fn replaces(&self) -> bool {
        !matches!(self.mode, Mode::Create)
    }

    fn csv_path(&self, table: &str) -> PathBuf {
        self.path.join(format!("{table}.csv"))
    }

    fn lock(path: PathBuf, mode: Mode) -> Result<Self> {
        match Lock::file(path.join(Lock::FILE))? {
            Some(lock) => Ok(Self { path, mode, _lock: Arc::new(lock) }),
            None => Err(Error::new(ErrorKind::Occupied, "another run is using it")).in_file(&path),
        }
    }
}

fn names(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).in_file(folder)?;
    entries.map(|entry| Ok(entry.in_file(folder)?.file_name().to_string_lossy().into())).collect()
}
