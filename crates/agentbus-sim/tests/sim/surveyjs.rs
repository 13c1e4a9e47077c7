//! Surveys as SurveyJS saves them.

use agentbus_llm::Scripted;
use agentbus_sim::{ErrorKind, Question, QuestionKind, Result, Survey, json};
use serde_json::Value;

use crate::support::{assert_fails, idle, scripted, society};

fn survey(elements: Value) -> Result<Survey> {
    json!({"pages": [{"name": "only", "elements": elements}]}).to_string().parse()
}

fn question(kind: &str, mut fields: Value) -> Result<Question> {
    (fields["type"], fields["name"]) = (kind.into(), "a".into());
    let survey = survey(json!([fields]))?;
    assert_eq!(survey.warnings(), [""; 0]);
    Ok(survey.questions()[0].clone())
}

/// The answers that are accepted of those that the model gives in turn, and its prompts.
async fn fill_in(survey: &Survey, given: Value) -> (Value, Vec<String>) {
    let say = |script: Scripted, it: &Value| script.say(json!({"answer": it}).to_string());
    let script = given.as_array().unwrap().iter().fold(Scripted::new(), say);
    let mut simulation = society(scripted(&script), idle(), 1).start().await.unwrap();
    let answers = simulation.survey([1], survey).await.unwrap().answers.remove(&1).unwrap();
    assert!(answers.iter().all(|it| it.error.is_none()), "{answers:?}");
    let prompts = script.requests().iter().map(|it| it.messages[1].text().into()).collect();
    (answers.into_iter().map(|it| (it.name, it.answer)).collect(), prompts)
}

#[test]
fn a_rating_has_the_scale_that_its_keys_give_it() {
    let scale = |values: Value| QuestionKind::Scale(serde_json::from_value(values).unwrap());
    for (fields, kind) in [
        (json!({"rateCount": 7}), QuestionKind::Rating(1..=7)),
        (json!({"rateCount": 7, "rateMax": 7}), QuestionKind::Rating(1..=7)),
        (json!({"rateCount": 7, "rateMin": 0}), QuestionKind::Rating(0..=6)),
        (json!({"rateCount": 7, "rateMax": 10}), QuestionKind::Rating(4..=10)),
        (json!({"rateMin": "-3", "rateMax": "3"}), QuestionKind::Rating(-3..=3)),
        (json!({"rateValues": [1, 2, 3, 4, 5, 6, 7]}), QuestionKind::Rating(1..=7)),
        (
            json!({"rateValues": [1, 2, 3], "rateMax": 7, "rateCount": 3}),
            QuestionKind::Rating(1..=3),
        ),
        (json!({"rateValues": [1, 2, 3], "autoGenerate": true}), QuestionKind::Rating(1..=5)),
        (json!({"rateMin": 0, "rateMax": 5, "rateStep": 2}), scale(json!([0, 2, 4]))),
        (json!({"rateMin": 0, "rateMax": 0.3, "rateStep": 0.1}), scale(json!([0, 0.1, 0.2, 0.3]))),
        (json!({"rateValues": [{"value": 5, "text": "Much"}, 1]}), scale(json!([5, 1]))),
        (
            json!({"rateValues": ["Low", "High"]}),
            QuestionKind::RadioGroup(vec!["Low".into(), "High".into()]),
        ),
    ] {
        assert_eq!(question("rating", fields.clone()).unwrap().kind, kind, "{fields}");
    }
}

#[tokio::test]
async fn all_that_a_respondent_is_shown_reaches_the_model() {
    let rating = json!({
        "type": "rating", "name": "trust", "title": {"default": "Trust?", "de": "Vertrauen?"},
        "description": "In the council", "minRateDescription": "None at all",
        "rateValues": [1, {"value": 2, "text": "Some"}, 3],
    });
    let written = json!({"locale": "de", "showProgressBar": true, "pages": [
        {"elements": [{"type": "html", "name": "vignette", "html": "The mill will close."}]},
        {"title": "Politics", "elements": [
            {"type": "panel", "name": "p", "description": "Think of last year.", "elements": [rating]},
            {"type": "dropdown", "name": "party", "choices": [{"value": 1, "text": "Green"}, "2|Red"]},
            {"type": "comment", "name": "why", "rows": 4},
            {"type": "text", "name": "hidden", "visible": false},
        ]},
    ]});
    let survey: Survey = written.to_string().parse().unwrap();
    assert_eq!(survey.warnings(), [""; 0]);
    assert_eq!(survey.id(), format!("{written:#}").parse::<Survey>().unwrap().id());

    let (answers, prompts) = fill_in(&survey, json!([2.0, "Red", "Habit"])).await;
    assert_eq!(answers, json!({"trust": 2, "party": "Red", "why": "Habit"}));
    let shown = "The mill will close.\nPolitics\nThink of last year.\nIn the council\n2 means: Some\n\
                 The lowest rating means: None at all\nQuestion: Vertrauen?";
    assert!(prompts[0].contains(shown), "{}", prompts[0]);
    assert!(
        prompts[1].contains("The mill will close.\nPolitics\nQuestion: party"),
        "{}",
        prompts[1]
    );
}

