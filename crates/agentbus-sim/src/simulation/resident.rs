//! A simulated agent as an agent on the runtime.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use agentbus::{Context, Message, agent};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::Instant;
use tracing::Instrument;

use crate::agent::{SimAgent, step};
use crate::chat::Chat;
use crate::effect::Effect;
use crate::error::{Error, ErrorKind, Result};
use crate::folders::Folders;
use crate::memory::{Attribute, Memory, SURVEY_RESPONSES, SavedMemory};
use crate::profile::Profile;
use crate::survey::{Answer, Survey};
use crate::toolbox::Toolbox;
use crate::turn::Turn;

#[derive(Clone)]
pub(super) enum Task {
    Step,
    Chat(Chat),
    Intervention(Arc<str>),
    Interview(Arc<str>),
    Survey(Survey),
}

impl Task {
    fn name(&self) -> &'static str {
        match self {
            Self::Step => "turn",
            Self::Chat(_) => "chat",
            Self::Intervention(_) => "intervention",
            Self::Interview(_) => "interview",
            Self::Survey(_) => "survey",
        }
    }
}

pub(super) enum Reply {
    Nothing,
    Text(String),
    Answers(Vec<Answer>),
}

/// Gives an agent a turn.
#[derive(Message)]
#[message(reply = TurnResult)]
pub(super) struct TakeTurn {
    pub(super) task: Task,
    pub(super) index: u64,
    pub(super) seed: u64,
    pub(super) deadline: Duration,
    /// In a replay, the turn timed out after it had begun this many model calls.
    pub(super) cut_after: Option<u64>,
}

pub(super) struct TurnResult {
    pub(super) result: Result<Reply>,
    pub(super) effects: Vec<Effect>,
    pub(super) model_calls: u64,
    pub(super) elapsed: Duration,
}

#[derive(Message)]
#[message(reply = Result<Box<RawValue>>)]
pub(super) struct Save;

#[derive(Message)]
#[message(reply = Result<()>)]
pub(super) struct Load(pub(super) Box<RawValue>);

pub(super) struct Resident(pub(super) Box<dyn AnyAgent>);

#[agent(description = "An agent in a simulation")]
impl Resident {
    #[handler]
    async fn take(&mut self, take: TakeTurn, ctx: &Context) -> Result<TurnResult> {
        Ok(self.0.take(take, ctx).await)
    }

    #[handler]
    async fn save(&mut self, _: Save, _: &Context) -> Result<Result<Box<RawValue>>> {
        Ok(self.0.save())
    }

    #[handler]
    async fn load(&mut self, Load(saved): Load, _: &Context) -> Result<Result<()>> {
        Ok(self.0.load(&saved))
    }

    #[on_close]
    async fn close(&mut self, ctx: &Context) -> Result<()> {
        self.0.close(ctx).await
    }
}

/// An agent's behaviour with its state, whatever their types.
pub(super) trait AnyAgent: Send {
    fn take<'a>(&'a mut self, take: TakeTurn, ctx: &'a Context) -> BoxFuture<'a, TurnResult>;
    fn close<'a>(&'a mut self, ctx: &'a Context) -> BoxFuture<'a, Result<()>>;
    fn save(&self) -> Result<Box<RawValue>>;
    fn load(&mut self, saved: &RawValue) -> Result<()>;
    fn state(&self) -> &dyn Any;
    fn memory(&self) -> &Memory;
}

/// Makes the agents of one kind.
pub(super) trait AgentKind: Send + Sync {
    fn attributes(&self) -> Vec<Attribute>;
    fn folders(&self) -> Option<Folders>;
    fn create(
        self: Arc<Self>,
        profile: &Profile,
        attributes: Arc<[Attribute]>,
        toolbox: Toolbox,
    ) -> Result<Resident>;
}

impl<A: SimAgent> AgentKind for A {
    fn attributes(&self) -> Vec<Attribute> {
        SimAgent::attributes(self)
    }

    fn folders(&self) -> Option<Folders> {
        SimAgent::folders(self)
    }

    fn create(
        self: Arc<Self>,
        profile: &Profile,
        attributes: Arc<[Attribute]>,
        toolbox: Toolbox,
    ) -> Result<Resident> {
        let memory = Memory::declared(profile.clone(), attributes)?;
        let (memory, state) = (memory.stream_capacity(self.stream_capacity()), self.init(profile)?);
        Ok(Resident(Box::new(Instance { agent: self, state, memory, toolbox })))
    }
}

struct Instance<A: SimAgent> {
    agent: Arc<A>,
    state: A::State,
    memory: Memory,
    toolbox: Toolbox,
}

#[derive(Serialize, Deserialize)]
struct Saved<S> {
    state: S,
    memory: SavedMemory,
}

