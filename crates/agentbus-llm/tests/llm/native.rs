//! Anthropic, Gemini and Bedrock, against mocks of their protocols.

use agentbus_llm::*;
use serde_json::{Value, json};

use crate::mock::{Mock, Reply, events};
use crate::support::*;

const KEY: &str = "very-secret";

/// Anthropic, Gemini and Bedrock.
fn clients(server: &Mock) -> [Model; 3] {
    [
        GenAi::anthropic("claude-x", KEY),
        GenAi::gemini("gemini-x", KEY),
        GenAi::bedrock("eu-west-1", "x", KEY),
    ]
    .map(|client| Model::new(client.unwrap().base_url(&server.url).unwrap()))
}

fn anthropic_events(chunks: &[Value]) -> String {
    chunks
        .iter()
        .map(|it| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap()))
        .collect()
}

/// AWS's binary framing.
fn bedrock_events(chunks: &[(&str, Value)]) -> Reply {
    Reply::stream(chunks.iter().map(|(kind, payload)| {
        let header =
            [b"\x0b:event-type\x07\x00", &[kind.len() as u8][..], kind.as_bytes()].concat();
        let payload = payload.to_string();
        let mut frame = [16 + header.len() + payload.len(), header.len()]
            .map(|n| (n as u32).to_be_bytes())
            .concat();
        frame.extend(crc32fast::hash(&frame).to_be_bytes());
        frame.extend([&header, payload.as_bytes()].concat());
        frame.extend(crc32fast::hash(&frame).to_be_bytes());
        frame
    }))
}

