//! Holds a workspace against every other user.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::commit::Commit;
use super::layout::{LOCK, MEMORY, RUNTIME};
use crate::disk::{self, if_exists};
use crate::error::{InFile, Result, occupied};

/// A holder that has just been dropped or killed may need a moment to let go.
const TRIES: u32 = 25;
const PAUSE: Duration = Duration::from_millis(10);

/// A workspace that this process holds, until the last clone and the last job are gone.
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    root: Arc<Path>,
    lock: Arc<Mutex<Lock>>,
}

#[derive(Debug)]
struct Lock(File);

impl Folder {
    pub(crate) async fn hold(path: PathBuf) -> Result<Self> {
        disk::run(move || {
            let root = path.canonicalize().in_file(&path)?;
            let lock = Lock::take(&root).in_file(&path)?;
            Ok(Self { root: root.into(), lock: Arc::new(Mutex::new(lock)) })
        })
        .await
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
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

    /// As [`run`](Self::run), once a commit that was interrupted has been finished.
    pub(crate) async fn run_recovered<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(|root| {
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

impl Lock {
    fn take(root: &Path) -> Result<Self> {
        let file = if cfg!(unix) { File::open(root)? } else { File::create(root.join(LOCK))? };
        for _ in 0..TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Err(occupied("the workspace is in use, by another process or elsewhere in this one"))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing alone is not enough while a script that is being started shares the descriptor.
        // If this fails, closing still lets go.
        let _ = self.0.unlock();
    }
}
