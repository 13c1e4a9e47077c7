//! Skills and code for agents that have no workspace.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentbus::AgentId;
use agentbus_llm::{Tool, ToolContext, Toolset};
use sha2::{Digest, Sha256};

use crate::arguments::{Code, Execute, Named, ReadFile, code_tool};
use crate::disk;
use crate::error::{InFile, Result, not_found};
use crate::setup::Setup;
use crate::skill::{Catalog, Source};

/// Makes tools that use skills and run code, for a [`Conversational`](agentbus_llm::Conversational)
/// agent or any other tool loop. Scripts run in the [`Sandbox`](crate::Sandbox) of the [`Setup`].
///
/// Each conversation has a [folder](Self::folder) of its own, which is all that its scripts can
/// write, and which no other's can read. The folders stay until you remove them.
#[derive(Clone, Debug)]
pub struct ScriptTools {
    folders: PathBuf,
    setup: Setup,
}

impl ScriptTools {
    /// The conversations' folders are made in `folders`.
    pub fn new(folders: impl Into<PathBuf>, setup: Setup) -> Self {
        Self { folders: folders.into(), setup }
    }

    /// The folder of an agent's conversation with one sender. Outside a handler there is neither.
    pub fn folder(&self, agent: Option<&AgentId>, sender: Option<&AgentId>) -> PathBuf {
        // Ids can be too long for a name, or differ only in letter case.
        let ids = serde_json::json!([agent.map(AgentId::as_str), sender.map(AgentId::as_str)]);
        self.folders.join(hex::encode(&Sha256::digest(ids.to_string())[..16]))
    }

    /// `run_code`, which runs a program in Python, JavaScript, the shell, or the language of another
    /// [interpreter](Setup::interpreter).
    pub fn code<S>(&self) -> Tool<S> {
        let this = Arc::new(self.clone());
        let run = async move |call: Code, tool: ToolContext<'_>| {
            Ok(call.run(&this.setup.0.runner, this.enter(tool).await?).await)
        };
        code_tool(&self.setup.0.runner, |name, about| Tool::with_context(name, about, run))
    }

    /// `activate_skill`, whose description lists the skills in `folder`, `read_skill_file` and
    /// `execute_skill_script`. Their ids are `custom@name`, and no hook runs.
    ///
    /// The folder is read once, now. It fails if there is no skill, and logs the other warnings.
    /// Dropping the future changes nothing.
    pub async fn skills<S>(&self, folder: impl AsRef<Path>) -> Result<Toolset<S>> {
        let (folder, setup) = (folder.as_ref(), self.setup.clone());
        let sources = vec![Source::named("custom", folder.to_owned())];
        let catalog = disk::run(move || Ok(Catalog::discover(sources, &setup.0.runner))).await?;
        if catalog.skills.is_empty() {
            let causes = catalog.warnings.iter().flat_map(|warning| ["; ", warning]);
            let text = format!("there is no skill in it{}", String::from_iter(causes));
            return Err(not_found(text)).in_file(folder);
        }
        catalog.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let list = catalog.iter().map(|skill| format!("\n- {}: {}", skill.name, skill.description));
        let about = format!(
            "Gives a skill's instructions. Call it first when a task matches one of these:{}",
            String::from_iter(list)
        );

        let (catalog, this) = (Arc::new(catalog), Arc::new(self.clone()));
        let skills = catalog.clone();
        let activate = async move |Named { skill_name }| {
            Ok(skills.find(&skill_name, |_| true)?.in_full().await)
        };
        let skills = catalog.clone();
        let read = async move |ReadFile { skill_name, path }| {
            Ok(skills.find(&skill_name, |_| true)?.read_file(path).await?)
        };
        let run = async move |call: Execute, tool: ToolContext<'_>| {
            let (skill, folder) =
                (catalog.find(&call.skill_name, |_| true)?, this.enter(tool).await?);
            let (script, argv) = (call.script_path.as_deref(), call.argv.unwrap_or_default());
            Ok(skill.run(&this.setup.0.runner, script, argv, &folder, call.timeout_sec).await)
        };
        Ok(Toolset::new()
            .with(Tool::new("activate_skill", about, activate))
            .with(Tool::new("read_skill_file", "Reads one of a skill's files.", read))
            .with(Tool::with_context(
                "execute_skill_script",
                "Runs one of a skill's scripts.",
                run,
            )))
    }

    /// Makes the folder of the conversation that this call is part of.
    async fn enter(&self, tool: ToolContext<'_>) -> Result<PathBuf> {
        let folder = self.folder(tool.handler().ok().map(|ctx| ctx.id()), tool.sender());
        let make = move || {
            std::fs::create_dir_all(&folder).and_then(|()| folder.canonicalize()).in_file(folder)
        };
        disk::run(make).await
    }
}