#[tokio::test]
async fn each_provider_makes_a_tool_round_trip_and_gets_its_signature_back() {
    let input = json!({"city": "Oslo"});
    let anthropic = |content, stop| json!({"content": content, "stop_reason": stop, "usage": {"input_tokens": 3, "output_tokens": 4}});
    let gemini = |parts| json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 4, "totalTokenCount": 7}});
    let bedrock = |content, stop| json!({"output": {"message": {"content": content}}, "stopReason": stop, "usage": {"inputTokens": 3, "outputTokens": 4, "totalTokens": 7}});
    let replies = [
        anthropic(
            json!([{"type": "thinking", "thinking": "Hm", "signature": "c2ln"}, {"type": "tool_use", "id": "a", "name": "get_weather", "input": input}]),
            "tool_use",
        ),
        anthropic(json!([{"type": "text", "text": "Go"}]), "end_turn"),
        gemini(
            json!([{"functionCall": {"name": "get_weather", "args": input}, "thoughtSignature": "c2ln"}]),
        ),
        gemini(json!([{"text": "Go"}])),
        bedrock(
            json!([{"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "c2ln"}}}, {"toolUse": {"toolUseId": "a", "name": "get_weather", "input": input}}]),
            "tool_use",
        ),
        bedrock(json!([{"text": "Go"}]), "end_turn"),
    ];
    let (server, tools) =
        (Mock::replying(replies.map(Reply::json)).await, Toolset::new().with(weather()));
    for model in clients(&server) {
        let mut request = ChatRequest::new().system("Advise.").user("Oslo?");
        let outcome =
            ToolLoop::new().run(&model, &tools, &mut request, &mut (), None).await.unwrap();
        assert_eq!(
            (outcome.text.as_str(), outcome.usage),
            ("Go", Some(Usage::new(6, 8))),
            "{model:?}"
        );
        let last = server.requests().pop().unwrap();
        let body = last.body.to_string();
        assert!(
            ["c2ln", "Sunny in Oslo", "Advise."].iter().all(|it| body.contains(it))
                && last.head.contains(KEY),
            "{body}"
        );
    }
}

#[tokio::test]
async fn a_cut_stream_is_an_error_and_a_whole_one_is_not() {
    let anthropic = [
        json!({"type": "content_block_delta", "delta": {"text": "Hi"}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ];
    let gemini = [
        json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]}),
        json!({"candidates": [{"content": {"parts": [{"text": ""}]}, "finishReason": "STOP"}]}),
    ];
    let bedrock = [
        ("contentBlockDelta", json!({"delta": {"text": "Hi"}})),
        ("messageStop", json!({"stopReason": "end_turn"})),
    ];
    let server = Mock::replying([
        Reply::stream([anthropic_events(&anthropic[..1])]),
        Reply::stream([anthropic_events(&anthropic)]),
        Reply::stream([events(&gemini[..1])]),
        Reply::stream([events(&gemini)]),
        bedrock_events(&bedrock[..1]),
        bedrock_events(&bedrock),
    ])
    .await;
    for model in clients(&server) {
        assert_eq!(
            stream(&model, &"Hi".into()).await.0.unwrap_err().kind(),
            ErrorKind::Incomplete,
            "{model:?}"
        );
        let (whole, deltas) = stream(&model, &"Hi".into()).await;
        assert_eq!(
            (whole.unwrap(), deltas),
            ("Hi".into(), vec![Delta::Text("Hi".into())]),
            "{model:?}"
        );
    }
}

#[tokio::test]
async fn an_answer_that_was_cut_off_or_filtered_says_so() {
    for (word, finish) in [
        ("model_context_window_exceeded", FinishReason::Length),
        ("guardrail_intervened", FinishReason::Refused),
        ("content_filtered", FinishReason::Refused),
    ] {
        let reply =
            json!({"output": {"message": {"content": [{"text": "So"}]}}, "stopReason": word});
        let server = Mock::replying([Reply::json(reply)]).await;
        assert_eq!(clients(&server)[2].complete(&"Hi".into(), None).await.unwrap().finish, finish);
    }
}

#[tokio::test]
async fn broken_streamed_arguments_are_not_replaced_with_none() {
    let reply = bedrock_events(&[
        ("contentBlockStart", json!({"start": {"toolUse": {"toolUseId": "a", "name": "f"}}})),
        ("contentBlockDelta", json!({"delta": {"toolUse": {"input": "{\"n\": "}}})),
        ("contentBlockStop", json!({})),
        ("messageStop", json!({"stopReason": "max_tokens"})),
    ]);
    let server = Mock::replying([reply]).await;
    let response = stream(&clients(&server)[2], &"Hi".into()).await.0.unwrap();
    assert_eq!(
        (response.tool_calls()[0].arguments(), &response.finish),
        ("{\"n\": ", &FinishReason::Length)
    );
}

#[tokio::test]
async fn a_429_keeps_its_status_and_wait_with_or_without_streaming() {
    let busy = Reply::status(429, format!(r#"{{"error": {{"message": "Slow down, {KEY}"}}}}"#))
        .header("retry-after", "3");
    let server = Mock::replying(vec![busy; 6]).await;
    for model in clients(&server) {
        for result in
            [model.complete(&"Hi".into(), None).await, stream(&model, &"Hi".into()).await.0]
        {
            let error = result.unwrap_err();
            assert_eq!(
                (error.status(), error.retry_after()),
                (Some(429), Some(SECOND * 3)),
                "{model:?} {error}"
            );
            assert!(error.to_string().ends_with("Slow down, [key]"), "{error}");
        }
    }
}

#[tokio::test]
async fn an_unreadable_reply_does_not_quote_the_request_and_nothing_is_left_out_silently() {
    let server = Mock::replying(vec![Reply::json(json!({"content": 5})); 3]).await;
    for model in clients(&server) {
        let error = model.complete(&"my private question".into(), None).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Malformed && !error.to_string().contains("private"),
            "{error:?}"
        );
    }
    let [anthropic, _, bedrock] = clients(&server);
    let image = ChatRequest::new().message(ChatMessage::user("?").with_image_url(&server.url));
    for (model, request) in [(anthropic, image), (bedrock, ChatRequest::from("?").extra("seed", 1))]
    {
        assert_eq!(model.complete(&request, None).await.unwrap_err().kind(), ErrorKind::Config);
    }
}

#[tokio::test]
async fn an_overload_within_a_stream_is_retried_and_geminis_wait_is_read() {
    let overloaded =
        json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let answer = [
        json!({"type": "content_block_delta", "delta": {"text": "Hi"}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ];
    let quota =
        json!({"error": {"code": 429, "message": "Quota", "details": [{"retryDelay": "7s"}]}});
    let server = Mock::replying([
        Reply::stream([anthropic_events(&[overloaded])]),
        Reply::stream([anthropic_events(&answer)]),
        Reply::status(429, quota.to_string()),
    ])
    .await;
    let [anthropic, gemini, _] = clients(&server);
    let retried = anthropic.retry(RetryPolicy::new(1).first_wait(SECOND / 1000));
    assert_eq!(stream(&retried, &"Hi".into()).await.0.unwrap().text(), "Hi");
    assert_eq!(
        gemini.complete(&"Hi".into(), None).await.unwrap_err().retry_after(),
        Some(SECOND * 8)
    );
}
