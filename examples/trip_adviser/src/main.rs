//! A conversational agent that advises on weekend trips, with a weather tool.

mod script;
mod weather;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Event, Events};
use agentbus_llm::{
    AgentMessage, ChatEvent, Conversational, Delta, Model, OpenAi, RetryPolicy, ToolLoop,
};
use clap::Parser;

const INSTRUCTION: &str = "You advise on weekend trips. Look up the weather before you recommend a \
                           place, and say that it is sample data.";

/// Advises on a weekend trip. It reads OPENAI_BASE_URL and OPENAI_API_KEY, and runs on a scripted
/// model if no server is configured.
#[derive(Parser)]
struct Options {
    /// An OpenAI-compatible server, such as http://localhost:11434/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's name [default: OPENAI_MODEL, or else gpt-4o-mini]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Print the answer as it comes
    #[arg(long)]
    stream: bool,
    /// Such as "Is Lisbon worth a trip this weekend?"
    question: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = advise(Options::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn advise(options: Options) -> Result<()> {
    let model = match OpenAi::if_configured(options.base_url.as_deref(), options.model.as_deref())?
    {
        // Someone is waiting, so it does not retry for long.
        Some(client) => Model::new(client)
            .retry(RetryPolicy::new(3).total_wait(Duration::from_secs(10)))
            .timeout(Duration::from_secs(300)),
        None => {
            eprintln!("No model is configured, so a scripted one answers. See --help.");
            Model::new(script::model())
        }
    };
    let runtime = Runtime::single_threaded();
    Conversational::new("adviser", INSTRUCTION, model)
        .tool(weather::tool())
        .tool_loop(ToolLoop::new().stream(options.stream))
        .register(&runtime)
        .await?;
    runtime.start().await?;

    let scope = runtime.scope().open();
    let events = scope.events::<ChatEvent>()?;
    let ask = async move {
        let answer = scope.send(AgentMessage::new(options.question), "adviser/trip").await;
        scope.detach();
        Ok(answer)
    };
    let (answer, ()) = tokio::try_join!(ask, show(events))?;
    let answer = answer?.unwrap_or_else(|| AgentMessage::error("the adviser gave no answer"));
    if answer.is_error() {
        return Err(Error::other(answer.text().to_owned()));
    }
    if !options.stream {
        writeln!(std::io::stdout(), "{}", answer.text())?;
    }
    if answer.meta.contains_key("truncated") {
        eprintln!("The answer was cut off at the model's token limit.");
    }
    if answer.meta.contains_key("refused") {
        eprintln!("The model refused, or the provider's filter stopped it.");
    }
    runtime.close().await
}

/// Prints the model's text as it comes, and notes tool calls and warnings on standard error.
async fn show(mut events: Events<ChatEvent>) -> Result<()> {
    let (mut out, mut in_line) = (std::io::stdout(), false);
    while let Some(event) = events.next().await {
        match event {
            Event::Item(ChatEvent::Delta { delta: Delta::Text(text), .. }) => {
                write!(out, "{text}")?;
                out.flush()?;
                in_line = true;
            }
            Event::Item(ChatEvent::Delta { .. }) => {}
            event => {
                if std::mem::take(&mut in_line) {
                    writeln!(out)?;
                }
                match event {
                    Event::Item(ChatEvent::ToolCall { call, .. }) => {
                        eprintln!("[{} {}]", call.name(), call.arguments());
                    }
                    Event::Item(ChatEvent::Warning { text, .. }) => {
                        eprintln!("warning: part of the model's reply was not understood: {text}");
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(())
}
