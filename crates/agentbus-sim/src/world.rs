//! What all agents share, and its settings.

use std::sync::Arc;

use agentbus_llm::{Embedder, Models};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::chat::Chat;
use crate::economy::Ledger;
use crate::environment::{Environment, EnvironmentSetup, Module};
use crate::error::{Error, Result};
use crate::memory::{Bm25, Cosine, Similarity};
use crate::meter::{Meter, MeteredEmbedder};
use crate::roster::Roster;
use crate::time::SimTime;
use crate::town::TownMap;
use crate::values::storable;
use crate::warnings::Warnings;

/// The settings of all that agents share: the clock, models, facts and modules.
///
/// ```
/// # use agentbus_sim::World;
/// use agentbus_llm::{Model, Scripted};
///
/// let world = World::new().tick(900).model(Model::new(Scripted::new())).fact("weather", "rain");
/// ```
#[must_use]
pub struct World {
    pub(crate) tick: u64,
    setup: EnvironmentSetup,
    models: Option<Models>,
    embedder: Option<Arc<dyn Embedder>>,
    similarity: Option<Arc<dyn Similarity>>,
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl World {
    /// Steps of an hour from 08:00 on day 0, with no model, and [`Bm25`] for memory searches.
    pub fn new() -> Self {
        let setup = EnvironmentSetup::default();
        Self { tick: 3600, setup, models: None, embedder: None, similarity: None }
    }

    /// How long a step lasts, in simulated seconds, and at least one.
    pub fn tick(self, seconds: u64) -> Self {
        Self { tick: seconds.max(1), ..self }
    }

    /// When the first step begins.
    pub fn start_time(mut self, time: SimTime) -> Self {
        self.setup.time = time;
        self
    }

    /// The agents' [`Model`](agentbus_llm::Model), or several named [`Models`].
    pub fn model(self, models: impl Into<Models>) -> Self {
        Self { models: Some(models.into()), ..self }
    }

    /// Offers agents this embedder. Memory searches then use [`Cosine`] over it.
    pub fn embedder(self, embedder: impl Embedder) -> Self {
        Self { embedder: Some(Arc::new(embedder)), ..self }
    }

    /// Makes memory searches use this, whether or not there is an embedder.
    pub fn similarity(self, similarity: impl Similarity) -> Self {
        Self { similarity: Some(Arc::new(similarity)), ..self }
    }

    /// Sets a global fact for agents to [sense](Environment::sense).
    pub fn fact(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.setup.facts.insert(key.into(), value.into());
        self
    }

    /// Adds a module, with the state that it starts in.
    pub fn module<M: Module>(mut self, module: M, state: M::State) -> Self {
        self.setup.add(module, state);
        self
    }

    /// Gives the agents [places and roads](crate::town).
    pub fn town(mut self, map: TownMap) -> Self {
        self.setup.town = Some(map);
        self
    }

    pub(crate) fn open(self, roster: Option<Roster>, ledger: Option<Ledger>) -> Result<Services> {
        storable(&self.setup.facts, 0)?;
        let meter = Arc::new(Meter::default());
        let metered = |inner| Arc::new(MeteredEmbedder(inner, meter.clone())) as Arc<dyn Embedder>;
        let embedder = self.embedder.map(metered);
        let similarity = self.similarity.unwrap_or_else(|| match embedder.clone() {
            Some(embedder) => Arc::new(Cosine::new(embedder)),
            None => Arc::new(Bm25),
        });
        let (environment, models) = (Environment::new(self.setup, self.tick)?, self.models);
        let (warnings, finishing) = (Warnings::default(), Mutex::default());
        Ok(Services {
            environment,
            models,
            embedder,
            similarity,
            meter,
            warnings,
            roster,
            ledger,
            finishing,
        })
    }
}

impl std::fmt::Debug for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("World").field("tick", &self.tick).finish_non_exhaustive()
    }
}

/// A world that is running.
pub(crate) struct Services {
    pub(crate) environment: Environment,
    pub(crate) models: Option<Models>,
    pub(crate) embedder: Option<Arc<dyn Embedder>>,
    pub(crate) similarity: Arc<dyn Similarity>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) warnings: Warnings,
    /// Everyone in the simulation, if there is one.
    pub(crate) roster: Option<Roster>,
    pub(crate) ledger: Option<Ledger>,
    /// Outside a simulation, the task that ends a step, until a caller has taken its result.
    pub(crate) finishing: Mutex<Option<JoinHandle<Result<Vec<Chat>>>>>,
}

impl Services {
    pub(crate) fn check_exists(&self, agent: u64) -> Result<()> {
        match self.roster.as_ref().is_none_or(|roster| roster.place(agent).is_some()) {
            true => Ok(()),
            false => Err(no_agent(agent)),
        }
    }

    pub(crate) fn ledger(&self) -> Result<&Ledger> {
        let none = || Error::not_found("there is no economy; add one to the simulation's builder");
        self.ledger.as_ref().ok_or_else(none)
    }
}

pub(crate) fn no_agent(id: u64) -> Error {
    Error::not_found(format!("there is no agent {id}"))
}
