//! Runs the program as a user would.

use std::process::Command;

use serde_json::Value;

#[test]
fn three_branches_share_their_past_and_then_part() {
    let folder = tempfile::tempdir().unwrap();
    let run = |more: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_polarization"));
        command.args(["--citizens", "30", "--warm-up", "3", "--steps", "10", "--out"]);
        command.arg(folder.path()).args(more).output().unwrap()
    };
    let read = |file: &str| std::fs::read_to_string(folder.path().join(file)).unwrap();
    assert!(String::from_utf8(run(&[]).stdout).unwrap().contains("scripted model"));

    let first = read("summary.json");
    let summary: Value = serde_json::from_str(&first).unwrap();
    let [control, echo, opposing] = [0, 1, 2].map(|at| {
        let branch = &summary["branches"][at];
        assert_eq!(branch["failed_turns"], 0);
        assert_eq!(branch["survey"].as_object().unwrap().len(), 30);
        assert!(branch["survey"]["0"][0]["answer"].is_u64());
        assert_eq!(branch["interviews"].as_object().unwrap().len(), 3);
        serde_json::from_value::<Vec<f64>>(branch["polarization"].clone()).unwrap()
    });
    assert!(control[..4] == echo[..4] && control[..4] == opposing[..4]);
    assert!(echo[13] > control[13] && control[13] > opposing[13]);
    assert_eq!(read("report.html").matches("<svg").count(), 3);
    assert!(read("control/core_survey.csv").lines().nth(1).unwrap().contains("\"control\""));
    assert!(read("echo-chamber/core_chat.csv").contains("(not shown)"));

    assert_eq!(run(&[]).status.code(), Some(1));
    assert!(run(&["--overwrite"]).status.success());
    assert_eq!(read("summary.json"), first);
}
