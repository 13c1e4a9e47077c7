//! One piece of an agent's work, from reading its folder to storing what changed.

use std::path::Path;

use agentbus::Context;
use agentbus_files::truncate;
use agentbus_llm::{ChatRequest, LoopOutcome, Toolset};
use agentbus_sim::{EnvRequest, Toolbox, Values};
use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::contents::Contents;
use crate::error::{Result, invalid};
use crate::extras::Extras;
use crate::guard::Guard;
use crate::home::Home;
use crate::memory::{Episode, Moment, NewEpisode};
use crate::overview::Overview;
use crate::prompt::{Prompt, PromptInputs};
use crate::react;
use crate::script::ScriptOutput;
use crate::skill::{Hook, HookResult};
use crate::todo::{Patch, Todos};

const MAX_OBSERVATION: usize = 64_000;

/// An agent's memory, TODOs and skills as a [`Workspace`](crate::Workspace) had them, with the
/// changes since. Call its parts in any order, and then [`commit`](Self::commit). It is also the
/// state of the [`tools`](crate::tools).
///
/// If it is dropped, or the future of one of its methods, nothing is stored and scripts are killed.
/// What scripts and the tools `write` and `append` did stays. The manual has a whole agent.
#[derive(Debug)]
pub struct Transaction {
    pub(crate) home: Home,
    pub(crate) contents: Contents,
    pub(crate) now: NaiveDateTime,
    /// How long the step lasts, if this is one.
    tick: Option<u64>,
    pub(crate) readonly: bool,
    /// Whether reading the folder again could lose a change.
    is_changed: bool,
    inputs: PromptInputs,
    warnings: Vec<String>,
}

impl Transaction {
    pub(crate) fn new(
        home: Home,
        contents: Contents,
        now: NaiveDateTime,
        tick: Option<u64>,
    ) -> Self {
        let inputs = PromptInputs { is_step: tick.is_some(), ..PromptInputs::default() };
        let mut warnings = Vec::new();
        if inputs.is_step && contents.backlog() > 0 {
            warnings.push("a step sees 100 messages, so the rest wait for later steps".to_owned());
        }
        Self { home, contents, now, tick, readonly: false, is_changed: false, inputs, warnings }
    }

    /// Makes it only look. Its tools change nothing, no script runs, and committing stores nothing.
    #[must_use]
    pub fn readonly(self) -> Self {
        Self { readonly: true, ..self }
    }

    /// Where the workspace is.
    pub fn path(&self) -> &Path {
        self.home.folder.root()
    }

    /// The way to models and the environment.
    pub fn toolbox(&self) -> &Toolbox {
        &self.home.toolbox
    }

    /// The agent's name, its finished steps and its skills.
    pub fn overview(&self) -> Overview {
        Overview::of(&self.contents.definition)
    }

    /// What has gone wrong without ending the work: a mistyped key, a skipped skill, or a failed
    /// consolidation.
    pub fn warnings(&self) -> Vec<String> {
        [&self.contents.definition.catalog.warnings[..], &self.warnings].concat()
    }

    /// The program's own values.
    pub fn extras(&self) -> &Extras {
        &self.contents.extras
    }

    /// The program's own values, to change.
    pub fn extras_mut(&mut self) -> &mut Extras {
        &mut self.changing().extras
    }

    /// Puts a skill's instructions in the prompt, and has its hooks run. It gives the instructions.
    pub fn activate_skill(&mut self, name: &str) -> Result<String> {
        let definition = &mut self.changing().definition;
        let skill = definition.skill(name)?.clone();
        definition.identity.skills.activated.insert(skill.id);
        Ok(skill.instructions)
    }

    /// Runs one of a skill's scripts, or else its default one.
    pub async fn run_script(
        &self,
        skill: &str,
        script: Option<&str>,
        argv: Vec<String>,
    ) -> ScriptOutput {
        self.run_script_for(skill, script, argv, None).await
    }

