//! Skills: folders with instructions and scripts.

mod catalog;
mod front_matter;
mod hook;
mod manifest;

pub(crate) use catalog::{Catalog, Source};
pub use hook::{Hook, HookResult};
pub(crate) use manifest::Skill;
