//! Active and passive agents, their messages and their addresses.

use std::time::SystemTime;

use agentbus::prelude::*;
use agentbus::{Error, ErrorKind, Result};
use agentbus_llm::{self as llm, *};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

/// Counts messages, slowly, and does what they say.
struct Clerk(Notes);

impl Logic for Clerk {
    type State = u32;

    fn init_state(&self, _: &AgentId) -> u32 {
        0
    }

    async fn respond(
        &self,
        count: &mut u32,
        message: &AgentMessage,
        cx: AgentContext<'_>,
    ) -> Result<Option<AgentMessage>> {
        match message.text() {
            "fail" => return Err(llm::Error::provider(418, "no").into()),
            "who" => {
                tracing::info!("asked who");
                let persona = cx.persona();
                return Ok(Some(
                    format!(
                        "{} {:?} {} {:?}",
                        persona.name(),
                        cx.guid(),
                        persona.profile(),
                        persona.team()
                    )
                    .into(),
                ));
            }
            "publish" => cx.publish("news", "desk").await?,
            "copy" => cx.tell_each("memo", &["b", "b/2", "human", "b/1"], "memo").await?,
            "count" => {
                let before = *count;
                sleep(SECOND).await;
                *count = before + 1;
            }
            _ => return Ok(None),
        }
        Ok(Some(count.to_string().into()))
    }

    async fn close(&self, count: &mut u32, cx: AgentContext<'_>) -> Result<()> {
        self.0.add(format!("{} closed at {count}", cx.id()));
        Ok(())
    }
}

async fn with_clerk(persona: Persona) -> (Runtime, Notes) {
    let (runtime, notes) = (started().await, Notes::default());
    persona.passive(&runtime, Clerk(notes.clone())).await.unwrap();
    (runtime, notes)
}

#[tokio::test(start_paused = true)]
async fn state_belongs_to_one_conversation_and_its_handlers_never_overlap() {
    let (runtime, _) = with_clerk("clerk".into()).await;
    join_all(["clerk/a", "clerk/a", "clerk/b", "clerk/a"].map(|to| ask(&runtime, to, "count")))
        .await;
    assert_eq!(json!(runtime.save_state().await.unwrap()), json!({"clerk/a": 3, "clerk/b": 1}));
    assert!(runtime.release("clerk/a").await.unwrap());
    assert_eq!(ask(&runtime, "clerk/a", "count").await.text(), "4");
}

#[tokio::test(start_paused = true)]
async fn untouched_state_stays_and_errors_are_typed() {
    let (runtime, _) = with_clerk("clerk".into()).await;
    ask(&runtime, "clerk/a", "count").await;
    assert_eq!(runtime.send(AgentMessage::new("nothing"), "clerk/a").await.unwrap(), None);
    let error = runtime.send(AgentMessage::new("fail"), "clerk/a").await.unwrap_err();
    assert_eq!(llm::Error::find(&error).unwrap().status(), Some(418));
    assert_eq!(
        runtime.with_agent("clerk/a", |it: &mut Actor<Clerk>| *it.state()).await.unwrap(),
        1
    );
}

#[tokio::test]
async fn an_agent_has_an_identity_and_a_scoped_logger_and_closes_once() {
    let (logs, _guard) = Notes::of_logs();
    let persona =
        Persona::new("clerk").with_description("Counts").with_init_description("Needs nothing");
    assert_eq!(persona.init_description(), "Needs nothing");
    let (runtime, notes) =
        with_clerk(persona.with_profile(json!({"age": 40})).with_team("office")).await;
    assert_eq!(
        ask(&runtime, "clerk/7", "who").await.text(),
        r#"clerk Some(7) {"age":40} Some("team:office")"#
    );
    assert_eq!(runtime.metadata("clerk/7").await.unwrap().description, "Counts");
    assert!(
        logs.all()
            .iter()
            .any(|line| line.contains("agent{id=clerk/7 ") && line.contains("asked who"))
    );
    runtime.close().await.unwrap();
    assert_eq!(notes.all(), ["clerk/7 closed at 0"]);
}

struct Greeter(Notes);

impl Logic for Greeter {
    type State = (u32, Option<SystemTime>);

    fn init_state(&self, _: &AgentId) -> Self::State {
        self.0.add("init");
        (0, None)
    }

