//! Blocks, and the dispatcher that chooses among them.

use std::sync::Arc;

use agentbus_llm::{ChatResponse, Scripted, ToolChoice};
use agentbus_sim::{Block, Blocks, Dispatcher, ErrorKind, Result, Turn, Values, World, json};

use crate::support::{alone, assert_fails, scripted, society, values};

/// Counts its calls, and notes the caller's `place` in the agent's memory.
struct Counter(&'static str);

impl Block for Counter {
    type Context = u32;
    type Output = u32;

    fn name(&self) -> &str {
        self.0
    }

    fn description(&self) -> &str {
        "Counts calls"
    }

    async fn forward(&self, calls: &mut u32, agent: &Values, turn: &mut Turn<'_>) -> Result<u32> {
        turn.remember(self.0, turn.memory().render("At ${context.place}", agent))?;
        *calls += 1;
        Ok(*calls)
    }
}

fn dispatcher() -> Dispatcher<f64> {
    let mut dispatcher = Dispatcher::new();
    dispatcher.add(Arc::new(Counter("shop"))).unwrap();
    dispatcher.add(Arc::new(Counter("sleep"))).unwrap();
    dispatcher
}

fn choice(name: &str) -> ChatResponse {
    ChatResponse::calling([("select_block", json!({"block_name": name, "reason": "It fits"}))])
}

#[tokio::test]
async fn a_block_runs_without_an_agent_and_keeps_a_context_apart_from_its_callers() {
    let (toolbox, mut memory) = alone(World::new());
    let (mut turn, context) = (Turn::new(&toolbox, &mut memory), values(json!({"place": "home"})));
    for (name, calls) in [("shop", 1), ("shop", 2), ("sleep", 1)] {
        assert_eq!(Counter(name).call(&context, &mut turn).await.unwrap(), calls);
    }
    assert_eq!(memory.stream().get(2).unwrap().description(), "At home");
}

#[tokio::test]
async fn the_dispatcher_forces_one_tool_call_and_gives_the_block_without_running_it() {
    let script = Scripted::new().say(choice("sleep"));
    let ((toolbox, mut memory), dispatcher) = (alone(scripted(&script)), dispatcher());
    let mut turn = Turn::new(&toolbox, &mut memory);
    let context = values(json!({"current_intention": "Get some rest"}));
    let block = dispatcher.dispatch(&context, &turn).await.unwrap();
    assert_eq!((block.name(), turn.memory().stream().entries().len()), ("sleep", 0));
    assert_eq!(block.call(&context, &mut turn).await.unwrap(), 1.0);

    let [request] = &script.requests()[..] else { panic!("there must be one call") };
    assert!(request.messages[0].text().ends_with("Get some rest"));
    assert_eq!(request.tool_choice, ToolChoice::Named("select_block".into()));
    let names = &request.tools[0].parameters()["properties"]["block_name"];
    assert_eq!(names["enum"], json!(["shop", "sleep", "no_suitable_block"]));
    assert!(names["description"].as_str().unwrap().contains("sleep: Counts calls"));
}

#[tokio::test]
async fn the_dispatchers_template_can_be_replaced() {
    let script = Scripted::new().say(choice("shop"));
    let (toolbox, mut memory) = alone(scripted(&script));
    let dispatcher = dispatcher().template("I need ${context.need}");
    dispatcher.dispatch(&values(json!({"need": "milk"})), &Turn::new(&toolbox, &mut memory)).await;
    assert_eq!(script.requests()[0].messages[0].text(), "I need milk");
}

#[test]
fn two_blocks_cannot_share_a_name() {
    for name in ["shop", "no_suitable_block"] {
        assert_fails(dispatcher().add(Arc::new(Counter(name))), ErrorKind::Invalid, name);
    }
    let mut blocks = Blocks::new();
    blocks.add(Counter("shop")).unwrap();
    assert_fails(blocks.add(Counter("shop")).map(drop), ErrorKind::Invalid, "named `shop`");
}

#[tokio::test]
async fn no_suitable_block_a_bad_answer_or_a_failure_gives_no_block_and_a_logged_reason() {
    let script = Scripted::new()
        .say(choice("no_suitable_block"))
        .say(choice("fly"))
        .say("Shop, I think")
        .fail(agentbus_llm::Error::provider(500, "overloaded"));
    // With only one subscriber about, `tracing` would let other tests' threads turn these logs off.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _logging = tracing::subscriber::set_default(subscriber);

    let ((toolbox, mut memory), dispatcher) = (alone(scripted(&script)), dispatcher());
    let turn = Turn::new(&toolbox, &mut memory);
    for reason in ["no suitable block", "which is no block", "did not call", "overloaded"] {
        assert!(dispatcher.dispatch(&Values::new(), &turn).await.is_none());
        assert!(std::fs::read_to_string(&log).unwrap().contains(reason), "{reason}");
    }
}

struct Chooser(Dispatcher<f64>);

impl agentbus_sim::SimAgent for Chooser {
    type State = Values;

    async fn forward(&self, state: &mut Values, turn: &mut Turn<'_>) -> Result<()> {
        state.set("chosen", self.0.dispatch(&Values::new(), turn).await.is_some())
    }

    async fn react_to_intervention(
        &self,
        state: &mut Values,
        text: &str,
        _: &mut Turn<'_>,
    ) -> Result<()> {
        state.set("told", text)
    }
}

#[tokio::test]
async fn a_failure_of_the_dispatchers_model_fails_the_turn() {
    let script = Scripted::new().fail(agentbus_llm::Error::provider(400, "no such model"));
    let script = script.say(choice("no_suitable_block"));
    let mut simulation =
        society(scripted(&script), Chooser(dispatcher()), 1).start().await.unwrap();
    assert!(simulation.step().await.unwrap().failures[0].to_string().contains("no such model"));
    assert_eq!(simulation.step().await.unwrap().failure_count, 0);
}

/// Keeps the inverse of what it kept, which at first is 0.
struct Inverter;

impl Block for Inverter {
    type Context = f64;
    type Output = ();

    fn name(&self) -> &str {
        "inverter"
    }

    fn description(&self) -> &str {
        "Inverts"
    }

    async fn forward(&self, kept: &mut f64, _: &Values, _: &mut Turn<'_>) -> Result<()> {
        *kept = kept.recip();
        Ok(())
    }
}

#[tokio::test]
async fn a_context_that_could_not_be_read_back_is_not_stored() {
    let (toolbox, mut memory) = alone(World::new());
    for _ in 0..2 {
        let called = Inverter.call(&Values::new(), &mut Turn::new(&toolbox, &mut memory)).await;
        assert_fails(called, ErrorKind::Invalid, "`inverter`: its state could not be read back");
    }
}
