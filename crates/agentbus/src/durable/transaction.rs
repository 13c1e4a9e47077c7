//! One run of a durable handler: what it holds back for its commit, and the ids of what it sends
//! ahead of that.

use std::any::{Any, TypeId};
use std::sync::{Arc, OnceLock};

use ahash::HashMap;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::batch::check_takes;
use super::format::{self, JournalEntry};
use super::journal::Journal;
use super::lease::Lease;
use super::reminders;
use crate::agent::AgentType;
use crate::backpressure::overloaded;
use crate::cause::{Cause, Repeat};
use crate::cell::{Cell, Route};
use crate::commit::CommitFuture;
use crate::context::{Context, OnFailure, Outbox, Work};
use crate::envelope::{Envelope, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::event_copies::{Attempt, EventCopies};
use crate::id::{AgentId, MessageId, TimerId, TopicId, derive};
use crate::payload::TypeInfo;
use crate::router::{Destination, Outgoing, Timing, timers};
use crate::scheduler::Permit;
use crate::scope::ScopeState;
use crate::store::Change;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, AtomicU64, Mutex, scoped_thread_local};
use crate::unwind::discard;
use crate::wire::{self, Content, Failure};

pub(super) struct Transaction {
    pub(super) journal: Arc<Journal>,
    /// The scope that the handler runs in.
    scope: Option<Arc<ScopeState>>,
    token: Option<CancellationToken>,
    handler: Arc<Step>,
    outputs: Mutex<Vec<Output>>,
    /// How many effects have begun, by the key of their name.
    effects: Mutex<HashMap<Uuid, u64>>,
    unsent: Mutex<Unsent>,
    /// The id of the handler's message, for what it sends ahead of its commit.
    holder: OnceLock<Arc<MessageId>>,
    pub(super) has_deferred: AtomicBool,
    /// Present if the store is shared.
    pub(super) lease: Option<Arc<Lease>>,
    pub(super) copied: Mutex<Option<Box<Copied>>>,
}

/// The events that the handler has emitted, and of which its scope wants copies.
pub(super) struct Copied {
    pub(super) to: EventCopies,
    pub(super) attempt: Attempt,
    pub(super) lines: String,
    pub(super) count: usize,
    /// One has not arrived, so the rest wait for the commit.
    pub(super) has_gap: bool,
}

/// Where the messages that are held back will go, each with the type of the first.
#[derive(Default)]
struct Unsent {
    agents: HashMap<AgentId, &'static TypeInfo>,
    topics: HashMap<(TopicId, TypeId), &'static TypeInfo>,
}

/// What takes effect only if the handler commits.
pub(super) enum Output {
    Message(Outgoing),
    Change(Change),
    Spawn(Work, Permit, Arc<Cause>),
    CancelTimer(TimerId),
    /// For the deferred request with this id.
    Reply(MessageId, Result<Content>),
}

/// The handler or one of its effects. Each numbers what it sends by itself, so skipping a finished
/// effect leaves the ids of everything else as they were.
#[derive(Default)]
struct Step {
    key: OnceLock<Uuid>,
    sent: [AtomicU64; 6],
}

#[derive(Clone, Copy)]
enum Series {
    Request,
    OneWay,
    Timer,
    HeldBack,
    PlainRequest,
    Spawn,
}

/// An effect that is under way, and the address of its transaction.
pub(super) struct Effect(usize, Arc<Step>);

scoped_thread_local! {
    /// The effect that this thread is polling.
    pub(super) static EFFECT: Effect
}

impl Transaction {
    pub(super) fn new(
        journal: &Arc<Journal>,
        header: &Header,
        lease: Option<Arc<Lease>>,
    ) -> Arc<Self> {
        let (handler, outputs, effects, unsent, holder, has_deferred) = Default::default();
        Arc::new(Self {
            journal: journal.clone(),
            scope: header.scope().cloned(),
            token: header.token().cloned(),
            handler,
            outputs,
            effects,
            unsent,
            holder,
            has_deferred,
            lease,
            copied: Mutex::default(),
        })
    }

    /// That of a durable handler.
    pub(super) fn of(ctx: &Context) -> Option<&Self> {
        (&**ctx.outbox()? as &dyn Any).downcast_ref()
    }

    pub(super) fn take_outputs(&self) -> Vec<Output> {
        std::mem::take(&mut self.outputs.lock())
    }

    /// Drops what a run that has failed has held back. That was never sent, so no scope counts it.
    pub(super) fn roll_back(&self) {
        for output in self.take_outputs() {
            if let Output::Message(message) = &output {
                message.envelope.header.scope().inspect(|scope| scope.take_back_message());
            }
            discard(output);
        }
    }

    /// The id of the next effect of this name, which is the same in every run.
    pub(super) fn next_effect(&self, name: &str) -> Uuid {
        let series = self.derive(|_| format!("effect/{name}"));
        let ordinal = *self.effects.lock().entry(series).and_modify(|last| *last += 1).or_default();
        derive(&series, &[&ordinal.to_be_bytes()])
    }

