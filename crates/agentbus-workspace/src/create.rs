//! Makes a new workspace.

use std::fs;
use std::path::{Path, PathBuf};

use agentbus_sim::Values;
use agentbus_sim::files::write_atomically;

use crate::config::Config;
use crate::disk;
use crate::error::{InFile, Result, occupied};
use crate::folder::{Folder, ManagedFile, parse_json};
use crate::guard;
use crate::identity::Identity;

/// A profile and a configuration that have been checked.
pub(crate) struct NewWorkspace {
    identity: Identity,
    config: Config,
    config_text: String,
}

impl NewWorkspace {
    pub(crate) fn new(profile: Values, config_text: String) -> Result<Self> {
        let config = parse_json(&config_text).map_err(|error| error.at("the configuration"))?;
        Ok(Self { identity: Identity::new(profile.into())?, config, config_text })
    }

    pub(crate) fn write(mut self, root: &Path) -> Result<()> {
        // The same configuration with no `AGENT.json` is what an interrupted attempt leaves.
        let other_config =
            ManagedFile::Config.read(root)?.is_some_and(|text| text != self.config_text);
        if other_config || is_workspace(root)? {
            return Err(occupied("there is a workspace here already")).in_file(root);
        }
        guard::remove_backup(root)?;
        for folder in ["state", "memory"].map(|name| root.join(name)) {
            fs::create_dir_all(&folder).in_file(folder)?;
        }
        self.identity.complete(&self.config)?;
        let identity = serde_json::to_string_pretty(&self.identity)? + "\n";
        write_atomically(ManagedFile::Config.path(root), self.config_text)?;
        write_atomically(ManagedFile::Agent.path(root), identity)
    }
}

pub(crate) fn is_workspace(root: &Path) -> Result<bool> {
    ManagedFile::Agent.path(root).try_exists().in_file(root)
}

/// Holds a folder, which is made if need be.
pub(crate) async fn make_folder(path: PathBuf) -> Result<Folder> {
    Folder::hold(disk::run(move || fs::create_dir_all(&path).in_file(&path).map(|()| path)).await?)
        .await
}
