//! Runs the recorded AutoGen cases through the driver. README.md has the details.

use std::process::{Command, Output};

const DRIVER: &str = env!("CARGO_BIN_EXE_conformance-driver");

fn check(runtime: &str) {
    // check.py splits the driver's command line as a shell would.
    let driver = format!("'{}'", DRIVER.replace('\'', r"'\''"));
    let Output { status, stdout, stderr } = Command::new("python3")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/conformance"))
        .args(["check.py", "--driver", &driver, "--runtime", runtime, "--repeat", "3", "cases"])
        .output()
        .expect("the conformance tests need `python3` (3.10 or later) on the PATH");
    assert!(status.success(), "{}", String::from_utf8_lossy(&[stdout, stderr].concat()));
}

#[test]
fn single_threaded_runtime_matches_autogen() {
    check("single");
}

#[test]
fn multi_threaded_runtime_matches_autogen() {
    check("multi");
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
