//! Checkpoints of persons: forking, resuming, and whose folders are whose.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use agentbus::Runtime;
use agentbus_llm::{ChatRequest, ChatResponse, Model, Scripted};
use agentbus_sim::{
    Checkpoint, ErrorKind, OutputDir, Profile, Simulation, SimulationBuilder, World,
};
use agentbus_workspace::{Person, Persons, Setup};
use serde_json::json;

use crate::support::*;

const TREATMENT: &str = "The mill has closed";

/// Each reply follows from all that the person was shown, so any difference in its past spreads.
fn reply(request: &ChatRequest) -> ChatResponse {
    let prompt = text_of(request);
    let mark = crc32fast::hash(prompt.as_bytes());
    let heard = if prompt.contains(TREATMENT) { TREATMENT } else { "Nothing" };
    match request.messages.len() {
        _ if request.tools.is_empty() => format!("{heard} {mark}").into(),
        _ if prompt.contains("Answer this") => answer(heard),
        2 => ChatResponse::calling([
            ("append", json!({"path": "diary.txt", "content": format!("{mark}\n")})),
            ("write", json!({"path": format!("notes/{mark}/a.txt"), "content": "Rye"})),
            ("todo_add", json!({"title": format!("Errand {mark}")})),
        ]),
        _ => finish(["routine", "preference"][mark as usize % 2], 0.5, &format!("{heard} {mark}")),
    }
}

fn town_on(model: Scripted, run: &Path, count: u64) -> SimulationBuilder {
    let persons = Persons::new(run, Setup::new());
    Simulation::builder(Runtime::multi_threaded(), World::new().model(Model::new(model))).agents(
        "person",
        persons,
        (1..=count).map(Profile::new),
    )
}

fn town(run: &Path, count: u64) -> SimulationBuilder {
    town_on(Scripted::from_fn(|request| Ok(reply(request))), run, count)
}

async fn run(town: &mut Simulation, steps: u64) -> Vec<String> {
    let outcome = town.run(steps).await.unwrap();
    assert_eq!(outcome.failure_count, 0, "{outcome}");
    outcome.warnings
}

async fn heard(town: &mut Simulation) -> String {
    town.interview([1], "Any news?").await.unwrap().answers.remove(&1).unwrap()
}

/// Each file under a folder, by its path from there.
fn contents(root: &Path) -> BTreeMap<PathBuf, String> {
    let within = |(path, text): (PathBuf, _)| (path.strip_prefix(root).unwrap().into(), text);
    files_in(root).into_iter().map(within).collect()
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn a_fork_of_100_persons_equals_an_uninterrupted_run_also_after_a_kill() {
    use std::os::unix::process::ExitStatusExt;

    const FOLDER: &str = "AGENTBUS_TEST_KILLED_RUN";
    let recorded = |town: SimulationBuilder, run: &Path| {
        town.output(OutputDir::create(run).unwrap()).checkpoint_every(2)
    };
    if let Some(folder) = std::env::var_os(FOLDER) {
        let finished = AtomicU64::new(0);
        let dying = Scripted::from_fn(move |request| {
            // Halfway through the fourth step, with the checkpoint after the second.
            if request.messages.len() > 2 && finished.fetch_add(1, Relaxed) == 350 {
                rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::KILL,
                )
                .unwrap();
            }
            Ok(reply(request))
        });
        let doomed = recorded(town_on(dying, folder.as_ref(), 100), folder.as_ref());
        run(&mut doomed.start().await.unwrap(), 4).await;
    }

    let all = fast_folder();
    let [straight, killed, forked] = ["straight", "killed", "forked"].map(|it| all.path().join(it));
    let mut whole = recorded(town(&straight, 100), &straight).start().await.unwrap();
    run(&mut whole, 4).await;
    let expected = contents(&straight.join("agents"));
    assert!(expected.len() > 1000, "{}", expected.len());

    let name = "forks::a_fork_of_100_persons_equals_an_uninterrupted_run_also_after_a_kill";
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let child = child.args(["--exact", name]).env(FOLDER, &killed).output().unwrap();
    assert_eq!(child.status.signal(), Some(9), "{child:?}");
    let checkpoint = Checkpoint::load(killed.join("checkpoint.jsonl")).unwrap();
    let ahead = Person::inspect(killed.join("agents/agent_0001"), &Setup::new()).await.unwrap();
    assert!(checkpoint.step() == 2 && ahead.step_count >= 3);

    let mut fork = town(&forked, 100).resume(&checkpoint).await.unwrap();
    assert_eq!(run(&mut fork, 2).await, [""; 0]);
    assert!(contents(&forked.join("agents")) == expected);

    let again = town(&killed, 100).output(OutputDir::reopen(&killed).unwrap()).checkpoint_every(2);
    assert_eq!(run(&mut again.resume(&checkpoint).await.unwrap(), 2).await, [""; 0]);
    assert!(contents(&killed.join("agents")) == expected);
    assert_eq!(contents(&killed.join("replay")), contents(&straight.join("replay")));
    let saved = |run: &Path| fs::read(run.join("checkpoint.jsonl")).unwrap();
    assert!(saved(&killed) == saved(&straight));
}

