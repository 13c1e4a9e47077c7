//! The order of a step, its stages, and what a failure does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use agentbus_llm::Scripted;
use agentbus_sim::{
    Activity, Block, Blocks, Chat, Error, ErrorKind, Profile, Result, SimAgent, Turn, Values,
    World, json,
};

use crate::support::{assert_fails, builder, doing, idle, run, scripted, society, state};

/// Notes a stage in the status `log`, and fails if the fact `fail` names it.
fn note(stage: &str, turn: &mut Turn<'_>) -> Result<()> {
    turn.status_mut().merge("log", [stage])?;
    let fails = turn.id() == 1 && turn.toolbox().environment().sense("fail") == stage;
    if fails { Err(Error::other("as planned")) } else { Ok(()) }
}

struct Noting(&'static str);

impl Block for Noting {
    type Context = ();
    type Output = ();

    fn name(&self) -> &str {
        self.0
    }

    fn description(&self) -> &str {
        "Notes its stages"
    }

    async fn before_forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        note(&format!("{}.before", self.0), turn)
    }

    async fn forward(&self, (): &mut (), _: &Values, turn: &mut Turn<'_>) -> Result<()> {
        note(&format!("{}.forward", self.0), turn)
    }

    async fn after_forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        note(&format!("{}.after", self.0), turn)
    }
}

struct Staged(Blocks, Arc<Noting>);

fn staged() -> Staged {
    let mut blocks = Blocks::new();
    let first = blocks.add(Noting("z")).unwrap();
    blocks.add(Noting("a")).unwrap();
    Staged(blocks, first)
}

impl SimAgent for Staged {
    type State = ();

    fn blocks(&self) -> Option<&Blocks> {
        Some(&self.0)
    }

    async fn before_forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        note("before", turn)
    }

    async fn forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        note("forward", turn)?;
        self.1.call(&Values::new(), turn).await
    }

    async fn after_forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        note("after", turn)
    }

    async fn status_summary(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<Option<String>> {
        note("summary", turn).map(|()| Some("All done".to_owned()))
    }

    async fn react_to_intervention(
        &self,
        (): &mut (),
        text: &str,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        note(text, turn)
    }
}

const STAGES: [&str; 9] = [
    "before",
    "z.before",
    "a.before",
    "forward",
    "z.forward",
    "z.after",
    "a.after",
    "after",
    "summary",
];

#[tokio::test]
async fn stages_run_in_a_fixed_order_and_calling_a_block_runs_no_hooks() {
    let mut simulation = society(World::new(), staged(), 1).start().await.unwrap();
    let before = simulation.memory(1).await.unwrap();
    assert_eq!(before.status().require::<String>("status_summary").unwrap(), "Nothing");
    run(&mut simulation, 1).await;
    let after = simulation.memory(1).await.unwrap();
    assert_eq!(after.status().require::<Vec<String>>("log").unwrap(), STAGES);
    assert_eq!(after.status().require::<String>("status_summary").unwrap(), "All done");
}

#[tokio::test]
async fn an_error_skips_the_remaining_stages_of_that_agent_alone() {
    let world = World::new().fact("fail", "a.before");
    let mut simulation = society(world, staged(), 2).start().await.unwrap();
    let outcome = simulation.step().await.unwrap();
    let [failure] = &outcome.failures[..] else { panic!("{outcome}") };
    assert_eq!(failure.activity, Activity::Step);
    assert_eq!(failure.to_string(), "agent 1 in step 0: the block `a`: as planned");
    for (agent, stages) in [(1, &STAGES[..3]), (2, &STAGES)] {
        let memory = simulation.memory(agent).await.unwrap();
        assert_eq!(memory.status().require::<Vec<String>>("log").unwrap(), stages);
    }
}

