//! One step of a person's life.

use agentbus::{Context, Message};
use agentbus_llm::LoopOutcome;
use agentbus_sim::{EnvRequest, SimTime};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::Result;
use crate::memory::{Moment, NewEpisode};
use crate::mind::Mind;
use crate::prompt::{self, Occasion};
use crate::skill::{Hook, HookResult};
use crate::text::{abridge, cut};
use crate::tools::{Purpose, Recollection};
use crate::trace::traced;
use crate::work::{Home, Work, unless_cancelled};
use crate::{react, time};

const SPAN: &str = "agent.step";
const LONGEST_SUMMARY: usize = 160;
const MOST_NEWS: usize = 100;
const LONGEST_OBSERVATION: usize = 64_000;

/// A step, which is also the message that has a person take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Message, Serialize, Deserialize)]
#[message(reply = StepReport, wire = "agentbus.workspace.Step")]
pub struct Step {
    tick: u64,
    time: SimTime,
}

/// What came of a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepReport {
    /// The first 160 characters of the step's first episode.
    pub summary: String,
    /// What came of each hook, in order.
    pub hooks: Vec<HookResult>,
    /// What else went wrong without ending the step: a skipped skill, or a failed consolidation.
    pub warnings: Vec<String>,
}

impl Step {
    /// A step that begins at `time` and lasts `tick` simulated seconds.
    pub fn new(tick: u64, time: SimTime) -> Self {
        Self { tick, time }
    }

    /// How long it lasts, in simulated seconds.
    pub fn tick(&self) -> u64 {
        self.tick
    }

    /// When it begins.
    pub fn time(&self) -> SimTime {
        self.time
    }

    /// Takes the step from `mind`, which has just been read, and gives the person as it is after.
    pub(crate) async fn take(
        self,
        home: &Home,
        mind: Mind,
        ctx: Option<&Context>,
    ) -> Result<(StepReport, Mind)> {
        // A simulation has opened the span already.
        let span = Some(tracing::Span::current())
            .filter(|current| current.metadata().is_some_and(|it| it.name() == SPAN))
            .unwrap_or_else(|| tracing::debug_span!(SPAN, agent.id = home.toolbox.id()));
        let stepping = async {
            let living = Box::pin(self.live(home, mind, ctx));
            let (report, mut mind) = unless_cancelled(ctx, living).await?;
            home.store(&mut mind).await?;
            report.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            Ok((report, mind))
        };
        traced(span, stepping).await
    }

    async fn live(
        self,
        home: &Home,
        mut mind: Mind,
        ctx: Option<&Context>,
    ) -> Result<(StepReport, Mind)> {
        let step = mind.character.identity.step_count.saturating_add(1);
        let now = Moment { step, tick: self.tick, time: time::of(self.time)? };
        let mut hooks = run_hooks(Hook::PreStep, home, &mind, now).await;
        if !hooks.is_empty() {
            // They may have edited the files.
            mind = home.read().await?;
        }
        let mut work = Work { home: home.clone(), mind, now: now.time, readonly: false };
        advance(&mut work, now);

        let seen = observe(&mut work, ctx).await;
        let said = hooks.iter().filter(|hook| hook.ok && !hook.stdout.trim().is_empty());
        let occasion = Occasion {
            task: format!(
                "Decide what you do in the next {} seconds, do it, and then call `finish`.",
                now.tick
            ),
            hooks: said.map(|it| json!({"skill": it.skill_id, "output": it.stdout})).collect(),
            observations: seen.clone(),
        };
        let outcome = react::run(&mut work, Purpose::Step, occasion, ctx).await?;
        let mut mind = work.mind;
        hooks.extend(run_hooks(Hook::PostStep, home, &mind, now).await);

        let episodes = match react::finished(&outcome)? {
            Some(Recollection { memories }) => memories,
            None => vec![fallback(&seen, &outcome, now)],
        };
        let first = episodes.first().map_or("", |episode| episode.text.trim());
        let summary = cut(first, LONGEST_SUMMARY).to_owned();
        let mut warnings = mind.character.catalog.warnings.clone();
        if let Some(memories) = &mut mind.memories {
            memories.add(episodes, home.toolbox.id(), now);
            let (config, model) = (&mind.character.config, home.toolbox.model()?);
            if let Err(error) = memories.consolidate(config, now, &model, ctx).await {
                warnings.push(format!("MEMORY.md was left as it is: {error}"));
            }
        }
        Ok((StepReport { summary, hooks, warnings }, mind))
    }
}

async fn run_hooks(hook: Hook, home: &Home, mind: &Mind, now: Moment) -> Vec<HookResult> {
    let (skills, runner) = (mind.character.activated(), &home.setup.0.runner);
    hook.run(skills, runner, home.folder.root(), home.toolbox.id(), now).await
}

fn advance(work: &mut Work, now: Moment) {
    let world = prompt::world(work);
    let identity = &mut work.mind.character.identity;
    identity.initialized_at.get_or_insert_with(|| now.time.into());
    identity.world_description = world;
    identity.step_count = now.step;
    identity.tick = Some(now.tick);
    identity.current_time = Some(now.time.into());
}

/// Turn 0: what the environment shows, and what has reached the person since its last step.
async fn observe(work: &mut Work, ctx: Option<&Context>) -> Vec<Value> {
    let shown = work.home.toolbox.ask_env(EnvRequest::observe(), ctx).await;
    let shown = shown.map(|it| abridge(&it.answer, LONGEST_OBSERVATION).into());
    let mut seen = vec![react::observation(0, "observe", &shown.map_err(|it| it.to_string()))];

    let (stream, kept) = (work.mind.extras.memory.stream(), &mut work.mind.character.kept);
    for entry in stream.entries().skip(stream.entries().len().saturating_sub(MOST_NEWS)) {
        if entry.id() >= kept.first_unread {
            seen.push(react::observation(0, entry.topic(), &Ok(entry.description().into())));
            kept.first_unread = entry.id().saturating_add(1);
        }
    }
    seen
}

/// What is remembered when the model never said.
fn fallback(seen: &[Value], outcome: &LoopOutcome, now: Moment) -> NewEpisode {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let seen = seen.iter().map(|it| (text(&it["action"]), text(&it["observation"])));
    let done = outcome.observations.iter().map(|it| (it.call.name().to_owned(), it.text()));
    let parts = seen.chain(done).filter(|(_, text)| !matches!(text.trim(), "" | "{}"));
    let parts = parts.take(5).map(|(action, text)| format!("{action}: {}", cut(&text, 160)));
    let story = Some(parts.collect::<Vec<_>>().join("; ")).filter(|story| !story.is_empty());
    let story = story.as_deref().unwrap_or("Nothing was seen or done.");
    NewEpisode::fallback(&format!("Step {} ran out of turns. {story}", now.step))
}
