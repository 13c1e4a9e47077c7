//! A real MCP server as a tool set.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use agentbus_llm::*;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::mock::{Mock, Reply};
use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp_server.py");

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
    command.args([SCRIPT, found]);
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
    let script = Scripted::new().call("report", json!({})).say("Read.");
    ToolLoop::new().run(&model(&script), &tools, &mut "Go".into(), &mut (), None).await.unwrap();
    let result = &script.requests()[1].messages[2..];
    let (seen, attached) = (result[0].text(), attachments(result));
    assert!(
        ["provisional", "\"total\":7", "a.pdf", "is no PNG"].iter().all(|it| seen.contains(it))
            && !seen.contains("JVBER"),
        "{seen}"
    );
    assert_eq!(
        (attached[0].bytes(), attached[1].media_type()),
        (b"%PDF-1.4".to_vec(), "image/png")
    );
}

/// `mcp_server.py` over HTTP, with its port. Port 0 is any that is free.
async fn http_server(port: u16, revision: &str) -> Option<(tokio::process::Child, u16)> {
    let mut command = tokio::process::Command::new(installed()?.with_file_name("python"));
    command
        .args([SCRIPT, "docs", &port.to_string(), revision])
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    let (mut child, mut line) = (command.spawn().unwrap(), String::new());
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).await.unwrap();
    Some((child, line.trim().parse().unwrap()))
}

/// It calls the tool that it is asked for, and answers with the result and the tools on offer.
fn obedient() -> Scripted {
    Scripted::from_fn(|request| match request.messages.last().unwrap() {
        last if last.role() == Role::User => {
            Ok(ChatResponse::calling([(&*last.text(), json!({}))]))
        }
        last => {
            let names = Vec::from_iter(request.tools.iter().map(ToolSpec::name)).join(" ");
            Ok(format!("{} from {names}", last.text()).into())
        }
    })
}

