//! Images and files in messages and in tools' results.

use agentbus::{Event, Result};
use agentbus_llm::{Error, ErrorKind, *};
use serde_json::json;

use crate::store::Watched;
use crate::support::*;

const MIB: usize = 1 << 20;

fn showing(attachment: Attachment) -> AgentMessage {
    AgentMessage::new("Look").with_attachment(attachment)
}

fn corrupt() -> Attachment {
    picture(100, 0xbd)
}

/// It says how many attachments it sees, calls the tool that a question names, and refuses one that is corrupt.
fn counting() -> Scripted {
    Scripted::from_fn(|request| {
        let (seen, last) = (attachments(&request.messages), request.messages.last().unwrap());
        match last.text().strip_prefix("call ") {
            _ if seen.iter().any(|it| it.base64() == corrupt().base64()) => {
                Err(Error::provider(400, "Could not process image"))
            }
            Some(name) => Ok(ChatResponse::calling([(name, json!({}))])),
            None => Ok(seen.len().to_string().into()),
        }
    })
}

#[test]
fn bytes_that_are_not_what_they_are_called_are_refused_or_called_what_they_are() {
    for (media_type, bytes, words) in [
        ("image/png", &b"<html>"[..], "is no PNG, JPEG, GIF or WebP image"),
        ("application/pdf", b"<html>", "is no PDF"),
        ("text/csv", b"caf\xe9", "is not text in UTF-8"),
        ("image/png", b"", "is empty"),
        ("png", b"x", "needs a media type"),
        ("image/png,x\r\n", b"x", "needs a media type"),
        ("text/plain", &vec![b'x'; 10 * MIB + 1], "the limit is 10485760"),
    ] {
        let error = Attachment::new(media_type, bytes).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Attachment && error.to_string().contains(words),
            "{error}"
        );
    }
    for (declared, bytes, found) in [
        ("image/png", &b"\xff\xd8\xff\xe0"[..], "image/jpeg"),
        ("application/octet-stream", b"%PDF-1.4", "application/pdf"),
        ("Text/CSV; charset=utf-8", b"GIF8,a", "text/csv"),
    ] {
        let it = Attachment::new(declared, bytes).unwrap();
        assert_eq!((it.media_type(), &it.bytes()[..]), (found, bytes));
    }
}

#[tokio::test]
async fn a_picture_is_written_once_and_is_seen_in_later_turns_after_a_restart() -> Result<()> {
    let (store, script, photo) = (Watched::default(), counting(), picture(MIB / 2, 1));
    for turn in 0..4 {
        let runtime = store.runtime();
        let camera = Tool::new("camera", "", async |()| Ok(json!({ "shot": picture(MIB / 2, 2) })));
        Conversational::new("a", "", model(&script))
            .tool(camera)
            .register(&runtime)
            .durable()
            .await?;
        GroupChat::new("g", ["a"]).max_turns(1).register(&runtime).durable().await?;
        runtime.start().await?;
        let (to, message, seen) = match turn {
            0 => ("team.g/1", showing(photo.clone()), "1"),
            1 => ("a/1", "call camera".into(), "1"),
            2 => ("team.g/1", "And now?".into(), "1"),
            _ => ("a/1", "And now?".into(), "1"),
        };
        assert_eq!(ask(&runtime, to, message).await.text(), seen);
        let written = store.take_bytes();
        assert_eq!(written < 20_000, turn >= 2, "turn {turn} wrote {written} bytes");
    }
    let requests = script.requests();
    assert_eq!(
        [3, 4].map(|n| attachments(&requests[n].messages)),
        [[photo], [picture(MIB / 2, 2)]]
    );
    assert_eq!(
        requests[4].messages[2].text(),
        r#"{"shot":"[the attachment of the type image/png]"}"#
    );
    Ok(())
}

