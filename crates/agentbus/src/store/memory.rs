//! A store that lasts as long as the process.

use std::collections::HashSet;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::{
    Change, Commit, Contents, Cursor, DeadMail, Erasure, Listed, Mail, Maintenance, Note, Pruned,
    Record, RecordSink, Recovered, Reminder, State, Store, StoredSubscription,
};
use crate::error::BoxError;
use crate::id::{AgentId, MessageId};

/// How long a runtime waits for its predecessor to let go.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(2);

/// A store in memory, for testing durable agents. Clones share their contents, so a second runtime
/// can go on where a dropped one left off.
#[derive(Default)]
pub struct MemoryStore {
    tables: Arc<Mutex<Tables>>,
    ownership: Arc<tokio::sync::Mutex<()>>,
    claim: Mutex<Option<OwnedMutexGuard<()>>>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

type NoteKey = (AgentId, MessageId, String);

#[derive(Default)]
struct Tables {
    /// By the text of their ids.
    states: BTreeMap<String, (AgentId, State)>,
    mail: BTreeMap<u64, Mail>,
    dead_mail: BTreeMap<u64, DeadMail>,
    last_dead: u64,
    notes: BTreeMap<NoteKey, Note>,
    reminders: BTreeMap<String, Reminder>,
    reminders_by_due: BTreeSet<(u64, String)>,
    rules: BTreeMap<String, (u64, StoredSubscription)>,
    rules_added: u64,
    identity: Option<u128>,
}

impl Tables {
    /// Finds the one thing that can fail, before anything has changed.
    fn check(&self, changes: &[Change]) -> Result<(), BoxError> {
        let mut present = BTreeMap::new();
        for change in changes {
            let (is_dead, number, adds) = match change {
                Change::AddMail(mail) => (false, mail.number, true),
                Change::RemoveMail(number) => (false, *number, false),
                Change::AddDeadMail(mail) => (true, mail.number, true),
                Change::RemoveDeadMail(number) => (true, *number, false),
                Change::Relay(_) => return Err("this store is not shared".into()),
                _ => continue,
            };
            let was_there = present.insert((is_dead, number), adds).unwrap_or(match is_dead {
                true => self.dead_mail.contains_key(&number),
                false => self.mail.contains_key(&number),
            });
            if adds && was_there {
                return Err(format!("the number {number} is taken").into());
            }
        }
        Ok(())
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::SetState(agent, state) => {
                drop(self.states.insert(agent.to_string(), (agent, state)))
            }
            Change::RemoveState(agent) => drop(self.states.remove(agent.as_str())),
            Change::AddMail(mail) => drop(self.mail.insert(mail.number, mail)),
            Change::SetTries(number, tries) => {
                self.mail.entry(number).and_modify(|mail| mail.tries = tries);
            }
            Change::RemoveMail(number) => drop(self.mail.remove(&number)),
            Change::AddDeadMail(mail) => {
                self.last_dead = self.last_dead.max(mail.number);
                self.dead_mail.insert(mail.number, mail);
            }
            Change::RemoveDeadMail(number) => drop(self.dead_mail.remove(&number)),
            Change::SetNote(note) => {
                let key = (note.agent.clone(), note.message.clone(), note.name.clone());
                self.notes.insert(key, note);
            }
            Change::AddReminder(reminder) if self.reminders.contains_key(&reminder.id) => {}
            Change::AddReminder(reminder) => self.add_reminder(reminder),
            Change::AdvanceReminder { id, due, next } => {
                if self.reminders.get(&id).is_some_and(|reminder| reminder.due == due)
                    && let Some((reminder, due)) = self.remove_reminder(id).zip(next)
                {
                    self.add_reminder(Reminder { due, ..reminder });
                }
            }
            Change::RemoveReminder(id) => drop(self.remove_reminder(id)),
            Change::AddSubscription(rule) => {
                self.rules_added += 1;
                self.rules.insert(rule.id.clone(), (self.rules_added, rule));
            }
            Change::RemoveSubscription(id) => drop(self.rules.remove(&id)),
            Change::SetIdentity(identity) => self.identity = Some(identity),
            Change::Relay(_) => {}
        }
    }

