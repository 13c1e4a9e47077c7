//! What the first release stored, which every later one must read. Never rewrite a fixture: give a
//! new version a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};

use agentbus_llm::{Model, Scripted};
use agentbus_sim::economy::{Economy, Money};
use agentbus_sim::{
    Block, Checkpoint, Citizen, EnvRequest, ErrorKind, OutputDir, Position, Replay, Result,
    SavedMemory, SimAgent, SimulationBuilder, Turn, Values, World, json,
};

use crate::environment::Well;
use crate::support::{assert_fails, builder, profile, rows};

/// The folder of a run of three steps, with a checkpoint from after the second.
fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1")
}

fn copy_of_fixture() -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir(copy.path().join("replay")).unwrap();
    let tables = fs::read_dir(fixture().join("replay")).unwrap();
    let tables = tables.map(|entry| Path::new("replay").join(entry.unwrap().file_name()));
    for name in tables.chain(["checkpoint.jsonl".into()]) {
        fs::copy(fixture().join(&name), copy.path().join(name)).unwrap();
    }
    copy
}

struct Tally;

impl Block for Tally {
    type Context = u32;
    type Output = u32;

    fn name(&self) -> &str {
        "tally"
    }

    fn description(&self) -> &str {
        "Counts its calls"
    }

    async fn forward(&self, count: &mut u32, _: &Values, _: &mut Turn<'_>) -> Result<u32> {
        *count += 1;
        Ok(*count)
    }
}

/// Leaves something in each part of a checkpoint. Its state is all that the model has said.
struct Villager;

impl SimAgent for Villager {
    type State = Vec<String>;

    async fn forward(&self, heard: &mut Vec<String>, turn: &mut Turn<'_>) -> Result<()> {
        Citizen::fixed(0.5, 0.01).act(turn).await?;
        let count = Tally.call(&Values::new(), turn).await?;
        turn.status_mut().set("count", count)?;
        turn.remember_with("walk", "I went east.", Values::of(json!({"count": count}))?)?;
        let toolbox = turn.toolbox();
        toolbox.move_to(Position::new(count.into(), 0.5)?)?;
        toolbox.send_chat([3 - turn.id()], "greeting", &format!("Hello {count}"))?;
        toolbox.record("walks", json!({"count": count}))?;
        heard.push(turn.complete(&"Any news?".into()).await?.text().into_owned());
        Ok(())
    }

    async fn react_to_intervention(
        &self,
        _: &mut Vec<String>,
        text: &str,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        turn.ask_env(EnvRequest::mutating(text)).await.map(drop)
    }
}

fn village(model: Model) -> SimulationBuilder {
    let ada = json!({"name": "Ada", "x": 0, "y": 0, "home": {"street": "Mill", "floor": 2}});
    builder(World::new().tick(Economy::PERIOD).model(model).module(Well, 5))
        .agents("villager", Villager, [profile(1, ada), profile(2, json!({"wage": 12.5}))])
        .economy(Economy::new())
}

#[test]
fn every_row_of_the_replay_tables_is_read() {
    let replay = Replay::open(fixture()).unwrap();
    let count = |name| replay.table(name).unwrap().rows().map(Result::unwrap).count();
    let counts: Vec<_> = replay.tables().map(|name| (name, count(name))).collect();
    let expected = [
        ("core_agent_profile", 6),
        ("core_chat", 4),
        ("core_env_action", 1),
        ("core_fact", 1),
        ("core_failure", 1),
        ("core_intervention", 1),
        ("core_interview", 1),
        ("core_simulation_timeline", 3),
        ("core_survey", 1),
        ("economy_statistics", 3),
        ("walks", 5),
    ];
    assert_eq!(counts, expected);
}

#[tokio::test]
async fn a_checkpoint_holds_all_that_it_held() {
    let checkpoint = Checkpoint::load(fixture().join("checkpoint.jsonl")).unwrap();
    let village = village(Model::new(Scripted::new())).resume(&checkpoint).await.unwrap();
    let (environment, ledger) = (village.environment(), village.ledger().unwrap());
    assert_eq!((environment.step(), environment.time().day()), (2, 60));
    assert_eq!(environment.sense("weather"), "rain");
    assert_eq!(environment.location(2), Position::new(2.0, 0.5).ok());
    assert_eq!(environment.module_state::<u32>("Well").await.unwrap(), 6);
    assert_eq!(ledger.statistics().len(), 2);
    assert_eq!(ledger.household(1).unwrap().propensities.work, 0.5);
    assert!(ledger.household(1).unwrap().tax > Money::ZERO);

    assert_eq!(village.state::<Vec<String>>(1).await.unwrap(), ["None.", "None."]);
    let memory = village.memory(1).await.unwrap();
    assert_eq!(memory.status().get("count"), Some(&json!(2)));
    let entry = memory.stream().get(1).unwrap();
    assert_eq!(entry.to_string(), "[walk] I went east. (day 30, 08:00:00, at (1, 0))");
    assert_eq!(entry.metadata().get("count"), Some(&json!(2)));
}

#[tokio::test]
async fn a_run_goes_on_in_its_folder_with_its_recording_and_its_timeouts() {
    let copy = copy_of_fixture();
    let output = OutputDir::reopen(copy.path()).unwrap();
    let checkpoint = Checkpoint::load(output.checkpoint_path()).unwrap();
    let village = village(Model::replay(fixture().join("recording.jsonl")).unwrap())
        .replay_timeouts(Replay::open(fixture()).unwrap())
        .output(output);
    let mut village = village.resume(&checkpoint).await.unwrap();
    let outcome = village.step().await.unwrap();

    assert_eq!((outcome.failure_count, outcome.timed_out), (1, 1), "{outcome}");
    assert_eq!(village.state::<Vec<String>>(1).await.unwrap(), ["None.", "None.", "A fair."]);
    for (table, columns) in [
        ("walks", ["step", "agent_id", "count"]),
        ("core_chat", ["step", "from", "content"]),
        ("economy_statistics", ["period", "total_money", "mean_balance"]),
    ] {
        assert_eq!(rows(copy.path(), table, &columns), rows(&fixture(), table, &columns));
    }
}

#[tokio::test]
async fn a_checkpoint_takes_the_profiles_that_its_run_recorded() {
    let people =
        agentbus_sim::load_population(fixture().join("replay/core_agent_profile.00.jsonl"));
    let village =
        builder(World::new().module(Well, 5)).agents("villager", Villager, people.unwrap());
    let checkpoint = Checkpoint::load(fixture().join("checkpoint.jsonl")).unwrap();
    let village = village.economy(Economy::new()).resume(&checkpoint).await.unwrap();
    assert_eq!(village.status::<String>(1, "name").await.unwrap(), "Ada");
}

#[test]
fn newer_formats_are_refused_whatever_else_they_hold() {
    let (copy, words) = (copy_of_fixture(), "its version is 3, which needs a newer release");
    let newer = r#"{"version": 3, "tables": 0, "agents": [], "stream": 0}"#;
    let checkpoint = copy.path().join("checkpoint.jsonl");
    fs::write(&checkpoint, newer).unwrap();
    assert_fails(Checkpoint::load(checkpoint), ErrorKind::Invalid, words);
    fs::write(copy.path().join("replay/_schema.json"), newer).unwrap();
    assert_fails(Replay::open(copy.path()), ErrorKind::Invalid, words);
    assert!(serde_json::from_str::<SavedMemory>(newer).unwrap_err().to_string().contains(words));
}
