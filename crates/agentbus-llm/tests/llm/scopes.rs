//! Events, cancellation and budgets.

use agentbus::Event;
use agentbus::{ErrorKind, Result};
use agentbus_llm::{self as llm, *};
use futures_util::StreamExt;
use serde_json::json;

use crate::mock::{End, Mock, Reply, events};
use crate::support::*;

#[tokio::test]
async fn tokens_and_tool_events_stream_to_the_callers_scope() {
    let (runtime, script) = (
        started().await,
        Scripted::new().call("get_weather", json!({"city": "Oslo"})).say("Go now"),
    );
    let agent = Conversational::new("a", "", model(&script)).tool(weather());
    agent.tool_loop(ToolLoop::new().stream(true)).register(&runtime).await.unwrap();
    let scope = runtime.scope().event_capacity(1).open();
    let events = scope.events::<ChatEvent>().unwrap();
    scope.tell(AgentMessage::new("Oslo?"), "a/1").await.unwrap();
    scope.detach();
    let describe = |event| match event {
        Event::Item(ChatEvent::Delta { agent, delta, .. }) => format!("{agent} {delta:?}"),
        Event::Item(ChatEvent::ToolCall { call, .. }) => call.name().to_owned(),
        Event::Item(ChatEvent::ToolResult { observation, .. }) => observation.text(),
        other => format!("{other:?}"),
    };
    let expected =
        ["get_weather", "Sunny in Oslo", r#"a/1 Text("Go ")"#, r#"a/1 Text("now")"#, "End(Ok(()))"];
    assert_eq!(events.map(describe).collect::<Vec<_>>().await, expected);
}

#[tokio::test(start_paused = true)]
async fn overlapping_calls_lose_no_event_to_a_slow_reader() {
    let calls = ChatResponse::calling(vec![("get_weather", json!({"city": "Oslo"})); 20]);
    let (runtime, script) = (started().await, Scripted::new().say(calls).say("Go"));
    Conversational::new("a", "", model(&script)).tool(weather()).register(&runtime).await.unwrap();
    let scope = runtime.scope().event_capacity(1).open();
    let mut events = scope.events::<ChatEvent>().unwrap();
    scope.tell(AgentMessage::new("Oslo?"), "a/1").await.unwrap();
    scope.detach();
    for _ in 0..40 {
        tokio::time::sleep(SECOND * 10).await;
        assert!(matches!(events.next().await, Some(Event::Item(_))));
    }
    assert!(matches!(events.next().await, Some(Event::End(Ok(())))));
}

#[tokio::test]
async fn cancelling_a_scope_in_mid_stream_closes_the_connection() {
    let endless = Reply::stream([events(&[json!({"choices": [{"delta": {"content": "Once"}}]})])])
        .ending(End::Never);
    let (server, runtime, budget) =
        (Mock::replying([endless]).await, started().await, TokenBudget::new(99));
    let model =
        client(&server).limit(Limiter::new().max_concurrent(1)).retry(RetryPolicy::default());
    Conversational::new("a", "", model)
        .tool_loop(ToolLoop::new().stream(true))
        .register(&runtime)
        .await
        .unwrap();
    let scope = runtime.scope().value(budget.clone()).open();
    let mut events = scope.events::<ChatEvent>().unwrap();
    scope.tell(AgentMessage::new("A story"), "a/1").await.unwrap();
    assert!(matches!(events.next().await, Some(Event::Item(ChatEvent::Delta { .. }))));
    scope.cancel();
    tokio::time::timeout(SECOND * 60, server.hung_up()).await.expect("the connection to close");
    assert_eq!(budget.usage(), None);
}

#[tokio::test(start_paused = true)]
async fn history_stays_valid_after_a_cancel() {
    let calls =
        ChatResponse::calling([("wait", json!({})), ("get_weather", json!({"city": "Oslo"}))]);
    let (runtime, script) = (started().await, Scripted::new().say(calls).say("Sunny"));
    let wait =
        Tool::new("wait", "", async |()| std::future::pending::<Result<(), ToolError>>().await);
    Conversational::new("a", "", model(&script))
        .tools([wait, weather()])
        .register(&runtime)
        .await
        .unwrap();
    let cancelled =
        runtime.scope().timeout(SECOND).open().send(AgentMessage::new("Oslo?"), "a/1").await;
    assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Timeout);

    ask(&runtime, "a/1", "Well?").await;
    let prompt = &script.requests()[1].messages;
    assert_valid(prompt);
    assert!(prompt[2].text().contains("interrupted") && prompt[3].text() == "Sunny in Oslo");
}

/// A lead who asks an expert, with 10 tokens for each call.
async fn consult(budget: &TokenBudget, expert_says: ChatResponse) -> Result<Option<AgentMessage>> {
    let (runtime, paid) =
        (started().await, |response: ChatResponse| response.with_usage(Usage::new(6, 4)));
    let call = ChatResponse::calling([("expert", json!({"message": "Why?"}))]);
    let lead =
        Scripted::from_fn(move |request| Ok(paid(request.messages[2].text().as_ref().into())))
            .say(paid(call));
    Conversational::new("lead", "", model(&lead))
        .tool(Tool::agent("expert", "Knows", "expert"))
        .register(&runtime)
        .await?;
    Conversational::new("expert", "", model(&Scripted::new().say(expert_says)))
        .register(&runtime)
        .await?;
    runtime.scope().value(budget.clone()).open().send(AgentMessage::new("Explain"), "lead/1").await
}

#[tokio::test]
async fn a_budget_includes_nested_agents_and_stops_further_calls() {
    let because = ChatResponse::from("Because.").with_usage(Usage::new(6, 4));
    let budget = TokenBudget::new(50);
    assert_eq!(consult(&budget, because.clone()).await.unwrap().unwrap().text(), "Because.");
    assert_eq!(budget.usage(), Some(Usage::new(18, 12)));

    let inner = budget.child(1000);
    let error = consult(&inner, because).await.unwrap_err();
    assert_eq!(llm::Error::find(&error).unwrap().kind(), llm::ErrorKind::BudgetExceeded);
    assert_eq!((inner.spent(), budget.spent()), (20, 50));
}

#[tokio::test]
async fn unreported_usage_is_unknown_and_still_counts() {
    let budget = TokenBudget::new(1000);
    consult(&budget, "Because.".into()).await.unwrap();
    assert!(budget.usage().is_none() && budget.spent() > 20);
}

#[tokio::test(start_paused = true)]
async fn a_budget_stops_calls_that_were_waiting_for_the_limiter() -> Result<()> {
    let script = Scripted::from_fn(|_| Ok(ChatResponse::from("Hi").with_usage(Usage::new(6, 4))));
    let (runtime, model) = (started().await, model(&script).limit(Limiter::new().rate(1, SECOND)));
    Conversational::new("a", "", model).register(&runtime).await?;
    let scope = runtime.scope().value(TokenBudget::new(30)).open();
    let ask = |key: u32| scope.send(AgentMessage::new("Hi"), ("a", key.to_string())).into_future();
    futures_util::future::join_all((0..50).map(ask)).await;
    assert_eq!(script.requests().len(), 3);
    Ok(())
}
