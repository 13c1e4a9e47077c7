//! `MEMORY.md`: its form, and how a model rewrites it.

use agentbus::Context;
use agentbus_files::truncate;
use agentbus_llm::{ChatRequest, FinishReason, Model};

use super::episode::Episode;
use crate::error::{Result, invalid};

const TITLE: &str = "# Memory";
const SECTIONS: [&str; 6] = [
    "## Identity And Profile",
    "## Stable Preferences",
    "## Relationships",
    "## Durable Goals And Commitments",
    "## Important Past Events",
    "## Known Constraints",
];

pub(super) fn empty() -> String {
    with_every_section(TITLE)
}

pub(super) async fn rewrite(
    summary: &str,
    episodes: &[&Episode],
    max_chars: usize,
    model: &Model,
    ctx: Option<&Context>,
) -> Result<String> {
    let episodes: String = episodes.iter().map(|it| format!("{}\n", it.brief())).collect();
    let request = ChatRequest::new()
        .system(format!(
            "You keep a person's long-term memory. Rewrite the file so that it also holds what \
             will last from the new episodes. Merge what is said twice, drop what no longer \
             holds, and make up nothing. Answer with only the file, in at most {max_chars} \
             characters, under these headings:\n\n{}",
            empty()
        ))
        .user(format!("<file>\n{summary}\n</file>\n<new_episodes>\n{episodes}</new_episodes>"));
    let response = model.complete(&request, ctx).await?;
    let text = response.text().replace('\0', "");
    match unfenced(&text) {
        "" => Err(invalid("the model wrote nothing")),
        _ if matches!(response.finish, FinishReason::Length | FinishReason::Refused) => {
            Err(invalid("the model did not finish"))
        }
        text => Ok(fit(text, max_chars)),
    }
}

fn unfenced(text: &str) -> &str {
    let text = text.trim();
    let inside = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |it| it.split_once('\n').map_or(it, |(_language, rest)| rest).trim())
}

fn fit(text: &str, max_chars: usize) -> String {
    let text = match text.lines().next().map(str::trim_end) {
        Some(TITLE) => text.to_owned(),
        _ => format!("{TITLE}\n\n{text}"),
    };
    let whole = with_every_section(&text);
    if whole.chars().count() <= max_chars {
        return whole;
    }
    // With room for the headings that the cut may take away, and for none to be cut in half.
    let start = truncate(&text, max_chars.saturating_sub(empty().len()), "");
    let half_heading = start.rsplit_once('\n').filter(|(_, last)| last.starts_with('#'));
    with_every_section(half_heading.map_or(&*start, |(before, _)| before))
}

fn with_every_section(text: &str) -> String {
    let has = |heading: &str| text.lines().any(|line| line.trim().eq_ignore_ascii_case(heading));
    let missing = SECTIONS.into_iter().filter(|heading| !has(heading));
    [text.trim_end()].into_iter().chain(missing).collect::<Vec<_>>().join("\n\n") + "\n"
}