    pub(crate) async fn run_script_for(
        &self,
        skill: &str,
        script: Option<&str>,
        argv: Vec<String>,
        seconds: Option<f64>,
    ) -> ScriptOutput {
        match self.contents.definition.skill(skill) {
            Ok(_) if self.readonly => {
                ScriptOutput::refused("you may only look now, so no script can run")
            }
            Ok(skill) => {
                let run = skill.run(&self.home.setup.0.runner, script, argv, self.path(), seconds);
                self.guard().around(run).await
            }
            Err(error) => ScriptOutput::refused(error),
        }
    }

    /// Runs this hook of each activated skill. What `pre_step` hooks print enters the prompt. They may
    /// edit the workspace's files if they run before anything else is changed.
    pub async fn run_hooks(&mut self, hook: Hook) -> Result<Vec<HookResult>> {
        let (skills, runner) = (self.contents.definition.activated(), &self.home.setup.0.runner);
        let skills = if self.readonly { Vec::new() } else { skills };
        let results =
            hook.run(skills, runner, &self.guard(), self.toolbox().id(), self.moment()).await;
        if hook == Hook::PreStep && !results.is_empty() {
            if !self.is_changed {
                self.contents = self.home.read().await?;
            }
            let said = results.iter().filter(|it| it.ok && !it.stdout.trim().is_empty());
            self.inputs
                .hooks
                .extend(said.map(|it| json!({"skill": it.skill_id, "output": it.stdout})));
        }
        Ok(results)
    }

    /// Looks at the environment, which needs no model, and adds what it shows to the prompt.
    pub async fn observe(&mut self, ctx: impl Into<Option<&Context>>) -> Value {
        let shown = self.toolbox().ask_env(EnvRequest::observe(), ctx.into()).await;
        let shown = shown.map(|it| truncate(&it.answer, MAX_OBSERVATION, " [cut]").into());
        let seen = react::observation(0, "observe", &shown.map_err(|it| it.to_string()));
        self.inputs.observations.push(seen.clone());
        seen
    }

    /// The two opening messages of the [`Setup`](crate::Setup), with `task` at their end. They have
    /// the chat and the interventions that no committed step has seen.
    pub async fn prompt(&self, task: &str) -> Result<ChatRequest> {
        Ok(self.parts(task).await?.for_tools(&self.home.setup))
    }

    /// Fills in a [template](agentbus_sim::Memory::render) of your own, which can use the
    /// `${context.prompt.*}` that [`Setup::instruction`](crate::Setup::instruction) lists.
    pub async fn render(&self, template: &str) -> Result<String> {
        Ok(self.parts("").await?.render(template))
    }

    /// Has the default model call `tools`, one at a time, until one ends the loop or the turns in
    /// `config.json` run out. What is said is added to `request`. Each result goes back to the model as
    /// `{turn, action, ok, observation, data}`. A reply with no call is corrected once in each turn.
    pub async fn react(
        &mut self,
        request: &mut ChatRequest,
        tools: &Toolset<Self>,
        ctx: impl Into<Option<&Context>>,
    ) -> Result<LoopOutcome> {
        let (model, turns) = (self.toolbox().model()?, self.changing().definition.config.turns());
        react::run(&model, turns, tools, request, self, ctx.into()).await
    }

    /// The episodes that the model gave to [`finish_step`](crate::tools::finish_step). If it never
    /// did, there is one that tells the first five observations.
    pub fn episodes_of(&self, outcome: &LoopOutcome) -> Result<Vec<NewEpisode>> {
        let seen =
            [self.inputs.observations.clone(), self.contents.unread(self.inputs.is_step)].concat();
        react::episodes(outcome, &seen, self.moment().step)
    }

    /// Adds an episode to the log, unless memory is turned off.
    pub fn add_episode(&mut self, episode: NewEpisode) {
        let (agent, now) = (self.toolbox().id(), self.moment());
        self.changing().memories.iter_mut().for_each(|it| it.add(episode.clone(), agent, now));
    }