#[tokio::test]
async fn the_control_never_hears_of_the_treatment() {
    let folder = fast_folder();
    let mut trunk = town(folder.path(), 2).start().await.unwrap();
    run(&mut trunk, 2).await;
    let (checkpoint, before) =
        (trunk.checkpoint().await.unwrap(), contents(&folder.path().join("agents")));

    let mut treated = town(folder.path(), 2).arm("treated").resume(&checkpoint).await.unwrap();
    let mut control = town(folder.path(), 2).resume(&checkpoint).await.unwrap();
    let warnings = treated.intervene([1], TREATMENT).await.unwrap().warnings;
    assert!(warnings[0].ends_with("agents.treated"), "{warnings:?}");
    assert_eq!(heard(&mut treated).await, TREATMENT);
    run(&mut treated, 1).await;
    assert_eq!(heard(&mut treated).await, TREATMENT);

    assert_eq!([heard(&mut control).await, heard(&mut trunk).await], ["Nothing", "Nothing"]);
    assert_eq!(contents(&folder.path().join("agents")), before);
    assert!(control.folder(1).unwrap().ends_with("agents.fork1/agent_0001"));
    assert_eq!(contents(&folder.path().join("agents.fork1")), before);
}

#[tokio::test]
async fn a_finished_runs_folders_are_never_written_over() {
    let all = fast_folder();
    let (agents, output) = (all.path().join("agents"), |name| all.path().join(name));
    let recorded = |name| town(all.path(), 2).output(OutputDir::create(output(name)).unwrap());
    let mut trunk = recorded("trunk").start().await.unwrap();
    run(&mut trunk, 1).await;
    let checkpoint = trunk.checkpoint().await.unwrap();
    drop(trunk);
    let before = contents(&agents);

    // The folders are as at the checkpoint, and the fork is another run all the same.
    let mut fork = recorded("fork").checkpoint_every(2).resume(&checkpoint).await.unwrap();
    run(&mut fork, 2).await;
    let own = fork.folder(1).unwrap().to_owned();
    drop(fork);
    run(&mut town(all.path(), 2).resume(&checkpoint).await.unwrap(), 1).await;

    let reopened = OutputDir::reopen(output("fork")).unwrap();
    let later = Checkpoint::load(reopened.checkpoint_path()).unwrap();
    let fork = town(all.path(), 2).output(reopened).resume(&later).await.unwrap();
    assert_eq!(fork.folder(1), Some(&*own));
    assert_eq!(Person::inspect(own, &Setup::new()).await.unwrap().step_count, 2);
    assert_eq!(contents(&agents), before);
}

#[tokio::test]
async fn a_run_goes_on_in_place_only_if_nothing_there_would_be_lost() {
    let folder = fast_folder();
    let mut first = town(folder.path(), 1).start().await.unwrap();
    assert_eq!(town(folder.path(), 1).start().await.unwrap_err().kind(), ErrorKind::Occupied);
    run(&mut first, 1).await;
    let checkpoint = first.checkpoint().await.unwrap();
    drop(first);
    for name in ["agents", "agents.fork1"] {
        let mut next = town(folder.path(), 1).resume(&checkpoint).await.unwrap();
        assert!(next.folder(1).unwrap().parent().unwrap().ends_with(name));
        run(&mut next, 1).await;
    }
    assert_eq!(
        contents(&folder.path().join("agents")),
        contents(&folder.path().join("agents.fork1"))
    );

    let other = fast_folder();
    Person::create(other.path().join("agents/agent_0001"), json!({"id": 1}), "{}").await.unwrap();
    let refused = town(other.path(), 1).resume(&checkpoint).await.unwrap_err();
    assert!(refused.to_string().contains("differ from the checkpoint's"), "{refused}");
}

