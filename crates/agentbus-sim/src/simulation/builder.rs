//! Sets a simulation up, anew or from a checkpoint.

use std::sync::Arc;
use std::time::Duration;

use agentbus::Runtime;

use super::checkpoint::Checkpoint;
use super::journal::{Journal, Timeouts, read_timeouts};
use super::outbox::Outbox;
use super::phase::PhaseSetup;
use super::registry::{Kind, Population, Registry};
use super::resident::Load;
use super::running::{Settings, Simulation};
use crate::agent::SimAgent;
use crate::economy::{BANK, BUREAU, Bookkeeper, Books, Economy, GOVERNMENT, Ledger};
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::folders::{Claimant, Tracker};
use crate::output::OutputDir;
use crate::profile::Profile;
use crate::replay::Replay;
use crate::roles::{BuiltIn, Institution, InstitutionAgent};
use crate::space::{Position, Space};
use crate::world::World;

/// The settings of a [`Simulation`].
#[must_use = "finish with `start` or `resume`"]
pub struct SimulationBuilder {
    runtime: Runtime,
    world: World,
    kinds: Vec<Kind>,
    residents: Vec<(String, usize)>,
    economy: Option<Economy>,
    seed: Option<u64>,
    arm: Option<String>,
    deadline: Duration,
    max_concurrent: usize,
    recorded: Option<Replay>,
    settings: Settings,
}

impl Simulation {
    /// A simulation on a runtime of its own, which it starts and closes. Each kind of agent is
    /// registered there as a type, and each agent's id is its key.
    pub fn builder(runtime: Runtime, world: World) -> SimulationBuilder {
        SimulationBuilder {
            runtime,
            world,
            kinds: Vec::new(),
            residents: Vec::new(),
            economy: None,
            seed: None,
            arm: None,
            deadline: Duration::from_secs(600),
            max_concurrent: 4096,
            recorded: None,
            settings: Settings::default(),
        }
    }
}

impl SimulationBuilder {
    /// Adds a kind of agent, with one agent for each profile. Ids must differ across all kinds.
    pub fn agents(
        mut self,
        kind: &str,
        behaviour: impl SimAgent,
        profiles: impl IntoIterator<Item = Profile>,
    ) -> Self {
        let (name, profiles) = (kind.to_owned(), profiles.into_iter().collect());
        let behaviour = Arc::new(behaviour);
        self.kinds.push(Kind {
            name,
            behaviour,
            profiles,
            is_institution: false,
            max_resident: None,
        });
        self
    }

    /// Adds a kind of institution, which needs an [economy](Self::economy).
    pub fn institutions(
        mut self,
        kind: &str,
        behaviour: impl Institution,
        profiles: impl IntoIterator<Item = Profile>,
    ) -> Self {
        self.kinds.push(institution(kind, behaviour, profiles));
        self
    }

    /// Adds a ledger, and the kinds `firm`, `government`, `bank` and `bureau`.
    pub fn economy(self, economy: Economy) -> Self {
        Self { economy: Some(economy), ..self }
    }

    /// The seed of all random numbers. The default is 0, or in resuming the checkpoint's.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Names this run's arm of an experiment, such as `control`. Each row of the replay tables and
    /// their CSV files then has it in the column `arm`. A run that goes on in its folder keeps its arm.
    pub fn arm(self, name: impl Into<String>) -> Self {
        Self { arm: Some(name.into()), ..self }
    }