    /// The last episodes that were stored, oldest first, as the log has them. There are at most 200
    /// more than the pending threshold; the [memory tools](crate::tools::memory) reach the rest.
    pub fn recent_episodes(&self, count: usize) -> Vec<Value> {
        let recent = self.contents.memories.iter().flat_map(|memories| memories.recent(count));
        recent.map(|episode: &Episode| json!(episode)).collect()
    }

    /// Has the default model rewrite `MEMORY.md`, if that is due. If it fails, the file stays as it
    /// is, and there is a [warning](Self::warnings).
    ///
    /// It considers only the end of the log, 200 episodes more than the pending threshold, so that the
    /// cost of a step does not grow with the log.
    pub async fn consolidate(&mut self, ctx: impl Into<Option<&Context>>) -> Result<()> {
        let (model, now) = (self.toolbox().model()?, self.moment());
        let Contents { memories: Some(memories), definition, .. } = self.changing() else {
            return Ok(());
        };
        if let Err(error) = memories.consolidate(&definition.config, now, &model, ctx.into()).await
        {
            self.warnings.push(format!("MEMORY.md was left as it is: {error}"));
        }
        Ok(())
    }

    /// The items of `TODO.json`.
    pub fn todos(&self) -> Vec<Value> {
        self.contents.todos.iter().flat_map(Todos::items).collect()
    }

    /// Adds a TODO with the fields that the tool `todo_add` takes, and gives its id.
    pub fn add_todo(&mut self, fields: impl Serialize) -> Result<String> {
        let now = self.now;
        let added = self.todos_mut()?.add(patch(fields)?, now)?;
        Ok(String::deserialize(&added["todo"]["id"])?)
    }

    /// Changes these fields of a TODO, such as its `status`.
    pub fn update_todo(&mut self, id: &str, fields: impl Serialize) -> Result<()> {
        let now = self.now;
        self.todos_mut()?.update(id, patch(fields)?, now).map(drop)
    }

    /// Stores all changes at once, and gives the agent as it is then. If the future is dropped, they
    /// are stored whole or not at all. It fails, and stores nothing, if a file that it would replace
    /// has been edited since it was read.
    pub async fn commit(mut self) -> Result<(Overview, Extras)> {
        if !self.readonly {
            if self.tick.is_some() {
                self.contents.count_step(self.moment(), self.toolbox().environment().description());
            }
            self.home.store(&mut self.contents).await?;
        }
        self.warnings().iter().for_each(|warning| self.toolbox().warn(warning));
        Ok((self.overview(), self.contents.extras))
    }

    pub(crate) async fn parts(&self, task: &str) -> Result<Prompt<'_>> {
        let world = self.toolbox().environment().description();
        Prompt::of(&self.contents, &self.inputs, world, self.now, task).await
    }

    pub(crate) fn guard(&self) -> Guard {
        let catalog = &self.contents.definition.catalog;
        let skills = catalog.sources.iter().chain(catalog.iter().map(|skill| &skill.dir));
        Guard { folder: self.home.folder.clone(), skills: skills.cloned().collect() }
    }

    pub(crate) fn changing(&mut self) -> &mut Contents {
        self.is_changed = true;
        &mut self.contents
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        (!self.readonly)
            .then_some(())
            .ok_or_else(|| invalid("you may only look now, and change nothing"))
    }

    pub(crate) fn todos_mut(&mut self) -> Result<&mut Todos> {
        self.check_writable()?;
        self.changing().todos.as_mut().ok_or_else(|| invalid("the TODO list is turned off"))
    }

    fn moment(&self) -> Moment {
        let identity = &self.contents.definition.identity;
        let step = identity.step_count.saturating_add(self.tick.is_some().into());
        Moment { step, tick: self.tick.or(identity.tick).unwrap_or(0), time: self.now }
    }
}

fn patch(fields: impl Serialize) -> Result<Patch> {
    Ok(Patch::deserialize(Value::from(Values::of(fields)?))?)
}
