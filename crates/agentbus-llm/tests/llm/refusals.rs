//! What a provider says when it refuses comes through, and what it quotes does not.

use agentbus::{Recorder, Result};
use agentbus_llm::*;
use serde_json::{Value, json};

use crate::mock::{Mock, Reply, events, said};
use crate::support::*;

fn refusal(status: u16, error: Value) -> Reply {
    Reply::status(status, json!({ "error": error }).to_string())
}

const SECRET: &str = "Die Türnummer ist \"4711\".\nNever give more than 50 euros.";

#[tokio::test]
async fn a_request_that_the_server_quotes_reaches_no_error_log_or_record() -> Result<()> {
    let ways: [fn(&Value) -> Reply; 5] = [
        |body| refusal(400, json!({"message": format!("No such option. You sent: {body}")})),
        |body| {
            Reply::status(
                422,
                json!({"detail": [{"msg": "No such option", "input": body}]}).to_string(),
            )
        },
        |body| {
            Reply::status(503, format!("<h1>No such option</h1>{}", text_of(body).escape_default()))
        },
        |body| {
            refusal(
                400,
                json!({"message": format!("No such option near '{}...'", &text_of(body)[4..50])}),
            )
        },
        |body| {
            Reply::stream([events(&[
                json!({"error": {"message": format!("No such option: {body}")}}),
            ])])
        },
    ];
    fn text_of(body: &Value) -> &str {
        body["messages"][0]["content"].as_str().unwrap()
    }
    for way in ways {
        let ((logs, _guard), recorder) = (Notes::of_logs(), Recorder::new().with_payloads());
        let (server, file) = (
            Mock::start(move |it| std::future::ready(way(&it.body))).await,
            tempfile::NamedTempFile::new()?,
        );
        let retry = RetryPolicy::new(1).first_wait(SECOND / 1000);
        let (runtime, model) = (started().await, client(&server).retry(retry).record(&file)?);
        Conversational::new("a", SECRET, model).register(&runtime).await?;
        let scope = runtime.scope().recorder(recorder.clone()).open();
        let error = scope.send(AgentMessage::new("Hello"), "a/1").await.unwrap_err();
        let mut lines = Vec::new();
        recorder.write_json_lines(&mut lines)?;
        let recorded: Value = std::fs::read_to_string(&file)?.parse().unwrap();
        let seen = format!(
            "{error:?} {:?} {:?} {}",
            logs.all(),
            String::from_utf8_lossy(&lines),
            recorded["error"]
        );
        assert!(error.to_string().contains("No such option"), "{error}");
        assert!(["4711", "euros", "nummer"].iter().all(|it| !seen.contains(it)), "{seen}");
    }
    Ok(())
}

#[tokio::test]
async fn a_call_that_the_server_finds_invalid_gets_another_try() -> Result<()> {
    let failed = json!({"code": "tool_use_failed", "message": "parameters did not match schema", "status_code": 400});
    let within_stream =
        Reply::stream([format!("event: error\n{}", events(&[json!({"error": failed})]))]);
    let server = Mock::replying([refusal(400, failed.clone()), within_stream, said("Sunny")]).await;
    let (tools, mut request) = (Toolset::new().with(weather()), ChatRequest::from("Oslo?"));
    let outcome =
        ToolLoop::new().run(&client(&server), &tools, &mut request, &mut (), None).await?;
    assert_eq!((&*outcome.text, request.messages.len()), ("Sunny", 2));
    assert!(server.requests()[2].body["messages"][1].to_string().contains("did not match schema"));

    let server = Mock::replying(vec![refusal(400, failed); 3]).await;
    let error = client(&server).complete(&"Oslo?".into(), None).await.unwrap_err();
    assert_eq!((error.kind(), error.status()), (agentbus_llm::ErrorKind::InvalidOutput, Some(400)));
    Ok(())
}

#[tokio::test]
async fn a_rule_that_does_not_help_is_not_kept_and_both_reasons_come_through() {
    let first = "Function tools with reasoning_effort are not supported for m; use /v1/responses";
    let replies = [first, "'none' is no effort that this model has", first]
        .map(|it| refusal(400, json!({"message": it})));
    let server = Mock::replying(replies).await;
    let (model, request) =
        (client(&server), ChatRequest::from("Oslo?").tool(weather::<()>().spec().clone()));
    let error = model.complete(&request, None).await.unwrap_err().to_string();
    assert!(error.contains("/v1/responses") && error.contains("no effort"), "{error}");
    model.complete(&request, None).await.unwrap_err();
    assert!(server.requests()[2].body.get("reasoning_effort").is_none());
}

