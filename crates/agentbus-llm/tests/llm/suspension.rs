//! A turn that waits for an approval holds no handler and no connection.

use agentbus::{Context, Event, MemoryStore, Message, Result, Runtime};
use agentbus_llm::*;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

#[derive(Deserialize, schemars::JsonSchema)]
struct Refund {
    cents: u32,
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "User")]
struct User(String);

/// A clerk behind a boss, a team and a chat.
#[derive(Clone)]
pub(crate) struct Desk {
    store: MemoryStore,
    is_durable: bool,
    clerk: Scripted,
    pub(crate) payments: Notes,
    /// The idempotency key of each payment.
    keys: Notes,
}

impl Desk {
    pub(crate) fn new(is_durable: bool) -> Self {
        let clerk = Scripted::from_fn(|request| {
            assert_valid(&request.messages);
            let results =
                request.messages.iter().filter(|it| it.role() == Role::Tool).map(ChatMessage::text);
            Ok(match request.messages.last().unwrap().text() {
                text if text.ends_with("Refund") => {
                    ChatResponse::calling([("refund", json!({"cents": 500}))])
                }
                _ => format!("I see: {}", String::from_iter(results)).into(),
            })
        });
        Self {
            store: MemoryStore::default(),
            is_durable,
            clerk,
            payments: Notes::default(),
            keys: Notes::default(),
        }
    }

    pub(crate) async fn open(&self) -> Result<Runtime> {
        self.open_with(Window::Unbounded).await
    }

    async fn open_with(&self, window: Window) -> Result<Runtime> {
        let builder = if self.is_durable {
            Runtime::builder().store(self.store.clone())
        } else {
            Runtime::builder()
        };
        let (runtime, payments) = (builder.single_threaded(), self.payments.clone());
        let keys = self.keys.clone();
        let refund = async move |Refund { cents }, tool: ToolContext<'_>| {
            keys.add(tool.idempotency_key().unwrap());
            let user = tool.handler()?.value::<User>().map_or("nobody", |it| &it.0);
            payments.add(format!(
                "{cents} to {user} for {}",
                tool.sender().map_or("", |it| it.as_str())
            ));
            Ok(format!("paid {cents}"))
        };
        let clerk = Conversational::new("clerk", "", model(&self.clerk)).window(window);
        let mut agents = vec![
            clerk
                .tool(Tool::with_context("refund", "", refund))
                .tool_loop(ToolLoop::new().stream(true).approver(Approvals::new())),
        ];
        for (name, address) in
            [("boss", "clerk"), ("director", "team:desk"), ("chair", "team:chat")]
        {
            let script =
                Scripted::from_fn(|request| match request.messages.last().unwrap().text() {
                    text if text == "Refund" => {
                        Ok(ChatResponse::calling([("ask", json!({"message": text}))]))
                    }
                    _ => Ok(texts(&request.messages).join(" ").into()),
                });
            agents.push(
                Conversational::new(name, "", model(&script)).tool(Tool::agent("ask", "", address)),
            );
        }
        for agent in agents.into_iter().map(|agent| agent.register(&runtime)) {
            if self.is_durable { agent.durable().await? } else { agent.await? }
        }
        let chat = GroupChat::new("chat", ["clerk"]).handoffs_only().register(&runtime);
        if self.is_durable {
            chat.durable().await?
        } else {
            chat.await?
        }
        register(Team::centralized("desk", "clerk").register(&runtime), self.is_durable).await?;
        Approvals::register(&runtime).await?;
        runtime.start().await.map(|()| runtime)
    }
}

pub(crate) async fn decide(runtime: &Runtime, decision: Decision) -> Result<()> {
    sleep(SECOND).await;
    let [it] = &Approvals::list(runtime, None, 10).await?.approvals[..] else { panic!("not one") };
    assert!(Approvals::decide(runtime, &it.agent, &it.id, decision).await?);
    sleep(SECOND).await;
    Ok(())
}

const ADDRESSES: [&str; 6] =
    ["clerk/1", "boss/1", "team.desk/1", "team.chat/1", "director/1", "chair/1"];

