//! Finds episodes in `memory/episodes.jsonl`, and skips lines that are none.

use std::path::Path;

use agentbus_files::{ErrorKind, JsonLines, LinesBackwards};

use super::episode::Episode;
use crate::error::{InFile, Result};
use crate::folder::ManagedFile;

/// The last `limit` episodes that are `wanted`. It reads no further back than it must.
pub(crate) fn newest_first(
    root: &Path,
    limit: usize,
    wanted: impl Fn(&Episode) -> bool,
) -> Result<Vec<Episode>> {
    let (path, mut found) = (ManagedFile::Episodes.path(root), Vec::new());
    if !path.try_exists().in_file(&path)? {
        return Ok(found);
    }
    let mut lines = LinesBackwards::open(path)?;
    while found.len() < limit
        && let Some(line) = lines.next_line()?
    {
        found.extend(serde_json::from_slice(&line).ok().filter(&wanted));
    }
    Ok(found)
}

/// The first `limit` episodes that are `wanted`.
pub(crate) fn oldest_first(
    root: &Path,
    limit: usize,
    wanted: impl Fn(&Episode) -> bool,
) -> Result<Vec<Episode>> {
    let path = ManagedFile::Episodes.path(root);
    if !path.try_exists().in_file(&path)? {
        return Ok(Vec::new());
    }
    let keep = |line: &agentbus_files::Result<Episode>| match line {
        Ok(episode) => wanted(episode),
        Err(error) => error.kind() != ErrorKind::Invalid,
    };
    JsonLines::open(path)?.values().filter(keep).take(limit).map(|line| Ok(line?)).collect()
}
