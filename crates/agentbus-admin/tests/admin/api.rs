//! What the routes answer.

use std::time::Duration;

use agentbus::ops::ArchiveSummary;
use reqwest::Method;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_faulty_request_is_answered_with_its_cause_and_changes_nothing() {
    let service = Service::start().await;
    service.say("fail", "diary/x").await;
    service.settle("diary/x").await;
    for (answer, status, cause) in [
        (service.get("/api/agent").await, 400, "agent"),
        (service.get("/api/agent?agent=no-slash").await, 400, "no-slash"),
        (service.get("/api/agent?agent=diary/y").await, 404, "diary/y"),
        (service.get("/api/agents?after=nonsense").await, 400, "cursor"),
        (service.get("/api/agnets").await, 404, "route"),
        (service.get("/api/erase").await, 405, "method"),
        (service.get("/api/agents?limit=-1").await, 400, "limit"),
        (
            service.post("/api/dead-letters/discard", json!({ "prefx": "other/" })).await,
            422,
            "prefx",
        ),
        (service.post("/api/dead-letters/discard", json!([])).await, 422, "expected a map"),
        (
            service.post("/api/cancel", json!({ "agent": "diary/x", "at_least": -1 })).await,
            400,
            "at_least",
        ),
        (service.post("/api/reminders/cancel", json!({ "id": "1" })).await, 400, "reminder"),
        (service.post("/api/erase", json!({ "agents": ["diary/x", "y"] })).await, 422, "type/key"),
    ] {
        assert!(
            answer.0 == status && answer.1["error"].as_str().unwrap().contains(cause),
            "{answer:?}"
        );
    }
    assert_eq!(
        service.get("/api/dead-letters?prefix=diary/&limit=5").await.1["items"][0]["message"]["json"],
        "fail"
    );
}

#[tokio::test]
async fn prometheus_gets_each_types_gauges_counters_and_histograms() {
    let service = Service::start().await;
    for text in ["one", "fail"] {
        service.say(text, "diary/x").await;
    }
    service.settle("diary/x").await;
    let text = service
        .request(Method::GET, "/metrics")
        .bearer_auth(TOKEN)
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    for line in [
        "# TYPE agentbus_residents gauge",
        r#"agentbus_residents{agent_type="diary"} 1"#,
        r#"agentbus_messages_delivered_total{agent_type="diary"} 2"#,
        r#"agentbus_messages_failed_total{agent_type="diary"} 1"#,
        "# TYPE agentbus_handler_seconds histogram",
        r#"agentbus_queue_seconds_bucket{agent_type="diary",le="+Inf"} 2"#,
        r#"agentbus_handler_seconds_bucket{agent_type="diary",le="500"} 2"#,
        r#"agentbus_commit_seconds_count{agent_type="diary"} 1"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in\n{text}");
    }
}

#[tokio::test]
async fn the_health_check_fails_while_the_runtime_is_stopped() {
    let service = Service::start().await;
    assert_eq!(service.get("/health").await, (200, json!({ "ready": true, "faults": [] })));
    service.runtime.stop().await.unwrap();
    assert_eq!(
        service.get("/health").await,
        (503, json!({ "ready": false, "faults": ["the runtime is not running"] }))
    );
}

#[tokio::test]
async fn there_is_one_backup_at_a_time_and_a_client_that_leaves_ends_its_own() {
    let service = Service::start().await;
    for n in 0..8 {
        service.runtime.send(Say("x".repeat(4 << 20)), format!("diary/{n}")).await.unwrap();
    }
    let download = || service.request(Method::GET, "/api/backup").bearer_auth(TOKEN).send();
    let unread = download().await.unwrap();
    assert_eq!(
        service.get("/api/backup").await,
        (409, json!({ "error": "another backup is under way" }))
    );
    drop(unread);
    let archive = loop {
        match download().await.unwrap().error_for_status() {
            Ok(response) => break response.bytes().await.unwrap(),
            Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
        }
    };
    assert_eq!(ArchiveSummary::read(&archive[..]).await.unwrap().states, 8);
}
