//! A real MCP server as a tool set.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use agentbus_llm::*;
use serde_json::json;

use crate::support::*;

/// The path of a server, beside which is a Python that has the library.
fn installed() -> Option<PathBuf> {
    let program = std::env::var_os("AGENTBUS_TEST_MCP_SERVER");
    // Written directly, as the harness would hide `eprintln!`.
    let notice = b"SKIPPED: tests/run installs the MCP server for this\n";
    program.is_none().then(|| std::io::stderr().write_all(notice).unwrap());
    program.map(PathBuf::from)
}

#[tokio::test]
async fn an_agent_calls_a_real_mcp_server() {
    let Some(program) = installed() else { return };
    let tools = McpServer::spawn(Command::new(program)).await.unwrap().tools().await.unwrap();
    let script = Scripted::new().say(ChatResponse::calling([
        (
            "convert_time",
            json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}),
        ),
        ("get_current_time", json!({"timezone": "Middle/Earth"})),
        ("get_current_time", json!({})),
    ]));
    let runtime = started().await;
    Conversational::new("a", "", model(&script.clone().say("Nine.")))
        .tools(tools)
        .register(&runtime)
        .await
        .unwrap();
    assert_eq!(ask(&runtime, "a/1", "When?").await.text(), "Nine.");

    let results = texts(&script.requests()[1].messages[2..]);
    assert!(results[0].contains("T21:00:00+09:00"), "{results:?}");
    assert!(
        results[1].starts_with(r#"{"error""#) && results[1].contains("Middle/Earth"),
        "{results:?}"
    );
    assert!(results[2].contains("is a required property"), "{results:?}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_server_inherits_only_basic_variables_and_one_that_fails_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "env > variables"]).current_dir(&folder).env("GIVEN", "1");
    let error = McpServer::spawn(command).await.unwrap_err();
    assert!(error.to_string().starts_with("cannot start the MCP server `sh`"), "{error}");
    let variables = std::fs::read_to_string(folder.path().join("variables")).unwrap();
    assert!(
        variables.contains("GIVEN=1")
            && variables.contains("PATH=")
            && !variables.contains("CARGO_PKG_NAME")
    );
}

/// The tools of `mcp_server.py`, whose search finds this.
async fn own_server(found: &str) -> Option<Toolset> {
    let mut command = Command::new(installed()?.with_file_name("python"));
    command.args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp_server.py"), found]);
    Some(McpServer::spawn(command).await.unwrap().tools().await.unwrap())
}

async fn call(tools: &Toolset, name: &str) -> Result<String, ToolError> {
    tools.call(name, json!({}), &mut (), None).await.map(|value| value.to_string())
}

#[tokio::test]
async fn tools_of_one_name_from_two_servers_are_both_offered() {
    let (Some(mut tools), Some(web)) = tokio::join!(own_server("docs"), own_server("web")) else {
        return;
    };
    tools.extend(web.clone());
    tools.extend(web.prefixed("web_"));
    for (name, found) in [("search", "docs"), ("search_2", "web"), ("web_search", "web")] {
        assert_eq!(call(&tools, name).await.unwrap(), json!({ "result": found }).to_string());
    }
}

#[tokio::test]
async fn the_model_sees_all_that_is_said_and_a_server_that_exits_is_started_again() {
    let Some(tools) = own_server("docs").await else { return };
    for _ in 0..2 {
        let error = call(&tools, "crash").await.unwrap_err();
        assert!(!error.is_fatal() && error.to_string().contains("may or may not"), "{error}");
    }
    let seen = call(&tools, "report").await.unwrap();
    assert!(
        ["provisional", "\"total\":7", "a.pdf"].iter().all(|it| seen.contains(it))
            && !seen.contains("JVBER"),
        "{seen}"
    );
}