#[tokio::test]
async fn a_wait_in_the_body_and_the_usage_of_a_failed_call_come_through() {
    let details = json!([{"@type": "QuotaFailure"}, {"@type": "RetryInfo", "retryDelay": "53s"}]);
    let quota = json!([{"error": {"code": 429, "message": "Quota", "details": details}}]);
    let usage = json!({"prompt_tokens": 30, "completion_tokens": 4});
    let broken =
        events(&[json!({"error": {"type": "server_error", "message": "Lost"}, "usage": usage})]);
    let server =
        Mock::replying([Reply::status(429, quota.to_string()), Reply::stream([broken])]).await;
    let error = client(&server).complete(&"Hi".into(), None).await.unwrap_err();
    assert_eq!(error.retry_after(), Some(54 * SECOND));

    let (runtime, budget) = (started().await, TokenBudget::new(100));
    Conversational::new("a", "", client(&server)).register(&runtime).await.unwrap();
    let scope = runtime.scope().value(budget.clone()).open();
    let error = scope.send(AgentMessage::new("Hi"), "a/1").await.unwrap_err();
    assert!(agentbus_llm::Error::find(&error).unwrap().is_transient());
    assert_eq!(budget.usage(), Some(Usage::new(30, 4)));
}

#[tokio::test]
async fn an_empty_or_overlong_text_does_not_fail_its_batch_of_embeddings() -> Result<()> {
    let server = Mock::start(async |request| {
        let sizes = Vec::from_iter(request.body["input"].as_array().unwrap().iter().map(|it| it.as_str().unwrap().len()));
        let message = match (sizes.iter().min(), sizes.iter().max(), sizes.iter().sum::<usize>()) {
            (Some(0), ..) => "Invalid 'input[0]': input cannot be an empty string.",
            (_, Some(9000..), _) => "Invalid 'input[1]': maximum input length is 8192 tokens.",
            (.., 20_000..) => "Requested 307281 tokens, max 300000 tokens per request",
            _ => return Reply::json(json!({"data": Vec::from_iter(sizes.iter().map(|it| json!({"embedding": [it]})))})),
        };
        refusal(400, json!({"message": message}))
    })
    .await;
    let (long, embedder) = ("x".repeat(1_000_000), OpenAi::new(&server.url, "m")?.embedder("e"));
    let texts = ["", "four", &long, &long[..8000], &long[..8001], &long[..8002], "."];
    let sizes = embedder.embed(&texts).await?.concat();
    assert_eq!([sizes[1], sizes[3], sizes[5], sizes[6]], [4.0, 8000.0, 8002.0, 1.0]);
    assert!((5000.0..9000.0).contains(&sizes[2]));
    Ok(())
}

#[tokio::test]
async fn a_config_list_of_autogens_reaches_azure_and_names_models_by_tags() -> Result<()> {
    let server = Mock::replying([said("Hi")]).await;
    let config =
        |list| Models::from_config(&serde_json::from_value::<Vec<ModelConfig>>(list).unwrap());
    let azure = server.url.trim_end_matches("v1");
    let models = config(json!([
        {"model": "small", "api_type": "mistral", "api_key": "key", "tags": ["cheap"]},
        {"model": "gpt-4.1", "api_type": "azure", "base_url": azure, "api_key": "secret", "api_version": "2024-10-21", "tags": ["tool", "cheap"]},
    ]))?;
    assert_eq!(models.select(Some("cheap")).name(), "small");
    models.select(Some("tool")).complete(&"Hi".into(), None).await?;
    let head = server.requests().remove(0).head;
    assert!(
        head.starts_with(
            "POST /openai/deployments/gpt-4.1/chat/completions?api-version=2024-10-21 "
        ),
        "{head}"
    );
    assert!(head.contains("api-key: secret") && !head.contains("Bearer"), "{head}");
    for (entry, cause) in [
        (json!({"model": "m", "api_type": "acme"}), "acme"),
        (json!({"model": "m", "api_type": "azure"}), "base_url"),
    ] {
        assert!(config(json!([entry])).unwrap_err().to_string().contains(cause));
    }
    Ok(())
}
