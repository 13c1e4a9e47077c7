//! The toolbox, the clock, facts, space and modules.

use std::path::PathBuf;

use agentbus_llm::{Model, Models, Scripted, Tool, ToolContext};
use agentbus_sim::{
    EnvRequest, ErrorKind, Module, ModuleTools, Position, Random, Reading, Result, SimAgent,
    SimTime, Toolbox, Turn, World, Writing, json,
};

use crate::support::{
    alone, assert_fails, builder, doing, idle, profile, run, scripted, society, state, values,
};

/// Holds buckets of water, and gains one in each step.
pub(crate) struct Well;

impl Module for Well {
    type State = u32;

    fn name(&self) -> &str {
        "Well"
    }

    fn description(&self) -> &str {
        "The village well."
    }

    fn tools(&self) -> ModuleTools<u32> {
        let level = async |well: &mut Reading<u32>, (), _: ToolContext<'_>| Ok(**well);
        let caller = async |well: &mut Reading<u32>, (), _: ToolContext<'_>| {
            Ok(json!([well.caller(), well.context().get("person_id")]))
        };
        let draw = async |well: &mut Writing<u32>, (), _: ToolContext<'_>| {
            **well = well.checked_sub(1).ok_or("the well is dry")?;
            Ok("a bucket")
        };
        ModuleTools::new()
            .observer(Tool::with_state("level", "The buckets left", level))
            .readonly(Tool::with_state("caller", "Who asks", caller))
            .mutating(Tool::with_state("draw", "Draws a bucket", draw))
    }

    fn skill_dirs(&self) -> Vec<PathBuf> {
        vec!["well-skills".into()]
    }

    async fn step(&self, buckets: &mut u32, _: u64, _: SimTime) -> Result<()> {
        *buckets += 1;
        Ok(())
    }
}

async fn ask(toolbox: &Toolbox, request: EnvRequest) -> String {
    toolbox.ask_env(request, None).await.unwrap().answer
}

#[tokio::test]
async fn a_clone_of_the_toolbox_reaches_the_same_models_and_sends_for_the_same_agent() {
    let model = |name| Model::new(Scripted::new().with_name(name));
    let (toolbox, _) =
        alone(World::new().model(Models::from(model("large")).tagged("quick", model("small"))));
    let clone = toolbox.clone();
    assert_eq!(clone.model().unwrap().name(), "large");
    assert_eq!(clone.model_named("quick").unwrap().name(), "small");
    clone.send_chat([2], "note", "Hello").unwrap();
    let chats = toolbox.finish_step().await.unwrap();
    assert_eq!((chats[0].sender(), chats[0].recipient()), (Some(7), 2));
    assert_fails(alone(World::new()).0.model(), ErrorKind::NotFound, "there is no model");
}

#[tokio::test]
async fn the_clock_starts_at_eight_on_day_zero_and_the_host_sets_facts() {
    let agent =
        doing(|state, turn| state.set("weather", turn.toolbox().environment().sense("weather")));
    let mut simulation = society(World::new(), agent, 1).start().await.unwrap();
    let time = simulation.environment().time();
    assert_eq!((time.day(), time.second_of_day(), &*time.clock()), (0, 28_800, "08:00:00"));
    run(&mut simulation, 1).await;
    assert_eq!(state(&simulation, 1).await["weather"], "Don't know");
    simulation.set_fact("weather", "rain").unwrap();
    run(&mut simulation, 1).await;
    assert_eq!(state(&simulation, 1).await["weather"], "rain");
}

#[tokio::test]
async fn nearby_agents_are_the_others_within_the_radius_by_id() {
    // On a small grid, many share a place and many are at exactly the radius.
    let mut random = Random::new(1);
    let places: Vec<_> = (0..300).map(|id| (id, random.below(12), random.below(12))).collect();
    let people = places.iter().map(|&(id, x, y)| profile(id, json!({"x": x, "y": y})));
    let simulation = builder(World::new()).agents("citizen", idle(), people).start().await.unwrap();
    for &(id, x, y) in &places {
        let near = places
            .iter()
            .filter(|it| it.0 != id && it.1.abs_diff(x).pow(2) + it.2.abs_diff(y).pow(2) <= 25);
        let near: Vec<_> = near.map(|it| it.0).collect();
        assert_eq!(simulation.environment().nearby_agents(id, 5.0), near);
    }
}

