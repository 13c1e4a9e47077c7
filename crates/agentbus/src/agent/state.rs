//! Moves an agent's state between its instance and where it is kept: a store if its type has opted
//! in, and otherwise the runtime's memory.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::instance::{Instance, Slot};
use crate::cell::{Cell, Directory, SavedState};
use crate::config::{Migration, Persistence};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::json;
use crate::store::State;
use crate::unwind::{catch_panic, discard};

const MAX_STORED_BYTES: usize = 64 << 20;

pub(crate) type Json = Arc<str>;

type Save = Box<dyn Fn(&mut Instance) -> Result<String, BoxError> + Send + Sync>;
type Load = Box<dyn Fn(&mut Instance, &str) -> Result<(), BoxError> + Send + Sync>;

/// The user's code that gives and takes an agent's state, as JSON text.
pub(crate) struct StateAccess {
    pub(crate) save: Save,
    pub(crate) load: Load,
    /// Decodes state, and drops it.
    pub(crate) check: fn(&str) -> serde_json::Result<()>,
}

/// Keeps state beyond the process.
#[async_trait]
pub(crate) trait StateStore: Send + Sync {
    async fn get(&self, agent: &AgentId) -> Result<Option<State>>;

    /// Whether other runtimes write to it too.
    fn is_shared(&self) -> bool;

    /// As [`get`](Self::get), for an agent that may live elsewhere.
    async fn peek(&self, agent: &AgentId) -> Result<Option<State>>;

    /// Replaces the agent's state, or with `None` removes it.
    async fn set(&self, agent: &AgentId, state: Option<State>) -> Result<()>;
}

/// The state of one type's agents.
pub(crate) struct States {
    access: Option<StateAccess>,
    pub(crate) version: u32,
    migration: Option<Migration>,
    store: Option<Arc<dyn StateStore>>,
    /// The last saved state of each agent, if there is no store.
    pub(crate) in_memory: Directory<InMemory>,
    /// Whether an instance must never be ahead of the store, and so goes back if a save fails.
    pub(super) rolls_back: bool,
}

pub(crate) struct InMemory(pub(crate) AgentId, pub(crate) Json);

impl AsRef<AgentId> for InMemory {
    fn as_ref(&self) -> &AgentId {
        &self.0
    }
}

fn state_error(id: &AgentId, verb: &str, cause: impl Into<BoxError>) -> Error {
    Error::caused(ErrorKind::State, format_args!("cannot {verb} the state of `{id}`"), cause).at(id)
}

/// Runs the user's code for saving, loading or migrating.
fn attempt<T>(id: &AgentId, verb: &str, code: impl FnOnce() -> Result<T, BoxError>) -> Result<T> {
    let result = catch_panic(code).unwrap_or_else(|panic| Err(panic.into()));
    result.map_err(|cause| state_error(id, verb, cause))
}

pub(super) fn parse(id: &AgentId, json: &str) -> Result<Value> {
    json::to_value(json).map_err(|cause| state_error(id, "read", cause))
}

fn saved(cell: &Cell) -> Option<SavedState> {
    cell.lock().rare.as_ref()?.saved.clone()
}

impl States {
    pub(super) fn new(
        access: Option<StateAccess>,
        (version, migration): (u32, Option<Migration>),
        persistence: Persistence,
        store: Option<Arc<dyn StateStore>>,
    ) -> Self {
        let store = store.filter(|_| persistence != Persistence::None);
        let rolls_back = persistence == Persistence::Durable;
        Self { access, version, migration, store, in_memory: Directory::new(), rolls_back }
    }

    /// Whether the type has any.
    pub(crate) fn is_declared(&self) -> bool {
        self.access.is_some()
    }

    pub(crate) fn is_persistent(&self) -> bool {
        self.store.is_some()
    }

    /// Brings state to this type's version.
    pub(crate) fn migrate(&self, id: &AgentId, State { version, json }: State) -> Result<Json> {
        match &self.migration {
            _ if version == self.version => Ok(json),
            Some(migrate) if version < self.version => attempt(id, "migrate", || {
                Ok(json::from_value(&migrate(version, json::to_value(&json)?)?).into())
            }),
            _ => {
                let cause = format!("it has version {version}, and its type has {}", self.version);
                Err(state_error(id, "load", cause))
            }
        }
    }

    /// Checks that `json` is state which the type can read.
    pub(crate) fn check(&self, id: &AgentId, verb: &str, json: &str) -> Result<()> {
        match &self.access {
            Some(access) => attempt(id, verb, || Ok((access.check)(json)?)),
            None if matches!(json, "null" | "{}") => Ok(()),
            None => Err(state_error(id, verb, "its type declares no state")),
        }
    }

    /// The record that stores `json`, unless it is too large.
    pub(crate) fn record(&self, id: &AgentId, json: Json) -> Result<State> {
        if json.len() > MAX_STORED_BYTES {
            let cause = format!("it has {} bytes, and the limit is {MAX_STORED_BYTES}", json.len());
            return Err(state_error(id, "save", cause));
        }
        Ok(State { version: self.version, json })
    }

    /// The instance's state, if its type has any.
    pub(crate) fn capture(&self, id: &AgentId, instance: &mut Instance) -> Result<Option<Json>> {
        let Some(access) = &self.access else { return Ok(None) };
        attempt(id, "save", || (access.save)(instance)).map(|json| Some(json.into()))
    }

