//! Person agents that keep all that they are in a readable folder, in AgentSociety 2's layout.
//!
//! In each step a [`Person`] reads its folder, lets a model work with its files, skills, memory
//! and TODOs, and stores the result all at once.
//!
//! | To | See |
//! |---|---|
//! | Make a workspace, and step or ask its person | [`Person`], [`Ask`] |
//! | Add skills, tools or a prompt of your own | [`Setup`] |
//! | Put many on a runtime, or in a simulation | [`Persons`] |
//! | Write their spans as JSON lines | [`TraceLayer`] |
//!
//! [`Error`] is that of [`agentbus_sim`]. Skill scripts are trusted code: they run with the rights
//! of this process.

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod ask;
mod config;
mod create;
mod disk;
mod error;
mod extras;
mod folder;
mod identity;
mod memory;
mod mind;
mod overview;
mod person;
mod persons;
mod prompt;
mod react;
mod setup;
mod skill;
mod step;
mod text;
mod time;
mod todo;
mod tools;
mod trace;
mod work;

pub use ask::Ask;
pub use error::{Error, ErrorKind, Result};
pub use extras::Extras;
pub use overview::{Overview, SkillOverview};
pub use person::Person;
pub use persons::Persons;
pub use setup::Setup;
pub use skill::{Hook, HookResult, ScriptCall};
pub use step::{Step, StepReport};
pub use trace::TraceLayer;

/// Runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/workspaces.md")]
struct Manual;