    /// How long a turn may wait in real time, ten minutes by default. A turn past it is recorded as
    /// timed out and taken back. A turn that blocks its thread cannot be stopped.
    ///
    /// Each message is a turn with a deadline of its own. Once one times out, the agent's other
    /// messages in that step are reported as timed out without being run.
    pub fn turn_timeout(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// How many turns may be under way at once, 4,096 by default. Waiting for a model's
    /// [limiter](agentbus_llm::Limiter) counts against a turn's deadline, and waiting for this does
    /// not, so set it to that limit or a little more.
    pub fn max_concurrent(self, turns: usize) -> Self {
        Self { max_concurrent: turns.max(1), ..self }
    }

    /// Keeps about this many agents of a kind in memory. The others are
    /// [closed](SimAgent::close), and their state waits in the runtime's store for their next turn.
    pub fn max_resident(mut self, kind: &str, agents: usize) -> Self {
        self.residents.push((kind.to_owned(), agents));
        self
    }

    /// Writes the replay tables to this folder. Without one, nothing is recorded.
    pub fn output(mut self, output: OutputDir) -> Self {
        self.settings.output = Some(output);
        self
    }

    /// Keeps a checkpoint in the output folder: at the start, and after every so many steps.
    pub fn checkpoint_every(mut self, steps: u64) -> Self {
        self.settings.checkpoint_every = Some(steps.max(1));
        self
    }

    /// Has [`Simulation::run`] show a progress bar, if standard error is a terminal.
    pub fn progress_bar(mut self) -> Self {
        self.settings.progress_bar = true;
        self
    }

    /// Makes the turns that timed out in an earlier run time out again, at once. Together with that
    /// run's seed and [model replies](agentbus_llm::Model::replay), this repeats it.
    pub fn replay_timeouts(self, earlier: Replay) -> Self {
        Self { recorded: Some(earlier), ..self }
    }

    /// Builds every agent, ready for step 0. If this fails or its future is dropped, the runtime
    /// may have some of the kinds registered, so use a new one.
    pub async fn start(self) -> Result<Simulation> {
        self.build(None).await
    }

    /// As [`start`](Self::start), but goes on from a checkpoint.
    ///
    /// The agents' kinds, ids and profiles must be those that it was made with. Behaviour, models,
    /// tax policy and seed may differ, which makes this a fork. In a
    /// [reopened](OutputDir::reopen) folder the tables go on, and in another they begin here.
    ///
    /// The agents' [folders](crate::Folders) become what they were at the checkpoint. In a reopened
    /// output folder, the run's own are taken back. Those of another run are never changed: the fork
    /// gets new ones beside them, which [`Simulation::folder`] finds.
    pub async fn resume(self, checkpoint: &Checkpoint) -> Result<Simulation> {
        self.build(Some(checkpoint)).await
    }

    async fn build(mut self, checkpoint: Option<&Checkpoint>) -> Result<Simulation> {
        self.check()?;
        let population = Population::new(self.all_kinds()?)?;
        let fingerprint = checkpoint.map(|it| check_population(it, &population)).transpose()?;
        let timeouts = self.recorded.as_ref().map_or(Ok(Timeouts::new()), read_timeouts)?;
        let ledger =
            self.economy.as_ref().map(|economy| open_ledger(economy, &population, checkpoint));
        let (ledger, arm) = (ledger.transpose()?, self.arm_after(checkpoint)?);
        let services = Arc::new(self.world.open(Some(population.roster.clone()), ledger.clone())?);
        open_space(&services.environment, &population, checkpoint)?;
        let output = self.settings.output.as_ref();
        let mut folders = open_folders(&population, checkpoint, output, arm.as_deref())?;

        let mut bookkeeper = None;
        if let Some(ledger) = ledger {
            self.runtime.register("ledger", move |_| Bookkeeper(ledger.clone())).await?;
            bookkeeper = Some(self.runtime.address("ledger/default")?);
        }
        let registry = Registry::new(self.runtime, population, &services, &folders).await?;
        if let Some(checkpoint) = checkpoint {
            services.environment.load(&checkpoint.head.environment).await?;
            for (address, saved) in registry.addresses.iter().zip(&checkpoint.agents) {
                let loaded = registry.runtime.send(Load(saved.clone()), address).await?;
                loaded.map_err(|error| {
                    error.at(format_args!("the saved agent `{}`", address.id()))
                })?;
            }
        }

        // Last, so that a run that cannot start leaves the folder as it was.
        let tables = checkpoint.and_then(|checkpoint| checkpoint.head.tables.as_ref());
        let begun = self.settings.output.as_ref().map(|output| output.begin(tables)).transpose()?;
        let (writer, goes_on) = begun.unzip();
        folders.begin(checkpoint.and_then(|checkpoint| checkpoint.folders.as_ref()))?;
        folders.warnings.drain(..).for_each(|warning| services.warnings.add(&warning));
        let mut journal =
            Journal::new(writer, registry.population.clone(), arm, &services.environment);
        if goes_on == Some(false) {
            journal.profiles()?;
            journal.flush()?;
        }

        let seed = self.seed.or(checkpoint.map(|it| it.head.seed)).unwrap_or(0);
        let (deadline, max_concurrent) = (self.deadline, self.max_concurrent);
        let mut outbox = Outbox::default();
        outbox.extend(checkpoint.iter().flat_map(|checkpoint| &checkpoint.chats).cloned());
        let mut simulation = Simulation {
            stage: PhaseSetup {
                registry,
                services,
                bookkeeper,
                seed,
                deadline,
                max_concurrent,
                timeouts,
            },
            journal,
            outbox,
            folders,
            count: checkpoint.map(|checkpoint| checkpoint.head.count).unwrap_or_default(),
            settings: Settings { period: self.economy.map(|it| it.period), ..self.settings },
            fingerprint,
            is_interrupted: false,
        };
        if goes_on == Some(false) && simulation.settings.checkpoint_every.is_some() {
            simulation.save_checkpoint().await?;
        }
        Ok(simulation)
    }

    fn check(&self) -> Result<()> {
        if self.settings.checkpoint_every.is_some() && self.settings.output.is_none() {
            return Err(Error::invalid("`checkpoint_every` needs an output folder"));
        }
        let Some(Economy { period, .. }) = self.economy else {
            return match self.kinds.iter().find(|kind| kind.is_institution) {
                Some(kind) => Err(Error::invalid(format!("`{}` needs an economy", kind.name))),
                None => Ok(()),
            };
        };
        let tick = self.world.tick;
        if period < tick {
            let text = format!("the period of {period} s is shorter than the tick of {tick} s");
            return Err(Error::invalid(text));
        }
        match self.kinds.iter().flat_map(|kind| &kind.profiles).find(|it| it.id() >= GOVERNMENT) {
            Some(profile) => Err(profile.fault("id", "with an economy, ids must be below 10^12")),
            None => Ok(()),
        }
    }

    fn arm_after(&self, checkpoint: Option<&Checkpoint>) -> Result<Option<String>> {
        let is_reopened = self.settings.output.as_ref().is_some_and(OutputDir::is_reopened);
        match (checkpoint.filter(|_| is_reopened).map(|it| &it.head.arm), &self.arm) {
            (_, Some(arm)) if arm.trim().is_empty() => {
                Err(Error::invalid("the arm's name is empty"))
            }
            (Some(before), Some(arm)) if before.as_ref() != Some(arm) => {
                Err(Error::invalid(format!(
                    "the rows in the reopened folder are not of the arm `{arm}`; give a fork a new folder"
                )))
            }
            (before, arm) => Ok(before.unwrap_or(arm).clone()),
        }
    }

    /// The economy's kinds, in the order in which they act, and then the user's.
    fn all_kinds(&mut self) -> Result<Vec<Kind>> {
        let mut kinds = Vec::new();
        if let Some(economy) = &self.economy {
            kinds.extend([
                institution("firm", BuiltIn::Firm, economy.firm_ids()?.map(Profile::new)),
                institution("government", BuiltIn::Government, [Profile::new(GOVERNMENT)]),
                institution("bank", BuiltIn::Bank, [Profile::new(BANK)]),
                institution("bureau", BuiltIn::Bureau, [Profile::new(BUREAU)]),
            ]);
        }
        kinds.append(&mut self.kinds);
        for (name, most) in &self.residents {
            let unknown = || Error::not_found(format!("`max_resident` names no kind: `{name}`"));
            let kind = kinds.iter_mut().find(|kind| kind.name == *name).ok_or_else(unknown)?;
            kind.max_resident = Some(*most);
        }
        Ok(kinds)
    }
}

impl std::fmt::Debug for SimulationBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SimulationBuilder").field("seed", &self.seed).finish_non_exhaustive()
    }
}

