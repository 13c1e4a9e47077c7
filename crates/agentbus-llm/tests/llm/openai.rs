//! Requests, whole replies and errors of the OpenAI-compatible client.

use agentbus_llm::*;
use serde_json::{Value, json};

use crate::mock::{End, Mock, Reply, events, said};
use crate::support::*;

async fn read(reply: Reply) -> Result<ChatResponse, Error> {
    client(&Mock::replying([reply]).await).complete(&"Hi".into(), None).await
}

fn with_message(message: Value) -> Reply {
    Reply::json(json!({"choices": [{"message": message}]}))
}

#[tokio::test]
async fn one_call_without_streaming_passes_its_options_through() {
    let server = Mock::replying([said("Hello")]).await;
    let url = format!("{}/?api-version=1", server.url);
    let model = Model::new(OpenAi::new(&url, "m").unwrap().header("api-key", "azure-key").unwrap());
    let request = ChatRequest::new()
        .system("Be brief.")
        .message(ChatMessage::user("What is it?").with_image("image/png", b"png"))
        .tool(weather::<()>().spec().clone())
        .tool_choice(ToolChoice::Named("get_weather".into()))
        .format(OutputFormat::JsonObject)
        .temperature(0.5)
        .max_tokens(9)
        .extra("seed", 1);
    assert_eq!(model.complete(&request, None).await.unwrap().text(), "Hello");

    let [sent] = &server.requests()[..] else { panic!("not one request") };
    assert!(sent.head.starts_with("POST /v1/chat/completions?api-version=1 "), "{}", sent.head);
    assert!(sent.head.contains("api-key: azure-key"));
    let city = json!({"type": "string", "description": "The name of the city."});
    let parameters = json!({"type": "object", "properties": {"city": city}, "required": ["city"], "additionalProperties": false});
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}});
    let expected = json!({
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief.\n\nAnswer with only a JSON object."},
            {"role": "user", "content": [{"type": "text", "text": "What is it?"}, image]},
        ],
        "tools": [{
            "type": "function",
            "function": {"name": "get_weather", "description": "Gives the weather", "parameters": parameters},
        }],
        "tool_choice": {"type": "function", "function": {"name": "get_weather"}},
        "response_format": {"type": "json_object"},
        "temperature": 0.5,
        "max_tokens": 9,
        "seed": 1,
    });
    assert_eq!(sent.body, expected);
}

#[tokio::test]
async fn usable_text_never_fails() {
    for body in [
        json!({"choices": [{"message": {"content": "Hi", "tool_calls": null}, "finish_reason": 7}], "usage": "n/a"}),
        json!({"choices": [{"message": {"content": [{"type": "text", "text": "H"}, "i"]}}], "error": null}),
        json!({"choices": [{"message": {"content": null, "refusal": "Hi"}}]}),
        json!({"choices": [{"message": {"content": "Hi", "tool_calls": [3]}}]}),
        json!({"choices": [{"message": {"content": "Hi"}, "error": {"message": "late"}}]}),
        json!({"choices": [{"text": "Hi"}]}),
        json!({"message": {"role": "assistant", "content": "Hi"}, "done": true}),
    ] {
        assert_eq!(read(Reply::json(body.clone())).await.unwrap().text(), "Hi", "{body}");
    }
    let pretty = "\u{feff}\n\n{\r\n  \"choices\": [\r\n {\"message\": {\"content\": \"Hi\"}}]\r\n}";
    assert_eq!(read(Reply::status(200, pretty)).await.unwrap().text(), "Hi");
    let streamed =
        events(&[json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]})]);
    assert_eq!(read(Reply::stream([streamed])).await.unwrap().text(), "Hi");
}

