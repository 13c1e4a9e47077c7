//! A workspace's folder: its layout, its lock, and safe ways to read and write in it.

mod commit;
mod confined;
mod hold;
mod layout;
mod stored;

pub(crate) use commit::Commit;
pub(crate) use confined::{Confined, overlap};
pub(crate) use hold::Folder;
pub(crate) use layout::{ManagedFile, SKILLS, folders_in, run_of};
pub(crate) use stored::{Stored, nullable, parse_json};
