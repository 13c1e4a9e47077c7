//! However a turn ends, what it has done is remembered, so a refund is paid once.

use std::panic::resume_unwind;

use agentbus::{MemoryStore, Result, Runtime};
use agentbus_llm::*;
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

/// A clerk who pays unless its history shows that it has.
#[derive(Clone)]
struct Desk {
    store: MemoryStore,
    script: Scripted,
    payments: Notes,
}

impl Desk {
    /// `mishap` is what the model does when it first sees a payment, and `beside` is the tool that
    /// it calls along with the refund.
    fn new(beside: &'static str, mishap: fn() -> Result<ChatResponse, Error>) -> Self {
        let script = Scripted::from_fn(move |request| {
            let has_paid = request.messages.iter().any(|it| it.text() == "paid 500");
            match request.messages.last().unwrap().role() {
                Role::Tool => mishap(),
                _ if has_paid => Ok("That is paid.".into()),
                _ => {
                    let calls = ["count", "refund", beside].map(|name| (name, json!({})));
                    Ok(ChatResponse::calling(calls).with_usage(Usage::new(6, 4)))
                }
            }
        });
        Self { store: MemoryStore::default(), script, payments: Notes::default() }
    }

    fn clerk(&self) -> Conversational<u32> {
        let payments = self.payments.clone();
        let refund = Tool::new("refund", "", async move |()| {
            payments.add(500);
            sleep(SECOND * 10).await;
            Ok("paid 500")
        });
        let count = Tool::with_state("count", "", async |count: &mut u32, (), _| {
            *count += 1;
            Ok(*count)
        });
        let burn = Tool::new("burn", "", async |()| {
            sleep(SECOND).await;
            Err::<(), _>(ToolError::fatal("on fire"))
        });
        let note = Tool::new("note", "", async |()| Ok("noted"));
        Conversational::with_state("clerk", "", model(&self.script), |_| 0)
            .tools([refund, count, burn, note])
    }

    async fn open(&self) -> Result<Runtime> {
        self.open_with(self.clerk()).await
    }

    async fn open_with(&self, clerk: Conversational<u32>) -> Result<Runtime> {
        let runtime = Runtime::builder().store(self.store.clone()).single_threaded();
        clerk.register(&runtime).durable().await?;
        runtime.start().await?;
        Ok(runtime)
    }

    /// Crashes the runtime, and has the customer ask the next one.
    async fn assert_remembers(&self, runtime: Runtime) -> Result<()> {
        drop(runtime);
        let runtime = self.open().await?;
        assert_eq!(ask(&runtime, "clerk/1", "Refund, I said").await.text(), "That is paid.");
        assert_valid(&self.script.requests().pop().unwrap().messages);
        assert_eq!(self.payments.all(), ["500"]);
        assert_eq!(runtime.save_agent_state("clerk/1").await?["own"], 1);
        assert!(runtime.stored_dead_letters(0).await?.is_empty());
        Ok(())
    }
}

fn outage() -> Result<ChatResponse, Error> {
    Err(Error::provider(503, "down").with_retry_after(SECOND))
}

