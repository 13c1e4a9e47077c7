//! Interventions, chat, interviews and surveys.

use agentbus_llm::{ChatResponse, Scripted, Usage};
use agentbus_sim::economy::{BANK, Economy};
use agentbus_sim::{
    Answer, Attribute, Chat, Citizen, ErrorKind, OutputDir, QuestionKind, Result, SimAgent, Survey,
    Turn, ValueType, World, json,
};
use serde_json::Value;

use crate::support::{assert_fails, builder, idle, profile, rows, run, scripted, society};

const ID: &str = "3f2c1a9e-5b7d-4c6a-9e21-0d8f4b7a6c55";

fn survey(elements: Value) -> Result<Survey> {
    json!({"id": ID, "title": "Life", "pages": [{"name": "only", "elements": elements}]})
        .to_string()
        .parse()
}

fn answering(answers: impl IntoIterator<Item = Value>) -> Scripted {
    answers
        .into_iter()
        .fold(Scripted::new(), |script, it| script.say(json!({"answer": it}).to_string()))
}

#[tokio::test]
async fn a_policy_change_reaches_a_citizens_status_and_stream_and_an_institution_ignores_it() {
    let town = society(World::new(), Citizen::fixed(1.0, 0.1), 2).economy(Economy::new());
    let mut simulation = town.start().await.unwrap();
    let text = json!({"type": "policy_change", "content": "Buses are free"}).to_string();
    let outcome = simulation.intervene([1, BANK], &text).await.unwrap();
    assert_eq!((outcome.turns, outcome.failure_count), (2, 0));

    let memory = simulation.memory(1).await.unwrap();
    assert_eq!(memory.status().require::<String>("policy_awareness").unwrap(), "Buses are free");
    let entry = memory.stream().get(0).unwrap();
    assert_eq!((entry.topic(), entry.description()), ("intervention", "Buses are free"));
    for other in [2, BANK] {
        assert_eq!(simulation.memory(other).await.unwrap().stream().entries().len(), 0);
    }
}

#[tokio::test]
async fn chat_is_acknowledged_in_the_record_and_not_answered() {
    let folder = tempfile::tempdir().unwrap();
    let town = society(World::new(), idle(), 1).output(OutputDir::create(folder.path()).unwrap());
    let mut simulation = town.start().await.unwrap();
    simulation.send_chat([1], "note", "Hello").unwrap();
    assert_eq!(run(&mut simulation, 2).await.turns, 3);
    let chats = rows(folder.path(), "core_chat", &["from", "type", "response"]);
    assert_eq!(chats, json!([[null, "note", "Agent_1 received: Hello"]]));
}

/// Has twelve facts that can be searched, and remembers what it is told.
struct Gardener;

impl SimAgent for Gardener {
    type State = ();

    fn attributes(&self) -> Vec<Attribute> {
        let fact = |n| Attribute::new(format!("fact{n}"), ValueType::Integer, n).embedded();
        let hobby = Attribute::new("hobby", ValueType::Text, "roses").embedded();
        [hobby].into_iter().chain((1..12).map(fact)).collect()
    }

    async fn forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        turn.remember("work", "Dug all day").map(drop)
    }

    async fn react_to_intervention(
        &self,
        (): &mut (),
        text: &str,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        turn.remember("news", text).map(drop)
    }
}

#[tokio::test]
async fn an_interview_draws_on_the_story_ten_status_matches_and_related_memories() {
    let script = Scripted::new().say("I love them.");
    let ada = profile(1, json!({"name": "Ada", "background_story": "Born by the sea"}));
    let town = builder(scripted(&script)).agents("gardener", Gardener, [ada]);
    let mut simulation = town.start().await.unwrap();
    simulation.intervene([1], "The roses won a prize").await.unwrap();
    run(&mut simulation, 5).await;

    let responses = simulation.interview([1], "How are your roses?").await.unwrap();
    assert_eq!(responses.answers[&1], "I love them.");
    let messages = &script.requests()[0].messages;
    let prompt = messages[0].text();
    for part in
        ["You are Ada", "first person", "Born by the sea", "My hobby is roses", "won a prize"]
    {
        assert!(prompt.contains(part), "{part} is not in {prompt}");
    }
    assert_eq!(prompt.matches("- My ").count(), 10);
    assert_eq!(messages[1].text(), "How are your roses?");
}

