//! Timeouts, retries, limits, the cache, and record and replay.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use agentbus::prelude::*;
use agentbus_llm::{self as llm, *};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::Instant;

use crate::mock::{Mock, Reply, Request, events, said};
use crate::support::*;

fn busy(seconds: u32) -> llm::Error {
    llm::Error::provider(429, "busy").with_retry_after(SECOND * seconds)
}

/// A model that notes the second in which each call starts.
fn clocked(starts: &Notes) -> Scripted {
    let (starts, began) = (starts.clone(), Instant::now());
    Scripted::from_fn(move |_| {
        starts.add(began.elapsed().as_secs());
        Ok("ok".into())
    })
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_times_out_by_the_layer_or_by_its_request() {
    let slow = model(&saying(&["1", "2"]).latency(SECOND * 9));
    let by_request = slow.complete(&ChatRequest::from("Hi").timeout(SECOND), None).await;
    let by_layer = slow.timeout(SECOND).complete(&"Hi".into(), None).await;
    assert_eq!(
        [by_request, by_layer].map(|it| it.unwrap_err().kind()),
        [llm::ErrorKind::Timeout; 2]
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_as_long_as_it_is_asked_to() {
    let starts = Notes::default();
    let model = model(&clocked(&starts).fail(busy(7)).fail(busy(20))).retry(RetryPolicy::default());
    model.complete(&"Hi".into(), None).await.unwrap();
    assert_eq!(starts.all(), ["27"]);
}

#[tokio::test(start_paused = true)]
async fn retries_are_bounded_and_only_for_what_may_pass() {
    for (error, calls) in [
        (llm::Error::provider(503, ""), 4),
        (llm::Error::provider(400, ""), 1),
        (busy(3600), 1),
        (busy(50), 3),
    ] {
        let status = error.status();
        let script = Scripted::from_fn(move |_| Err(error.clone()));
        let failed =
            model(&script).retry(RetryPolicy::default()).complete(&"Hi".into(), None).await;
        assert_eq!((failed.unwrap_err().status(), script.requests().len()), (status, calls));
    }
}

#[tokio::test]
async fn a_stream_is_retried_only_until_its_first_piece() {
    let cut = |text| Reply::stream([events(&[json!({"choices": [{"delta": {"content": text}}]})])]);
    let server = Mock::replying([cut(""), cut("Half"), said("unused")]).await;
    let model = client(&server).retry(RetryPolicy::default().first_wait(SECOND / 1000));
    let (result, deltas) = stream(&model, &"Hi".into()).await;
    assert_eq!(
        (result.unwrap_err().kind(), deltas),
        (llm::ErrorKind::Incomplete, vec![Delta::Text("Half".into())])
    );
    assert_eq!(server.requests().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_limiter_is_shared_and_bounds_both_rate_and_overlap() {
    let (starts, request) = (Notes::default(), ChatRequest::from("Hi"));
    let limiter = Limiter::new().max_concurrent(2).rate(3, SECOND * 10);
    let models = [(); 2].map(|()| model(&clocked(&starts).latency(SECOND)).limit(limiter.clone()));
    join_all((0..7).map(|n| models[n % 2].complete(&request, None))).await;
    assert_eq!(starts.all(), ["0", "0", "1", "10", "10", "11", "20"]);
}

#[tokio::test(start_paused = true)]
async fn one_429_holds_back_every_caller() {
    let (starts, request) = (Notes::default(), ChatRequest::from("Hi"));
    let model = model(&clocked(&starts).fail(busy(5))).limit(Limiter::new());
    join_all((0..3).map(|_| model.complete(&request, None))).await;
    assert_eq!(starts.all(), ["5", "5"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_hundred_agents_stay_within_a_shared_limit_and_all_finish_despite_429s() {
    const AT_ONCE: usize = 8;
    const RATE: usize = 50;
    let counts = Arc::new([(); 3].map(|()| AtomicUsize::new(0)));
    let (shared, period, began) = (counts.clone(), SECOND / 10, Instant::now());
    let server = Mock::start(move |request: Request| {
        let counts = shared.clone();
        async move {
            let [calls, open, most_open] = &*counts;
            let call = calls.fetch_add(1, SeqCst);
            most_open.fetch_max(open.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(SECOND / 500).await;
            open.fetch_sub(1, SeqCst);
            // A slow machine only makes calls later, so this cannot fail by chance.
            match call {
                _ if began.elapsed() < period * (call / RATE) as u32 => {
                    Reply::status(400, "over the rate")
                }
                _ if call % 5 == 0 => Reply::status(429, "busy").header("retry-after-ms", "2"),
                _ => said(request.body["messages"][0]["content"].as_str().unwrap()),
            }
        }
    })
    .await;
    let limiter = Limiter::new().max_concurrent(AT_ONCE).rate(RATE, period);
    let model =
        client(&server).limit(limiter).retry(RetryPolicy::new(20).first_wait(SECOND / 1000));
    let runtime = Runtime::multi_threaded();
    Conversational::new("a", "", model).register(&runtime).await.unwrap();
    runtime.start().await.unwrap();

    let check = async |n| {
        assert_eq!(ask(&runtime, &format!("a/{n}"), format!("{n}")).await.text(), format!("{n}"))
    };
    join_all((0..500).map(check)).await;
    assert_eq!(counts[0].load(SeqCst), 625);
    assert!(counts[2].load(SeqCst) <= AT_ONCE);
}

#[tokio::test(start_paused = true)]
async fn the_cache_joins_equal_requests_and_forgets_failures_and_the_oldest() {
    let paid = ChatResponse::from("1").with_usage(Usage::new(1, 1));
    let script = Scripted::new().fail(busy(0)).say(paid).say("2").say("3").latency(SECOND);
    let (model, a, b) =
        (model(&script).cache(1), ChatRequest::from("a"), ChatRequest::from("a").temperature(1.0));
    assert!(model.complete(&a, None).await.is_err());
    let both = join_all([model.complete(&a, None), model.complete(&a, None)]).await;
    assert_eq!(
        Vec::from_iter(both.into_iter().map(|it| it.unwrap().usage.unwrap().total())),
        [2, 0]
    );
    assert_eq!(stream(&model, &a).await.1, [Delta::Text("1".into())]);
    assert_eq!(model.complete(&b, None).await.unwrap().text(), "2");
    assert_eq!(model.complete(&a, None).await.unwrap().text(), "3");
}

#[tokio::test(start_paused = true)]
async fn a_replay_gives_each_agent_its_own_answers_failures_and_timeouts_in_any_order() {
    let folder = tempfile::tempdir().unwrap();
    let tape = folder.path().join("tape.jsonl");
    let script = saying(&["one", "two"]).fail(busy(1)).say("late").latency(SECOND * 2);
    let mut runs = Vec::new();
    for keys in [["1", "2", "3", "4"], ["4", "3", "2", "1"]] {
        let model =
            if runs.is_empty() { model(&script).record(&tape) } else { Model::replay(&tape) };
        let (runtime, mut answers) = (started().await, std::collections::BTreeMap::new());
        let model = model.unwrap();
        Conversational::new("a", "", model.clone()).register(&runtime).await.unwrap();
        Conversational::new("hasty", "", model.timeout(SECOND)).register(&runtime).await.unwrap();
        for key in keys {
            let answer = runtime
                .send(AgentMessage::new("Hi"), (if key == "4" { "hasty" } else { "a" }, key))
                .await;
            let kind = |error| llm::Error::find(&error).unwrap().kind();
            answers.insert(key, answer.map(|it| it.unwrap().text().to_owned()).map_err(kind));
        }
        runs.push(Vec::from_iter(answers.into_values()));
    }
    let expected = vec![
        Ok("one".to_owned()),
        Ok("two".to_owned()),
        Err(llm::ErrorKind::Provider),
        Err(llm::ErrorKind::Timeout),
    ];
    assert_eq!(runs, [expected.clone(), expected]);
}

#[tokio::test]
async fn a_replay_reports_the_first_request_that_differs() {
    let folder = tempfile::tempdir().unwrap();
    let tape = folder.path().join("tape.jsonl");
    let recorder = model(&saying(&["1", "2"])).record(&tape).unwrap();
    for question in ["Oslo?", "Rome?"] {
        recorder.complete(&question.into(), None).await.unwrap();
    }
    let replay = Model::replay(&tape).unwrap();
    assert_eq!(replay.complete(&"Oslo?".into(), None).await.unwrap().text(), "1");
    for question in ["Bern?", "Riga?"] {
        let error = replay.complete(&question.into(), None).await.unwrap_err();
        let place = r#"differs from line 2 at /messages/0/parts/0/text: recorded "Rome?", but asked "Bern?""#;
        assert!(
            error.kind() == llm::ErrorKind::Unexpected && error.to_string().contains(place),
            "{error}"
        );
    }

    let edited =
        format!("\u{feff}{}\n", std::fs::read_to_string(&tape).unwrap()).replace('\n', "\r\n");
    std::fs::write(&tape, &edited).unwrap();
    assert_eq!(
        Model::replay(&tape).unwrap().complete(&"Rome?".into(), None).await.unwrap().text(),
        "2"
    );
    std::fs::write(&tape, edited + "{]").unwrap();
    assert!(Model::replay(&tape).unwrap_err().to_string().contains("tape.jsonl: line 4"));
}
