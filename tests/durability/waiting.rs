//! Deferred replies and queries, with which a durable agent waits without blocking.

use agentbus::prelude::*;
use agentbus::{Continuation, Deferred, StoredReplier};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::fixtures::*;

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Apply", reply = u32)]
pub(crate) struct Apply;

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Decide")]
pub(crate) enum Decide {
    Grant(u32),
    Refuse,
    /// Grants, and then fails.
    Waver,
    /// Grants, and then never ends.
    Ponder,
    Mislay,
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Waiting", reply = usize)]
pub(crate) struct Waiting;

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Gossip")]
struct Gossip;

pub(crate) struct Office {
    world: World,
    applicants: Vec<StoredReplier<u32>>,
}

#[agent(state = applicants)]
impl Office {
    pub(crate) fn factory(world: &World) -> impl Fn(&AgentId) -> Self + use<> {
        let world = world.clone();
        move |_| Self { world: world.clone(), applicants: Vec::new() }
    }

    #[handler]
    async fn apply(&mut self, _: Apply, ctx: &Context) -> Result<Deferred<u32>> {
        let (replier, deferred) = ctx.defer()?;
        self.applicants.push(replier);
        self.world.visit("applied");
        Ok(deferred)
    }

    #[handler]
    async fn decide(&mut self, decision: Decide, ctx: &Context) -> Result<()> {
        let applicant = self.applicants.remove(0);
        match decision {
            Decide::Grant(amount) => applicant.reply(ctx, amount),
            Decide::Refuse => applicant.fail(ctx, "no funds"),
            Decide::Waver => applicant.reply(ctx, 0).and(Err(Error::other("second thoughts"))),
            Decide::Mislay => Ok(()),
            Decide::Ponder => {
                self.world.visit("pondering");
                std::future::pending().await
            }
        }
    }

    #[handler(query)]
    async fn waiting(&self, _: Waiting, _: &Context) -> Result<usize> {
        Ok(self.applicants.len())
    }

