//! Runs scripts, confined to their skill and their workspace.

mod confine;
mod interpreter;
mod outcome;
mod process;
mod runner;
mod sandbox;

pub use outcome::ScriptOutput;
pub(crate) use runner::Runner;
pub use runner::ScriptCall;
pub use sandbox::Sandbox;