#[tokio::test]
async fn a_move_is_seen_from_the_next_step_on() {
    let agent = doing(|state, turn| {
        turn.toolbox().move_to(Position::new(0.0, 0.0)?)?;
        state.set("near", turn.toolbox().nearby_agents(1.0))
    });
    let people = [1, 2].map(|id| profile(id, json!({"x": id * 100, "y": 0})));
    let mut simulation =
        builder(World::new()).agents("walker", agent, people).start().await.unwrap();
    for near in [json!([]), json!([1])] {
        run(&mut simulation, 1).await;
        assert_eq!(state(&simulation, 2).await["near"], near);
    }
    assert_fails(Position::new(f64::NAN, 0.0), ErrorKind::Invalid, "NaN");
}

#[tokio::test]
async fn a_module_gives_a_description_skills_and_a_step_and_is_observed_with_no_model() {
    let (toolbox, _) = alone(World::new().module(Well, 3));
    assert_eq!(toolbox.environment().description(), "Well: The village well.");
    assert_eq!(toolbox.environment().skill_dirs(), [("Well", "well-skills".into())]);
    toolbox.finish_step().await.unwrap();
    assert_eq!(ask(&toolbox, EnvRequest::readonly("<observe>")).await, r#"{"level":4}"#);
    let twice = World::new().module(Well, 1).module(Well, 2);
    assert_fails(Toolbox::new(twice, 1), ErrorKind::Invalid, "two modules are named `Well`");
}

#[tokio::test]
async fn a_request_is_filled_in_carries_the_callers_id_and_is_resolved_by_tool_calls() {
    let script = Scripted::new().call("caller", json!({})).say("You are 7.");
    let (toolbox, mut memory) = alone(scripted(&script).module(Well, 3));
    let context = values(json!({"id": 1, "person_id": 1, "variables": {"place": "the {well}"}}));
    let request =
        EnvRequest::readonly("Who is at {place}? {}").context(context).template_mode(true);
    let agentbus_sim::EnvResponse { context, answer, .. } =
        Turn::new(&toolbox, &mut memory).ask_env(request).await.unwrap();
    assert_eq!(answer, "You are 7.");
    assert!(["id", "agent_id", "person_id"].iter().all(|key| context.get(key) == Some(&json!(7))));
    let messages = &script.requests()[1].messages;
    assert_eq!((&*messages[1].text(), &*messages[3].text()), ("Who is at the {well}? {}", "[7,7]"));
}

#[tokio::test]
async fn a_readonly_request_never_runs_a_mutating_tool() {
    let script = Scripted::new().call("draw", json!({})).say("Done");
    let (toolbox, _) = alone(scripted(&script).module(Well, 3));
    ask(&toolbox, EnvRequest::readonly("Draw water")).await;
    toolbox.finish_step().await.unwrap();
    assert!(script.requests()[0].tools.iter().all(|tool| tool.name() != "draw"));
    assert_eq!(toolbox.environment().module_state::<u32>("Well").await.unwrap(), 4);
}

#[tokio::test]
async fn a_mutating_tool_runs_when_the_step_ends_and_its_result_is_observed_in_the_next() {
    let script = Scripted::new().call("draw", json!({})).call("draw", json!({})).say("Asked");
    let (toolbox, _) = alone(scripted(&script).module(Well, 1));
    ask(&toolbox, EnvRequest::mutating("Draw twice")).await;
    assert_eq!(ask(&toolbox, EnvRequest::observe()).await, r#"{"level":1}"#);
    toolbox.finish_step().await.unwrap();
    let seen = ask(&toolbox, EnvRequest::observe()).await;
    assert!(seen.contains("a bucket") && seen.contains("the well is dry"), "{seen}");
    toolbox.finish_step().await.unwrap();
    assert_eq!(ask(&toolbox, EnvRequest::observe()).await, r#"{"level":2}"#);
}

/// Has a tool that panics, and one that never ends.
struct Faulty;

impl Module for Faulty {
    type State = f64;

    fn name(&self) -> &str {
        "Faulty"
    }

    fn description(&self) -> &str {
        "Does not work."
    }

    fn tools(&self) -> ModuleTools<f64> {
        let crash = async |_: &mut Writing<f64>, (), _: ToolContext<'_>| Ok("".as_bytes()[0]);
        let hang = async |_: &mut Writing<f64>, (), _: ToolContext<'_>| {
            Ok(std::future::pending::<u8>().await)
        };
        ModuleTools::new()
            .mutating(Tool::with_state("crash", "Panics", crash))
            .mutating(Tool::with_state("hang", "Waits", hang))
    }
}

struct Asker;

impl SimAgent for Asker {
    type State = ();

    async fn forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        turn.ask_env(EnvRequest::mutating("Try it")).await.map(drop)
    }

    async fn react_to_intervention(&self, (): &mut (), _: &str, _: &mut Turn<'_>) -> Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_mutating_tool_that_panics_or_hangs_ends_the_run_with_an_error() {
    for (tool, words) in [("crash", "panicked"), ("hang", "agent 1, ran past its deadline")] {
        let world =
            scripted(&Scripted::new().call(tool, json!({})).say("Asked")).module(Faulty, 0.0);
        let mut simulation = society(world, Asker, 1).start().await.unwrap();
        let error = simulation.step().await.unwrap_err().to_string();
        assert!(error.contains(tool) && error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_modules_state_that_could_not_be_resumed_is_not_saved() {
    let town = society(World::new().module(Faulty, f64::NAN), idle(), 1);
    let saved = town.start().await.unwrap().checkpoint().await;
    assert_fails(saved, ErrorKind::Invalid, "`Faulty`: its state could not be read back");
}

#[test]
fn times_are_equal_by_their_instant_whatever_their_day_0() {
    let parse = |text: &str| text.parse::<SimTime>().unwrap();
    let reached = parse("2030-05-01T23:30:00").after(3600).unwrap();
    let parsed = parse("2030-05-02T00:30:00");
    assert_eq!((reached.day(), parsed.day()), (1, 0));
    assert!(reached == parsed && reached.cmp(&parsed).is_eq());
    assert_eq!(std::collections::HashSet::from([reached, parsed]).len(), 1);
    assert!(parsed < reached.after(1).unwrap() && reached < parsed.after(1).unwrap());
}

/// Takes a second to count each step.
struct SlowCounter;

impl Module for SlowCounter {
    type State = u32;

    fn name(&self) -> &str {
        "Counter"
    }

    fn description(&self) -> &str {
        "Counts steps."
    }

    fn tools(&self) -> ModuleTools<u32> {
        ModuleTools::new()
    }

    async fn step(&self, steps: &mut u32, _: u64, _: SimTime) -> Result<()> {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        *steps += 1;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_finish_step_loses_nothing_and_repeats_nothing() {
    let (toolbox, _) = alone(World::new().module(Well, 3).module(SlowCounter, 0));
    toolbox.send_chat([8], "greeting", "Hello").unwrap();
    let soon = std::time::Duration::from_millis(10);
    tokio::time::timeout(soon, toolbox.finish_step()).await.unwrap_err();

    assert_eq!(toolbox.finish_step().await.unwrap()[0].content(), "Hello");
    let environment = toolbox.environment();
    assert_eq!(environment.module_state::<u32>("Well").await.unwrap(), 4);
    assert_eq!(environment.module_state::<u32>("Counter").await.unwrap(), 1);
    assert_eq!(environment.step(), 1);
}
