//! Tools for the TODO list.

use std::sync::LazyLock;

use agentbus_llm::{Tool, ToolContext, ToolError, ToolSpec, Toolset};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::todo::{Patch, Status};
use crate::transaction::Transaction;

#[derive(Deserialize, JsonSchema)]
struct List {
    status: Option<Status>,
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Update {
    todo_id: String,
    /// The fields to change.
    patch: Patch,
}

#[derive(Deserialize, JsonSchema)]
struct Start {
    todo_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct Complete {
    todo_id: String,
    /// What came of it.
    outcome: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Defer {
    todo_id: String,
    reason: String,
    /// ISO 8601, or HH:MM for today.
    new_due: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Clear {
    /// How many finished items stay. The default is 2.
    keep_recent: Option<usize>,
}

// Made once, as that derives and compiles their schemas.
pub(super) static READING: LazyLock<Vec<Tool<Transaction>>> = LazyLock::new(reading);
pub(super) static WRITING: LazyLock<Vec<Tool<Transaction>>> = LazyLock::new(writing);

/// `todo_list`, and the six tools that change the list.
///
/// The prompt shows the active TODO, three that are due within 30 minutes, two that are blocked or
/// overdue, and counts. Finished TODOs beyond the last eight move to the archive.
pub fn todos() -> Toolset<Transaction> {
    READING.iter().chain(WRITING.iter()).cloned().collect()
}

fn reading() -> Vec<Tool<Transaction>> {
    let list = async |work: &mut Transaction, List { status, limit }, _: ToolContext<'_>| {
        Ok(work.contents.todos.as_ref().ok_or("the TODO list is turned off")?.list(status, limit))
    };
    vec![Tool::with_state("todo_list", "Lists your TODOs.", list)]
}

fn writing() -> Vec<Tool<Transaction>> {
    let add = async |work: &mut Transaction, fields: Patch, _: ToolContext<'_>| {
        let now = work.now;
        Ok(work.todos_mut()?.add(fields, now)?)
    };
    let update = async |work: &mut Transaction, Update { todo_id, patch }, _: ToolContext<'_>| {
        change(work, &todo_id, patch)
    };
    let start = async |work: &mut Transaction, Start { todo_id }, _: ToolContext<'_>| {
        change(work, &todo_id, Patch { blocking_reason: Some(None), ..to(Status::Active) })
    };
    let complete =
        async |work: &mut Transaction, Complete { todo_id, outcome }, _: ToolContext<'_>| {
            change(work, &todo_id, Patch { notes: outcome, ..to(Status::Done) })
        };
    let defer =
        async |work: &mut Transaction, Defer { todo_id, reason, new_due }, _: ToolContext<'_>| {
            let (blocking_reason, due) = (Some(Some(reason)), new_due.map(Some));
            change(work, &todo_id, Patch { blocking_reason, due, ..to(Status::Deferred) })
        };
    let clear = async |work: &mut Transaction, Clear { keep_recent }, _: ToolContext<'_>| {
        let now = work.now;
        Ok(json!({"archived": work.todos_mut()?.archive(keep_recent.unwrap_or(2), now)}))
    };
    let mut with_title = ToolSpec::of::<Patch>("", "").parameters().clone();
    with_title["required"] = json!(["title"]);
    vec![
        Tool::with_state("todo_add", "Adds a TODO.", add).parameters(with_title),
        Tool::with_state("todo_update", "Changes a TODO.", update),
        Tool::with_state("todo_start", "Makes a TODO the one that you are doing.", start),
        Tool::with_state("todo_complete", "Marks a TODO as done.", complete),
        Tool::with_state("todo_defer", "Puts a TODO off.", defer),
        Tool::with_state("todo_clear_completed", "Moves finished TODOs to the archive.", clear),
    ]
}

fn to(status: Status) -> Patch {
    Patch { status: Some(status), ..Patch::default() }
}

fn change(work: &mut Transaction, id: &str, patch: Patch) -> Result<Value, ToolError> {
    let now = work.now;
    Ok(work.todos_mut()?.update(id, patch, now)?)
}