    fn records(&self) -> Vec<Record> {
        let rules: BTreeMap<_, _> = self.rules.values().cloned().collect();
        (rules.into_values().map(Record::Subscription))
            .chain(self.states.values().cloned().map(|(agent, state)| Record::State(agent, state)))
            .chain(self.notes.values().cloned().map(Record::Note))
            .chain(self.mail.values().cloned().map(Record::Mail))
            .chain(self.reminders.values().cloned().map(Record::Reminder))
            .chain(self.dead_mail.values().cloned().map(Record::DeadMail))
            .collect()
    }

    fn add_reminder(&mut self, reminder: Reminder) {
        self.reminders_by_due.insert((reminder.due, reminder.id.clone()));
        self.reminders.insert(reminder.id.clone(), reminder);
    }

    fn remove_reminder(&mut self, id: String) -> Option<Reminder> {
        let reminder = self.reminders.remove(&id)?;
        self.reminders_by_due.remove(&(reminder.due, id));
        Some(reminder)
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn recover(&self) -> Result<Recovered, BoxError> {
        if self.claim.lock().is_none() {
            let claim =
                tokio::time::timeout(CLAIM_TIMEOUT, self.ownership.clone().lock_owned()).await;
            *self.claim.lock() = Some(claim.map_err(|_| "another runtime is using the store")?);
        }
        let tables = self.tables.lock();
        let last = tables.mail.keys().next_back();
        let rules: BTreeMap<_, _> = tables.rules.values().cloned().collect();
        Ok(Recovered {
            mail: tables.mail.values().cloned().collect(),
            last_number: last.copied().unwrap_or(0).max(tables.last_dead),
            subscriptions: rules.into_values().collect(),
            more_mail: Vec::new(),
        })
    }

    async fn commit(&self, commits: Vec<Commit>) -> Vec<Result<(), BoxError>> {
        let mut tables = self.tables.lock();
        let apply = |Commit { changes, .. }| {
            tables.check(&changes)?;
            changes.into_iter().for_each(|change| tables.apply(change));
            Ok(())
        };
        commits.into_iter().map(apply).collect()
    }

    async fn identity(&self, if_new: u128) -> Result<u128, BoxError> {
        Ok(*self.tables.lock().identity.get_or_insert(if_new))
    }

    async fn mail(&self, agent: &AgentId, after: u64, limit: usize) -> Result<Vec<Mail>, BoxError> {
        let tables = self.tables.lock();
        let later = tables.mail.range((Excluded(after), Unbounded)).map(|(_, mail)| mail);
        Ok(later.filter(|mail| mail.recipient == *agent).take(limit).cloned().collect())
    }

    async fn state(&self, agent: &AgentId) -> Result<Option<State>, BoxError> {
        Ok(self.tables.lock().states.get(agent.as_str()).map(|(_, state)| state.clone()))
    }

    async fn agents(&self) -> Result<Vec<AgentId>, BoxError> {
        Ok(self.tables.lock().states.values().map(|(agent, _)| agent.clone()).collect())
    }

    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>, BoxError> {
        let tables = self.tables.lock();
        let later = tables.notes.range((agent.clone(), message.clone(), String::new())..);
        let is_about = |note: &&Note| note.agent == *agent && note.message == *message;
        Ok(later.map(|(_, note)| note).take_while(is_about).cloned().collect())
    }

    async fn reminders(&self, limit: usize) -> Result<Vec<Reminder>, BoxError> {
        let tables = self.tables.lock();
        let earliest = tables.reminders_by_due.iter().take(limit);
        Ok(earliest.filter_map(|(_, id)| tables.reminders.get(id)).cloned().collect())
    }

    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>, BoxError> {
        let tables = self.tables.lock();
        let later = tables.dead_mail.range((Excluded(after), Unbounded));
        Ok(later.take(limit).map(|(_, mail)| mail.clone()).collect())
    }

    async fn prune(&self, now: u64, max_dead: usize) -> Result<Pruned, BoxError> {
        let Tables { mail, dead_mail, notes, .. } = &mut *self.tables.lock();
        let excess = dead_mail.len().saturating_sub(max_dead);
        (0..excess).for_each(|_| drop(dead_mail.pop_first()));
        if notes.values().all(|note| note.expires > now) {
            return Ok(Pruned { dead_mail: excess, more: false });
        }
        let ids = mail.values().map(|mail| &mail.id).chain(dead_mail.values().map(|mail| &mail.id));
        let unfinished: HashSet<_> = ids.collect();
        notes.retain(|_, note| {
            let mut holders = note.holder.iter().chain([&note.message]);
            note.expires > now || holders.any(|id| unfinished.contains(id))
        });
        Ok(Pruned { dead_mail: excess, more: false })
    }

    async fn contents(&self) -> Result<Contents, BoxError> {
        let tables = self.tables.lock();
        Ok(Contents {
            states: tables.states.values().cloned().collect(),
            mail: tables.mail.values().cloned().collect(),
            dead_mail: tables.dead_mail.values().cloned().collect(),
            notes: tables.notes.values().cloned().collect(),
            reminders: tables.reminders.values().cloned().collect(),
        })
    }

    fn maintenance(&self) -> Option<&dyn Maintenance> {
        Some(self)
    }

    async fn close(&self) -> Result<(), BoxError> {
        *self.claim.lock() = None;
        Ok(())
    }
}

#[async_trait]
impl Maintenance for MemoryStore {
    async fn list_agents(&self, prefix: &str, after: &Cursor, limit: usize) -> Listed<AgentId> {
        let (after, tables) = (after.key::<String>()?, self.tables.lock());
        let later = tables.states.range(after.as_str().max(prefix).to_owned()..);
        let page =
            later.take_while(|(id, _)| id.starts_with(prefix)).filter(|(id, _)| **id != after);
        Ok(page.take(limit).map(|(id, (agent, _))| (agent.clone(), Cursor::new(id))).collect())
    }