#[tokio::test]
async fn a_turn_that_panics_is_taken_back() {
    let agent = doing(|state, turn| {
        state.set("ran", true)?;
        assert!(turn.id() != 1, "out of cheese");
        Ok(())
    });
    let mut simulation = society(World::new(), agent, 2).start().await.unwrap();
    let mut outcome = simulation.step().await.unwrap();
    assert_fails::<()>(Err(outcome.failures.remove(0).error), ErrorKind::Panicked, "out of cheese");
    assert_eq!(state(&simulation, 1).await, json!({}));
    assert_eq!(state(&simulation, 2).await, json!({"ran": true}));
}

#[tokio::test]
async fn a_step_knows_its_duration_and_its_time_and_the_clock_moves_afterwards() {
    let agent = doing(|state, turn| state.set(&turn.time().to_string(), turn.tick()));
    let mut simulation = society(World::new().tick(900), agent, 1).start().await.unwrap();
    run(&mut simulation, 2).await;
    let expected = json!({"2000-01-01T08:00:00": 900, "2000-01-01T08:15:00": 900});
    assert_eq!(state(&simulation, 1).await, expected);
    assert_eq!(simulation.environment().time().clock(), "08:30:00");
}

/// Writes to agent 1 in each step, the highest id first, and logs all that happens to it.
struct Writer(Arc<AtomicU64>);

impl SimAgent for Writer {
    type State = Vec<String>;

    async fn forward(&self, log: &mut Vec<String>, turn: &mut Turn<'_>) -> Result<()> {
        tokio::time::sleep(std::time::Duration::from_secs(10 - turn.id())).await;
        log.push("step".into());
        turn.toolbox().send_chat((turn.id() > 1).then_some(1), "note", &turn.name())
    }

    async fn do_chat(
        &self,
        log: &mut Vec<String>,
        chat: &Chat,
        _: &mut Turn<'_>,
    ) -> Result<String> {
        log.push(chat.content().into());
        Ok(String::new())
    }

    async fn react_to_intervention(
        &self,
        log: &mut Vec<String>,
        text: &str,
        _: &mut Turn<'_>,
    ) -> Result<()> {
        log.push(text.into());
        Ok(())
    }

