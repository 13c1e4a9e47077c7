//! An agent's handle to everything outside it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agentbus::Context;
use agentbus_llm::{Call, ChatResponse, Embedder, Model, ModelClient};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Serialize;
use tracing::Instrument;
use tracing::field::Empty;

use crate::chat::Chat;
use crate::economy::{Ledger, Money, Order};
use crate::effect::Effect;
use crate::environment::{EnvRequest, EnvResponse, Environment};
use crate::error::{Error, ErrorKind, Result};
use crate::folders::folder_in;
use crate::memory::Similarity;
use crate::replay::Record;
use crate::roster::Roster;
use crate::space::{Position, Space};
use crate::world::{Services, World};

const MAX_EFFECTS: usize = 100_000;

/// One agent's way to models, the environment, other agents, the ledger, traces and the replay
/// tables. It is a cheap handle, and is never saved.
///
/// What changes the world (chat, moves, payments, rows and mutating requests) takes effect after
/// every agent has had its turn, in the order of their ids. A turn may ask for 100,000 such things.
#[derive(Clone)]
pub struct Toolbox(Arc<Inner>);

struct Inner {
    agent: u64,
    services: Arc<Services>,
    /// Where the folders of its kind are.
    folders: Option<Arc<Path>>,
    pending: Mutex<Pending>,
}

/// What the turn under way has done.
#[derive(Default)]
pub(crate) struct Pending {
    pub(crate) effects: Vec<Effect>,
    pub(crate) calls_begun: u64,
    calls_ended: u64,
    /// In the replay of a turn that timed out, the model calls that it had begun by then.
    call_limit: Option<u64>,
    /// In a simulation, the kind of turn and its index among the agent's in this step.
    turn: Option<(&'static str, u64)>,
}

impl Toolbox {
    /// A toolbox for one agent with no simulation around it, such as for testing a block. It has
    /// no ledger and no replay tables, and [`finish_step`](Self::finish_step) moves its clock.
    pub fn new(world: World, agent: u64) -> Result<Self> {
        let services = world.open(None, None)?;
        *services.environment.space().write() = Space::new(Roster::new([agent]));
        Ok(Self::of(agent, Arc::new(services), None))
    }

    /// The id of the agent whose toolbox this is.
    pub fn id(&self) -> u64 {
        self.0.agent
    }

    /// The default model. Calls through it count as model time.
    pub fn model(&self) -> Result<Model> {
        self.metered(None)
    }

    /// The model with this name or tag, or else the default.
    pub fn model_named(&self, name: &str) -> Result<Model> {
        self.metered(Some(name))
    }

    /// The embedder, if the world has one.
    pub fn embedder(&self) -> Option<&dyn Embedder> {
        self.0.services.embedder.as_deref()
    }

    /// What memory searches compare texts with.
    pub fn similarity(&self) -> &dyn Similarity {
        &*self.0.services.similarity
    }

    /// The clock, facts and space.
    pub fn environment(&self) -> &Environment {
        &self.0.services.environment
    }

    /// The accounts, if the simulation has an economy.
    pub fn ledger(&self) -> Result<&Ledger> {
        self.0.services.ledger()
    }

    /// Where this agent is, if it has a position.
    pub fn location(&self) -> Option<Position> {
        self.environment().location(self.id())
    }

    /// The other agents at most `radius` metres away, by id.
    pub fn nearby_agents(&self, radius: f64) -> Vec<u64> {
        self.environment().nearby_agents(self.id(), radius)
    }

    /// Moves this agent.
    pub fn move_to(&self, position: Position) -> Result<()> {
        self.add([Effect::Move(position)])
    }

    /// Has this agent leave for a place in the [town](crate::town), so many seconds after this step
    /// began. It takes the way that is quickest when it leaves. An agent that is on the road cannot
    /// turn, and one that has never been in the town is simply put at the place.
    pub fn travel_to(&self, place: &str, after_seconds: u64) -> Result<()> {
        let (town, time) = (self.environment().town()?, self.environment().time());
        self.add([Effect::Travel(town.departure(self.id(), place, time.after(after_seconds)?)?)])
    }

