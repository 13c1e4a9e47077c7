//! Tools for the workspace's files.

use std::path::Path;
use std::sync::LazyLock;

use agentbus_files::truncate;
use agentbus_llm::{Tool, ToolContext, ToolError, Toolset};
use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Result, invalid};
use crate::folder::Confined;
use crate::guard::Guard;
use crate::transaction::Transaction;

const MAX_LISTED: usize = 1000;
const MAX_MATCHES: usize = 1000;
const MAX_MATCH_CHARS: usize = 500;
const MAX_SEARCHED: usize = 64 << 20;

#[derive(Deserialize, JsonSchema)]
struct Read {
    /// Relative to your workspace.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
struct Write {
    /// Relative to your workspace.
    path: String,
    content: String,
}

#[derive(Deserialize, JsonSchema)]
struct List {
    /// A folder. The default is your whole workspace.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Grep {
    /// A regular expression.
    #[schemars(length(max = 1000))]
    pattern: String,
    /// A file or a folder. The default is your whole workspace.
    path: Option<String>,
    /// The most lines to give. The default is 100.
    limit: Option<usize>,
}

// Made once, as that derives and compiles their schemas.
pub(super) static READING: LazyLock<Vec<Tool<Transaction>>> = LazyLock::new(reading);
pub(super) static WRITING: LazyLock<Vec<Tool<Transaction>>> = LazyLock::new(writing);

/// `read`, `list`, `grep`, `write` and `append`, which cannot leave the workspace.
///
/// A file may have 4 MiB, of which the model is shown 256 KiB. `list` and `grep` give 1,000 results
/// from 10,000 entries. `grep` reads 64 MiB, and shows 500 characters of a line.
pub fn files() -> Toolset<Transaction> {
    READING.iter().chain(WRITING.iter()).cloned().collect()
}

fn reading() -> Vec<Tool<Transaction>> {
    let read = async |work: &mut Transaction, Read { path }, _: ToolContext<'_>| {
        in_workspace(work, move |files| files.read(&path)).await
    };
    let list = async |work: &mut Transaction, List { path }, _: ToolContext<'_>| {
        let mut found = in_workspace(work, |files| files.list(&path.unwrap_or_default())).await?;
        let is_cut = found.is_cut || found.files.len() > MAX_LISTED;
        found.files.truncate(MAX_LISTED);
        Ok(json!({"files": found.files, "truncated": is_cut}))
    };
    let grep = async |work: &mut Transaction, Grep { pattern, path, limit }, _: ToolContext<'_>| {
        let limit = limit.unwrap_or(100).min(MAX_MATCHES);
        in_workspace(work, move |files| {
            let pattern = RegexBuilder::new(&pattern).size_limit(1 << 20).build();
            let pattern = pattern.map_err(|fault| invalid(fault.to_string()))?;
            search(files, &pattern, &path.unwrap_or_default(), limit)
        })
        .await
    };
    vec![
        Tool::with_state("read", "Reads a text file.", read),
        Tool::with_state("list", "Lists the files in a folder and below it.", list),
        Tool::with_state("grep", "Finds the lines of files that match a pattern.", grep),
    ]
}

fn writing() -> Vec<Tool<Transaction>> {
    let tool = |name, description, append| {
        let write =
            async move |work: &mut Transaction, Write { path, content }, _: ToolContext<'_>| {
                work.check_writable()?;
                // A script may have more rights than the model, so the model must not be able to write one.
                let Guard { folder, skills } = work.guard();
                in_workspace(work, move |files| {
                    let is_reserved = |path: &Path| Guard::covers(folder.root(), &skills, path);
                    files.write(&path, &content, append, is_reserved)?;
                    Ok(format!("wrote {} bytes to {path}", content.len()))
                })
                .await
            };
        Tool::with_state(name, description, write)
    };
    vec![
        tool("write", "Writes a text file, in place of any with its name.", false),
        tool("append", "Adds text to the end of a file.", true),
    ]
}

async fn in_workspace<T: Send + 'static>(
    work: &Transaction,
    job: impl FnOnce(&Confined<'_>) -> Result<T> + Send + 'static,
) -> Result<T, ToolError> {
    Ok(work.home.folder.run(|root| job(&Confined::open(root)?)).await?)
}

fn search(files: &Confined<'_>, pattern: &Regex, path: &str, limit: usize) -> Result<Value> {
    let listing = files.list(path)?;
    let (mut matches, mut skipped, mut searched) = (Vec::new(), Vec::new(), 0);
    let mut is_cut = listing.is_cut;
    for file in &listing.files {
        if matches.len() > limit || searched > MAX_SEARCHED {
            is_cut = true;
            break;
        }
        searched += files.cost(file);
        match files.read(file) {
            Ok(text) => {
                let lines = (1_u64..).zip(text.lines()).filter(|(_, line)| pattern.is_match(line));
                matches.extend(lines.take(limit + 1 - matches.len()).map(|(number, line)| {
                    json!({"path": file, "line": number, "text": truncate(line, MAX_MATCH_CHARS, " [cut]")})
                }));
            }
            Err(error) => skipped.extend((skipped.len() < 20).then(|| error.to_string())),
        }
    }
    is_cut |= matches.len() > limit;
    matches.truncate(limit);
    Ok(json!({"matches": matches, "truncated": is_cut, "skipped": skipped}))
}
