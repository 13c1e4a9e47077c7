//! A simulation that has started.

use std::any::type_name;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::Instant;

use super::checkpoint::{Checkpoint, Count, Head};
use super::journal::Journal;
use super::outbox::Outbox;
use super::outcome::{Outcome, Responses};
use super::phase::{Phase, PhaseSetup, Plan};
use super::resident::{Reply, Resident, Save, Task};
use crate::chat::Chat;
use crate::economy::Ledger;
use crate::environment::Environment;
use crate::error::{Error, ErrorKind, Result};
use crate::folders::Tracker;
use crate::memory::Memory;
use crate::output::OutputDir;
use crate::survey::{Answer, Survey};
use crate::values::storable;
use crate::world::Services;

/// A society of agents that moves on in steps. [`Simulation::builder`] makes one.
///
/// A step delivers the chat that is on its way, steps all agents at once, settles what they did in
/// the order of their ids, lets the institutions act if a period ends, steps the environment, and
/// moves the clock on.
///
/// One agent's failure is reported in the [`Outcome`], and the others go on. If a step, an
/// intervention, an interview or a survey fails midway or its future is dropped, some agents have had
/// their turns and some have not, and turns under way run on. Any further one, and any checkpoint,
/// then fails with [`Interrupted`](ErrorKind::Interrupted): resume from an earlier checkpoint.
/// Dropping a future that only reads changes nothing. Writing to the output folder blocks.
pub struct Simulation {
    pub(super) stage: PhaseSetup,
    pub(super) journal: Journal,
    pub(super) outbox: Outbox,
    pub(super) folders: Tracker,
    pub(super) count: Count,
    pub(super) settings: Settings,
    /// That of the population, once a checkpoint has needed it.
    pub(super) fingerprint: Option<u32>,
    pub(super) is_interrupted: bool,
}

#[derive(Default)]
pub(super) struct Settings {
    pub(super) period: Option<u64>,
    pub(super) output: Option<OutputDir>,
    pub(super) checkpoint_every: Option<u64>,
    pub(super) progress_bar: bool,
}

impl Simulation {
    /// Runs one step.
    pub async fn step(&mut self) -> Result<Outcome> {
        self.run_with(1, None).await
    }

    /// Runs this many steps.
    pub async fn run(&mut self, steps: u64) -> Result<Outcome> {
        let turns = steps.saturating_mul(self.stage.registry.citizens.len() as u64);
        let bar = self.settings.progress_bar.then(|| ProgressBar::new(turns));
        let bar = bar.filter(|bar| !bar.is_hidden());
        if let Some(bar) = &bar {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left");
            bar.set_style(style.map_err(Error::other)?);
        }
        self.run_with(steps, bar.as_ref()).await
    }

    /// Has these agents [react](crate::SimAgent::react_to_intervention) to a text, now.
    pub async fn intervene(
        &mut self,
        agents: impl IntoIterator<Item = u64>,
        text: &str,
    ) -> Result<Outcome> {
        let places = self.places(agents)?;
        Ok(self.aside(&places, Task::Intervention(text.into()), |_| Some(())).await?.outcome)
    }

    /// Puts a question to these agents, now.
    pub async fn interview(
        &mut self,
        agents: impl IntoIterator<Item = u64>,
        question: &str,
    ) -> Result<Responses<String>> {
        let text = |reply| if let Reply::Text(text) = reply { Some(text) } else { None };
        self.aside(&self.places(agents)?, Task::Interview(question.into()), text).await
    }

    /// Has these agents fill in a survey, now.
    pub async fn survey(
        &mut self,
        agents: impl IntoIterator<Item = u64>,
        survey: &Survey,
    ) -> Result<Responses<Vec<Answer>>> {
        let answers =
            |reply| if let Reply::Answers(answers) = reply { Some(answers) } else { None };
        survey.warnings().iter().for_each(|warning| self.stage.services.warnings.add(warning));
        self.aside(&self.places(agents)?, Task::Survey(survey.clone()), answers).await
    }