    async fn iterate(
        &self,
        (iterations, last): &mut Self::State,
        cx: AgentContext<'_>,
    ) -> Result<()> {
        *iterations += 1;
        if *iterations == 1 {
            return Err(Error::other("a bad start"));
        }
        if last.is_none_or(|last| cx.now() > last + SECOND * 10) {
            *last = Some(cx.now());
            cx.tell(format!("Hello at {iterations}"), "human").await?;
        }
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn an_active_agent_iterates_each_period_and_goes_on_after_an_error() {
    let ((logs, _guard), runtime, notes) = (Notes::of_logs(), started().await, Notes::default());
    Persona::new("greeter").active(&runtime, Greeter(notes.clone())).await.unwrap();
    let mut human = Human::join(&runtime, "1").await.unwrap();
    for _ in 0..2 {
        runtime.scope().open().send(Start, "greeter/1").await.unwrap();
    }
    for expected in ["Hello at 2", "Hello at 103", "Hello at 204"] {
        assert_eq!(human.next().await.unwrap().text(), expected);
    }
    runtime.send(Stop, "greeter/1").await.unwrap();
    assert!(tokio::time::timeout(SECOND * 60, human.next()).await.is_err());
    assert!(notes.all() == ["init"] && logs.all().concat().contains("a bad start"));
}

#[tokio::test(start_paused = true)]
async fn a_passive_agent_responds_in_order_skips_what_it_should_and_is_busy_meanwhile() {
    let (runtime, rule) = (started().await, Rule { delay: SECOND * 2, ..Rule::echo() });
    let persona = Persona::new("a").no_response_sources(["spam", "other/2"]);
    persona.clone().passive(&runtime, rule).await.unwrap();
    let mut human = Human::join(&runtime, "1").await.unwrap();
    human
        .tell(AgentMessage::new("tick").with_event_type(EventType::InternalEvent), "a")
        .await
        .unwrap();
    for sender in ["spam/9", "other/2"] {
        assert_eq!(
            runtime.send(AgentMessage::new("buy"), "a/1").sender(sender).await.unwrap(),
            None
        );
    }
    human.tell("one", "a").await.unwrap();
    human.tell("two", "a").await.unwrap();
    sleep(SECOND).await;
    assert_eq!(
        ["1", "2"].map(|key| persona.availability(key)),
        [Availability::Busy, Availability::Available]
    );
    for expected in ["re: one", "re: two"] {
        assert_eq!(human.next().await.unwrap().text(), expected);
    }
    runtime.idle().await.unwrap();
    assert_eq!(persona.availability("1"), Availability::Available);
}

#[tokio::test]
async fn a_message_has_its_fields_and_its_source_cannot_be_forged() {
    let runtime = started().await;
    let mirror = Rule::new(|message| Some(AgentMessage::structured(json!(message))));
    Persona::new("a").passive(&runtime, mirror).await.unwrap();
    let mut question = AgentMessage::new("Hi")
        .with_structured_content(json!([1]))
        .with_meta("k", 2)
        .with_event_type(EventType::Event);
    question.source = Some(AgentId::new("boss", "1").unwrap());
    (question.message_id, question.timestamp) = ("q".into(), 7);
    let answer = ask(&runtime, "a/1", question.clone()).await;
    let expected = json!({
        "message_id": question.message_id, "timestamp": question.timestamp, "event_type": "event",
        "source": "human/1", "destination": "a/1", "channel": null,
        "content": "Hi", "structured_content": [1], "meta": {"k": 2},
    });
    assert_eq!(answer.structured_content, Some(expected));
    assert_eq!(json!([answer.source, answer.destination]), json!(["a/1", "human/1"]));
    assert!(
        answer.in_reply_to() == Some(&question.message_id)
            && answer.message_id != question.message_id
    );
}

#[tokio::test(start_paused = true)]
async fn a_channel_reaches_every_member_but_the_sender_and_all_are_in_general() {
    let ((runtime, _), heard) =
        (with_clerk(Persona::new("clerk").join_channel("desk")).await, Notes::default());
    for persona in [Persona::new("b").join_channel("desk"), Persona::new("c")] {
        persona
            .passive(&runtime, Rule { heard: heard.clone(), ..Rule::new(|_| None) })
            .await
            .unwrap();
    }
    let mut human = Human::join(&runtime, "1").await.unwrap();
    human.join_channel("desk").await.unwrap();
    human.send("publish", "clerk").await.unwrap();
    let news = human.next().await.unwrap();
    assert_eq!((news.text(), news.channel.as_deref()), ("news", Some("desk")));
    runtime.idle().await.unwrap();
    assert_eq!(heard.all(), ["b/1: news"]);

    human.publish("count", "general").await.unwrap();
    assert_eq!(human.next().await.unwrap().text(), "1");
    runtime.idle().await.unwrap();
    assert_eq!(heard.all()[1..], ["b/1: count", "c/1: count", "b/1: 1", "c/1: 1"]);
}

#[tokio::test]
async fn a_message_to_several_gives_each_one_tagged_copy() {
    let ((runtime, _), rule) = (with_clerk("clerk".into()).await, Rule::new(|_| None));
    let heard = rule.heard.clone();
    Persona::new("b").passive(&runtime, rule).await.unwrap();
    let mut human = Human::join(&runtime, "1").await.unwrap();
    human.send("copy", "clerk").await.unwrap();
    assert_eq!(human.next().await.unwrap().message_type(), Some("memo"));
    runtime.idle().await.unwrap();
    assert_eq!(heard.all(), ["b/1: memo", "b/2: memo"]);
}

#[tokio::test]
async fn human_is_reserved_and_hears_of_a_failure() {
    let (runtime, _) = with_clerk("clerk".into()).await;
    Persona::new("human").passive(&runtime, Rule::echo()).await.unwrap();
    assert!(runtime.activate("human/1").await.unwrap_err().to_string().contains("reserved"));
    let mut human = Human::join(&runtime, "1").await.unwrap();
    human.tell("fail", "clerk").await.unwrap();
    assert!(human.next().await.unwrap().is_error());
    assert_eq!(runtime.idle().await.unwrap_err().kind(), ErrorKind::HandlerFailed);
}
