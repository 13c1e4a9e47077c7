//! A store that can be made to fail, around a real one.

#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use agentbus::store::{
    Change, Commit, Contents, DeadMail, Mail, Maintenance, Note, Pruned, Recovered, Reminder,
    State, Store,
};
use agentbus::{AgentId, BoxError, MessageId, async_trait};
use serde_json::Value;

/// Controls the stores that were made with it, and watches them. Clones share all.
#[derive(Clone, Default)]
pub(crate) struct Breaker(Arc<Mutex<Panel>>);

#[derive(Default)]
struct Panel {
    /// How many more commits succeed, if not all.
    commits_left: Option<usize>,
    reads_fail: bool,
    states: BTreeMap<AgentId, Value>,
    states_read: usize,
}

impl Breaker {
    pub(crate) fn set_broken(&self, is_broken: bool) {
        let mut panel = self.0.lock().unwrap();
        (panel.commits_left, panel.reads_fail) = (is_broken.then_some(0), is_broken);
    }

    pub(crate) fn fill_after(&self, commits: usize) {
        self.0.lock().unwrap().commits_left = Some(commits);
    }

    /// The states that have been committed, as `{"type/key": state}`.
    pub(crate) fn contents(&self) -> Value {
        serde_json::to_value(&self.0.lock().unwrap().states).unwrap()
    }

    pub(crate) fn states_read(&self) -> usize {
        self.0.lock().unwrap().states_read
    }

    fn admit(&self, commit: &Commit) -> bool {
        let panel = &mut *self.0.lock().unwrap();
        if panel.commits_left == Some(0) {
            return false;
        }
        panel.commits_left = panel.commits_left.map(|left| left - 1);
        for change in &commit.changes {
            match change {
                Change::SetState(id, state) => {
                    panel.states.insert(id.clone(), serde_json::from_str(&state.json).unwrap());
                }
                Change::RemoveState(id) => drop(panel.states.remove(id)),
                _ => {}
            }
        }
        true
    }
}

/// It yields in each call, as a real disk would.
pub(crate) struct Flaky(Box<dyn Store>, Breaker);

impl Flaky {
    pub(crate) fn new(store: Box<dyn Store>, breaker: &Breaker) -> Self {
        Self(store, breaker.clone())
    }

    async fn reading(&self) -> Result<&dyn Store, BoxError> {
        tokio::task::yield_now().await;
        if self.1.0.lock().unwrap().reads_fail {
            Err("the disk is gone".into())
        } else {
            Ok(&*self.0)
        }
    }
}

#[async_trait]
impl Store for Flaky {
    async fn recover(&self) -> Result<Recovered, BoxError> {
        self.reading().await?.recover().await
    }

    async fn commit(&self, mut commits: Vec<Commit>) -> Vec<Result<(), BoxError>> {
        tokio::task::yield_now().await;
        let refused = commits.split_off(commits.iter().take_while(|it| self.1.admit(it)).count());
        let mut results = self.0.commit(commits).await;
        results.extend(refused.iter().map(|_| Err("the disk is full".into())));
        results
    }

    async fn state(&self, agent: &AgentId) -> Result<Option<State>, BoxError> {
        self.1.0.lock().unwrap().states_read += 1;
        self.reading().await?.state(agent).await
    }

    async fn peek_state(&self, agent: &AgentId) -> Result<Option<State>, BoxError> {
        self.reading().await?.peek_state(agent).await
    }

    async fn identity(&self, if_new: u128) -> Result<u128, BoxError> {
        self.reading().await?.identity(if_new).await
    }

    async fn mail(&self, agent: &AgentId, after: u64, limit: usize) -> Result<Vec<Mail>, BoxError> {
        self.reading().await?.mail(agent, after, limit).await
    }

    async fn agents(&self) -> Result<Vec<AgentId>, BoxError> {
        self.reading().await?.agents().await
    }

    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>, BoxError> {
        self.reading().await?.notes(agent, message).await
    }

    async fn reminders(&self, limit: usize) -> Result<Vec<Reminder>, BoxError> {
        self.reading().await?.reminders(limit).await
    }

    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>, BoxError> {
        self.reading().await?.dead_mail(after, limit).await
    }

    async fn prune(&self, now: u64, max_dead: usize) -> Result<Pruned, BoxError> {
        self.reading().await?.prune(now, max_dead).await
    }

    async fn contents(&self) -> Result<Contents, BoxError> {
        self.reading().await?.contents().await
    }

    fn maintenance(&self) -> Option<&dyn Maintenance> {
        self.0.maintenance()
    }

    async fn close(&self) -> Result<(), BoxError> {
        self.0.close().await
    }
}
