//! Carries out commands.

use std::sync::Arc;

use super::agent_type::AgentType;
use super::command::Command;
use super::instance::{Instance, Slot};
use super::state::{Json, parse};
use crate::cell::Cell;
use crate::counters::Count;
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::payload::Payload;
use crate::report::collect_unscoped;
use crate::unwind::{catch_panic, discard};

/// The turn for the command in `envelope`.
pub(super) async fn perform(
    agent_type: Arc<AgentType>,
    cell: Arc<Cell>,
    slot: Slot,
    Envelope { payload, reply, .. }: Envelope,
) -> Slot {
    let mut agent = Agent { agent_type: &agent_type, cell: &cell, slot };
    if let (Ok(command), Some(reply)) = (payload.downcast::<Command>(), reply)
        && reply.begin()
    {
        let is_closing = matches!(command, Command::Close);
        if let Err(Err(failure)) = reply.answer(agent.perform(command).await) {
            tracing::warn!(target: "agentbus", agent = cell.id.as_str(), %failure);
            let shared = &cell.kind.shared;
            if is_closing {
                shared.failures.push(failure)
            } else {
                collect_unscoped(shared, failure)
            }
        }
    }
    agent.slot
}

/// An agent between two of its messages.
struct Agent<'a> {
    agent_type: &'a AgentType,
    cell: &'a Arc<Cell>,
    slot: Slot,
}

impl Agent<'_> {
    async fn perform(&mut self, command: Command) -> Result<Payload> {
        let (id, supervisor) = (&self.cell.id, &self.agent_type.supervisor);
        let states = &supervisor.states;
        match command {
            Command::Visit(visit) => {
                let instance = self.ensure_built().await?;
                let seen = catch_panic(|| visit(instance)).unwrap_or_else(|panic| {
                    let error = Error::from(panic).raised_by(id, "`with_agent`");
                    supervisor.count_crash(self.cell, &error);
                    discard(self.slot.take());
                    Err(error)
                })?;
                if states.rolls_back {
                    self.save().await?;
                }
                Ok(seen)
            }
            Command::Activate => {
                self.ensure_built().await?;
                if states.rolls_back {
                    self.save().await?;
                }
                Ok(Payload::new(self.agent_type.handlers.description.clone()))
            }
            Command::Save { build: false } if self.slot.is_none() => {
                let state = states.read(id).await?.map(|json| parse(id, &json));
                state.transpose().map(Payload::new)
            }
            Command::Save { .. } => {
                self.ensure_built().await?;
                let json = self.save().await?;
                Ok(Payload::new(Some(parse(id, json.as_deref().unwrap_or("{}"))?)))
            }
            Command::Store => self.save().await.map(|_| Payload::new(())),
            Command::Load(json) => self.load(json).await.map(Payload::new),
            Command::Release => {
                self.agent_type.check_releasable(id.agent_type())?;
                self.check_no_work()?;
                self.release().await.map(Payload::new)
            }
            Command::Evict => {
                let has_work = self.check_no_work().is_err();
                let released = if has_work { Ok(false) } else { self.release().await };
                if self.slot.is_some() {
                    supervisor.residents.iter().for_each(|residents| residents.stay(self.cell));
                }
                released.map(Payload::new)
            }
            Command::Forget => {
                self.check_no_work()?;
                states.remove(id).await?;
                self.cell.lock().rare().crashes = None;
                self.close().await.map(Payload::new)
            }
            Command::Erase(erase) => {
                discard(self.slot.take());
                self.cell.lose_instance();
                self.cell.lock().rare().crashes = None;
                erase.await
            }
            Command::Leave(may_save) => {
                use ErrorKind::{Store, Transport, WorkerLost};
                let saved =
                    if states.is_persistent() && may_save() { self.save().await } else { Ok(None) };
                match saved {
                    // Another try may succeed.
                    Err(fault) if matches!(fault.kind(), Store | Transport | WorkerLost) => {
                        Err(fault)
                    }
                    saved => saved.and(self.close().await).map(Payload::new),
                }
            }
            Command::Close => {
                let saved = if states.is_persistent() { self.save().await } else { Ok(None) };
                saved.and(self.close().await).map(Payload::new)
            }
        }
    }

    async fn ensure_built(&mut self) -> Result<&mut Instance> {
        let instance = match self.slot.take() {
            Some(instance) => instance,
            None => self.agent_type.supervisor.build(self.cell, None).await?,
        };
        Ok(self.slot.insert(instance))
    }

    async fn save(&mut self) -> Result<Option<Json>> {
        self.agent_type.states().save(self.cell, &mut self.slot).await
    }

    async fn load(&mut self, json: Json) -> Result<()> {
        let (id, supervisor) = (&self.cell.id, &self.agent_type.supervisor);
        let (states, was_built) = (&supervisor.states, self.slot.is_some());
        match &mut self.slot {
            Some(instance) => states.restore(id, instance, &json)?,
            None => self.slot = Some(supervisor.build(self.cell, Some(&json)).await?),
        }
        if !states.is_persistent() {
            if states.is_declared() {
                states.keep_in_memory(id, json);
            }
            return Ok(());
        }
        let saved = self.save().await;
        if saved.is_err() && !was_built {
            discard(self.slot.take());
            self.cell.lose_instance();
        }
        saved.map(drop)
    }

    fn check_no_work(&self) -> Result<()> {
        let (id, count) = (&self.cell.id, self.cell.lock().spawned());
        if count == 0 {
            return Ok(());
        }
        let text = format!("agent `{id}` has {count} spawned tasks or deferred replies");
        Err(Error::new(ErrorKind::Busy, text).at(id))
    }

    /// If the state cannot be saved, the instance stays.
    async fn release(&mut self) -> Result<bool> {
        self.save().await?;
        if self.slot.is_some() {
            self.cell.kind.counters.add(Count::Released);
        }
        self.close().await
    }

    /// Runs the close hook and drops the instance. Returns whether there was one.
    async fn close(&mut self) -> Result<bool> {
        let Some(instance) = self.slot.take() else { return Ok(false) };
        let closed = match &self.agent_type.handlers.on_close {
            Some(hook) => hook(instance).await,
            None => catch_panic(|| drop(instance)).map_err(Error::from),
        };
        self.cell.lose_instance();
        closed.map(|()| true).map_err(|error| error.raised_by(&self.cell.id, "closing"))
    }
}
