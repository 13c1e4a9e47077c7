//! Slow models and slow agents.

use std::time::Duration;

use agentbus::async_trait;
use agentbus_llm::{Call, ChatResponse, Limiter, Model, ModelClient, Scripted};
use agentbus_sim::{
    Chat, ErrorKind, OutputDir, Replay, Result, SimAgent, SimulationBuilder, Turn, World, json,
};
use tokio::time::Instant;

use crate::support::{rows, run, society};
use crate::town::files;

const SECOND: Duration = Duration::from_secs(1);

/// Changes all that it can, and then asks the model twice. It never answers chat.
struct Thinker;

impl SimAgent for Thinker {
    type State = Vec<String>;

    fn stream_capacity(&self) -> usize {
        1
    }

    async fn forward(&self, said: &mut Vec<String>, turn: &mut Turn<'_>) -> Result<()> {
        let step = turn.toolbox().environment().step();
        turn.status_mut().merge("steps", [step])?;
        turn.remember("step", step.to_string())?;
        turn.toolbox().record("began", json!({}))?;
        for _ in 0..2 {
            said.push(turn.complete(&turn.name().as_str().into()).await?.text().into());
        }
        Ok(())
    }

    async fn do_chat(&self, _: &mut Vec<String>, _: &Chat, _: &mut Turn<'_>) -> Result<String> {
        std::future::pending().await
    }

    async fn react_to_intervention(
        &self,
        said: &mut Vec<String>,
        text: &str,
        _: &mut Turn<'_>,
    ) -> Result<()> {
        said.push(text.into());
        Ok(())
    }
}

/// Tells the seconds since it was made after one more, but never answers agent 2 in second 3.
struct Moody(Instant);

#[async_trait]
impl ModelClient for Moody {
    fn name(&self) -> &str {
        "moody"
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse, agentbus_llm::Error> {
        let now = self.0.elapsed().as_secs();
        if now == 3 && call.request().messages[0].text() == "Agent_2" {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(SECOND).await;
        Ok(now.to_string().into())
    }
}

fn thinkers(model: Model, folder: &tempfile::TempDir) -> SimulationBuilder {
    let output = OutputDir::create(folder.path()).unwrap();
    society(World::new().model(model), Thinker, 2).turn_timeout(30 * SECOND).output(output)
}

#[tokio::test(start_paused = true)]
async fn model_calls_overlap_up_to_the_clients_limit_and_count_as_model_time() {
    let model = Model::new(Scripted::from_fn(|_| Ok("Yes".into())).latency(SECOND));
    let world = World::new().model(model.limit(Limiter::new().max_concurrent(20)));
    let outcome = run(&mut society(world, Thinker, 100).start().await.unwrap(), 1).await;
    assert_eq!((outcome.model_calls, outcome.model_time), (200, 10 * SECOND));
    assert_eq!(outcome.runtime_time(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_turn_past_its_deadline_is_recorded_and_taken_back_and_the_step_completes() {
    let folder = tempfile::tempdir().unwrap();
    let mut simulation =
        thinkers(Model::new(Moody(Instant::now())), &folder).start().await.unwrap();
    let outcome = simulation.run(2).await.unwrap();
    assert_eq!((outcome.timed_out, outcome.elapsed), (1, 32 * SECOND));
    assert_eq!(outcome.failures[0].error.kind(), ErrorKind::Timeout);

    assert_eq!(simulation.state::<Vec<String>>(1).await.unwrap(), ["0", "1", "2", "3"]);
    assert_eq!(simulation.state::<Vec<String>>(2).await.unwrap(), ["0", "1"]);
    let memory = simulation.memory(2).await.unwrap();
    assert_eq!(memory.status().get("steps"), Some(&json!([0])));
    assert_eq!(memory.stream().entries().map(|it| it.description()).collect::<Vec<_>>(), ["0"]);
    assert_eq!(
        rows(folder.path(), "began", &["step", "agent_id"]),
        json!([[0, 1], [0, 2], [1, 1]])
    );
    let failures = rows(folder.path(), "core_failure", &["step", "agent_id", "status"]);
    assert_eq!(failures, json!([[1, 2, "timed_out"]]));
    run(&mut simulation, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_timed_out_does_so_again_in_a_replay_without_the_wait() {
    let [live, replayed, tapes] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let recording = tapes.path().join("model.jsonl");
    let model = Model::new(Moody(Instant::now())).record(&recording).unwrap();
    let mut first = thinkers(model, &live).checkpoint_every(3).start().await.unwrap();
    first.run(3).await.unwrap();

    let second = thinkers(Model::replay(&recording).unwrap(), &replayed).checkpoint_every(3);
    let second = second.replay_timeouts(Replay::open(live.path()).unwrap());
    let outcome = second.start().await.unwrap().run(3).await.unwrap();
    assert_eq!((outcome.timed_out, outcome.elapsed), (1, Duration::ZERO));
    assert_eq!(files(replayed.path()), files(live.path()));
}

#[tokio::test(start_paused = true)]
async fn a_hung_agents_messages_cost_one_deadline_in_all() {
    let (folder, model) = (tempfile::tempdir().unwrap(), Scripted::from_fn(|_| Ok("Yes".into())));
    let mut simulation = thinkers(Model::new(model), &folder).start().await.unwrap();
    (0..5).for_each(|_| simulation.send_chat([1], "note", "Hello").unwrap());
    let outcome = simulation.step().await.unwrap();
    assert_eq!((outcome.timed_out, outcome.elapsed), (5, 30 * SECOND));
    assert_eq!(simulation.status::<Vec<u64>>(1, "steps").await.unwrap(), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_recording_that_was_stopped_and_resumed_replays_from_the_start_or_a_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    let (tape, began) = (folder.path().join("model.jsonl"), Instant::now());
    let town = |model| society(World::new().model(model), Thinker, 1);
    let recording = || town(Model::new(Moody(began)).record(&tape).unwrap());
    let mut first = recording().start().await.unwrap();
    run(&mut first, 1).await;
    let checkpoint = first.checkpoint().await.unwrap();
    run(&mut first, 1).await;
    run(&mut recording().resume(&checkpoint).await.unwrap(), 2).await;

    let replaying = || town(Model::replay(&tape).unwrap());
    let (whole, rest) = (replaying().start().await, replaying().resume(&checkpoint).await);
    for (mut replay, steps) in [(whole.unwrap(), 3), (rest.unwrap(), 2)] {
        run(&mut replay, steps).await;
        assert_eq!(replay.state::<Vec<String>>(1).await.unwrap(), ["0", "1", "4", "5", "6", "7"]);
    }
}