    /// One attempt at the effect with this id. What each sends has the same ids.
    pub(super) fn attempt(&self, id: Uuid) -> Effect {
        let step = Arc::new(Step { key: id.into(), ..Step::default() });
        Effect(std::ptr::from_ref(self).addr(), step)
    }

    /// The effect of this run from within which a call is being made.
    fn effect(&self) -> Option<Arc<Step>> {
        let own = |it: &Effect| (it.0 == std::ptr::from_ref(self).addr()).then(|| it.1.clone());
        EFFECT.is_set().then(|| EFFECT.with(own))?
    }

    /// Whether what is sent now waits for the commit. What an effect sends does not, as a later
    /// run may skip the effect.
    fn is_holding_back(&self) -> bool {
        self.effect().is_none()
    }

    /// An id that is the same in every run.
    fn derive(&self, name: impl FnOnce(&Step) -> String) -> Uuid {
        let step = self.effect().unwrap_or_else(|| self.handler.clone());
        let key = step.key.get_or_init(|| {
            let Journal { agent, message, .. } = &*self.journal;
            derive(&Uuid::nil(), &[agent.as_str(), message.id.as_str()].map(str::as_bytes))
        });
        derive(key, &[name(&step).as_bytes()])
    }

    fn next_id(&self, series: Series) -> Uuid {
        let series = series as usize;
        self.derive(|step| format!("{series}/{}", step.sent[series].fetch_add(1, Relaxed)))
    }

    /// Makes a message one that its recipient handles once, however often this run is repeated.
    fn stamp(&self, header: &mut Header, to: Option<&AgentId>, id: Uuid) {
        let id = header.given_id().cloned().unwrap_or_else(|| MessageId::of_uuid(id));
        wire::set_id(header, id, to, self.repeat_anytime());
    }

    fn repeat_anytime(&self) -> Repeat {
        let holder = self.holder.get_or_init(|| Arc::new(self.journal.message.id.clone()));
        Repeat::Anytime(Arc::downgrade(holder))
    }

    pub(super) fn hold_back(&self, output: Output) -> Result<()> {
        let mut outputs = self.outputs.lock();
        if outputs.len() >= self.journal.durability.router.bounds.overload_limit {
            return Err(overloaded("a durable handler's outbox"));
        }
        outputs.push(output);
        Ok(())
    }

    /// A message that goes at once must not overtake one that waits for the commit.
    fn check_order(&self, message: &TypeInfo, to: &Cell) -> Result<()> {
        let (unsent, router) = (self.unsent.lock(), &self.journal.durability.router);
        let (told, published) = (unsent.agents.get(&to.id).copied(), unsent.topics.clone());
        drop(unsent);
        let reaches = |topic, earlier| {
            let subscribers = router.subscribers(topic);
            to.id != self.journal.agent
                && AgentType::of(to).is_none_or(|it| it.handlers.takes(earlier))
                && subscribers.cells.iter().chain(&subscribers.stored).any(|it| it.id == to.id)
        };
        let mut published = published.iter().filter(|((topic, _), it)| reaches(topic, it));
        let Some(earlier) = told.or_else(|| Some(*published.next()?.1)) else { return Ok(()) };
        let text = format!(
            "this `{message}` would reach `{}` before the `{earlier}` that the handler has sent it, \
             which waits for the commit; use `send` for the `{earlier}` too",
            to.id
        );
        Err(Error::new(ErrorKind::Conflict, text))
    }

    fn write_or_hold_back(&self, change: Change) -> Result<Option<CommitFuture>> {
        if self.is_holding_back() {
            return self.hold_back(Output::Change(change)).map(|()| None);
        }
        let durability = &self.journal.durability;
        Ok(Some(durability.write_ahead(durability.batch(None).with(change))))
    }

    /// Gives what writes down that a request or an effect has failed, so that the next run takes the
    /// same turn.
    pub(super) fn on_failure(
        &self,
        name: String,
        entry: impl FnOnce(Failure) -> JournalEntry + Send + 'static,
    ) -> OnFailure {
        let (journal, scope, token) =
            (self.journal.clone(), self.scope.clone(), self.token.clone());
        Box::new(move |error| -> BoxFuture<'static, Error> {
            Box::pin(async move {
                // The end of the scope may be why, and the next run goes on without that.
                let is_cancelled = scope.is_some_and(|it| it.is_outlasted())
                    || token.is_some_and(|it| it.is_cancelled());
                if is_cancelled || journal.durability.should_run_again(&error) {
                    return error;
                }
                let failure = entry((&error).into());
                async { journal.write(name, failure)?.wait().await }.await.err().unwrap_or(error)
            })
        })
    }
}

