//! A conversation that outgrows its window or its model goes on, and nothing leaves it unannounced.

use agentbus::{Context, Event, MemoryStore, Result, Runtime};
use agentbus_llm::*;
use serde_json::json;

use crate::mock::{Mock, Reply};
use crate::support::*;

fn size(request: &ChatRequest) -> u64 {
    request.messages.iter().map(ChatMessage::estimated_tokens).sum()
}

fn question(n: usize) -> String {
    format!("Question {n}: {}", "so on ".repeat(200))
}

#[tokio::test]
async fn a_refusal_of_the_length_shortens_the_request_and_is_remembered() -> Result<()> {
    for words in [
        "This model's maximum context length is 8192 tokens. However, you requested 8400 tokens",
        "request (9214 tokens) exceeds the available context size (8192 tokens), try increasing it",
        "prompt is too long: 8400 tokens > 8192 maximum",
        "Input is too long for requested model.",
        "Please reduce the length of the messages or completion.",
    ] {
        // Its tokens are shorter than those of the estimate.
        let script = Scripted::from_fn(move |request| match size(request) * 5 / 4 {
            8193.. => Err(Error::provider(400, words)),
            _ => Ok("Fine".into()),
        });
        let runtime = started().await;
        Conversational::new("a", "Help.", model(&script)).register(&runtime).await?;
        for (n, to) in (0..60).flat_map(|n| [(n, "a/1"), (n, "a/2")]) {
            assert_eq!(ask(&runtime, to, question(n)).await.text(), "Fine");
        }
        let last = script.requests().pop().unwrap();
        assert_eq!((script.requests().len(), &*last.messages[0].text()), (121, "Help."));
        assert!(last.messages.len() > 20 && last.messages[1].role() == Role::User);
        assert!(runtime.save_agent_state("a/1").await?.to_string().contains("Question 0:"));

        let error = runtime.send(AgentMessage::new("word ".repeat(9000)), "a/1").await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        ask(&runtime, "a/1", "Well?").await;
        assert!(script.requests().pop().unwrap().messages.len() > 20);
    }
    Ok(())
}

#[tokio::test]
async fn a_prompt_that_the_server_cuts_silently_is_shortened_by_us() -> Result<()> {
    for streams in [false, true] {
        let cuts = Notes::default();
        let noted = cuts.clone();
        let server = Mock::start(move |request| {
            let tokens = request.body["messages"].to_string().split(' ').count();
            let content = if tokens > 4096 { "Cut" } else { "Whole" };
            noted.add(content);
            let usage = json!({"prompt_tokens": tokens.min(4096), "completion_tokens": 1});
            std::future::ready(Reply::json(
                json!({"choices": [{"message": {"content": content}}], "usage": usage}),
            ))
        })
        .await;
        let (runtime, tool_loop) = (started().await, ToolLoop::new().stream(streams));
        Conversational::new("a", "Help.", client(&server))
            .tool_loop(tool_loop)
            .register(&runtime)
            .await?;
        for n in 0..40 {
            let answer = ask(&runtime, "a/1", question(n)).await;
            assert!(answer.text() == "Whole" || n < 12);
        }
        assert_eq!(cuts.all().iter().filter(|it| *it == "Cut").count(), 2);
    }
    Ok(())
}

fn dump() -> Tool {
    Tool::new("dump", "", async |()| Ok("x".repeat(260_000)))
}

#[tokio::test]
async fn a_huge_result_is_cut_to_fit_and_the_earlier_history_stays() -> Result<()> {
    let calls = (0..3).fold(saying(&["Hello, Ann"]), |script, _| script.call("dump", json!({})));
    let (runtime, script) = (started().await, calls.say("Done").say("Ann"));
    Conversational::new("a", "", model(&script)).tool(dump()).register(&runtime).await?;
    for text in ["I am Ann", "Dump it", "Who am I?"] {
        ask(&runtime, "a/1", text).await;
    }
    for request in script.requests() {
        assert_valid(&request.messages);
        assert!(size(&request) <= 64_000 && request.messages[0].text() == "I am Ann");
    }
    let results =
        script.requests().pop().unwrap().messages.into_iter().filter(|it| it.role() == Role::Tool);
    assert_eq!(results.filter(|it| it.text().ends_with("x... [cut from 260000 bytes]")).count(), 3);
    Ok(())
}

