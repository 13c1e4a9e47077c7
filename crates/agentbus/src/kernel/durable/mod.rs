//! Agents whose mail, state and reminders outlast the process.
//!
//! Mail for a durable agent is encoded, queued for the [`Writer`] and posted in one step. Its turn
//! waits for that write, runs the handler with a [`Run`] that holds back what it sends, and commits
//! the results as one [`Batch`].

mod batch;
mod clock;
mod commit;
mod dead_mail;
mod format;
mod handling;
mod image;
mod intake;
mod job;
mod recovery;
mod reminders;
mod restore;
mod rules;
mod run;
mod set_aside;
mod snapshot;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use batch::Batch;
pub(crate) use image::Image;
pub(super) use intake::unknown_wire_name;
pub(super) use job::StoredMessage;
pub(super) use run::{Output, Run};
pub(super) use set_aside::SetAside;
pub(crate) use writer::{Pledge, Receipt};
use writer::{Writer, consult};

use super::core::Core;
use crate::error::{Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::store::{Mail, State, Store};
use crate::sync::Mutex;

/// What a runtime with a store has beyond one without.
pub(crate) struct Durability {
    writer: Arc<Writer>,
    recovered: tokio::sync::OnceCell<()>,
    /// Recovered mail, by the agent type that has yet to be registered for it.
    unclaimed: Mutex<BTreeMap<String, Vec<Mail>>>,
    /// Held at the start of a last try, so that a message which kills the process takes no other
    /// message's last try with it.
    quarantine: tokio::sync::Mutex<()>,
    reminders: tokio::sync::Mutex<reminders::Ticks>,
    /// Held while a dead letter or a subscription is looked up and then changed.
    editing: tokio::sync::Mutex<()>,
}

impl Durability {
    pub(super) fn new(store: Box<dyn Store>, most_dead: usize) -> Self {
        let (recovered, unclaimed, quarantine, reminders, editing) = Default::default();
        let writer = Writer::new(store, most_dead);
        Self { writer, recovered, unclaimed, quarantine, reminders, editing }
    }

    pub(super) async fn state(&self, agent: &AgentId) -> Result<Option<State>> {
        consult("read", self.writer.store.state(agent)).await.map_err(|error| error.at(agent))
    }

    pub(super) fn remind_at(&self, due: u64) {
        self.writer.clock.ring_by(due);
    }

    /// Takes no more commits.
    pub(super) fn end(&self) {
        self.writer.end();
    }

    /// Waits until the last commit has been written and the store is closed.
    pub(super) async fn ended(&self) -> Result<()> {
        self.writer.ended().await
    }
}

impl Core {
    pub(super) fn durability(&self) -> Result<&Durability> {
        self.durability.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::InvalidOption, "the runtime has no store; give its builder one")
        })
    }

    /// The agents whose state has been saved, wherever to.
    pub(crate) async fn agents_with_state(&self) -> Result<Vec<AgentId>> {
        let mut agents: Vec<_> = self.parked.iter().map(|entry| entry.key().clone()).collect();
        if let Some(it) = self.durability.as_ref().filter(|it| it.recovered.initialized()) {
            agents.extend(consult("read", it.writer.store.agents()).await?);
        }
        Ok(agents)
    }
}

/// Whether the error says nothing about the message, which should therefore run again later.
fn is_fault(core: &Core, error: &Error) -> bool {
    let mode = core.lifecycle.mode();
    matches!(error.kind(), ErrorKind::Store | ErrorKind::Transport | ErrorKind::WorkerLost)
        || (error.kind() == ErrorKind::Closed && mode.is_ending())
        // A handler may pass on in any words that the close has cut it short.
        || mode.is_closed()
}