#[tokio::test]
async fn a_bad_attachment_gets_a_clear_error_and_the_conversation_goes_on() -> Result<()> {
    let mut forged = json!(showing(picture(100, 1)));
    forged["attachments"][0]["base64"]["$blob"] = "bm90IGFuIGltYWdl".into();
    let two_large = showing(picture(6 * MIB, 1)).with_attachment(picture(5 * MIB, 2));
    for (to, is_durable) in
        [("a/1", false), ("a/1", true), ("team.g/1", false), ("team.g/1", true), ("team.t/1", true)]
    {
        let runtime = Watched::default().runtime();
        register(Conversational::new("a", "", model(&counting())).register(&runtime), is_durable)
            .await?;
        register(GroupChat::new("g", ["a"]).max_turns(1).register(&runtime), is_durable).await?;
        register(Team::centralized("t", "a").register(&runtime), is_durable).await?;
        runtime.start().await?;
        assert_eq!(ask(&runtime, to, showing(picture(100, 1))).await.text(), "1");
        let bad = [
            (
                showing(corrupt()),
                "an attachment was refused: the model server answered with status 400",
            ),
            (serde_json::from_value(forged.clone()).unwrap(), "is no PNG"),
        ];
        for (message, words) in
            bad.into_iter().chain((!is_durable).then(|| (two_large.clone(), "the limit is")))
        {
            let error = match runtime.send(message, to).await {
                Ok(answer) => answer.unwrap().cause().unwrap(),
                Err(error) => error.into(),
            };
            assert!(
                error.kind() == ErrorKind::Attachment && error.to_string().contains(words),
                "{to}: {error}"
            );
            assert_eq!(ask(&runtime, to, "Well?").await.text(), "1", "{to}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_result_that_the_server_refuses_is_left_out_once_and_for_all() -> Result<()> {
    let (runtime, script) = (started().await, counting());
    let camera = Tool::new("camera", "", async |()| Ok(corrupt().with_name("x.png")));
    Conversational::new("a", "", model(&script)).tool(camera).register(&runtime).await?;
    ask(&runtime, "a/1", showing(picture(100, 1))).await;
    let mut turn = runtime
        .scope()
        .open()
        .stream(async |it| it.send(AgentMessage::new("call camera"), "a/1").await)?;
    let mut warnings = Vec::new();
    while let Some(event) = turn.next().await {
        match event {
            Event::Item(ChatEvent::Warning { text, .. }) => warnings.push(text),
            Event::Item(_) => {}
            Event::End(answer) => assert_eq!(answer?.unwrap().text(), "1"),
        }
    }
    assert!(warnings.len() == 1 && warnings[0].contains("Could not process image"), "{warnings:?}");
    assert_eq!((ask(&runtime, "a/1", "Well?").await.text(), script.requests().len()), ("1", 5));
    assert!(
        script.requests()[4].messages[4]
            .text()
            .contains("\"x.png\" of the type image/png, which the model's")
    );
    Ok(())
}

#[tokio::test]
async fn a_model_without_sight_can_take_over_a_conversation_with_pictures() -> Result<()> {
    let blind = Scripted::from_fn(|request| match attachments(&request.messages).is_empty() {
        true => Ok("I can read.".into()),
        false => Err(Error::provider(500, "image input is not supported")),
    });
    let (runtime, models) =
        (started().await, Models::from(model(&counting())).tagged("blind", model(&blind)));
    Conversational::new("a", "", models).register(&runtime).await?;
    ask(&runtime, "a/1", showing(picture(100, 1))).await;
    for (name, expected) in [("blind", "I can read."), ("first", "1")] {
        runtime.send(SelectClient::new(name), "a/1").await?;
        assert_eq!(ask(&runtime, "a/1", "Well?").await.text(), expected);
    }
    Ok(())
}

#[tokio::test]
async fn an_answers_attachments_reach_its_caller_and_the_next_node() -> Result<()> {
    let (runtime, boss) =
        (started().await, Scripted::new().call("ask", json!({"message": "call draw"})).say("Nice"));
    let draw = Tool::new("draw", "", async |()| Ok(picture(100, 1))).ends_loop();
    let painter = Scripted::from_fn(|_| Ok(ChatResponse::calling([("draw", json!({}))])));
    Conversational::new("painter", "", model(&painter)).tool(draw).register(&runtime).await?;
    Conversational::new("critic", "", model(&counting())).register(&runtime).await?;
    Conversational::new("boss", "", model(&boss))
        .tool(Tool::agent("ask", "", "team:one"))
        .register(&runtime)
        .await?;
    Graph::builder("one").node("painter").build()?.register(&runtime).await?;
    Graph::builder("two").edge("painter", "critic").build()?.register(&runtime).await?;
    ask(&runtime, "boss/1", "Go").await;
    assert_eq!(attachments(&boss.requests()[1].messages), [picture(100, 1)]);
    assert_eq!(ask(&runtime, "team.two/1", "Go").await.text(), "1");
    Ok(())
}

#[test]
fn a_history_keeps_the_newest_twenty_megabytes_and_gives_the_rest() {
    let (mut history, large) = (ChatHistory::default(), picture(8 * MIB, 1));
    let lost =
        [(); 3].map(|()| history.push(ChatMessage::user("Look").with_attachment(large.clone())));
    assert_eq!(
        (lost.map(|it| attachments(&it).len()), attachments(history.messages()).len()),
        ([0, 0, 1], 2)
    );
    assert_eq!(
        history.messages()[0].text(),
        "Look\n[the attachment of the type image/png, which is no longer kept]"
    );
}

#[tokio::test(start_paused = true)]
async fn a_result_beyond_the_size_of_a_message_does_not_end_a_durable_turn() -> Result<()> {
    let (runtime, script) = (Watched::default().runtime(), counting());
    let camera = Tool::new("camera", "", async |()| Ok([1, 2].map(|n| picture(7 * MIB, n))));
    Conversational::new("a", "", model(&script)).tool(camera).register(&runtime).durable().await?;
    runtime.start().await?;
    assert_eq!(ask(&runtime, "a/1", "call camera").await.text(), "0");
    assert!(
        script.requests()[1].messages[2].text().contains("the tool has run, but 14680064 bytes")
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_is_asked_as_a_tool_sees_the_attachments_that_the_model_chooses() -> Result<()>
{
    for needs_approval in [false, true] {
        let (runtime, expert) = (Watched::default().runtime(), counting());
        let boss = Scripted::from_fn(|request| {
            let last = request.messages.last().unwrap();
            Ok(match (last.role(), &*last.text()) {
                (Role::User, "Look" | "Hello") => {
                    ChatResponse::calling([("ask", json!({ "message": "Well?" }))])
                }
                (Role::User, choice) => ChatResponse::calling([(
                    "ask",
                    json!({ "message": "Well?", "attachments": choice }),
                )]),
                (_, result) => result.into(),
            })
        });
        let approvals = Approvals::new().except((!needs_approval).then_some("ask"));
        Approvals::register(&runtime).await?;
        Conversational::new("expert", "", model(&expert)).register(&runtime).durable().await?;
        Conversational::new("boss", "", model(&boss))
            .tool(Tool::agent("ask", "", "expert"))
            .tool_loop(ToolLoop::new().approver(approvals))
            .register(&runtime)
            .durable()
            .await?;
        runtime.start().await?;
        let (mut human, [one, two]) =
            (Human::join(&runtime, "1").await?, [1, 2].map(|n| picture(100, n)));
        for (message, expected) in [
            ("Hello".into(), vec![]),
            (showing(one.clone()), vec![one.clone()]),
            ("Hello".into(), vec![]),
            (AgentMessage::new("none").with_attachment(two.clone()), vec![]),
            ("all".into(), vec![one, two]),
        ] {
            human.tell(message, "boss").await?;
            tokio::time::sleep(SECOND).await;
            for it in Approvals::pending(&runtime, "boss/1").await? {
                Approvals::decide(&runtime, it.agent, &it.id, Decision::approve()).await?;
            }
            human.next().await.unwrap();
            let seen = expert.requests().pop().unwrap().messages;
            assert_eq!(attachments(&seen[seen.len() - 1..]), expected);
        }
        let offers =
            |n: usize| boss.requests()[n].tools[0].parameters().to_string().contains("attachments");
        assert!(!offers(0) && offers(2));
    }
    Ok(())
}

/// An agent that answers each message with this picture.
async fn painter(runtime: &agentbus::Runtime, name: &str, picture: Attachment) -> Result<()> {
    let paint = Rule::new(move |_| Some(showing(picture.clone())));
    Persona::new(name).passive(runtime, paint).await
}

#[tokio::test(start_paused = true)]
async fn voters_see_the_pictures_of_the_question_and_of_the_proposals() -> Result<()> {
    let (runtime, [asked, one, two]) = (started().await, [0, 1, 2].map(|n| picture(100, n)));
    painter(&runtime, "a", one.clone()).await?;
    painter(&runtime, "b", two.clone()).await?;
    let judge = saying(&[r#"{"vote": 2}"#]);
    Conversational::new("judge", "", model(&judge)).register(&runtime).await?;
    Team::decentralized("t", ["judge"]).starters(["a", "b"]).register(&runtime).await?;
    let answer = ask(&runtime, "team.t/1", showing(asked.clone())).await;
    assert_eq!(attachments(&judge.requests()[0].messages), [asked, one, two.clone()]);
    assert!(judge.requests()[0].messages[0].text().contains("2. Look (with attachment 3)"));
    assert_eq!(answer.attachments, [two]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_graphs_answer_has_the_newest_attachments_of_all_of_its_nodes() -> Result<()> {
    let (runtime, pictures) = (started().await, [1, 2, 3].map(|n| picture(4 * MIB, n)));
    for (name, picture) in ["a", "b", "c"].into_iter().zip(&pictures) {
        painter(&runtime, name, picture.clone()).await?;
    }
    Persona::new("critic").passive(&runtime, Rule::new(|_| Some("Nice".into()))).await?;
    let graph = Graph::builder("g").edge("a", "b").edge("a", "c").edge("c", "critic");
    graph.build()?.register(&runtime).await?;
    let answer = ask(&runtime, "team.g/1", "Go").await;
    assert_eq!((answer.text(), &answer.attachments[..]), ("Nice", &pictures[1..]));
    let first = &answer.structured_content.unwrap()["messages"][0]["content"];
    assert!(first.as_str().unwrap().contains("no longer kept"), "{first}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_attachments_of_many_conversations_do_not_fill_a_durable_chat() -> Result<()> {
    let runtime = Watched::default().runtime();
    Persona::new("a").passive(&runtime, Rule::new(|_| Some("ok".into()))).await?;
    GroupChat::new("g", ["a"]).max_turns(1).register(&runtime).durable().await?;
    runtime.start().await?;
    for n in 0..6 {
        let human = Human::join(&runtime, &n.to_string()).await?;
        let answer = human.send(showing(picture(9 * MIB, n)), "team:g/shared").await?;
        assert_eq!(answer.unwrap().text(), "ok");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_chat_goes_on_after_news_that_its_speaker_can_never_take() -> Result<()> {
    let long = "a,b\n".repeat(10_000);
    let table = Attachment::new("text/csv", long.as_bytes())?;
    for (is_durable, message) in [false, true].into_iter().flat_map(|is_durable| {
        [showing(table.clone()), showing(corrupt()), long.clone().into()].map(|it| (is_durable, it))
    }) {
        let script = Scripted::from_fn(|request| {
            let tokens: u64 = request.messages.iter().map(ChatMessage::estimated_tokens).sum();
            match tokens {
                4097.. => Err(Error::provider(
                    400,
                    "The maximum context length is 4096 tokens, which this exceeds",
                )),
                1000.. => Err(Error::provider(400, "Invalid content type")),
                _ => Ok("ok".into()),
            }
        });
        let runtime = Watched::default().runtime();
        for name in ["a", "b"] {
            register(Conversational::new(name, "", model(&script)).register(&runtime), is_durable)
                .await?;
        }
        register(Graph::builder("g").edge("a", "b").build()?.register(&runtime), is_durable)
            .await?;
        runtime.start().await?;
        let answer = runtime.send(message, "team.g/1").await;
        assert!(format!("{answer:?}").contains("400"), "{answer:?}");
        assert_eq!(ask(&runtime, "team.g/1", "Well?").await.text(), "ok");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn answers_that_have_waited_for_approval_do_not_pile_up_in_the_state() -> Result<()> {
    let runtime = started().await;
    let draw = Tool::new("draw", "", async |()| Ok(picture(6 * MIB, 1))).ends_loop();
    let script = Scripted::from_fn(|_| Ok(ChatResponse::calling([("draw", json!({}))])));
    let painter = Conversational::new("a", "", model(&script)).tool(draw);
    painter.tool_loop(ToolLoop::new().approver(Approvals::new())).register(&runtime).await?;
    Approvals::register(&runtime).await?;
    Graph::builder("g").node("a").build()?.register(&runtime).await?;
    let mut human = Human::join(&runtime, "1").await?;
    for _ in 0..2 {
        human.tell("Draw", "team:g").await?;
        tokio::time::sleep(SECOND).await;
        let it = Approvals::pending(&runtime, "a/1").await?.remove(0);
        Approvals::decide(&runtime, it.agent, &it.id, Decision::approve()).await?;
        assert_eq!(human.next().await.unwrap().attachments.len(), 1);
    }
    let late = &runtime.save_agent_state("a/1").await?["late"];
    assert_eq!([0, 1].map(|n| late[n][1]["attachments"].is_array()), [true, false]);
    Ok(())
}