async fn over_http(revision: &str, next_revision: &str) -> agentbus::Result<()> {
    let Some((mut process, port)) = http_server(0, revision).await else { return Ok(()) };
    let url = format!("http://127.0.0.1:{port}/mcp");
    let error = McpServer::connect(&url, Some("wrong-token")).await.unwrap_err().to_string();
    assert!(error.contains("401") && !error.contains("wrong-token"), "{error}");

    let server = McpServer::connect(&url, Some("sesame"))
        .await?
        .filter(|name| !["crash", "report"].contains(&name));
    let runtime = crate::store::Watched::default().runtime();
    Conversational::new("a", "", model(&obedient()))
        .mcp(server.prefixed("x_"))
        .register(&runtime)
        .durable()
        .await?;
    runtime.start().await?;
    let say = async |text: &str| ask(&runtime, "a/1", text).await.text().to_owned();
    assert_eq!(
        say("x_revision").await,
        format!(r#"{{"result":"{revision}"}} from x_search x_revision x_upgrade"#)
    );
    say("x_upgrade").await;
    assert_eq!(say("x_novelty").await, "new from x_search x_revision x_novelty");

    process.kill().await?;
    let failed = say("x_search").await;
    assert!(
        failed.contains("cannot connect to the MCP server") && failed.ends_with("x_novelty"),
        "{failed}"
    );
    assert_eq!(McpServer::connect(&url, None).await.unwrap_err().kind(), ErrorKind::Connection);
    let _process = http_server(port, next_revision).await;
    assert_eq!(
        say("x_revision").await,
        format!(r#"{{"result":"{next_revision}"}} from x_search x_revision x_upgrade"#)
    );
    Ok(())
}

#[tokio::test]
async fn over_http_an_agent_follows_the_list_of_tools_and_outlasts_its_server()
-> agentbus::Result<()> {
    tokio::try_join!(over_http("2026-07-28", "2025-11-25"), over_http("2025-11-25", "2025-11-25"))
        .map(drop)
}

#[tokio::test]
async fn a_turn_that_runs_again_finds_its_call_of_a_tool_that_has_gone() -> agentbus::Result<()> {
    let Some((_process, port)) = http_server(0, "2026-07-28").await else { return Ok(()) };
    let server =
        McpServer::connect(&format!("http://127.0.0.1:{port}/mcp"), Some("sesame")).await?;
    let launch = async |runtime: &agentbus::Runtime| {
        let script = Scripted::from_fn(|it| match it.messages.last().unwrap() {
            last if last.role() == Role::User => {
                Ok(ChatResponse::calling([("upgrade", json!({}))]))
            }
            last => Ok(last.text().as_ref().into()),
        });
        Conversational::new("a", "", model(&script))
            .mcp(server.clone())
            .register(runtime)
            .durable()
            .await
    };
    // The message, the list, the model's call and the tool's result.
    let answer = crate::store::killed_after(4, launch, "a/1").await?.unwrap();
    assert_eq!(answer.text(), r#"{"result":"upgraded"}"#);
    Ok(())
}

/// A server whose tool has this schema, and answers each call with this part of a reply.
async fn mock_server(schema: Value, outcome: Value) -> Mock {
    Mock::start(move |request| {
        let mut reply = match request.body["method"].as_str().unwrap() {
            "server/discover" => json!({ "result": {
                "resultType": "complete",
                "supportedVersions": ["2026-07-28"],
                "capabilities": { "tools": {} },
                "ttlMs": 0,
                "cacheScope": "private",
            }}),
            "tools/list" => {
                json!({ "result": { "tools": [{ "name": "t", "inputSchema": schema }] } })
            }
            _ => outcome.clone(),
        };
        (reply["jsonrpc"], reply["id"]) = ("2.0".into(), request.body["id"].clone());
        std::future::ready(Reply::json(reply))
    })
    .await
}

#[tokio::test]
async fn a_token_that_a_server_quotes_about_a_call_is_hidden() -> agentbus::Result<()> {
    let text = "the token sesame may not do that";
    for outcome in [
        json!({ "error": { "code": -32603, "message": text } }),
        json!({ "result": { "content": [{ "type": "text", "text": text }], "isError": true } }),
    ] {
        let server = mock_server(json!({ "type": "object" }), outcome).await;
        let tools = McpServer::connect(&server.url, Some("sesame")).await?.tools().await?;
        assert_eq!(
            call(&tools, "t").await.unwrap_err().to_string(),
            "the token [key] may not do that"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_failed_connection_says_what_the_server_has_done() {
    for (reply, words) in [
        (Reply::status(404, "no such page"), "404"),
        (Reply::status(500, ""), "`: HTTP 500"),
        (Reply::status(401, "").header("www-authenticate", "Bearer"), "401"),
        (Reply::status(200, "<p>").header("content-type", "text/html"), "text/html"),
    ] {
        let server = Mock::start(move |_| std::future::ready(reply.clone())).await;
        let error = McpServer::connect(&server.url, None).await.unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("rmcp::"), "{error}");
    }
    let server = Mock::replying([]).await;
    let url = server.url.clone();
    let error = McpServer::connect(&url, Some("two\nlines")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("token"), "{error}");
    drop(server);
    let error = McpServer::connect(&url, None).await.unwrap_err().to_string();
    assert!(error.contains("error sending request: ") && !error.contains("/v1"), "{error}");
}

#[tokio::test]
async fn a_tool_whose_schema_cannot_be_compiled_is_checked_by_its_server() -> agentbus::Result<()> {
    let schema =
        json!({ "type": "object", "properties": { "a": { "type": "string", "required": true } } });
    let server =
        mock_server(schema, json!({ "result": { "content": [{ "type": "text", "text": "ok" }] } }))
            .await;
    let tools = McpServer::connect(&server.url, None).await?.tools().await?;
    assert_eq!(call(&tools, "t").await.unwrap(), r#""ok""#);
    Ok(())
}
