//! Simulations of societies of agents on [`agentbus`], which can be repeated, resumed and forked.
//!
//! Implement [`SimAgent`] for each kind of agent, and give a [`Simulation`] their [`Profile`]s.
//! Within a step the agents run at once and see the world as it was when the step began. What they
//! do is settled afterwards in the order of their ids. So the same seed and the same model replies
//! give the same results, on either runtime and any number of threads.
//!
//! ```
//! use agentbus::Runtime;
//! use agentbus_sim::{Chat, Profile, Result, SimAgent, Simulation, Turn, World, json};
//!
//! struct Gossip;
//!
//! impl SimAgent for Gossip {
//!     type State = Option<String>; // the rumour, once heard
//!
//!     async fn forward(&self, heard: &mut Self::State, turn: &mut Turn<'_>) -> Result<()> {
//!         let Some(rumour) = heard else { return Ok(()) };
//!         turn.toolbox().send_chat(turn.toolbox().nearby_agents(10.0), "rumour", rumour)
//!     }
//!
//!     async fn do_chat(&self, heard: &mut Self::State, chat: &Chat, _: &mut Turn<'_>) -> Result<String> {
//!         *heard = Some(chat.content().to_owned());
//!         Ok("You don't say!".to_owned())
//!     }
//!
//!     async fn react_to_intervention(&self, heard: &mut Self::State, text: &str, _: &mut Turn<'_>) -> Result<()> {
//!         *heard = Some(text.to_owned());
//!         Ok(())
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     let street = (0..5).map(|id| Profile::with_fields(id, json!({"x": id * 10, "y": 0})));
//!     let mut simulation = Simulation::builder(Runtime::multi_threaded(), World::new())
//!         .agents("neighbour", Gossip, street.collect::<Result<Vec<_>>>()?)
//!         .start()
//!         .await?;
//!
//!     simulation.intervene([0], "The bakery is closing").await?;
//!     simulation.run(3).await?;
//!     assert!(simulation.state::<Option<String>>(2).await?.is_some());
//!     assert!(simulation.state::<Option<String>>(3).await?.is_none());
//!     simulation.close().await
//! }
//! ```

#![warn(missing_debug_implementations, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agent;
mod block;
mod chat;
mod dispatch;
pub mod economy;
mod effect;
mod environment;
mod error;
pub mod files;
mod folders;
mod memory;
mod meter;
mod neighbours;
mod output;
mod population;
mod profile;
mod random;
mod replay;
mod report;
mod respond;
mod roles;
mod roster;
mod simulation;
mod space;
mod survey;
mod template;
mod time;
mod toolbox;
pub mod town;
mod turn;
mod unique_keys;
mod values;
mod warnings;
mod world;

pub use serde_json::json;

pub use agent::SimAgent;
pub use block::{Block, Blocks};
pub use chat::Chat;
pub use dispatch::{Dispatched, Dispatcher};
pub use environment::{
    EnvRequest, EnvResponse, Environment, Module, ModuleTools, Reading, Writing,
};
pub use error::{Error, ErrorKind, Result};
pub use folders::Folders;
pub use memory::{
    Attribute, Bm25, Cosine, Document, Entry, Memory, SavedMemory, Search, Similarity, StatusMatch,
    StatusMemory, StreamMemory, ValueType,
};
pub use output::OutputDir;
pub use population::{load_population, load_population_as};
pub use profile::Profile;
pub use random::Random;
pub use replay::{Replay, Table};
pub use report::{Chart, Estimate, Map, Report};
pub use roles::{Citizen, Institution, Situation};
pub use simulation::{
    Activity, Checkpoint, Failure, Outcome, Responses, Simulation, SimulationBuilder,
};
pub use space::Position;
pub use survey::{Answer, Question, QuestionKind, Survey};
pub use time::SimTime;
pub use toolbox::Toolbox;
pub use turn::Turn;
pub use values::Values;
pub use world::World;

/// Runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/simulation.md")]
struct Manual;