#[tokio::test]
async fn bounds_and_added_choices_decide_what_is_an_answer() {
    let choices = json!(["Bus", "Car", "Tram"]);
    let survey = survey(json!([
        {"type": "text", "name": "age", "inputType": "number", "min": 18, "max": 99},
        {"type": "checkbox", "name": "two", "choices": choices, "minSelectedChoices": 2, "maxSelectedChoices": 2},
        {"type": "checkbox", "name": "none", "choices": choices, "showNoneItem": true},
        {"type": "radiogroup", "name": "other", "choices": choices, "showOtherItem": true, "otherText": "Else"},
        {"type": "radiogroup", "name": "usual", "choices": choices, "hasOther": true},
        {"type": "dropdown", "name": "kids", "choicesMax": 3},
    ]));
    let given = json!([
        17,
        30,
        ["Bus", "Bus"],
        choices,
        ["Tram", "Bus"],
        ["Bus", "None"],
        ["None"],
        "Else",
        "Boat",
        "Car",
        "4",
        "0"
    ]);
    let expected = json!({
        "age": 30, "two": ["Bus", "Tram"], "none": ["None"], "other": "Else", "other-Comment": "Boat",
        "usual": "Car", "usual-Comment": null, "kids": "0",
    });
    assert_eq!(fill_in(&survey.unwrap(), given).await.0, expected);
}

#[tokio::test]
async fn choices_in_a_random_order_differ_between_respondents() {
    let choices = json!({"type": "radiogroup", "name": "a", "choices": ["x", "y", "z"], "choicesOrder": "random", "hasNone": true});
    let script = Scripted::from_fn(|_| Ok(r#"{"answer": "x"}"#.into()));
    let mut simulation = society(scripted(&script), idle(), 60).start().await.unwrap();
    simulation.survey(1..=60, &survey(json!([choices])).unwrap()).await.unwrap();
    let prompts = script.requests().into_iter().map(|it| it.messages[1].text().into_owned());
    let orders: std::collections::BTreeSet<_> = prompts.collect();
    assert!(orders.len() == 6 && orders.iter().all(|it| it.contains(r#","None"]"#)), "{orders:?}");
}

#[test]
fn what_would_change_a_question_and_cannot_be_honoured_is_refused() {
    for (kind, fields, words) in [
        (
            "text",
            json!({"visibleIf": "{b} = 1"}),
            "page 1, element 1 (`a`): `visibleIf` is not supported",
        ),
        ("text", json!({"validators": [{"type": "email"}]}), "`validators` is not supported"),
        ("boolean", json!({"defaultValue": false}), "`defaultValue` is not supported"),
        ("text", json!({"title": "Why {a}?"}), "`{a}` shows an answer"),
        ("text", json!({"inputType": "date", "min": "2000-01-01"}), "only for numbers"),
        (
            "dropdown",
            json!({"choices": [{"value": 1, "enableIf": "{b}"}]}),
            "item 1 of `choices`: `enableIf`",
        ),
        ("dropdown", json!({"choises": ["x"]}), "is `choises` mistyped?"),
        ("rating", json!({"rateCount": 7, "rateMin": 0, "rateMax": 10}), "there are not 7 ratings"),
        ("rating", json!({"rateMax": 7, "max_rating": 5}), "disagree"),
        ("rating", json!({"rateStep": 0}), "are not 1 to 10000 values"),
        ("panel", json!({"enableIf": "{b}"}), "`enableIf` is not supported"),
        ("ranking", json!({}), "the type `ranking`"),
    ] {
        assert_fails(question(kind, fields), ErrorKind::Invalid, words);
    }
}

#[tokio::test]
async fn a_mistyped_key_gives_a_warning_with_the_nearest_known_one() {
    let survey =
        survey(json!([{"type": "rating", "name": "a", "max_ratng": 7, "funder": "red"}])).unwrap();
    let expected = [
        "page 1, element 1 (`a`): the key `funder` is unknown and has no effect",
        "page 1, element 1 (`a`): the key `max_ratng` is unknown and has no effect; did you mean `max_rating`?",
    ];
    assert_eq!(survey.warnings(), expected);
    let script = Scripted::new().say(r#"{"answer": 1}"#);
    let mut simulation = society(scripted(&script), idle(), 1).start().await.unwrap();
    let outcome = simulation.survey([1], &survey).await.unwrap().outcome;
    assert!(
        outcome.warnings == expected && outcome.to_string().contains("2 warnings"),
        "{outcome}"
    );
}

#[test]
fn a_slider_has_ends_and_fractions_are_sorted_as_numbers() {
    let slider = question("text", json!({"inputType": "range", "min": 10})).unwrap().schema();
    assert_eq!(slider, json!({"type": "number", "minimum": 10, "maximum": 100}));
    let sorted = question("dropdown", json!({"choices": [10, 1.5, 1, 2], "choicesOrder": "asc"}));
    assert_eq!(sorted.unwrap().schema()["enum"], json!(["1", "1.5", "2", "10"]));
}
