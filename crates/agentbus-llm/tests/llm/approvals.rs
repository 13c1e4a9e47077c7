//! Calls that wait for a person.

use agentbus::{
    BoxError, CancellationToken, Delivery, ErrorKind, Intervention, MemoryStore, Payload, Result,
    Runtime, Verdict,
};
use agentbus_llm::*;
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

/// Asks for the weather in each city that it is told, and answers with the results.
fn script() -> Scripted {
    Scripted::from_fn(|request| {
        let results = request.messages.iter().rev().take_while(|it| it.role() == Role::Tool);
        let results = results.fold(String::new(), |all, it| format!("{} {all}", it.text()));
        let cities = request.messages.last().unwrap().text();
        let calls = cities.split(' ').map(|city| ("get_weather", json!({ "city": city })));
        Ok(if results.is_empty() { ChatResponse::calling(calls) } else { results.trim().into() })
    })
}

async fn register(runtime: &Runtime, approvals: Approvals) -> Result<()> {
    for name in ["a", "b"] {
        let agent = Conversational::new(name, "", model(&script()))
            .tool(weather())
            .direct_calls(["get_weather"]);
        let agent = agent.tool_loop(ToolLoop::new().approver(approvals.clone()));
        agent.register(runtime).durable().await?;
    }
    runtime.start().await
}

async fn desk(store: &MemoryStore, approvals: Approvals) -> Result<(Runtime, Human)> {
    let runtime = Runtime::builder().store(store.clone()).single_threaded();
    Approvals::register(&runtime).await?;
    let human = Human::join(&runtime, "1").await?;
    register(&runtime, approvals).await?;
    Ok((runtime, human))
}

async fn pending(runtime: &Runtime) -> Vec<Approval> {
    sleep(SECOND).await;
    Approvals::pending(runtime, "a/1").await.unwrap()
}

