//! `TODO.json` and its archive.

use std::collections::BTreeSet;
use std::path::Path;

use chrono::{NaiveDateTime, TimeDelta};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::item::{Patch, Status, Todo};
use crate::error::{Result, not_found, too_much};
use crate::folder::{Commit, ManagedFile, Stored, nullable};
use crate::time;

const MAX_ITEMS: usize = 1000;
const FINISHED_KEPT: usize = 8;
const SOON: TimeDelta = TimeDelta::minutes(30);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct List {
    #[serde(deserialize_with = "nullable")]
    todos: Vec<Todo>,
    active_todo_id: Option<String>,
    updated_at: Option<String>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Debug)]
pub(crate) struct Todos {
    list: Stored<List>,
    archived: Vec<Value>,
    agent: u64,
    /// How many ids this person has ever made.
    pub(crate) ids_made: u64,
}

impl Todos {
    /// Items that were written by hand get their ids and defaults here.
    pub(crate) fn read(root: &Path, agent: u64, ids_made: u64) -> Result<Self> {
        let list = Stored::read_or_default(root, ManagedFile::Todos)?;
        let mut this = Self { list, archived: Vec::new(), agent, ids_made };
        let mut ids = BTreeSet::from([String::new()]);
        for place in 0..this.list.todos.len() {
            if !ids.insert(this.list.todos[place].id.clone()) {
                this.list.todos[place].id = this.new_id();
            }
            this.list.todos[place].fill_defaults();
        }
        let List { todos, active_todo_id, .. } = &*this.list;
        let named = |it: &Todo| Some(&it.id) == active_todo_id.as_ref();
        let can_be_active = |it: &Todo| matches!(it.status, Status::Active | Status::Pending);
        let active = todos.iter().position(|it| named(it) && can_be_active(it));
        this.make_active(active.or_else(|| this.first_active()));
        Ok(this)
    }

    pub(crate) fn list(&self, status: Option<Status>, limit: Option<usize>) -> Value {
        let todos = self.list.todos.iter().filter(|it| status.is_none_or(|is| it.status == is));
        let todos: Vec<_> = todos.take(limit.unwrap_or(MAX_ITEMS)).collect();
        json!({"todos": todos, "count": todos.len(), "active_todo_id": self.list.active_todo_id})
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = Value> {
        self.list.todos.iter().map(|todo| json!(todo))
    }

    pub(crate) fn add(&mut self, fields: Patch, now: NaiveDateTime) -> Result<Value> {
        if self.list.todos.len() >= MAX_ITEMS {
            return Err(too_much(format!("the list may have {MAX_ITEMS} items")));
        }
        let mut todo = Todo::new(fields, now)?;
        todo.id = self.new_id();
        self.list.todos.push(todo);
        Ok(self.settle(self.list.todos.len() - 1, now))
    }

    pub(crate) fn update(&mut self, id: &str, patch: Patch, now: NaiveDateTime) -> Result<Value> {
        let place = self.list.todos.iter().position(|todo| todo.id == id.trim());
        let place = place.ok_or_else(|| not_found(format!("there is no TODO `{id}`")))?;
        self.list.todos[place] = self.list.todos[place].patched(patch, now)?;
        Ok(self.settle(place, now))
    }

    /// Moves all but the last `keep` finished items to the archive, and says how many moved.
    pub(crate) fn archive(&mut self, keep: usize, now: NaiveDateTime) -> usize {
        let (now, list) = (time::format(now), &mut *self.list);
        let count = list.todos.iter().filter(|it| it.status.is_over()).count().saturating_sub(keep);
        for todo in list.todos.extract_if(.., |todo| todo.status.is_over()).take(count) {
            let mut record = json!(todo);
            record["archived_at"] = json!(now);
            self.archived.push(record);
        }
        list.updated_at = Some(now);
        count
    }

    /// What a prompt shows of the list.
    pub(crate) fn view(&self, now: NaiveDateTime) -> Value {
        let todos = &self.list.todos;
        let until_due = |todo: &Todo| todo.due.as_ref().map(|due| due.time - now);
        let waits = |todo: &&Todo| !todo.status.is_over() && todo.status != Status::Active;
        let (mut stuck, mut soon): (Vec<_>, Vec<_>) = todos.iter().filter(waits).partition(|it| {
            it.status == Status::Blocked || until_due(it).is_some_and(|it| it < TimeDelta::zero())
        });
        soon.retain(|todo| until_due(todo).is_some_and(|left| left <= SOON));
        for (items, most) in [(&mut soon, 3), (&mut stuck, 2)] {
            items.sort_by_key(|todo| until_due(todo).unwrap_or(TimeDelta::MAX));
            items.truncate(most);
        }
        let count = |status| todos.iter().filter(|todo| todo.status == status).count();
        let counts = Value::from_iter(Status::ALL.map(|(name, status)| (name, count(status))));
        let active = self.first_active().map(|place| &todos[place]);
        json!({"active": active, "due_soon": soon, "blocked_or_overdue": stuck, "counts": counts})
    }

    pub(crate) fn stage(&self, commit: &mut Commit) -> Result<()> {
        commit.append(ManagedFile::TodoArchive, self.archived.clone());
        self.list.stage(commit)
    }

    /// Brings the rest of the list in line with an item that has changed, and gives that item.
    fn settle(&mut self, place: usize, now: NaiveDateTime) -> Value {
        let is_active = self.list.todos[place].status == Status::Active;
        self.make_active(is_active.then_some(place).or_else(|| self.first_active()));
        let changed = json!({"todo": self.list.todos[place]});
        self.archive(FINISHED_KEPT, now);
        changed
    }

    fn first_active(&self) -> Option<usize> {
        self.list.todos.iter().position(|todo| todo.status == Status::Active)
    }

    fn make_active(&mut self, active: Option<usize>) {
        let list = &mut *self.list;
        list.active_todo_id = active.map(|place| list.todos[place].id.clone());
        for (place, todo) in list.todos.iter_mut().enumerate() {
            if Some(place) == active {
                todo.status = Status::Active;
            } else if todo.status == Status::Active {
                todo.status = Status::Pending;
            }
        }
    }

    /// Ids follow from the person and a count, so that a run can be repeated.
    fn new_id(&mut self) -> String {
        loop {
            self.ids_made = self.ids_made.wrapping_add(1);
            let seed = self.agent.rotate_left(32) ^ self.ids_made;
            let id = format!("todo_{:032x}", fastrand::Rng::with_seed(seed).u128(..));
            if self.list.todos.iter().all(|todo| todo.id != id) {
                return id;
            }
        }
    }
}