    #[handler(query)]
    async fn gossip(&self, _: Gossip, ctx: &Context) -> Result<()> {
        let acted = ctx.effect("gossip", async |_| Ok(())).await;
        acted.or(ctx.tell(add(1), "durable/x").await)
    }
}

async fn open(world: &World) -> Result<Runtime> {
    let runtime = world.stopped().await?;
    runtime.register("office", Office::factory(world)).durable().await?;
    runtime.start().await.map(|()| runtime)
}

/// Applies, and stops waiting once the office has the application.
pub(crate) async fn apply_and_leave(world: &World, runtime: &Runtime) {
    tokio::select! {
        reply = runtime.send(Apply, "office/x").message_id("a") => panic!("it gave {reply:?}"),
        () = world.until_met("applied", 1) => {}
    }
    while runtime.send(Waiting, "office/x").await.unwrap() == 0 {
        sleep(SECOND / 1_000).await;
    }
}

#[test]
fn deferred_reply_is_given_after_a_crash_to_all_who_repeat_the_id() {
    in_every_world(async |world| {
        apply_and_leave(&world, &open(&world).await?).await;
        let runtime = open(&world).await?;
        let repeat = || runtime.send(Apply, "office/x").message_id("a");
        let (first, second) = (begin(repeat()).await, begin(repeat()).await);
        let wavering = runtime.send(Decide::Waver, "office/x").await;
        assert_fails(wavering, ErrorKind::HandlerFailed, &["second thoughts"]);
        runtime.send(Decide::Grant(5), "office/x").await?;
        assert_eq!((first.await?, second.await?, repeat().await?), (5, 5, 5));
        assert_eq!(world.visits("applied"), 1);
        runtime.idle().await
    });
}

#[test]
fn deferred_reply_reaches_its_caller_after_the_agent_has_moved() {
    for change in ["join", "shutdown", "crash"] {
        in_a_cluster(async move |world| {
            let (first, client, mut waiting) =
                (open(&world).await?, world.running().await?, Vec::new());
            let offices = Vec::from_iter((0..8).map(|key| id(&format!("office/{key}"))));
            for office in &offices {
                waiting.push(begin(client.send(Apply, office)).await);
                while first.send(Waiting, office).await? == 0 {
                    sleep(SECOND / 1_000).await;
                }
            }
            match change {
                "shutdown" => drop(first.shutdown(SECOND / 10).await?),
                "crash" => drop(first),
                _ => {}
            }
            let _second = open(&world).await?;
            for (office, waiting) in offices.iter().zip(waiting) {
                client.send(Decide::Grant(5), office).await?;
                assert_eq!(waiting.await?, 5, "after a {change}");
            }
            assert_eq!(world.visits("applied"), 8);
            Ok(())
        });
    }
}

#[test]
fn deferred_request_may_be_failed_and_its_repeat_gets_the_same_error() {
    in_every_world(async |world| {
        let runtime = open(&world).await?;
        let apply = || runtime.send(Apply, "office/x").message_id("a");
        let first = begin(apply()).await;
        runtime.send(Decide::Refuse, "office/x").await?;
        assert_fails(first.await, ErrorKind::HandlerFailed, &["no funds"]);
        assert_fails(apply().await, ErrorKind::HandlerFailed, &["no funds"]);
        Ok(())
    });
}

#[test]
fn deferred_request_needs_no_id_and_outlasts_the_idempotency_window() {
    in_paused_worlds(async |world| {
        let runtime = open(&world).await?;
        apply_and_leave(&world, &runtime).await;
        let unnamed = begin(runtime.send(Apply, "office/x")).await;
        for _ in 0..3 {
            sleep(60 * MINUTE).await;
            runtime.send(add(1), "durable/other").await?;
        }
        runtime.send(Decide::Grant(1), "office/x").await?;
        runtime.send(Decide::Grant(2), "office/x").await?;
        assert_eq!(runtime.send(Apply, "office/x").message_id("a").await?, 1);
        assert_eq!(unnamed.await?, 2);
        Ok(())
    });
}

#[test]
fn durable_caller_of_a_deferred_request_gets_its_reply_across_a_crash() {
    in_every_world(async |world| {
        let running = async || {
            let (runtime, log) = (open(&world).await?, world.log.clone());
            let client = async move |_: Later, ctx: &Context| {
                ctx.send(Apply, "office/x").await.map(|amount| log.push(amount))
            };
            runtime.register_closure("client", client).durable().await.map(|()| runtime)
        };
        let runtime = running().await?;
        runtime.tell(Later, "client/x").await?;
        while runtime.send(Waiting, "office/x").await? == 0 {
            sleep(SECOND / 1_000).await;
        }
        drop(runtime);
        let runtime = running().await?;
        runtime.send(Decide::Grant(5), "office/x").await?;
        runtime.idle().await?;
        assert_eq!((world.log.take(), world.visits("applied")), (vec!["5".to_owned()], 1));
        Ok(())
    });
}

#[test]
fn query_reads_the_committed_state_while_a_handler_waits() {
    in_every_world(async |world| {
        let runtime = open(&world).await?;
        apply_and_leave(&world, &runtime).await;
        runtime.tell(Decide::Ponder, "office/x").await?;
        world.until_met("pondering", 1).await;
        assert_eq!(runtime.send(Waiting, "office/x").await?, 1);
        Ok(())
    });
}

#[test]
fn query_from_any_worker_is_answered_while_a_handler_waits() {
    in_a_cluster(async |world| {
        let workers = [open(&world).await?, open(&world).await?, world.running().await?];
        apply_and_leave(&world, &workers[0]).await;
        workers[2].tell(Decide::Ponder, "office/x").await?;
        world.until_met("pondering", 1).await;
        for worker in &workers {
            // More than the mail that an agent keeps in memory.
            for _ in 0..300 {
                assert_eq!(worker.send(Waiting, "office/x").await?, 1);
            }
        }
        Ok(())
    });
}

#[test]
fn query_stores_and_sends_nothing() {
    in_every_world(async |world| {
        let runtime = open(&world).await?;
        world.breaker.fill_after(0);
        for key in 0..200 {
            assert_eq!(runtime.send(Waiting, ("office", key.to_string())).await?, 0);
        }
        assert_fails(
            runtime.send(Gossip, "office/x").await,
            ErrorKind::InvalidOption,
            &["only reads"],
        );
        assert_eq!(runtime.inspect().agents, 0);
        Ok(())
    });
}

#[test]
fn handler_that_changes_nothing_does_not_rewrite_older_state() {
    in_every_world(async |world| {
        world.running().await?.send(add(3), "durable/x").await?;
        let newer = world.bare(Runtime::builder());
        world.register(&newer, "durable").durable().state_version(2, |_, old| Ok(old)).await?;
        newer.start().await?;
        assert_eq!(total(&newer, "durable/x").await?, 3);
        newer.close().await?;
        assert_eq!(total(&world.running().await?, "durable/x").await?, 3);
        Ok(())
    });
}

#[test]
fn caller_who_gives_up_on_a_deferred_reply_leaves_nothing_behind() {
    in_paused_worlds(async |world| {
        let runtime = open(&world).await?;
        for _ in 0..3 {
            let impatient = runtime.send(Apply, "office/x").message_id("a").timeout(SECOND).await;
            assert_fails(impatient, ErrorKind::Timeout, &[]);
        }
        let patient = begin(runtime.send(Apply, "office/x").message_id("a")).await;
        runtime.idle().await?;
        assert!(runtime.release("office/x").await?);
        runtime.send(Decide::Grant(5), "office/x").await?;
        assert_eq!(patient.await?, 5);
        runtime.send(Apply, "office/x").timeout(SECOND).await.unwrap_err();
        let began = tokio::time::Instant::now();
        runtime.shutdown(MINUTE).await?;
        assert!(began.elapsed() < SECOND);
        Ok(())
    });
}

#[test]
fn query_sees_a_commit_whose_tell_has_arrived() {
    #[derive(Message, Serialize, Deserialize)]
    #[message(wire = "Bump")]
    struct Bump(usize);
    #[derive(Default, Serialize, Deserialize)]
    struct Counter(usize);
    #[agent(state)]
    impl Counter {
        #[handler]
        async fn bump(&mut self, Bump(count): Bump, ctx: &Context) -> Result<()> {
            self.0 = count;
            ctx.tell(Bump(count), "checker/x").await
        }

        #[handler(query)]
        async fn count(&self, _: Waiting, _: &Context) -> Result<usize> {
            Ok(self.0)
        }
    }
    in_every_world(async |world| {
        let runtime = world.running().await?;
        runtime.register("counter", |_| Counter::default()).durable().await?;
        let check = async |Bump(count): Bump, ctx: &Context| -> Result<()> {
            assert_eq!(ctx.send(Waiting, "counter/x").await?, count);
            Ok(())
        };
        runtime.register_closure("checker", check).durable().max_tries(1).await?;
        for count in 1..100 {
            runtime.tell(Bump(count), "counter/x").await?;
            runtime.idle().await?;
        }
        Ok(())
    });
}

#[test]
fn request_fails_when_its_replier_leaves_the_state_unused() {
    in_every_world(async |world| {
        let runtime = open(&world).await?;
        for (id, round) in ["mislaid", "forgotten", "replaced"].into_iter().zip(1..) {
            let apply = || runtime.send(Apply, "office/x").message_id(id);
            let first = begin(apply()).await;
            world.until_met("applied", round).await;
            match id {
                "mislaid" => runtime.send(Decide::Mislay, "office/x").await?,
                "forgotten" => drop(runtime.forget("office/x").await?),
                _ => runtime.load_agent_state("office/x", serde_json::json!([])).await?,
            }
            assert_fails(first.await, ErrorKind::Dropped, &["office/x", "replier"]);
            assert_fails(apply().await, ErrorKind::Dropped, &["office/x", "replier"]);
        }
        let careless =
            async |_: Apply, ctx: &Context| -> Result<Deferred<u32>> { Ok(ctx.defer()?.1) };
        runtime.register_closure("careless", careless).durable().await?;
        assert_fails(runtime.send(Apply, "careless/x").await, ErrorKind::Dropped, &["replier"]);
        Ok(())
    });
}

#[test]
fn request_fails_when_a_migration_leaves_its_replier_out() {
    in_every_world(async |world| {
        apply_and_leave(&world, &open(&world).await?).await;
        let runtime = world.stopped().await?;
        let office = runtime.register("office", Office::factory(&world)).durable();
        office.state_version(2, |_, _| Ok(serde_json::json!([]))).await?;
        runtime.start().await?;
        let repeat = begin(runtime.send(Apply, "office/x").message_id("a")).await;
        runtime.tell(Apply, "office/x").await?;
        assert_fails(repeat.await, ErrorKind::Dropped, &["replier"]);
        Ok(())
    });
}

#[test]
fn agent_that_is_not_durable_defers_in_the_same_way() {
    in_local_worlds(async |world| {
        let runtime = world.running().await?;
        runtime.register("office", Office::factory(&world)).await?;
        let (first, second) = (
            begin(runtime.send(Apply, "office/x")).await,
            begin(runtime.send(Apply, "office/x")).await,
        );
        runtime.send(Decide::Grant(5), "office/x").await?;
        runtime.send(Decide::Mislay, "office/x").await?;
        assert_eq!(first.await?, 5);
        assert_fails(second.await, ErrorKind::Dropped, &[]);
        Ok(())
    });
}

/// Keeps each `Apply`, and goes on with it at a `Decide`.
struct Clerkship(World, Vec<Continuation>);

#[agent]
impl Clerkship {
    #[handler]
    async fn apply(&mut self, _: Apply, ctx: &Context) -> Result<Deferred<u32>> {
        self.1.push(ctx.continuation());
        Ok(Deferred::ready(0))
    }