impl Outbox for Transaction {
    fn offer(&self, mut message: Outgoing, is_awaited: bool) -> Result<Option<Outgoing>> {
        if is_awaited || !self.is_holding_back() {
            if let Destination::Agent(cell) = &message.to {
                self.check_order(message.envelope.payload.info(), cell)?;
            }
            self.stamp(
                &mut message.envelope.header,
                message.to.agent(),
                self.next_id(Series::OneWay),
            );
            return Ok(Some(message));
        }
        let durability = &self.journal.durability;
        if let Destination::Agent(cell) = &message.to {
            match cell.route() {
                // It may turn out to be durable, and this could then not be part of the commit.
                Route::Unknown if durability.is_shared() => {
                    Err(durability.router.unknown_type(&cell.id))?
                }
                Route::Store => {
                    check_takes(&durability.router, cell, message.envelope.payload.info())?
                }
                _ => {}
            }
        }
        // So that what its handler does has the same keys if this handler's message comes again.
        let (header, id) = (&mut message.envelope.header, self.next_id(Series::HeldBack));
        if header.given_id().is_none() {
            wire::set_id(header, MessageId::of_uuid(id), message.to.agent(), Repeat::AfterRestore);
        }
        let (info, to) = (message.envelope.payload.info(), message.to.clone());
        self.hold_back(Output::Message(message))?;
        let mut unsent = self.unsent.lock();
        match to {
            Destination::Agent(cell) => unsent.agents.entry(cell.id.clone()).or_insert(info),
            Destination::Topic(topic, _) => unsent.topics.entry((topic, info.id())).or_insert(info),
        };
        Ok(None)
    }

    fn prepare_request(&self, request: &mut Envelope, to: &Cell) -> Result<Option<OnFailure>> {
        if AgentType::of(to).is_some_and(|it| it.handlers.is_query(request.payload.info())) {
            return Ok(None);
        }
        self.check_order(request.payload.info(), to)?;
        if to.route() != Route::Store {
            self.stamp(&mut request.header, Some(&to.id), self.next_id(Series::PlainRequest));
            return Ok(None);
        }
        let (journal, id) = (&self.journal, self.next_id(Series::Request));
        let (router, ours) = (&journal.durability.router, request.payload.info());
        self.stamp(&mut request.header, Some(&to.id), id);
        if !self.is_holding_back() {
            // An effect that was interrupted runs afresh, and is free to get another answer.
            return Ok(None);
        }
        check_takes(router, to, ours)?;
        let encoded = wire::encode(router, request, Some(&to.id))?;
        let (name, callee, payload) = (id.to_string(), to.id.clone(), encoded.payload());
        match journal.get(&name) {
            Some(JournalEntry::Requested(to, before, failure))
                if to == callee && journal.is_same(&before, &payload) =>
            {
                failure.map_or(Ok(()), Err)?;
            }
            Some(JournalEntry::Asked(before, failure))
                if before == format::fingerprint(&encoded) =>
            {
                failure.map_or(Ok(()), Err)?;
            }
            Some(_) => {
                return Err(journal.conflict(&format!(
                    "is being handled again, and its request `{ours}` to `{}` is not the one that \
                     it made before; get whatever may differ through `effect`",
                    to.id
                )));
            }
            // The request is queued behind this, so there is no need to wait.
            None => {
                let entry = JournalEntry::Requested(callee.clone(), payload.clone(), None);
                drop(journal.write(name.clone(), entry)?);
            }
        }
        // A failure leaves no trace at the callee.
        let entry = |failure| JournalEntry::Requested(callee, payload, Some(failure));
        Ok(Some(self.on_failure(name, entry)))
    }

    fn offer_work(
        &self,
        header: &mut Header,
        work: Work,
        permit: Permit,
    ) -> Result<Option<(Work, Permit)>> {
        let id = MessageId::of_uuid(self.next_id(Series::Spawn));
        let cause = |repeat| Cause::new(&id, None, None, repeat);
        if !self.is_holding_back() {
            header.extras_mut().cause = Some(cause(self.repeat_anytime()));
            return Ok(Some((work, permit)));
        }
        self.hold_back(Output::Spawn(work, permit, cause(Repeat::AfterRestore))).map(|()| None)
    }

    fn set_timer(
        &self,
        mut message: Outgoing,
        timing: Timing,
    ) -> Result<(TimerId, Option<CommitFuture>)> {
        // An effect that runs again sets its timer again, though that may have been sent by then.
        if !self.is_holding_back() && !timing.repeats {
            self.stamp(
                &mut message.envelope.header,
                message.to.agent(),
                self.next_id(Series::Timer),
            );
        }
        let new_id = || self.next_id(Series::Timer);
        let (id, change) = reminders::add(&self.journal.durability, &message, timing, new_id)?;
        Ok((id, self.write_or_hold_back(change)?))
    }

    fn cancel_timer(&self, timer: TimerId) -> Result<Option<CommitFuture>> {
        if timer.is_stored() {
            return self.write_or_hold_back(reminders::remove(timer));
        }
        if self.is_holding_back() {
            self.hold_back(Output::CancelTimer(timer))?;
        } else {
            timers::cancel(&self.journal.durability.router, timer);
        }
        Ok(None)
    }
}
