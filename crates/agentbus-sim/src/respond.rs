//! How a citizen answers chat, interviews and surveys, unless its agent says otherwise.

use agentbus_files::truncate;
use agentbus_llm::ChatRequest;
use serde_json::Value;

use crate::chat::Chat;
use crate::error::Result;
use crate::folders::Folders;
use crate::memory::Entry;
use crate::profile::LABEL;
use crate::survey::{Answer, Survey};
use crate::turn::Turn;
use crate::values::{Values, plain};

const STATUS_MATCHES: usize = 10;
const MAX_FACT: usize = 4000;

pub(crate) fn acknowledge(chat: &Chat, turn: &Turn<'_>) -> String {
    let text = format!("{} received: {}", turn.name(), chat.content());
    tracing::debug!(agent.id = turn.id(), text);
    text
}

pub(crate) async fn interview(
    folders: Option<Folders>,
    question: &str,
    turn: &mut Turn<'_>,
) -> Result<String> {
    let in_folder = recall(folders, turn).await?;
    let request = with_memories(question, &in_folder, turn).await?.user(question);
    Ok(turn.complete(&request).await?.text().trim().to_owned())
}

pub(crate) async fn survey(
    folders: Option<Folders>,
    survey: &Survey,
    turn: &mut Turn<'_>,
) -> Result<Vec<Answer>> {
    // With no model at all, one failure says more than one for each question.
    turn.toolbox().model()?;
    let in_folder = recall(folders, turn).await?;
    let mut answers = Vec::new();
    for question in survey.questions() {
        let opening = with_memories(&question.title, &in_folder, turn).await;
        answers.push(survey.ask(question, answers.last(), opening, turn).await);
    }
    Ok(answers)
}

/// What the agent remembers in its folder, on lines of its own.
async fn recall(folders: Option<Folders>, turn: &mut Turn<'_>) -> Result<String> {
    match folders.and_then(|folders| folders.recall) {
        Some(recall) => Ok(format!("\n{}", recall(turn).await?)),
        None => Ok(String::new()),
    }
}

/// A request that tells the model who it is, and what it knows that bears on `subject`.
pub(crate) async fn in_character(subject: &str, turn: &mut Turn<'_>) -> Result<ChatRequest> {
    with_memories(subject, "", turn).await
}

async fn with_memories(subject: &str, in_folder: &str, turn: &mut Turn<'_>) -> Result<ChatRequest> {
    let similarity = turn.toolbox().similarity();
    let matches = turn.status_mut().search(subject, STATUS_MATCHES, similarity).await?;
    let mut facts =
        profile_facts(turn, |key| matches.iter().any(|it| it.key.eq_ignore_ascii_case(key)));
    facts.extend(matches.iter().map(|fact| format!("- {}\n", fact.text)));
    let memories = Entry::format_all(&turn.recall(subject).await?);
    let story = turn.memory().render("${profile.background_story}", &Values::new());
    Ok(ChatRequest::new().system(format!(
        "You are {}. Answer in the first person, briefly, and from what you know.\n\
         Your background: {story}\nAbout you:\n{facts}What you remember:\n{memories}{in_folder}",
        turn.name(),
    )))
}

/// A line for each field of the profile, with the value that it has now, unless it `is_told` elsewhere.
pub(crate) fn profile_facts(turn: &Turn<'_>, is_told: impl Fn(&str) -> bool) -> String {
    let (status, toolbox) = (turn.status(), turn.toolbox());
    let household = toolbox.ledger().and_then(|ledger| ledger.household(turn.id())).ok();
    let fact = |key: &str| {
        let live = match key {
            "name" | "background_story" | "id" | LABEL => return None,
            "balance" => household.map(|it| it.balance.to_string().into()),
            "wage" => household.map(|it| it.wage.to_string().into()),
            "x" => toolbox.location().map(|it| it.x().round().to_string().into()),
            "y" => toolbox.location().map(|it| it.y().round().to_string().into()),
            _ => None,
        };
        let value: &Value = live.as_ref().or(status.get(key))?;
        let usual = || format!("My {key} is {}", plain(value));
        let text = status.wording(key, value).unwrap_or_else(usual);
        Some(format!("- {}\n", truncate(&text, MAX_FACT, "…")))
    };
    status
        .profile()
        .fields()
        .filter(|(key, _)| !is_told(key))
        .filter_map(|(key, _)| fact(key))
        .collect()
}
