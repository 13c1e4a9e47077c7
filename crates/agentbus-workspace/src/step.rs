//! One step of a person's life.

use agentbus::{Context, Message};
use agentbus_files::truncate;
use agentbus_sim::SimTime;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::extras::Extras;
use crate::home::unless_cancelled;
use crate::overview::Overview;
use crate::skill::{Hook, HookResult};
use crate::tools;
use crate::trace::traced;
use crate::transaction::Transaction;

const SPAN: &str = "agent.step";
const MAX_SUMMARY_CHARS: usize = 160;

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
    /// What else went wrong without ending the step: a mistyped key, a skipped skill, or a failed
    /// consolidation.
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

    /// Takes the step that `work` has begun, and gives the person as it is after.
    pub(crate) async fn take(
        self,
        mut work: Transaction,
        ctx: Option<&Context>,
    ) -> Result<(StepReport, (Overview, Extras))> {
        // A simulation has opened the span already.
        let span = Some(tracing::Span::current())
            .filter(|current| current.metadata().is_some_and(|it| it.name() == SPAN))
            .unwrap_or_else(|| tracing::debug_span!(SPAN, agent.id = work.toolbox().id()));
        let stepping = async {
            let report = unless_cancelled(ctx, Box::pin(self.run(&mut work, ctx))).await?;
            Ok((report, work.commit().await?))
        };
        traced(span, stepping).await
    }

    /// A person's step, which uses only what any agent can.
    async fn run(self, work: &mut Transaction, ctx: Option<&Context>) -> Result<StepReport> {
        let mut hooks = work.run_hooks(Hook::PreStep).await?;
        work.observe(ctx).await;
        let task = format!(
            "Decide what you do in the next {} seconds, do it, and then call `finish`.",
            self.tick
        );
        let tools = tools::standard(work).with(tools::finish_step());
        let mut request = work.prompt(&task).await?;
        let outcome = work.react(&mut request, &tools, ctx).await?;
        hooks.extend(work.run_hooks(Hook::PostStep).await?);

        let episodes = work.episodes_of(&outcome)?;
        let summary = truncate(episodes.first().map_or("", |it| it.text()), MAX_SUMMARY_CHARS, "");
        episodes.into_iter().for_each(|episode| work.add_episode(episode));
        work.consolidate(ctx).await?;
        Ok(StepReport { summary, hooks, warnings: work.warnings() })
    }
}
