//! Decides which folders a run may write to.
//!
//! A hidden file beside the agents' folders is locked while a run has them, and says which run
//! had them last. So a fork can tell its own from those of another, also after a kill.

use std::fs;
use std::io::{Seek, Write};
use std::path::{Component, Path, PathBuf};

use agentbus_files::Lock;
use serde::{Deserialize, Serialize};

use super::name::folder_in;
use super::saved::{Owner, SavedFolders};
use crate::error::{Error, ErrorKind, InFile, Result};

const MAX_RECORD: u64 = 64 << 10;

/// The run that wants folders.
pub(crate) struct Claimant<'a> {
    pub(crate) output: Option<&'a Path>,
    /// Whether it has asked to replace what an earlier run did in that output folder.
    pub(crate) replaces_output: bool,
    pub(crate) arm: Option<&'a str>,
}

/// What the hidden file holds.
#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    /// Where the folders were. If they are elsewhere now, they are a copy.
    root: String,
    /// The way from there to the run's output folder, which a move of both keeps.
    output: Option<String>,
    arm: Option<String>,
}

/// A folder of agents' folders, which no other run can take until this is dropped.
pub(super) struct Claim {
    pub(super) root: PathBuf,
    lock: Lock,
    ours: Record,
    last: Option<Record>,
}

impl Claim {
    /// Takes `root` with whatever it holds, for a run that has no saved folders.
    pub(super) fn as_it_is(root: &Path, run: &Claimant<'_>) -> Result<Self> {
        Self::take(root, run)?
            .ok_or_else(|| occupied("another simulation is using it"))
            .in_file(root)
    }

    /// Takes a place in which the saved folders of `agents` replace nothing but this run's own.
    pub(super) fn to_restore(
        root: &Path,
        agents: &[u64],
        saved: &SavedFolders,
        run: &Claimant<'_>,
    ) -> Result<Self> {
        if run.replaces_output {
            for other in claimed_beside(root)? {
                if let Some(claim) = Self::take(&other, run)?.filter(Self::has_same_output) {
                    return Ok(claim);
                }
            }
        }
        if let Some(claim) = Self::take(root, run)? {
            let goes_on = claim.last.as_ref() == Some(&claim.ours) && run.output.is_none();
            let may_adopt = goes_on || !claim.was_used();
            if claim.is_empty(agents)? || (may_adopt && claim.matches(agents, saved)?) {
                return Ok(claim);
            }
            if !claim.was_used() {
                let text = "its folders differ from the checkpoint's, and no simulation has made \
                            them here; resume on a folder without them, and edit them afterwards";
                return Err(occupied(text)).in_file(root);
            }
        }
        let is_plain = |c: char| c.is_alphanumeric() || "-_".contains(c);
        let arm = run.arm.filter(|arm| arm.len() <= 64 && arm.chars().all(is_plain));
        let mut number = 1_u64;
        loop {
            let other = root.with_added_extension(match (arm, number) {
                (Some(arm), 1) => arm.to_owned(),
                (Some(arm), _) => format!("{arm}.{number}"),
                (None, _) => format!("fork{number}"),
            });
            if !other.try_exists().in_file(&other)?
                && let Some(claim) = Self::take(&other, run)?
            {
                return Ok(claim);
            }
            number += 1;
        }
    }

    /// Whether a simulation has had the folders in this place.
    pub(super) fn was_used(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.root == self.ours.root)
    }

    pub(super) fn has_same_output(&self) -> bool {
        let last = self.last.as_ref().and_then(|last| last.output.as_ref());
        last.is_some() && last == self.ours.output.as_ref()
    }

    pub(super) fn is_empty(&self, agents: &[u64]) -> Result<bool> {
        let mut found = agents.iter().map(|&id| folder_in(&self.root, id).try_exists());
        Ok(found.find(|it| !matches!(it, Ok(false))).transpose().in_file(&self.root)?.is_none())
    }

    /// Notes that the folders are this run's from now on.
    pub(super) fn record(&self) -> Result<()> {
        fs::create_dir_all(&self.root).in_file(&self.root)?;
        let (mut file, json) = (self.lock.as_file(), serde_json::to_vec(&self.ours)?);
        let written = file.rewind().and_then(|()| file.write_all(&json));
        let cut = written.and_then(|()| file.set_len(json.len() as u64));
        cut.and_then(|()| file.sync_data()).in_file(lock_path(&self.root))
    }

    fn matches(&self, agents: &[u64], saved: &SavedFolders) -> Result<bool> {
        for &id in agents {
            if !saved.matches(&Owner::Agent(id), &folder_in(&self.root, id))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// It gives nothing if another run has it now.
    fn take(root: &Path, run: &Claimant<'_>) -> Result<Option<Self>> {
        let Some(lock) = Lock::file(lock_path(root))? else { return Ok(None) };
        let last = agentbus_files::read_text_from(lock.as_file(), MAX_RECORD).ok();
        let output = run.output.map(|path| path.canonicalize().in_file(path)).transpose()?;
        let ours = Record {
            root: root.to_string_lossy().into(),
            output: output.map(|output| relative(root, &output).to_string_lossy().into()),
            arm: run.arm.map(str::to_owned),
        };
        let last = last.and_then(|text| serde_json::from_str(&text).ok());
        Ok(Some(Self { root: root.into(), lock, ours, last }))
    }
}

pub(super) fn occupied(text: &str) -> Error {
    Error::new(ErrorKind::Occupied, text)
}

fn lock_path(root: &Path) -> PathBuf {
    root.with_file_name(format!(".{}.lock", root.file_name().unwrap_or_default().display()))
}

/// `root` and the places beside it that forks have been given, if a run has had them.
fn claimed_beside(root: &Path) -> Result<Vec<PathBuf>> {
    let (parent, mut found) = (root.parent().unwrap_or(root), Vec::new());
    let start = format!(".{}.", root.file_name().unwrap_or_default().display());
    for entry in fs::read_dir(parent).in_file(parent)? {
        let name = entry.in_file(parent)?.file_name();
        let name = name.to_str().filter(|name| name.starts_with(&start));
        found.extend(name.and_then(|name| Some(parent.join(name[1..].strip_suffix(".lock")?))));
    }
    found.sort();
    Ok(found)
}

fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(to.components().skip(shared)).collect()
}
