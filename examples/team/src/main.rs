//! Three planners vote on a plan. Then a writer and an editor take turns on its announcement.

use std::process::ExitCode;
use std::time::Duration;

use agentbus::Event;
use agentbus::prelude::*;
use agentbus_llm::{
    AgentMessage, ChatEvent, Conversational, GroupChat, Human, Model, OpenAi, RetryPolicy,
    Scripted, Team, TokenBudget,
};
use clap::Parser;

/// Each agent's name and instruction, and what it says when there is no model.
const CAST: [(&str, &str, &[&str]); 5] = [
    (
        "thrifty",
        "Propose a cheap plan, in one sentence.",
        &["A picnic in the park.", r#"{"vote": 1}"#],
    ),
    ("sporty", "Propose an active plan, in one sentence.", &["A canoe trip.", r#"{"vote": 2}"#]),
    (
        "curious",
        "Propose an instructive plan, in one sentence.",
        &["A night at the observatory.", r#"{"vote": 2}"#],
    ),
    (
        "writer",
        "Write a short announcement, and revise it when asked.",
        &["We go canoeing.", "We go canoeing. Bring dry socks!"],
    ),
    (
        "editor",
        "Ask for one improvement. Once it is made, approve.",
        &[
            r#"{"remark": "Say what to bring.", "approved": false}"#,
            r#"{"remark": "Good.", "approved": true}"#,
        ],
    ),
];

/// What the editor answers with.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Verdict {
    remark: String,
    approved: bool,
}

/// Has a team plan something. It reads OPENAI_BASE_URL and OPENAI_API_KEY, and runs on scripted
/// models if no server is configured.
#[derive(Parser)]
struct Options {
    /// An OpenAI-compatible server, such as http://localhost:11434/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's name [default: OPENAI_MODEL, or else gpt-4o-mini]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// What to plan
    #[arg(default_value = "Plan a day out for the office.")]
    task: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = plan(Options::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn plan(options: Options) -> Result<()> {
    let client = OpenAi::if_configured(options.base_url.as_deref(), options.model.as_deref())?;
    if client.is_none() {
        eprintln!(
            "No model is configured, so scripted ones plan a day out, whatever the task. See --help."
        );
    }
    let runtime = Runtime::single_threaded();
    for (name, instruction, lines) in CAST {
        let model = match &client {
            Some(client) => Model::new(client.clone()).retry(RetryPolicy::default()),
            None => {
                Model::new(lines.iter().fold(Scripted::new(), |script, &line| script.say(line)))
            }
        };
        let agent = Conversational::new(name, instruction, model);
        if name == "editor" { agent.output::<Verdict>() } else { agent }.register(&runtime).await?;
    }
    Team::decentralized("planners", ["thrifty", "sporty", "curious"]).register(&runtime).await?;
    GroupChat::new("press", ["writer", "editor"])
        .until_field("approved", true)
        .max_turns(6)
        .register(&runtime)
        .await?;
    runtime.start().await?;

    let human = Human::join(&runtime, "outing").await?;
    let plan = human.send(options.task, "team:planners").await?.unwrap_or_else(|| "".into());
    let Some(votes) = plan.meta.get("votes") else {
        return Err(Error::other(plan.text().to_owned()));
    };
    println!("The planners chose, with {votes} votes of 3: {}", plan.text());

    // The scope's limits cover the chat and everyone in it.
    let scope =
        runtime.scope().timeout(Duration::from_secs(300)).value(TokenBudget::new(20_000)).open();
    let mut events = scope.events::<ChatEvent>()?;
    let task = AgentMessage::new(format!("Announce this plan: {}", plan.text()));
    let chat = async move {
        let answer = scope.send(task, "team.press/outing").await;
        scope.detach();
        answer
    };
    let print = async {
        while let Some(event) = events.next().await {
            if let Event::Item(ChatEvent::Spoke { agent, content, .. }) = event {
                let said = match serde_json::from_str(&content) {
                    Ok(Verdict { remark, approved: true }) => format!("{remark} Approved."),
                    Ok(Verdict { remark, .. }) => remark,
                    Err(_) => content,
                };
                println!("{}: {said}", agent.agent_type());
            }
        }
    };
    tokio::join!(chat, print).0?;
    runtime.close().await
}