    /// Sends these agents a message from the host, which arrives at the start of the next step.
    pub fn send_chat(
        &mut self,
        agents: impl IntoIterator<Item = u64>,
        message_type: &str,
        content: &str,
    ) -> Result<()> {
        let exists = |agent| self.stage.services.check_exists(agent);
        let chats = Chat::to_each(None, agents, (message_type, content), exists);
        self.outbox.extend(chats.collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    /// Sets a global fact for agents to [sense](Environment::sense).
    pub fn set_fact(&mut self, key: &str, value: impl Serialize) -> Result<()> {
        let value = storable(value, 0)?;
        self.journal.row("core_fact", None, || json!({"key": key, "value": value}))?;
        self.environment().set_fact(key.to_owned(), value);
        self.journal.flush()
    }

    /// Every agent's id, in order.
    pub fn agents(&self) -> Vec<u64> {
        self.stage.registry.population.roster.ids().to_vec()
    }

    /// The ids of the agents that are no institution, in order.
    pub fn citizens(&self) -> Vec<u64> {
        self.stage.registry.citizens.iter().map(|&place| self.stage.registry.id(place)).collect()
    }

    /// An agent's folder, if its kind has [folders](crate::Folders).
    pub fn folder(&self, agent: u64) -> Option<&Path> {
        self.folders.folder(agent)
    }

    /// The clock, facts, space and modules.
    pub fn environment(&self) -> &Environment {
        &self.stage.services.environment
    }

    /// The accounts and statistics, if there is an economy.
    pub fn ledger(&self) -> Result<&Ledger> {
        self.stage.services.ledger()
    }

    /// A copy of an agent's [state](crate::SimAgent::State), which must be an `S`.
    pub async fn state<S: Clone + Send + 'static>(&self, agent: u64) -> Result<S> {
        let state =
            self.visit(agent, |resident| resident.0.state().downcast_ref().cloned()).await?;
        let other =
            || Error::invalid(format!("agent {agent}'s state is no `{}`", type_name::<S>()));
        state.ok_or_else(other)
    }

    /// A copy of one value of an agent's [status](crate::StatusMemory::require), as a `T`.
    pub async fn status<T: DeserializeOwned + Send + 'static>(
        &self,
        agent: u64,
        key: &str,
    ) -> Result<T> {
        let key = key.to_owned();
        self.visit(agent, move |resident| resident.0.memory().status().require(&key)).await?
    }

    /// A copy of an agent's whole memory.
    pub async fn memory(&self, agent: u64) -> Result<Memory> {
        self.visit(agent, |resident| resident.0.memory().clone()).await
    }

    /// Captures the simulation as it is now, and waits until the replay tables are on disk.
    /// Of the agents' folders, it reads what has changed since the last time, which blocks.
    /// Dropping the future changes nothing.
    pub async fn checkpoint(&mut self) -> Result<Checkpoint> {
        self.check_whole()?;
        let PhaseSetup { registry, services, seed, .. } = &self.stage;
        let mut agents = Vec::with_capacity(registry.addresses.len());
        for address in &registry.addresses {
            let saved = registry.runtime.send(Save, address).await?;
            agents.push(saved.map_err(|error| error.at(format_args!("agent `{}`", address.id())))?);
        }
        let fingerprint = self.fingerprint.map_or_else(|| registry.population.fingerprint(), Ok)?;
        self.fingerprint = Some(fingerprint);
        let environment = services.environment.save().await?;
        let mut books = services.ledger.as_ref().map(|ledger| ledger.books().clone());
        let households = books.as_mut().map(|books| std::mem::take(&mut books.households));
        let (seed, count, tables) = (*seed, self.count, self.journal.sync()?);
        let (roads, travellers) = services.environment.town().ok().map(|town| town.save()).unzip();
        let arm = self.journal.arm.clone();
        Ok(Checkpoint {
            head: Head { seed, fingerprint, count, environment, books, tables, arm, roads },
            positions: services.environment.space().read().all().collect(),
            travellers: travellers.unwrap_or_default(),
            folders: Some(self.folders.save()?),
            households: households.unwrap_or_default(),
            chats: (0..self.outbox.len()).map(|n| self.outbox.get(n)).collect(),
            agents,
        })
    }

    /// Replaces the [checkpoint](OutputDir::checkpoint_path) in the output folder with one of now.
    /// Dropping the future changes nothing.
    pub async fn save_checkpoint(&mut self) -> Result<()> {
        let path = self.settings.output.as_ref().map(OutputDir::checkpoint_path);
        let path = path.ok_or_else(|| Error::not_found("the simulation has no output folder"))?;
        self.checkpoint().await?.save(path)
    }

    /// Runs each agent's [`close`](crate::SimAgent::close), and closes the runtime. Without this,
    /// dropping the simulation ends it all the same. So does dropping this future, but then some
    /// agents' `close` may not run.
    pub async fn close(self) -> Result<()> {
        Ok(self.stage.registry.runtime.close().await?)
    }

    async fn run_with(&mut self, steps: u64, progress: Option<&ProgressBar>) -> Result<Outcome> {
        let (mut outcome, stopwatch) = (Outcome::default(), Stopwatch::start(&self.stage));
        for step in 1..=steps {
            progress.inspect(|bar| bar.set_message(format!("step {step} of {steps}")));
            self.check_whole()?;
            self.is_interrupted = true;
            self.round(&mut outcome, progress).await?;
            self.is_interrupted = false;
            let done = self.environment().step();
            if self.settings.checkpoint_every.is_some_and(|every| done.is_multiple_of(every)) {
                self.save_checkpoint().await?;
            }
        }
        Ok(stopwatch.stop(outcome))
    }