fn institution(
    name: &str,
    behaviour: impl Institution,
    profiles: impl IntoIterator<Item = Profile>,
) -> Kind {
    let (behaviour, profiles) =
        (Arc::new(InstitutionAgent(behaviour)), profiles.into_iter().collect());
    Kind { name: name.to_owned(), behaviour, profiles, is_institution: true, max_resident: None }
}

fn check_population(checkpoint: &Checkpoint, population: &Population) -> Result<u32> {
    let (then, now) = (checkpoint.agents.len(), population.roster.ids().len());
    if then != now {
        return Err(Error::invalid(format!("the checkpoint has {then} agents, and not {now}")));
    }
    match population.fingerprint()? {
        fingerprint if fingerprint == checkpoint.head.fingerprint => Ok(fingerprint),
        _ => Err(Error::invalid(
            "the checkpoint's agents had other kinds, ids or profiles; `load_population` can read \
             those from its run's table `core_agent_profile`",
        )),
    }
}

fn open_ledger(
    economy: &Economy,
    population: &Population,
    checkpoint: Option<&Checkpoint>,
) -> Result<Ledger> {
    let profiles = |institutions: bool| -> Vec<_> {
        let own = population.people().filter(|(_, profile)| profile.id() < GOVERNMENT);
        own.filter(|(kind, _)| kind.is_institution == institutions).map(|it| it.1).collect()
    };
    let fresh = economy.open(&profiles(false), &profiles(true))?;
    let Some(checkpoint) = checkpoint else { return Ok(Ledger::new(economy, fresh)) };
    let saved: Option<Books> = checkpoint.head.books.clone();
    let books = saved.and_then(|saved| saved.in_place_of(fresh, checkpoint.households.clone()));
    let unfit = || Error::invalid("the checkpoint's accounts do not fit this economy");
    Ok(Ledger::new(economy, books.ok_or_else(unfit)?))
}

