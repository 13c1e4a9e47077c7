use std::path::Path;

use agentbus::Runtime;
use agentbus_llm::Model;
use agentbus_sim::{EnvRequest, Profile, Simulation, World};
use agentbus_workspace::{Persons, Setup, SpanExt, TraceLayer};
use serde_json::{Value, json};
use tracing::instrument::WithSubscriber;
use tracing_subscriber::layer::SubscriberExt;

use crate::support::*;

/// Runs `work` with a layer, and gives the spans in the order of their starts.
pub(crate) async fn spans_of(run: &Path, work: impl Future<Output = ()>) -> Vec<Value> {
    // With only one subscriber about, `tracing` would let other tests' threads turn its spans off.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let layer = TraceLayer::new(run).unwrap();
    work.with_subscriber(tracing_subscriber::registry().with(layer.clone())).await;
    layer.flush().await.unwrap();
    let mut spans = Vec::new();
    for (path, text) in files_in(&run.join("trace")) {
        for span in text.lines().map(|line| line.parse::<Value>().unwrap()) {
            let shard = &span["trace_id"].as_str().unwrap()[..2];
            assert!(path.ends_with(format!("trace_{shard}.jsonl")));
            spans.push(span);
        }
    }
    spans.sort_by_key(|span| span["start_time_unix_nano"].as_u64());
    spans
}

/// The names from the root down to this span.
fn lineage(span: &Value, spans: &[Value]) -> String {
    let name = span["name"].as_str().unwrap();
    let parent = spans.iter().find(|other| other["span_id"] == span["parent_span_id"]);
    parent.map_or(name.to_owned(), |parent| format!("{} > {name}", lineage(parent, spans)))
}

#[tokio::test]
async fn a_steps_spans_nest_and_reach_into_the_environment() {
    let home = Home::new(json!({})).await;
    let replies = [call("ask_env", json!({"instruction": "Look"})), "Water.".into()];
    let spans = spans_of(home.run.path(), async { drop(home.step(replies).await) }).await;

    let lineages: Vec<_> = spans.iter().map(|span| lineage(span, &spans)).collect();
    for end in ["llm.completion", "react.tool", "react.tool > env.ask"] {
        let expected = format!("agent.step > react.loop > react.turn > {end}");
        assert!(lineages.contains(&expected), "{lineages:#?}");
    }
    for span in &spans {
        let digits = ["trace_id", "span_id"].map(|id| span[id].as_str().unwrap().len());
        assert_eq!((digits, &span["trace_id"]), ([32, 16], &spans[0]["trace_id"]));
        assert_eq!(span["status"], json!({"code": "ok", "message": ""}));
        assert_eq!((&span["resource"]["agent.id"], &span["kind"]), (&json!(7), &json!("internal")));
        assert!(span["end_time_unix_nano"].as_u64() >= span["start_time_unix_nano"].as_u64());
        assert!(span["events"].is_array() && span["scope"]["name"].is_string());
    }
}

#[tokio::test]
async fn spans_close_on_failure_with_its_message() {
    let home = Home::new(json!({})).await;
    drop(
        home.model.clone().call("fly", json!({})).fail(agentbus_llm::Error::provider(500, "down")),
    );
    let asking = async { assert!(home.open().await.ask("Well?", None).await.is_err()) };
    let spans = spans_of(home.run.path(), asking).await;
    let failed: Value = spans.into_iter().filter(|it| it["status"]["code"] == "error").collect();
    let names = json!(["agent.ask", "react.loop", "react.tool", "llm.completion"]);
    assert_eq!(each(&failed, "name"), names);
    assert!(failed[0]["status"]["message"].as_str().unwrap().contains("down"));
}

#[tokio::test]
async fn a_span_inherits_its_parent_unless_given_ids_and_takes_end_attributes() {
    let home = Home::new(json!({})).await;
    let (toolbox, trace_id, parent) = (home.toolbox(), "ab".repeat(16), "cd".repeat(8));
    let spans = spans_of(home.run.path(), async {
        drop(tracing::debug_span!("unrelated"));
        toolbox.trace_span("baking").in_scope(|| {
            tracing::debug_span!("oven", loaves = tracing::field::Empty).record("loaves", 12);
        });
        toolbox.ask_env(EnvRequest::observe().trace(&trace_id, &parent), None).await.unwrap();
    })
    .await;
    let [_, oven, asked] = &spans[..] else { panic!("{spans:#?}") };
    assert_eq!(
        (&*lineage(oven, &spans), &oven["attributes"]),
        ("baking > oven", &json!({"loaves": 12}))
    );
    assert_eq!(json!([asked["trace_id"], asked["parent_span_id"]]), json!([trace_id, parent]));
}

#[tokio::test]
async fn an_agents_span_gives_its_ids_and_takes_a_parent_attributes_and_an_error() {
    let home = Home::new(json!({})).await;
    let toolbox = home.toolbox();
    assert_eq!(toolbox.trace_span("unwritten").ids(), None);
    let spans = spans_of(home.run.path(), async {
        let baking = toolbox.trace_span("baking");
        let (trace_id, span_id) = baking.set_attribute("flour", "rye").ids().unwrap();
        toolbox.trace_span_in("oven", &trace_id, &span_id).record("error", "it is cold");
        baking.set_attribute("loaves", [12, u64::MAX]);
    })
    .await;
    let [baking, oven] = &spans[..] else { panic!("{spans:#?}") };
    assert_eq!(baking["attributes"], json!({"flour": "rye", "loaves": [12, u64::MAX]}));
    assert_eq!(
        (&*lineage(oven, &spans), &oven["trace_id"]),
        ("baking > oven", &baking["trace_id"])
    );
    assert_eq!(oven["status"], json!({"code": "error", "message": "it is cold"}));
}

#[tokio::test]
async fn a_step_in_a_simulation_has_one_step_span() {
    let run = tempfile::tempdir().unwrap();
    let layer = TraceLayer::new(run.path()).unwrap();
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _guard =
        tracing::subscriber::set_default(tracing_subscriber::registry().with(layer.clone()));
    let world = World::new().model(Model::new(routine()));
    let town = Simulation::builder(Runtime::single_threaded(), world);
    let persons = Persons::new(run.path(), Setup::new());
    town.agents("person", persons, [Profile::new(1)]).start().await.unwrap().step().await.unwrap();
    layer.flush().await.unwrap();
    let text: String = files_in(&run.path().join("trace")).into_values().collect();
    assert_eq!(["\"agent.step\"", "\"react.loop\""].map(|name| text.matches(name).count()), [1, 1]);
}

#[tokio::test]
async fn flush_reports_spans_that_could_not_be_written() {
    let home = Home::new(json!({})).await;
    home.write("../../trace", "a file where the folder belongs");
    let layer = TraceLayer::new(home.run.path()).unwrap();
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    home.step([]).with_subscriber(tracing_subscriber::registry().with(layer.clone())).await;
    assert!(layer.flush().await.unwrap_err().to_string().contains("trace"));
}
