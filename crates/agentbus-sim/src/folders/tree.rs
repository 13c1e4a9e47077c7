//! What one folder holds: how to find that out, and how to bring it back.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use agentbus_files::Lock;
use serde::{Deserialize, Serialize};

use super::pack::{CHUNK, ChunkId, Pack};
use crate::error::{Error, InFile, Result};

const MAX_ENTRIES: usize = 100_000;
const MAX_BYTES: u64 = 4 << 30;

/// By their paths within the folder, so a folder comes before what it holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<(Name, TreeEntry)>", into = "Vec<(Name, TreeEntry)>")]
pub(super) struct Tree(BTreeMap<PathBuf, TreeEntry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TreeEntry {
    Folder,
    File { mode: u32, chunks: Vec<ChunkId> },
    Link(Name),
}

/// A path, which a script may have given bytes that are no text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Name {
    Text(String),
    Other(OsString),
}

impl From<PathBuf> for Name {
    fn from(path: PathBuf) -> Self {
        let portable = |text: String| text.replace(std::path::MAIN_SEPARATOR, "/");
        path.into_os_string().into_string().map(portable).map_or_else(Self::Other, Self::Text)
    }
}

impl Name {
    fn path(&self) -> &Path {
        match self {
            Self::Text(text) => text.as_ref(),
            Self::Other(other) => other.as_ref(),
        }
    }
}

impl From<Tree> for Vec<(Name, TreeEntry)> {
    fn from(tree: Tree) -> Self {
        tree.0.into_iter().map(|(path, entry)| (path.into(), entry)).collect()
    }
}

/// No path may lead out of the folder, whether by `..`, from the root or through a link.
impl TryFrom<Vec<(Name, TreeEntry)>> for Tree {
    type Error = String;

    fn try_from(entries: Vec<(Name, TreeEntry)>) -> Result<Self, String> {
        let mut tree = BTreeMap::new();
        for (name, entry) in entries {
            let path = name.path();
            let is_folder =
                |it: &Path| it == Path::new("") || tree.get(it) == Some(&TreeEntry::Folder);
            let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)))
                && path.parent().is_some_and(is_folder);
            if !is_inside || tree.insert(path.to_owned(), entry).is_some() {
                return Err(format!("the path `{}` has no place in its folder", path.display()));
            }
        }
        Ok(Self(tree))
    }
}

/// A tree, with what tells whether each of its files has changed since.
#[derive(Default)]
pub(super) struct Scan {
    pub(super) tree: Arc<Tree>,
    stamps: HashMap<PathBuf, Stamp>,
}

#[derive(PartialEq)]
struct Stamp {
    length: u64,
    changed: SystemTime,
    inode: u64,
}

impl Scan {
    /// Reads the files that have changed since this scan, and adds their chunks to `pack`. It gives
    /// nothing if there is no such folder. Pipes, sockets and devices are left out.
    pub(super) fn again(&self, root: &Path, pack: Option<&Pack>) -> Result<Option<Self>> {
        if !root.try_exists().in_file(root)? {
            return Ok(None);
        }
        let (mut tree, mut stamps, mut bytes) = (BTreeMap::new(), HashMap::new(), 0_u64);
        let (mut folders, began) = (vec![PathBuf::new()], SystemTime::now());
        while let Some(folder) = folders.pop() {
            for found in fs::read_dir(root.join(&folder)).in_file(root.join(&folder))? {
                let found = found.in_file(root.join(&folder))?;
                let (path, whole) = (folder.join(found.file_name()), found.path());
                let metadata = found.metadata().in_file(&whole)?;
                bytes = bytes.saturating_add(metadata.len());
                if tree.len() == MAX_ENTRIES || bytes > MAX_BYTES {
                    let text = "a checkpoint holds 100,000 files and 4 GiB of a folder";
                    return Err(Error::limit(text)).in_file(root);
                }
                let entry = if metadata.is_dir() {
                    folders.push(path.clone());
                    TreeEntry::Folder
                } else if metadata.is_symlink() {
                    TreeEntry::Link(fs::read_link(&whole).in_file(&whole)?.into())
                } else if metadata.is_file() && path != Path::new(Lock::FILE) {
                    let stamp = Stamp::of(&metadata).filter(|stamp| stamp.is_settled(began));
                    let is_same = stamp.is_some() && self.stamps.get(&path) == stamp.as_ref();
                    stamps.extend(stamp.map(|stamp| (path.clone(), stamp)));
                    match self.tree.0.get(&path).filter(|_| is_same) {
                        Some(entry) => entry.clone(),
                        None => {
                            TreeEntry::File { mode: mode(&metadata), chunks: chunks(&whole, pack)? }
                        }
                    }
                } else {
                    continue;
                };
                tree.insert(path, entry);
            }
        }
        let tree = if tree == self.tree.0 { self.tree.clone() } else { Arc::new(Tree(tree)) };
        Ok(Some(Self { tree, stamps }))
    }
}

