//! What the runtime itself asks of an agent: state, release and closing.
//!
//! A command queues like a message, so it never overlaps a handler. While the runtime is not
//! running, it goes ahead of the messages that wait.

use std::pin::pin;
use std::sync::Arc;

use serde_json::Value;

use super::cell::Cell;
use super::context::{BoxedInstance, Context, Role};
use super::envelope::{Envelope, Header};
use super::turn::guard;
use crate::counters::Count;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::payload::Payload;
use crate::reply::{self, Asker, Stage};
use crate::unwind::{contain, discard};

type Visitor = Box<dyn FnOnce(&mut BoxedInstance) -> Result<Payload> + Send>;

pub(crate) enum Command {
    /// Builds the instance if need be, and replies with what the visitor gives.
    Visit(Visitor),
    /// Replies with an `Option<Value>`, which is the store's if there is no instance or `build`.
    Save {
        build: bool,
    },
    Load(Box<Value>),
    /// Replies with whether there was an instance.
    Release,
    /// As `Release`, but the saved state goes too.
    Forget,
    /// A release that nobody waits for.
    Evict,
    Close,
}

impl Command {
    #[inline(always)]
    pub(super) fn is_in(envelope: &Envelope) -> bool {
        envelope.payload.info().is::<Self>()
    }

    pub(super) fn closes(envelope: &Envelope) -> bool {
        matches!(envelope.payload.downcast_ref(), Some(Self::Close))
    }

    pub(super) fn unattended(self) -> Envelope {
        let (reply, _) = reply::channel(Stage::Queued, Asker::Command);
        Envelope { payload: Payload::new(self), header: Header::default(), reply: Some(reply) }
    }
}

impl Cell {
    pub(super) async fn obey(
        self: Arc<Self>,
        mut instance: Option<BoxedInstance>,
        Envelope { payload, reply, .. }: Envelope,
    ) -> Option<BoxedInstance> {
        if let (Ok(command), Some(reply)) = (payload.downcast::<Command>(), reply)
            && reply.begin()
        {
            let is_closing = matches!(command, Command::Close);
            if let Err(Err(failure)) = reply.answer(self.perform(command, &mut instance).await) {
                tracing::warn!(target: "agentbus", agent = self.id.as_str(), %failure);
                match is_closing {
                    true => self.core().ledger.failures.lock().push(failure),
                    false => self.core().collect(&Header::default(), failure),
                }
            }
        }
        instance
    }

    async fn perform(
        self: &Arc<Self>,
        command: Command,
        slot: &mut Option<BoxedInstance>,
    ) -> Result<Payload> {
        match command {
            Command::Visit(visit) => {
                let instance = self.ensure_built(slot).await?;
                contain(|| visit(instance)).unwrap_or_else(|panic| {
                    let error = Error::from(panic).raised_by(&self.id, "`with_agent`");
                    self.crashed(&error);
                    discard(slot.take());
                    Err(error)
                })
            }
            Command::Save { build: false } if slot.is_none() => {
                self.read_store().await.map(Payload::new)
            }
            Command::Save { .. } => {
                let state = self.capture(self.ensure_built(slot).await?)?;
                self.write_store(state.clone()).await?;
                Ok(Payload::new(Some(state.unwrap_or_else(|| Value::Object(Default::default())))))
            }
            Command::Load(state) => {
                match slot {
                    Some(instance) => self.restore(instance, (*state).clone())?,
                    None => *slot = Some(self.build(Some((*state).clone())).await?),
                }
                let state = self.kind.routes.state.is_some().then_some(*state);
                self.write_store(state).await.map(Payload::new)
            }
            Command::Release => {
                self.kind.check_releasable(self.id.agent_type())?;
                self.check_unoccupied()?;
                self.release(slot).await.map(Payload::new)
            }
            Command::Evict => {
                let is_occupied = self.check_unoccupied().is_err();
                let released = if is_occupied { Ok(false) } else { self.release(slot).await };
                if slot.is_some() {
                    self.stay();
                }
                released.map(Payload::new)
            }
            Command::Forget => {
                self.check_unoccupied()?;
                self.use_store("remove", self.core().store.remove(&self.id)).await?;
                self.lock().rare().crashes = None;
                self.dismiss(slot).await.map(Payload::new)
            }
            Command::Close => {
                // The default store ends with the runtime, so only a given one is worth saving to.
                let saved = match self.core().config.store {
                    Some(_) => self.save(slot).await,
                    None => Ok(()),
                };
                saved.and(self.dismiss(slot).await).map(Payload::new)
            }
        }
    }

