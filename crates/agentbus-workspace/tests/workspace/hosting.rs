use agentbus::Runtime;
use agentbus_llm::Model;
use agentbus_sim::{Block, ErrorKind, Profile, Result, SimAgent, Simulation, Turn, Values, World};
use agentbus_workspace::{Ask, Person, Persons, Setup};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

#[tokio::test]
async fn a_person_is_released_to_its_folder_and_comes_back_on_the_next_message() {
    let (home, runtime) = (Home::new(json!({})).await, Runtime::multi_threaded());
    let persons = Persons::new(home.run.path(), Setup::new());
    persons.register(&runtime, "person", Model::new(home.model.clone())).await.unwrap();
    runtime.start().await.unwrap();

    home.say([finish("routine", 0.1, "I baked rye."), answer("Rye.")]);
    assert_eq!(runtime.send(hour(0), "person/7").await.unwrap().summary, "I baked rye.");
    assert_eq!(home.try_open().await.unwrap_err().kind(), ErrorKind::Occupied);
    runtime.release("person/7").await.unwrap();
    assert_eq!(home.open().await.overview().step_count, 1);

    assert_eq!(runtime.send(Ask::new("What did you bake?"), "person/7").await.unwrap(), "Rye.");
    assert!(home.prompt().contains("I baked rye."));
    for (address, cause) in [("person/8", "agent_0008"), ("person/ada", "not a person's id")] {
        let error = runtime.send(hour(0), address).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    runtime.close().await.unwrap();
}

struct Greet;

impl Block for Greet {
    type Context = ();
    type Output = ();

    fn name(&self) -> &str {
        "greet"
    }

    fn description(&self) -> &str {
        "Greets agent 7"
    }

    async fn forward(&self, (): &mut (), _: &Values, turn: &mut Turn<'_>) -> Result<()> {
        turn.toolbox().send_chat([7], "greeting", "Good morning")
    }
}

struct Neighbour;

impl SimAgent for Neighbour {
    type State = ();

    async fn forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        Greet.call(&Values::new(), turn).await
    }

    async fn react_to_intervention(&self, (): &mut (), _: &str, _: &mut Turn<'_>) -> Result<()> {
        Ok(())
    }
}

async fn town(home: &Home) -> Simulation {
    Simulation::builder(
        Runtime::multi_threaded(),
        World::new().model(Model::new(home.model.clone())),
    )
    .agents("person", Persons::new(home.run.path(), Setup::new()), [Profile::new(7)])
    .agents("neighbour", Neighbour, [Profile::new(1)])
    .start()
    .await
    .unwrap()
}

#[tokio::test]
async fn a_person_steps_beside_citizens_and_hears_chat_and_interventions() {
    let home = Home::new(json!({})).await;
    let mut town = town(&home).await;
    town.intervene([7], "The mill has closed").await.unwrap();
    assert!(town.step().await.unwrap().failures.is_empty());
    assert!(home.prompt().contains("The mill has closed"));
    assert!(town.step().await.unwrap().failures.is_empty());
    assert!(home.prompt().contains("Agent 1 (greeting): Good morning"));

    home.say([answer("Quiet.")]);
    let responses = town.interview([7], "How was it?").await.unwrap();
    assert!(format!("{responses:?}").contains("Quiet."), "{responses:?}");
    assert_eq!(home.json("AGENT.json")["current_time"], "2000-01-01T09:00:00");
    let summary = town.memory(7).await.unwrap().status().require::<String>("status_summary");
    assert_eq!(summary.unwrap(), "Nothing happened.");
}

