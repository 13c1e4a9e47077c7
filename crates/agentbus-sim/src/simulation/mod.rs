//! Runs agents in steps.

mod builder;
mod checkpoint;
mod journal;
mod outbox;
mod outcome;
mod phase;
mod registry;
mod resident;
mod running;

pub use builder::SimulationBuilder;
pub use checkpoint::Checkpoint;
pub use outcome::{Activity, Failure, Outcome, Responses};
pub use running::Simulation;
