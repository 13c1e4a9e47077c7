//! What operators ask of each runtime's memory, and how they ask all of a cluster.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::metrics::{self, TypeMetrics};
use super::views::{MailView, raw};
use crate::agent::{AgentType, Command};
use crate::cell::Cell;
use crate::config::Persistence;
use crate::context::Origin;
use crate::durable::{Durability, reminders};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::{AgentId, MessageId};
use crate::report::undeliverable;
use crate::request_log::{RequestLog, RequestStep};
use crate::router::{Router, no_store, timers};
use crate::runtime::BusyAgent;
use crate::wait_reasons::WaitReason;

/// How long an overview waits for another worker, before it shows that one as silent.
const QUICK: Duration = Duration::from_secs(2);
/// How long all else does, unless that one loses its lease meanwhile.
const PATIENT: Duration = Duration::from_secs(30);
/// How long a backup waits for the next agent to save its state.
const SAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// A runtime, as far as operators reach into it.
#[derive(Clone)]
pub(crate) struct Local {
    pub(crate) router: Arc<Router>,
    pub(crate) durability: Option<Arc<Durability>>,
}

/// Each names the type of its answer.
#[derive(Serialize, Deserialize)]
pub(super) enum Ask {
    /// `Vec<InMemory>`, in order.
    Agents { prefix: String, after: String, limit: usize },
    /// `Vec<InMemory>`: those of these that have a cell.
    Among(Vec<AgentId>),
    /// `Presence`.
    Agent(AgentId),
    /// `Vec<MailView>`: that of an agent that is not durable.
    Mail { agent: AgentId, skip: usize, limit: usize },
    /// `Load`.
    Load,
    /// `Vec<Vec<WaitReason>>`, with one for each.
    Reasons(Vec<AgentId>),
    /// `Vec<(Vec<RequestStep>, bool)>`: the latest logs that began outside, and whether each is under way.
    Requests { agent: Option<AgentId>, only_failed: bool, limit: usize },
    /// `Vec<Vec<RequestStep>>`: the logs that begin with one of these messages.
    Steps(Vec<(AgentId, MessageId)>),
    /// `bool`.
    Cancel(AgentId, Duration),
    /// `()`. Drops all that could reach the agent later.
    Forget(AgentId),
    /// `usize`: how many persistent agents could not be saved.
    Save,
}

#[derive(Serialize, Deserialize)]
pub(super) struct InMemory {
    pub(super) id: AgentId,
    pub(super) is_resident: bool,
    pub(super) is_stored: bool,
    pub(super) busy: Option<BusyAgent>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Presence {
    pub(super) cell: Option<InMemory>,
    /// What is newer than the store's, with its version. It is `true` if it is the instance's.
    pub(super) state: Option<(Box<RawValue>, u32, bool)>,
    pub(super) reasons: Vec<WaitReason>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Load {
    pub(super) process: String,
    pub(super) is_running: bool,
    pub(super) types: Vec<TypeMetrics>,
    pub(super) busy: Vec<BusyAgent>,
}

fn json(value: impl Serialize) -> Result<String> {
    serde_json::to_string(&value).map_err(Error::other)
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|it| Error::caused(ErrorKind::Codec, "cannot read what a worker says", it))
}

impl Local {
    pub(super) fn durability(&self) -> Result<&Arc<Durability>> {
        self.durability.as_ref().ok_or_else(no_store)
    }

    pub(super) fn id(&self) -> u64 {
        self.router.peers().map_or(self.router.shared.nonce, |peers| peers.id())
    }

