//! Reaches files by paths that a model gave, which must not lead out of one folder.

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use agentbus_files::read_text_from;
use agentbus_sim::files::write_atomically;
use cap_std::fs::Dir;

use super::layout::PROTECTED;
use crate::disk::if_exists;
use crate::error::{InFile, Result, invalid, too_much};

const LARGEST_FILE: u64 = 4 << 20;
const MAX_ENTRIES: usize = 10_000;

/// A folder that no path can leave, whether by `..`, from the root or through a link.
pub(crate) struct Confined<'a> {
    root: &'a Path,
    dir: Dir,
}

/// The files under a folder, in order.
pub(crate) struct Listing {
    pub(crate) files: Vec<String>,
    pub(crate) is_cut: bool,
}

impl<'a> Confined<'a> {
    pub(crate) fn open(root: &'a Path) -> Result<Self> {
        let dir = Dir::open_ambient_dir(root, cap_std::ambient_authority()).in_file(root)?;
        Ok(Self { root, dir })
    }

    /// The whole path of a file that is in the folder.
    pub(crate) fn locate(&self, path: &str) -> Result<PathBuf> {
        self.check_is_file(path.as_ref()).in_file(path)?;
        Ok(self.root.join(self.dir.canonicalize(path).in_file(path)?))
    }

    pub(crate) fn read(&self, path: &str) -> Result<String> {
        self.check_is_file(path.as_ref()).in_file(path)?;
        read_text_from(self.dir.open(path).in_file(path)?, LARGEST_FILE).in_file(path)
    }

    /// How many bytes reading it takes at most.
    pub(crate) fn cost(&self, path: &str) -> usize {
        self.dir.metadata(path).map_or(0, |file| file.len().min(LARGEST_FILE)) as usize
    }

    /// Looks at up to 10,000 entries, and follows no link to a folder.
    pub(crate) fn list(&self, path: &str) -> Result<Listing> {
        let start = self.dir.canonicalize(Path::new(".").join(path)).in_file(path)?;
        let (mut files, mut seen, mut folders) = (Vec::new(), 0, vec![start]);
        let name = |path: &Path| {
            let parts = path.iter().filter(|part| *part != ".").map(|part| part.to_string_lossy());
            parts.collect::<Vec<_>>().join("/")
        };
        files.extend(folders.pop_if(|start| self.dir.is_file(start)).as_deref().map(name));
        while let Some(folder) = folders.pop().filter(|_| seen <= MAX_ENTRIES) {
            for entry in self.dir.read_dir(&folder).in_file(&folder)?.take(MAX_ENTRIES + 1 - seen) {
                let entry = entry.in_file(&folder)?;
                let path = folder.join(entry.file_name());
                seen += 1;
                if entry.file_type().in_file(&path)?.is_dir() {
                    folders.push(path);
                } else if self.dir.is_file(&path) {
                    files.push(name(&path));
                }
            }
        }
        files.sort();
        Ok(Listing { files, is_cut: seen > MAX_ENTRIES })
    }

    /// Replaces a file of a workspace, or with `append` adds to it, all at once. The workspace's
    /// own files are refused, and a path that `is_reserved` once its links are followed.
    pub(crate) fn write(
        &self,
        path: &str,
        content: &str,
        append: bool,
        is_reserved: impl FnOnce(&Path) -> Result<bool>,
    ) -> Result<()> {
        let target = self.resolve(path.as_ref()).in_file(path)?;
        let mut own = PROTECTED.iter().filter_map(|it| self.within(it.as_ref()));
        if own.any(|protected| overlap(&target, &protected)) || is_reserved(&target)? {
            return Err(invalid("it is protected, and tools cannot write it")).in_file(path);
        }
        let mut bytes = Vec::new();
        if self.dir.exists(&target) {
            self.check_is_file(&target).in_file(path)?;
            if append {
                let old = self.dir.open(&target).in_file(path)?;
                old.take(LARGEST_FILE + 1).read_to_end(&mut bytes).in_file(path)?;
            }
        }
        bytes.extend(content.as_bytes());
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(too_much("it would be larger than 4 MiB")).in_file(path);
        }
        if let Some(parent) = target.parent() {
            self.dir.create_dir_all(parent).in_file(path)?;
        }
        write_atomically(self.root.join(target), bytes)
    }

    /// Where a path leads, with no link and no `..` left in it. Its end need not exist.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let path = Path::new(".").join(path);
        for start in path.ancestors() {
            if if_exists(self.dir.symlink_metadata(start))?.is_none() {
                continue;
            }
            let rest = path.components().skip(start.components().count());
            if !rest.clone().all(|part| matches!(part, Component::Normal(_))) {
                break;
            }
            let start = self.dir.canonicalize(start)?;
            return Ok(start
                .components()
                .filter(|it| *it != Component::CurDir)
                .chain(rest)
                .collect());
        }
        Err(invalid("it leads through a folder that does not exist"))
    }

    /// Where in the folder a path of ours leads, if it leads into it.
    fn within(&self, path: &Path) -> Option<PathBuf> {
        let whole = self.root.join(path);
        let whole = whole.canonicalize().unwrap_or(whole);
        let inside = whole.strip_prefix(self.root).ok()?;
        self.resolve(inside).ok()
    }

    /// Opening a pipe or a device could wait for ever.
    fn check_is_file(&self, path: &Path) -> Result<()> {
        match self.dir.metadata(path)?.is_file() {
            true => Ok(()),
            false => Err(invalid("it is not a file")),
        }
    }
}

/// Whether one path is, or is above, the other. Some file systems ignore letter case.
pub(crate) fn overlap(a: &Path, b: &Path) -> bool {
    a.iter().zip(b).all(|(a, b)| a.eq_ignore_ascii_case(b))
}
