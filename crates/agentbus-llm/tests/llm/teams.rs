//! Teams and group chats.

use agentbus::prelude::*;
use agentbus_llm::*;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::support::*;

async fn with_slow_lead() -> (Runtime, Notes) {
    let (runtime, lead) = (started().await, Rule { delay: SECOND * 10, ..Rule::echo() });
    let heard = lead.heard.clone();
    Persona::new("lead").passive(&runtime, lead).await.unwrap();
    Team::centralized("desk", "lead").register(&runtime).await.unwrap();
    (runtime, heard)
}

#[tokio::test(start_paused = true)]
async fn a_centralized_team_serves_one_request_at_a_time_and_tells_the_rest_their_position() {
    let ((runtime, _), began, mut humans) = (with_slow_lead().await, Instant::now(), Vec::new());
    for key in ["0", "1", "2"] {
        humans.push(Human::join(&runtime, key).await.unwrap());
        humans.last().unwrap().tell(key, "team:desk/shared").await.unwrap();
    }
    for (n, human) in humans.iter_mut().enumerate() {
        if n > 0 {
            let notice = human.next().await.unwrap();
            assert_eq!(
                (notice.event_type, notice.structured_content),
                (EventType::Notification, Some(json!({"position": n})))
            );
        }
        let answer = human.next().await.unwrap();
        assert_eq!(
            (answer.text(), began.elapsed().as_secs()),
            (&*format!("re: {n}"), 10 * (n as u64 + 1))
        );
        assert_eq!(json!(answer.source), "team.desk/shared");
    }
    runtime.stop_when_idle().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_request_leaves_the_queue_and_the_rest_keep_their_turns() {
    let (runtime, heard) = with_slow_lead().await;
    let scopes = [(); 3].map(|()| runtime.scope().open());
    for (scope, text) in scopes.iter().zip(["a", "b", "c"]) {
        scope.tell(AgentMessage::new(text), "team.desk/1").await.unwrap();
    }
    sleep(SECOND).await;
    scopes[1].cancel();
    scopes[2].idle().await.unwrap();
    assert_eq!(heard.all(), ["lead/1: a", "lead/1: c"]);
}

/// Members that propose their own names, take some seconds, and vote as told.
async fn decide(
    team: Team,
    members: [(&'static str, &'static str, u32); 3],
) -> (AgentMessage, u64) {
    let (runtime, began) = (started().await, Instant::now());
    for (name, vote, seconds) in members {
        let rule = Rule::new(move |it| {
            Some(if it.message_type() == Some("ballot") { vote } else { name }.into())
        });
        let (rule, persona) = (Rule { delay: SECOND * seconds, ..rule }, Persona::new(name));
        let kind = if name == "a" { Persona::active } else { Persona::passive };
        kind(persona, &runtime, rule).await.unwrap();
    }
    team.register(&runtime).await.unwrap();
    let answer =
        Human::join(&runtime, "1").await.unwrap().send("Who?", "team:t").await.unwrap().unwrap();
    runtime.stop_when_idle().await.unwrap();
    (answer, began.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_decentralized_team_returns_the_proposal_of_the_majority() {
    let team = || Team::decentralized("t", ["a", "b", "c"]);
    let members = [("a", "1", 0), ("b", "I choose 2.", 1), ("c", "2", 0)];
    assert_eq!(decide(team(), members).await.0.text(), "b");
    assert_eq!(decide(team().starters(["b", "c"]), members).await.0.text(), "c");
    let (answer, seconds) = decide(team(), [("a", "2", 0), ("b", "2", 0), ("c", "1", 999)]).await;
    assert_eq!((answer.text(), seconds), ("b", 30));
}

#[tokio::test(start_paused = true)]
async fn with_no_majority_there_is_a_notice_of_no_decision() {
    let team = || Team::decentralized("t", ["a", "b", "c"]);
    for (members, expected) in [
        ([("a", "1", 0), ("b", "1", 999), ("c", "1", 999)], 60),
        ([("a", "1", 1), ("b", "2", 1), ("c", "9", 1)], 4),
    ] {
        let (answer, seconds) = decide(team(), members).await;
        assert_eq!((answer.message_type(), seconds), (Some("no_decision"), expected));
    }
}

fn minutes(answer: &AgentMessage) -> String {
    let data = answer.structured_content.as_ref().unwrap();
    let speakers = data["messages"].as_array().unwrap().iter().map(|it| &it["speaker"]);
    speakers.chain([&data["stop_reason"]]).filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
}

async fn chatting(chat: GroupChat, script: &Scripted) -> Runtime {
    let runtime = started().await;
    for name in ["a", "b", "c"] {
        let persona = Persona::new(name).with_description(format!("about {name}"));
        let handoffs = ["c", "human", "nobody"].map(|to| Tool::handoff(to, "Hands over"));
        Conversational::new(persona, "", model(script))
            .tools(handoffs)
            .register(&runtime)
            .await
            .unwrap();
    }
    chat.register(&runtime).await.unwrap();
    runtime
}

fn chat() -> GroupChat {
    GroupChat::new("g", ["a", "b", "c"])
}

#[tokio::test]
async fn in_a_round_robin_each_hears_what_is_new_until_a_condition_or_the_turn_limit() {
    let script = saying(&["1", "2", "3", "4", "5", "DONE"]);
    let runtime = chatting(chat().max_turns(4).until_mention("DONE"), &script).await;
    assert_eq!(minutes(&ask(&runtime, "team.g/1", "Say DONE").await), "a b c a max_turns");
    assert_eq!(texts(&script.requests()[3].messages), ["human: Say DONE", "1", "b: 2\n\nc: 3"]);
    runtime.release("team.g/1").await.unwrap();
    let answer = ask(&runtime, "team.g/1", "More").await;
    assert_eq!((minutes(&answer).as_str(), answer.text()), ("b c condition", "DONE"));
}

#[tokio::test]
async fn a_model_selects_the_speaker_or_else_the_next_in_order_speaks() {
    let selector = saying(&[r#"{"speaker": "c"}"#, r#"{"speaker": "z"}"#, "?", "?"]);
    let runtime = chatting(
        chat().select_with(model(&selector)).until(|said| said.len() == 2),
        &saying(&["1", "2"]),
    )
    .await;
    assert_eq!(minutes(&ask(&runtime, "team.g/1", "Go").await), "c a condition");
    let prompt = texts(&selector.requests()[1].messages);
    assert!(prompt[0].contains("- b: about b") && prompt[1] == "human: Go\n\nc: 1", "{prompt:?}");
}

#[tokio::test]
async fn a_handoff_picks_the_next_speaker_and_one_to_the_human_pauses_the_chat() {
    let say = |message| json!({ "message": message });
    let script = saying(&["What for?"])
        .call("transfer_to_c", say("Yours."))
        .call("transfer_to_human", say("Which order?"));
    let script = script.call("transfer_to_nobody", say("Lost"));
    let runtime = chatting(chat().handoffs_only(), &script).await;
    let answer = ask(&runtime, "team.g/1", "A refund").await;
    assert_eq!((minutes(&answer).as_str(), answer.text()), ("a answer", "What for?"));
    let answer = ask(&runtime, "team.g/1", "A lamp").await;
    assert_eq!((minutes(&answer).as_str(), answer.text()), ("a c handoff", "Which order?"));
    let error = runtime.send(AgentMessage::new("Order 5"), "team.g/1").await.unwrap_err();
    assert!(error.to_string().contains(r#"`c` handed off to "nobody""#), "{error}");
}