    pub(super) fn restore(&self, id: &AgentId, instance: &mut Instance, json: &str) -> Result<()> {
        match &self.access {
            Some(access) => attempt(id, "load", || (access.load)(instance, json)),
            None => self.check(id, "load", json),
        }
    }

    /// The last saved state.
    pub(super) async fn read(&self, id: &AgentId) -> Result<Option<Json>> {
        self.read_unmigrated(id).await?.map(|state| self.migrate(id, state)).transpose()
    }

    async fn read_unmigrated(&self, id: &AgentId) -> Result<Option<State>> {
        match &self.store {
            Some(store) => store.get(id).await,
            None => Ok(self
                .in_memory
                .get(id)
                .map(|it| State { version: self.version, json: it.1.clone() })),
        }
    }

    /// The state as of the last commit, whatever a handler has done to the instance since.
    pub(super) async fn committed(&self, cell: &Cell) -> Result<Option<Json>> {
        if let Some(store) = self.store.as_ref().filter(|it| it.is_shared() && self.is_declared()) {
            return store
                .peek(&cell.id)
                .await?
                .map(|state| self.migrate(&cell.id, state))
                .transpose();
        }
        let listed = cell.kind.cells.directory.get(&cell.id);
        match listed.and_then(|listed| saved(&listed)).filter(|it| !it.may_be_stale) {
            Some(saved) => Ok(Some(saved.json)),
            None if self.is_declared() => self.read(&cell.id).await,
            None => Ok(None),
        }
    }

    /// Gives a new instance the `given` state, or else its last saved one.
    pub(super) async fn initialise(
        &self,
        cell: &Cell,
        instance: &mut Instance,
        given: Option<&str>,
    ) -> Result<()> {
        let (mut is_stored, mut unmigrated) = (false, None);
        if let Some(json) = given {
            self.restore(&cell.id, instance, json)?;
        } else if self.is_declared()
            && let Some(state) = self.read_unmigrated(&cell.id).await?
        {
            unmigrated = (state.version != self.version).then(|| state.json.clone());
            self.restore(&cell.id, instance, &self.migrate(&cell.id, state)?)?;
            is_stored = true;
        }
        if self.is_persistent() {
            let saved = self.capture(&cell.id, instance)?.map(|json| SavedState {
                json,
                unmigrated,
                is_stored,
                may_be_stale: false,
            });
            cell.lock().rare().saved = saved;
        }
        Ok(())
    }

    /// The instance's state, and the record to write unless it is stored already. Once that has been
    /// written, the state goes to [`note_saved`](Self::note_saved).
    pub(crate) fn stage(
        &self,
        cell: &Cell,
        instance: &mut Instance,
    ) -> Result<(Option<Json>, Option<State>)> {
        let Some(json) = self.capture(&cell.id, instance)? else { return Ok((None, None)) };
        let is_stored = saved(cell).is_some_and(|it| it.is_stored && it.json == json);
        let record = (!is_stored).then(|| self.record(&cell.id, json.clone())).transpose()?;
        if record.is_some() {
            // Others may hear of the commit before this agent does.
            cell.lock().rare().saved.iter_mut().for_each(|saved| saved.may_be_stale = true);
        }
        Ok((Some(json), record))
    }

    /// The state as it was read or last saved.
    pub(crate) fn last_saved(&self, cell: &Cell) -> Option<Json> {
        saved(cell).map(|it| it.unmigrated.unwrap_or(it.json))
    }

    pub(crate) fn note_saved(&self, cell: &Cell, json: Option<Json>) {
        if self.is_persistent() {
            cell.lock().rare().saved = json.map(|json| SavedState {
                json,
                unmigrated: None,
                is_stored: true,
                may_be_stale: false,
            });
        }
    }

    /// Saves the instance's state, and gives it.
    pub(super) async fn save(&self, cell: &Cell, slot: &mut Slot) -> Result<Option<Json>> {
        let (id, Some(instance)) = (&cell.id, &mut *slot) else { return Ok(None) };
        let Some(store) = &self.store else {
            let json = self.capture(id, instance)?;
            json.iter().for_each(|json| self.keep_in_memory(id, json.clone()));
            return Ok(json);
        };
        let saved = async {
            let (json, record) = self.stage(cell, instance)?;
            if record.is_some() {
                store.set(id, record).await.map_err(|cause| {
                    let context = format_args!("cannot save the state of `{id}`");
                    Error::caused(cause.kind(), context, cause).at(id)
                })?;
            }
            self.note_saved(cell, json.clone());
            Ok(json)
        };
        saved.await.inspect_err(|_| self.roll_back(cell, slot))
    }

    pub(crate) fn keep_in_memory(&self, id: &AgentId, json: Json) {
        self.in_memory.replace(Arc::new(InMemory(id.clone(), json)));
    }

    pub(crate) async fn remove(&self, id: &AgentId) -> Result<()> {
        self.in_memory.remove_if(id, |_| true);
        let Some(store) = &self.store else { return Ok(()) };
        store.set(id, None).await
    }

    /// Returns an instance to its last saved state if its type does that, or else drops it.
    pub(crate) fn roll_back(&self, cell: &Cell, slot: &mut Slot) {
        let (Some(instance), Some(SavedState { json, .. })) =
            (slot.as_mut(), saved(cell).filter(|_| self.rolls_back))
        else {
            return;
        };
        let is_unchanged =
            self.capture(&cell.id, instance).is_ok_and(|now| now.as_ref() == Some(&json));
        if !is_unchanged && self.restore(&cell.id, instance, &json).is_err() {
            discard(slot.take());
            cell.lose_instance();
        }
    }
}
