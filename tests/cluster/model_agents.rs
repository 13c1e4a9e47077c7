//! Graphs, teams, active agents and attachments on workers that come and go.

use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Event, Result};
use agentbus_llm::{self as llm, *};

use crate::fixtures::*;

/// It says its name and how many attachments it sees. The one named `slow` waits until the diary has `go`.
struct Member(&'static str, Diary);

#[agentbus::async_trait]
impl ModelClient for Member {
    fn name(&self) -> &str {
        self.0
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse, llm::Error> {
        let Self(name, diary) = self;
        if *name == "slow" {
            diary.note("begun");
            diary.until("go").await;
        }
        diary.note(name);
        let parts = call.request().messages.iter().flat_map(ChatMessage::parts);
        let text =
            format!("{name} sees {}", parts.filter(|it| matches!(it, Part::Attachment(_))).count());
        call.send(Delta::Text(text.clone())).await;
        Ok(ChatResponse::from(text).with_usage(Usage::new(6, 4)))
    }
}

struct Ticking(Diary);

impl Logic for Ticking {
    type State = u32;

    fn init_state(&self, _: &AgentId) -> u32 {
        0
    }

    async fn iterate(&self, count: &mut u32, _: AgentContext<'_>) -> Result<()> {
        *count += 1;
        self.0.note(&format!("tick {count}"));
        Ok(())
    }

    fn period(&self) -> Duration {
        Duration::from_millis(50)
    }
}

async fn worker(cluster: &Cluster) -> Result<Runtime> {
    let runtime = cluster.bare(Runtime::builder());
    for name in ["first", "quick", "slow", "last"] {
        let agent = Conversational::new(name, "", Model::new(Member(name, cluster.diary.clone())));
        agent.tool_loop(ToolLoop::new().stream(true)).register(&runtime).durable().await?;
    }
    let graph = Graph::builder("work").edge("first", "quick").edge("first", "slow");
    graph.edge("quick", "last").edge("slow", "last").build()?.register(&runtime).durable().await?;
    Team::centralized("desk", "team:work").register(&runtime).durable().await?;
    Persona::new("clock").active(&runtime, Ticking(cluster.diary.clone())).durable().await?;
    runtime.start().await.map(|()| runtime)
}

#[test]
fn a_team_and_its_graph_go_on_when_their_worker_is_lost() {
    in_a_cluster(async |mut cluster| {
        cluster.lease = 2 * SECOND;
        let (lost, client) = (worker(&cluster).await?, cluster.worker("client", &[]).await?);
        let scan = Attachment::new("application/pdf", &b"%PDF-".repeat(80_000))?;
        let question = AgentMessage::new("Read").with_attachment(scan);
        let mut human = Human::join(&client, "1").await?;
        client.tell(question, "team.desk/1").await?;
        cluster.diary.until("begun").await;
        eventually(async || {
            lost.save_agent_state("quick/1")
                .await
                .is_ok_and(|it| it.to_string().contains("quick sees"))
        })
        .await;
        drop(lost);
        let _others = (worker(&cluster).await?, worker(&cluster).await?);
        cluster.diary.note("go");
        assert_eq!(human.next().await.unwrap().text(), "last sees 1");
        assert_eq!(
            cluster.diary.all().iter().filter(|it| !["begun", "go"].contains(&it.as_str())).count(),
            4
        );

        let budget = TokenBudget::new(1000);
        let scope = client.scope().value(budget.clone()).open();
        let mut run =
            scope.stream(async |it| it.send(AgentMessage::new("Again"), "team.desk/1").await)?;
        let mut pieces = 0;
        while let Some(event) = run.next().await {
            match event {
                Event::Item(event) => {
                    pieces += usize::from(matches!(event, ChatEvent::Delta { .. }))
                }
                Event::End(answer) => assert_eq!(answer?.unwrap().text(), "last sees 1"),
            }
        }
        assert_eq!((pieces, budget.spent()), (4, 40));
        Ok(())
    });
}

#[test]
fn an_active_agent_iterates_on_its_next_worker_until_it_is_stopped() {
    in_a_cluster(async |cluster| {
        let first = worker(&cluster).await?;
        first.send(Start, "clock/1").await?;
        cluster.diary.until("tick 2").await;
        first.close().await?;
        let (count, next) = (cluster.diary.all().len(), worker(&cluster).await?);
        cluster.diary.until(&format!("tick {}", count + 2)).await;
        next.send(Stop, "clock/1").await?;
        let (operations, start) = (next.operations(), agentbus::ops::Cursor::default());
        eventually(async || operations.reminders(None, &start, 5).await.unwrap().items.is_empty())
            .await;
        Ok(())
    });
}
