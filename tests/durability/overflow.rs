//! Accepted mail waits in the store, however much there is.

use agentbus::RuntimeBuilder;
use agentbus::prelude::*;
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

#[derive(Clone, Message, Serialize, Deserialize)]
#[message(wire = "Item")]
struct Item(u32);

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Count", reply = u32)]
struct Count;

/// It takes nothing until its gate is open, and then only the numbers in their order.
struct Reader {
    gate: Gate,
    next: u32,
}

#[agent(state = next)]
impl Reader {
    #[handler]
    async fn item(&mut self, Item(number): Item, _: &Context) {
        self.gate.wait().await;
        assert_eq!(number, self.next);
        self.next += 1;
    }

    #[handler]
    async fn count(&mut self, _: Count, _: &Context) -> Result<u32> {
        Ok(self.next)
    }
}

/// For each `Item(n)`, the stage publishes `batch` numbers from `n` on.
async fn pipeline(
    world: &World,
    builder: RuntimeBuilder,
    batch: u32,
    gate: &Gate,
) -> Result<Runtime> {
    let (runtime, gate) = (world.bare(builder), gate.clone());
    let stage = async move |Item(first): Item, ctx: &Context| -> Result<()> {
        for number in first..first + batch {
            ctx.publish(Item(number), "items/x").await?;
        }
        Ok(())
    };
    runtime.register_closure("stage", stage).durable().await?;
    let reader = move |_: &AgentId| Reader { gate: gate.clone(), next: 0 };
    runtime.register("reader", reader).durable().subscribe("items").await?;
    runtime.start().await.map(|()| runtime)
}

async fn flood(
    world: &World,
    builder: fn() -> RuntimeBuilder,
    [batches, batch]: [u32; 2],
    crashes: bool,
) -> Result<()> {
    let gate = Gate::default();
    let mut runtime = pipeline(world, builder(), batch, &gate).await?;
    for number in 0..batches {
        runtime.send(Item(number * batch), "stage/x").await?;
    }
    if crashes {
        drop(runtime);
        runtime = pipeline(world, builder(), batch, &gate).await?;
    }
    let in_memory: usize =
        runtime.inspect().busy.iter().map(|agent| agent.queued - agent.unread).sum();
    // A store in memory gives all that it has at the start.
    let is_paged = !crashes || matches!(world.disk, Disk::Sqlite(_));
    assert!(!is_paged || in_memory < (batches * batch / 2) as usize, "{in_memory} are in memory");
    gate.open();
    runtime.idle().await?;
    assert_eq!(runtime.send(Count, "reader/x").await?, batches * batch);
    assert_eq!(buried(&runtime).await?, NOTHING);
    Ok(())
}

#[test]
fn subscriber_gets_all_that_is_published_past_its_overload_limit_in_order() {
    for crashes in [false, true] {
        in_local_worlds(async move |world| {
            let small = || Runtime::builder().mailbox_capacity(8).overload_limit(40);
            flood(&world, small, [if crashes { 70 } else { 10 }, 32], crashes).await
        });
    }
}

#[test]
fn slow_subscriber_gets_all_of_250_000_messages() {
    Setup(Flavor::Multi, Host::Paused).run(async |setup| {
        let world = World::new(setup, Disk::Memory(agentbus::MemoryStore::default()));
        flood(&world, Runtime::builder, [250, 1_000], false).await
    });
}

#[test]
fn publish_before_its_durable_subscriber_is_registered_is_refused() {
    in_local_worlds(async |world| {
        let runtime = world.bare(Runtime::builder());
        assert_fails(runtime.publish(add(1), "news/x").await, ErrorKind::NotStarted, &["news"]);
        world.register(&runtime, "plain").subscribe("news").await?;
        runtime.publish(add(1), "news/x").await?;
        let late = world.register(&runtime, "durable").durable().subscribe("news").await;
        assert_fails(late, ErrorKind::InvalidOption, &["news/x", "before you publish"]);
        Ok(())
    });
}

#[test]
fn stop_lets_an_awaited_request_through_that_waits_in_the_store() {
    in_paused_worlds(async |world| {
        let builder = Runtime::builder().mailbox_capacity(2).overload_limit(4);
        let runtime = world.running_with(builder).await?;
        let slow = ops([Op::Sleep(SECOND / 10), Op::Add(1)]);
        for _ in 0..3 {
            runtime.send(Ops(vec![tell(slow.clone(), "durable/y"); 4]), "durable/x").await?;
        }
        // The request comes once there is room in memory, and goes behind what is in the store.
        runtime.tell(ops([ask(add(0), "durable/y")]), "durable/x").await?;
        tokio::time::sleep(SECOND * 55 / 100).await;
        runtime.stop().await?;
        assert_eq!(runtime.save_agent_state("durable/x").await?["total"], 12);
        Ok(())
    });
}

#[test]
fn call_for_the_state_comes_behind_the_mail_that_waits_in_the_store() {
    in_paused_worlds(async |world| {
        let builder = Runtime::builder().mailbox_capacity(2).overload_limit(4);
        let runtime = world.running_with(builder).await?;
        let slow = ops([Op::Sleep(SECOND), Op::Add(1)]);
        for _ in 0..5 {
            runtime.send(Ops(vec![tell(slow.clone(), "durable/y"); 4]), "durable/x").await?;
        }
        assert_eq!(runtime.save_agent_state("durable/y").await?["total"], 20);
        Ok(())
    });
}
