//! Keeps scripts from changing the files that say what a person may read and run.
//!
//! Landlock cannot take a file out of a folder that a script may write. So these files are noted
//! before each script, and put back after it. The note is also kept beside the workspace, out of the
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
use crate::folder::{Folder, Own, Stored, overlap};
use crate::identity::Identity;
use crate::script::ScriptOutput;

const MAX_BYTES: u64 = 128 << 20;
const MAX_ENTRIES: usize = 100_000;
const MAX_LINKS: u8 = 40;

/// The journal is among them, as it can replace the others.
const FIXED: [Own; 3] = [Own::Config, Own::Agent, Own::Journal];
/// This process follows a link in their place, and a script can move a folder that holds a link.
const WRITABLE: [Own; 6] =
    [Own::Summary, Own::Episodes, Own::MemoryState, Own::Todos, Own::TodoArchive, Own::Values];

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
            let note = Note::of(root, &skills)?;
            write_atomically(note_path(root), serde_json::to_vec(&note)?)?;
            Ok(Pending { folder, note: Some(note) })
        };
        let mut pending = self.folder.run(begin).await?;
        let output = script.await;
        match self.folder.run(move |_| pending.settle()).await?.first() {
            None => Ok(output),
            Some(path) => {
                Err(invalid("it is protected, so the script's change was taken back")).in_file(path)
            }
        }
    }

    /// Whether writing this path, which has no link in it, would change what is guarded.
    pub(crate) fn covers(root: &Path, skills: &[PathBuf], path: &Path) -> Result<bool> {
        let note = Note::of(root, skills)?;
        let mut fixed = note.entries.iter().filter(|(_, it)| !matches!(it, Entry::NoLink));
        Ok(fixed.any(|(fixed, _)| overlap(path, fixed)))
    }
}

/// Puts back what a script changed before its host was killed.
pub(crate) fn recover(root: &Path) -> Result<()> {
    let path = note_path(root);
    let Some(bytes) = if_exists(fs::read(&path)).in_file(&path)? else { return Ok(()) };
    for path in serde_json::from_slice::<Note>(&bytes).in_file(path)?.restore(root)? {
        tracing::warn!(file = %path.display(), "a change during a script was taken back");
    }
    forget(root)
}

/// Removes the note of a workspace.
pub(crate) fn forget(root: &Path) -> Result<()> {
    if_exists(fs::remove_file(note_path(root))).in_file(note_path(root)).map(drop)
}

fn note_path(root: &Path) -> PathBuf {
    root.with_file_name(format!(".{}.guard", root.file_name().unwrap_or_default().display()))
}

/// It also settles when it is dropped, as a checkpoint may follow a turn that has timed out.
struct Pending {
    folder: Folder,
    note: Option<Note>,
}

impl Pending {
    fn settle(&mut self) -> Result<Vec<PathBuf>> {
        let Some(note) = self.note.take() else { return Ok(Vec::new()) };
        let changed = note.restore(self.folder.root())?;
        forget(self.folder.root()).map(|()| changed)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Err(error) = self.settle() {
            tracing::warn!(%error, "a script's changes are left for the next open to take back");
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Note {
    schema_version: Version<1>,
    /// By their paths in the workspace, so a folder comes before what it holds.
    entries: BTreeMap<PathBuf, Entry>,
    /// A hook may change `AGENT.json`, as long as these skills stay disabled.
    disabled: BTreeSet<String>,
    #[serde(skip)]
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    /// Anything may be here but a link.
    NoLink,
    Absent,
    /// It holds only what the note has.
    Folder,
    File {
        hex: String,
        mode: u32,
    },
    Link(PathBuf),
}

impl Note {
    fn of(root: &Path, skills: &[PathBuf]) -> Result<Self> {
        let mut note = Self { disabled: disabled(root)?, ..Self::default() };
        for path in FIXED.map(|it| it.path(root)).iter().chain(skills) {
            note.add(root, path, true, 0)?;
        }
        WRITABLE.iter().try_for_each(|it| note.add(root, &it.path(root), false, 0))?;
        Ok(note)
    }

    /// Notes the way to a path, through all of its links, and if it `is_fixed` what is there.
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
                let entry = target.clone().map_or(Entry::NoLink, Entry::Link);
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
        if !is_fixed || !matches!(self.entries.get(inside), Some(Entry::NoLink)) {
            return Ok(());
        }
        let found = at.symlink_metadata().ok();
        self.bytes = self.bytes.saturating_add(found.as_ref().map_or(0, fs::Metadata::len));
        if self.bytes > MAX_BYTES || self.entries.len() > MAX_ENTRIES {
            let text = "a workspace's own skills may have 100,000 files and 128 MiB";
            return Err(too_much(text)).in_file(at);
        }
        let entry = match &found {
            None => Entry::Absent,
            Some(found) if found.is_dir() => Entry::Folder,
            Some(found) if found.is_file() => {
                Entry::File { hex: hex::encode(fs::read(&at).in_file(&at)?), mode: mode(found) }
            }
            Some(_) => Entry::NoLink,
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
                (Entry::NoLink, _) => !found.as_ref().is_some_and(|it| it.is_symlink()),
                (Entry::Absent, _) => found.is_none(),
                (_, None) => false,
                (Entry::Folder, Some(found)) => found.is_dir(),
                (Entry::Link(target), _) => fs::read_link(&path).is_ok_and(|it| it == *target),
                (Entry::File { .. }, Some(found)) if inside == Path::new(Own::Agent.name()) => {
                    found.is_file() && disabled(root).is_ok_and(|it| it.is_superset(&self.disabled))
                }
                (Entry::File { hex, mode: before }, Some(found)) => {
                    (found.is_file() && mode(found) == *before)
                        && found.len() == hex.len() as u64 / 2
                        && fs::read(&path).is_ok_and(|it| hex::encode(it) == *hex)
                }
            };
            if !is_same {
                put_back(root, &path, entry).in_file(&path)?;
                changed.push(inside.clone());
            }
            if matches!(entry, Entry::Folder) {
                for child in fs::read_dir(&path).in_file(&path)? {
                    let child = inside.join(child.in_file(&path)?.file_name());
                    if !self.entries.contains_key(&child) {
                        put_back(root, &root.join(&child), &Entry::Absent).in_file(&child)?;
                        changed.push(child);
                    }
                }
            }
        }
        Ok(changed)
    }
}

fn put_back(root: &Path, path: &Path, entry: &Entry) -> Result<()> {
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
        Entry::NoLink | Entry::Absent => {}
        Entry::Folder => fs::create_dir(path)?,
        Entry::Link(target) => link(target, path)?,
        Entry::File { hex, mode } => {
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
    let mut identity = Stored::<Identity>::read(root, Own::Agent)?;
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
