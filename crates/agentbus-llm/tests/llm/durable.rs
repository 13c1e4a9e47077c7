//! Durable agents, which crash when their runtime is dropped.

use agentbus::MemoryStore;
use agentbus::prelude::*;
use agentbus_llm::*;
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

fn on(store: &MemoryStore) -> Runtime {
    Runtime::builder().store(store.clone()).single_threaded()
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_finished_calls_are_not_repeated_and_state_is_rebuilt() {
    let calls =
        ChatResponse::calling([("count", json!({})), ("slow", json!({})), ("quick", json!({}))]);
    let (store, script) = (MemoryStore::default(), Scripted::new().say(calls).say("Done"));
    let (runs, keys, approvals) = (Notes::default(), Notes::default(), Notes::default());
    let launch = async || {
        let tool = |name: &'static str, seconds: u32| {
            let (runs, keys) = (runs.clone(), keys.clone());
            Tool::with_context(name, "", async move |(), tool: ToolContext<'_>| {
                runs.add(name);
                keys.add(tool.idempotency_key().unwrap());
                sleep(SECOND * seconds).await;
                Ok(name)
            })
        };
        let count = Tool::with_state("count", "", async |count: &mut u32, (), _| {
            *count += 1;
            Ok(*count)
        });
        let approvals = approvals.clone();
        let approve = move |call: &ToolCall| {
            approvals.add(call.name());
            Ok(())
        };
        let runtime = on(&store);
        let agent = Conversational::with_state("a", "", model(&script), |_| 0)
            .tool_loop(ToolLoop::new().approver(approve));
        agent
            .tools([count, tool("slow", 10), tool("quick", 1)])
            .register(&runtime)
            .durable()
            .await
            .unwrap();
        runtime.start().await.unwrap();
        runtime
    };

    let runtime = launch().await;
    runtime.tell(AgentMessage::new("Go"), "a/1").await.unwrap();
    sleep(SECOND * 5).await;
    drop(runtime);
    let runtime = launch().await;
    let mut human = Human::join(&runtime, "1").await.unwrap();
    assert_eq!(human.next().await.unwrap().text(), "Done");

    assert_eq!(runs.all(), ["slow", "quick", "slow"]);
    assert!(keys.all()[0] == keys.all()[2] && keys.all()[0] != keys.all()[1]);
    assert_eq!((script.requests().len(), approvals.all().len()), (2, 3));
    assert_eq!(texts(&script.requests()[1].messages[2..]), ["1", "slow", "quick"]);
    assert_eq!(runtime.save_agent_state("a/1").await.unwrap()["own"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_group_chat_goes_on_after_a_crash_within_an_agent_that_is_a_tool() {
    let store = MemoryStore::default();
    let first = saying(&["one"]);
    let second = Scripted::new().call("expert", json!({"message": "Why?"})).say("two");
    let expert = saying(&["lost in the crash", "Because."]).latency(SECOND * 10);
    let launch = async || {
        let runtime = on(&store);
        for (name, script) in [("a", &first), ("b", &second), ("expert", &expert)] {
            let agent = Conversational::new(name, "", model(script))
                .tool(Tool::agent("expert", "", "expert"));
            agent.register(&runtime).durable().await.unwrap();
        }
        GroupChat::new("g", ["a", "b"]).max_turns(2).register(&runtime).durable().await.unwrap();
        runtime.start().await.unwrap();
        runtime
    };

    let runtime = launch().await;
    runtime.tell(AgentMessage::new("Go"), "team.g/1").await.unwrap();
    sleep(SECOND * 5).await;
    drop(runtime);
    let runtime = launch().await;
    assert_eq!(Human::join(&runtime, "1").await.unwrap().next().await.unwrap().text(), "two");
    assert_eq!([&first, &second, &expert].map(|script| script.requests().len()), [1, 2, 2]);
    assert_eq!(second.requests()[1].messages[2].text(), "Because.");
}

/// A durable agent that pays, and then takes ten seconds over another tool.
async fn payer(store: &MemoryStore, script: &Scripted) -> Runtime {
    let pay = Tool::with_state("pay", "", async |paid: &mut u32, (), _| {
        *paid += 1;
        Ok("paid")
    });
    let slow = Tool::new("slow", "", async |()| {
        sleep(SECOND * 10).await;
        Ok("slept")
    });
    let runtime = on(store);
    let agent = Conversational::with_state("a", "", model(script), |_| 0);
    agent.tools([pay, slow, weather()]).register(&runtime).durable().await.unwrap();
    runtime.start().await.unwrap();
    runtime
}

fn paying() -> Scripted {
    let calls = [("pay", json!({})), ("slow", json!({})), ("get_weather", json!({"city": "Oslo"}))];
    Scripted::new().say(ChatResponse::calling(calls)).say("Done")
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_turn_commits_its_question_and_its_finished_calls() {
    for way in ["request", "token", "tell"] {
        let (store, script) = (MemoryStore::default(), paying());
        let runtime = payer(&store, &script).await;
        let (scope, token) = (runtime.scope().open(), CancellationToken::new());
        let question = || AgentMessage::new("Refund");
        let customer = async {
            match way {
                "request" => drop(scope.send(question(), "a/1").message_id("m").await.unwrap_err()),
                "token" => {
                    let request = runtime.send(question(), "a/1").cancellation_token(token.clone());
                    request.await.unwrap_err();
                }
                _ => scope.tell(question(), "a/1").await.unwrap(),
            }
        };
        let hang_up = async {
            sleep(SECOND).await;
            scope.cancel();
            token.cancel();
            sleep(SECOND * 10).await;
        };
        tokio::join!(customer, hang_up);
        drop((scope, runtime));

        let runtime = payer(&store, &script).await;
        if way == "request" {
            let repeat = runtime.send(question(), "a/1").message_id("m").await.unwrap().unwrap();
            assert!(repeat.is_error() && repeat.text().contains("cut short"), "{repeat:?}");
        }
        ask(&runtime, "a/1", "Well?").await;
        let prompt = &script.requests()[1].messages;
        assert_valid(prompt);
        assert_eq!(
            texts(prompt),
            ["Refund", "", "paid", "slept", "Sunny in Oslo", "Well?"],
            "{way}"
        );
        assert_eq!(runtime.save_agent_state("a/1").await.unwrap()["own"], 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_a_shutdown_cuts_off_runs_again() {
    let (store, script) = (MemoryStore::default(), paying());
    let runtime = payer(&store, &script).await;
    let scope = runtime.scope().open();
    scope.tell(AgentMessage::new("Refund"), "a/1").await.unwrap();
    runtime.shutdown(SECOND).await.unwrap();

    let runtime = payer(&store, &script).await;
    assert_eq!(Human::join(&runtime, "1").await.unwrap().next().await.unwrap().text(), "Done");
    assert_eq!(texts(&script.requests()[1].messages[2..]), ["paid", "slept", "Sunny in Oslo"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_finishes_as_the_cancel_comes_keeps_its_result() {
    let calls = ChatResponse::calling([("wait", json!({})), ("pay", json!({}))]);
    let (runtime, script) = (on(&MemoryStore::default()), Scripted::new().say(calls).say("Done"));
    let wait = Tool::new("wait", "", async |()| {
        sleep(SECOND).await;
        Ok(())
    });
    let pay = Tool::with_context("pay", "", async |(), tool: ToolContext<'_>| {
        tool.handler()?.cancellation_token().cancel();
        Ok("paid")
    });
    let agent = Conversational::new("a", "", model(&script)).tools([wait, pay]);
    agent.register(&runtime).durable().await.unwrap();
    runtime.start().await.unwrap();
    let request = runtime.send(AgentMessage::new("Refund"), "a/1");
    request.cancellation_token(CancellationToken::new()).await.unwrap_err();
    ask(&runtime, "a/1", "Well?").await;
    assert_eq!(script.requests()[1].messages[3].text(), "paid");
}

#[tokio::test(start_paused = true)]
async fn budget_is_an_allowance_after_a_restart() -> agentbus::Result<()> {
    let call = ChatResponse::calling([("get_weather", json!({"city": "Oslo"}))]);
    let script = Scripted::from_fn(move |_| Ok(call.clone().with_usage(Usage::new(6, 4))));
    let store = MemoryStore::default();
    let launch = async || {
        let (runtime, agent) = (on(&store), Conversational::new("a", "", model(&script)));
        agent.tool(weather()).register(&runtime).durable().await.map(|()| runtime)
    };
    let runtime = launch().await?;
    let scope = runtime.scope().value(TokenBudget::new(30)).open();
    scope.tell(AgentMessage::new("Go"), "a/1").await?;
    drop((runtime, scope));

    let runtime = launch().await?;
    let mut human = Human::join(&runtime, "1").await.unwrap();
    runtime.start().await?;
    let answer = tokio::time::timeout(SECOND * 60, human.next()).await.unwrap().unwrap();
    assert!(answer.is_error() && answer.text().contains("budget of 30"), "{answer:?}");
    assert_eq!(script.requests().len(), 3);
    Ok(())
}