impl Stamp {
    /// Unlike the time of modification, that of the last change cannot be set back.
    #[cfg(unix)]
    fn of(file: &Metadata) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        let since =
            Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        let changed = SystemTime::UNIX_EPOCH.checked_add(since)?;
        Some(Self { length: file.len(), changed, inode: file.ino() })
    }

    #[cfg(not(unix))]
    fn of(file: &Metadata) -> Option<Self> {
        Some(Self { length: file.len(), changed: file.modified().ok()?, inode: 0 })
    }

    /// A file that changed just now could change again within the same tick of the file system's clock.
    fn is_settled(&self, now: SystemTime) -> bool {
        let since_1970 = self.changed.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let tick = Duration::from_millis(if since_1970.subsec_nanos() == 0 { 2000 } else { 50 });
        now.duration_since(self.changed).is_ok_and(|age| age > tick)
    }
}

fn chunks(path: &Path, pack: Option<&Pack>) -> Result<Vec<ChunkId>> {
    let (file, mut ids, mut bytes) = (File::open(path).in_file(path)?, Vec::new(), Vec::new());
    while (&file).take(CHUNK as u64).read_to_end(&mut bytes).in_file(path)? > 0 {
        let id = ChunkId::of(&bytes);
        pack.map_or(Ok(()), |pack| pack.add(id, &bytes))?;
        ids.push(id);
        bytes.clear();
    }
    Ok(ids)
}

impl Tree {
    /// What a folder holds now, if it exists.
    pub(super) fn of(root: &Path) -> Result<Option<Arc<Self>>> {
        Ok(Scan::default().again(root, None)?.map(|scan| scan.tree))
    }

    pub(super) fn chunks(&self) -> impl Iterator<Item = ChunkId> {
        self.0.values().flat_map(|entry| match entry {
            TreeEntry::File { chunks, .. } => chunks.iter().copied(),
            _ => [].iter().copied(),
        })
    }

    /// Makes a folder hold exactly this, and writes only what differs. After a kill it can run again.
    pub(super) fn restore(&self, root: &Path, pack: &Pack) -> Result<()> {
        fs::create_dir_all(root).in_file(root)?;
        let now = Self::of(root)?.unwrap_or_default();
        for (path, entry) in now.0.iter().rev().filter(|(path, it)| self.0.get(*path) != Some(it)) {
            let path = root.join(path);
            let is_folder = *entry == TreeEntry::Folder;
            if is_folder { fs::remove_dir_all(&path) } else { fs::remove_file(&path) }
                .in_file(path)?;
        }
        for (path, entry) in self.0.iter().filter(|(path, it)| now.0.get(*path) != Some(it)) {
            let path = root.join(path);
            match entry {
                TreeEntry::Folder => fs::create_dir(&path).in_file(path)?,
                TreeEntry::Link(target) => link(target.path(), &path).in_file(path)?,
                TreeEntry::File { mode, chunks } => {
                    let mut file = File::create_new(&path).in_file(&path)?;
                    set_mode(&file, *mode).in_file(&path)?;
                    chunks
                        .iter()
                        .try_for_each(|&id| file.write_all(&pack.get(id)?).in_file(&path))?;
                }
            }
        }
        Ok(())
    }
}

cfg_select! {
    unix => {
        use std::os::unix::fs::{PermissionsExt, symlink as link};

        fn mode(file: &Metadata) -> u32 {
            file.permissions().mode() & 0o777
        }

        fn set_mode(file: &File, mode: u32) -> io::Result<()> {
            file.set_permissions(fs::Permissions::from_mode(mode & 0o777))
        }
    }
    _ => {
        fn mode(_: &Metadata) -> u32 {
            0o644
        }

        fn set_mode(_: &File, _: u32) -> io::Result<()> {
            Ok(())
        }

        fn link(_: &Path, _: &Path) -> io::Result<()> {
            Err(io::Error::new(io::ErrorKind::Unsupported, "links are restored only on Unix"))
        }
    }
}
