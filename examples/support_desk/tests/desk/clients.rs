//! The protocols' own clients. The scripts in `tests/clients` assert what they get.

use std::path::Path;

use tokio::process::Command;

use crate::support::{Desk, TIMEOUT};

fn installed(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; use tests/run"))
}

async fn drive(program: &str, script: &str) {
    let folder = tempfile::tempdir().unwrap();
    let desk = Desk::start(["--db", folder.path().join("desk.db").to_str().unwrap()]).await;
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients").join(script);
    let mut command = Command::new(program);
    let output = command
        .arg(script)
        .args([&desk.url, env!("CARGO_BIN_EXE_support_desk")])
        .env("NO_PROXY", "127.0.0.1")
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(TIMEOUT, output).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn ag_ui_client_verifies_the_events() {
    drive("node", "ag_ui.js").await;
}

#[tokio::test]
async fn a2a_sdk_drives_tasks() {
    drive(&installed("AGENTBUS_TEST_A2A_PYTHON"), "a2a_client.py").await;
}

#[tokio::test]
async fn python_mcp_calls_the_clerk_and_a_tool() {
    drive(&installed("AGENTBUS_TEST_MCP_PYTHON"), "mcp_client.py").await;
}
