//! One person, and the workspace that it holds.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use agentbus::{Context, agent};
use agentbus_sim::{Toolbox, Values};
use serde::Serialize;

use crate::ask::Ask;
use crate::contents::Definition;
use crate::create::{NewWorkspace, make_folder};
use crate::disk;
use crate::error::{InFile, Result};
use crate::extras::Extras;
use crate::overview::Overview;
use crate::setup::Setup;
use crate::step::{Step, StepReport};
use crate::workspace::Workspace;

/// A person, which holds its workspace against all others until it is dropped. That takes one open
/// file. It is an agent that handles [`Step`] and [`Ask`].
///
/// Each call reads the folder afresh, and stores its changes before it returns. So there is nothing
/// to save. If a call fails or its future is dropped, its changes to `AGENT.json`, memory and TODOs
/// are stored whole or not at all. What scripts and the tools `write` and `append` did stays.
/// After a drop, [`overview`](Self::overview) and [`extras`](Self::extras) can be behind the folder
/// until the next call that stores something.
///
/// A save goes to a journal in one atomic write, and is then applied. After a kill, the next open
/// finishes it. If you edit a file between the kill and that open, your edit stays, and that file lacks
/// the interrupted step. A script sees these files as the last step left them.
///
/// The files may be UTF-8, or UTF-16 with a byte-order mark, with any line ends. The two logs must be
/// UTF-8, with LF or CRLF. Unknown fields survive a save. So does an integer of more than 64 bits,
/// which a program sees as text.
///
/// ```
/// # use agentbus_llm::{Model, Scripted};
/// # use agentbus_sim::{SimTime, Toolbox, World, json};
/// # use agentbus_workspace::{Person, Result, Setup, Step};
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let memory = json!({"text": "I baked rye.", "type": "routine", "importance": 0.2});
/// # let model = Model::new(Scripted::new().call("finish", json!({"memories": [memory]})));
/// Person::create(folder.path(), json!({"id": 7, "name": "Ada"}), "{}").await?;
///
/// let toolbox = Toolbox::new(World::new().model(model), 7)?;
/// let mut person = Person::open(folder.path(), &Setup::new(), toolbox).await?;
/// let report = person.step(Step::new(3600, SimTime::default()), None).await?;
/// assert_eq!((report.summary.as_str(), person.overview().step_count), ("I baked rye.", 1));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Person {
    workspace: Workspace,
    overview: Overview,
    extras: Extras,
}

impl Person {
    /// Makes a workspace in a folder that holds none. The profile needs an `id`.
    ///
    /// `config` is JSON text or a JSON value, and becomes `config.json` as it is. If the future is
    /// dropped, the workspace is whole or the same call can be made again.
    pub async fn create(
        path: impl Into<PathBuf>,
        profile: impl Serialize,
        config: impl Display,
    ) -> Result<()> {
        let profile = Values::of(profile).map_err(|error| error.at("the profile"))?;
        let workspace = NewWorkspace::new(profile, format!("{config:#}"))?;
        make_folder(path.into()).await?.run(|root| workspace.write(root)).await
    }

    /// Takes hold of a workspace, finishes any save that was interrupted, and checks its files.
    ///
    /// The toolbox must be that of the workspace's agent. Outside a simulation, the person's
    /// mutating requests wait for [`Toolbox::finish_step`]. If the future is dropped, the workspace is
    /// let go once the work on its files that has begun is done.
    pub async fn open(path: impl Into<PathBuf>, setup: &Setup, toolbox: Toolbox) -> Result<Self> {
        let workspace = Workspace::open(path, setup, toolbox).await?;
        let work = workspace.begin(None).await?;
        Ok(Self { overview: work.overview(), extras: work.extras().clone(), workspace })
    }

    /// Looks at a workspace, also one that is held. It changes nothing and runs no script, so the
    /// future can be dropped at any point.
    pub async fn inspect(path: impl Into<PathBuf>, setup: &Setup) -> Result<Overview> {
        let (path, setup) = (path.into(), setup.clone());
        disk::run(move || {
            let root = path.canonicalize().in_file(path)?;
            Ok(Overview::of(&Definition::read(&root, &setup, Vec::new())?))
        })
        .await
    }

    /// Where its workspace is.
    pub fn path(&self) -> &Path {
        self.workspace.path()
    }

    /// The person as it was opened, or last stored.
    pub fn overview(&self) -> &Overview {
        &self.overview
    }

    /// The program's own values, as they were opened or last stored.
    pub fn extras(&self) -> &Extras {
        &self.extras
    }

    /// Takes a step. Within a handler, pass its context, so that a cancel ends the step.
    pub async fn step(
        &mut self,
        step: Step,
        ctx: impl Into<Option<&Context>>,
    ) -> Result<StepReport> {
        let (ctx, work) = (ctx.into(), self.workspace.begin_step(step.tick(), step.time()).await?);
        let (report, after) = step.take(work, ctx).await?;
        (self.overview, self.extras) = after;
        Ok(report)
    }

    /// Answers a question. If the turns run out, the answer is the model's last text, or `done`.
    pub async fn ask(
        &mut self,
        question: impl Into<Ask>,
        ctx: impl Into<Option<&Context>>,
    ) -> Result<String> {
        let (answer, changed) = question.into().put(&self.workspace, ctx.into()).await?;
        if let Some(after) = changed {
            (self.overview, self.extras) = after;
        }
        Ok(answer)
    }

    /// Changes the program's own values and stores them, unless `change` fails.
    pub async fn update(&mut self, change: impl FnOnce(&mut Extras) -> Result<()>) -> Result<()> {
        let mut work = self.workspace.begin(None).await?;
        change(work.extras_mut())?;
        (self.overview, self.extras) = work.commit().await?;
        Ok(())
    }
}

#[agent(description = "A person that lives in a folder")]
impl Person {
    #[handler]
    async fn on_step(&mut self, step: Step, ctx: &Context) -> agentbus::Result<StepReport> {
        Ok(self.step(step, ctx).await?)
    }

    #[handler]
    async fn on_ask(&mut self, ask: Ask, ctx: &Context) -> agentbus::Result<String> {
        Ok(self.ask(ask, ctx).await?)
    }
}