#[tokio::test(start_paused = true)]
async fn a_customer_who_stays_sees_the_approval_and_then_the_answers_tokens() -> Result<()> {
    for (to, is_durable) in ADDRESSES.into_iter().flat_map(|to| [(to, false), (to, true)]) {
        println!("{to} {is_durable}");
        let desk = Desk::new(is_durable);
        let (runtime, budget, mut tokens) =
            (desk.open().await?, TokenBudget::new(10_000), String::new());
        let scope = runtime.scope().value(User("ann".into())).value(budget.clone()).open();
        let mut turn =
            scope.stream(async move |scope| scope.send(AgentMessage::new("Refund"), to).await)?;
        let (answer, spent) = {
            let mut spent = 0;
            loop {
                match turn.next().await.unwrap() {
                    Event::Item(ChatEvent::Pending { approval, .. }) => {
                        assert_eq!(Approvals::pending(&runtime, "clerk/1").await?, [approval]);
                        // Longer than a team's limit.
                        sleep(SECOND * 1000).await;
                        spent = budget.spent();
                        decide(&runtime, Decision::approve()).await?;
                    }
                    Event::Item(ChatEvent::Delta { delta: Delta::Text(text), .. }) => {
                        tokens += &text
                    }
                    Event::Item(_) => {}
                    Event::End(answer) => break (answer?.unwrap(), spent),
                }
            }
        };
        assert!(
            answer.text().ends_with("I see: paid 500") && tokens == "I see: paid 500",
            "{answer:?} {tokens}"
        );
        assert!(budget.spent() > spent && desk.payments.all()[0].starts_with("500 to ann for"));
        runtime.stop_when_idle().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_customer_may_leave_and_talk_on_while_the_call_is_pending() -> Result<()> {
    for (to, is_durable) in ADDRESSES.into_iter().flat_map(|to| [(to, false), (to, true)]) {
        println!("{to} {is_durable}");
        let desk = Desk::new(is_durable);
        let mut runtime = desk.open().await?;
        let scope = runtime.scope().value(User("ann".into())).timeout(SECOND).open();
        scope.send(AgentMessage::new("Refund"), to).await.unwrap_err();
        drop(scope);
        assert!(ask(&runtime, to, "Well?").await.text().contains(r#""status":"pending""#));
        if is_durable {
            drop(runtime);
            runtime = desk.open().await?;
        }
        decide(&runtime, Decision::approve()).await?;
        let answer = ask(&runtime, to, "And now?").await;
        assert!(answer.text().contains("paid 500"), "{answer:?}");
        assert!(desk.payments.all().len() == 1 && desk.payments.all()[0].starts_with("500 to ann"));
        runtime.stop_when_idle().await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_repeated_id_gets_the_late_answer_and_a_repeated_call_is_not_asked_about_twice()
-> Result<()> {
    let desk = Desk::new(true);
    let runtime = desk.open().await?;
    let refund = || runtime.send(AgentMessage::new("Refund"), "clerk/1").sender("human/ann");
    refund().message_id("m").timeout(SECOND).await.unwrap_err();
    assert!(refund().await?.unwrap().text().contains("the same call is still pending"));
    let (answer, decided) =
        tokio::join!(refund().message_id("m"), decide(&runtime, Decision::approve()));
    assert!(decided.and(answer)?.unwrap().text().starts_with("I see: paid 500"));
    assert_eq!(desk.payments.all(), ["500 to nobody for human/ann"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_pending_call_that_has_left_the_window_comes_back_with_its_result() -> Result<()> {
    let runtime = Desk::new(false).open_with(Window::Last(4)).await?;
    let mut human = Human::join(&runtime, "1").await?;
    human.tell("Refund", "clerk").await?;
    for text in ["One", "Two", "Three"] {
        human.send(text, "clerk").await?;
    }
    decide(&runtime, Decision::refuse("too late")).await?;
    assert!(human.next().await.unwrap().text().contains("not approved: too late"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_approver_may_edit_the_arguments_within_the_schema() -> Result<()> {
    let desk = Desk::new(true);
    let runtime = desk.open().await?;
    let mut human = Human::join(&runtime, "1").await?;
    human.tell("Refund", "clerk").await?;
    let error = decide(&runtime, Decision::approve_with(json!({"cents": -1}))).await.unwrap_err();
    assert!(
        error.kind() == agentbus::ErrorKind::InvalidOption && error.to_string().contains("`cents`"),
        "{error}"
    );
    decide(&runtime, Decision::approve_with(json!({"cents": 200}))).await?;
    let answer = human.next().await.unwrap();
    assert!(answer.text().ends_with(r#"to {"cents":200}. The result: paid 200"#), "{answer:?}");
    assert_eq!(desk.payments.all(), ["200 to nobody for human/1"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn one_call_lists_all_agents_approvals_in_pages_also_while_they_are_decided() -> Result<()> {
    let runtime = Desk::new(true).open().await?;
    for n in 0..50 {
        runtime.tell(AgentMessage::new("Refund"), ("clerk", n.to_string())).await?;
        sleep(SECOND).await;
    }
    let (mut keys, mut after, mut pages) = (Vec::new(), None, 0);
    while pages == 0 || after.is_some() {
        let page = Approvals::list(&runtime, after.as_deref(), 10).await?;
        let first = &page.approvals[0];
        Approvals::decide(&runtime, &first.agent, &first.id, Decision::approve()).await?;
        keys.extend(page.approvals.iter().map(|it| it.agent.key().parse::<u32>().unwrap()));
        (after, pages) = (page.next, pages + 1);
    }
    assert_eq!((keys, pages), (Vec::from_iter(0..50), 5));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_loop_in_a_handler_of_ones_own_waits_there_and_a_cancel_withdraws_its_call() -> Result<()>
{
    for is_durable in [false, true] {
        let runtime = Desk::new(is_durable).open().await?;
        let look = async |_: AgentMessage, ctx: &Context| -> Result<Option<AgentMessage>> {
            let script = Scripted::new().call("get_weather", json!({"city": "Oslo"})).say("Done");
            let (tools, mut request) = (Toolset::new().with(weather()), ChatRequest::from("Oslo?"));
            let tool_loop = ToolLoop::new().approver(Approvals::new());
            let outcome =
                tool_loop.run(&model(&script), &tools, &mut request, &mut (), ctx).await?;
            Ok(Some(outcome.observations[0].text().into()))
        };
        runtime.register_closure("own", look).await?;
        let edit = decide(&runtime, Decision::approve_with(json!({"city": "Rome"})));
        let (answer, decided) = tokio::join!(ask(&runtime, "own/1", ""), edit);
        assert_eq!(decided.map(|()| answer)?.text(), "Sunny in Rome");

        runtime
            .scope()
            .timeout(SECOND)
            .open()
            .send(AgentMessage::new(""), "own/1")
            .await
            .unwrap_err();
        sleep(SECOND).await;
        assert_eq!(Approvals::pending(&runtime, "own/1").await?, []);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_approved_call_has_the_same_key_after_a_restore() -> Result<()> {
    for address in ADDRESSES {
        let original = Desk::new(true).open().await?;
        original.stop().await?;
        let (mut backup, mut keys) = (original.snapshot().await?, Vec::new());
        // Twice from before the question, and once from while it waits.
        for round in 0..3 {
            let desk = Desk::new(true);
            let runtime = desk.open().await?;
            runtime.stop().await?;
            runtime.restore(&backup).await?;
            runtime.start().await?;
            let request = runtime.send(AgentMessage::new("Refund"), address).message_id("m");
            request.timeout(SECOND).await.unwrap_err();
            if round == 1 {
                runtime.stop().await?;
                backup = runtime.snapshot().await?;
                runtime.start().await?;
            }
            decide(&runtime, Decision::approve()).await?;
            keys.extend(desk.keys.all());
        }
        assert_eq!(keys, [keys[0].as_str(); 3], "{address}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_durable_tool_that_meets_an_outage_is_called_again_with_its_key() -> Result<()> {
    let (runtime, keys) =
        (Runtime::builder().store(MemoryStore::new()).single_threaded(), Notes::default());
    let own = keys.clone();
    let book = Tool::with_context("book", "", async move |(), tool: ToolContext<'_>| {
        own.add(tool.idempotency_key().unwrap());
        sleep(SECOND).await;
        if own.all().len() == 1 {
            Err(agentbus::Error::new(agentbus::ErrorKind::WorkerLost, "lost").in_doubt())?;
        }
        Ok("booked")
    });
    let script = Scripted::from_fn(|request| match request.messages.last().unwrap().role() {
        Role::User => Ok(ChatResponse::calling([("refund", json!({})), ("book", json!({}))])),
        _ => Ok(texts(&request.messages[3..]).join(" ").into()),
    });
    let clerk = Conversational::new("clerk", "Help.", model(&script))
        .tools([Tool::new("refund", "", async |()| Ok("paid")), book])
        .tool_loop(ToolLoop::new().approver(Approvals::new().except(["book"])));
    clerk.register(&runtime).durable().await?;
    Approvals::register(&runtime).await?;
    runtime.start().await?;

    let ask =
        || runtime.send(AgentMessage::new("Go"), "clerk/1").message_id("m").timeout(60 * SECOND);
    assert!(ask().await.unwrap_err().is_transient());
    sleep(10 * SECOND).await;
    // The other call of its round is still waiting, and is decided before the caller tries again.
    decide(&runtime, Decision::approve()).await?;
    assert_eq!(ask().await?.unwrap().text(), "paid booked");
    assert_eq!(keys.all(), [keys.all()[0].as_str(); 2]);
    Ok(())
}