    async fn close(&self, _: &mut Vec<String>, _: &mut Turn<'_>) -> Result<()> {
        self.0.fetch_add(1, Relaxed);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn chat_arrives_before_the_next_step_in_the_order_of_the_senders_ids() {
    let mut simulation = society(World::new(), Writer(Arc::default()), 3).start().await.unwrap();
    run(&mut simulation, 2).await;
    let log: Vec<String> = simulation.state(1).await.unwrap();
    assert_eq!(log, ["step", "Agent_2", "Agent_3", "step"]);
}

#[tokio::test(start_paused = true)]
async fn agents_step_at_once_and_the_elapsed_time_is_reported() {
    let mut simulation = society(World::new(), Writer(Arc::default()), 3).start().await.unwrap();
    let outcome = run(&mut simulation, 1).await;
    assert_eq!((outcome.turns, outcome.elapsed.as_secs()), (3, 9));
    assert_eq!(outcome.slowest_turn, Some((1, outcome.elapsed)));
}

#[tokio::test]
async fn closing_closes_each_agent_once() {
    let closed = Arc::new(AtomicU64::new(0));
    let simulation = society(World::new(), Writer(closed.clone()), 3).start().await.unwrap();
    simulation.close().await.unwrap();
    assert_eq!(closed.load(Relaxed), 3);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_step_leaves_a_simulation_that_refuses_to_go_on() {
    let mut simulation = society(World::new(), Writer(Arc::default()), 3).start().await.unwrap();
    tokio::time::timeout(std::time::Duration::from_secs(8), simulation.step()).await.unwrap_err();
    assert_fails(simulation.step().await, ErrorKind::Interrupted, "resume from a checkpoint");
    assert_fails(simulation.checkpoint().await, ErrorKind::Interrupted, "did not finish");
}

#[tokio::test]
async fn a_summarizer_asks_the_model_about_the_status_and_the_latest_memories() {
    let script = Scripted::new().say(" Tired. ");
    let (toolbox, mut memory) = crate::support::alone(scripted(&script));
    let mut turn = Turn::new(&toolbox, &mut memory);
    turn.status_mut().set("energy", "low").unwrap();
    turn.remember("work", "A double shift").unwrap();
    assert_eq!(turn.summarize_status().await.unwrap(), "Tired.");
    let prompt = script.requests()[0].messages[1].text().into_owned();
    assert!(prompt.contains(r#""energy":"low""#) && prompt.contains("A double shift"), "{prompt}");
}

#[tokio::test]
async fn a_repeated_or_unknown_id_is_refused() {
    let twins = builder(World::new()).agents("farmer", idle(), [Profile::new(4)]).agents(
        "miller",
        idle(),
        [Profile::new(4)],
    );
    assert_fails(twins.start().await, ErrorKind::Invalid, "the kind `farmer` has the id 4");

    let agent = doing(|_, turn| turn.toolbox().send_chat([1, 9], "note", "Hello"));
    let mut simulation = society(World::new(), agent, 1).start().await.unwrap();
    assert_fails(simulation.intervene([9], "Hello").await, ErrorKind::NotFound, "no agent 9");
    let outcome = simulation.run(2).await.unwrap();
    assert_eq!(outcome.turns, 2, "agent 1 must not get the message either");
    assert_eq!(outcome.failures[0].error.to_string(), "there is no agent 9");
}

#[tokio::test]
async fn a_turn_has_a_limit_on_what_it_sends() {
    let agent = doing(|_, turn| turn.toolbox().send_chat(std::iter::repeat(1), "note", "Again"));
    let mut simulation = society(World::new(), agent, 1).start().await.unwrap();
    let outcome = simulation.step().await.unwrap();
    assert_eq!(outcome.failures[0].error.kind(), ErrorKind::LimitExceeded);
    let long = "x".repeat(1 << 20);
    assert_fails(simulation.send_chat([1], "note", &long), ErrorKind::LimitExceeded, "1 MiB");
}

/// Agent 1 writes to agent 2 in its step, and agent 3 does so earlier, when it gets a message.
struct Correspondent;

impl SimAgent for Correspondent {
    type State = Vec<Option<u64>>;

    async fn forward(&self, _: &mut Self::State, turn: &mut Turn<'_>) -> Result<()> {
        turn.toolbox().send_chat((turn.id() == 1).then_some(2), "note", "Hello")
    }

    async fn do_chat(
        &self,
        senders: &mut Self::State,
        chat: &Chat,
        turn: &mut Turn<'_>,
    ) -> Result<String> {
        senders.push(chat.sender());
        turn.toolbox()
            .send_chat((turn.id() == 3).then_some(2), "note", "Hello")
            .map(|()| String::new())
    }

    async fn react_to_intervention(
        &self,
        _: &mut Self::State,
        _: &str,
        _: &mut Turn<'_>,
    ) -> Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn chat_arrives_in_the_order_of_senders_whichever_phase_it_was_sent_in() {
    let mut simulation = society(World::new(), Correspondent, 3).start().await.unwrap();
    for recipient in [3, 2] {
        simulation.send_chat([recipient], "note", "Hello").unwrap();
        run(&mut simulation, 1).await;
    }
    assert_eq!(simulation.state::<Vec<Option<u64>>>(2).await.unwrap(), [None, Some(1), Some(3)]);
}

#[tokio::test]
async fn long_and_short_messages_reach_each_recipient_whole() {
    let folder = tempfile::tempdir().unwrap();
    let output = agentbus_sim::OutputDir::create(folder.path()).unwrap();
    let mut simulation =
        society(World::new(), crate::support::idle(), 2).output(output).start().await.unwrap();
    let texts = ["é".repeat(40_000), String::new(), "Zoë".into(), "b".repeat(2000)];
    texts.iter().for_each(|text| simulation.send_chat([2, 1], "nöte", text).unwrap());
    run(&mut simulation, 1).await;
    let expected =
        [1, 2].into_iter().flat_map(|id| texts.iter().map(move |it| json!([id, "nöte", it])));
    let chats = crate::support::rows(folder.path(), "core_chat", &["agent_id", "type", "content"]);
    assert!(chats == expected.collect::<serde_json::Value>());
}
