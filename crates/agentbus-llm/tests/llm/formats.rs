//! What the first release stored, which every later one must read. Never rewrite a fixture: give a
//! new version a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};

use agentbus::{Context, MemoryStore, Message, Runtime, Snapshot, async_trait};
use agentbus_llm::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::*;
use crate::suspension::{Desk, decide};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

fn signed() -> ChatMessage {
    let signature = || serde_json::from_value(json!({"signature": "abc"})).unwrap();
    let call = ToolCall::new("call_1", "look", r#"{"far":true}"#).with_opaque(signature());
    ChatMessage::assistant("Let me look.").with_tool_call(call).with_opaque(signature())
}

fn request_with_everything() -> ChatRequest {
    ChatRequest::new()
        .system("Be brief.")
        .message(ChatMessage::user("What is this?").with_image("image/png", b"png"))
        .message(signed())
        .message(ChatMessage::tool_result("call_1", "A hill"))
        .tool(ToolSpec::new("look", "Looks", json!({"type": "object"})))
        .tool_choice(ToolChoice::Named("look".into()))
        .format(OutputFormat::JsonSchema(json!({"type": "object"})))
        .temperature(0.5)
        .max_tokens(99)
        .extra("seed", 7)
}

fn response_with_everything() -> ChatResponse {
    let mut response = ChatResponse::new(signed()).with_usage(Usage::new(30, 4));
    response.warnings.push("not JSON: ping".into());
    response
}

#[tokio::test]
async fn a_recording_replays() {
    let model = Model::replay(fixture("recording.jsonl")).unwrap();
    let response = model.complete(&request_with_everything(), None).await.unwrap();
    assert_eq!((model.name(), response), ("scripted", response_with_everything()));
    let error = model.complete(&"Again?".into(), None).await.unwrap_err();
    let expected = (ErrorKind::Provider, Some(429), Some(SECOND * 2));
    assert_eq!((error.kind(), error.status(), error.retry_after()), expected);
}

#[test]
fn a_newer_recording_is_refused_whatever_else_it_holds() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, r#"{"version": 2, "model": []}"#).unwrap();
    let error = Model::replay(&file).unwrap_err().to_string();
    assert!(error.contains("line 1: its version is 2, which needs a newer release"), "{error}");
}

#[tokio::test]
async fn a_line_that_is_cut_anywhere_is_skipped_and_the_others_replay() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let record = async |request: ChatRequest, answer: ChatResponse| {
        let model = model(&Scripted::new().say(answer)).record(&file).unwrap();
        model.complete(&request, None).await.unwrap();
    };
    record("Before".into(), "one".into()).await;
    let first = fs::read(&file).unwrap().len();
    record(request_with_everything().user("Grüße \u{1} 🦀"), response_with_everything()).await;
    let whole = fs::read(&file).unwrap();

    let (logs, _guard) = Notes::of_logs();
    let cuts = first + 1..whole.len() - 1;
    for cut in cuts.clone() {
        fs::write(&file, &whole[..cut]).unwrap();
        Model::replay(&file).unwrap();
        record("After".into(), "two".into()).await;
        let replay = Model::replay(&file).unwrap();
        for (question, answer) in [("Before", "one"), ("After", "two")] {
            assert_eq!(replay.complete(&question.into(), None).await.unwrap().text(), answer);
        }
    }
    assert_eq!(logs.all().iter().filter(|it| it.contains("cut short")).count(), 2 * cuts.len());
}

#[test]
fn other_damage_to_a_recording_is_an_error_that_names_the_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for damage in [&b"{\"model\":\"\xff\"}"[..], b"{\"version\":1}", b"{\"version\"}", b"\"text"] {
        fs::write(&file, [read("recording.jsonl").as_bytes(), damage, b"\n"].concat()).unwrap();
        let error = Model::replay(&file).unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains("line 3: "));
    }
}

#[test]
fn messages_keep_their_wire_names_and_fields() {
    fn check<M: Message + Serialize + DeserializeOwned>(all: &Value) {
        for stored in all[M::WIRE.unwrap().name()].as_array().unwrap() {
            assert_eq!(json!(M::deserialize(stored).unwrap()), *stored);
        }
    }
    let all = read("messages.json").parse().unwrap();
    check::<AgentMessage>(&all);
    check::<ChatEvent>(&all);
    check::<SelectClient>(&all);
    check::<UpdateSystemMessage>(&all);
}

#[async_trait]
impl Recall for Notes {
    async fn recall(&self, _: &str, _: Option<&Context>) -> Result<Vec<String>> {
        self.add("recall");
        Ok(vec!["It is winter.".into()])
    }
}

