//! A scope's budget is one budget on all workers.

use agentbus::prelude::*;
use agentbus_llm::{
    AgentMessage, ChatResponse, Conversational, Model, Scripted, TokenBudget, Usage,
};

use crate::fixtures::*;

#[test]
fn budget_holds_across_workers_and_counts_what_they_use() {
    in_a_cluster(async |cluster| {
        let script =
            Scripted::from_fn(|_| Ok(ChatResponse::from("Hello").with_usage(Usage::new(6, 4))));
        let workers = [(); 2].map(|()| cluster.bare(Runtime::builder()));
        for worker in &workers {
            let agent =
                |name| Conversational::new(name, "", Model::new(script.clone())).register(worker);
            agent("plain").await?;
            agent("durable").durable().await?;
            worker.start().await?;
        }
        let client = cluster.worker("client", &[]).await?;
        for (round, agent_type) in [(1, "plain"), (2, "durable")] {
            let outer = TokenBudget::new(1000);
            let (budget, mut answers) = (outer.child(30), 0);
            let scope = client.scope().value(budget.clone()).open();
            for key in 0..20 {
                match scope.send(AgentMessage::new("Hi"), (agent_type, key.to_string())).await {
                    Ok(_) => answers += 1,
                    failed => _ = assert_fails(failed, ErrorKind::HandlerFailed, &["budget of 30"]),
                }
            }
            assert_eq!((answers, script.requests().len()), (3, 3 * round));
            assert_eq!((budget.usage(), outer.spent()), (Some(Usage::new(18, 12)), 30));
        }
        Ok(())
    });
}
