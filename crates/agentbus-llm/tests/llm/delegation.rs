//! Agents that ask other agents and teams.

use std::time::Duration;

use agentbus::{MemoryStore, Result, Runtime};
use agentbus_llm::*;
use serde_json::json;
use tokio::time::Instant;

use crate::support::*;

async fn with_store() -> Result<Runtime> {
    let runtime = Runtime::builder().store(MemoryStore::default()).single_threaded();
    runtime.start().await.map(|()| runtime)
}

async fn register(runtime: &Runtime, agent: Conversational, is_durable: bool) -> Result<()> {
    let registration = agent.register(runtime);
    if is_durable { registration.durable().await } else { registration.await }
}

fn tasks(tasks: &[&str]) -> ChatResponse {
    ChatResponse::calling(tasks.iter().map(|task| ("ask", json!({ "message": task }))))
}

#[tokio::test(start_paused = true)]
async fn calls_of_one_agent_overlap_each_with_a_history_of_its_own() -> Result<()> {
    for (is_durable, refused) in [(false, ""), (true, ""), (false, "b"), (true, "b")] {
        let (runtime, boss) =
            (with_store().await?, Scripted::new().say(tasks(&["a", "b", "c", "d"])).say("Done"));
        let worker = Scripted::from_fn(|request| Ok(texts(&request.messages).concat().into()));
        let worker =
            Conversational::new("worker", "", model(&worker.latency(Duration::from_millis(300))));
        register(&runtime, worker, is_durable).await?;
        let approve = move |call: &ToolCall| match call.parse_arguments()?["message"] == refused {
            true => Err("no".into()),
            false => Ok(()),
        };
        let agent =
            Conversational::new("boss", "", model(&boss)).tool(Tool::agent("ask", "", "worker"));
        register(&runtime, agent.tool_loop(ToolLoop::new().approver(approve)), is_durable).await?;
        let began = Instant::now();
        ask(&runtime, "boss/1", "Go").await;
        let mut results = texts(&boss.requests()[1].messages[2..]);
        assert_eq!(results.remove(1) == "b", refused.is_empty());
        assert_eq!(results.concat(), "acd");
        assert!(began.elapsed() < Duration::from_millis(600), "two calls ran in turn");

        let history =
            runtime.send(AgentMessage::new("?"), "worker/1").sender("boss/1").await?.unwrap();
        assert!(
            history.text().starts_with("aa") && history.text().ends_with("ccdd?"),
            "{history:?}"
        );
        runtime.stop_when_idle().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_behind_an_agent_a_team_or_a_chat_ends_the_callers_turn() -> Result<()> {
    for (address, is_durable) in
        ["worker", "team:desk", "team:chat"].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let (runtime, boss) =
            (with_store().await?, Scripted::new().say(tasks(&["Burn"])).say("I go on."));
        let burn = Tool::new("burn", "", async |()| Err::<(), _>(ToolError::fatal("on fire")));
        let worker =
            Conversational::new("worker", "", model(&Scripted::new().call("burn", json!({}))));
        register(&runtime, worker.tool(burn), is_durable).await?;
        crate::support::register(
            Team::centralized("desk", "worker").register(&runtime),
            is_durable,
        )
        .await?;
        GroupChat::new("chat", ["worker"]).register(&runtime).await?;
        Conversational::new("boss", "", model(&boss))
            .tool(Tool::agent("ask", "", address))
            .register(&runtime)
            .await?;
        let error = runtime.send(AgentMessage::new("Go"), "boss/1").await.unwrap_err();
        assert!(error.to_string().contains("on fire"), "{error}");
        assert_eq!(
            (Error::find(&error).unwrap().kind(), boss.requests().len()),
            (ErrorKind::Tool, 1)
        );
    }
    Ok(())
}

/// Asks `address` once, after `seconds`, and answers with the result.
async fn asking(runtime: &Runtime, name: &str, address: &str, seconds: u32) -> Result<()> {
    let script = Scripted::from_fn(|request| match request.messages.last().unwrap() {
        last if last.role() == Role::Tool => Ok(last.text().as_ref().into()),
        _ => Ok(tasks(&["Well?"])),
    });
    let agent = Conversational::new(name, "", model(&script.latency(SECOND * seconds)));
    agent.tool(Tool::agent("ask", "", address)).register(runtime).await
}

#[tokio::test(start_paused = true)]
async fn asking_a_team_that_waits_for_the_asker_is_a_deadlock() -> Result<()> {
    let cases = [(false, "expert"), (true, "expert"), (false, "team:desk")];
    for ((expert_begins, lead_asks), is_durable) in
        cases.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let (runtime, began) = (with_store().await?, Instant::now());
        asking(&runtime, "lead", lead_asks, 2).await?;
        asking(&runtime, "expert", "team:desk", 1).await?;
        crate::support::register(Team::centralized("desk", "lead").register(&runtime), is_durable)
            .await?;
        if expert_begins {
            runtime.tell(AgentMessage::new("Go"), "expert/1").await?;
        }
        let answer = ask(&runtime, "team.desk/1", "Go").await;
        assert!(answer.text().contains("deadlock") && began.elapsed() < SECOND * 20, "{answer:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_other_calls_run_before_a_handoff_and_what_is_said_beside_it_is_delivered() -> Result<()>
{
    let handing_over = |city| {
        let handoff = ToolCall::new("1", "transfer_to_human", json!({"message": "Anything else?"}));
        let look = ToolCall::new("2", "get_weather", json!({ "city": city }));
        ChatResponse::new(
            ChatMessage::assistant("I have looked.").with_tool_call(handoff).with_tool_call(look),
        )
    };
    let (runtime, script) = (
        started().await,
        Scripted::new().say(handing_over("Atlantis")).say(handing_over("Oslo")).say("Bye"),
    );
    let agent =
        Conversational::new("a", "", model(&script)).tools([weather(), Tool::handoff("human", "")]);
    agent.register(&runtime).await?;
    GroupChat::new("g", ["a"]).handoffs_only().register(&runtime).await?;
    assert_eq!(ask(&runtime, "team.g/1", "Go").await.text(), "I have looked.\n\nAnything else?");
    ask(&runtime, "team.g/1", "No").await;
    let history = texts(&script.requests()[2].messages);
    assert!(history[2].contains("not run") && history[6] == "Sunny in Oslo", "{history:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_ballot_is_structured_and_prose_counts_only_where_it_is_clear() -> Result<()> {
    for (votes, winner) in [
        (["Proposal 1 is too costly, so I vote for 2", "Not 1. I vote 2", "2"], Some("b")),
        ([r#"{"vote": 3}"#, "<think>1?</think>```json\n{\"vote\": \"3\"}```", "1"], Some("c")),
        (["I can't vote for 1", "Proposal 1 is too costly", "1"], None),
        (["I vote for 2 over 1", "1 costs less, but 2 is the best.", "1"], Some("b")),
        (["I vote 1, and I vote 2", "1 or 2", "1"], None),
    ] {
        let (runtime, mut scripts) = (started().await, Vec::new());
        for (name, vote) in ["a", "b", "c"].into_iter().zip(votes) {
            let script = Scripted::from_fn(move |it| {
                Ok(if it.format == OutputFormat::Text { name } else { vote }.into())
            });
            Conversational::new(name, "", model(scripts.push_mut(script)))
                .register(&runtime)
                .await?;
        }
        Team::decentralized("t", ["a", "b", "c"]).register(&runtime).await?;
        let answer = ask(&runtime, "team.t/1", "Who?").await;
        assert_eq!(answer.meta.contains_key("votes").then(|| answer.text()), winner, "{votes:?}");
        let OutputFormat::JsonSchema(schema) = &scripts[0].requests()[1].format else {
            panic!("no schema")
        };
        assert_eq!(schema["properties"]["vote"]["enum"], json!([1, 2, 3]));
    }
    Ok(())
}

#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct Verdict {
    approved: bool,
}

#[tokio::test]
async fn an_agents_output_is_checked_asked_for_again_and_typed() -> Result<()> {
    let script = saying(&[
        r#"{"approved": "banana"}"#,
        "```json\n{\"approved\": false}\n```",
        "a",
        "b",
        "c",
    ]);
    let runtime = started().await;
    Conversational::new("critic", "", model(&script))
        .output::<Verdict>()
        .register(&runtime)
        .await?;
    assert_eq!(
        ask(&runtime, "critic/1", "Good?").await.parse::<Verdict>()?,
        Verdict { approved: false }
    );
    assert!(script.requests()[1].messages[2].text().contains("`approved`"));
    let error = runtime.send(AgentMessage::new("Now?"), "critic/1").await.unwrap_err();
    assert_eq!(Error::find(&error).unwrap().kind(), ErrorKind::InvalidOutput);
    assert_eq!(script.requests()[2].messages.len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_chat_ends_at_a_structured_verdict() -> Result<()> {
    let (runtime, script) =
        (started().await, saying(&[r#"{"approved": false}"#, r#"{"approved": true}"#]));
    Conversational::new("critic", "", model(&script))
        .output::<Verdict>()
        .register(&runtime)
        .await?;
    GroupChat::new("g", ["critic"]).until_field("approved", true).register(&runtime).await?;
    let data = ask(&runtime, "team.g/1", "Judge").await.structured_content.unwrap();
    assert_eq!(
        (&data["messages"][1]["data"]["approved"], &data["stop_reason"]),
        (&json!(true), &json!("condition"))
    );
    Ok(())
}

#[tokio::test]
async fn a_long_chain_of_agents_fits_on_a_threads_stack() -> Result<()> {
    let runtime = started().await;
    for n in 0..20 {
        asking(&runtime, &format!("a{n}"), &format!("a{}", n + 1), 0).await?;
    }
    Conversational::new("a20", "", model(&saying(&["Yes", "Yes"]))).register(&runtime).await?;
    // The second time, the agents are idle, and so run on their callers' stack.
    for _ in 0..2 {
        assert_eq!(ask(&runtime, "a0/1", "Go").await.text(), "Yes");
    }
    Ok(())
}
