//! A tool runs once, and only as approved, whatever stands between the customer and its agent.

use agentbus::{Context, MemoryStore, Result, Runtime, async_trait};
use agentbus_llm::*;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;
use crate::suspension::decide;

/// Calls what the last message names, as in `pay boom`, and otherwise tells all that it sees.
fn obedient(call: fn(&str) -> Option<(&str, Value)>) -> Scripted {
    Scripted::from_fn(move |request| {
        let last = request.messages.last().unwrap();
        let text = if last.role() == Role::User { last.text() } else { "".into() };
        let calls = Vec::from_iter(text.split_whitespace().filter_map(call));
        Ok(match calls.is_empty() {
            true => texts(&request.messages).join("|").replace(' ', "_").into(),
            false => ChatResponse::calling(calls),
        })
    })
}

/// Plain agents and teams in front of a clerk. Only `pay` needs approval.
struct Office {
    store: MemoryStore,
    is_durable: bool,
    clerk: Scripted,
    ran: Notes,
}

impl Office {
    fn new(is_durable: bool) -> Self {
        let clerk = obedient(|word| ["pay", "gift"].contains(&word).then(|| (word, json!({}))));
        Self { store: MemoryStore::default(), is_durable, clerk, ran: Notes::default() }
    }

    fn tool(&self, name: &'static str) -> Tool {
        let ran = self.ran.clone();
        Tool::new(name, "", async move |()| {
            sleep(SECOND * 2).await;
            ran.add(name);
            Ok("done")
        })
    }

    async fn open(&self) -> Result<Runtime> {
        let runtime = Runtime::builder().store(self.store.clone()).single_threaded();
        let clerk = Conversational::new("clerk", "", model(&self.clerk))
            .tools([self.tool("pay"), self.tool("gift")])
            .tool_loop(ToolLoop::new().approver(Approvals::new().except(["gift"])))
            .register(&runtime);
        if self.is_durable {
            clerk.durable().await?
        } else {
            clerk.await?
        }
        for (name, address) in [
            ("boss", "clerk"),
            ("director", "team:desk"),
            ("chair", "team:chat"),
            ("owner", "boss"),
        ] {
            let script = obedient(|word| match word {
                "pay" | "gift" | "hello" => Some(("ask", json!({ "message": word }))),
                "wrong" => Some(("ask", json!({}))),
                "boom" => Some(("boom", json!({}))),
                _ => None,
            });
            let boom = Tool::new("boom", "", async |()| {
                sleep(SECOND).await;
                Err::<(), _>(ToolError::fatal("boom"))
            });
            Conversational::new(name, "", model(&script))
                .tools([Tool::agent("ask", "", address), boom])
                .register(&runtime)
                .await?;
        }
        GroupChat::new("chat", ["clerk"]).handoffs_only().register(&runtime).await?;
        Team::centralized("desk", "clerk").register(&runtime).await?;
        Approvals::register(&runtime).await?;
        runtime.start().await.map(|()| runtime)
    }
}