async fn approve(runtime: &Runtime, approval: &Approval) -> bool {
    Approvals::decide(runtime, &approval.agent, &approval.id, Decision::approve()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_call_is_decided_once_by_its_own_id() -> Result<()> {
    let (runtime, mut human) = desk(&MemoryStore::default(), Approvals::new()).await?;
    human.tell("Oslo Rome", "a").await?;
    let [oslo, rome] = &pending(&runtime).await[..] else { panic!("not two") };
    assert_eq!(oslo.call.arguments(), r#"{"city":"Oslo"}"#);
    assert_eq!(Approvals::pending(&runtime, "b/1").await?, []);
    assert!(!Approvals::decide(&runtime, "b/1", &oslo.id, Decision::approve()).await?);

    assert!(Approvals::decide(&runtime, "a/1", &rome.id, Decision::refuse("too far")).await?);
    assert!(approve(&runtime, oslo).await);
    let answer = r#"Sunny in Oslo {"error":"the call was not approved: too far"}"#;
    assert_eq!(human.next().await.unwrap().text(), answer);

    human.tell("Oslo", "a").await?;
    assert_eq!(pending(&runtime).await[0].call.id(), "call_2");
    assert!(!approve(&runtime, oslo).await);
    assert_eq!(pending(&runtime).await.len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn calls_beyond_the_deadline_or_the_bound_are_refused() -> Result<()> {
    let approvals = Approvals::new().deadline(SECOND * 600).max_pending(1);
    let (runtime, mut human) = desk(&MemoryStore::default(), approvals).await?;
    let began = tokio::time::Instant::now();
    human.tell("Oslo Rome", "a").await?;
    let [oslo] = &pending(&runtime).await[..] else { panic!("not one") };
    let answer = human.next().await.unwrap();
    assert!(answer.text().contains("nobody decided within 600s"), "{answer:?}");
    assert!(answer.text().contains("too many calls") && began.elapsed().as_secs() == 600);
    assert!(pending(&runtime).await.is_empty() && !approve(&runtime, oslo).await);
    runtime.close().await
}

#[tokio::test(start_paused = true)]
async fn an_excepted_tool_runs_without_asking() -> Result<()> {
    let (runtime, _) =
        desk(&MemoryStore::default(), Approvals::new().except(["get_weather"])).await?;
    assert_eq!(ask(&runtime, "a/1", "Oslo").await.text(), "Sunny in Oslo");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_direct_call_outlasts_a_cancel_and_no_other_can_use_its_approval() -> Result<()> {
    let approvals = Approvals::new().deadline(std::time::Duration::MAX);
    let (runtime, _human) = desk(&MemoryStore::default(), approvals).await?;
    let mut seen: Vec<Approval> = Vec::new();
    for city in ["Oslo", "Rome"] {
        let mut call = AgentMessage::structured(json!({"tool_call": "get_weather", "city": city}));
        call.message_id = "m".into();
        let token = CancellationToken::new();
        let request = runtime.send(call, "a/1").cancellation_token(token.clone());
        let (answer, ()) = tokio::join!(request.into_future(), async {
            seen.extend(pending(&runtime).await);
            assert!(seen.len() == 1 || !approve(&runtime, &seen[0]).await);
            token.cancel();
        });
        assert_eq!(answer.unwrap_err().kind(), ErrorKind::Cancelled);
        assert!(approve(&runtime, seen.last().unwrap()).await);
    }
    assert!(seen[0].call.id() == seen[1].call.id() && seen[0].id != seen[1].id);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn after_a_close_the_call_is_pending_again_with_the_same_id() -> Result<()> {
    let store = MemoryStore::default();
    let (runtime, _) = desk(&store, Approvals::new()).await?;
    let scope = runtime.scope().open();
    scope.tell(AgentMessage::new("Oslo"), "a/1").await?;
    let before = pending(&runtime).await;
    let _ = runtime.close().await;

    let (runtime, mut human) = desk(&store, Approvals::new()).await?;
    assert_eq!(pending(&runtime).await, before);
    assert!(approve(&runtime, &before[0]).await);
    assert_eq!(human.next().await.unwrap().text(), "Sunny in Oslo");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_fails_if_approvals_are_not_registered() -> Result<()> {
    let runtime = Runtime::builder().store(MemoryStore::default()).single_threaded();
    register(&runtime, Approvals::new()).await?;
    let error = runtime.send(AgentMessage::new("Oslo"), "a/1").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownType);
    assert!(error.to_string().contains("agentbus.approvals"), "{error}");
    Ok(())
}

/// Drops each request for approval, as a tray that is going away does.
struct Losing(Notes);

#[agentbus::async_trait]
impl Intervention for Losing {
    async fn on_send(&self, message: &mut Payload, _: &Delivery) -> Result<Verdict, BoxError> {
        if message.is::<AgentMessage>() {
            return Ok(Verdict::Pass);
        }
        self.0.add(message.type_name());
        Ok(Verdict::Drop)
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_request_is_made_again_after_a_pause_until_the_deadline() -> Result<()> {
    let tries = Notes::default();
    let runtime = Runtime::builder().store(MemoryStore::default());
    let runtime = runtime.intervention(Losing(tries.clone())).single_threaded();
    Approvals::register(&runtime).await?;
    register(&runtime, Approvals::new().deadline(SECOND)).await?;
    assert!(ask(&runtime, "a/1", "Oslo").await.text().contains("nobody decided within 1s"));
    assert_eq!(tries.all().len(), 4);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn erasing_an_agent_withdraws_its_calls() -> Result<()> {
    let (runtime, human) = desk(&MemoryStore::default(), Approvals::new()).await?;
    human.tell("Oslo", "a").await?;
    human.tell("Rome", "b").await?;
    let [oslo] = &pending(&runtime).await[..] else { panic!("not one") };
    runtime.operations().erase(["a/1"]).await?;

    assert!(pending(&runtime).await.is_empty() && !approve(&runtime, oslo).await);
    assert_eq!(Approvals::list(&runtime, None, 10).await?.approvals.len(), 1);
    let mut archive = Vec::new();
    runtime.operations().backup(&mut archive).await?;
    let archive = String::from_utf8_lossy(&archive);
    assert!(archive.contains("Rome") && !archive.contains("Oslo"), "{archive}");
    assert!(runtime.operations().agent("a/1").await?.is_none());
    Ok(())
}
