//! Typed answers.

use agentbus_llm::*;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn the_type_gives_the_schema_and_a_code_fence_is_stripped() {
    for text in [
        "{\"city\": \"Oslo\"}",
        "```json\n{\"city\": \"Oslo\"}\n```\n",
        "```{\"city\": \"Oslo\"}```",
    ] {
        let script = saying(&[text]);
        assert_eq!(
            model(&script).structured::<Place>(&"Where?".into(), None).await.unwrap().city,
            "Oslo"
        );
        let OutputFormat::JsonSchema(schema) = &script.requests()[0].format else {
            panic!("no schema")
        };
        assert_eq!(schema["required"], json!(["city"]));
    }
}

#[tokio::test]
async fn invalid_output_is_retried_twice_with_its_fault_and_then_fails() {
    let script = saying(&["Oslo!", r#"{"city": 1}"#, "{}", "unused"]);
    let error = model(&script).structured::<Place>(&"Where?".into(), None).await.err().unwrap();
    assert_eq!((error.kind(), script.requests().len()), (ErrorKind::InvalidOutput, 3));
    assert!(error.to_string().contains(r#""city" is a required property"#), "{error}");
    let told = texts(&script.requests()[2].messages);
    assert!(told[2].contains("not JSON") && told[4].contains("`city`: 1 is not"), "{told:?}");
}

#[tokio::test]
async fn a_request_can_choose_any_object_or_a_schema_and_a_check_of_its_own() {
    let script = saying(&["[1]", r#"{"n": 1}"#, "9", "3", "4"]);
    let request = ChatRequest::from("JSON").format(OutputFormat::JsonObject);
    assert_eq!(model(&script).structured::<Value>(&request, None).await.unwrap(), json!({"n": 1}));

    let request = request.format(OutputFormat::JsonSchema(json!({"maximum": 5})));
    let half = |n: u8| if n.is_multiple_of(2) { Ok(n / 2) } else { Err("it is odd".into()) };
    assert_eq!(model(&script).structured_with(&request, None, half).await.unwrap(), 2);
    assert!(texts(&script.requests()[4].messages)[4].contains("it is odd"));
}

#[tokio::test]
async fn each_answer_is_checked_by_its_own_schema_however_many_there_have_been() {
    for most in (0..200).chain((0..200).rev()) {
        let script = saying(&[&(most + 1).to_string(), &most.to_string()]);
        let format = OutputFormat::JsonSchema(json!({"maximum": most}));
        let request = ChatRequest::from("A number").format(format);
        assert_eq!(model(&script).structured::<u32>(&request, None).await.unwrap(), most);
    }
}

#[tokio::test]
async fn the_error_does_not_repeat_a_system_message_that_the_model_has_quoted() {
    let script = saying(&[r#"{"city": ["The door code is 4711"]}"#; 3]);
    let request = ChatRequest::new().system("The door code is 4711.").user("Where?");
    let error = model(&script).structured::<Place>(&request, None).await.err().unwrap().to_string();
    assert!(error.contains("`city`") && !error.contains("4711"), "{error}");
}
