//! A person's memory during one piece of work, and when its summary is rewritten.

use std::path::Path;

use agentbus::Context;
use agentbus_files::Version;
use agentbus_llm::Model;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::episode::{Episode, Moment, NewEpisode};
use super::{log, summary};
use crate::config::Config;
use crate::error::Result;
use crate::folder::{Commit, ManagedFile, Stored, nullable};

/// How far beyond the pending threshold a step looks back for episodes that the summary lacks.
/// This is what keeps its cost from growing with the log.
const LOOK_BACK: usize = 200;

/// `memory/state.json`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Progress {
    schema_version: Version<1>,
    episode_counter: u64,
    pending_episode_count: u64,
    #[serde(deserialize_with = "nullable")]
    last_consolidated_step: u64,
    last_consolidated_tick: Option<u64>,
    last_consolidated_episode_id: Option<String>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Debug)]
pub(crate) struct Memories {
    progress: Stored<Progress>,
    /// `MEMORY.md` as it was read.
    found: Option<String>,
    summary: String,
    /// The end of the log, oldest first.
    latest: Vec<Episode>,
    added: Vec<Episode>,
    is_rewritten: bool,
}

impl Memories {
    pub(crate) fn read(root: &Path, config: &Config) -> Result<Self> {
        let progress = Stored::read_or_default(root, ManagedFile::MemoryState)?;
        let found = ManagedFile::Summary.read(root)?;
        let summary = found.clone().unwrap_or_else(summary::empty);
        let count = config.recent_episodes().max(config.pending_threshold() + LOOK_BACK);
        let mut latest = log::newest_first(root, count, |_| true)?;
        latest.reverse();
        Ok(Self { progress, found, summary, latest, added: Vec::new(), is_rewritten: false })
    }

    pub(crate) fn summary(&self) -> &str {
        &self.summary
    }

    /// The last episodes before this step, oldest first.
    pub(crate) fn recent(&self, count: usize) -> &[Episode] {
        &self.latest[self.latest.len().saturating_sub(count)..]
    }

    pub(crate) fn add(&mut self, episode: NewEpisode, agent: u64, now: Moment) {
        let progress = &mut *self.progress;
        // The log is ahead of the counter if `state.json` was lost.
        let counters = self.latest.iter().filter_map(Episode::counter);
        progress.episode_counter = counters.fold(progress.episode_counter, u64::max);
        progress.episode_counter = progress.episode_counter.saturating_add(1);
        progress.pending_episode_count = progress.pending_episode_count.saturating_add(1);
        self.added.push(episode.stamp(agent, progress.episode_counter, now));
    }

    /// Has the model rewrite the summary, if that is due. After a failure, nothing has changed.
    pub(crate) async fn consolidate(
        &mut self,
        config: &Config,
        now: Moment,
        model: &Model,
        ctx: Option<&Context>,
    ) -> Result<()> {
        let done = self.progress.last_consolidated_episode_id.as_deref();
        let pending = self.latest.iter().chain(&self.added).rev();
        let pending = pending.take_while(|episode| done.is_none() || episode.id() != done);
        let mut candidates: Vec<_> = pending.filter(|episode| episode.is_candidate()).collect();
        if candidates.is_empty() || !self.is_due(config, now) {
            return Ok(());
        }
        candidates.reverse();
        self.summary =
            summary::rewrite(&self.summary, &candidates, config.summary_chars(), model, ctx)
                .await?;
        self.is_rewritten = true;
        let progress = &mut *self.progress;
        progress.pending_episode_count = 0;
        progress.last_consolidated_step = now.step;
        progress.last_consolidated_tick = Some(now.tick);
        progress.last_consolidated_episode_id =
            self.added.last().or(self.latest.last()).and_then(Episode::id).map(str::to_owned);
        Ok(())
    }

    fn is_due(&self, config: &Config, now: Moment) -> bool {
        self.added.iter().any(|episode| episode.is_urgent(config.high_importance()))
            || self.progress.pending_episode_count >= config.pending_threshold() as u64
            || now.step.saturating_sub(self.progress.last_consolidated_step)
                >= config.interval_steps()
            || self.summary.chars().count() > config.summary_chars()
    }

    pub(crate) fn stage(&self, commit: &mut Commit) -> Result<()> {
        if self.added.is_empty() && !self.is_rewritten {
            return Ok(());
        }
        commit.append(
            ManagedFile::Episodes,
            self.added.iter().map(|episode| json!(episode)).collect(),
        );
        if self.found.as_ref() != Some(&self.summary) {
            commit.replace(ManagedFile::Summary, self.found.as_deref(), self.summary.clone())?;
        }
        self.progress.stage(commit)
    }
}
