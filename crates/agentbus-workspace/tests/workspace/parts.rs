//! An agent of one's own, made of the parts of a person.

use agentbus::Runtime;
use agentbus_llm::{ChatRequest, ChatResponse, Model, Tool, ToolContext};
use agentbus_sim::{Folders, Profile, Result, SimAgent, SimTime, Simulation, Turn, World};
use agentbus_workspace::{EpisodeKind, NewEpisode, Persons, Setup, Transaction, Workspace, tools};
use serde_json::json;

use crate::support::*;

/// Has its own prompt and tools, and notes each step without asking the model.
struct Clerk(Persons);

impl SimAgent for Clerk {
    type State = ();

    fn folders(&self) -> Option<Folders> {
        self.0.folders()
    }

    async fn forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        let mut work = self.0.open(turn).await?.begin_step(turn.tick(), turn.time()).await?;
        let id = work.add_todo(json!({"title": "Stamp the forms"}))?;
        let stamp = async move |work: &mut Transaction, (), _: ToolContext<'_>| {
            Ok(work.update_todo(&id, json!({"status": "done"}))?)
        };
        let tools = tools::files().with(Tool::with_state("stamp", "Stamps", stamp).ends_loop());
        let prompt =
            work.render("Clerk ${context.prompt.name}: ${context.prompt.episodes}").await?;
        work.react(&mut ChatRequest::from(&*prompt), &tools, turn.handler()).await?;
        let text = format!("I have stamped {} times.", work.todos().len());
        work.add_episode(NewEpisode::new(EpisodeKind::Routine, 0.1, &text));
        work.commit().await.map(drop)
    }

    async fn react_to_intervention(&self, (): &mut (), _: &str, _: &mut Turn<'_>) -> Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn an_agent_composes_its_own_step_and_prompt_and_can_be_forked() {
    let home = Home::new(json!({})).await;
    let office = || {
        Simulation::builder(
            Runtime::single_threaded(),
            World::new().model(Model::new(home.model.clone())),
        )
        .agents(
            "clerk",
            Clerk(Persons::new(home.run.path(), Setup::new())),
            [Profile::new(7)],
        )
    };
    home.say([(); 2].map(|()| call("stamp", json!({}))));
    let mut trunk = office().start().await.unwrap();
    assert_eq!(trunk.step().await.unwrap().failure_count, 0);
    let mut fork = office().resume(&trunk.checkpoint().await.unwrap()).await.unwrap();
    assert_eq!(fork.step().await.unwrap().failure_count, 0);

    let prompt = text_of(&home.request());
    assert!(prompt.starts_with("Clerk Sample: ") && prompt.contains("I have stamped 1 times."));
    assert_eq!(home.tools(), ["read", "list", "grep", "write", "append", "stamp"]);
    for (folder, done) in
        [(".", json!(["done"])), ("../../agents.fork1/agent_0007", json!(["done", "done"]))]
    {
        assert_eq!(each(&home.json(&format!("{folder}/TODO.json"))["todos"], "status"), done);
        assert_eq!(
            home.json(&format!("{folder}/AGENT.json"))["step_count"],
            done.as_array().unwrap().len()
        );
    }
}

#[tokio::test]
async fn a_transaction_that_is_dropped_or_readonly_changes_nothing_whatever_its_tools() {
    let home = Home::new(json!({})).await;
    let before = files_in(&home.root);
    let workspace = Workspace::open(&home.root, &home.setup, home.toolbox()).await.unwrap();
    let mut dropped = workspace.begin_step(60, SimTime::default()).await.unwrap();
    dropped.add_todo(json!({"title": "Sweep"})).unwrap();
    drop(dropped);

    let mut work = workspace.begin(None).await.unwrap().readonly();
    let tools = tools::files().into_iter().chain(tools::todos());
    let tools = tools.chain([tools::code(&home.setup), tools::finish_question()]).collect();
    home.say([
        ChatResponse::calling([
            ("write", json!({"path": "a", "content": "b"})),
            ("todo_add", json!({"title": "Sweep"})),
            ("run_code", json!({"language": "sh", "code": "touch a"})),
        ]),
        answer("Done"),
    ]);
    work.react(&mut "Go".into(), &tools, None).await.unwrap();
    work.add_episode(NewEpisode::new(EpisodeKind::Goal, 1.0, "Rest"));
    work.commit().await.unwrap();
    assert_eq!(home.observations().len(), 3);
    home.observations().iter().for_each(|it| assert_refused(it, "only look"));
    assert_eq!(files_in(&home.root), before);
}

