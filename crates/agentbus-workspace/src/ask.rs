//! A question to a person.

use agentbus::{Context, Message};
use agentbus_sim::SimTime;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::mind::Mind;
use crate::prompt::Occasion;
use crate::tools::{Answer, Purpose};
use crate::trace::traced;
use crate::work::{Home, Work, unless_cancelled};
use crate::{react, time};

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
        home: &Home,
        ctx: Option<&Context>,
    ) -> Result<(String, Option<Mind>)> {
        let span = tracing::debug_span!("agent.ask", agent.id = home.toolbox.id());
        let asking = async {
            let (answer, mut work) = unless_cancelled(ctx, Box::pin(self.think(home, ctx))).await?;
            if work.readonly {
                return Ok((answer, None));
            }
            home.store(&mut work.mind).await?;
            Ok((answer, Some(work.mind)))
        };
        traced(span, asking).await
    }

    async fn think(self, home: &Home, ctx: Option<&Context>) -> Result<(String, Work)> {
        let mind = home.read().await?;
        let now = match (self.time, &mind.character.identity.current_time) {
            (Some(given), _) => time::of(given)?,
            (None, Some(last_step)) => last_step.time,
            (None, None) => time::of(home.toolbox.environment().time())?,
        };
        let mut work = Work { home: home.clone(), mind, now, readonly: self.readonly };
        let task =
            format!("Answer this in your own voice, by calling `finish`:\n{}", self.question);
        let occasion = Occasion { task, ..Occasion::default() };
        let outcome = react::run(&mut work, Purpose::Question, occasion, ctx).await?;
        let answer = react::finished(&outcome)?.map_or(outcome.text, |it: Answer| it.answer);
        let answer = Some(answer.trim()).filter(|answer| !answer.is_empty()).unwrap_or("done");
        Ok((answer.to_owned(), work))
    }
}

impl From<&str> for Ask {
    fn from(question: &str) -> Self {
        Self::new(question)
    }
}
