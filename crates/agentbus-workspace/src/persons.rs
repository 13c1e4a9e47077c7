//! The persons of one run, on a runtime or in a simulation.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use agentbus::{AgentId, Registration, Runtime};
use agentbus_files::truncate;
use agentbus_llm::Models;
use agentbus_sim::{Answer, Chat, Folders, SimAgent, Survey, Toolbox, Turn, Values, World};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use crate::ask::Ask;
use crate::config::KEYS;
use crate::create::{NewWorkspace, is_workspace, make_folder};
use crate::error::{Error, InFile, Result, invalid};
use crate::folder::{Confined, folders_in};
use crate::guard::{self, Guard};
use crate::home::Home;
use crate::person::Person;
use crate::prompt::MEMORIES;
use crate::setup::Setup;
use crate::step::Step;
use crate::workspace::Workspace;

const MAX_MESSAGE_CHARS: usize = 4000;

/// The persons whose workspaces are in `<run>/agents/`.
///
/// It is a kind of agent for a [`Simulation`](agentbus_sim::Simulation). There a person holds its
/// workspace only during its turns, and one that has none gets it from its profile. An
/// interview is a readonly [`Ask`], and a survey has the same profile and memory before it. A
/// checkpoint holds the workspaces, and the skills in `<run>/custom/skills`.
///
/// Chat and interventions are in every prompt until a step has seen them. A step sees the oldest
/// 100, and leaves the rest for later steps with a warning. Questions and surveys see the latest
/// 100. Once [1,000](Setup::stream_capacity) are waiting, a further message fails its turn. The
/// prompt has 4,000 characters of each message, and names the file in `inbox/` that holds the whole
/// of a longer one.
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

    /// Where the workspace of the person with this id is. A fork may have been given another, which
    /// [`Simulation::folder`](agentbus_sim::Simulation::folder) finds.
    pub fn workspace(&self, id: u64) -> PathBuf {
        folders_in(&self.run).of(id)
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

    /// Holds the workspace of the agent whose turn it is, and makes it if there is none. This is for a
    /// [`SimAgent`] of your own, whose [`folders`](SimAgent::folders) must give those of these
    /// persons. If the future is dropped, the workspace is let go.
    pub async fn open(&self, turn: &mut Turn<'_>) -> Result<Workspace> {
        let permit = self.places.clone().acquire_owned().await.map_err(Error::other)?;
        let (profile, config) = (turn.status().profile().clone(), self.config.clone());
        let path = match turn.toolbox().folder() {
            Some(path) => path,
            // The turn was made by hand, outside a simulation.
            None if turn.handler().is_none() => self.workspace(turn.id()),
            None => {
                return Err(invalid(
                    "checkpoints would lack this agent's workspace; implement `SimAgent::folders`, \
                     and return what `Persons::folders` gives",
                ));
            }
        };
        let folder = make_folder(path).await?;
        let create_if_missing = move |root: &std::path::Path| {
            if is_workspace(root)? {
                return Ok(());
            }
            let mut fields: Map<_, _> =
                profile.fields().map(|(key, value)| (key.to_owned(), value.clone())).collect();
            fields.insert("id".into(), Value::from(profile.id()));
            NewWorkspace::new(Values::of(fields)?, config)?.write(root)
        };
        folder.run(create_if_missing).await?;
        let (setup, toolbox) = (self.setup.clone(), turn.toolbox().clone());
        Ok(Workspace::new(Home { folder, setup, toolbox, _permit: Some(permit.into()) }))
    }

    /// Adds an entry to the person's stream, for a step to see. A text that is too long for the prompt
    /// is also saved whole in a file, which the entry names.
    async fn tell(&self, topic: &str, text: &str, turn: &mut Turn<'_>) -> Result<()> {
        let mut work = self.open(turn).await?.begin(Some(turn.time())).await?;
        let (time, location) = (turn.time(), turn.toolbox().location());
        let whole = text;
        let text = truncate(text, MAX_MESSAGE_CHARS, " [cut]");
        let mut entry = text.clone();
        if text != whole {
            let file = format!("inbox/message_{}.txt", work.contents.next_entry);
            entry += &format!(" The whole text is in the file {file}.");
            let (Guard { folder, skills }, whole) = (work.guard(), whole.to_owned());
            let save = move |root: &std::path::Path| {
                let is_guarded = |path: &_| Guard::covers(root, &skills, path);
                Confined::open(root)?.write(&file, &whole, false, is_guarded)
            };
            folder.run(save).await?;
        }
        work.extras_mut().memory.stream_mut().add(time, location, topic, entry, Values::new())?;
        work.commit().await?;
        turn.remember(topic, text).map(drop)
    }
}

impl SimAgent for Persons {
    type State = ();

    fn description(&self) -> String {
        "A person who lives in a folder. In each step a model observes, uses files, skills and a \
         TODO list, and notes what it will remember."
            .into()
    }

    fn init_description(&self) -> String {
        let keys =
            KEYS.map(|(key, default, meaning)| format!("\n- `{key}` ({default}): {meaning}"));
        format!(
            "A person has a profile and a configuration, which are JSON objects. The profile needs \
             an `id`, which is a whole number, and may have a `name` and any other facts, all of \
             which the person knows. Each key of the configuration has a default:{}",
            keys.concat()
        )
    }

    fn folders(&self) -> Option<Folders> {
        let persons = self.clone();
        let folders = folders_in(&self.run).recover_with(guard::recover);
        Some(folders.recall_with(move |turn| {
            let persons = persons.clone();
            Box::pin(async move {
                let work = persons.open(turn).await?.begin(Some(turn.time())).await?;
                work.render(MEMORIES).await
            })
        }))
    }

    async fn forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        let (tick, now) = (turn.tick(), turn.time());
        let work = self.open(turn).await?.begin_step(tick, now).await?;
        // The folder may be from an earlier run, or ahead of a checkpoint of version 1.
        if let Some(last) = work.overview().current_time.filter(|last| *last >= now) {
            let fault = format!("its last step was at {last}, so it cannot take one at {now}");
            return Err(invalid(fault)).in_file(work.path());
        }
        let (report, _) = Step::new(tick, now).take(work, turn.handler()).await?;
        // The host looks here.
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
        let workspace = self.open(turn).await?;
        Ok(Ask::new(question).at(turn.time()).put(&workspace, turn.handler()).await?.0)
    }

    async fn do_survey(
        &self,
        (): &mut (),
        survey: &Survey,
        turn: &mut Turn<'_>,
    ) -> Result<Vec<Answer>> {
        let work = self.open(turn).await?.begin(Some(turn.time())).await?.readonly();
        let opening = work.parts("").await?.for_survey(&self.setup);
        work.commit().await?;
        survey.fill_in(&opening, turn).await
    }
}
