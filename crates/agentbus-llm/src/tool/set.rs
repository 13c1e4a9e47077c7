//! The tools that one agent has.

use std::fmt;
use std::sync::Arc;

use std::panic::AssertUnwindSafe;

use agentbus::__private::excerpt;
use agentbus::Context;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::ToolError;
use super::function::{CallState, Tool, ToolContext};
use super::progress::Progress;
use crate::chat::{Attachment, ToolSpec};
use crate::effect;
use crate::error::Result;

/// What has come of running a tool. This is part of durable journals.
#[derive(Serialize, Deserialize)]
pub(crate) enum Ran {
    Ok(Value),
    /// The text of a recoverable failure.
    Err(String),
    /// The id of what will settle it.
    Pending(String),
}

/// Tools with distinct names, in the order in which they were added. Cloning is cheap.
///
/// When it is extended or collected, a tool whose name is taken gets a number, as in `search_2`.
pub struct Toolset<S = ()>(Arc<Vec<Tool<S>>>);

impl<S> Toolset<S> {
    /// No tools.
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// As [`insert`](Self::insert), for chaining.
    #[must_use]
    pub fn with(mut self, tool: Tool<S>) -> Self {
        self.insert(tool);
        self
    }

    /// Adds a tool, in place of any with its name.
    pub fn insert(&mut self, tool: Tool<S>) {
        let tools = Arc::make_mut(&mut self.0);
        match tools.iter_mut().find(|other| other.spec().name() == tool.spec().name()) {
            Some(other) => *other = tool,
            None => tools.push(tool),
        }
    }

    /// Puts `prefix` before each tool's name.
    #[must_use]
    pub fn prefixed(self, prefix: &str) -> Self {
        let renamed =
            |tool: &Tool<S>| tool.clone().rename(format!("{prefix}{}", tool.spec().name()));
        self.iter().map(renamed).collect()
    }

    /// Keeps only the tools that `keep` accepts.
    pub fn retain(&mut self, keep: impl FnMut(&Tool<S>) -> bool) {
        Arc::make_mut(&mut self.0).retain(keep);
    }

    /// The tool with this name.
    pub fn get(&self, name: &str) -> Option<&Tool<S>> {
        self.iter().find(|tool| tool.spec().name() == name)
    }

    /// All of the tools.
    pub fn iter(&self) -> impl Iterator<Item = &Tool<S>> {
        self.0.iter()
    }

    /// The tools as a model sees them.
    pub fn specs(&self) -> Vec<ToolSpec> {
        self.iter().map(|tool| tool.spec().clone()).collect()
    }

    /// Finds a tool, and checks the arguments for it.
    pub(super) fn admit(&self, name: &str, arguments: &mut Value) -> Result<&Tool<S>, ToolError> {
        let tool = self.get(name).ok_or_else(|| {
            let names: Vec<_> = self.iter().map(|tool| tool.spec().name()).collect();
            format!("there is no tool {:?}; the tools are {names:?}", excerpt(name, 100))
        })?;
        tool.check(arguments).map(|()| tool)
    }
}

impl<S: Send> Toolset<S> {
    /// Runs one tool, with no model. An unknown name and invalid arguments are recoverable errors,
    /// and cancellation is a fatal one. Dropping the future drops the tool's.
    pub async fn call(
        &self,
        name: &str,
        mut arguments: Value,
        state: &mut S,
        ctx: impl Into<Option<&Context>>,
    ) -> Result<Value, ToolError> {
        let (tool, label) = (self.admit(name, &mut arguments)?, format!("tool:{name}"));
        let (call, progress) = Default::default();
        let ran = execute(tool, arguments, Some(state), &label, &call, &progress, ctx.into()).await;
        match ran.map_err(ToolError::fatal)? {
            Ran::Ok(value) => Ok(value),
            Ran::Err(text) => Err(text.into()),
            Ran::Pending(id) => Err(ToolError::pending(&id)),
        }
    }
}

/// Runs a tool whose arguments have been checked. `label` names the call in a durable journal.
pub(super) async fn execute<S: Send>(
    tool: &Tool<S>,
    arguments: Value,
    state: Option<&mut S>,
    label: &str,
    call: &CallState,
    progress: &Progress,
    ctx: Option<&Context>,
) -> Result<Ran> {
    progress.note_tool();
    let run = |key: Option<String>| async move {
        // Checked within the effect, so that a result from before a crash is still found.
        progress.check()?;
        let context = ToolContext { ctx, key: key.as_deref(), state: call };
        let call = async { tool.start(state, arguments, context).await };
        // A panic would otherwise take the agent's state with it.
        let result = AssertUnwindSafe(call).catch_unwind().await;
        match result.unwrap_or_else(|_| Err(ToolError::fatal("it panicked"))) {
            // A journal could not hold it.
            Ok(value) => Ok(match Attachment::check_size_within(&value) {
                Ok(()) => Ran::Ok(value),
                Err(error) => Ran::Err(format!("the tool has run, but {error}")),
            }),
            Err(error) => match error.pending_id() {
                Some(id) => Ok(Ran::Pending(id.to_owned())),
                // The model would ask again, and the new call would have another key.
                None if ctx.is_some_and(Context::is_durable) => {
                    error.fatal_if_transient().recover(tool.spec().name()).map(Ran::Err)
                }
                None => error.recover(tool.spec().name()).map(Ran::Err),
            },
        }
    };
    if !tool.needs_state() {
        return effect::to_the_end(ctx, label, !call.granted.is_empty(), run).await;
    }
    // It is not dropped on a cancel, which could leave the state half changed.
    match ctx.filter(|ctx| ctx.is_cancelled()) {
        Some(ctx) => Err(ctx.cancelled().await.into()),
        None => run(None).await,
    }
}

impl<S> Default for Toolset<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Clone for Toolset<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> Extend<Tool<S>> for Toolset<S> {
    fn extend<I: IntoIterator<Item = Tool<S>>>(&mut self, tools: I) {
        for mut tool in tools {
            let name = tool.spec().name().to_owned();
            if self.get(&name).is_some() {
                let free = (2..).map(|n| format!("{name}_{n}")).find(|it| self.get(it).is_none());
                tracing::warn!(name, offered_as = free, "two tools have one name");
                tool = tool.rename(free.unwrap_or(name));
            }
            self.insert(tool);
        }
    }
}

impl<S> FromIterator<Tool<S>> for Toolset<S> {
    fn from_iter<I: IntoIterator<Item = Tool<S>>>(tools: I) -> Self {
        let mut all = Self::new();
        all.extend(tools);
        all
    }
}

impl<S> IntoIterator for Toolset<S> {
    type Item = Tool<S>;
    type IntoIter = std::vec::IntoIter<Tool<S>>;

    fn into_iter(self) -> Self::IntoIter {
        Arc::unwrap_or_clone(self.0).into_iter()
    }
}

impl<S> fmt::Debug for Toolset<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