impl<A: SimAgent> AnyAgent for Instance<A> {
    fn take<'a>(&'a mut self, take: TakeTurn, ctx: &'a Context) -> BoxFuture<'a, TurnResult> {
        Box::pin(async move {
            let (started, before, mark) = (Instant::now(), self.state.clone(), self.memory.begin());
            let ended = self.attempt(&take, ctx).await;
            let mut pending = self.toolbox.take_pending();
            self.memory.end(mark, ended.is_ok());
            if ended.is_err() {
                self.state = before;
                pending.effects.clear();
            }
            let (effects, model_calls) = (pending.effects, pending.calls_begun);
            TurnResult { result: ended.flatten(), effects, model_calls, elapsed: started.elapsed() }
        })
    }

    fn close<'a>(&'a mut self, ctx: &'a Context) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut turn = Turn::within(&self.toolbox, &mut self.memory, Some(ctx), 0);
            self.agent.close(&mut self.state, &mut turn).await
        })
    }

    fn save(&self) -> Result<Box<RawValue>> {
        crate::values::check_restorable(&self.state)?;
        Ok(to_raw_value(&Saved { state: &self.state, memory: self.memory.save() })?)
    }

    fn load(&mut self, saved: &RawValue) -> Result<()> {
        let Saved { state, memory } = serde_json::from_str(saved.get())?;
        self.state = state;
        self.memory.load(memory);
        Ok(())
    }

    fn state(&self) -> &dyn Any {
        &self.state
    }

    fn memory(&self) -> &Memory {
        &self.memory
    }
}

impl<A: SimAgent> Instance<A> {
    /// The turn's own result, or why it must be taken back.
    async fn attempt(&mut self, take: &TakeTurn, ctx: &Context) -> Result<Result<Reply>> {
        let Self { agent, state, memory, toolbox } = self;
        // A turn that is known to time out still runs, to use up its calls in the model's
        // recording. Left there, they would answer the same turn in another fork.
        toolbox.begin_turn(take.task.name(), take.index, take.cut_after);
        let mut turn = Turn::within(toolbox, memory, Some(ctx), take.seed);
        let work = async {
            let reply = perform(&**agent, state, &take.task, &mut turn).await;
            turn.failure.take().map_or(reply, Err)
        };
        let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
        let is_cut = || take.cut_after.is_some_and(|calls| toolbox.calls_ended() >= calls);
        let mut until_cut = std::future::poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Pending if is_cut() => Poll::Ready(None),
            polled => polled.map(Some),
        });
        // Most turns never wait, and need no timer.
        let ended = match std::future::poll_fn(|cx| Poll::Ready(until_cut.poll_unpin(cx))).await {
            Poll::Ready(ended) => ended,
            Poll::Pending => tokio::time::timeout(take.deadline, until_cut).await.unwrap_or(None),
        };
        match ended.filter(|_| take.cut_after.is_none()) {
            Some(ended) => ended.map_err(|panic| panicked(&*panic)),
            None => Err(Error::new(ErrorKind::Timeout, "the turn ran past its deadline")),
        }
    }
}

async fn perform<A: SimAgent>(
    agent: &A,
    state: &mut A::State,
    task: &Task,
    turn: &mut Turn<'_>,
) -> Result<Reply> {
    // All but the step are boxed, so that a step does not carry their futures.
    Ok(match task {
        Task::Step => {
            let span = tracing::debug_span!("agent.step", agent.id = turn.id());
            step(agent, state, turn).instrument(span).await.map(|()| Reply::Nothing)?
        }
        Task::Chat(chat) => Reply::Text(Box::pin(agent.do_chat(state, chat, turn)).await?),
        Task::Intervention(text) => Box::pin(agent.react_to_intervention(state, text, turn))
            .await
            .map(|()| Reply::Nothing)?,
        Task::Interview(question) => {
            Reply::Text(Box::pin(agent.do_interview(state, question, turn)).await?)
        }
        Task::Survey(survey) => {
            let answers = Box::pin(agent.do_survey(state, survey, turn)).await?;
            let time = turn.time().to_string();
            let response = json!({"survey_id": survey.id(), "t": time, "answers": answers});
            turn.status_mut().merge(SURVEY_RESPONSES, [response])?;
            Reply::Answers(answers)
        }
    })
}

fn panicked(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(ErrorKind::Panicked, format!("it panicked: {text}"))
}

/// A released agent's state, for the runtime's store. If saving failed, so does serializing this,
/// and the runtime keeps the agent.
#[derive(Deserialize)]
#[serde(from = "serde_json::Value")]
pub(super) struct ReleasedState(Result<Box<RawValue>>);

impl ReleasedState {
    pub(super) fn of(resident: &Resident) -> Self {
        Self(resident.0.save())
    }

    pub(super) fn restore(resident: &mut Resident, released: Self) -> Result<()> {
        resident.0.load(&released.0?)
    }
}

impl From<serde_json::Value> for ReleasedState {
    fn from(saved: serde_json::Value) -> Self {
        Self(to_raw_value(&saved).map_err(Error::from))
    }
}

impl Serialize for ReleasedState {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_ref().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}
