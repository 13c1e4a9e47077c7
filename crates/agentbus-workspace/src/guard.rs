//! Keeps scripts from changing the files that say what a person may read and run.
//!
//! Landlock cannot take a file out of a folder that a script may write. So these files are backed up
//! before each script, and put back after it. The backup is also kept beside the workspace, out of the
//! script's reach, for the next holder to find after a kill.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use agentbus_files::Version;
use agentbus_sim::files::write_atomically;
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::disk::if_exists;
use crate::error::{InFile, Result, invalid, too_much};
use crate::folder::{Folder, ManagedFile, Stored, overlap};
use crate::identity::Identity;
use crate::script::ScriptOutput;

const MAX_BYTES: u64 = 128 << 20;
const MAX_ENTRIES: usize = 100_000;
const MAX_LINKS: u8 = 40;

/// The journal is among them, as it can replace the others.
const FIXED: [ManagedFile; 3] = [ManagedFile::Config, ManagedFile::Agent, ManagedFile::Journal];
/// This process follows a link in their place, and a script can move a folder that holds a link.
const WRITABLE: [ManagedFile; 6] = [
    ManagedFile::Summary,
    ManagedFile::Episodes,
    ManagedFile::MemoryState,
    ManagedFile::Todos,
    ManagedFile::TodoArchive,
    ManagedFile::Values,
];

/// A workspace, with the folders that its skills come from.
pub(crate) struct Guard {
    pub(crate) folder: Folder,
    pub(crate) skills: Vec<PathBuf>,
}

impl Guard {
    /// Runs a script, which fails if anything had to be put back.
    pub(crate) async fn around(&self, script: impl Future<Output = ScriptOutput>) -> ScriptOutput {
        self.try_around(script).await.unwrap_or_else(ScriptOutput::refused)
    }

    async fn try_around(&self, script: impl Future<Output = ScriptOutput>) -> Result<ScriptOutput> {
        let _alone = self.folder.without_scripts().await;
        let (folder, skills) = (self.folder.clone(), self.skills.clone());
        let begin = move |root: &Path| {
            recover(root)?;
            let backup = Backup::of(root, &skills)?;
            write_atomically(backup_path(root), serde_json::to_vec(&backup)?)?;
            Ok(Pending { folder, backup: Some(backup) })
        };
        let mut pending = self.folder.run(begin).await?;
        let output = script.await;
        match self.folder.run(move |_| pending.restore()).await?.first() {
            None => Ok(output),
            Some(path) => {
                Err(invalid("it is protected, so the script's change was taken back")).in_file(path)
            }
        }
    }

    /// Whether writing this path, which has no link in it, would change what is guarded.
    pub(crate) fn covers(root: &Path, skills: &[PathBuf], path: &Path) -> Result<bool> {
        let backup = Backup::of(root, skills)?;
        let mut fixed = backup.entries.iter().filter(|(_, it)| !matches!(it, BackupEntry::NoLink));
        Ok(fixed.any(|(fixed, _)| overlap(path, fixed)))
    }
}

/// Puts back what a script changed before its host was killed.
pub(crate) fn recover(root: &Path) -> Result<()> {
    let path = backup_path(root);
    let Some(bytes) = if_exists(fs::read(&path)).in_file(&path)? else { return Ok(()) };
    for path in serde_json::from_slice::<Backup>(&bytes).in_file(path)?.restore(root)? {
        tracing::warn!(file = %path.display(), "a change during a script was taken back");
    }
    remove_backup(root)
}

/// Removes the backup of a workspace.
pub(crate) fn remove_backup(root: &Path) -> Result<()> {
    if_exists(fs::remove_file(backup_path(root))).in_file(backup_path(root)).map(drop)
}

fn backup_path(root: &Path) -> PathBuf {
    root.with_file_name(format!(".{}.guard", root.file_name().unwrap_or_default().display()))
}

/// It also restores the backup when it is dropped, as a checkpoint may follow a turn that has timed out.
struct Pending {
    folder: Folder,
    backup: Option<Backup>,
}

