//! A simulation's folders: it holds them, saves them and brings them back.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentbus_files::Lock;

use super::claim::{Claim, Claimant, occupied};
use super::layout::{Folders, Recover};
use super::name::folder_in;
use super::pack::Pack;
use super::saved::{Owner, SavedFolders};
use super::tree::Scan;
use crate::error::{Error, InFile, Result};

/// A turn that has timed out may still be finishing a write. Each try takes a quarter of a second.
const LOCK_TRIES: usize = 20;

pub(crate) struct KindFolders {
    pub(crate) kind: String,
    pub(crate) folders: Folders,
    pub(crate) agents: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct Tracker {
    claims: Vec<Claim>,
    roots: BTreeMap<String, Arc<Path>>,
    /// Each folder's path, and what the last checkpoint found there.
    folders: BTreeMap<Owner, (PathBuf, Scan)>,
    /// How to repair each folder that can need it.
    recover: BTreeMap<Owner, Recover>,
    /// It has every chunk of those scans.
    pack: Option<Arc<Pack>>,
    /// Where that is kept.
    scratch: PathBuf,
    pub(crate) warnings: Vec<String>,
}

impl Tracker {
    /// Finds a place for each kind's folders. It changes none of them.
    pub(crate) fn open(
        kinds: Vec<KindFolders>,
        saved: Option<&SavedFolders>,
        run: &Claimant<'_>,
    ) -> Result<Self> {
        let scratch = run.output.map_or_else(std::env::temp_dir, Path::to_owned);
        let (mut this, mut by_root) = (Self { scratch, ..Self::default() }, BTreeMap::new());
        for kind in kinds {
            let root = &kind.folders.root;
            let root = fs::create_dir_all(root).and_then(|()| root.canonicalize()).in_file(root)?;
            by_root.entry(root).or_insert_with(Vec::new).push(kind);
        }
        for (root, kinds) in by_root {
            let agents: Vec<_> = kinds.iter().flat_map(|kind| &kind.agents).copied().collect();
            let claim = match saved {
                Some(saved) => Claim::to_restore(&root, &agents, saved, run)?,
                None => Claim::as_it_is(&root, run)?,
            };
            let (wanted, given) = (root.display(), claim.root.display());
            if claim.root != root {
                this.warnings.push(format!("{wanted} is another run's, so this one uses {given}"));
            } else if saved.is_none() && claim.was_used() && !claim.is_empty(&agents)? {
                this.warnings
                    .push(format!("the agents go on from what an earlier run left in {given}"));
            }
            let own = agents.iter().map(|&id| (Owner::Agent(id), folder_in(&claim.root, id)));
            this.folders.extend(own.map(|(owner, path)| (owner, (path, Scan::default()))));
            for KindFolders { kind, folders, agents } in kinds {
                if let Some(recover) = folders.recover {
                    this.recover.extend(agents.into_iter().map(|id| (Owner::Agent(id), recover)));
                }
                for (at, path) in folders.shared.into_iter().enumerate() {
                    this.folders.insert(Owner::Shared(kind.clone(), at), (path, Scan::default()));
                }
                this.roots.insert(kind, claim.root.as_path().into());
            }
            this.claims.push(claim);
        }
        saved.map_or(Ok(()), |saved| this.check(saved)).map(|()| this)
    }

    /// For a checkpoint from before checkpoints held folders, which must be the ones in place.
    pub(crate) fn check_unsaved(&mut self, step: u64, run: &Claimant<'_>) -> Result<()> {
        const CAUSE: &str = "the checkpoint has version 1, and holds no folders";
        for claim in &self.claims {
            if claim.was_used() && !(run.replaces_output && claim.has_same_output()) {
                let text =
                    format!("{CAUSE}, and another run has used these since; give each fork a copy");
                return Err(occupied(&text)).in_file(&claim.root);
            }
            self.warnings.push(format!("{CAUSE}, so {} is used as it is", claim.root.display()));
        }
        let mut own = self.folders.iter().filter(|(owner, _)| matches!(owner, Owner::Agent(_)));
        match own.find(|(_, (path, _))| step > 0 && !path.exists()) {
            Some((_, (path, _))) => {
                Err(Error::not_found(format!("{CAUSE}; copy the run's own here"))).in_file(path)
            }
            None => Ok(()),
        }
    }

