//! Routes of a program's own.

use agentbus::MemoryStore;
use agentbus::prelude::*;
use agentbus_serve::{AgentService, Gateway, HttpError, Session};
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use http_body_util::BodyExt;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tracing_subscriber::layer::SubscriberExt;

use crate::support::*;

const ANN: (&str, &str) = ("user", "ann");
const BO: (&str, &str) = ("user", "bo");

fn gateway(world: &World) -> Gateway {
    Gateway::new(&world.runtime, |it| Some(it.headers.get("user")?.to_str().ok()?.into()))
}

fn app(world: &World, gateway: Gateway) -> Router {
    let say = async |session: Session, Path(key): Path<String>, Json(say): Json<Say>| {
        session.send(say, ("speaker", key)).await
    };
    let stream =
        async |session: Session, Json(say): Json<Say>| session.stream::<Word, _>(say, "speaker/a");
    let (for_start, for_attach) = (world.runs.clone(), world.runs.clone());
    let start = move |session: Session, Path(id): Path<String>, Json(say): Json<Say>| async move {
        session.start(&for_start, &id, say, "speaker/a").await
    };
    let attach = move |session: Session, Path(id): Path<String>| async move {
        session.attach(&for_attach, &id, "speaker/a").await
    };
    let routes = Router::new().route("/say/{key}", post(say)).route("/stream", post(stream));
    routes.route("/runs/{id}", post(start).get(attach)).with_state(gateway)
}