impl Pending {
    fn restore(&mut self) -> Result<Vec<PathBuf>> {
        let Some(backup) = self.backup.take() else { return Ok(Vec::new()) };
        let changed = backup.restore(self.folder.root())?;
        remove_backup(self.folder.root()).map(|()| changed)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Err(error) = self.restore() {
            tracing::warn!(%error, "a script's changes are left for the next open to take back");
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Backup {
    schema_version: Version<1>,
    /// By their paths in the workspace, so a folder comes before what it holds.
    entries: BTreeMap<PathBuf, BackupEntry>,
    /// A hook may change `AGENT.json`, as long as these skills stay disabled.
    disabled: BTreeSet<String>,
    #[serde(skip)]
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum BackupEntry {
    /// Anything may be here but a link.
    NoLink,
    Absent,
    /// It holds only what the backup has.
    Folder,
    File {
        hex: String,
        mode: u32,
    },
    Link(PathBuf),
}

impl Backup {
    fn of(root: &Path, skills: &[PathBuf]) -> Result<Self> {
        let mut backup = Self { disabled: disabled(root)?, ..Self::default() };
        for path in FIXED.map(|it| it.path(root)).iter().chain(skills) {
            backup.add(root, path, true, 0)?;
        }
        WRITABLE.iter().try_for_each(|it| backup.add(root, &it.path(root), false, 0))?;
        Ok(backup)
    }

    /// Records the way to a path, through all of its links, and if it `is_fixed` what is there.
    fn add(&mut self, root: &Path, path: &Path, is_fixed: bool, links: u8) -> Result<()> {
        let (mut at, mut rest) = (PathBuf::new(), path.components());
        while let Some(part) = rest.next() {
            if part == Component::ParentDir {
                at.pop();
                continue;
            }
            at.push(part);
            let target = fs::read_link(&at).ok();
            if let Ok(inside) = at.strip_prefix(root) {
                let entry = target.clone().map_or(BackupEntry::NoLink, BackupEntry::Link);
                self.entries.entry(inside.into()).or_insert(entry);
            }
            if let Some(target) = target {
                at.pop();
                return match links {
                    MAX_LINKS => Ok(()),
                    _ => self.add(root, &at.join(target).join(rest), is_fixed, links + 1),
                };
            }
        }
        let Ok(inside) = at.strip_prefix(root) else { return Ok(()) };
        if !is_fixed || !matches!(self.entries.get(inside), Some(BackupEntry::NoLink)) {
            return Ok(());
        }
        let found = at.symlink_metadata().ok();
        self.bytes = self.bytes.saturating_add(found.as_ref().map_or(0, fs::Metadata::len));
        if self.bytes > MAX_BYTES || self.entries.len() > MAX_ENTRIES {
            let text = "a workspace's own skills may have 100,000 files and 128 MiB";
            return Err(too_much(text)).in_file(at);
        }
        let entry = match &found {
            None => BackupEntry::Absent,
            Some(found) if found.is_dir() => BackupEntry::Folder,
            Some(found) if found.is_file() => BackupEntry::File {
                hex: hex::encode(fs::read(&at).in_file(&at)?),
                mode: mode(found),
            },
            Some(_) => BackupEntry::NoLink,
        };
        self.entries.insert(inside.into(), entry);
        if found.is_some_and(|it| it.is_dir()) {
            for child in fs::read_dir(&at).in_file(&at)? {
                self.add(root, &child.in_file(&at)?.path(), true, 0)?;
            }
        }
        Ok(())
    }

    /// Gives the paths that it had to put back. It follows no link, and can run again after a kill.
    fn restore(&self, root: &Path) -> Result<Vec<PathBuf>> {
        let mut changed = Vec::new();
        for (inside, entry) in &self.entries {
            let path = root.join(inside).components().collect::<PathBuf>();
            // A script can change modes, and so could keep this process out.
            if path.symlink_metadata().is_ok_and(|it| it.is_dir() && mode(&it) & 0o500 != 0o500) {
                set_mode(&path, 0o700).in_file(&path)?;
            }
            let found = path.symlink_metadata().ok();
            let is_same = match (entry, &found) {
                (BackupEntry::NoLink, _) => !found.as_ref().is_some_and(|it| it.is_symlink()),
                (BackupEntry::Absent, _) => found.is_none(),
                (_, None) => false,
                (BackupEntry::Folder, Some(found)) => found.is_dir(),
                (BackupEntry::Link(target), _) => {
                    fs::read_link(&path).is_ok_and(|it| it == *target)
                }
                (BackupEntry::File { .. }, Some(found))
                    if inside == Path::new(ManagedFile::Agent.name()) =>
                {
                    found.is_file() && disabled(root).is_ok_and(|it| it.is_superset(&self.disabled))
                }
                (BackupEntry::File { hex, mode: before }, Some(found)) => {
                    (found.is_file() && mode(found) == *before)
                        && found.len() == hex.len() as u64 / 2
                        && fs::read(&path).is_ok_and(|it| hex::encode(it) == *hex)
                }
            };
            if !is_same {
                put_back(root, &path, entry).in_file(&path)?;
                changed.push(inside.clone());
            }
            if matches!(entry, BackupEntry::Folder) {
                for child in fs::read_dir(&path).in_file(&path)? {
                    let child = inside.join(child.in_file(&path)?.file_name());
                    if !self.entries.contains_key(&child) {
                        put_back(root, &root.join(&child), &BackupEntry::Absent).in_file(&child)?;
                        changed.push(child);
                    }
                }
            }
        }
        Ok(changed)
    }
}

fn put_back(root: &Path, path: &Path, entry: &BackupEntry) -> Result<()> {
    let above: Vec<_> = path.ancestors().skip(1).take_while(|it| it.starts_with(root)).collect();
    for folder in above.into_iter().rev() {
        if !folder.is_dir() {
            remove(folder)?;
            fs::create_dir(folder)?;
        }
        set_mode(folder, mode(&folder.metadata()?) | 0o700)?;
    }
    remove(path)?;
    match entry {
        BackupEntry::NoLink | BackupEntry::Absent => {}
        BackupEntry::Folder => fs::create_dir(path)?,
        BackupEntry::Link(target) => link(target, path)?,
        BackupEntry::File { hex, mode } => {
            write_atomically(path, hex::decode(hex).map_err(|it| invalid(it.to_string()))?)?;
            set_mode(path, *mode)?;
        }
    }
    Ok(())
}

/// Also removes folders whose modes forbid it.
fn remove(path: &Path) -> Result<()> {
    if !path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        return Ok(if_exists(fs::remove_file(path)).map(drop)?);
    }
    let mut folders = vec![path.to_owned()];
    if fs::remove_dir_all(path).is_err() {
        while let Some(folder) = folders.pop() {
            set_mode(&folder, 0o700)?;
            let children = fs::read_dir(folder)?.flatten();
            let inner = children.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
            folders.extend(inner.map(|it| it.path()));
        }
        fs::remove_dir_all(path)?;
    }
    Ok(())
}

fn disabled(root: &Path) -> Result<BTreeSet<String>> {
    let mut identity = Stored::<Identity>::read(root, ManagedFile::Agent)?;
    identity.complete(&Config::default())?;
    Ok(std::mem::take(&mut identity.skills.disabled))
}

cfg_select! {
    unix => {
        use std::os::unix::fs::{PermissionsExt, symlink as link};

        fn mode(found: &fs::Metadata) -> u32 {
            found.permissions().mode() & 0o7777
        }

        fn set_mode(path: &Path, mode: u32) -> std::io::Result<()> {
            fs::set_permissions(path, fs::Permissions::from_mode(mode))
        }
    }
    _ => {
        fn mode(_: &fs::Metadata) -> u32 {
            0o700
        }

        fn set_mode(_: &Path, _: u32) -> std::io::Result<()> {
            Ok(())
        }

        fn link(_: &Path, _: &Path) -> std::io::Result<()> {
            Err(std::io::Error::other("links are put back only on Unix"))
        }
    }
}