fn open_space(
    environment: &Environment,
    population: &Population,
    checkpoint: Option<&Checkpoint>,
) -> Result<()> {
    let mut space = Space::new(population.roster.clone());
    match checkpoint {
        Some(checkpoint) => checkpoint.positions.iter().for_each(|&(id, at)| space.place(id, at)),
        None => population.people().try_for_each(|(_, profile)| {
            Position::of(profile)
                .map(|at| at.into_iter().for_each(|at| space.place(profile.id(), at)))
        })?,
    }
    // A fork can add a town, as it can a module.
    if let Some((roads, checkpoint)) = checkpoint.and_then(|it| Some((it.head.roads.as_ref()?, it)))
    {
        environment.town()?.load(roads, &checkpoint.travellers)?;
    } else if let Ok(town) = environment.town() {
        population.people().try_for_each(|(_, profile)| town.settle(profile, &mut space))?;
    }
    *environment.space().write() = space;
    Ok(())
}

fn open_folders(
    population: &Population,
    checkpoint: Option<&Checkpoint>,
    output: Option<&OutputDir>,
    arm: Option<&str>,
) -> Result<Tracker> {
    let replaces_output = output.is_some_and(OutputDir::replaces);
    let run = Claimant { output: output.map(OutputDir::path), replaces_output, arm };
    let saved = checkpoint.and_then(|checkpoint| checkpoint.folders.as_ref());
    let mut folders = Tracker::open(population.folders(), saved, &run)?;
    if let Some(checkpoint) = checkpoint.filter(|_| saved.is_none()) {
        folders.check_unsaved(checkpoint.step(), &run)?;
    }
    Ok(folders)
}
