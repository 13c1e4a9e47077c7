//! The output folder, the replay tables and their CSV files.

use std::path::Path;

use agentbus_sim::{ErrorKind, OutputDir, Replay, World, json};
use serde_json::Value;

use crate::support::{assert_fails, doing, rows, run, society};
use crate::town::plain_town;

/// Two agents each add this row to the table `diary`, in three steps.
async fn record(output: OutputDir, row: Value) {
    let agent = doing(move |_, turn| turn.toolbox().record("diary", &row));
    run(&mut society(World::new(), agent, 2).output(output.clone()).start().await.unwrap(), 3)
        .await;
    output.export_csv().unwrap();
}

fn read(folder: &Path, file: &str) -> String {
    std::fs::read_to_string(folder.join(file)).unwrap()
}

#[tokio::test]
async fn rows_go_to_numbered_files_that_a_schema_describes() {
    let folder = tempfile::tempdir().unwrap();
    record(OutputDir::create(folder.path()).unwrap(), json!({"mood": 3})).await;
    let first = r#"{"step":0,"t":"2000-01-01T08:00:00","agent_id":1,"mood":3}"#;
    assert_eq!(read(folder.path(), "replay/diary.00.jsonl").lines().next(), Some(first));
    let schema: Value = serde_json::from_str(&read(folder.path(), "replay/_schema.json")).unwrap();
    assert_eq!(schema["tables"]["diary"][3], json!({"name": "mood", "type": "number"}));

    let profiles = rows(folder.path(), "core_agent_profile", &["agent_id", "name"]);
    assert_eq!(profiles, json!([[1, "Agent_1"], [2, "Agent_2"]]));
    let timeline = rows(folder.path(), "core_simulation_timeline", &["step", "t"]);
    assert_eq!(timeline[2], json!([2, "2000-01-01T10:00:00"]));
}

#[tokio::test]
async fn a_reader_filters_by_table_steps_and_agent() {
    let folder = tempfile::tempdir().unwrap();
    record(OutputDir::create(folder.path()).unwrap(), json!({})).await;
    let replay = Replay::open(folder.path()).unwrap();
    let found = replay.table("diary").unwrap().steps(1..).agent(2).rows();
    let found =
        found.map(|row| Value::from(row.unwrap())).map(|row| json!([row["step"], row["agent_id"]]));
    assert_eq!(found.collect::<Value>(), json!([[1, 2], [2, 2]]));
    assert_fails(replay.table("dairy"), ErrorKind::NotFound, "core_simulation_timeline, diary");
}

#[tokio::test]
async fn a_run_with_no_replay_behaves_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let mut ends = Vec::new();
    for town in [plain_town(), plain_town().output(OutputDir::create(folder.path()).unwrap())] {
        let mut simulation = town.start().await.unwrap();
        simulation.run(4).await.unwrap();
        let memory = simulation.memory(1).await.unwrap().save();
        ends.push((memory, simulation.ledger().unwrap().statistics()));
    }
    assert_eq!(ends[0], ends[1]);
}

#[tokio::test]
async fn a_row_cannot_take_a_path_a_built_in_table_or_the_stamps_columns() {
    let (toolbox, _) = crate::support::alone(World::new());
    assert_fails(toolbox.record("../diary", json!({})), ErrorKind::Invalid, "small letters");
    assert_fails(toolbox.record("core_chat", json!({})), ErrorKind::Invalid, "reserved");
    assert_fails(
        toolbox.record("diary", json!({"step": 1})),
        ErrorKind::Invalid,
        "`step` is reserved",
    );
}

#[tokio::test]
async fn text_never_becomes_a_formula_in_a_csv_file() {
    let folder = tempfile::tempdir().unwrap();
    let row = json!({"=a": "=1+1", "b": " @SUM(A1)", "c": "\t-2", "d": -2, "e": "x;=1\n\"y\"; \"+2\n@3 a-b", "f": [1]});
    record(OutputDir::create(folder.path()).unwrap(), row).await;
    let expected = "\u{feff}\"step\",\"t\",\"agent_id\",\"'=a\",\"b\",\"c\",\"d\",\"e\",\"f\"\n\
        0,\"2000-01-01T08:00:00\",1,\"'=1+1\",\"' @SUM(A1)\",\"'\t'-2\",-2,\"x;'=1\n\"\"y\"\"; \"\"'+2\n'@3 a-b\",\"[1]\"\n";
    assert_eq!(read(folder.path(), "diary.csv")[..expected.len()], *expected);
}

#[tokio::test]
async fn a_folder_with_files_is_overwritten_only_when_asked_and_keeps_what_is_not_ours() {
    let folder = tempfile::tempdir().unwrap();
    record(OutputDir::create(folder.path()).unwrap(), json!({"old": 1})).await;
    std::fs::write(folder.path().join("notes.txt"), "Mine").unwrap();
    assert_fails(OutputDir::create(folder.path()), ErrorKind::Occupied, "not empty");

    record(OutputDir::overwrite(folder.path()).unwrap(), json!({"new": 1})).await;
    assert!(!read(folder.path(), "replay/diary.00.jsonl").contains("old"));
    assert_eq!(read(folder.path(), "notes.txt"), "Mine");
}

#[test]
fn two_runs_cannot_hold_one_folder() {
    let folder = tempfile::tempdir().unwrap();
    let _first = OutputDir::create(folder.path()).unwrap();
    assert_fails(
        OutputDir::overwrite(folder.path()),
        ErrorKind::Occupied,
        "another run is using it",
    );
}

#[tokio::test]
async fn every_row_has_its_arm_and_a_resumed_run_keeps_it() {
    let folder = tempfile::tempdir().unwrap();
    let town = |output| {
        let agent = doing(|_, turn| turn.toolbox().record("diary", json!({"n": u64::MAX})));
        society(World::new(), agent, 1).output(output)
    };
    let mut first =
        town(OutputDir::create(folder.path()).unwrap()).arm("treated").start().await.unwrap();
    run(&mut first, 1).await;
    let (checkpoint, reopen) =
        (first.checkpoint().await.unwrap(), || OutputDir::reopen(folder.path()).unwrap());
    drop(first);
    assert_fails(
        town(reopen()).arm("control").resume(&checkpoint).await,
        ErrorKind::Invalid,
        "`control`",
    );
    run(&mut town(reopen()).resume(&checkpoint).await.unwrap(), 1).await;
    reopen().export_csv().unwrap();

    assert_eq!(
        rows(folder.path(), "core_simulation_timeline", &["arm"]),
        json!([["treated"], ["treated"]])
    );
    assert_eq!(
        read(folder.path(), "diary.csv").matches(",1,\"treated\",18446744073709551615\n").count(),
        2
    );
}
