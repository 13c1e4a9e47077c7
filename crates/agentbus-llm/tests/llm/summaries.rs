//! A window that sums up what leaves it.

use agentbus::prelude::*;
use agentbus::{Event, Result};
use agentbus_llm::*;

use crate::store::{Watched, killed_after};
use crate::support::*;

/// It answers `ok`, and sums up by listing the facts that it has been given.
fn keeping_facts() -> Scripted {
    Scripted::from_fn(|request| {
        assert_valid(&request.messages);
        let facts = request.messages[1].text();
        let facts = facts.split_whitespace().filter(|it| it.starts_with("fact"));
        let text = if is_summary(request) { Vec::from_iter(facts).join(" ") } else { "ok".into() };
        Ok(ChatResponse::from(text).with_usage(Usage::new(6, 4)))
    })
}

fn is_summary(request: &ChatRequest) -> bool {
    request.messages[0].text().starts_with("Sum up")
}

fn question(n: usize) -> AgentMessage {
    format!("fact{n} {}", "and so on ".repeat(20)).into()
}

fn agent(model: Model) -> Conversational {
    Conversational::new("a", "Help.", model)
        .window(Window::Summary(300))
        .tool_loop(ToolLoop::new().stream(true))
}

#[tokio::test]
async fn the_model_sees_a_summary_of_what_has_left_and_its_calls_count_and_replay() -> Result<()> {
    let (script, file) = (keeping_facts(), tempfile::NamedTempFile::new()?);
    for is_replay in [false, true] {
        let model = if is_replay { Model::replay(&file)? } else { model(&script).record(&file)? };
        let (runtime, budget) = (Watched::default().runtime(), TokenBudget::new(u64::MAX));
        register(agent(model).register(&runtime), is_replay).await?;
        runtime.start().await?;
        let mut talk = runtime.scope().value(budget.clone()).open().stream(async |scope| {
            for n in 0..20 {
                assert_eq!(scope.send(question(n), "a/1").await?.unwrap().text(), "ok");
            }
            Ok(())
        })?;
        let (mut forgotten, mut streamed) = (Vec::new(), String::new());
        while let Some(event) = talk.next().await {
            match event {
                Event::Item(ChatEvent::Forgotten { messages, .. }) => forgotten.extend(messages),
                Event::Item(ChatEvent::Delta { delta: Delta::Text(text), .. }) => streamed += &text,
                Event::Item(other) => panic!("{other:?}"),
                Event::End(end) => end?,
            }
        }
        let requests = script.requests();
        let (last, summaries) =
            (requests.last().unwrap(), requests.iter().filter(|it| is_summary(it)).count());
        let seen = texts(&last.messages).join(" ") + " ";
        assert!((0..20).all(|n| seen.contains(&format!("fact{n} "))), "{seen}");
        assert!(last.messages.iter().map(ChatMessage::estimated_tokens).sum::<u64>() < 400);
        assert_eq!(
            (last.messages[1].role(), forgotten.len() + last.messages.len()),
            (Role::User, 41)
        );
        assert!((3..10).contains(&summaries), "{summaries}");
        assert_eq!((budget.spent(), streamed), (10 * (20 + summaries as u64), "ok".repeat(20)));
    }
    Ok(())
}

#[tokio::test]
async fn while_summaries_fail_the_conversation_goes_on_and_nothing_is_dropped() -> Result<()> {
    let busy = || agentbus_llm::Error::provider(503, "busy");
    let (script, summarizer) = (keeping_facts(), keeping_facts().fail(busy()).say("").fail(busy()));
    let runtime = started().await;
    agent(model(&script)).summarizer(model(&summarizer)).register(&runtime).await?;
    for n in 0..12 {
        assert_eq!(ask(&runtime, "a/1", question(n)).await.text(), "ok");
        let seen = texts(&script.requests()[n].messages).join(" ") + " ";
        assert!((0..=n).all(|n| seen.contains(&format!("fact{n} "))), "{seen}");
    }
    assert!(summarizer.requests().len() > 3 && script.requests()[11].messages.len() < 14);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_finished_summary_is_not_made_again_after_a_kill() -> Result<()> {
    for writes in 1.. {
        let finished = Notes::default();
        let launch = async |runtime: &Runtime| {
            let slow = Slow { script: keeping_facts().latency(SECOND), finished: finished.clone() };
            let fill = async |state: &mut Conversation, it: &AgentMessage, _: AgentContext<'_>| {
                let earlier = (0..6).map(|n| ChatMessage::user(question(n).text()));
                state.history_mut(it.source.as_ref().unwrap()).extend(earlier);
                Ok(None)
            };
            agent(Model::new(slow)).add_reply("fill", fill)?.register(runtime).durable().await
        };
        if killed_after(writes, launch, "a/1").await?.is_none() {
            assert!(writes > 3);
            break;
        }
        assert_eq!(finished.all(), ["fact0 fact1 fact2 fact3", "ok"]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_question_far_beyond_the_window_pushes_nothing_out_before_it_is_summed_up() -> Result<()>
{
    let (runtime, script) = (started().await, keeping_facts());
    agent(model(&script)).register(&runtime).await?;
    let table = Attachment::new("text/csv", "a,b\n".repeat(2000).as_bytes())?;
    for n in 0..8 {
        let question = (n == 4)
            .then(|| table.clone())
            .into_iter()
            .fold(question(n), AgentMessage::with_attachment);
        ask(&runtime, "a/1", question).await;
        let last = script.requests().pop().unwrap();
        let seen = texts(&last.messages).join(" ") + " ";
        assert!((0..=n).all(|n| seen.contains(&format!("fact{n} "))), "{n}: {seen}");
        assert_eq!(attachments(&last.messages).len(), usize::from(n == 4));
    }
    Ok(())
}