    /// Where the folders of a kind's agents are.
    pub(crate) fn root(&self, kind: &str) -> Option<Arc<Path>> {
        self.roots.get(kind).cloned()
    }

    pub(crate) fn folder(&self, agent: u64) -> Option<&Path> {
        self.folders.get(&Owner::Agent(agent)).map(|(path, _)| &**path)
    }

    /// Makes the folders this run's, and brings back those that were saved.
    pub(crate) fn begin(&mut self, saved: Option<&SavedFolders>) -> Result<()> {
        self.claims.iter().try_for_each(Claim::record)?;
        let Some(saved) = saved else { return Ok(()) };
        for (owner, (path, _)) in &self.folders {
            if matches!(owner, Owner::Shared(..)) && path.exists() {
                if !saved.matches(owner, path)? {
                    self.warnings.push(format!("{} is not as at the checkpoint", path.display()));
                }
                continue;
            }
            let _lock = lock(owner, path)?;
            // A repair that was left for later would be applied to the restored files.
            self.recover.get(owner).map_or(Ok(()), |recover| recover(path))?;
            match saved.trees.get(owner).zip(saved.pack.as_ref()) {
                Some((tree, pack)) => tree.restore(path, pack)?,
                None if path.exists() => fs::remove_dir_all(path).in_file(path)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Saves the folders as they are now. It reads only the files that have changed.
    pub(crate) fn save(&mut self) -> Result<SavedFolders> {
        let mut saved = SavedFolders::default();
        if self.folders.is_empty() {
            return Ok(saved);
        }
        let fresh = || Pack::temporary(&self.scratch).map(Arc::new);
        let pack = self.pack.clone().map_or_else(fresh, Ok)?;
        self.pack = Some(pack.clone());
        for (owner, (path, scan)) in &mut self.folders {
            let _lock = lock(owner, path)?;
            if let Some(recover) = self.recover.get(owner).filter(|_| path.exists()) {
                recover(path)?;
            }
            let found = scan.again(path, Some(&pack))?;
            saved.trees.extend(found.as_ref().map(|scan| (owner.clone(), scan.tree.clone())));
            *scan = found.unwrap_or_default();
        }
        let used = saved.chunks();
        if pack.is_mostly_unused(&used) {
            let smaller = fresh()?;
            smaller.copy_from(&pack, &used)?;
            self.pack = Some(smaller);
        }
        saved.pack = self.pack.clone().filter(|_| !saved.trees.is_empty());
        Ok(saved)
    }

    /// Finds what would stop the folders from being restored, before any is changed.
    fn check(&self, saved: &SavedFolders) -> Result<()> {
        let homeless = saved.trees.keys().find(|owner| !self.folders.contains_key(owner));
        if let Some(Owner::Agent(id)) = homeless {
            let text =
                format!("the checkpoint holds a folder of agent {id}, whose kind has none now");
            return Err(Error::invalid(text));
        }
        self.folders.iter().try_for_each(|(owner, (path, _))| lock(owner, path).map(drop))?;
        saved.verify()
    }
}

/// Takes the lock that an agent may hold while it changes its folder.
fn lock(owner: &Owner, folder: &Path) -> Result<Option<Lock>> {
    if matches!(owner, Owner::Shared(..)) || !folder.exists() {
        return Ok(None);
    }
    for _ in 0..LOCK_TRIES {
        if let Some(lock) = Lock::folder(folder)? {
            return Ok(Some(lock));
        }
    }
    Err(occupied("the folder is in use, by another process or elsewhere in this one"))
        .in_file(folder)
}
