//! Tools and the tool loop.

use agentbus_llm::*;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::support::*;

async fn run<S: Send>(
    settings: ToolLoop,
    script: &Scripted,
    tools: Toolset<S>,
    state: &mut S,
) -> (Result<LoopOutcome, Error>, Vec<String>) {
    let mut request = ChatRequest::from("Go");
    let outcome = settings.run(&model(script), &tools, &mut request, state, None).await;
    assert_valid(&request.messages);
    let results = request.messages.iter().filter(|it| it.role() == Role::Tool);
    (outcome, results.map(|it| it.text().into_owned()).collect())
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Nap {
    seconds: u32,
}

/// It gives the second in which it ends.
fn nap<S>() -> Tool<S> {
    let began = Instant::now();
    Tool::new("nap", "", async move |Nap { seconds }| {
        sleep(SECOND * seconds).await;
        Ok(began.elapsed().as_secs())
    })
}

fn count() -> Tool<u32> {
    Tool::with_state("count", "", async |count: &mut u32, (), _| {
        *count += 1;
        Ok(*count)
    })
}

fn naps(seconds: u32) -> (&'static str, Value) {
    ("nap", json!({ "seconds": seconds }))
}

#[tokio::test(start_paused = true)]
async fn calls_overlap_up_to_the_limit_and_their_results_keep_their_order() {
    for (parallel, ends) in [(8, ["3", "2", "1"]), (2, ["3", "2", "3"]), (1, ["3", "5", "6"])] {
        let script = Scripted::new().say(ChatResponse::calling([3, 2, 1].map(naps))).say("Done");
        let (outcome, results) = run(
            ToolLoop::new().max_concurrent(parallel),
            &script,
            Toolset::new().with(nap()),
            &mut (),
        )
        .await;
        assert_eq!(results, ends);
        assert_eq!(
            Vec::from_iter(outcome.unwrap().observations.iter().map(Observation::text)),
            ends
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_with_state_runs_alone_and_in_order() {
    let calls = ChatResponse::calling([
        naps(1),
        naps(2),
        ("count", json!({})),
        naps(1),
        ("count", json!(null)),
    ]);
    let (script, mut counted) = (Scripted::new().say(calls).say("Done"), 0);
    let (_, results) =
        run(ToolLoop::new(), &script, Toolset::from_iter([nap(), count()]), &mut counted).await;
    assert_eq!((results, counted), (["1", "2", "1", "3", "2"].map(String::from).to_vec(), 2));
}

#[tokio::test]
async fn bad_arguments_an_unknown_tool_and_a_recoverable_error_go_back_to_the_model() {
    let mut calls = ChatResponse::calling([
        ("get_wether", json!({})),
        ("get_weather", json!({"town": "Oslo"})),
        ("get_weather", json!({"city": "Atlantis"})),
    ]);
    calls.message = calls.message.with_tool_call(ToolCall::new("x", "get_weather", "{\"city\": "));
    let script = Scripted::new().say(calls).say("Sorry");
    let (outcome, results) =
        run(ToolLoop::new(), &script, Toolset::new().with(weather()), &mut ()).await;
    assert_eq!(outcome.unwrap().text, "Sorry");
    for (result, fault) in results.iter().zip([
        "the tools are",
        "'town' was unexpected",
        "no such city",
        "not valid JSON",
    ]) {
        assert!(
            serde_json::from_str::<Value>(result).unwrap()["error"]
                .as_str()
                .unwrap()
                .contains(fault),
            "{result}"
        );
    }
    assert_eq!(texts(&script.requests()[1].messages[2..]), results);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_ends_the_loop_and_leaves_a_valid_conversation() {
    let burn = Tool::new("burn", "", async |()| Err::<(), _>(ToolError::fatal("on fire")));
    let calls = [naps(9), ("burn", json!({})), naps(1)];
    let script = Scripted::new().say(ChatResponse::calling(calls));
    let (outcome, results) =
        run(ToolLoop::new().max_concurrent(2), &script, Toolset::from_iter([nap(), burn]), &mut ())
            .await;
    assert_eq!(format!("{:?}", outcome.unwrap_err()), "Tool: the tool `burn` failed: on fire");
    assert_eq!(results[0], "9");
    assert!(results[1..].iter().all(|result| result.contains("interrupted")), "{results:?}");
}

#[tokio::test(start_paused = true)]
async fn dropping_the_loop_keeps_the_results_that_had_come() {
    let (model, tools) = (
        model(&Scripted::new().say(ChatResponse::calling([9, 1].map(naps)))),
        Toolset::new().with(nap()),
    );
    let (settings, mut request, mut state) = (ToolLoop::new(), ChatRequest::from("Go"), ());
    tokio::time::timeout(SECOND * 2, settings.run(&model, &tools, &mut request, &mut state, None))
        .await
        .unwrap_err();
    assert_valid(&request.messages);
    assert!(
        request.messages[2].text().contains("interrupted") && request.messages[3].text() == "1"
    );
}

#[tokio::test]
async fn a_call_that_is_not_approved_does_not_run() {
    let only_first =
        |call: &ToolCall| if call.id() == "call_0" { Ok(()) } else { Err("once is enough".into()) };
    let (script, mut counted) = (
        Scripted::new()
            .say(ChatResponse::calling([("count", json!({})), ("count", json!({}))]))
            .say("Ok"),
        0,
    );
    let (_, results) = run(
        ToolLoop::new().approver(only_first),
        &script,
        Toolset::new().with(count()),
        &mut counted,
    )
    .await;
    assert_eq!(
        (results[1].as_str(), counted),
        (r#"{"error":"the call was not approved: once is enough"}"#, 1)
    );
}

#[tokio::test]
async fn a_final_tool_ends_the_loop_when_it_succeeds_and_displaces_other_calls() {
    let turn = |city| {
        ChatResponse::calling([("count", json!({})), ("get_weather", json!({ "city": city }))])
    };
    let (script, mut counted) = (Scripted::new().say(turn("Atlantis")).say(turn("Oslo")), 0);
    let (outcome, _) = run(
        ToolLoop::new(),
        &script,
        Toolset::from_iter([count(), weather().ends_loop_alone()]),
        &mut counted,
    )
    .await;
    let Ending::Tool(last) = outcome.unwrap().ending else { panic!("it ended otherwise") };
    assert_eq!((last.turn, last.text().as_str(), counted), (2, "Sunny in Oslo", 0));
}

#[tokio::test]
async fn a_required_tool_gets_one_correction_in_each_turn() {
    let script = saying(&["a", "b", "c", "d", "unused"]);
    let outcome = run(
        ToolLoop::new().max_turns(2).require_tool("Call it."),
        &script,
        Toolset::new(),
        &mut (),
    )
    .await
    .0
    .unwrap();
    assert_eq!(
        (outcome.ending, outcome.text.as_str(), outcome.usage),
        (Ending::TurnLimit, "d", None)
    );
    assert_eq!(texts(&script.requests()[1].messages), ["Go", "a", "Call it."]);
}

#[tokio::test]
async fn a_long_result_is_cut_with_a_note() {
    let script = Scripted::new().call("get_weather", json!({"city": "Århus"})).say("Ok");
    let (_, results) =
        run(ToolLoop::new().max_result_bytes(10), &script, Toolset::new().with(weather()), &mut ())
            .await;
    assert_eq!(results, ["Sunny in ... [cut from 15 bytes]"]);
}

#[tokio::test]
async fn result_that_is_not_finite_goes_to_the_model_as_an_error_and_not_as_null() {
    let script = Scripted::new().call("means", json!({})).say("Done");
    let means = Tool::new("means", "", async |()| Ok([1.0, f64::NAN]));
    let (_, results) = run(ToolLoop::new(), &script, Toolset::new().with(means), &mut ()).await;
    assert!(results[0].contains("`[1]`") && results[0].contains("NaN"), "{results:?}");
}

#[tokio::test(start_paused = true)]
async fn a_null_that_the_schema_refuses_counts_as_left_out() {
    let flag = json!({ "type": "boolean" });
    let inner = json!({ "type": "object", "properties": { "c/d": flag } });
    let properties =
        json!({ "a": flag, "b": flag, "inner": inner, "note": { "type": ["string", "null"] } });
    let echo = Tool::new("echo", "", async |it: serde_json::Value| Ok(it))
        .parameters(json!({ "type": "object", "properties": properties, "required": ["a"] }));
    let tools = Toolset::new().with(echo);
    let arguments = json!({ "a": true, "b": null, "inner": { "c/d": null }, "note": null });
    assert_eq!(
        tools.call("echo", arguments, &mut (), None).await.unwrap(),
        json!({ "a": true, "inner": {}, "note": null })
    );
    let error = tools.call("echo", json!({ "a": null }), &mut (), None).await.unwrap_err();
    assert!(error.to_string().contains("`a`: null is not of type"), "{error}");
}