    async fn list_notes(&self, agent: &AgentId, after: &Cursor, limit: usize) -> Listed<Note> {
        let (after, tables) = (after.key::<Option<(MessageId, String)>>()?, self.tables.lock());
        let key = |it: &Note| Some((it.message.clone(), it.name.clone()));
        let page = tables.notes.values().filter(|it| it.agent == *agent && key(it) > after);
        Ok(page.take(limit).map(|it| (it.clone(), Cursor::new(&key(it)))).collect())
    }

    async fn list_reminders(
        &self,
        agent: Option<&AgentId>,
        after: &Cursor,
        limit: usize,
    ) -> Listed<Reminder> {
        let (after, tables) = (after.key::<(u64, String)>()?, self.tables.lock());
        let later = tables.reminders_by_due.range((Excluded(after), Unbounded));
        let later = later.filter_map(|key| Some((tables.reminders.get(&key.1)?, key)));
        let page = later.filter(|(it, _)| agent.is_none() || it.agents().contains(&agent.cloned()));
        Ok(page.take(limit).map(|(it, key)| (it.clone(), Cursor::new(key))).collect())
    }

    async fn export(&self, sink: &mut dyn RecordSink) -> Result<(), BoxError> {
        let records = self.tables.lock().records();
        for record in records {
            sink.put(record).await?;
        }
        Ok(())
    }

    async fn is_empty(&self) -> Result<bool, BoxError> {
        Ok(self.tables.lock().records().iter().all(|it| matches!(it, Record::Subscription(_))))
    }

    async fn import(&self, records: Vec<Record>) -> Result<(), BoxError> {
        let commit = Commit::new(None, records.into_iter().map(Change::from).collect());
        self.commit(vec![commit]).await.into_iter().collect()
    }

    async fn erase(&self, agent: &AgentId, erasure: Erasure) -> Result<(), BoxError> {
        let Tables { states, mail, notes, .. } = &mut *self.tables.lock();
        notes.retain(|_, note| note.agent != *agent);
        if erasure == Erasure::All {
            states.remove(agent.as_str());
            mail.retain(|_, mail| mail.recipient != *agent);
        }
        Ok(())
    }

    async fn erase_notes_from(&self, senders: &HashSet<AgentId>) -> Result<(), BoxError> {
        let Tables { mail, notes, .. } = &mut *self.tables.lock();
        let unfinished: HashSet<_> = mail.values().map(|it| (&it.recipient, &it.id)).collect();
        notes.retain(|_, note| {
            note.expires == Note::NEVER
                || unfinished.contains(&(&note.agent, &note.message))
                || note.sender().is_none_or(|it| !senders.contains(&it))
        });
        Ok(())
    }
}

impl Clone for MemoryStore {
    fn clone(&self) -> Self {
        let (tables, ownership) = (self.tables.clone(), self.ownership.clone());
        Self { tables, ownership, claim: Mutex::default() }
    }
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "MemoryStore({} agents)", self.tables.lock().states.len())
    }
}
