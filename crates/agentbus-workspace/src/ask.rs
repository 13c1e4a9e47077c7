//! A question to a person.

use agentbus::{Context, Message};
use agentbus_sim::SimTime;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::extras::Extras;
use crate::home::unless_cancelled;
use crate::overview::Overview;
use crate::react;
use crate::tools::{self, Answer};
use crate::trace::traced;
use crate::transaction::Transaction;
use crate::workspace::Workspace;

/// A question, which is also the message that asks it. The reply is the answer.
///
/// It runs no hooks, adds no episode and counts as no step.
#[derive(Clone, Debug, PartialEq, Eq, Message, Serialize, Deserialize)]
#[message(reply = String, wire = "agentbus.workspace.Ask")]
#[must_use]
pub struct Ask {
    question: String,
    readonly: bool,
    time: Option<SimTime>,
}

impl Ask {
    /// A readonly question, at the time of the person's last step.
    pub fn new(question: impl Into<String>) -> Self {
        Self { question: question.into(), readonly: true, time: None }
    }

    /// With `false`, the person may write files, run scripts, act in the environment, and change
    /// its TODOs and its activated skills.
    pub fn readonly(self, readonly: bool) -> Self {
        Self { readonly, ..self }
    }

    /// Sets the simulated time at which it is asked.
    pub fn at(self, time: SimTime) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Gives the answer, and the person as it is afterwards if that may have changed.
    pub(crate) async fn put(
        self,
        workspace: &Workspace,
        ctx: Option<&Context>,
    ) -> Result<(String, Option<(Overview, Extras)>)> {
        let work = workspace.begin(self.time).await?;
        let mut work = if self.readonly { work.readonly() } else { work };
        let span = tracing::debug_span!("agent.ask", agent.id = work.toolbox().id());
        let asking = async {
            let answer = unless_cancelled(ctx, Box::pin(self.think(&mut work, ctx))).await?;
            Ok((answer, Some(work.commit().await?).filter(|_| !self.readonly)))
        };
        traced(span, asking).await
    }

    async fn think(&self, work: &mut Transaction, ctx: Option<&Context>) -> Result<String> {
        let task =
            format!("Answer this in your own voice, by calling `finish`:\n{}", self.question);
        let tools = tools::standard(work).with(tools::finish_question());
        let mut request = work.prompt(&task).await?;
        let outcome = work.react(&mut request, &tools, ctx).await?;
        let answer = react::finished(&outcome)?.map_or(outcome.text, |it: Answer| it.answer);
        Ok(Some(answer.trim()).filter(|answer| !answer.is_empty()).unwrap_or("done").to_owned())
    }
}

impl From<&str> for Ask {
    fn from(question: &str) -> Self {
        Self::new(question)
    }
}
