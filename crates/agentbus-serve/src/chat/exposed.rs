//! An agent type that callers may talk to.

use std::sync::Arc;

use agentbus::{AgentId, Error, ErrorKind, Result, Runtime};
use agentbus_llm::{AgentMessage, Approval, Approvals, ChatEvent, Decision};
use tracing::Instrument;

use super::transcript::{ChatRun, Transcript};
use crate::http::{HttpError, Session};
use crate::runs::{Blobs, EventId, RunEvent, RunId, Runs, escape};

const MAX_THREAD_BYTES: usize = 256;

/// The runs of model-driven agents and teams. One is enough for all of a program's [`Chat`]s.
pub type ChatRuns = Runs<AgentMessage, ChatEvent>;

/// Exposes one type of model-driven agent, or a team, to a protocol. Cloning is cheap.
///
/// Each thread of each caller has an agent of its own, which keeps the history. A caller gives it only text, data and files.
/// They see what it says, its tool calls and the results of those that succeed. They do not see its reasoning, its
/// errors, or the agents that it asks. Of a team, they see the members that it asks in the same way.
#[derive(Clone, Debug)]
#[must_use]
pub struct Chat {
    pub(crate) runs: ChatRuns,
    agent_type: Arc<str>,
    pub(crate) description: Arc<str>,
    caller_approves: Arc<[String]>,
}

impl Chat {
    /// `name` is an agent's, or `team:NAME`.
    pub fn new(runs: &ChatRuns, name: &str) -> Self {
        let agent_type =
            name.strip_prefix("team:").map_or(name.into(), |it| format!("team.{it}").into());
        Self {
            runs: runs.clone(),
            agent_type,
            description: name.into(),
            caller_approves: [].into(),
        }
    }

    /// What it is for, as other programs and their models are told.
    pub fn description(self, description: &str) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Has the caller decide the [approvals](Approvals) of these tools. By default they decide none, and a run waits
    /// until the program does.
    pub fn caller_approves(self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { caller_approves: tools.into_iter().map(Into::into).collect(), ..self }
    }

    /// The agent of a caller's thread. Its key is `CALLER/THREAD`, each with `%`, `/`, `#` and all but ASCII
    /// percent-encoded. A thread is any text of 1 to 256 bytes.
    pub fn agent(&self, caller: &str, thread: &str) -> Result<AgentId> {
        if !(1..=MAX_THREAD_BYTES).contains(&thread.len()) {
            let text = format!("a thread's id must have 1 to {MAX_THREAD_BYTES} bytes");
            return Err(Error::new(ErrorKind::InvalidId, text));
        }
        AgentId::new(&*self.agent_type, format!("{}/{}", escape(caller), escape(thread)))
    }

    pub(crate) fn name(&self) -> &str {
        self.agent_type.strip_prefix("team.").unwrap_or(&self.agent_type)
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        self.runs.runtime()
    }

    pub(crate) fn run_id(
        &self,
        session: &Session,
        thread: &str,
        id: &str,
    ) -> Result<RunId, HttpError> {
        session.run_id(self.agent(session.caller(), thread)?, id)
    }

    pub(crate) fn transcript(&self, run: &RunId) -> Transcript {
        Transcript::new(run.agent().clone(), self.caller_approves.clone())
    }

    pub(crate) async fn start(
        &self,
        session: &Session,
        id: &RunId,
        message: AgentMessage,
    ) -> Result<()> {
        // No protocol shows the files in an event, and they could take the run past its limit.
        self.runs
            .start_with(session.scope(), id, message, Blobs::Omitted)
            .instrument(session.span().clone())
            .await
    }

    pub(crate) async fn attach(&self, id: &RunId) -> Result<ChatRun, HttpError> {
        self.runs.attach(id, EventId::default()).await?.ok_or_else(HttpError::not_found)
    }

    /// The calls of the run that have waited for a person so far, and whether it has failed.
    async fn approvals(&self, id: &RunId) -> Result<(Vec<Approval>, bool), HttpError> {
        let (mut run, mut approvals) = (self.attach(id).await?, Vec::new());
        while let Some(event) = run.next_ready().await? {
            match event {
                RunEvent::Item(_, ChatEvent::Pending { approval, .. }) => approvals.push(approval),
                RunEvent::End(Err(_)) => return Ok((approvals, true)),
                _ => {}
            }
        }
        Ok((approvals, false))
    }

    /// Decides a call of this run, if that is its caller's to do. One that has been decided stays as it is.
    pub(crate) async fn decide(
        &self,
        id: &RunId,
        approval: &str,
        approves: bool,
    ) -> Result<(), HttpError> {
        let is_meant = |it: &Approval| {
            it.id == approval && self.caller_approves.iter().any(|name| name == it.call.name())
        };
        let (approvals, has_failed) = self.approvals(id).await?;
        let approval = approvals.into_iter().find(is_meant).ok_or_else(HttpError::not_found)?;
        let decision = match approves {
            // The caller is shown the failure, and would not learn that the call has run.
            _ if has_failed => Decision::refuse("the request has ended"),
            true => Decision::approve(),
            false => Decision::refuse("the user has refused this"),
        };
        Approvals::decide(self.runtime(), approval.agent, &approval.id, decision).await?;
        Ok(())
    }

    /// Also refuses the run's calls that wait, as they would outlast it.
    pub(crate) async fn cancel(&self, id: &RunId) -> Result<(), HttpError> {
        let (before, _) = self.approvals(id).await?;
        self.runs.cancel(id).await?;
        for Approval { agent, id, .. } in before.into_iter().chain(self.approvals(id).await?.0) {
            let decision = Decision::refuse("the user has cancelled the request");
            Approvals::decide(self.runtime(), agent, &id, decision).await?;
        }
        Ok(())
    }
}
