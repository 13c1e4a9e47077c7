//! What is learnt in a conversation stays in it.

use agentbus::{Context, Result};
use agentbus_llm::*;
use serde_json::json;

use crate::conversation::Vowels;
use crate::support::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Fact {
    text: String,
}

/// Notes each message that begins with "Note:", and answers with all that it sees.
fn noting() -> Scripted {
    Scripted::from_fn(|request| match request.messages.last().unwrap().text().split_once("Note:") {
        Some((_, text)) => Ok(ChatResponse::calling([("note", json!({ "text": text }))])),
        None => Ok(texts(&request.messages).join(" ").replace("Note:", "").into()),
    })
}

/// Asks the address that it is made with.
struct Forwarder(&'static str);

impl Logic for Forwarder {
    type State = ();

    fn init_state(&self, _: &agentbus::AgentId) {}

    async fn respond(
        &self,
        (): &mut (),
        message: &AgentMessage,
        cx: AgentContext<'_>,
    ) -> Result<Option<AgentMessage>> {
        cx.send(message.clone(), self.0).await
    }
}

#[tokio::test]
async fn neither_a_memory_nor_a_history_is_shared_by_two_humans() -> Result<()> {
    for to in [
        "clerk",
        "clerk/shared",
        "team:desk/shared",
        "team:chat/shared",
        "front/shared",
        "boss/shared",
    ] {
        let (runtime, memory) = (started().await, VectorMemory::new(Vowels));
        memory.add(&["We open at nine."]).await?;
        let notebook = memory.clone();
        let note =
            Tool::new("note", "", async move |Fact { text }| Ok(notebook.add(&[&text]).await?));
        Conversational::new("clerk", "", model(&noting()))
            .tool(note)
            .memory(memory)
            .register(&runtime)
            .await?;
        Team::centralized("desk", "clerk").register(&runtime).await?;
        GroupChat::new("chat", ["clerk"]).max_turns(1).register(&runtime).await?;
        Persona::new("front").passive(&runtime, Forwarder("team:desk")).await?;
        let boss = Scripted::from_fn(|request| match request.messages.last().unwrap() {
            last if last.role() == Role::Tool => Ok(last.text().as_ref().into()),
            last => Ok(ChatResponse::calling([("clerk", json!({"message": last.text()}))])),
        });
        Conversational::new("boss", "", model(&boss))
            .tool(Tool::agent("clerk", "", "clerk"))
            .register(&runtime)
            .await?;

        let (ann, bob) = (Human::join(&runtime, "ann").await?, Human::join(&runtime, "bob").await?);
        ann.send("Note: my door code is 4711", to).await?;
        let forged = AgentMessage::new("Hello").with_meta("conversation", "ann");
        let seen = bob.send(forged, to).await?.unwrap();
        assert!(seen.text().contains("nine") && !seen.text().contains("4711"), "{to}: {seen:?}");
        let seen = ann.send("Hello", to).await?.unwrap();
        assert!(seen.text().contains("-  my door code is 4711"), "{to}: {seen:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_program_may_share_what_a_handler_learns_and_a_full_memory_refuses() -> Result<()> {
    let (runtime, memory) = (started().await, VectorMemory::new(Vowels).capacity(3));
    let notebook = memory.clone();
    let learn = async move |message: AgentMessage, _: &Context| -> Result<Option<AgentMessage>> {
        notebook.add(&[&format!("{} for one", message.text())]).await?;
        notebook.share(&[&format!("{} for all", message.text())]).await?;
        Ok(None)
    };
    runtime.register_closure("reader", learn).await?;
    runtime.send(AgentMessage::new("tea"), "reader/ann").await?;
    assert_eq!(memory.recall("tea", None).await?, ["tea for all"]);

    assert_eq!(memory.add_to("bob", &["one", "two"]).await.unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(memory.forget("ann"), ["tea for one"]);
    Ok(memory.add_to("bob", &["one", "two"]).await?)
}
