//! Runs the commands of docs/operations.md, in one shell.

use std::net::TcpListener;
use std::path::Path;

use tempfile::tempdir;
use tokio::process::Command;
use tokio::time::timeout;

use crate::postgres_server::PostgresServer;
use crate::support::{PROGRAM, TIMEOUT, books};

const PAGE: &str = include_str!("../../../../docs/operations.md");

/// With free ports for those on the page. They are below those that the system gives out by itself.
fn script() -> String {
    let blocks = PAGE.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let script = format!(
        "set -e; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{}",
        String::from_iter(blocks)
    );
    let free = (fastrand::u16(4000..9000)..)
        .filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    (3000..=3003)
        .zip(free)
        .fold(script, |script, (own, free)| script.replace(&format!(":{own}"), &format!(":{free}")))
}

#[tokio::test]
async fn commands_do_what_the_page_says() {
    let programs = Path::new(PROGRAM).parent().unwrap();
    if !programs.join("agentbus").exists() {
        return eprintln!("skipped: `agentbus` has not been built; add `-p agentbus-admin`");
    }
    let (folder, server) = (tempdir().unwrap(), PostgresServer::start());
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("timeout");
    shell.args([&TIMEOUT.as_secs().to_string(), "bash", "-c", &script()]).current_dir(&folder);
    let run = shell.env_clear().env("PATH", path).env("DATABASE_URL", server.url()).output();
    let output = timeout(2 * TIMEOUT, run).await.unwrap().unwrap();
    let [said, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{said}\n{errors}");

    let expected = [
        "ann@example.com",
        "no answer",
        "the provider cannot charge",
        "cancelled",
        "requeued 1",
        "stock/lamp",
        "3 states",
        "order/2  stored",
        "bo@example.com",
        "erased 1 agents",
        "ann is gone",
    ];
    expected.iter().fold(said.as_str(), |rest, text| {
        rest.split_once(text).unwrap_or_else(|| panic!("no {text:?} in {said}")).1
    });
    assert_eq!(books(folder.path())[&2], ["charge", "ship"]);
}