#[tokio::test]
async fn a_survey_and_an_interview_see_the_profile_the_memory_and_unread_news() {
    let (run, model) = (fast_folder(), routine());
    let ada = Profile::with_fields(7, json!({"age": 36, "party": "Green"})).unwrap();
    let persons = Persons::new(run.path(), Setup::new()).config(json!({"enable_memroy": false}));
    let town = Simulation::builder(
        Runtime::single_threaded(),
        World::new().model(Model::new(model.clone())),
    );
    let mut town = town.agents("person", persons.clone(), [ada]).start().await.unwrap();
    let warning = "config.json: the key `enable_memroy` is unknown and has no effect; did you mean `enable_memory`?";
    assert_eq!(town.step().await.unwrap().warnings, [warning]);
    std::fs::write(persons.workspace(7).join("MEMORY.md"), "I owe the miller.").unwrap();
    town.intervene([7], "The mill has closed").await.unwrap();

    let survey = json!({"elements": [{"type": "boolean", "name": "votes"}]}).to_string();
    drop(model.clone().say(r#"{"answer": "Yes"}"#).say(answer("Well.")));
    let answers = town.survey([7], &survey.parse().unwrap()).await.unwrap().answers;
    assert_eq!(answers[&7][0].answer, "Yes");
    town.interview([7], "How are you?").await.unwrap();
    town.step().await.unwrap();
    let prompts: Vec<_> = model.requests()[1..].iter().map(text_of).collect();
    for words in
        [r#""age":36"#, "Green", "I owe the miller.", "Nothing happened.", "The mill has closed"]
    {
        assert!(
            prompts.len() == 3 && prompts.iter().all(|it| it.contains(words)),
            "{words}: {prompts:#?}"
        );
    }
}

#[tokio::test]
async fn a_simulation_that_is_behind_a_folder_repeats_no_step() {
    let home = Home::new(json!({})).await;
    home.step([]).await;
    let failures = town(&home).await.run(2).await.unwrap().failures;
    assert!(
        failures.len() == 1 && failures[0].to_string().contains("its last step"),
        "{failures:?}"
    );
    assert_eq!(each(&home.lines("memory/episodes.jsonl").into(), "step_count"), json!([1, 2]));
}

/// Runs the test of this name again in a process of its own, which may open only so many files.
#[cfg(unix)]
async fn step_within_the_file_limit(test: &str, count: u64, files: u64, run: TempDir) {
    use rustix::process::{Resource, getrlimit};

    if getrlimit(Resource::Nofile).maximum.is_none_or(|most| most > files) {
        let output = std::process::Command::new("sh")
            .args(["-c", &format!("ulimit -n {files} && exec \"$@\""), "sh"])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", "--include-ignored", &format!("hosting::{test}")])
            .output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        return assert!(printed.contains("ok. 1 passed"), "{printed}");
    }
    let persons = Persons::new(run.path(), Setup::new());
    let mut town =
        Simulation::builder(Runtime::multi_threaded(), World::new().model(Model::new(routine())))
            .agents("person", persons.clone(), (0..count).map(Profile::new))
            .max_resident("person", 500)
            .start()
            .await
            .unwrap();
    let outcome = town.step().await.unwrap();
    assert!(
        outcome.failures.is_empty() && outcome.turns == count,
        "{:?}",
        outcome.failures.first()
    );
    for id in 0..count {
        assert_eq!(
            Person::inspect(persons.workspace(id), &Setup::new()).await.unwrap().step_count,
            1
        );
    }
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn more_persons_than_open_files_take_a_step() {
    let run = fast_folder();
    step_within_the_file_limit("more_persons_than_open_files_take_a_step", 600, 512, run).await;
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: it writes 10,000 workspaces"]
async fn ten_thousand_persons_take_a_step() {
    let run = TempDir::new().unwrap();
    step_within_the_file_limit("ten_thousand_persons_take_a_step", 10_000, 1024, run).await;
}

#[tokio::test]
async fn steps_see_every_message_once_and_in_order_however_many_arrive() {
    let (run, model) = (fast_folder(), routine());
    let persons = Persons::new(run.path(), Setup::new().stream_capacity(120));
    let world = World::new().model(Model::new(model.clone()));
    let town = Simulation::builder(Runtime::single_threaded(), world);
    let mut town = town.agents("person", persons, [Profile::new(7)]).start().await.unwrap();
    (0..121).for_each(|n| town.send_chat([7], "note", &format!("<{n}>")).unwrap());

    let outcome = town.run(3).await.unwrap();
    assert!(outcome.warnings[0].contains("the rest wait"), "{outcome}");
    assert_eq!(outcome.failure_count, 1);
    assert!(outcome.failures[0].to_string().contains("full of 120 entries"), "{outcome}");
    let shown = |request| {
        let prompt = text_of(request);
        Vec::from_iter((0..121).filter(|n| prompt.contains(&format!("<{n}>"))))
    };
    let requests = model.requests();
    let expected = [0..100, 100..120, 0..0].map(Vec::from_iter);
    assert_eq!(Vec::from_iter(requests.iter().map(shown)), expected);
}

#[tokio::test]
async fn a_message_that_is_too_long_for_the_prompt_can_be_read_whole() {
    let home = Home::new(json!({})).await;
    let (mut town, letter) = (town(&home).await, "word ".repeat(1000) + "The end");
    town.intervene([7], &letter).await.unwrap();
    home.say([call("read", json!({"path": "inbox/message_0.txt"}))]);
    town.step().await.unwrap();
    assert!(home.prompt().contains("The whole text is in the file inbox/message_0.txt"));
    assert!(home.observations()[0].to_string().contains(&letter));
}