    /// This agent's folder, if it is in a simulation and its kind has [folders](crate::Folders). The
    /// agent makes it when it needs it.
    pub fn folder(&self) -> Option<PathBuf> {
        self.0.folders.as_ref().map(|root| folder_in(root, self.id()))
    }

    /// Logs a warning, and adds it to the [outcome's](crate::Outcome::warnings).
    pub fn warn(&self, text: &str) {
        self.0.services.warnings.add(text);
    }

    /// Sends each recipient a message of this type, of up to 1 MiB. It arrives before their next
    /// step. If one of them does not exist, none gets it.
    pub fn send_chat(
        &self,
        recipients: impl IntoIterator<Item = u64>,
        message_type: &str,
        content: &str,
    ) -> Result<()> {
        let exists = |agent| self.0.services.check_exists(agent);
        let chats = Chat::to_each(Some(self.id()), recipients, (message_type, content), exists);
        let chats = chats.take(MAX_EFFECTS + 1).map(|chat| Ok(Effect::Chat(Box::new(chat?))));
        self.add(chats.collect::<Result<Vec<_>>>()?)
    }

    /// Pays another agent. If the money is not there when the payment is settled, none is paid,
    /// and the step reports a failure.
    pub fn pay(&self, to: u64, amount: Money) -> Result<()> {
        self.ledger()?.balance(to)?;
        self.order(Order::Transfer { from: self.id(), to, amount })
    }

    /// As [`pay`](Self::pay), but the other agent pays. Only an institution may do this.
    pub fn charge(&self, from: u64, amount: Money) -> Result<()> {
        let ledger = self.ledger()?;
        ledger.balance(from)?;
        match ledger.books().roster.place(self.id()) {
            Some(_) => Err(Error::invalid("only an institution may charge another agent")),
            None => self.order(Order::Transfer { from, to: self.id(), amount }),
        }
    }

    /// Adds a row to a replay table of your own, with `step`, `t` and `agent_id` filled in. A
    /// table's name has up to 64 small letters, digits and `_`, and does not start with `core_`.
    pub fn record(&self, table: &str, row: impl Serialize) -> Result<()> {
        self.add([Effect::Record(Box::new(Record::of_user(table, row)?))])
    }

    /// A `tracing` span at `DEBUG` level within the current one, with the fields `otel.name` and
    /// `agent.id`. Record the field `error` to mark it as failed. `SpanExt` of agentbus-workspace
    /// reads its ids, and adds attributes.
    pub fn trace_span(&self, name: &str) -> tracing::Span {
        tracing::debug_span!("agent.span", otel.name = name, agent.id = self.id(), error = Empty)
    }

    /// As [`trace_span`](Self::trace_span), within the span that has these ids, of 32 and 16 hex digits.
    pub fn trace_span_in(&self, name: &str, trace_id: &str, parent_span_id: &str) -> tracing::Span {
        let agent = self.id();
        tracing::debug_span!(
            "agent.span",
            otel.name = name,
            agent.id = agent,
            error = Empty,
            trace_id,
            parent_span_id
        )
    }

    /// As [`Turn::ask_env`](crate::Turn::ask_env), for a tool that has no turn at hand. Give it the
    /// handler's context, so that a recording tells this agent's model calls from others'.
    ///
    /// Dropping the future abandons the request, and none of its mutating calls is carried out.
    pub async fn ask_env(
        &self,
        request: EnvRequest,
        handler: Option<&Context>,
    ) -> Result<EnvResponse> {
        let (trace_id, parent_span_id) = request.trace.clone().unzip();
        let span = tracing::debug_span!("env.ask", agent.id = self.id(), trace_id, parent_span_id);
        let mut asking = request.open(self.id())?;
        let answer = async {
            match asking.is_observation() {
                true => self.environment().observe(&asking, handler).await,
                false => self.environment().resolve(&mut asking, &self.model()?, handler).await,
            }
        };
        let answer = answer.instrument(span).await?;
        let (context, actions) = asking.finish();
        self.add(actions.into_iter().map(|action| Effect::Action(Box::new(action))))?;
        Ok(EnvResponse { context, answer })
    }

