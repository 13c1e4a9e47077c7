//! The folders that agents keep files in, and their part of a checkpoint.

mod claim;
mod layout;
mod name;
mod pack;
mod saved;
mod tracker;
mod tree;

pub(crate) use claim::Claimant;
pub use layout::Folders;
pub(crate) use name::folder_in;
pub(crate) use saved::{SavedFolders, pack_path};
pub(crate) use tracker::{KindFolders, Tracker};