    async fn ensure_built<'a>(
        self: &Arc<Self>,
        slot: &'a mut Option<BoxedInstance>,
    ) -> Result<&'a mut BoxedInstance> {
        match slot {
            Some(instance) => Ok(instance),
            None => Ok(slot.insert(self.build(None).await?)),
        }
    }

    fn check_unoccupied(&self) -> Result<()> {
        match self.lock().spawned() {
            0 => Ok(()),
            count => {
                let text =
                    format!("agent `{}` has {count} spawned tasks or deferred replies", self.id);
                Err(Error::new(ErrorKind::Busy, text).at(&self.id))
            }
        }
    }

    /// If the state cannot be saved, the instance stays.
    async fn release(self: &Arc<Self>, slot: &mut Option<BoxedInstance>) -> Result<bool> {
        self.save(slot).await?;
        if slot.is_some() {
            self.kind.counters.add(Count::Released);
        }
        self.dismiss(slot).await
    }

    async fn save(self: &Arc<Self>, slot: &mut Option<BoxedInstance>) -> Result<()> {
        let Some(instance) = slot else { return Ok(()) };
        let state = self.capture(instance)?;
        self.write_store(state).await
    }

    /// Runs the close hook and drops the instance. Returns whether there was one.
    async fn dismiss(&self, slot: &mut Option<BoxedInstance>) -> Result<bool> {
        let Some(instance) = slot.take() else { return Ok(false) };
        let closed = match &self.kind.routes.on_close {
            Some(hook) => hook(instance).await,
            None => contain(|| drop(instance)).map_err(Error::from),
        };
        self.lose_instance();
        closed.map(|()| true).map_err(|error| error.raised_by(&self.id, "closing"))
    }

    /// The instance's state, if its type has any.
    fn capture(&self, instance: &mut BoxedInstance) -> Result<Option<Value>> {
        let Some(access) = &self.kind.routes.state else { return Ok(None) };
        let saved = contain(|| (access.save)(instance)).unwrap_or_else(|panic| Err(panic.into()));
        saved.map(Some).map_err(|cause| self.state_error("save", cause))
    }

    pub(super) fn restore(&self, instance: &mut BoxedInstance, state: Value) -> Result<()> {
        let is_empty = state.is_null() || state.as_object().is_some_and(|map| map.is_empty());
        let loaded = match &self.kind.routes.state {
            Some(access) => contain(|| (access.load)(instance, state)),
            None if is_empty => return Ok(()),
            None => Ok(Err("its type declares no state".into())),
        };
        loaded
            .unwrap_or_else(|panic| Err(panic.into()))
            .map_err(|why| self.state_error("load", why))
    }

    pub(super) async fn read_store(self: &Arc<Self>) -> Result<Option<Value>> {
        self.use_store("read", self.core().store.load(&self.id)).await
    }

    async fn write_store(self: &Arc<Self>, state: Option<Value>) -> Result<()> {
        let Some(state) = state else { return Ok(()) };
        self.use_store("store", self.core().store.save(&self.id, state)).await
    }

    async fn use_store<T>(
        self: &Arc<Self>,
        verb: &str,
        call: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T> {
        let ctx = Context::new(self, Role::Exclusive);
        let result = guard(&ctx, pin!(call)).await.unwrap_or_else(|crash| Err(crash.into()));
        result.map_err(|cause| self.state_error(verb, cause))
    }

    fn state_error(&self, verb: &str, cause: BoxError) -> Error {
        let context = format_args!("cannot {verb} the state of `{}`", self.id);
        Error::caused(ErrorKind::State, context, cause).at(&self.id)
    }
}