    #[handler]
    async fn decide(&mut self, _: Decide, ctx: &Context) -> Result<()> {
        self.1.remove(0).resume(ctx, Gossip).await
    }

    #[handler]
    async fn go_on(&mut self, _: Gossip, ctx: &Context) -> Result<()> {
        let (user, sender) =
            (ctx.value::<User>().map(|it| &it.0), ctx.sender().map(AgentId::as_str));
        self.0.log.push(format!("{user:?} {sender:?}"));
        self.0.visit("resumed");
        ctx.emit(add(1)).await
    }
}

#[test]
fn continuation_has_the_first_sender_and_values_in_its_scope_after_it_and_after_a_crash() {
    in_local_worlds(async |world| {
        let open = async || {
            let (runtime, world) = (world.running().await?, world.clone());
            let clerks = runtime.register("clerk", move |_| Clerkship(world.clone(), Vec::new()));
            let with_state = clerks.behavior(|behavior| {
                behavior.state(|clerk| &mut clerk.1);
            });
            with_state.durable().await.map(|()| runtime)
        };
        let decide = async |runtime: &Runtime, round| -> Result<()> {
            let manager = runtime.scope().value(User("manager".into())).open();
            manager.send(Decide::Refuse, "clerk/x").await?;
            world.until_met("resumed", round).await;
            runtime.idle().await
        };
        let runtime = open().await?;
        let scope = runtime.scope().value(User("ann".into())).open();
        let mut events = scope.events::<Ops>()?;
        for _ in 0..3 {
            scope.send(Apply, "clerk/x").sender("web/ann").await?;
        }
        decide(&runtime, 1).await?;
        assert!(matches!(events.next().await, Some(agentbus::Event::Item(_))));
        scope.cancel();
        decide(&runtime, 2).await?;
        drop((events, scope, runtime));
        decide(&open().await?, 3).await?;
        assert_eq!(world.log.take(), [r#"Some("ann") Some("web/ann")"#; 3]);
        Ok(())
    });
}