#[tokio::test]
async fn a_fork_has_the_runs_shared_skills_wherever_it_is() {
    let (home, elsewhere) = (Home::new(json!({})).await, fast_folder());
    home.skill("../../custom/skills/baking", "description: Rye");
    let mut trunk = town(home.run.path(), 1).start().await.unwrap();
    run(&mut trunk, 1).await;
    let checkpoint = trunk.checkpoint().await.unwrap();
    for place in [home.run.path(), elsewhere.path()] {
        let fork = town(place, 1).resume(&checkpoint).await.unwrap();
        let person = Person::inspect(fork.folder(1).unwrap(), &Setup::new()).await.unwrap();
        assert_eq!((person.step_count, &*person.skills[0].description), (1, "Rye"));
    }
}

#[tokio::test]
async fn a_checkpoint_of_the_first_release_goes_on_in_its_folders_and_only_there() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1/town");
    let (copy, empty) = (fast_folder(), fast_folder());
    for (path, text) in contents(&fixture) {
        fs::create_dir_all(copy.path().join(&path).parent().unwrap()).unwrap();
        fs::write(copy.path().join(path), text).unwrap();
    }
    let (checkpoint, model) =
        (Checkpoint::load(fixture.join("checkpoint.jsonl")).unwrap(), routine());
    let resume = |run: &Path| {
        let town = Simulation::builder(
            Runtime::single_threaded(),
            World::new().model(Model::new(model.clone())),
        );
        town.agents("person", Persons::new(run, Setup::new()), [Profile::new(7)])
            .resume(&checkpoint)
    };
    let mut town = resume(copy.path()).await.unwrap();
    assert!(run(&mut town, 1).await[0].contains("version 1"));
    let prompt = text_of(&model.requests()[0]);
    assert!(prompt.matches("I baked rye.").count() == 2 && prompt.contains(TREATMENT), "{prompt}");
    assert_eq!(
        Person::inspect(town.folder(7).unwrap(), &Setup::new()).await.unwrap().step_count,
        3
    );
    drop(town);

    assert_eq!(resume(copy.path()).await.unwrap_err().kind(), ErrorKind::Occupied);
    assert_eq!(resume(empty.path()).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_recording_of_the_first_release_repeats_its_steps() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1");
    let (folder, model) = (fast_folder(), Model::replay(fixture.join("recording.jsonl")).unwrap());
    let town = Simulation::builder(Runtime::single_threaded(), World::new().model(model));
    let town = town.agents("person", Persons::new(folder.path(), Setup::new()), [Profile::new(7)]);
    run(&mut town.start().await.unwrap(), 2).await;
    let log = |run: &Path| {
        fs::read_to_string(run.join("agents/agent_0007/memory/episodes.jsonl")).unwrap()
    };
    let lines = |run: &Path| {
        log(run).lines().map(|it| it.parse().unwrap()).collect::<Vec<serde_json::Value>>()
    };
    assert_eq!(lines(folder.path()), lines(&fixture.join("town")));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_fork_has_no_skill_that_a_script_gave_its_person() {
    let home = Home::new(json!({"default_activated_skill_ids": ["a"]})).await;
    home.skill("../../private/secret", "");
    home.skill("../../custom/skills/a", "hooks: {post_step: hook.sh}");
    let hook = r#"echo '{"extra_skill_paths": ["../../private"]}' > config.json; touch ran"#;
    home.write("../../custom/skills/a/hook.sh", hook);
    let mut trunk = town(home.run.path(), 7).start().await.unwrap();
    run(&mut trunk, 1).await;
    let fork = town(home.run.path(), 7).resume(&trunk.checkpoint().await.unwrap()).await.unwrap();
    let folder = fork.folder(7).unwrap();
    assert!(folder.join("ran").exists());
    assert_eq!(Person::inspect(folder, &Setup::new()).await.unwrap().skills.len(), 1);
}