/// A durable adviser in a durable group chat. It notes all that it does outside, but model calls.
async fn advisers(store: &MemoryStore, script: &Scripted, notes: &Notes) -> Runtime {
    let tool = |name: &'static str, seconds: u32| {
        let notes = notes.clone();
        Tool::new(name, "", async move |()| {
            notes.add(name);
            tokio::time::sleep(SECOND * seconds).await;
            Ok(name)
        })
    };
    let approvals = notes.clone();
    let approve = move |_: &ToolCall| {
        approvals.add("approval");
        Ok(())
    };
    let runtime = Runtime::builder().store(store.clone()).single_threaded();
    let adviser = Conversational::with_state("adviser", "Advise.", model(script), |_| 7)
        .tools([tool("quick", 1), tool("slow", 10)])
        .tool_loop(ToolLoop::new().approver(approve))
        .memory(notes.clone())
        .window(Window::Last(50))
        .vigor(Vigor::new(100.0, 25.0));
    adviser.register(&runtime).durable().await.unwrap();
    GroupChat::new("chat", ["adviser"]).max_turns(1).register(&runtime).durable().await.unwrap();
    runtime
}

#[tokio::test]
async fn saved_conversations_and_group_chats_load_whole_unless_they_are_newer() {
    let runtime = advisers(&MemoryStore::default(), &Scripted::new(), &Notes::default()).await;
    runtime.start().await.unwrap();
    for (id, file) in [("adviser/1", "conversation.json"), ("team.chat/1", "group_chat.json")] {
        let mut state: Value = read(file).parse().unwrap();
        runtime.load_agent_state(id, state.clone()).await.unwrap();
        state["version"] = json!(2);
        state.pointer_mut("/histories/0/1/version").into_iter().for_each(|it| *it = json!(2));
        assert_eq!(runtime.save_agent_state(id).await.unwrap(), state);

        state["version"] = json!(3);
        let error = runtime.load_agent_state(id, state).await.unwrap_err().to_string();
        assert!(error.contains("its version is 3"), "{error}");
    }
    let error =
        serde_json::from_value::<ChatHistory>(json!({"version": 3})).unwrap_err().to_string();
    assert!(error.contains("its version is 3"), "{error}");
}

/// The names of the effects are a format too: under other names, finished work would be repeated.
#[tokio::test(start_paused = true)]
async fn an_answer_that_a_crash_interrupted_is_finished_without_repeating_anything() {
    let (script, notes) = (saying(&["Take a coat."]), Notes::default());
    let runtime = advisers(&MemoryStore::default(), &script, &notes).await;
    runtime.restore(&Snapshot::from_json(&read("interrupted.json")).unwrap()).await.unwrap();
    let mut human = Human::join(&runtime, "1").await.unwrap();
    runtime.start().await.unwrap();

    assert_eq!(human.next().await.unwrap().text(), "Take a coat.");
    assert_eq!(notes.all(), ["slow"]);
    let [request] = &script.requests()[..] else { panic!("not one request") };
    let said = ["human: Hello", "Good day", "human: Oslo?", "", "quick", "slow"];
    assert_eq!(texts(&request.messages[1..]), said);
    assert_eq!(request.messages[0].text(), "Be kind.\n\nYou remember:\n- It is winter.");
}

