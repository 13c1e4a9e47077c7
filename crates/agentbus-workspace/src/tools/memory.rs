//! Tools for looking up episodes.

use std::path::Path;
use std::sync::LazyLock;

use agentbus_llm::{Tool, ToolContext, ToolError, Toolset};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::memory::{Episode, newest_first, oldest_first};
use crate::time;
use crate::transaction::Transaction;

const MAX_EPISODES: usize = 1000;

#[derive(Deserialize, JsonSchema)]
struct Recent {
    /// The default is 8.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// Text that the episode contains, in any letter case.
    #[schemars(length(min = 1))]
    query: String,
    /// The default is 20.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Read {
    #[schemars(length(max = MAX_EPISODES))]
    ids: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Range {
    start_step: Option<u64>,
    end_step: Option<u64>,
    /// The shortest step, in seconds.
    start_tick: Option<u64>,
    /// The longest step, in seconds.
    end_tick: Option<u64>,
    /// ISO 8601.
    start_time: Option<String>,
    /// ISO 8601.
    end_time: Option<String>,
    /// The default is 50.
    limit: Option<usize>,
}

// Made once, as that derives and compiles their schemas.
pub(super) static ALL: LazyLock<Vec<Tool<Transaction>>> = LazyLock::new(all);

/// `memory_recent`, `memory_search`, `memory_read` and `memory_range`, which look up stored episodes.
/// They reach the whole log, skip corrupt lines, and give up to 1,000 episodes.
pub fn memory() -> Toolset<Transaction> {
    ALL.iter().cloned().collect()
}

fn all() -> Vec<Tool<Transaction>> {
    let recent = async |work: &mut Transaction, Recent { limit }, _: ToolContext<'_>| {
        look_up(work, move |root| {
            Ok(newest_first(root, at_most(limit, 8), |_| true)?.into_iter().rev().collect())
        })
        .await
    };
    let search = async |work: &mut Transaction, Search { query, limit }, _: ToolContext<'_>| {
        let query = query.trim().to_lowercase();
        look_up(work, move |root| newest_first(root, at_most(limit, 20), |it| it.mentions(&query)))
            .await
    };
    let read = async |work: &mut Transaction, Read { ids }, _: ToolContext<'_>| {
        look_up(work, move |root| {
            let is_wanted =
                |episode: &Episode| ids.iter().any(|id| Some(id.trim()) == episode.id());
            Ok(newest_first(root, ids.len(), is_wanted)?.into_iter().rev().collect())
        })
        .await
    };
    let range = async |work: &mut Transaction, range: Range, _: ToolContext<'_>| {
        look_up(work, move |root| range.find(root)).await
    };
    vec![
        Tool::with_state("memory_recent", "Gives your latest episodes, oldest first.", recent),
        Tool::with_state("memory_search", "Finds episodes by their text, newest first.", search),
        Tool::with_state("memory_read", "Gives the episodes with these ids.", read),
        Tool::with_state(
            "memory_range",
            "Gives episodes within inclusive bounds, in order.",
            range,
        ),
    ]
}

impl Range {
    fn find(&self, root: &Path) -> Result<Vec<Episode>> {
        let start_time = self.start_time.as_deref().map(time::parse).transpose()?;
        let end_time = self.end_time.as_deref().map(time::parse).transpose()?;
        oldest_first(root, at_most(self.limit, 50), |episode| {
            is_within(episode.step(), self.start_step, self.end_step)
                && is_within(episode.tick(), self.start_tick, self.end_tick)
                && is_within(episode.time(), start_time, end_time)
        })
    }
}

fn is_within<T: Copy + Ord>(value: Option<T>, start: Option<T>, end: Option<T>) -> bool {
    start.is_none_or(|start| value.is_some_and(|value| value >= start))
        && end.is_none_or(|end| value.is_some_and(|value| value <= end))
}

fn at_most(limit: Option<usize>, default: usize) -> usize {
    limit.unwrap_or(default).min(MAX_EPISODES)
}

async fn look_up(
    work: &Transaction,
    find: impl FnOnce(&Path) -> Result<Vec<Episode>> + Send + 'static,
) -> Result<Value, ToolError> {
    Ok(json!({"episodes": work.home.folder.run(find).await?}))
}