#[tokio::test]
async fn what_cannot_be_read_is_a_warning() {
    let response =
        read(with_message(json!({"content": "Hi", "tool_calls": ["what?"]}))).await.unwrap();
    assert_eq!(response.warnings, [r#"not a tool call: "what?""#]);
}

#[tokio::test]
async fn every_form_of_tool_call_is_kept_and_has_an_id_of_its_own() {
    let calls = json!([
        {"id": "a", "function": {"name": "f", "arguments": {"n": 1}}},
        {"id": "a", "function": {"name": "f", "arguments": "\"{\\\"n\\\": 1}\""}},
        {"function": {"name": "f", "arguments": "{\"n\": 1}"}},
        {"id": 7, "name": "f", "arguments": {"n": 1}},
        {"id": "", "function": {"name": "f", "arguments": "{\"n\": "}},
    ]);
    let response = read(with_message(json!({"tool_calls": calls}))).await.unwrap();
    let ids: Vec<_> = response.tool_calls().iter().map(ToolCall::id).collect();
    assert_eq!(ids, ["a", "call00001", "call00002", "7", "call00003"]);
    assert!(
        response.tool_calls()[..4]
            .iter()
            .all(|it| it.parse_arguments().unwrap() == json!({"n": 1}))
    );
    assert_eq!(
        (response.tool_calls()[4].arguments(), &response.finish),
        ("{\"n\": ", &FinishReason::ToolCalls)
    );

    let legacy = read(with_message(json!({"function_call": {"name": "f"}}))).await.unwrap();
    assert_eq!(legacy.tool_calls()[0].parse_arguments().unwrap(), json!({}));
}

#[tokio::test]
async fn missing_usage_is_unknown() {
    for (usage, expected) in [
        (json!(null), None),
        (json!({"prompt_tokens": 0, "completion_tokens": 0}), None),
        (json!({"prompt_tokens": 3}), None),
        (json!({"prompt_tokens": 3, "completion_tokens": "4"}), Some(Usage::new(3, 4))),
        (json!({"prompt_tokens": 3, "total_tokens": 20}), Some(Usage::new(3, 17))),
    ] {
        let reply =
            Reply::json(json!({"choices": [{"message": {"content": "Hi"}}], "usage": usage}));
        assert_eq!(read(reply).await.unwrap().usage, expected, "{usage}");
    }
}

#[tokio::test]
async fn opaque_fields_go_back_unchanged_after_save_and_load() {
    let message = json!({
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Let me see."}],
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "AAA=", "index": 0, "id": null}],
        "tool_calls": [{
            "id": "a",
            "type": "function",
            "function": {"name": "get_weather", "arguments": "{ \"city\": \"Oslo\" }", "hint": 1},
            "extra_content": {"google": {"thought_signature": "c2ln"}},
        }],
    });
    let server =
        Mock::replying([with_message(message.clone()), said("Sunny."), said("Yes.")]).await;
    let [first, second] = [started().await, started().await];
    for runtime in [&first, &second] {
        Conversational::new("a", "Advise.", client(&server))
            .tool(weather())
            .register(runtime)
            .await
            .unwrap();
    }
    ask(&first, "a/1", "Oslo?").await;
    let saved = serde_json::to_string(&first.save_state().await.unwrap()).unwrap();
    second.load_state(serde_json::from_str(&saved).unwrap()).await.unwrap();
    ask(&second, "a/1", "Sure?").await;

    let sent: Vec<_> =
        server.requests()[1..].iter().map(|it| it.body["messages"][2].clone()).collect();
    assert_eq!(sent, [message.clone(), message]);
}