#[tokio::test]
async fn results_are_cut_between_rounds_and_every_call_of_the_turn_stays() -> Result<()> {
    for (window, context) in
        [(Window::Last(5), u64::MAX), (Window::Tokens(200), u64::MAX), (Window::Unbounded, 2000)]
    {
        let rounds = std::sync::atomic::AtomicU8::new(0);
        let script = Scripted::from_fn(move |request| match size(request) {
            size if size > context => Err(Error::provider(400, "The prompt is too long")),
            _ if rounds.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 6 => {
                Ok("Done".into())
            }
            _ => Ok(ChatResponse::calling([("dump", json!({}))])),
        });
        let runtime = started().await;
        Conversational::new("a", "", model(&script))
            .tool(dump())
            .window(window)
            .register(&runtime)
            .await?;
        assert_eq!(ask(&runtime, "a/1", "Go").await.text(), "Done");
        for request in script.requests() {
            assert_valid(&request.messages);
            assert_eq!(request.messages[0].text(), "Go");
        }
        // A call that the model cannot see, it makes again.
        assert_eq!(script.requests().pop().unwrap().messages.len(), 13);
    }
    Ok(())
}

async fn archived(runtime: &Runtime) -> Result<Notes> {
    let notes = Notes::default();
    let kept = notes.clone();
    let keep = async move |event: ChatEvent, _: &Context| {
        let ChatEvent::Forgotten { requester, messages, .. } = event else { panic!("{event:?}") };
        kept.add(format!("{requester}: {}", texts(&messages).join(" ")));
    };
    runtime.register_closure("archive", keep).durable().await.map(|()| notes)
}

#[tokio::test]
async fn what_leaves_the_window_comes_in_an_event_and_goes_to_the_archive() -> Result<()> {
    let runtime = Runtime::builder().store(MemoryStore::default()).single_threaded();
    let agent = Conversational::new("a", "", model(&saying(&["a1", "a2"]))).window(Window::Last(3));
    agent.archive("archive").register(&runtime).durable().await?;
    let archive = archived(&runtime).await?;
    runtime.start().await?;
    ask(&runtime, "a/1", "q1").await;
    let mut turn = runtime
        .scope()
        .open()
        .stream(async |scope| scope.send(AgentMessage::new("q2"), "a/1").await)?;
    let Some(Event::Item(ChatEvent::Forgotten { messages, .. })) = turn.next().await else {
        panic!("no event")
    };
    assert_eq!(texts(&messages), ["q1", "a1"]);
    runtime.idle().await?;
    assert_eq!(archive.all(), ["human/1: q1 a1"]);
    Ok(())
}

#[tokio::test]
async fn no_requester_makes_an_agent_forget_another() -> Result<()> {
    let runtime = Runtime::builder().store(MemoryStore::default()).single_threaded();
    let script = Scripted::from_fn(|request| Ok(request.messages.len().to_string().into()));
    let agent = |name| Conversational::new(name, "", model(&script));
    agent("open").register(&runtime).await?;
    agent("full").max_requesters(1).register(&runtime).await?;
    agent("archiving").max_requesters(1).archive("archive").register(&runtime).await?;
    let archive = archived(&runtime).await?;
    runtime.start().await?;
    let ask = async |n: u32, to| {
        let answer =
            runtime.send(AgentMessage::new("Hi"), to).sender(("human", n.to_string())).await;
        answer.map(|it| it.unwrap().text().to_owned())
    };
    for n in 0..1100 {
        ask(n, "open/1").await?;
    }
    assert_eq!(ask(0, "open/1").await?, "3");

    ask(0, "full/1").await?;
    assert_eq!(Error::find(&ask(1, "full/1").await.unwrap_err()).unwrap().kind(), ErrorKind::Full);
    assert_eq!(ask(0, "full/1").await?, "3");
    ask(0, "archiving/1").await?;
    ask(1, "archiving/1").await?;
    runtime.idle().await?;
    assert_eq!(archive.all(), ["human/0: Hi 1"]);
    Ok(())
}
