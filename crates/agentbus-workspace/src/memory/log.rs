//! Finds episodes in `memory/episodes.jsonl`, and skips lines that are none.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use agentbus_sim::__private::JsonLines;

use super::backwards::Backwards;
use super::episode::Episode;
use crate::disk::if_exists;
use crate::error::{ErrorKind, InFile, Result, invalid};
use crate::folder::Own;

/// The last `limit` episodes that are `wanted`. It reads no further back than it must.
pub(crate) fn newest_first(
    root: &Path,
    limit: usize,
    wanted: impl Fn(&Episode) -> bool,
) -> Result<Vec<Episode>> {
    let (path, mut found) = (Own::Episodes.path(root), Vec::new());
    let Some(file) = if_exists(File::open(&path)).in_file(&path)? else { return Ok(found) };
    let mut mark = Vec::new();
    (&file).take(2).read_to_end(&mut mark).in_file(&path)?;
    // To add to it would leave a file that no editor can convert.
    if let [0xff, 0xfe] | [0xfe, 0xff] = mark[..] {
        return Err(invalid("it is UTF-16 at line 1; save it as UTF-8")).in_file(&path);
    }
    let mut lines = Backwards::new(file).in_file(&path)?;
    while found.len() < limit
        && let Some(line) = lines.next_line().in_file(&path)?
    {
        let line = line.trim_ascii();
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        found.extend(serde_json::from_slice(line).ok().filter(&wanted));
    }
    Ok(found)
}

/// The first `limit` episodes that are `wanted`.
pub(crate) fn oldest_first(
    root: &Path,
    limit: usize,
    wanted: impl Fn(&Episode) -> bool,
) -> Result<Vec<Episode>> {
    let path = Own::Episodes.path(root);
    if !path.try_exists().in_file(&path)? {
        return Ok(Vec::new());
    }
    let keep = |line: &Result<Episode>| match line {
        Ok(episode) => wanted(episode),
        Err(error) => error.kind() != ErrorKind::Invalid,
    };
    JsonLines::read(path)?.filter(keep).take(limit).collect()
}