#[tokio::test]
async fn persons_say_what_they_are_and_each_key_that_they_describe_is_known() {
    let persons = Persons::new("run", Setup::new());
    assert!(persons.description().starts_with("A person"));
    let guidance = persons.init_description();
    let key = |line: &str| {
        let (key, rest) = line.strip_prefix("- `")?.split_once("` (")?;
        Some((key.to_owned(), rest.split_once("): ")?.0.parse::<serde_json::Value>().unwrap()))
    };
    let config: serde_json::Map<_, _> = guidance.lines().filter_map(key).collect();
    assert_eq!(config.len(), 11, "{guidance}");
    assert_eq!(Home::new(config.into()).await.step([]).await.warnings, [""; 0]);
}

#[tokio::test]
async fn a_composed_agent_answers_from_its_workspace_by_default() {
    let home = Home::new(json!({})).await;
    let world = World::new().model(Model::new(home.model.clone()));
    let clerk = Clerk(Persons::new(home.run.path(), Setup::new()));
    let office = Simulation::builder(Runtime::single_threaded(), world);
    let mut office = office.agents("clerk", clerk, [Profile::new(7)]).start().await.unwrap();
    home.say([call("stamp", json!({})), "Well.".into(), r#"{"answer": "Yes"}"#.into()]);
    office.step().await.unwrap();
    home.write("MEMORY.md", "I owe the miller.");

    assert_eq!(office.interview([7], "How are you?").await.unwrap().answers[&7], "Well.");
    let survey = json!({"elements": [{"type": "boolean", "name": "votes"}]}).to_string();
    let answers = office.survey([7], &survey.parse().unwrap()).await.unwrap().answers;
    assert_eq!(answers[&7][0].answer, "Yes");
    for prompt in home.model.requests()[1..].iter().map(text_of) {
        assert!(prompt.contains("I owe the miller.") && prompt.contains("I have stamped 1 times."));
    }
}

/// Opens a workspace, but does not implement `folders`.
struct WithoutFolders(Persons);

impl SimAgent for WithoutFolders {
    type State = ();

    async fn forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        self.0.open(turn).await.map(drop)
    }

    async fn react_to_intervention(&self, (): &mut (), _: &str, _: &mut Turn<'_>) -> Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_workspace_that_checkpoints_would_lack_is_refused() {
    let run = fast_folder();
    let agent = WithoutFolders(Persons::new(run.path(), Setup::new()));
    let town = Simulation::builder(Runtime::single_threaded(), World::new());
    let mut town = town.agents("clerk", agent, [Profile::new(7)]).start().await.unwrap();
    let failures = town.step().await.unwrap().failures;
    assert!(failures[0].to_string().contains("implement `SimAgent::folders`"), "{failures:?}");
}

#[tokio::test]
async fn a_repeated_key_in_a_profile_is_refused() {
    let home = Home::new(json!({})).await;
    let twice = r#""profile": {"age": 30, "age": 41,"#;
    home.write("AGENT.json", home.read("AGENT.json").replace(r#""profile": {"#, twice));
    let error = home.try_open().await.unwrap_err().to_string();
    assert!(error.contains("AGENT.json: the key `age` is repeated at line"), "{error}");
}