    /// Each runtime's id and answer. This one's is the first.
    pub(super) async fn ask_each<T: DeserializeOwned>(
        &self,
        ask: Ask,
    ) -> Result<Vec<(u64, Result<T>)>> {
        let timeout = if matches!(ask, Ask::Load | Ask::Reasons(_)) { QUICK } else { PATIENT };
        let (ask, peers) = (json(ask)?, self.router.peers());
        let others = async { Some(peers?.ask_others(ask.clone(), timeout)?.await) };
        let (own, others) = tokio::join!(self.answer(&ask), others);
        let all = [(self.id(), own)].into_iter().chain(others.transpose()?.into_iter().flatten());
        Ok(all.map(|(id, answer)| (id, answer.and_then(|it| parse(&it)))).collect())
    }

    /// It fails unless all answer.
    pub(super) async fn ask_all<T: DeserializeOwned>(&self, ask: Ask) -> Result<Vec<T>> {
        self.ask_each(ask).await?.into_iter().map(|(_, answer)| answer).collect()
    }

    pub(crate) fn answer<'a>(&'a self, ask: &'a str) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move {
            let Router { shared, cells, .. } = &*self.router;
            match parse(ask)? {
                Ask::Agents { prefix, after, limit } => {
                    json(self.agents(&prefix, &after, limit).await)
                }
                Ask::Among(agents) => json(Vec::from_iter(
                    agents.iter().filter_map(|it| Some(self.describe(&*cells.directory.get(it)?))),
                )),
                Ask::Agent(agent) => json(self.presence(&agent)),
                Ask::Mail { agent, skip, limit } => json(self.mail(&agent, skip, limit)),
                Ask::Load => json(self.load().await),
                Ask::Reasons(agents) => {
                    json(Vec::from_iter(agents.iter().map(|it| shared.wait_reasons.of(it))))
                }
                Ask::Requests { agent, only_failed, limit } => {
                    let is_wanted = |steps: &[RequestStep]| {
                        steps.first().is_some_and(|first| agent.is_some() || first.sender.is_none())
                            && (!only_failed || steps.iter().any(|it| it.error.is_some()))
                    };
                    let pick = |log: &Arc<RequestLog>| {
                        let is_wanted =
                            log.read(is_wanted) && agent.iter().all(|it| log.involves(it));
                        is_wanted.then(|| (log.read(<[_]>::to_vec), log.is_under_way()))
                    };
                    json(shared.requests.collect(limit, pick))
                }
                Ask::Steps(messages) => {
                    let is_wanted = |first: &RequestStep| {
                        messages
                            .iter()
                            .any(|(to, id)| *id == first.id && Some(to) == first.recipient.as_ref())
                    };
                    let pick =
                        |steps: &[_]| steps.first().is_some_and(is_wanted).then(|| steps.to_vec());
                    json(shared.requests.collect(usize::MAX, |log| log.read(pick)))
                }
                Ask::Cancel(agent, at_least) => json(
                    cells
                        .directory
                        .get(&agent)
                        .is_some_and(|cell| cell.cancel(|time| time >= at_least)),
                ),
                Ask::Forget(agent) => {
                    self.forget(&agent).await;
                    json(())
                }
                Ask::Save => json(self.save().await),
            }
        })
    }

    fn describe(&self, cell: &Cell) -> InMemory {
        let is_stored = cell
            .lock()
            .rare
            .as_ref()
            .is_some_and(|it| it.saved.as_ref().is_some_and(|it| it.is_stored));
        let (is_resident, busy) = BusyAgent::look(&self.router, cell);
        let is_durable =
            AgentType::of(cell).is_some_and(|it| it.persistence == Persistence::Durable);
        let is_vacant = !is_resident && !busy.as_ref().is_some_and(BusyAgent::has_messages);
        let is_stored = is_stored || (is_durable && is_vacant);
        InMemory { id: cell.id.clone(), is_resident, is_stored, busy }
    }

    async fn agents(&self, prefix: &str, after: &str, limit: usize) -> Vec<InMemory> {
        let directory = &self.router.cells.directory;
        // A released agent's state is saved before its cell goes.
        let mut ids = directory.page(prefix, after, limit).await;
        let types =
            Vec::from_iter(self.router.kinds.iter().filter_map(|it| it.value().agent_type.clone()));
        for agent_type in types.iter().filter_map(|it| it.downcast_ref::<AgentType>()) {
            ids.extend(agent_type.states().in_memory.page(prefix, after, limit).await);
        }
        ids.sort();
        ids.dedup();
        let describe = |id| match directory.get(&id) {
            Some(cell) => self.describe(&cell),
            None => InMemory { id, is_resident: false, is_stored: false, busy: None },
        };
        ids.into_iter().take(limit).map(describe).collect()
    }

    fn presence(&self, agent: &AgentId) -> Presence {
        let cell = self.router.cell(agent.clone()).ok();
        let state = cell.as_deref().and_then(|cell| {
            let states =
                AgentType::of(cell).filter(|it| it.persistence != Persistence::Durable)?.states();
            let live =
                cell.lock().instance.as_mut().and_then(|it| states.capture(agent, it).ok()?);
            let (is_live, json) =
                (live.is_some(), live.or_else(|| Some(states.in_memory.get(agent)?.1.clone()))?);
            Some((raw(&json)?, states.version, is_live))
        });
        let cell = self.router.cells.directory.get(agent).map(|cell| self.describe(&cell));
        Presence { cell, state, reasons: self.router.shared.wait_reasons.of(agent) }
    }

    fn mail(&self, agent: &AgentId, skip: usize, limit: usize) -> Vec<MailView> {
        let is_plain = |cell: &Arc<Cell>| {
            AgentType::of(cell).is_some_and(|it| it.persistence != Persistence::Durable)
        };
        let Some(cell) = self.router.cells.directory.get(agent).filter(is_plain) else {
            return Vec::new();
        };
        let state = cell.lock();
        let mail = state.mailbox.iter().filter(|it| !it.is_command() && !it.is_withdrawn());
        mail.skip(skip).take(limit).map(|it| MailView::queued(&self.router, agent, it)).collect()
    }

    async fn load(&self) -> Load {
        let (types, busy) = metrics::collect(&self.router, self.durability.as_deref()).await;
        let host = std::env::var("HOSTNAME").or_else(|_| std::env::var("COMPUTERNAME"));
        let process = format!(
            "process {}{}",
            std::process::id(),
            host.map_or(String::new(), |it| format!(" on {it}"))
        );
        Load {
            process,
            is_running: self.router.shared.lifecycle.settled_mode().delivers(),
            types,
            busy,
        }
    }

    async fn forget(&self, agent: &AgentId) {
        let router = &*self.router;
        // In a cluster, an earlier owner may still be in a handler.
        router.cells.directory.get(agent).map(|cell| cell.cancel(|_| true));
        timers::cancel_those_of(router, agent).await;
        for message in router.backlog.take_for(agent) {
            undeliverable(&router.shared, message.envelope, Some(agent), Error::erased(agent));
        }
        router.shared.requests.forget(agent);
        if let Some(durability) = &self.durability {
            reminders::finish_sending(durability).await;
        }
    }

    async fn save(&self) -> usize {
        let is_unsaved = |cell: &Arc<Cell>| {
            AgentType::of(cell).is_some_and(|it| it.persistence == Persistence::State)
                && cell.is_resident()
        };
        let saves = FuturesUnordered::from_iter(
            self.router.cells.directory.all().into_iter().filter(is_unsaved).map(
                |cell| async move {
                    Command::Store.send(Origin::Runtime(&self.router), &cell).await.is_ok()
                },
            ),
        );
        let (mut unsaved, mut saves) = (saves.len(), saves.fuse());
        loop {
            tokio::select! {
                biased;
                is_saved = saves.next() => match is_saved {
                    Some(is_saved) => unsaved -= usize::from(is_saved),
                    None => return unsaved,
                },
                () = host::sleep(SAVE_TIMEOUT) => return unsaved,
            }
        }
    }
}
