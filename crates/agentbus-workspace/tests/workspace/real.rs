//! A real model, which `tests/run --models` sets up. It is small, so it proves only the protocol.

use agentbus::{Runtime, async_trait};
use agentbus_llm::{Call, ChatResponse, Model, ModelClient, OpenAi};
use agentbus_sim::{Profile, Simulation, Survey, World};
use agentbus_workspace::{Person, Persons, Setup};
use serde_json::json;

/// Left to itself, so small a model may write until its context is full.
struct Brief(OpenAi);

#[async_trait]
impl ModelClient for Brief {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse, agentbus_llm::Error> {
        let request = call.request().clone().temperature(0.0).max_tokens(40);
        self.0.complete(call.with_request(&request)).await
    }
}

#[tokio::test]
#[ignore = "needs tests/run --models"]
async fn real_model_has_a_person_take_a_step_and_fill_in_a_survey() {
    let url =
        std::env::var("AGENTBUS_TEST_MODEL_URL").expect("`tests/run --models` starts the server");
    let (run, model) =
        (tempfile::tempdir().unwrap(), Model::new(Brief(OpenAi::new(&url, "smol").unwrap())));
    // With the TODO tools, the prompt would nearly fill the model's context.
    let config = json!({"max_react_turns": 1, "enable_todo_list": false});
    let persons = Persons::new(run.path(), Setup::new()).config(config);
    let ada = Profile::with_fields(7, json!({"name": "Ada", "occupation": "baker"})).unwrap();
    let town = Simulation::builder(Runtime::single_threaded(), World::new().model(model));
    let mut town = town.agents("person", persons.clone(), [ada]).start().await.unwrap();

    let outcome = town.step().await.unwrap();
    println!("{outcome}");
    assert!(outcome.failure_count == 0 && outcome.usage.output_tokens > 0, "{outcome}");
    assert_eq!(Person::inspect(persons.workspace(7), &Setup::new()).await.unwrap().step_count, 1);
    let episodes = std::fs::read_to_string(persons.workspace(7).join("memory/episodes.jsonl"));
    println!("{}", episodes.as_ref().unwrap());
    assert!(episodes.unwrap().contains("\"step_count\":1"));

    let survey =
        json!({"elements": [{"type": "rating", "name": "Do you like bread?", "rateCount": 7}]});
    let answers =
        town.survey([7], &survey.to_string().parse::<Survey>().unwrap()).await.unwrap().answers;
    assert!(answers[&7][0].answer.as_i64().is_some_and(|it| (1..=7).contains(&it)), "{answers:?}");
}