#[tokio::test]
async fn errors_keep_the_status_and_the_providers_text() {
    let upstream = r#"{"error": {"message": "Provider error", "metadata": {"raw": "No GPUs"}}}"#;
    for (reply, status, text) in [
        (Reply::status(404, r#"{"error": "model not found"}"#), 404, "model not found"),
        (
            Reply::status(400, r#"[{"error": {"code": 400, "message": "Bad turn"}}]"#),
            400,
            "Bad turn",
        ),
        (Reply::status(400, r#"{"object": "error", "message": "Too long"}"#), 400, "Too long"),
        (Reply::status(502, upstream), 502, "No GPUs"),
        (Reply::status(503, "<h1>Down</h1>").ending(End::Abruptly), 503, "<h1>Down</h1>"),
        (Reply::status(307, "").header("location", "/elsewhere"), 307, "Temporary Redirect"),
        (Reply::json(json!({"error": {"code": 429, "message": "Busy"}})), 429, "Busy"),
    ] {
        let error = read(reply).await.unwrap_err();
        assert_eq!((error.kind(), error.status()), (ErrorKind::Provider, Some(status)));
        assert!(error.to_string().contains(text), "{error}");
    }
}

#[tokio::test]
async fn a_reply_with_no_answer_is_an_error_that_shows_it() {
    let nested = "[".repeat(100_000);
    for (body, text) in [
        ("<html>", "<html>"),
        (r#"{"choices": []}"#, "no choices"),
        (r#"{"ok": 1}"#, "ok"),
        (&nested, "[[["),
    ] {
        let error = read(Reply::status(200, body)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Malformed, "{error}");
        assert!(error.to_string().contains(text) && error.to_string().len() < 2100, "{error}");
    }
}

#[tokio::test]
async fn retry_after_is_read_in_each_form() {
    for (name, value, expected) in [
        ("retry-after", "7", Some(7000)),
        ("retry-after", "0.5", Some(500)),
        ("retry-after-ms", "250", Some(250)),
        ("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT", Some(0)),
        ("retry-after", "NaN", None),
    ] {
        let error = read(Reply::status(429, "").header(name, value)).await.unwrap_err();
        assert_eq!(error.retry_after().map(|wait| wait.as_millis()), expected, "{value}");
    }
}

#[tokio::test]
async fn a_field_that_the_server_refuses_is_left_out_from_then_on() {
    let refusals =
        ["Unknown field stream_options", "Unsupported parameter: use 'max_completion_tokens'"];
    let replies =
        refusals.map(|text| Reply::status(400, text)).into_iter().chain([said("1"), said("2")]);
    let server = Mock::replying(replies).await;
    let (model, request) = (client(&server), ChatRequest::from("Hi").max_tokens(5));
    for expected in ["1", "2"] {
        assert_eq!(stream(&model, &request).await.1, [Delta::Text(expected.into())]);
    }
    let last = &server.requests()[3].body;
    assert_eq!(
        (last.get("stream_options"), last.get("max_tokens"), &last["max_completion_tokens"]),
        (None, None, &json!(5))
    );
}

#[tokio::test]
async fn keys_never_appear_in_logs_errors_debug_output_or_stored_state() {
    const KEY: &str = "sk-very-secret";
    let (logs, _guard) = Notes::of_logs();
    let echo = |status| Reply::status(status, format!("Incorrect key {KEY}"));
    let garbled = with_message(json!({"content": "Hi", "tool_calls": [KEY]}));
    let server = Mock::replying([echo(500), echo(401), garbled]).await;
    let config = json!([{"model": "m", "base_url": server.url, "api_key": KEY}]);
    let config: Vec<ModelConfig> = serde_json::from_value(config).unwrap();
    let openai =
        OpenAi::new(&format!("{}?key={KEY}", server.url), "m").unwrap().api_key(KEY).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let tape = folder.path().join("tape");
    let retry = RetryPolicy::new(1).first_wait(SECOND / 1000);
    let model = Model::new(openai.clone()).retry(retry).record(&tape).unwrap();
    let (runtime, agent) = (started().await, Conversational::new("a", "", model));
    let debug = format!("{openai:?} {:?} {config:?} {agent:?}", openai.embedder("e"));
    agent.register(&runtime).await.unwrap();

    let error = runtime.send(AgentMessage::new("Hi"), "a/1").await.unwrap_err();
    assert_eq!(Error::find(&error).unwrap().status(), Some(401));
    ask(&runtime, "a/1", "Hi").await;
    let invalid = openai.api_key(&format!("{KEY}\n{KEY}")).unwrap_err();
    let (state, tape) =
        (runtime.save_state().await.unwrap(), std::fs::read_to_string(tape).unwrap());
    let everything = format!("{debug} {error:?} {invalid:?} {state:?} {tape} {:?}", logs.all());
    assert!(logs.all().concat().contains("Incorrect key [key]"));
    assert!(!everything.contains(KEY), "{everything}");
}

#[tokio::test]
async fn a_bad_url_and_an_absent_server_are_named() {
    assert!(OpenAi::new("localhost:8080", "m").unwrap_err().to_string().contains("http://"));
    // Bound, so that nothing else has the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    for scheme in ["http", "https"] {
        let url = format!("{scheme}://{}", socket.local_addr().unwrap());
        let error = Model::new(OpenAi::new(&url, "m").unwrap())
            .complete(&"Hi".into(), None)
            .await
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::Connection && error.to_string().contains(&url),
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn embeddings_come_in_order_and_in_batches() {
    let server = Mock::start(async |request: crate::mock::Request| {
        let texts = request.body["input"].as_array().unwrap().iter().enumerate().rev();
        let row = |(n, text): (_, &Value)| json!({"index": n, "embedding": [text.as_str().unwrap().len()]});
        Reply::json(json!({"data": Value::from_iter(texts.map(row))}))
    })
    .await;
    let texts: Vec<_> = (1..150).map(|n| "x".repeat(n)).collect();
    let embedder = OpenAi::new(&server.url, "m").unwrap().embedder("e");
    let vectors = embedder.embed(&Vec::from_iter(texts.iter().map(String::as_str))).await.unwrap();
    assert_eq!(vectors, Vec::from_iter((1..150).map(|n| vec![n as f32])));
    assert_eq!(server.requests().len(), 2);
    assert!(server.requests()[0].head.starts_with("POST /v1/embeddings "));

    let short = Mock::replying([Reply::json(json!({"data": []}))]).await;
    let error =
        OpenAi::new(&short.url, "m").unwrap().embedder("e").embed(&["a"]).await.unwrap_err();
    assert_eq!(error.to_string(), "0 embeddings came for 1 texts");
}
