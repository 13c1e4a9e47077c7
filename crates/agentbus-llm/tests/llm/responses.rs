//! OpenAI's Responses API. `strict` has its rules.

use agentbus_llm::*;
use serde_json::{Value, json};

use crate::mock::{End, Mock, Reply, events, said};
use crate::support::*;

fn responses(server: &Mock) -> Model {
    Model::new(OpenAi::new(&server.url, "m").unwrap().api_key("sk-secret").unwrap().responses())
}

fn message(text: &str) -> Value {
    json!({"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
}

fn response(output: Value) -> Value {
    let usage = json!({
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 15},
    });
    json!({"object": "response", "status": "completed", "error": null, "output": output, "usage": usage})
}

fn event(name: &str, field: &str, value: impl Into<Value>) -> Value {
    json!({ "type": format!("response.{name}"), field: value.into() })
}

fn parts(usage: Usage) -> [u64; 5] {
    [
        usage.input_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.output_tokens,
        usage.reasoning_tokens,
    ]
}

#[tokio::test]
async fn reasoning_goes_back_with_its_call_after_a_restart_and_its_tokens_count()
-> agentbus::Result<()> {
    let reasoning =
        json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e30="});
    let call = json!({"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "get_weather", "arguments": r#"{"city":"Oslo"}"#});
    let replies = [json!([reasoning, call]), json!([message("Sunny.")]), json!([message("Bye.")])];
    let server = Mock::replying(replies.map(|it| Reply::json(response(it)))).await;
    let (store, budget) = (crate::store::Watched::default(), TokenBudget::new(1000));
    for expected in ["Sunny.", "Bye."] {
        let (runtime, options) =
            (store.runtime(), ChatRequest::new().extra("reasoning_effort", "high").max_tokens(99));
        Conversational::new("a", "Help.", responses(&server))
            .request(options)
            .tool(weather())
            .register(&runtime)
            .durable()
            .await?;
        runtime.start().await?;
        let scope = runtime.scope().value(budget.clone()).open();
        assert_eq!(scope.send(AgentMessage::new("Oslo?"), "a/1").await?.unwrap().text(), expected);
    }
    let request = server.requests().pop().unwrap();
    let (body, result) = (
        &request.body,
        json!({"type": "function_call_output", "call_id": "c1", "output": "Sunny in Oslo"}),
    );
    assert!(request.head.starts_with("POST /v1/responses "));
    assert_eq!(body["input"].as_array().unwrap()[2..5], [reasoning, call, result]);
    let options = json!([
        body["store"],
        body["reasoning"],
        body["max_output_tokens"],
        body["tools"][0]["strict"]
    ]);
    assert_eq!(options, json!([false, {"effort": "high"}, 99, false]));
    assert_eq!(parts(budget.usage().unwrap()), [300, 180, 90, 60, 45]);
    Ok(())
}

#[tokio::test]
async fn a_stream_gives_its_pieces_and_must_end_with_its_response() {
    let start = [
        event("reasoning_summary_text.delta", "delta", "Hm"),
        event("output_text.delta", "delta", "Hel"),
    ];
    let stream_of = |end: &[Value]| Reply::stream([events(&start), events(end)]);
    let ending = |name, fields: Value| {
        let mut whole = response(json!([message("Hello")]));
        whole.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        stream_of(&[
            event("output_item.done", "item", message("Hello")),
            event(name, "response", whole),
        ])
    };
    let failure = json!({"status": "failed", "error": {"code": "server_error", "message": "key sk-secret broke"}});
    let server = Mock::replying([
        ending("completed", json!({})).ending(End::Never),
        ending("completed", json!({"output": []})),
        ending(
            "incomplete",
            json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}),
        ),
        ending("failed", failure),
        stream_of(&[
            json!({"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"}),
        ]),
        stream_of(&[]),
        Reply::json(json!({"choices": []})),
    ])
    .await;
    let next = async || stream(&responses(&server), &"Hi".into()).await;
    for finish in [FinishReason::Stop, FinishReason::Stop, FinishReason::Length] {
        let (response, deltas) = next().await;
        let response = response.unwrap();
        assert_eq!((&*response.text(), &response.finish), ("Hello", &finish));
        assert_eq!(deltas, [Delta::Reasoning("Hm".into()), Delta::Text("Hel".into())]);
    }
    let error = next().await.0.unwrap_err();
    assert!(
        error.is_transient()
            && error.to_string().contains("key [key] broke")
            && error.usage().is_some(),
        "{error}"
    );
    assert_eq!(next().await.0.unwrap_err().status(), Some(429));
    assert_eq!(next().await.0.unwrap_err().kind(), ErrorKind::Incomplete);
    assert_eq!(next().await.0.unwrap_err().kind(), ErrorKind::Malformed);
}

#[tokio::test]
async fn a_client_changes_to_responses_when_told_to_and_back_if_there_are_none() {
    let advice = "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.";
    let refusal = || Reply::status(400, json!({"error": {"message": advice}}).to_string());
    let answer = || Reply::json(response(json!([message("Yes")])));
    for (replies, paths) in [
        (vec![refusal(), answer(), answer()], "chat responses responses"),
        (
            vec![refusal(), Reply::status(404, ""), refusal(), said("Yes"), said("Yes")],
            "chat responses chat chat chat",
        ),
    ] {
        let (server, request) = (
            Mock::replying(replies).await,
            ChatRequest::from("Hi").tool(weather::<()>().spec().clone()),
        );
        let model = client(&server);
        for _ in 0..2 {
            assert_eq!(model.complete(&request, None).await.unwrap().text(), "Yes");
        }
        let heads = Vec::from_iter(server.requests().into_iter().map(|it| it.head));
        assert_eq!(
            Vec::from_iter(heads.iter().map(|it| it.split(['/', ' ']).nth(3).unwrap())).join(" "),
            paths
        );
    }
}

#[tokio::test]
async fn a_chat_completions_usage_has_cached_and_reasoning_tokens() {
    let details = json!({"prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens_details": {"reasoning_tokens": 15}});
    for (mut usage, expected) in [
        (details, [100, 60, 0, 20, 15]),
        (json!({"prompt_cache_hit_tokens": 64}), [100, 64, 0, 20, 0]),
        (json!({"total_tokens": 150}), [100, 0, 0, 50, 30]),
    ] {
        (usage["prompt_tokens"], usage["completion_tokens"]) = (100.into(), 20.into());
        let server = Mock::replying([Reply::json(
            json!({"choices": [{"message": {"content": "Hi"}}], "usage": usage}),
        )])
        .await;
        assert_eq!(
            parts(client(&server).complete(&"Hi".into(), None).await.unwrap().usage.unwrap()),
            expected
        );
    }
}

#[tokio::test]
#[ignore = "needs tests/run --models"]
async fn real_model_streams_and_calls_a_tool_through_responses() -> agentbus::Result<()> {
    let url =
        std::env::var("AGENTBUS_TEST_MODEL_URL").expect("`tests/run --models` starts the server");
    let (model, options) = (
        Model::new(OpenAi::new(&url, "smol")?.responses()),
        ChatRequest::new().temperature(0.0).max_tokens(60),
    );
    let (response, deltas) = stream(&model, &options.user("What is the capital of France?")).await;
    let response = response?;
    assert!(
        response.text().contains("Paris") && deltas.len() > 1 && response.usage.is_some(),
        "{response:?}"
    );

    let mut request = crate::real::examples()
        .user("What is the weather in Oslo?")
        .tool(weather::<()>().spec().clone());
    let response = model.complete(&request, None).await?;
    assert_eq!(response.tool_calls().len(), 1, "{response:?}");
    let result = ChatMessage::tool_result(response.tool_calls()[0].id(), "Sunny in Oslo");
    request.messages.extend([response.message, result]);
    let response = model.complete(&request, None).await?;
    assert!(response.text().to_lowercase().contains("sunny"), "{response:?}");

    // It cannot see.
    let runtime = started().await;
    Conversational::new("a", "", model)
        .request(ChatRequest::new().max_tokens(20))
        .register(&runtime)
        .await?;
    let error = runtime
        .send(AgentMessage::new("Look").with_attachment(picture(100, 1)), "a/1")
        .await
        .unwrap_err();
    assert_eq!(Error::find(&error).unwrap().kind(), ErrorKind::Attachment, "{error}");
    assert!(!ask(&runtime, "a/1", "Hello").await.is_error());
    Ok(())
}

#[cfg(feature = "genai")]
#[tokio::test]
async fn anthropic_is_asked_to_cache_a_conversation_but_not_a_single_question() {
    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 20});
    let whole = Reply::json(
        json!({"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn", "usage": usage}),
    );
    let streamed = [
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let streamed = Reply::stream(
        streamed.map(|it| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap())),
    );
    let refusal = Reply::status(
        400,
        r#"{"error": {"message": "cache_control: Extra inputs are not permitted"}}"#,
    );
    let server =
        Mock::replying([whole.clone(), whole.clone(), streamed, whole.clone(), refusal, whole])
            .await;
    let client = GenAi::anthropic("claude-x", "key").unwrap().base_url(&server.url).unwrap();
    let (caching, single) =
        (Model::new(client.clone()), ChatRequest::new().system("Help.").user("Hi"));
    let talk = single.clone().message(ChatMessage::assistant("Hello")).user("And?");
    caching.complete(&single, None).await.unwrap();
    assert_eq!(
        parts(caching.complete(&talk, None).await.unwrap().usage.unwrap()),
        [100, 60, 30, 20, 0]
    );
    assert_eq!(
        parts(stream(&caching, &talk).await.0.unwrap().usage.unwrap()),
        [100, 60, 30, 20, 0]
    );
    Model::new(client.prompt_caching(false)).complete(&talk, None).await.unwrap();
    caching.complete(&talk, None).await.unwrap();
    let marks = server
        .requests()
        .into_iter()
        .map(|it| it.body.to_string().matches("cache_control").count());
    assert_eq!(Vec::from_iter(marks), [0, 2, 2, 0, 2, 0]);
}
