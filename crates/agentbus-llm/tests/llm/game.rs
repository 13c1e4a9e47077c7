//! Direct tool calls, hooks, vigor and the game bridge.

use agentbus::Error;
use agentbus_llm::*;
use serde_json::{Value, json};

use crate::support::*;

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Till {
    gold: f64,
    secret: u32,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Purchase {
    item_id: String,
    price: f64,
}

fn purchase() -> Tool<Till> {
    Tool::with_state("buy", "Sells", async |till: &mut Till, Purchase { item_id, price }, tool| {
        match item_id.as_str() {
            "cursed" => return Err(ToolError::fatal("it burns")),
            "gone" => return Err("sold out".into()),
            _ => (till.gold, till.secret) = (till.gold + price, 1),
        }
        let buyer = tool.sender().ok_or("nobody")?;
        Ok(json!({"content": format!("{item_id} to {buyer}, till {}", till.gold), "song": "coins"}))
    })
}

fn smith(persona: impl Into<Persona>, script: &Scripted) -> Conversational<Till> {
    Conversational::with_state(persona, "", model(script), |_| Till::default())
        .direct_calls(["buy"])
}

/// Registers the agent, and gives a way to talk to `smith/7` as `human/42`.
async fn meet(smith: Conversational<Till>) -> impl AsyncFn(Value) -> AgentMessage {
    let runtime = started().await;
    smith.register(&runtime).await.unwrap();
    let player = Human::join(&runtime, "42").await.unwrap();
    async move |input| {
        player.send(AgentMessage::structured(input), "smith/7").await.unwrap().unwrap()
    }
}

fn order(item: &str) -> Value {
    json!({"content": "One, please", "agent_guid": 99, "tool_call": "buy", "item_id": item, "price": 2.5})
}

fn sink() -> (GameSink, Notes) {
    let frames = Notes::default();
    let pushed = frames.clone();
    let push = move |frame| {
        pushed.add(frame);
        Ok::<_, Error>(())
    };
    (GameSink::new(push), frames)
}

fn parsed(frames: &Notes) -> Value {
    let parse = |(code, json)| json!([code, serde_json::from_str::<Value>(json).unwrap()]);
    frames.all().iter().map(|frame| parse(frame.split_once('@').unwrap())).collect()
}

#[tokio::test]
async fn a_tool_added_while_running_gets_the_sender_and_changes_the_state() {
    let smith = smith("smith", &Scripted::new());
    let (tools, say) = (smith.live_tools(), meet(smith).await);
    assert!(say(order("axe")).await.is_error());
    tools.insert(purchase());
    assert_eq!(say(order("axe")).await.text(), "axe to human/42, till 2.5");
    assert_eq!(say(order("saw")).await.text(), "saw to human/42, till 5");
    tools.remove("buy");
    assert!(say(order("axe")).await.is_error());
}

#[tokio::test]
async fn a_named_tool_runs_with_no_model_call_at_top_level_or_inside_the_content() {
    let script = saying(&["Hello"]);
    let say = meet(smith("smith", &script).tool(purchase())).await;
    let text = order("axe").to_string();
    let inside = json!({"content": text, "agent_guid": 1});
    for input in [order("axe"), json!(text), json!(inside.to_string()), inside] {
        assert!(say(input).await.text().starts_with("axe to human/42"));
    }
    assert!(script.requests().is_empty());
    assert_eq!(
        say(json!({"content": "{'tool_call': 'buy'}", "tool_call": null})).await.text(),
        "Hello"
    );
}

#[tokio::test]
async fn faulty_arguments_are_each_named_and_failures_are_error_replies() {
    let say = meet(smith("smith", &Scripted::new()).tool(purchase())).await;
    for (input, faults) in [
        (
            json!({"tool_call": "buy", "price": "2", "colour": 1}),
            &[
                r#""item_id" is a required"#,
                "`price`: \"2\" is not",
                "'colour'",
                "Expected parameters",
            ][..],
        ),
        (json!({"tool_call": "steal"}), &[r#"no tool "steal"; the tools are ["buy"]"#]),
        (order("gone"), &["sold out"]),
        (order("cursed"), &["it burns"]),
    ] {
        let answer = say(input).await;
        assert!(
            answer.is_error() && faults.iter().all(|fault| answer.text().contains(fault)),
            "{answer:?}"
        );
    }
    assert!(say(order("axe")).await.text().ends_with("till 2.5"));
}

#[tokio::test]
async fn only_the_named_tools_can_be_called_directly_or_are_listed() {
    let script = saying(&["I only sell."]);
    let say = meet(smith("smith", &script).tools([purchase(), weather()])).await;
    let answer = say(json!({"tool_call": "get_weather", "city": "Oslo"})).await;
    assert_eq!(answer.text(), "I only sell.");
    assert!(say(json!({"tool_call": "steal"})).await.text().ends_with(r#"the tools are ["buy"]"#));
}

#[tokio::test]
async fn a_direct_call_needs_approval_too() {
    let closed = ToolLoop::new().approver(|_: &ToolCall| Err("closed".into()));
    let say = meet(smith("smith", &Scripted::new()).tool(purchase()).tool_loop(closed)).await;
    assert_eq!(say(order("axe")).await.text(), "the call was not approved: closed");
}

#[test]
fn input_is_normalized_to_an_object() {
    for (input, expected) in [
        (json!({"content": 1, "a": 2}), json!({"content": 1, "a": 2})),
        (json!(r#"{"content": {"b": 1}, "a": 2}"#), json!({"content": r#"{"b":1}"#, "a": 2})),
        (
            json!(r#"{"messages": [{"content": "x"}, {"content": "y", "a": 1}]}"#),
            json!({"content": "y", "a": 1}),
        ),
        (json!(r#"{"messages": ["x", "y"]}"#), json!({"content": "y"})),
        (json!("[1, 2]"), json!({"content": "[1, 2]"})),
        (json!("{broken"), json!({"content": "{broken"})),
        (json!(5), json!({"content": "5"})),
    ] {
        assert_eq!(Value::from(normalize(input)), expected);
    }
}

#[tokio::test]
async fn outgoing_hooks_rewrite_in_order_and_the_game_hears_all_but_soliloquies() {
    let append = |end: &'static str| {
        move |it: &mut AgentMessage| it.content = Some(format!("{}{end}", it.text()))
    };
    let (game, frames) = sink();
    let persona = Persona::new("smith").outgoing(append("!")).speak_to(&game).outgoing(append("?"));
    let muse = async |_: &mut Conversation<Till>, message: &AgentMessage, cx: AgentContext<'_>| {
        if message.text() == "Hi" {
            cx.tell(AgentMessage::new("Hm").with_event_type(EventType::InternalEvent), "smith")
                .await?;
        }
        Ok(None)
    };
    let say =
        meet(smith(persona, &saying(&["Hello"])).tool(purchase()).add_reply("muse", muse).unwrap())
            .await;
    assert_eq!(say(json!("Hi")).await.text(), "Hello!?");
    say(order("axe")).await;
    let sale = json!({"content": "axe to human/42, till 2.5!", "agent_guid": 7, "song": "coins"});
    assert_eq!(
        parsed(&frames),
        json!([["1008", {"content": "Hello!", "agent_guid": 7}], ["1008", sale]])
    );
}

#[tokio::test]
async fn a_failing_sink_is_logged_and_does_not_block_delivery() {
    let (logs, _guard) = Notes::of_logs();
    let say = meet(smith(
        Persona::new("smith").speak_to(&GameSink::new(|_| Err("unplugged"))),
        &saying(&["Hello"]),
    ))
    .await;
    assert_eq!(say(json!("Hi")).await.text(), "Hello");
    assert!(logs.all().concat().contains("unplugged"));
}

#[tokio::test]
async fn frames_go_to_the_handler_of_their_code_and_bad_ones_are_reported() {
    let seen = Notes::default();
    let bridge = GameBridge::new().on(2, async |_: Value| Err(Error::other("no"))).on(
        1,
        async |Place { city }| {
            seen.add(city);
            Ok(())
        },
    );
    bridge.dispatch(r#"1@{"city": "a@b"}"#).await.unwrap();
    assert_eq!(seen.all(), ["a@b"]);
    assert!(matches!(bridge.dispatch("2@{}").await, Err(FrameError::Failed(_))));
    assert!(matches!(bridge.dispatch("3@{}").await, Err(FrameError::UnknownCode(3))));
    for frame in
        ["", "1", "x@{}", "-1@{}", "1@{", "1@{}", &format!("2@\"{}\"", "é".repeat(1 << 19))]
    {
        assert!(matches!(bridge.dispatch(frame).await, Err(FrameError::Malformed(_))));
    }
}

#[tokio::test]
async fn changes_of_synchronized_fields_go_to_the_game() {
    let (game, frames) = sink();
    let persona = Persona::new("smith").synchronize(&game.state_code(5), ["gold"]);
    let say = meet(smith(persona, &Scripted::new()).tool(purchase())).await;
    say(order("gone")).await;
    say(order("axe")).await;
    assert_eq!(parsed(&frames), json!([["5", {"agent_guid": 7, "state": {"gold": 2.5}}]]));
}

#[tokio::test]
async fn each_answer_costs_vigor_which_may_go_negative() {
    let speech = "🌍".repeat(200);
    for (vigor, levels) in [(Some(Vigor::new(2.0, 1.5)), json!([-1.0, -4.0])), (None, json!([]))] {
        let (game, frames) = sink();
        let smith = smith(
            Persona::new("smith").synchronize(&game, ["vigor"]),
            &saying(&[&speech, &speech]),
        );
        let say = meet(vigor.into_iter().fold(smith, Conversational::vigor)).await;
        for _ in 0..2 {
            assert_eq!(say(json!("Talk")).await.text(), speech);
        }
        let seen = parsed(&frames);
        assert_eq!(
            Value::from_iter(
                seen.as_array().unwrap().iter().map(|it| it[1]["state"]["vigor"].clone())
            ),
            levels
        );
    }
}
