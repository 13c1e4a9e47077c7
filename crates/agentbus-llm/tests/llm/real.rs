//! Real models, which `tests/run --models` sets up. They are small, so they prove only the protocol.

use agentbus_llm::*;
use serde_json::json;

use crate::support::*;

fn url() -> String {
    std::env::var("AGENTBUS_TEST_MODEL_URL").expect("`tests/run --models` starts the server")
}

fn real() -> Model {
    Model::new(OpenAi::new(&url(), "smol").unwrap())
}

fn options() -> ChatRequest {
    ChatRequest::new().temperature(0.0).max_tokens(60)
}

async fn chats_and_streams(model: Model) {
    let request = options().user("What is the capital of France?");
    let (whole, (streamed, deltas)) =
        (model.complete(&request, None).await.unwrap(), stream(&model, &request).await);
    let streamed = streamed.unwrap();
    for response in [&whole, &streamed] {
        assert!(response.text().contains("Paris") && response.warnings.is_empty(), "{response:?}");
        assert!(response.usage.unwrap().output_tokens > 0);
    }
    let text =
        |delta: &Delta| if let Delta::Text(text) = delta { text.clone() } else { String::new() };
    assert!(
        deltas.len() > 1 && String::from_iter(deltas.iter().map(text)) == streamed.text(),
        "{deltas:?}"
    );
}

#[tokio::test]
#[ignore = "needs tests/run --models"]
async fn real_model_chats_and_streams() {
    chats_and_streams(real()).await;
}

#[cfg(feature = "genai")]
#[tokio::test]
#[ignore = "needs tests/run --models"]
async fn real_model_chats_and_streams_in_anthropics_protocol() {
    chats_and_streams(Model::new(
        GenAi::anthropic("smol", "none").unwrap().base_url(&url()).unwrap(),
    ))
    .await;
}

#[tokio::test]
#[ignore = "needs tests/run --models"]
async fn real_model_gives_structured_output() {
    let request = options().user("Which city is the capital of France? Answer in JSON.");
    assert!(real().structured::<Place>(&request, None).await.unwrap().city.contains("Paris"));
}

#[tokio::test]
#[ignore = "needs tests/run --models"]
async fn real_model_refuses_a_long_prompt_in_its_own_words() {
    let error = real().complete(&options().user("word ".repeat(9000)), None).await.unwrap_err();
    assert!(error.status() == Some(400) && error.to_string().contains("context"), "{error}");
}

/// It calls a tool only after it has been shown how.
pub(crate) fn examples() -> ChatRequest {
    let mut examples = options();
    for city in ["Rome", "Lima"] {
        examples.messages.extend([
            ChatMessage::user(format!("What is the weather in {city}?")),
            ChatMessage::assistant("").with_tool_call(ToolCall::new(
                city,
                "get_weather",
                json!({ "city": city }),
            )),
            ChatMessage::tool_result(city, format!("Rainy in {city}")),
            ChatMessage::assistant(format!("It is rainy in {city}.")),
        ]);
    }
    examples
}

#[tokio::test]
#[ignore = "needs tests/run --models"]
async fn real_model_goes_on_with_a_tool_loop_that_outgrows_its_context() {
    let report = async |Place { city }| {
        Ok(format!("Sunny in {city}. {}", "The wind is 12 km/h. ".repeat(2000)))
    };
    let (runtime, tool) = (started().await, Tool::new("get_weather", "Gives the weather", report));
    Conversational::new("a", "", real())
        .tool(tool)
        .request(examples())
        .register(&runtime)
        .await
        .unwrap();
    let mut turn = runtime
        .scope()
        .open()
        .stream(async |scope| {
            scope.send(AgentMessage::new("What is the weather in Oslo?"), "a/1").await?;
            scope.send(AgentMessage::new("What is the weather in Paris?"), "a/1").await
        })
        .unwrap();
    let mut warnings = 0;
    let answer = loop {
        match turn.next().await.unwrap() {
            agentbus::Event::Item(ChatEvent::Warning { text, .. }) => {
                warnings += usize::from(text.contains("shortened"))
            }
            agentbus::Event::Item(_) => {}
            agentbus::Event::End(answer) => break answer.unwrap().unwrap(),
        }
    };
    assert!(warnings >= 2 && !answer.is_error(), "{warnings} {answer:?}");
}

#[tokio::test]
#[ignore = "needs tests/run --models"]
async fn real_model_makes_a_tool_round_trip() {
    for streams in [false, true] {
        let runtime = started().await;
        let agent = Conversational::new("a", "", real()).tool(weather()).request(examples());
        agent.tool_loop(ToolLoop::new().stream(streams)).register(&runtime).await.unwrap();
        let answer = ask(&runtime, "a/1", "What is the weather in Oslo?").await;
        let state = json!(runtime.save_state().await.unwrap()).to_string();
        assert!(state.contains("tool_call_id") && state.contains("Sunny in Oslo"), "{state}");
        assert!(answer.text().to_lowercase().contains("sunny"), "{answer:?}");
    }
}

#[cfg(feature = "minilm")]
#[tokio::test]
#[ignore = "needs tests/run --models"]
async fn real_model_ranks_texts_by_meaning() {
    let embedder = MiniLm::from_hub().await.unwrap();
    let texts =
        ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."];
    let vectors = embedder.embed(&texts).await.unwrap();
    // The figures in the Sentence Transformers quick start.
    for (a, b, expected) in [(0, 1, 0.6660), (0, 2, 0.1046), (1, 2, 0.1411)] {
        assert!((cosine_similarity(&vectors[a], &vectors[b]) - expected).abs() < 1e-3);
    }

    let memory = VectorMemory::new(embedder).top_k(1);
    memory
        .add(&["Taxes rose in spring.", "A puppy ran through the park.", "", &"long ".repeat(300)])
        .await
        .unwrap();
    assert_eq!(
        memory.recall("young dog playing outdoors", None).await.unwrap(),
        ["A puppy ran through the park."]
    );
}

#[cfg(feature = "minilm")]
#[tokio::test]
async fn a_folder_with_no_embedding_model_names_the_missing_file() {
    let folder = tempfile::tempdir().unwrap();
    assert!(MiniLm::from_folder(&folder).await.unwrap_err().to_string().contains("config.json"));
}
