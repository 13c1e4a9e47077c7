//! The name of an agent's folder.

use std::path::{Path, PathBuf};

pub(crate) fn folder_in(root: &Path, agent: u64) -> PathBuf {
    root.join(format!("agent_{agent:04}"))
}
