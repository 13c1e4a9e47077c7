//! What is outside the agents: the clock, facts, space and modules.

mod module;
mod router;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agentbus::Context;
use agentbus_llm::Model;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::module::{AnyModule, install};
pub use self::module::{Module, ModuleTools, Reading, Writing};
use self::router::Router;
pub(crate) use self::router::{Action, Asking};
pub use self::router::{EnvRequest, EnvResponse};
use crate::error::{Error, Result};
use crate::space::{Position, Space};
use crate::template::UNKNOWN;
use crate::time::SimTime;
use crate::town::{Departure, Town, TownMap, TrafficReport};
use crate::values::plain;

/// What agents can sense. Nothing in it changes while they take their turns.
pub struct Environment {
    tick: u64,
    now: RwLock<Now>,
    space: RwLock<Space>,
    town: Option<Town>,
    router: Router,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Now {
    step: u64,
    time: SimTime,
    facts: BTreeMap<String, Value>,
    /// What came of each agent's mutating calls in this step and the last, with their steps.
    results: BTreeMap<u64, Vec<(u64, Value)>>,
}

/// How an environment starts.
#[derive(Default)]
pub(crate) struct EnvironmentSetup {
    pub(crate) time: SimTime,
    pub(crate) facts: BTreeMap<String, Value>,
    pub(crate) town: Option<TownMap>,
    modules: Vec<Arc<dyn AnyModule>>,
}

impl EnvironmentSetup {
    pub(crate) fn add<M: Module>(&mut self, module: M, state: M::State) {
        self.modules.push(install(module, state));
    }
}

/// An environment in a checkpoint, but for the positions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedEnvironment {
    now: Now,
    modules: BTreeMap<String, Value>,
}

impl SavedEnvironment {
    pub(crate) fn step(&self) -> u64 {
        self.now.step
    }
}

impl Environment {
    /// The simulated time at which the current step began.
    pub fn time(&self) -> SimTime {
        self.now.read().time
    }

    /// The number of steps that have been completed, which is also that of the current one.
    pub fn step(&self) -> u64 {
        self.now.read().step
    }

    /// How long a step lasts, in simulated seconds.
    pub fn tick(&self) -> u64 {
        self.tick
    }

    /// A global fact such as `weather`, as text, or `Don't know`.
    pub fn sense(&self, key: &str) -> String {
        self.now.read().facts.get(key).map_or(UNKNOWN.into(), plain).into_owned()
    }

    /// Where an agent is, if it has a position.
    pub fn location(&self, agent: u64) -> Option<Position> {
        self.space.read().position(agent)
    }

    /// The other agents at most `radius` metres from this one, by id.
    pub fn nearby_agents(&self, agent: u64, radius: f64) -> Vec<u64> {
        self.space.read().near(agent, radius)
    }

    /// The places, and who is where, if the world has a town.
    pub fn town(&self) -> Result<&Town> {
        self.town
            .as_ref()
            .ok_or_else(|| Error::not_found("there is no town; add one to the `World`"))
    }

    /// Each module's name and description, on a line.
    pub fn description(&self) -> String {
        self.router.description()
    }

    /// Each folder of skills, with the name of the module that has it.
    pub fn skill_dirs(&self) -> Vec<(&str, PathBuf)> {
        let modules = self.router.modules.iter();
        modules.flat_map(|it| it.skill_dirs().into_iter().map(|dir| (it.name(), dir))).collect()
    }

    /// A copy of a module's state. Dropping the future changes nothing.
    pub async fn module_state<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<T> {
        Ok(serde_json::from_value(self.module(name)?.save().await?)?)
    }

    fn module(&self, name: &str) -> Result<&dyn AnyModule> {
        let module = self.router.modules.iter().find(|module| module.name() == name);
        module
            .map(|it| &**it)
            .ok_or_else(|| Error::not_found(format!("there is no module `{name}`")))
    }

    pub(crate) fn new(setup: EnvironmentSetup, tick: u64) -> Result<Self> {
        let EnvironmentSetup { time, facts, town, modules } = setup;
        let now = RwLock::new(Now { time, facts, ..Now::default() });
        let town = town.map(Town::new).transpose()?;
        Ok(Self { tick, now, space: RwLock::default(), town, router: Router::new(modules)? })
    }

    pub(crate) fn set_fact(&self, key: String, value: Value) {
        self.now.write().facts.insert(key, value);
    }

    pub(crate) fn space(&self) -> &RwLock<Space> {
        &self.space
    }

    pub(crate) fn depart(&self, agent: u64, departure: Departure) {
        self.town.iter().for_each(|town| town.depart(agent, departure, &mut self.space.write()));
    }

    pub(crate) async fn observe(
        &self,
        asking: &Asking,
        handler: Option<&Context>,
    ) -> Result<String> {
        let mut seen = self.router.observe(asking, handler).await?;
        if let Some(results) = self.now.read().results.get(&asking.agent()) {
            let results = results.iter().map(|(_, result)| result.clone());
            seen.insert("results_of_your_requests".into(), results.collect());
        }
        Ok(Value::Object(seen).to_string())
    }

    pub(crate) async fn resolve(
        &self,
        asking: &mut Asking,
        model: &Model,
        handler: Option<&Context>,
    ) -> Result<String> {
        self.router.resolve(asking, model, handler).await
    }

    /// Runs a mutating call, and keeps its result for the agent to observe.
    pub(crate) async fn carry_out(
        &self,
        agent: u64,
        action: Action,
        deadline: Duration,
    ) -> Result<Value> {
        let result = action.run(deadline).await?;
        let now = &mut *self.now.write();
        now.results.entry(agent).or_default().push((now.step, result.clone()));
        Ok(result)
    }

    /// Steps the modules and the traffic, and then moves the clock on.
    pub(crate) async fn advance(&self) -> Result<Option<TrafficReport>> {
        let time = self.time();
        for module in &self.router.modules {
            let stepped = module.step(self.tick, time).await;
            stepped.map_err(|error| error.at(format_args!("the module `{}`", module.name())))?;
        }
        let end = time.after(self.tick)?;
        let traffic = self.town.as_ref().map(|town| town.advance(end, &mut self.space.write()));
        let now = &mut *self.now.write();
        now.results.retain(|_, results| {
            results.retain(|(step, _)| *step == now.step);
            !results.is_empty()
        });
        now.time = end;
        now.step = now.step.saturating_add(1);
        Ok(traffic)
    }

    pub(crate) async fn save(&self) -> Result<SavedEnvironment> {
        let mut modules = BTreeMap::new();
        for module in &self.router.modules {
            modules.insert(module.name().to_owned(), module.save().await?);
        }
        Ok(SavedEnvironment { now: self.now.read().clone(), modules })
    }

    /// A module that the checkpoint lacks keeps its starting state, so a fork can add one.
    pub(crate) async fn load(&self, saved: &SavedEnvironment) -> Result<()> {
        for (name, state) in &saved.modules {
            self.module(name)?.load(state).await?;
        }
        self.now.write().clone_from(&saved.now);
        Ok(())
    }
}

impl std::fmt::Debug for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Environment").field("time", &self.time()).finish_non_exhaustive()
    }
}