#[tokio::test]
async fn every_default_prompt_has_the_profile_as_it_is_now() {
    let choice = r#"{"work": 1, "consumption": 0}"#;
    let script = Scripted::new().say(choice).say(r#"{"answer": "Yes"}"#).say("Well.");
    let ada = profile(1, json!({"age": 36, "party": "Green", "balance": 100}));
    let town = builder(scripted(&script).tick(Economy::PERIOD)).economy(Economy::new());
    let mut simulation = town.agents("citizen", Citizen::by_model(), [ada]).start().await.unwrap();
    run(&mut simulation, 1).await;
    simulation
        .survey([1], &survey(json!([{"type": "boolean", "name": "a"}])).unwrap())
        .await
        .unwrap();
    simulation.interview([1], "How are you?").await.unwrap();

    let balance = simulation.ledger().unwrap().balance(1).unwrap();
    let now =
        format!("About you:\n- My age is 36\n- My balance is {balance}\n- My party is Green\n");
    let expected = ["About you:\n- My age is 36\n- My party is Green\n", &now, &now];
    assert_eq!(script.requests().len(), 3);
    for (request, words) in script.requests().iter().zip(expected) {
        assert!(request.messages[0].text().contains(words), "{request:?}");
    }
}

#[tokio::test]
async fn an_outcome_adds_up_the_tokens_and_counts_the_answers_that_gave_none() {
    let counted = |input, output| ChatResponse::from("Well.").with_usage(Usage::new(input, output));
    let script =
        Scripted::new().say(counted(10, 1)).say(counted(200, 20)).say("Well.").say(counted(3, 4));
    let mut simulation = society(scripted(&script), idle(), 3).start().await.unwrap();
    let first = simulation.interview(1..=3, "How are you?").await.unwrap().outcome;
    assert_eq!((first.usage, first.answers_without_usage), (Usage::new(210, 21), 1));
    assert!(first.to_string().contains("at least 210 tokens in and 21 out"), "{first}");
    let second = simulation.interview([1], "And now?").await.unwrap().outcome;
    assert_eq!((second.usage, second.answers_without_usage), (Usage::new(3, 4), 0));
}

#[tokio::test]
async fn each_type_of_question_is_asked_alone_and_again_after_an_invalid_answer() {
    let grid =
        json!({"type": "matrix", "name": "f", "rows": ["Bus", "Car"], "columns": ["Good", "Bad"]});
    let survey = survey(json!([
        {"type": "text", "name": "a", "title": "Why?"},
        {"type": "radiogroup", "name": "b", "choices": ["Bus", {"text": "Car"}]},
        {"type": "checkbox", "name": "c", "choices": ["Bus", "Car"]},
        {"type": "boolean", "name": "d"},
        {"type": "rating", "name": "e"},
        grid,
    ]));
    let invalid = json!([3, "Boat", ["Boat"], true, 6, {"Bus": "Good"}]);
    let valid = json!(["Habit", "Car", ["Bus", "Car"], "No", 5, {"Bus": "Good", "Car": "Bad"}]);
    let script = answering((0..6).flat_map(|at| [invalid[at].clone(), valid[at].clone()]));
    let mut simulation = society(scripted(&script), idle(), 1).start().await.unwrap();

    let answers = simulation.survey([1], &survey.unwrap()).await.unwrap().answers;
    let expected =
        "abcdef".chars().enumerate().map(|(at, name)| json!({"name": name, "answer": valid[at]}));
    assert_eq!(json!(answers[&1]), expected.collect::<Value>());
    assert_eq!(script.requests().len(), 12);
    let memory = simulation.memory(1).await.unwrap();
    assert_eq!(memory.status().get("survey_responses").unwrap()[0]["answers"], json!(answers[&1]));
}

#[tokio::test]
async fn a_question_with_no_valid_answer_gets_null_and_an_error_and_the_survey_goes_on() {
    let survey = survey(json!([
        {"type": "boolean", "name": "a"},
        {"type": "boolean", "name": "b", "required": false},
    ]));
    let (survey, script) = (survey.unwrap(), answering(vec![Value::Null; 8]));
    let mut simulation = society(scripted(&script), idle(), 1).start().await.unwrap();
    for _ in 0..2 {
        let answers = &simulation.survey([1], &survey).await.unwrap().answers[&1];
        assert!(answers.iter().all(|it| it.answer.is_null()));
        assert!(answers[0].error.as_ref().unwrap().contains("no valid output in 3 tries"));
        assert_eq!(answers[1].error, None);
    }
    let memory = simulation.memory(1).await.unwrap();
    assert_eq!(memory.status().require::<Vec<Value>>("survey_responses").unwrap().len(), 2);
}

#[test]
fn a_survey_file_gives_its_questions_in_page_order_with_their_defaults() {
    let pages = json!([
        {"name": "one", "elements": [{"type": "rating", "name": "z", "title": "How good?"}]},
        {"name": "two", "elements": [{"type": "text", "name": "a", "required": false}]},
    ]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("\u{feff}{}\r\n", json!({"id": ID, "pages": pages}))).unwrap();
    let survey = Survey::load(&file).unwrap();
    let seen: Vec<_> =
        survey.questions().iter().map(|it| (&*it.name, it.required, &it.kind)).collect();
    assert_eq!(
        seen,
        [("z", true, &QuestionKind::Rating(1..=5)), ("a", false, &QuestionKind::Text)]
    );
}

#[test]
fn a_faulty_survey_is_refused_with_the_place_and_the_cause() {
    for (element, words) in [
        (json!({"type": "slider", "name": "b"}), "page 1, element 2 (`b`): the type `slider`"),
        (json!({"type": "text", "name": "a"}), "a name of its own"),
        (json!({"type": "checkbox", "name": "b"}), "`choices` is missing"),
        (json!({"type": "checkbox", "name": "b", "choices": ["x", "x"]}), "`x` is twice"),
        (json!({"type": "rating", "name": "b", "min_rating": 6}), "no rating is from 6 to 5"),
    ] {
        assert_fails(
            survey(json!([{"type": "text", "name": "a"}, element])),
            ErrorKind::Invalid,
            words,
        );
    }
    assert_fails(survey(json!([])), ErrorKind::Invalid, "no questions");
    assert_fails(r#"{"id": "7", "pages": []}"#.parse::<Survey>(), ErrorKind::Invalid, "not a UUID");
}

/// Overrides every default, and needs no model.
struct Curt;

impl SimAgent for Curt {
    type State = ();

    async fn forward(&self, (): &mut (), _: &mut Turn<'_>) -> Result<()> {
        Ok(())
    }

    async fn react_to_intervention(&self, (): &mut (), _: &str, _: &mut Turn<'_>) -> Result<()> {
        Ok(())
    }

    async fn do_chat(&self, (): &mut (), _: &Chat, _: &mut Turn<'_>) -> Result<String> {
        Ok("Hm".into())
    }

    async fn do_interview(&self, (): &mut (), _: &str, _: &mut Turn<'_>) -> Result<String> {
        Ok("No comment".into())
    }

    async fn do_survey(
        &self,
        (): &mut (),
        survey: &Survey,
        _: &mut Turn<'_>,
    ) -> Result<Vec<Answer>> {
        Ok(survey.questions().iter().map(|it| Answer::new(it, Ok("No".into()))).collect())
    }
}

#[tokio::test]
async fn overridden_answers_are_recorded_with_the_agent_and_the_time() {
    let folder = tempfile::tempdir().unwrap();
    let town = society(World::new(), Curt, 2).output(OutputDir::create(folder.path()).unwrap());
    let mut simulation = town.start().await.unwrap();
    run(&mut simulation, 1).await;
    simulation.interview([2], "Well?").await.unwrap();
    simulation
        .survey([2], &survey(json!([{"type": "boolean", "name": "a"}])).unwrap())
        .await
        .unwrap();
    simulation.send_chat([2], "note", "Hello").unwrap();
    run(&mut simulation, 1).await;
    for (table, column, said) in [
        ("core_chat", "response", "Hm"),
        ("core_interview", "answer", "No comment"),
        ("core_survey", "answer", "No"),
    ] {
        let recorded = rows(folder.path(), table, &["agent_id", "t", column]);
        assert_eq!(recorded, json!([[2, "2000-01-01T09:00:00", said]]));
    }
}
