//! The steps, messages and agents that several topics share.

#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Event, Events, MemoryStore, Registration, RuntimeBuilder};
use futures_util::FutureExt;
use futures_util::future::ready;
use serde::{Deserialize, Serialize};

use crate::flaky::{Breaker, Flaky};
pub(crate) use crate::support::*;

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);

/// On a paused clock: returns when all that can happen without waiting has happened.
pub(crate) async fn settle() {
    tokio::time::sleep(MILLISECOND).await;
}

/// For what the runtime does in the background, with nothing to await.
pub(crate) async fn eventually(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(MILLISECOND).await;
    }
}

/// More steps for a [`Script`].
pub(crate) trait Steps {
    /// A step that does not wait.
    fn act(
        self,
        act: impl FnOnce(&Context, &Log) -> Result<()> + Clone + Send + Sync + 'static,
    ) -> Script;

    /// Spawns work that waits at the gate, and then tells `to` the message.
    fn spawn_tell(self, gate: &Gate, message: Script, to: &str) -> Script;

    fn tell_after(self, delay: Duration, message: Script, to: &str) -> Script;

    fn emit(self, events: impl Iterator<Item = u32> + Clone + Send + Sync + 'static) -> Script;

    /// Waits to be cancelled, and logs the kind of the reason.
    fn await_cancel(self) -> Script;
}

impl Steps for Script {
    fn act(
        self,
        act: impl FnOnce(&Context, &Log) -> Result<()> + Clone + Send + Sync + 'static,
    ) -> Script {
        self.then(|ctx, log| ready(act(ctx, log)).boxed())
    }

    fn spawn_tell(self, gate: &Gate, message: Script, to: &str) -> Script {
        let (gate, to) = (gate.clone(), id(to));
        self.act(|ctx, _| {
            ctx.spawn(async move |ctx| {
                gate.wait().await;
                ctx.tell(message, to).await
            })
        })
    }

    fn tell_after(self, delay: Duration, message: Script, to: &str) -> Script {
        let to = id(to);
        self.then(move |ctx, _| ctx.tell(message, to).after(delay).map(|it| it.map(drop)).boxed())
    }

    fn emit(self, events: impl Iterator<Item = u32> + Clone + Send + Sync + 'static) -> Script {
        self.then(|ctx, _| {
            Box::pin(async {
                for event in events {
                    ctx.emit(Tick(event)).await?;
                }
                Ok(())
            })
        })
    }

    fn await_cancel(self) -> Script {
        self.then(|ctx, log| {
            Box::pin(async {
                log.push(format!("{:?}", ctx.cancelled().await.kind()));
                Ok(())
            })
        })
    }
}

/// Tells the agent a script within the scope, and returns once its handler has begun.
pub(crate) async fn enter(
    scope: &agentbus::Scope,
    agent: &str,
    rest: impl FnOnce(Script) -> Script,
) -> Result<()> {
    let entered = Gate::default();
    scope.tell(rest(script().open(&entered)), agent).await?;
    entered.wait().await;
    Ok(())
}

/// Reads to the end, and checks that it comes exactly once.
pub(crate) async fn read_all<E, T>(mut events: Events<E, T>) -> (Vec<E>, Result<T>) {
    let mut items = Vec::new();
    loop {
        match events.next().await.expect("the stream stopped without an end") {
            Event::Item(item) => items.push(item),
            Event::End(result) => {
                assert!(events.next().await.is_none(), "something came after the end");
                return (items, result);
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "puppet.Count")]
pub(crate) struct Count(pub(crate) u64);

#[derive(Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "puppet.Tick")]
pub(crate) struct Tick(pub(crate) u32);

impl PartialEq<u32> for Tick {
    fn eq(&self, number: &u32) -> bool {
        self.0 == *number
    }
}

/// A game's key, and its count.
#[derive(Debug, PartialEq, Message, Serialize, Deserialize)]
#[message(wire = "puppet.Move")]
pub(crate) struct Move(pub(crate) String, pub(crate) u64);

pub(crate) const GAME_IDLE_TIME: Duration = MINUTE;

/// Registers `ping` and `pong`. The two of one key pass a [`Count`] back and forth on the topic
/// `game/KEY`, each emitting it and taking one off, until it is zero.
pub(crate) async fn register_game(runtime: &Runtime) -> Result<()> {
    for name in ["ping", "pong"] {
        let play = async |Count(n): Count, ctx: &Context| {
            ctx.emit(Move(ctx.id().key().to_owned(), n)).await?;
            match n {
                0 => Ok(()),
                n => ctx.publish(Count(n - 1), ("game", ctx.id().key())).await,
            }
        };
        let player = runtime.register_closure(name, play).subscribe("game");
        player.max_resident(64).release_after(GAME_IDLE_TIME).await?;
    }
    Ok(())
}

/// Registers [`Puppet`]s of the type `kept`, whose total is their saved state.
pub(crate) fn register_kept<'a>(runtime: &'a Runtime, log: &Log) -> Registration<'a, Puppet> {
    runtime.register("kept", Puppet::factory(log)).behavior(|behavior| {
        behavior.state(|puppet| &mut puppet.total);
    })
}

/// A store in memory that can be made to fail. Clones share their contents.
#[derive(Clone, Default)]
pub(crate) struct Shelf(MemoryStore, Breaker);

impl Shelf {
    pub(crate) fn builder(&self) -> RuntimeBuilder {
        Runtime::builder().store(Flaky::new(Box::new(self.0.clone()), &self.1))
    }
}

impl std::ops::Deref for Shelf {
    type Target = Breaker;

    fn deref(&self) -> &Breaker {
        &self.1
    }
}