async fn hang_up(runtime: &Runtime, to: &str, text: &str, seconds: f32) {
    let scope = runtime.scope().timeout(SECOND.mul_f32(seconds)).open();
    scope.send(AgentMessage::new(text), to).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_repeated_id_reaches_a_durable_clerk_as_a_repeat() -> Result<()> {
    for to in ["team.desk/1", "team.chat/1", "boss/1", "director/1", "chair/1"] {
        let office = Office::new(true);
        let runtime = office.open().await?;
        let send =
            |text| runtime.send(AgentMessage::new(text), to).message_id(text).timeout(SECOND * 60);
        let (paid, decided) = tokio::join!(send("pay"), decide(&runtime, Decision::approve()));
        let answers =
            [decided.and(paid)?, send("pay").await?, send("gift").await?, send("gift").await?];
        assert!(
            answers.iter().all(|it| it.as_ref().unwrap().text().ends_with("done")),
            "{to}: {answers:#?}"
        );
        assert_eq!(office.ran.all(), ["pay", "gift"], "{to}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_chat_does_not_ask_again_for_what_its_speaker_has_begun() -> Result<()> {
    for is_durable in [false, true] {
        let office = Office::new(is_durable);
        let runtime = office.open().await?;
        hang_up(&runtime, "team.chat/1", "gift", 1.0).await;
        let answer = ask(&runtime, "team.chat/1", "Well?").await;
        assert!(
            answer.text().starts_with("human:_gift|") && answer.text().ends_with("|human:_Well?"),
            "{answer:?}"
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_withdraws_an_approval_that_waits_behind_other_agents() -> Result<()> {
    for to in ["boss/1", "director/1", "chair/1", "owner/1"] {
        let runtime = Office::new(true).open().await?;
        runtime.send(AgentMessage::new("pay boom"), to).await.unwrap_err();
        assert_eq!(Approvals::pending(&runtime, "clerk/1").await?, [], "{to}");
        assert!(ask(&runtime, to, "Well?").await.text().contains("stopped_where_it_waited"));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_approved_tool_outlasts_a_hang_up_and_the_caller_is_not_told_that_it_failed()
-> Result<()> {
    let office = Office::new(false);
    let runtime = office.open().await?;
    tokio::join!(hang_up(&runtime, "boss/1", "pay", 2.0), decide(&runtime, Decision::approve()))
        .1?;
    sleep(SECOND * 5).await;
    assert_eq!(office.ran.all(), ["pay"]);
    assert!(ask(&runtime, "boss/1", "Well?").await.text().contains("may_or_may_not"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_question_that_waits_for_its_siblings_does_not_begin_after_a_cancel() -> Result<()> {
    let office = Office::new(false);
    let runtime = office.open().await?;
    hang_up(&runtime, "boss/1", "gift wrong", 0.05).await;
    runtime.idle().await?;
    assert!(office.clerk.requests().is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_overlapping_question_keeps_its_own_history_through_an_approval() -> Result<()> {
    let office = Office::new(true);
    let runtime = office.open().await?;
    tokio::join!(ask(&runtime, "boss/1", "pay hello"), decide(&runtime, Decision::approve())).1?;
    assert_eq!(texts(&office.clerk.requests().pop().unwrap().messages), ["pay", "", "done"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_approval_whose_turn_a_restart_has_taken_is_not_pending() -> Result<()> {
    let office = Office::new(false);
    let runtime = office.open().await?;
    hang_up(&runtime, "clerk/1", "pay", 1.0).await;
    runtime.close().await?;
    let runtime = office.open().await?;
    let id = Approvals::pending(&runtime, "clerk/1").await?.remove(0).id;
    assert!(!Approvals::decide(&runtime, "clerk/1", &id, Decision::approve()).await?);
    assert_eq!(Approvals::pending(&runtime, "clerk/1").await?, []);
    Ok(())
}

/// Asks two people, and then allows no other city than these.
struct FourEyes;

#[async_trait]
impl Approver for FourEyes {
    async fn approve(&self, call: &ToolCall, tool: ToolContext<'_>) -> Result<(), ToolError> {
        Approvals::new().approve(call, tool).await?;
        Approvals::new().approve(call, tool).await?;
        match call.parse_arguments()?["city"].as_str() {
            Some("Oslo" | "Rome") => Ok(()),
            _ => Err("too far".into()),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_part_of_an_approver_sees_the_call_that_runs() -> Result<()> {
    let script = || {
        Scripted::from_fn(|request| match request.messages.last().unwrap() {
            last if last.role() == Role::Tool => Ok(last.text().as_ref().into()),
            _ => Ok(ChatResponse::calling([("get_weather", json!({"city": "Oslo"}))])),
        })
    };
    let own = async move |_: AgentMessage, ctx: &Context| -> Result<Option<AgentMessage>> {
        let (tools, mut request) = (Toolset::new().with(weather()), ChatRequest::from("Oslo?"));
        let (tool_loop, model) = (ToolLoop::new().approver(FourEyes), model(&script()));
        Ok(Some(tool_loop.run(&model, &tools, &mut request, &mut (), ctx).await?.text.into()))
    };
    let runtime = Office::new(false).open().await?;
    runtime.register_closure("own", own).await?;
    let agent = Conversational::new("agent", "", model(&script())).tool(weather());
    agent.tool_loop(ToolLoop::new().approver(FourEyes)).register(&runtime).durable().await?;
    for (edits, result) in [
        (&[None, None][..], "Sunny in Oslo"),
        (&[Some("Rome"), None], "Sunny in Rome"),
        (&[None, Some("Rome"), None], "Sunny in Rome"),
        (&[Some("Lima"), None], "too far"),
    ] {
        for to in ["own/1", "agent/1"] {
            let people = async {
                for edit in edits {
                    let edit = edit.map(|city| Decision::approve_with(json!({ "city": city })));
                    decide(&runtime, edit.unwrap_or_else(Decision::approve)).await.unwrap();
                }
            };
            let (answer, ()) = tokio::join!(ask(&runtime, to, "Go"), people);
            assert!(answer.text().contains(result), "{to} {edits:?}: {answer:?}");
        }
    }
    Ok(())
}