/// A chair waits for its chat, which waits for its clerk, who waits for a person.
async fn suspended_turns_go_on(snapshot: &Path) -> agentbus::Result<()> {
    let desk = Desk::new(true);
    let runtime = desk.open().await?;
    runtime.stop().await?;
    runtime.restore(&Snapshot::from_json(&fs::read_to_string(snapshot)?)?).await?;
    runtime.start().await?;
    decide(&runtime, Decision::approve()).await?;
    let answer =
        runtime.send(AgentMessage::new("Refund"), "chair/1").message_id("m").await?.unwrap();
    assert!(answer.text().ends_with("paid 500") && desk.payments.all().len() == 1, "{answer:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn suspended_turns_of_version_2_go_on() -> agentbus::Result<()> {
    suspended_turns_go_on(&fixture("../v2/suspended.json")).await
}

#[tokio::test(start_paused = true)]
#[ignore = "writes the file for a new version, to target/tmp"]
async fn suspended_turns_of_today_go_on() -> agentbus::Result<()> {
    let (runtime, file) = (
        Desk::new(true).open().await?,
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("suspended.json"),
    );
    runtime
        .send(AgentMessage::new("Refund"), "chair/1")
        .message_id("m")
        .timeout(SECOND)
        .await
        .unwrap_err();
    runtime.stop().await?;
    fs::write(&file, runtime.snapshot().await?.to_json() + "\n")?;
    suspended_turns_go_on(&file).await
}

/// Each message is put into the stored mail of those suspended turns. Release 0.1 stored no such message.
#[tokio::test(start_paused = true)]
async fn stored_messages_about_approvals_keep_their_meaning() -> agentbus::Result<()> {
    let mut outcomes = Vec::new();
    for line in read("../v2/approval_mail.jsonl").lines() {
        let (mut snapshot, mail): (Value, Value) =
            (read("../v2/suspended.json").parse()?, line.parse()?);
        snapshot["mail"] = json!([mail]);
        let desk = Desk::new(true);
        let runtime = desk.open().await?;
        runtime.stop().await?;
        runtime.restore(&Snapshot::from_json(&snapshot.to_string())?).await?;
        runtime.start().await?;
        runtime.idle().await?;
        assert!(runtime.stored_dead_letters(0).await?.is_empty(), "{line}");
        let waiting = Approvals::pending(&runtime, "clerk/1").await?.len();
        let (name, paid) = (mail["id"].as_str().unwrap(), desk.payments.all().len());
        outcomes.push(format!("{name}: {waiting} waiting, {paid} paid"));
    }
    let expected = [
        "OpenApproval: 2 waiting, 0 paid",
        "ListApprovals: 1 waiting, 0 paid",
        "IsApprovalAwaited: 1 waiting, 0 paid",
        "DecideApproval: 0 waiting, 1 paid",
        "ApprovalDecided: 1 waiting, 1 paid",
        "WithdrawApproval: 0 waiting, 0 paid",
        "ExpireApproval: 0 waiting, 0 paid",
    ];
    assert_eq!(outcomes, expected);
    Ok(())
}

#[tokio::test]
async fn a_replay_ignores_the_order_of_keys_in_a_tools_result() {
    let (file, asking) = (tempfile::NamedTempFile::new().unwrap(), |json| {
        ChatRequest::new().message(ChatMessage::tool_result("1", json))
    });
    let recording = model(&saying(&["Fine"])).record(&file).unwrap();
    recording.complete(&asking(r#"{"a":1,"b":2}"#), None).await.unwrap();
    let replay = Model::replay(&file).unwrap();
    assert_eq!(replay.complete(&asking(r#"{"b":2,"a":1}"#), None).await.unwrap().text(), "Fine");
}

/// A team serves a graph that stops for a person, and whose node has a summary and a picture in its history.
async fn studio(store: &MemoryStore, script: &Scripted) -> agentbus::Result<Runtime> {
    let runtime = Runtime::builder().store(store.clone()).single_threaded();
    let painter =
        Conversational::new("painter", "Paint.", model(script)).window(Window::Summary(2500));
    painter.register(&runtime).durable().await?;
    let graph = Graph::builder("work").edge("painter", "human").edge("human", "painter");
    graph.build()?.register(&runtime).durable().await?;
    Team::centralized("studio", "team:work").register(&runtime).durable().await.map(|()| runtime)
}

async fn the_studio_goes_on(snapshot: &Path) -> agentbus::Result<()> {
    let script = saying(&["Signed."]);
    let runtime = studio(&MemoryStore::default(), &script).await?;
    runtime.restore(&Snapshot::from_json(&fs::read_to_string(snapshot)?)?).await?;
    let mut human = Human::join(&runtime, "1").await?;
    runtime.start().await?;
    assert_eq!(human.next().await.unwrap().text(), "Signed.");
    let prompt = &script.requests()[0].messages;
    assert!(
        prompt[1].text().ends_with("Two sketches.")
            && attachments(prompt) == [picture(20, 3), picture(20, 4)],
        "{prompt:?}"
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_teams_queue_a_paused_graph_and_a_summary_of_version_2_go_on() -> agentbus::Result<()> {
    the_studio_goes_on(&fixture("../v2/studio.json")).await
}

#[tokio::test(start_paused = true)]
#[ignore = "writes the file for a new version, to target/tmp"]
async fn the_studio_of_today_goes_on() -> agentbus::Result<()> {
    let (store, script) = (
        MemoryStore::default(),
        saying(&["One.", "Two.", "Three.", "Two sketches.", "Four."]).latency(SECOND),
    );
    let runtime = studio(&store, &script).await?;
    runtime.start().await?;
    for n in 1..=4 {
        ask(
            &runtime,
            "team.studio/1",
            AgentMessage::new("Like this").with_attachment(picture(20, n)),
        )
        .await;
    }
    runtime.tell(AgentMessage::new("Sign it"), "team.studio/1").await?;
    tokio::time::sleep(SECOND / 2).await;
    drop(runtime);
    let runtime = studio(&store, &script).await?;
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("studio.json");
    fs::write(&file, runtime.snapshot().await?.to_json() + "\n")?;
    the_studio_goes_on(&file).await
}
