//! Stopping, going on, and forking.

use agentbus::Runtime;
use agentbus_sim::{Checkpoint, ErrorKind, OutputDir, Profile, Simulation, World, json};

use crate::support::{assert_fails, builder, idle, profile, society};
use crate::town::{files, plain_town, results, steady_model, town};

#[tokio::test]
async fn a_run_that_stops_after_any_step_ends_as_an_uninterrupted_one() {
    let expected = results(plain_town()).await;
    for stop in 0..6 {
        let folder = tempfile::tempdir().unwrap();
        let output = OutputDir::create(folder.path()).unwrap();
        let mut first = plain_town().output(output).checkpoint_every(2).start().await.unwrap();
        first.run(stop).await.unwrap();
        drop(first);

        let output = OutputDir::reopen(folder.path()).unwrap();
        let checkpoint = Checkpoint::load(output.checkpoint_path()).unwrap();
        assert_eq!(checkpoint.step(), stop / 2 * 2);
        let town = town(Runtime::multi_threaded(), steady_model()).output(output);
        let mut second = town.resume(&checkpoint).await.unwrap();
        second.run(6 - checkpoint.step()).await.unwrap();
        second.save_checkpoint().await.unwrap();
        assert_eq!(files(folder.path()), expected, "stopped after {stop}");
    }
}

#[tokio::test]
async fn forks_differ_only_by_their_interventions() {
    async fn luck(mut simulation: Simulation) -> [f64; 2] {
        simulation.run(2).await.unwrap();
        assert_eq!(simulation.environment().sense("weather"), "rain");
        [simulation.state(2).await.unwrap(), simulation.state(3).await.unwrap()]
    }
    let mut trunk = plain_town().start().await.unwrap();
    trunk.set_fact("weather", "rain").unwrap();
    trunk.run(1).await.unwrap();
    let checkpoint = trunk.checkpoint().await.unwrap();
    let control = plain_town().resume(&checkpoint).await.unwrap();
    let mut treated = plain_town().resume(&checkpoint).await.unwrap();
    treated.intervene([2], "1e9").await.unwrap();

    let (trunk, control, treated) = (luck(trunk).await, luck(control).await, luck(treated).await);
    assert_eq!(control, trunk);
    assert!(treated[0] > control[0] && treated[1] == control[1]);
}

#[tokio::test]
async fn a_checkpoint_of_other_agents_is_refused() {
    let mut simulation = society(World::new(), idle(), 1).start().await.unwrap();
    let checkpoint = simulation.checkpoint().await.unwrap();
    let more = society(World::new(), idle(), 2).resume(&checkpoint).await;
    assert_fails(more, ErrorKind::Invalid, "has 1 agents, and not 2");
    for other in [Profile::new(2), profile(1, json!({"age": 3}))] {
        let resumed = builder(World::new()).agents("citizen", idle(), [other]).resume(&checkpoint);
        assert_fails(resumed.await, ErrorKind::Invalid, "other kinds, ids or profiles");
    }
}

#[tokio::test]
async fn a_damaged_checkpoint_is_refused() {
    let whole = results(plain_town()).await.remove("checkpoint.jsonl").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, words) in [
        (whole.trim_end().rsplit_once('\n').unwrap().0, "cut short"),
        (&whole[..200], "line 2"),
        (&whole.replacen("\"version\":2", "\"version\":9", 1), "its version is 9"),
        ("{}", "not a checkpoint"),
    ] {
        std::fs::write(&file, text).unwrap();
        assert_fails(Checkpoint::load(&file), ErrorKind::Invalid, words);
    }
}

#[tokio::test]
async fn resuming_in_another_runs_folder_leaves_it_as_it_was() {
    let (ours, theirs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for (folder, seed) in [(&ours, 1), (&theirs, 2)] {
        let town = plain_town().seed(seed).output(OutputDir::create(folder.path()).unwrap());
        town.checkpoint_every(2).start().await.unwrap().run(3).await.unwrap();
    }
    let before = files(theirs.path());
    let checkpoint = Checkpoint::load(ours.path().join("checkpoint.jsonl")).unwrap();
    let resumed =
        plain_town().output(OutputDir::reopen(theirs.path()).unwrap()).resume(&checkpoint);
    assert_fails(resumed.await, ErrorKind::Invalid, "does not hold the rows");
    assert_eq!(files(theirs.path()), before);
}
