//! Holds a workspace against every other user.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentbus_files::Lock;
use tokio::sync::{Mutex, MutexGuard};

use super::commit::Commit;
use super::layout::{MEMORY, RUNTIME};
use crate::disk::{self, if_exists};
use crate::error::{InFile, Result, occupied};

/// A workspace that this process holds, until the last clone and the last job are gone.
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    root: Arc<Path>,
    lock: Arc<Mutex<Lock>>,
    script: Arc<Mutex<()>>,
}

impl Folder {
    pub(crate) async fn hold(path: PathBuf) -> Result<Self> {
        disk::run(move || {
            let root = path.canonicalize().in_file(&path)?;
            let text = "the workspace is in use, by another process or elsewhere in this one";
            let lock = Lock::folder(&root)?.ok_or_else(|| occupied(text)).in_file(&path)?;
            Ok(Self { root: root.into(), lock: Arc::new(Mutex::new(lock)), script: Arc::default() })
        })
        .await
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// Waits for the script that is running here, and keeps others from starting.
    pub(crate) async fn without_scripts(&self) -> MutexGuard<'_, ()> {
        self.script.lock().await
    }

    /// Runs a job on the files, after any whose caller has stopped waiting.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (root, lock) = (self.root.clone(), self.lock.clone().lock_owned().await);
        disk::run(move || {
            let _lock = lock;
            job(&root)
        })
        .await
    }

    /// As [`run`](Self::run), after `first`, and once a commit that was interrupted has been finished.
    pub(crate) async fn run_recovered<T: Send + 'static>(
        &self,
        first: fn(&Path) -> Result<()>,
        job: impl FnOnce(&Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _alone = self.without_scripts().await;
        self.run(move |root| {
            first(root)?;
            let was_interrupted = Commit::recover(root)?;
            let folders = if was_interrupted { &[RUNTIME, MEMORY, ""][..] } else { &[RUNTIME] };
            for folder in folders.iter().map(|folder| root.join(folder)) {
                remove_drafts(&folder).in_file(&folder)?;
            }
            job(root)
        })
        .await
    }
}

/// Removes what a kill left of atomic writes.
fn remove_drafts(folder: &Path) -> io::Result<()> {
    for entry in if_exists(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name();
        let random = name.to_str().and_then(|name| name.strip_prefix(".tmp"));
        if random.is_some_and(|it| it.len() == 6 && it.bytes().all(|b| b.is_ascii_alphanumeric())) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
