//! Writes, checks and restores archives.

use std::path::Path;

use agentbus::ops::ArchiveSummary;
use futures_util::TryStreamExt;
use tempfile::NamedTempFile;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use crate::client::Client;
use crate::store::Store;
use crate::text::{Result, progress};

const BAR: &str = "{spinner} {msg} {wide_bar} {bytes}/{total_bytes}";

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file gets its name once it has been found whole. Only its owner may read it.
pub(crate) async fn backup(client: &Client, path: &Path) -> Result<ArchiveSummary> {
    let failed =
        |cause: &dyn std::fmt::Display| format!("cannot write {}: {cause}", path.display());
    if path.exists() {
        return Err(failed(&"it exists").into());
    }
    let partial = NamedTempFile::with_prefix_in("unfinished-backup-", folder_of(path))
        .map_err(|it| failed(&it))?;
    let (mut file, bar) =
        (File::from_std(partial.reopen()?), progress("{spinner} downloading {bytes}"));
    let mut chunks = client.fetch("backup", None).await?.into_data_stream();
    while let Some(chunk) =
        chunks.try_next().await.map_err(|cause| format!("the backup was broken off: {cause}"))?
    {
        file.write_all(&chunk).await.map_err(|it| failed(&it))?;
        bar.inc(chunk.len() as u64);
    }
    async { file.flush().await.and(file.sync_all().await) }.await.map_err(|it| failed(&it))?;
    drop(bar);
    let summary = verify(partial.path()).await?;
    partial.persist_noclobber(path).map_err(|it| failed(&it))?;
    Ok(summary)
}

async fn open(path: &Path) -> Result<(File, u64)> {
    let file = File::open(path)
        .await
        .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    let len = file.metadata().await?.len();
    Ok((file, len))
}

pub(crate) async fn verify(path: &Path) -> Result<ArchiveSummary> {
    let ((file, len), bar) = (open(path).await?, progress(BAR).with_message("checking"));
    bar.set_length(len);
    Ok(ArchiveSummary::read(bar.wrap_async_read(file)).await?)
}

/// A new file gets its name once it is complete.
pub(crate) async fn restore(path: &Path, store: Store<'_>) -> Result<ArchiveSummary> {
    let ((file, len), bar) = (
        open(path).await?,
        progress("{spinner} checking, and then restoring: {bytes} of twice {total_bytes}"),
    );
    bar.set_length(len);
    let archive = bar.wrap_async_read(file);
    let target = match store {
        Store::File(target) if !target.exists() => target,
        store => return Ok(store.builder().restore(archive).await?),
    };
    let failed =
        |cause: &dyn std::fmt::Display| format!("cannot write {}: {cause}", target.display());
    let mut log = target.as_os_str().to_owned();
    log.push("-wal");
    if Path::new(&log).exists() {
        return Err(failed(&"the write-ahead log (`-wal`) of an earlier file is there").into());
    }
    let folder = tempfile::tempdir_in(folder_of(target)).map_err(|it| failed(&it))?;
    let partial = folder.path().join("restored.db");
    let summary = Store::File(&partial).builder().restore(archive).await?;
    tempfile::TempPath::try_from_path(partial)?
        .persist_noclobber(target)
        .map_err(|it| failed(&it))?;
    Ok(summary)
}
