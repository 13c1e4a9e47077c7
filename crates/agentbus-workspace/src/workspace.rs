//! A folder that an agent holds.

use std::path::{Path, PathBuf};

use agentbus_sim::{SimTime, Toolbox};

use crate::error::Result;
use crate::folder::Folder;
use crate::home::Home;
use crate::setup::Setup;
use crate::time;
use crate::transaction::Transaction;

/// A workspace that this process holds against all others, until it and its transactions are dropped.
///
/// This is where an agent of your own begins. Each [`Transaction`] reads the folder afresh, and has
/// the parts that [`Person`](crate::Person) is made of.
#[derive(Clone, Debug)]
pub struct Workspace(Home);

impl Workspace {
    /// Takes hold of a folder that [`Person::create`](crate::Person::create) has made. In a
    /// simulation, use [`Persons::open`](crate::Persons::open). The toolbox must be that of the
    /// workspace's agent. If the future is dropped, the folder is let go.
    pub async fn open(path: impl Into<PathBuf>, setup: &Setup, toolbox: Toolbox) -> Result<Self> {
        let (folder, setup) = (Folder::hold(path.into()).await?, setup.clone());
        Ok(Self(Home { folder, setup, toolbox, _permit: None }))
    }

    pub(crate) fn new(home: Home) -> Self {
        Self(home)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.0.folder.root()
    }

    /// Begins work that is no step, at this time or else at that of the last step. It finishes any
    /// save that was interrupted. Dropping the future changes nothing else.
    pub async fn begin(&self, time: Option<SimTime>) -> Result<Transaction> {
        let contents = self.0.read().await?;
        let now = match (time, &contents.definition.identity.current_time) {
            (Some(given), _) => time::of(given)?,
            (None, Some(last_step)) => last_step.time,
            (None, None) => time::of(self.0.toolbox.environment().time())?,
        };
        Ok(Transaction::new(self.0.clone(), contents, now, None))
    }

    /// As [`begin`](Self::begin), for a step that begins at `time` and lasts `tick` seconds. It is
    /// counted when it is committed.
    pub async fn begin_step(&self, tick: u64, time: SimTime) -> Result<Transaction> {
        Ok(Transaction::new(self.0.clone(), self.0.read().await?, time::of(time)?, Some(tick)))
    }
}
