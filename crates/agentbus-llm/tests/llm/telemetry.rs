//! Spans as a collector gets them from OpenTelemetry's OTLP exporter.

use agentbus::{Result, Runtime};
use agentbus_llm::*;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::trace::SdkTracerProvider;
use serde_json::{Value, json};
use tracing::Instrument;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;

use crate::mock::{Mock, Reply};
use crate::store::Watched;
use crate::support::*;

/// The spans of `work` at the level `INFO`, in the order of their starts.
async fn exported(work: impl Future<Output = Result<()>>) -> Result<Vec<Value>> {
    let collector = Mock::start(|_| std::future::ready(Reply::json(json!({})))).await;
    #[allow(deprecated, reason = "the exporter's client needs one, though it uses no TLS here")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let exporter = SpanExporter::builder().with_http().with_protocol(Protocol::HttpJson);
    let exporter = exporter.with_endpoint(format!("{}/traces", collector.url)).build().unwrap();
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("tests"));
    // With one subscriber, a span that another test's thread meets first would stay off.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let guard = tracing::subscriber::set_default(
        tracing_subscriber::registry().with(LevelFilter::INFO).with(layer),
    );
    work.await?;
    drop(guard);
    tokio::task::spawn_blocking(move || provider.shutdown()).await.unwrap().unwrap();
    let spans = |it: crate::mock::Request| {
        it.body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone()
    };
    let mut spans = Vec::from_iter(collector.requests().into_iter().flat_map(spans));
    spans.sort_by_key(|it| it["startTimeUnixNano"].as_str().map(str::to_owned));
    Ok(spans)
}

fn lineage(span: &Value, spans: &[Value]) -> String {
    let (name, parent) = (
        span["name"].as_str().unwrap(),
        spans.iter().find(|it| it["spanId"] == span["parentSpanId"]),
    );
    parent.map_or(name.to_owned(), |parent| format!("{} > {name}", lineage(parent, spans)))
}

fn attribute(span: &Value, key: &str) -> Value {
    let found = span["attributes"].as_array().unwrap().iter().find(|it| it["key"] == key);
    found.map_or(Value::Null, |it| it["value"].clone())
}

fn completion(message: Value) -> Reply {
    let usage = json!({"prompt_tokens": 30, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 20}});
    Reply::json(json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}))
}

async fn server() -> Mock {
    let call = |city: &str| json!({"id": city.len(), "function": {"name": "get_weather", "arguments": {"city": city}}});
    let calls = json!({"tool_calls": [call("Timbuktu city"), call("Atlantis")]});
    Mock::replying([completion(calls), completion(json!({"content": "Take a parasol."}))]).await
}

async fn ask_the_adviser(runtime: Runtime, model: Model, is_durable: bool) -> Result<()> {
    register(
        Conversational::new("adviser", "Be discreet.", model).tool(weather()).register(&runtime),
        is_durable,
    )
    .await?;
    register(Graph::builder("trip").node("adviser").build()?.register(&runtime), is_durable)
        .await?;
    register(Team::centralized("desk", "team:trip").register(&runtime), is_durable).await?;
    runtime.start().await?;
    ask(&runtime, "team.desk/ann", "My honeymoon?")
        .instrument(tracing::info_span!("POST /trips"))
        .await;
    runtime.close().await
}

#[tokio::test]
async fn one_trace_leads_from_the_request_to_the_tool_with_token_counts_and_no_content()
-> Result<()> {
    for is_durable in [false, true] {
        let server = server().await;
        let spans =
            exported(ask_the_adviser(Watched::default().runtime(), client(&server), is_durable))
                .await?;
        let named = |name: &str| Vec::from_iter(spans.iter().filter(|it| it["name"] == name));
        let (agent, chats, tools) =
            (named("invoke_agent adviser")[0], named("chat m"), named("execute_tool get_weather"));
        let above = "POST /trips > invoke_workflow team.desk > invoke_workflow team.trip > invoke_agent adviser";
        assert_eq!((lineage(agent, &spans).as_str(), chats.len(), tools.len()), (above, 2, 2));
        assert!(
            chats.iter().chain(&tools).all(
                |it| it["parentSpanId"] == agent["spanId"] && it["traceId"] == agent["traceId"]
            )
        );
        for (span, key, kind, value) in [
            (chats[0], "gen_ai.operation.name", "string", "chat"),
            (chats[0], "gen_ai.provider.name", "string", "openai"),
            (chats[0], "gen_ai.request.model", "string", "m"),
            (chats[0], "gen_ai.usage.input_tokens", "int", "30"),
            (chats[0], "gen_ai.usage.cache_read.input_tokens", "int", "20"),
            (chats[1], "gen_ai.usage.output_tokens", "int", "4"),
            (agent, "gen_ai.usage.input_tokens", "int", "60"),
            (agent, "gen_ai.conversation.id", "string", "ann"),
            (tools[0], "gen_ai.tool.call.id", "string", "13"),
            (tools[0], "gen_ai.tool.type", "string", "function"),
            (tools[1], "error.type", "string", "tool_error"),
        ] {
            assert_eq!(attribute(span, key), json!({ format!("{kind}Value"): value }), "{key}");
        }
        assert_eq!(json!([chats[0]["kind"], tools[1]["status"]["code"]]), json!([3, 2]));
        let all = json!(spans).to_string();
        assert!(
            ["discreet", "honeymoon", "Timbuktu", "parasol", "no such city"]
                .iter()
                .all(|it| !all.contains(it)),
            "{all}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn content_is_there_for_a_model_that_asks_for_it() -> Result<()> {
    let server = server().await;
    let model = client(&server).trace_content().retry(RetryPolicy::default());
    let spans = exported(ask_the_adviser(Runtime::single_threaded(), model, false)).await?;
    let last = spans.iter().rfind(|it| it["name"] == "chat m").unwrap();
    let [input, output] = ["gen_ai.input.messages", "gen_ai.output.messages"]
        .map(|key| attribute(last, key)["stringValue"].as_str().unwrap().parse::<Value>().unwrap());
    assert_eq!(
        input[3]["parts"],
        json!([{"type": "tool_call_response", "id": "13", "response": "Sunny in Timbuktu city"}])
    );
    assert_eq!(
        output,
        json!([{"role": "assistant", "parts": [{"type": "text", "content": "Take a parasol."}], "finish_reason": "stop"}])
    );
    Ok(())
}

#[tokio::test]
async fn an_error_answer_marks_the_spans_of_the_agent_and_its_teams() -> Result<()> {
    let script = Scripted::new()
        .call("get_weather", json!({"city": "Oslo"}))
        .fail(Error::provider(503, "busy"));
    let spans =
        exported(ask_the_adviser(Watched::default().runtime(), model(&script), true)).await?;
    for name in ["invoke_agent adviser", "invoke_workflow team.trip", "invoke_workflow team.desk"] {
        let span = spans.iter().find(|it| it["name"] == name).unwrap();
        assert_eq!(attribute(span, "error.type"), json!({ "stringValue": "503" }), "{name}");
    }
    Ok(())
}
