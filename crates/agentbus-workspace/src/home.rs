//! Reads a held folder, and stores what has changed.

use std::sync::Arc;

use agentbus::Context;
use agentbus_sim::Toolbox;
use tokio::sync::OwnedSemaphorePermit;

use crate::contents::Contents;
use crate::error::{InFile, Result, invalid};
use crate::folder::Folder;
use crate::guard;
use crate::setup::Setup;
use crate::skill::Source;

/// What outlasts a piece of work.
#[derive(Clone, Debug)]
pub(crate) struct Home {
    pub(crate) folder: Folder,
    pub(crate) setup: Setup,
    pub(crate) toolbox: Toolbox,
    /// Its share of the open files that a simulation allows its persons.
    pub(crate) _permit: Option<Arc<OwnedSemaphorePermit>>,
}

impl Home {
    /// Each piece of work starts from the files, so edits by hand count and nothing goes stale.
    pub(crate) async fn read(&self) -> Result<Contents> {
        let dirs = self.toolbox.environment().skill_dirs().into_iter();
        let sources = dirs.map(|(module, dir)| Source::named(format!("env:{module}"), dir));
        let (setup, sources) = (self.setup.clone(), sources.collect());
        let contents = self
            .folder
            .run_recovered(guard::recover, move |root| Contents::read(root, &setup, sources))
            .await?;
        match (contents.definition.identity.id(), self.toolbox.id()) {
            (found, expected) if found == expected => Ok(contents),
            (found, expected) => {
                let fault = format!("this is the workspace of agent {found}, not {expected}");
                Err(invalid(fault)).in_file(self.folder.root())
            }
        }
    }

    pub(crate) async fn store(&self, contents: &mut Contents) -> Result<()> {
        let commit = contents.changes()?;
        self.folder.run(|root| commit.store(root)).await
    }
}

/// Drops `work`, and with it any script, once the handler's message is cancelled.
pub(crate) async fn unless_cancelled<T>(
    ctx: Option<&Context>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    match ctx {
        Some(ctx) => ctx.cancellable(work).await?,
        None => work.await,
    }
}