fn refund() -> AgentMessage {
    AgentMessage::new("Refund")
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_fails_after_a_tool_commits_and_answers_with_the_cause() -> Result<()> {
    for (desk, tokens, kind) in [
        (Desk::new("note", outage), 1000, ErrorKind::Provider),
        (Desk::new("note", outage), 10, ErrorKind::BudgetExceeded),
        (Desk::new("burn", outage), 1000, ErrorKind::Tool),
        (Desk::new("note", || Err(Error::new(ErrorKind::Timeout, ""))), 1000, ErrorKind::Timeout),
        (Desk::new("note", || resume_unwind(Box::new(()))), 1000, ErrorKind::Runtime),
    ] {
        let runtime = desk.open().await?;
        for _repeat in 0..2 {
            let scope = runtime.scope().value(TokenBudget::new(tokens)).open();
            let answer = scope.send(refund(), "clerk/1").message_id("m").await?.unwrap();
            let cause = answer.cause().unwrap();
            assert!(answer.is_error() && cause.kind() == kind, "{answer:?}");
            if kind == ErrorKind::Provider {
                assert_eq!((cause.status(), cause.retry_after()), (Some(503), Some(SECOND)));
            }
        }
        desk.assert_remembers(runtime).await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_reaches_the_round_limit_commits() -> Result<()> {
    let desk = Desk::new("note", || Ok(ChatResponse::calling([("note", json!({}))])));
    let runtime = desk.open().await?;
    assert!(ask(&runtime, "clerk/1", refund()).await.text().contains("round limit"));
    desk.assert_remembers(runtime).await
}

#[tokio::test(start_paused = true)]
async fn a_told_turn_that_fails_commits_and_is_both_answered_and_reported() -> Result<()> {
    let desk = Desk::new("note", outage);
    let runtime = desk.open().await?;
    let (mut human, scope) = (Human::join(&runtime, "1").await?, runtime.scope().open());
    scope.tell(refund(), "clerk/1").await?;
    assert_eq!(Error::find(&scope.idle().await.unwrap_err()).unwrap().status(), Some(503));
    assert_eq!(human.next().await.unwrap().cause().unwrap().status(), Some(503));
    drop((human, scope));
    desk.assert_remembers(runtime).await
}

#[tokio::test(start_paused = true)]
async fn a_turn_whose_answer_cannot_be_delivered_commits() -> Result<()> {
    let desk = Desk::new("note", || Ok("Done".into()));
    let (runtime, gone) = (desk.open().await?, agentbus::AgentId::new("gone", "1")?);
    runtime.tell(refund(), "clerk/1").sender(&gone).await?;
    let failure = runtime.stop_when_idle().await.unwrap_err();
    assert_eq!(failure.kind(), agentbus::ErrorKind::UnknownType);
    drop(runtime);

    let runtime = desk.open().await?;
    let answer = runtime.send(refund(), "clerk/1").sender(&gone).await?.unwrap();
    assert_eq!((answer.text(), desk.payments.all().len()), ("That is paid.", 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_is_not_durable_fails_the_request_and_remembers() -> Result<()> {
    for (beside, kind) in [("note", ErrorKind::Provider), ("burn", ErrorKind::Tool)] {
        let (desk, runtime) = (Desk::new(beside, outage), started().await);
        desk.clerk().register(&runtime).await?;
        let error = runtime.send(refund(), "clerk/1").await.unwrap_err();
        assert_eq!(Error::find(&error).unwrap().kind(), kind);
        assert_eq!(ask(&runtime, "clerk/1", refund()).await.text(), "That is paid.");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_fails_before_any_tool_can_be_sent_again() -> Result<()> {
    let mut desk = Desk::new("note", outage);
    desk.script = Scripted::new().fail(Error::provider(503, "")).say("Hello");
    let runtime = desk.open().await?;
    runtime.send(refund(), "clerk/1").message_id("m").await.unwrap_err();
    assert_eq!(runtime.send(refund(), "clerk/1").message_id("m").await?.unwrap().text(), "Hello");
    assert_eq!(texts(&desk.script.requests()[1].messages), ["Refund"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_withdraws_the_approvals_that_wait() -> Result<()> {
    let desk = Desk::new("burn", outage);
    let approvals = ToolLoop::new().approver(Approvals::new().except(["count", "burn"]));
    let runtime = desk.open_with(desk.clerk().tool_loop(approvals)).await?;
    Approvals::register(&runtime).await?;
    let answer = runtime.send(refund(), "clerk/1").timeout(SECOND * 2).await?.unwrap();
    assert_eq!(answer.cause().unwrap().kind(), ErrorKind::Tool);
    assert!(Approvals::pending(&runtime, "clerk/1").await?.is_empty());
    assert!(desk.payments.all().is_empty());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_result_from_before_a_crash_is_kept_though_an_earlier_call_was_fatal() -> Result<()> {
    let mut desk = Desk::new("note", outage);
    let calls = ["burn", "note", "refund"].map(|name| (name, json!({})));
    desk.script = Scripted::new().say(ChatResponse::calling(calls)).say("Hello");
    let runtime = desk.open().await?;
    runtime.tell(refund(), "clerk/1").await?;
    sleep(SECOND * 5).await;
    drop(runtime);

    ask(&desk.open().await?, "clerk/1", "Well?").await;
    let prompt = texts(&desk.script.requests()[1].messages);
    assert!(prompt[3] == "noted" && prompt[4].contains("may or may not"), "{prompt:?}");
    Ok(())
}

/// A durable chat in which the clerk speaks between two others, who answer by `others`.
async fn chat(desk: &Desk, others: &Scripted) -> Result<Runtime> {
    let runtime = desk.open().await?;
    for name in ["greeter", "auditor"] {
        Conversational::new(name, "", model(others)).register(&runtime).durable().await?;
    }
    let chat = GroupChat::new("g", ["greeter", "clerk", "auditor"]).until_mention("Checked");
    chat.register(&runtime).durable().await?;
    Ok(runtime)
}

#[tokio::test(start_paused = true)]
async fn a_group_chat_that_fails_keeps_its_transcript() -> Result<()> {
    for (tokens, kind) in [(1000, ErrorKind::Provider), (1, ErrorKind::BudgetExceeded)] {
        let (desk, others) = (Desk::new("note", outage), saying(&["Welcome", "Checked"]));
        let runtime = chat(&desk, &others).await?;
        let scope = runtime.scope().value(TokenBudget::new(tokens)).open();
        let answer = scope.send(refund(), "team.g/1").await?.unwrap();
        assert_eq!(answer.cause().unwrap().kind(), kind);
        drop((scope, runtime));

        let payments = desk.payments.clone();
        let desk = Desk { store: desk.store, payments, ..Desk::new("note", || Ok("Done".into())) };
        assert_eq!(ask(&chat(&desk, &others).await?, "team.g/1", "Well?").await.text(), "Checked");
        let heard = texts(&others.requests()[1].messages).concat();
        assert!(heard.starts_with("human: Refund\n\ngreeter: Welcome\n\nhuman: Well?"), "{heard}");
        assert_eq!(desk.payments.all(), ["500"]);
    }
    Ok(())
}

/// Sends a message in a scope that is dropped, or else times out, after five seconds. It returns once
/// all that this has set going is over.
async fn hang_up(
    runtime: &Runtime,
    message: AgentMessage,
    to: &str,
    times_out: bool,
) -> Result<()> {
    let scope = runtime.scope().timeout(SECOND * if times_out { 5 } else { 999 }).open();
    scope.tell(message, to).await?;
    sleep(SECOND * if times_out { 6 } else { 5 }).await;
    drop(scope);
    runtime.idle().await
}

#[tokio::test(start_paused = true)]
async fn when_the_scope_ends_a_tool_that_has_begun_finishes_and_nothing_else_begins() -> Result<()>
{
    for times_out in [false, true] {
        let desk = Desk::new("note", || Ok("For nobody".into()));
        let runtime =
            desk.open_with(desk.clerk().tool_loop(ToolLoop::new().max_concurrent(1))).await?;
        hang_up(&runtime, refund(), "clerk/1", times_out).await?;
        assert_eq!(desk.script.requests().len(), 1);
        desk.assert_remembers(runtime).await?;
        assert!(desk.script.requests()[1].messages[4].text().contains("interrupted"));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_turn_whose_scope_ends_within_a_model_call_commits_and_does_not_run_again() -> Result<()>
{
    let mut desk = Desk::new("note", outage);
    desk.script = saying(&["Lost", "Hello"]).latency(SECOND * 10);
    let runtime = desk.open().await?;
    let scope = runtime.scope().timeout(SECOND).open();
    scope.send(refund(), "clerk/1").message_id("m").await.unwrap_err();
    let repeat = runtime.send(refund(), "clerk/1").message_id("m").await?.unwrap();
    assert_eq!(repeat.cause().unwrap().kind(), ErrorKind::Timeout);
    assert_eq!(ask(&runtime, "clerk/1", "Well?").await.text(), "Hello");
    assert_eq!(texts(&desk.script.requests()[1].messages), ["Refund", "Well?"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_scopes_end_reaches_a_clerk_behind_a_tool_or_a_team() -> Result<()> {
    for address in ["clerk", "team:desk", "team:durable"] {
        let desk = Desk::new("note", || Ok("For nobody".into()));
        let (runtime, script) = (
            desk.open().await?,
            Scripted::new().call("ask", json!({"message": "Refund"})).say("?"),
        );
        let front = Conversational::new("front", "", model(&script));
        front.tool(Tool::agent("ask", "", address)).register(&runtime).durable().await?;
        Team::centralized("desk", "clerk").register(&runtime).await?;
        Team::centralized("durable", "clerk").register(&runtime).durable().await?;
        hang_up(&runtime, refund(), "front/1", false).await?;
        assert_eq!((script.requests().len(), desk.script.requests().len()), (1, 1));
        assert!(runtime.save_agent_state("clerk/1").await?.to_string().contains("paid 500"));
        ask(&runtime, "front/1", "Well?").await;
        let prompt = &script.requests()[1].messages;
        assert_valid(prompt);
        assert_eq!(prompt.len(), 4);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_group_chat_whose_scope_ends_keeps_its_transcript_and_asks_nobody_else() -> Result<()> {
    for times_out in [false, true] {
        let (desk, others) = (Desk::new("note", outage), saying(&["Welcome", "Checked"]));
        let runtime = chat(&desk, &others).await?;
        hang_up(&runtime, refund(), "team.g/1", times_out).await?;
        assert_eq!((others.requests().len(), desk.script.requests().len()), (1, 1));
        drop(runtime);

        assert_eq!(ask(&chat(&desk, &others).await?, "team.g/1", "Well?").await.text(), "Checked");
        let heard = "human: Refund\n\ngreeter: Welcome\n\nhuman: Well?\n\nclerk: That is paid.";
        assert_eq!(texts(&others.requests()[1].messages), [heard]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_group_chat_keeps_what_its_speaker_says_after_the_scope_has_ended() -> Result<()> {
    let (runtime, script) = (Desk::new("note", outage).open().await?, saying(&["Checked"]));
    let muse = async |_: &mut Conversation, _: &AgentMessage, _: AgentContext<'_>| {
        sleep(SECOND * 10).await;
        Ok(Some("At last".into()))
    };
    let slow = Conversational::new("slow", "", model(&script)).substitute_reply("model", muse)?;
    slow.register(&runtime).durable().await?;
    Conversational::new("next", "", model(&script)).register(&runtime).await?;
    GroupChat::new("g", ["slow", "next"])
        .until_mention("Checked")
        .register(&runtime)
        .durable()
        .await?;
    hang_up(&runtime, refund(), "team.g/1", false).await?;
    assert!(script.requests().is_empty());
    ask(&runtime, "team.g/1", "Well?").await;
    assert_eq!(
        texts(&script.requests()[0].messages),
        ["human: Refund\n\nslow: At last\n\nhuman: Well?"]
    );
    Ok(())
}