    async fn round(&mut self, outcome: &mut Outcome, progress: Option<&ProgressBar>) -> Result<()> {
        let (PhaseSetup { registry, services, .. }, tick) =
            (&self.stage, self.environment().tick());
        let since_period = self.count.since_period.saturating_add(tick);
        let is_due = self.settings.period.is_some_and(|period| since_period >= period);
        let set_due = |is_due| services.ledger.iter().for_each(|ledger| ledger.set_due(is_due));

        let mut chats = std::mem::take(&mut self.outbox);
        chats.sort();
        let mut turns = Vec::<(usize, u64)>::with_capacity(chats.len());
        for n in 0..chats.len() {
            let place = registry.population.place(chats.recipient(n))?;
            let earlier = turns.last().filter(|last| last.0 == place);
            turns.push((place, earlier.map_or(0, |(_, index)| index + 1)));
        }

        let (journal, outbox) = (&mut self.journal, &mut self.outbox);
        let mut phase = Phase { stage: &self.stage, journal, outbox, outcome, progress };
        phase.run(Plan::Chats(&chats, &turns), false).await?;
        drop((chats, turns));
        set_due(is_due);
        phase
            .run(Plan::Same { places: &registry.citizens, task: Task::Step, index: 0 }, is_due)
            .await?;
        phase.progress = None;
        if is_due {
            for places in &registry.institutions {
                phase.run(Plan::Same { places, task: Task::Step, index: 0 }, false).await?;
            }
        }
        set_due(false);
        if let Some(traffic) = services.environment.advance().await? {
            self.journal.traffic(services.environment.town()?, traffic)?;
        }
        let since_period = self.settings.period.map_or(0, |period| since_period % period);
        self.count = Count { asides: 0, since_period };
        self.journal.end_step(&services.environment)
    }

    /// A phase between two steps.
    async fn aside<T>(
        &mut self,
        places: &[usize],
        task: Task,
        answer: fn(Reply) -> Option<T>,
    ) -> Result<Responses<T>> {
        self.check_whole()?;
        self.is_interrupted = true;
        let (mut outcome, stopwatch) = (Outcome::default(), Stopwatch::start(&self.stage));
        let (stage, journal, outbox) = (&self.stage, &mut self.journal, &mut self.outbox);
        let mut phase = Phase { stage, journal, outbox, outcome: &mut outcome, progress: None };
        let reply = phase.run(Plan::Same { places, task, index: self.count.asides }, false).await?;
        self.count.asides += 1;
        self.journal.flush()?;
        self.is_interrupted = false;
        let answers = reply.into_iter().filter_map(|(agent, reply)| Some((agent, answer(reply)?)));
        Ok(Responses { answers: answers.collect(), outcome: stopwatch.stop(outcome) })
    }

    fn places(&self, agents: impl IntoIterator<Item = u64>) -> Result<Vec<usize>> {
        let places = agents.into_iter().map(|id| self.stage.registry.population.place(id));
        let mut places = places.collect::<Result<Vec<_>>>()?;
        places.sort_unstable();
        places.dedup();
        Ok(places)
    }

    async fn visit<T: Send + 'static>(
        &self,
        agent: u64,
        look: impl FnOnce(&mut Resident) -> T + Send + 'static,
    ) -> Result<T> {
        let registry = &self.stage.registry;
        Ok(registry
            .runtime
            .with_agent(registry.addresses[registry.population.place(agent)?].id(), look)
            .await?)
    }

    fn check_whole(&self) -> Result<()> {
        let text = "an earlier step did not finish; resume from a checkpoint";
        (!self.is_interrupted).then_some(()).ok_or_else(|| Error::new(ErrorKind::Interrupted, text))
    }
}

impl std::fmt::Debug for Simulation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Simulation")
            .field("step", &self.environment().step())
            .finish_non_exhaustive()
    }
}

struct Stopwatch {
    started: Instant,
    services: Arc<Services>,
    before: (u64, Duration),
}

impl Stopwatch {
    fn start(stage: &PhaseSetup) -> Self {
        let services = stage.services.clone();
        Self { started: Instant::now(), before: services.meter.read(), services }
    }

    fn stop(self, outcome: Outcome) -> Outcome {
        let Services { meter, warnings, .. } = &*self.services;
        let ((calls, busy), (usage, answers_without_usage)) = (meter.read(), meter.take_usage());
        Outcome {
            elapsed: self.started.elapsed(),
            model_calls: calls - self.before.0,
            model_time: busy.saturating_sub(self.before.1),
            usage,
            answers_without_usage,
            warnings: warnings.take(),
            ..outcome
        }
    }
}
