//! The persons of one run, on a runtime or in a simulation.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use agentbus::{AgentId, Registration, Runtime};
use agentbus_llm::Models;
use agentbus_sim::{Chat, SimAgent, Toolbox, Turn, Values, World};
use serde_json::{Map, Value};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::ask::Ask;
use crate::create::{Blueprint, is_workspace, make_folder};
use crate::error::{Error, InFile, Result, invalid};
use crate::folder::workspace_in;
use crate::person::Person;
use crate::setup::Setup;
use crate::step::Step;
use crate::text::abridge;
use crate::time;
use crate::work::Home;

const LONGEST_NEWS: usize = 4000;

/// The persons whose workspaces are in `<run>/agents/`.
///
/// It is a kind of agent for a [`Simulation`](agentbus_sim::Simulation). There a person holds its
/// workspace only during its turns, and one that has none gets it from its profile. Chat and
/// interventions, up to 4,000 characters each, are among the observations of its next step. An
/// interview is a readonly [`Ask`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Persons {
    run: PathBuf,
    setup: Setup,
    config: String,
    places: Arc<Semaphore>,
}

impl Persons {
    /// The persons in this run's folder.
    pub fn new(run: impl Into<PathBuf>, setup: Setup) -> Self {
        Self { run: run.into(), setup, config: "{}\n".into(), places: Semaphore::new(256).into() }
    }

    /// Sets the `config.json` of the workspaces that a simulation makes, as in [`Person::create`].
    pub fn config(self, config: impl Display) -> Self {
        Self { config: format!("{config:#}"), ..self }
    }

    /// How many take their turns in a simulation at once, each with an open file. The default is
    /// 256. Waiting counts against the turn's deadline, so with a slow model set
    /// [the simulation's limit](agentbus_sim::SimulationBuilder::max_concurrent) to the same.
    pub fn max_concurrent(self, persons: usize) -> Self {
        Self { places: Semaphore::new(persons.clamp(1, Semaphore::MAX_PERMITS)).into(), ..self }
    }

    /// Where the workspace of the person with this id is.
    pub fn workspace(&self, id: u64) -> PathBuf {
        workspace_in(&self.run, id)
    }

    /// Registers a type whose keys are the ids of existing workspaces. Each [`Person`] opens at its
    /// first message, and can be released. Outside a simulation they have no environment modules.
    pub fn register<'a>(
        &self,
        runtime: &'a Runtime,
        agent_type: &str,
        models: impl Into<Models>,
    ) -> Registration<'a, Person> {
        let (persons, models) = (self.clone(), models.into());
        let open = async move |agent: AgentId| {
            let fault = |_| invalid(format!("the key of `{agent}` is not a person's id"));
            let id = agent.key().parse().map_err(fault)?;
            let toolbox = Toolbox::new(World::new().model(models.clone()), id)?;
            Person::open(persons.workspace(id), &persons.setup, toolbox).await
        };
        runtime.register_async(agent_type, open).releasable()
    }

    /// Holds the workspace of the agent whose turn it is, and makes it if there is none.
    async fn enter(&self, turn: &mut Turn<'_>) -> Result<(SemaphorePermit<'_>, Home)> {
        let place = self.places.acquire().await.map_err(Error::other)?;
        let (profile, config) = (turn.status().profile().clone(), self.config.clone());
        let folder = make_folder(self.workspace(turn.id())).await?;
        let furnish = move |root: &std::path::Path| {
            if is_workspace(root)? {
                return Ok(());
            }
            let mut fields: Map<_, _> =
                profile.fields().map(|(key, value)| (key.to_owned(), value.clone())).collect();
            fields.insert("id".into(), Value::from(profile.id()));
            Blueprint::new(Values::of(fields)?, config)?.write(root)
        };
        folder.run(furnish).await?;
        Ok((place, Home { folder, setup: self.setup.clone(), toolbox: turn.toolbox().clone() }))
    }

    /// Adds an entry to the person's stream, which its next step will see.
    async fn tell(&self, topic: &str, text: &str, turn: &mut Turn<'_>) -> Result<()> {
        let (_place, home) = self.enter(turn).await?;
        let mut mind = home.read().await?;
        let (time, location) = (turn.time(), turn.toolbox().location());
        let text = abridge(text, LONGEST_NEWS);
        mind.extras.memory.stream_mut().add(time, location, topic, &text, Values::new())?;
        home.store(&mut mind).await?;
        turn.remember(topic, text).map(drop)
    }
}

impl SimAgent for Persons {
    type State = ();

    async fn forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        let (_place, home) = self.enter(turn).await?;
        let (mind, now) = (home.read().await?, time::of(turn.time())?);
        // A checkpoint does not hold the folders, so a resumed run can be behind them.
        if let Some(last) = &mind.character.identity.current_time
            && last.time >= now
        {
            let (last, now) = (time::format(last.time), time::format(now));
            let fault = format!("its last step was at {last}, so it cannot take one at {now}");
            return Err(invalid(fault)).in_file(home.folder.root());
        }
        let step = Step::new(turn.tick(), turn.time());
        let (report, _) = step.take(&home, mind, turn.handler()).await?;
        // Surveys and the host look here.
        turn.status_mut().set("status_summary", &report.summary)?;
        turn.remember("step", report.summary).map(drop)
    }

    async fn react_to_intervention(
        &self,
        (): &mut (),
        text: &str,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        self.tell("intervention", text, turn).await
    }

    async fn do_chat(&self, (): &mut (), chat: &Chat, turn: &mut Turn<'_>) -> Result<String> {
        let sender = chat.sender().map_or_else(|| "The host".into(), |id| format!("Agent {id}"));
        self.tell("chat", &format!("{sender} ({}): {}", chat.message_type(), chat.content()), turn)
            .await?;
        Ok(format!("{} will read it in the next step", turn.name()))
    }

    async fn do_interview(
        &self,
        (): &mut (),
        question: &str,
        turn: &mut Turn<'_>,
    ) -> Result<String> {
        let (_place, home) = self.enter(turn).await?;
        Ok(Ask::new(question).at(turn.time()).put(&home, turn.handler()).await?.0)
    }
}