    /// Ends a step of a toolbox from [`new`](Self::new): carries out its moves and mutating
    /// requests, steps the modules and moves the clock on. It gives the chat that was sent.
    ///
    /// If the future is dropped, the step still ends, in a task of its own. The next call then only
    /// waits for that task, and gives its result.
    pub async fn finish_step(&self) -> Result<Vec<Chat>> {
        if self.0.services.roster.is_some() {
            return Err(Error::invalid("only the simulation can finish its steps"));
        }
        let mut finishing = self.0.services.finishing.lock().await;
        let task = finishing.get_or_insert_with(|| {
            let work = self.clone().end_step(self.take_pending().effects);
            tokio::spawn(work.in_current_span())
        });
        let ended = task.await;
        *finishing = None;
        ended.map_err(|error| Error::from_source(ErrorKind::Panicked, error))?
    }

    async fn end_step(self, effects: Vec<Effect>) -> Result<Vec<Chat>> {
        let (environment, mut chats) = (self.environment(), Vec::new());
        for effect in effects {
            match effect {
                Effect::Chat(chat) => chats.push(*chat),
                Effect::Move(position) => environment.space().write().place(self.id(), position),
                Effect::Travel(departure) => environment.depart(self.id(), departure),
                Effect::Action(action) => {
                    drop(environment.carry_out(self.id(), *action, Duration::MAX).await?)
                }
                Effect::Order(_) | Effect::Record(_) => {}
            }
        }
        environment.advance().await.map(|_| chats)
    }

    pub(crate) fn of(agent: u64, services: Arc<Services>, folders: Option<Arc<Path>>) -> Self {
        Self(Arc::new(Inner { agent, services, folders, pending: Mutex::default() }))
    }

    pub(crate) fn order(&self, order: Order) -> Result<()> {
        self.add([Effect::Order(order)])
    }

    pub(crate) fn take_pending(&self) -> Pending {
        std::mem::take(&mut self.0.pending.lock())
    }

    /// Names the turn for recordings, and makes its model calls beyond `call_limit` wait for ever.
    pub(crate) fn begin_turn(&self, kind: &'static str, index: u64, call_limit: Option<u64>) {
        let mut pending = self.0.pending.lock();
        (pending.turn, pending.call_limit) = (Some((kind, index)), call_limit);
    }

    pub(crate) fn calls_ended(&self) -> u64 {
        self.0.pending.lock().calls_ended
    }

    fn add(
        &self,
        effects: impl IntoIterator<Item = Effect, IntoIter: ExactSizeIterator>,
    ) -> Result<()> {
        let (effects, pending) = (effects.into_iter(), &mut self.0.pending.lock().effects);
        if pending.len() + effects.len() > MAX_EFFECTS {
            let text = "messages, moves, payments, rows and requests";
            return Err(Error::limit(format!("a turn may have {MAX_EFFECTS} {text}")));
        }
        pending.extend(effects);
        Ok(())
    }

    fn metered(&self, name: Option<&str>) -> Result<Model> {
        let none = || Error::not_found("there is no model; add one to the `World`");
        let model = self.0.services.models.as_ref().ok_or_else(none)?.select(name).clone();
        Ok(Model::new(Metered { model, toolbox: self.0.clone() }))
    }
}

impl std::fmt::Debug for Toolbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Toolbox").field("agent", &self.id()).finish_non_exhaustive()
    }
}

struct Metered {
    model: Model,
    toolbox: Arc<Inner>,
}

#[async_trait]
impl ModelClient for Metered {
    fn name(&self) -> &str {
        self.model.name()
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse, agentbus_llm::Error> {
        let (may_begin, turn) = {
            let mut pending = self.toolbox.pending.lock();
            let may_begin = pending.call_limit != Some(pending.calls_begun);
            pending.calls_begun += u64::from(may_begin);
            (may_begin, pending.turn)
        };
        if !may_begin {
            return std::future::pending().await;
        }
        let (agent, step) = (self.toolbox.agent, self.toolbox.services.environment.step());
        let label = turn.map(|(kind, index)| format!("agent {agent}, step {step}, {kind} {index}"));
        let call = label.as_deref().map_or(call, |label| call.with_label(label));
        let _running = self.toolbox.services.meter.start();
        let response = ModelClient::complete(&self.model, call).await;
        self.toolbox.pending.lock().calls_ended += 1;
        response.inspect(|response| self.toolbox.services.meter.count_usage(response.usage))
    }
}
