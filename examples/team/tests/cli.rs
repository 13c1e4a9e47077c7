//! Runs the example as a user would.

use std::process::Command;

#[test]
fn with_no_model_scripted_agents_vote_and_then_chat() {
    let output = Command::new(env!("CARGO_BIN_EXE_team")).env_clear().output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("scripted"));
    let expected = [
        "The planners chose, with 2 votes of 3: A canoe trip.",
        "writer: We go canoeing.",
        "editor: Say what to bring.",
        "writer: We go canoeing. Bring dry socks!",
        "editor: Good. Approved.",
    ];
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().collect::<Vec<_>>(), expected);
}
