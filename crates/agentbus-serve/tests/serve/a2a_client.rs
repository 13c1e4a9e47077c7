//! A remote agent that is written with A2A's own SDK.

use std::process::Stdio;

use agentbus::MemoryStore;
use agentbus::prelude::*;
use agentbus_llm::{
    AgentMessage, Attachment, Conversational, GroupChat, Model, Persona, Scripted, Tool,
};
use agentbus_serve::A2aClient;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

struct Remote {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    url: String,
}

impl Remote {
    async fn start() -> Self {
        let python =
            std::env::var("AGENTBUS_TEST_A2A_PYTHON").expect("the SDK is missing; use tests/run");
        let mut command = Command::new(python);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/a2a_server.py"));
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let url = format!("http://127.0.0.1:{}", output.next_line().await.unwrap().unwrap());
        Self { process, output, url }
    }

    async fn prints(&mut self, line: &str) {
        assert_eq!(self.output.next_line().await.unwrap().unwrap(), line);
    }
}

async fn ask(runtime: &Runtime, message: impl Into<AgentMessage>, to: &str) -> Result<String> {
    Ok(runtime.send(message.into(), to).await?.unwrap().text().to_owned())
}

#[tokio::test]
async fn a_remote_agent_converses_and_is_a_tool_and_a_member() -> Result<()> {
    let remote = Remote::start().await;
    let runtime = Runtime::builder().store(MemoryStore::new()).single_threaded();
    Persona::new("weather").passive(&runtime, A2aClient::new(&remote.url)?).durable().await?;
    let script = Scripted::new().call("weather", json!({ "message": "Bergen" })).say("Take a coat");
    let guide = Conversational::new("guide", "", Model::new(script.clone()));
    guide
        .tool(Tool::agent("weather", "Knows the weather", "weather"))
        .register(&runtime)
        .durable()
        .await?;
    GroupChat::new("pair", ["weather"]).max_turns(1).register(&runtime).await?;
    runtime.start().await?;

    assert_eq!(ask(&runtime, "ping", "weather/a").await?, "pong");
    assert_eq!(ask(&runtime, "weather", "weather/a").await?, "Where?");
    assert_eq!(ask(&runtime, "Oslo", "weather/a").await?, "Rain in Oslo (2, 0)");
    let with_file =
        AgentMessage::new("this").with_attachment(Attachment::new("application/pdf", b"%PDF-1.4")?);
    assert_eq!(ask(&runtime, with_file, "weather/a").await?, "Rain in this (3, 1)");
    let failure = ask(&runtime, "fail", "weather/b").await.unwrap_err().to_string();
    assert!(failure.contains("FAILED: The barometer is broken"), "{failure}");

    assert_eq!(ask(&runtime, "What shall I wear?", "guide/c").await?, "Take a coat");
    assert!(script.requests()[1].messages.last().unwrap().text().contains("Rain in Bergen (1, 0)"));
    assert!(ask(&runtime, "Rome", "team.pair/d").await?.ends_with("Rome (1, 0)"));
    Ok(())
}

#[tokio::test]
async fn a_cancel_is_passed_on_and_a_server_that_is_down_is_named() -> Result<()> {
    let (mut remote, runtime) = (Remote::start().await, Runtime::single_threaded());
    Persona::new("weather").passive(&runtime, A2aClient::new(&remote.url)?).await?;
    let elsewhere =
        A2aClient::new(&remote.url.replace("127.0.0.1", "localhost"))?.bearer_token("sesame")?;
    Persona::new("elsewhere").passive(&runtime, elsewhere).await?;
    runtime.start().await?;
    let error = ask(&runtime, "Oslo", "elsewhere/a").await.unwrap_err().to_string();
    assert!(error.contains("the token is only for"), "{error}");

    let scope = runtime.scope().open();
    scope.tell(AgentMessage::new("wait"), "weather/a").await?;
    remote.prints("waiting").await;
    scope.cancel();
    remote.prints("cancelled").await;

    remote.process.kill().await?;
    let error = ask(&runtime, "Oslo", "weather/a").await.unwrap_err().to_string();
    assert!(error.contains(&format!("{} cannot be reached", remote.url)), "{error}");
    Ok(())
}
