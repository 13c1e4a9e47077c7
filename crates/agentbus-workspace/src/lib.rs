//! Folders, skills, memory and TODOs for agents, in AgentSociety 2's layout.
//!
//! In each step a [`Person`] reads its folder, lets a model work with its files, skills, memory
//! and TODOs, and stores the result all at once.
//!
//! | To | See |
//! |---|---|
//! | Make a workspace, and step or ask its person | [`Person`], [`Ask`] |
//! | Add skills, tools or a prompt of your own | [`Setup`] |
//! | Put many on a runtime, or in a simulation | [`Persons`] |
//! | Compose another agent from the same parts | [`Workspace`], [`Transaction`], [`tools`] |
//! | Give any agent skills, or a tool that runs code | [`ScriptTools`] |
//! | Set what scripts may reach | [`Sandbox`] |
//! | Write spans as JSON lines | [`TraceLayer`], [`SpanExt`] |
//!
//! [`Error`] is that of [`agentbus_sim`].

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod arguments;
mod ask;
mod config;
mod contents;
mod create;
mod disk;
mod error;
mod extras;
mod folder;
mod guard;
mod home;
mod identity;
mod memory;
mod overview;
mod person;
mod persons;
mod prompt;
mod react;
mod script;
mod script_tools;
mod setup;
mod skill;
mod step;
mod time;
mod todo;
pub mod tools;
mod trace;
mod transaction;
mod workspace;

pub use ask::Ask;
pub use error::{Error, ErrorKind, Result};
pub use extras::Extras;
pub use memory::{EpisodeKind, NewEpisode};
pub use overview::{Overview, SkillOverview};
pub use person::Person;
pub use persons::Persons;
pub use script::{Sandbox, ScriptCall, ScriptOutput};
pub use script_tools::ScriptTools;
pub use setup::Setup;
pub use skill::{Hook, HookResult};
pub use step::{Step, StepReport};
pub use trace::{SpanExt, TraceLayer};
pub use transaction::Transaction;
pub use workspace::Workspace;

/// Runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/workspaces.md")]
struct Manual;
