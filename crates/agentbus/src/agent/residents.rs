//! Releases agents that have been idle too long, or that exceed their type's cap.
//!
//! Handling a message reads no clock and updates no list. It only clears two marks in its cell,
//! which the sweeps here set.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::command::Command;
use crate::cell::{Cell, CellState};
use crate::host;
use crate::sync::Mutex;

/// An agent goes at the third sweep that finds it idle, and sweeps are half the idle time apart.
const SWEEPS_TO_RELEASE: u8 = 3;

/// How many residents a newcomer examines to make room. The sweeper does the rest.
const EXAMINED_BY_NEWCOMER: usize = 8;

/// How often the sweeper tries again while too many residents are busy.
const RETRY: Duration = Duration::from_millis(20);

/// How long the sweeper leaves a store alone after it has failed.
const RETRY_STORE: Duration = Duration::from_secs(1);

/// The live agents of a type that releases them by itself.
pub(crate) struct Residents {
    release_after: Option<Duration>,
    max: Option<usize>,
    queue: Mutex<Queue>,
    crowded: Notify,
    /// An agent could not be saved, and so has stayed.
    stayed: Notify,
}

/// The residents that are not yet being released, in the order in which to examine them.
#[derive(Default)]
struct Queue {
    cells: BTreeMap<u64, Arc<Cell>>,
    last_key: u64,
}

impl Queue {
    fn push(&mut self, cell: &Arc<Cell>, state: &mut CellState) {
        self.last_key += 1;
        state.rare().residence = Some(self.last_key);
        self.cells.insert(self.last_key, cell.clone());
    }
}

impl Residents {
    /// There are none to keep for a type that has neither setting.
    pub(super) fn new(release_after: Option<Duration>, max: Option<usize>) -> Option<Self> {
        let (queue, crowded, stayed) = Default::default();
        (release_after.is_some() || max.is_some()).then_some(Self {
            release_after,
            max,
            queue,
            crowded,
            stayed,
        })
    }

    pub(super) fn add(&self, cell: &Arc<Cell>) {
        self.queue.lock().push(cell, &mut cell.lock());
        if self.max.is_some() && !self.evict(EXAMINED_BY_NEWCOMER) {
            self.crowded.notify_one();
        }
    }

    /// Notes that a release which nobody asked for has failed.
    pub(super) fn stay(&self, cell: &Arc<Cell>) {
        self.queue.lock().push(cell, &mut cell.lock());
        self.stayed.notify_one();
    }

    pub(super) fn remove(&self, residence: u64) {
        let _cell = self.queue.lock().cells.remove(&residence);
    }

    pub(crate) fn clear(&self) {
        let _cells = std::mem::take(&mut self.queue.lock().cells);
    }

    /// Runs until it is dropped.
    pub(crate) async fn sweep(&self) {
        tokio::join!(self.sweep_idle(), self.enforce_cap());
    }

    async fn sweep_idle(&self) {
        let Some(idle_time) = self.release_after else { return pending().await };
        loop {
            host::sleep((idle_time / 2).max(Duration::from_millis(1))).await;
            let is_due = |key: &u64, cell: &mut Arc<Cell>| {
                let mut state = cell.lock();
                state.age = if state.is_idle() { state.age.saturating_add(1) } else { 0 };
                state.age >= SWEEPS_TO_RELEASE && take_residence(&mut state, *key)
            };
            let due: Vec<_> = self.queue.lock().cells.extract_if(.., is_due).collect();
            due.iter().for_each(|(_, cell)| self.release_if_idle(cell));
        }
    }

    /// Begins the release of a cell that has left the queue, or returns it there if it is busy.
    fn release_if_idle(&self, cell: &Arc<Cell>) {
        let mut queue = self.queue.lock();
        let mut state = cell.lock();
        if !state.resident || state.rare().residence.is_some() {
            return;
        }
        if !state.is_idle() {
            return queue.push(cell, &mut state);
        }
        drop(queue);
        Command::Evict.post_locked(cell, state);
    }

    async fn enforce_cap(&self) {
        loop {
            tokio::select! {
                biased;
                () = self.crowded.notified() => {}
                () = self.stayed.notified() => host::sleep(RETRY_STORE).await,
            }
            // Twice round, as an agent that has run lately is spared once.
            while !self.evict(2 * self.len()) {
                host::sleep(RETRY).await;
            }
        }
    }

    fn len(&self) -> usize {
        self.queue.lock().cells.len()
    }

    /// Examines up to `budget` residents, and returns whether the cap now holds.
    fn evict(&self, budget: usize) -> bool {
        let cap = self.max.unwrap_or(usize::MAX);
        for _ in 0..budget {
            let mut queue = self.queue.lock();
            if queue.cells.len() <= cap {
                return true;
            }
            let Some((key, cell)) = queue.cells.pop_first() else { return true };
            let mut state = cell.lock();
            if !take_residence(&mut state, key) {
                continue;
            }
            if state.is_idle() && std::mem::replace(&mut state.spared, true) {
                drop(queue);
                Command::Evict.post_locked(&cell, state);
            } else {
                queue.push(&cell, &mut state);
            }
        }
        self.len() <= cap
    }
}

/// Returns false if the cell has lost the instance that had this key.
fn take_residence(state: &mut CellState, key: u64) -> bool {
    state.rare.as_mut().and_then(|rare| rare.residence.take_if(|own| *own == key)).is_some()
}