#[tokio::test(start_paused = true)]
async fn an_idempotency_key_is_its_callers_message_id() -> Result<()> {
    let world = World::new(Some(&MemoryStore::new())).await?;
    let (app, key) = (app(&world, gateway(&world)), ("idempotency-key", "k"));
    for (user, expected) in [(ANN, "ann 1"), (BO, "bo 2"), (ANN, "ann 1")] {
        assert_eq!(text(call(&app, "POST /say/a", &[user, key], json!("a")).await).await, expected);
    }
    assert_eq!(
        call(&app, "POST /say/a", &[ANN, key], json!("b")).await.status(),
        StatusCode::CONFLICT
    );
    let long = ("idempotency-key", &*"k".repeat(257));
    assert_eq!(
        call(&app, "POST /say/a", &[ANN, long], json!("a")).await.status(),
        StatusCode::BAD_REQUEST
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn errors_have_their_statuses_and_no_detail() -> Result<()> {
    let world = World::new(None).await?;
    let app = app(&world, gateway(&world).timeout(5 * SECOND).message_limit(2));
    let long = format!("POST /say/{}", "x".repeat(5000));
    for (line, headers, said, status) in [
        ("POST /say/a", &[][..], "a", 401),
        (&long, &[ANN], "a", 400),
        ("POST /say/a", &[ANN], "!fail", 500),
        ("POST /say/a", &[ANN], "a b c d e f", 504),
        ("POST /say/a", &[ANN], "!ask !ask", 422),
    ] {
        let response = call(&app, line, headers, json!(said)).await;
        assert_eq!(response.status(), status, "{said}");
        let body = text(response).await;
        assert!(!body.contains("sesame") && !body.contains("speaker"), "{body}");
    }
    let events = text(call(&app, "POST /stream", &[ANN], json!("a !fail")).await).await;
    assert_eq!(
        field(&events, "data"),
        [r#""a""#, r#"{"error":"something has gone wrong","status":500}"#]
    );
    world.runtime.close().await?;
    assert_eq!(
        call(&app, "POST /say/a", &[ANN], json!("a")).await.status(),
        StatusCode::SERVICE_UNAVAILABLE
    );
    assert_eq!(HttpError::not_found().status(), StatusCode::NOT_FOUND);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_cancels_its_request() -> Result<()> {
    let world = World::new(None).await?;
    let app = app(&world, gateway(&world));
    assert!(
        timeout(SECOND * 3 / 2, call(&app, "POST /say/a", &[ANN], json!("a b c"))).await.is_err()
    );
    let service = AgentService::new(&world.runtime, "speaker/a")?;
    assert!(timeout(SECOND * 3 / 2, service.clone().oneshot(Say("a b c".into()))).await.is_err());
    assert_eq!(service.oneshot(Say("a".into())).await?, "nobody 1");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_run_is_joined_again_by_its_caller_alone() -> Result<()> {
    let world = World::new(Some(&MemoryStore::new())).await?;
    let app = app(&world, gateway(&world));
    let mut body = call(&app, "POST /runs/1", &[ANN], json!("a\nb c d")).await.into_body();
    let first = body.frame().await.unwrap().unwrap().into_data().unwrap();
    let first = str::from_utf8(&first).unwrap();
    assert_eq!(field(first, "data"), [r#""a\nb""#]);
    drop(body);
    sleep(600 * SECOND).await;

    let get = async |user, last| {
        call(&app, "GET /runs/1", &[user, ("last-event-id", last)], Value::Null).await
    };
    let rest = text(get(ANN, field(first, "id")[0]).await).await;
    assert_eq!(field(&rest, "data"), [r#""c""#, r#""d""#, r#""ann 1""#]);
    assert_eq!(
        field(&text(get(ANN, "9-ff").await).await, "event"),
        ["reset", "value", "value", "value", "done"]
    );
    assert_eq!(get(ANN, "nonsense").await.status(), StatusCode::BAD_REQUEST);
    assert_eq!(get(BO, "").await.status(), StatusCode::NOT_FOUND);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stalls_delays_nobody_and_counts_as_a_stream() -> Result<()> {
    let world = World::new(None).await?;
    let (app, said) = (app(&world, gateway(&world).max_streams(2)), json!(["a"; 3000].join(" ")));
    let stalled = call(&app, "POST /runs/1", &[ANN], said).await;
    let other = call(&app, "GET /runs/1", &[ANN], Value::Null).await;
    let refused = call(&app, "POST /runs/2", &[ANN], json!("a")).await;
    assert!(
        refused.status() == StatusCode::TOO_MANY_REQUESTS
            && refused.headers().contains_key("retry-after")
    );
    let began = tokio::time::Instant::now();
    assert_eq!(field(&text(other).await, "id").len(), 3000);
    assert!(began.elapsed() < 3005 * SECOND);
    assert_eq!(field(&text(stalled).await, "id").len(), 3000);
    assert_eq!(
        call(&app, "GET /runs/2", &[ANN], Value::Null).await.status(),
        StatusCode::NOT_FOUND
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_loopback_gateway_refuses_pages_from_elsewhere() -> Result<()> {
    let world = World::new(None).await?;
    let app = app(&world, Gateway::loopback(&world.runtime, "me"));
    for (header, status) in [
        (("host", "localhost:3000"), 200),
        (("host", "[::1]:3000"), 200),
        (("origin", "http://127.0.0.1:5173"), 200),
        (("host", "shop.example"), 401),
        (("origin", "https://localhost.example"), 401),
        (("origin", "null"), 401),
    ] {
        assert_eq!(
            call(&app, "POST /say/a", &[header], json!("a")).await.status(),
            status,
            "{header:?}"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_request_and_a_run_continue_the_clients_trace() -> Result<()> {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    // With only one dispatcher, tracing asks that of the thread which first meets a span, and that may be another test's.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _guard = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let world = World::new(Some(&MemoryStore::new())).await?;
    let app = app(&world, gateway(&world));
    for (line, trace) in [("POST /say/a", "1".repeat(32)), ("POST /runs/1", "2".repeat(32))] {
        exporter.reset();
        let parent = format!("00-{trace}-{}-01", "3".repeat(16));
        text(call(&app, line, &[ANN, ("traceparent", &parent)], json!("a")).await).await;
        world.runtime.idle().await?;
        let spans = exporter.get_finished_spans().unwrap();
        let speakers =
            spans.iter().find(|it| it.attributes.iter().any(|it| it.value.as_str() == "speaker/a"));
        assert_eq!(speakers.unwrap().span_context.trace_id().to_string(), trace, "{line}");
    }
    Ok(())
}
