//! Runs the recorded AutoGen cases through the driver. README.md has the details.

#[path = "../cluster/nats_server.rs"]
mod nats_server;
#[path = "../cluster/postgres_server.rs"]
mod postgres_server;
#[path = "../cluster/server.rs"]
mod server;

use std::path::Path;
use std::process::{Command, Output};

const DRIVER: &str = env!("CARGO_BIN_EXE_conformance-driver");
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conformance");

fn check(driver_options: &str, arguments: &[&str]) {
    // check.py splits the driver's command line as a shell would.
    let driver = format!("'{}' {driver_options}", DRIVER.replace('\'', r"'\''"));
    let Output { status, stdout, stderr } = Command::new("python3")
        .current_dir(FOLDER)
        .args(["check.py", "--driver", &driver])
        .args(arguments)
        .output()
        .expect("the conformance tests need `python3` (3.10 or later) on the PATH");
    assert!(status.success(), "{}", String::from_utf8_lossy(&[stdout, stderr].concat()));
}

#[test]
fn single_threaded_runtime_matches_autogen() {
    check("", &["--runtime", "single", "--repeat", "3", "cases"]);
}

#[test]
fn multi_threaded_runtime_matches_autogen() {
    check("", &["--runtime", "multi", "--repeat", "3", "cases"]);
}

#[test]
fn driver_refuses_a_malformed_scenario_and_says_why() {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/malformed_scenario.json");
    for (scenario, reason) in [
        ("{", "EOF while parsing"),
        ("{}", "missing field `steps`"),
        (r#"{"steps": [{"op": "jump"}]}"#, "unknown variant `jump`"),
        (r#"{"steps": [{"op": "start", "now": true}]}"#, "unknown field `now`"),
        (
            r#"{"steps": [{"op": "publish", "message": {"type": "Pang"}}]}"#,
            "unknown variant `Pang`",
        ),
        (r#"{"steps": [{"op": "join", "name": "r"}]}"#, "no background send \"r\""),
        (r#"{"steps": [{"op": "register", "type": "a", "behaviour": "b"}]}"#, "no behaviour \"b\""),
        (
            r#"{"steps": [], "behaviours": {"b": {"handlers": [
                {"on": ["Ping"], "do": [{"op": "fail", "when": {}}]}]}}}"#,
            "unknown field `when`",
        ),
    ] {
        std::fs::write(path, scenario).unwrap();
        let output = Command::new(DRIVER).args(["--runtime", "single", path]).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{scenario}: {stderr}");
        assert!(output.stdout.is_empty() && stderr.contains(reason), "{scenario}: {stderr}");
    }
}

/// `docs/cluster.md` says why these cannot apply.
const NOT_IN_A_CLUSTER: [&str; 3] =
    ["intervention_unbuildable_recipient", "lifecycle_close", "send_unknown_type"];

#[test]
fn two_workers_match_autogen() {
    let cases = tempfile::tempdir().unwrap();
    for case in Path::new(FOLDER).join("cases").read_dir().unwrap().map(|it| it.unwrap().path()) {
        match NOT_IN_A_CLUSTER.iter().find(|name| case.file_stem().unwrap() == **name) {
            Some(name) => println!("skipped, as it cannot apply: {name}"),
            None => _ = std::fs::copy(&case, cases.path().join(case.file_name().unwrap())).unwrap(),
        }
    }
    for server in server::Engine::all().into_iter().map(server::Engine::start) {
        check(
            &format!("--cluster {}", server.url()),
            &["--runtime", "multi", "--jobs", "4", cases.path().to_str().unwrap()],
        );
    }
}
