//! One phase: some agents take their turns at once, and then what they did is settled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use agentbus::Address;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use indicatif::ProgressBar;
use tokio::task::coop::consume_budget;

use super::journal::{Journal, Timeouts, TurnId};
use super::outbox::Outbox;
use super::outcome::{Activity, Failure, Outcome};
use super::registry::Registry;
use super::resident::{Reply, TakeTurn, Task, TurnResult};
use crate::economy::{Bookkeeper, Order, Settle};
use crate::effect::Effect;
use crate::environment::Action;
use crate::error::{Error, ErrorKind, Result};
use crate::random::{Random, mix};
use crate::space::Position;
use crate::town::Departure;
use crate::world::Services;

/// What stays the same while a simulation runs.
pub(super) struct PhaseSetup {
    pub(super) registry: Registry,
    pub(super) services: Arc<Services>,
    pub(super) bookkeeper: Option<Address<Bookkeeper>>,
    pub(super) seed: u64,
    pub(super) deadline: Duration,
    pub(super) max_concurrent: usize,
    pub(super) timeouts: Timeouts,
}

/// The turns of a phase, in the order of their agents' places.
pub(super) enum Plan<'a> {
    Same {
        places: &'a [usize],
        task: Task,
        index: u64,
    },
    /// The messages, and for each its recipient's place and its index among that one's messages.
    Chats(&'a Outbox, &'a [(usize, u64)]),
}

impl Plan<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Same { places, .. } => places.len(),
            Self::Chats(chats, _) => chats.len(),
        }
    }

    fn turn(&self, n: usize) -> (usize, u64, Task) {
        match self {
            Self::Same { places, task, index } => (places[n], *index, task.clone()),
            Self::Chats(chats, turns) => (turns[n].0, turns[n].1, Task::Chat(chats.get(n))),
        }
    }

    /// Whether this turn is the same agent's as the one before, and so begins when that ends.
    fn follows(&self, n: usize) -> bool {
        matches!(self, Self::Chats(_, turns) if turns.get(n).is_some_and(|&(_, index)| index > 0))
    }
}

/// Where a phase's results go.
pub(super) struct Phase<'a> {
    pub(super) stage: &'a PhaseSetup,
    pub(super) journal: &'a mut Journal,
    /// The chat for the next step.
    pub(super) outbox: &'a mut Outbox,
    pub(super) outcome: &'a mut Outcome,
    pub(super) progress: Option<&'a ProgressBar>,
}

/// What must wait until no turn is under way, in the order of the agents' ids.
#[derive(Default)]
struct Deferred {
    moves: Vec<(u64, Position)>,
    departures: Vec<(u64, Departure)>,
    orders: Vec<(u64, Order)>,
    actions: Vec<(u64, Box<Action>)>,
    reply: Vec<(u64, Reply)>,
}

impl Phase<'_> {
    /// Gives what was said in interviews and surveys. With `then_trade`, the market runs last.
    pub(super) async fn run(
        &mut self,
        plan: Plan<'_>,
        then_trade: bool,
    ) -> Result<Vec<(u64, Reply)>> {
        let (stage, step) = (self.stage, self.stage.services.environment.step());
        let (mut running, mut deferred) = (FuturesUnordered::new(), Deferred::default());
        // Turns end in any order, and are taken in in the plan's: `ended[0]` is turn `taken`.
        let (mut begun, mut taken, mut ended) = (0, 0, VecDeque::<Option<TurnResult>>::new());
        loop {
            let may_begin = begun < plan.len() && running.len() < stage.max_concurrent;
            // Another turn begins only when none has ended. Those that never wait then go one by
            // one, while their agent is in the cache.
            let next = match may_begin {
                true => running.next().now_or_never().flatten(),
                false => running.next().await,
            };
            let Some((n, done)) = next else {
                if !may_begin {
                    break;
                }
                consume_budget().await;
                if !plan.follows(begun) {
                    running.push(take_turn(stage, &plan, step, begun, false));
                }
                begun += 1;
                continue;
            };
            let done = done?;
            if plan.follows(n + 1) {
                let is_hung = done.result.as_ref().is_err_and(|it| it.kind() == ErrorKind::Timeout);
                running.push(take_turn(stage, &plan, step, n + 1, is_hung));
            }
            if ended.len() <= n - taken {
                ended.resize_with(n - taken + 1, || None);
            }
            ended[n - taken] = Some(done);
            while let Some(done) = ended.pop_front_if(|done| done.is_some()).flatten() {
                self.take_in(step, plan.turn(taken), done, &mut deferred)?;
                taken += 1;
            }
            if let (Some(bar), Plan::Same { task: Task::Step, .. }) = (self.progress, &plan) {
                bar.inc(1);
            }
        }
        self.settle(step, deferred, then_trade).await
    }

    fn take_in(
        &mut self,
        step: u64,
        (place, index, task): (usize, u64, Task),
        done: TurnResult,
        deferred: &mut Deferred,
    ) -> Result<()> {
        let agent = self.stage.registry.id(place);
        self.outcome.count_turn(agent, done.elapsed, done.model_calls > 0, done.result.is_err());
        self.journal.turn(agent, &task, done.result.as_ref().ok())?;
        for effect in done.effects {
            match effect {
                Effect::Chat(chat) => self.outbox.push(*chat),
                Effect::Move(position) => deferred.moves.push((agent, position)),
                Effect::Travel(departure) => deferred.departures.push((agent, departure)),
                Effect::Order(order) => deferred.orders.push((agent, order)),
                Effect::Action(action) => deferred.actions.push((agent, action)),
                Effect::Record(record) => self.journal.record(Some(agent), *record)?,
            }
        }
        match (done.result, activity(&task)) {
            (Ok(reply), Activity::Interview | Activity::Survey) => {
                deferred.reply.push((agent, reply))
            }
            (Ok(_), _) => {}
            (Err(error), activity) => {
                self.fail(Failure { step, agent, activity, error }, index, done.model_calls)?;
            }
        }
        Ok(())
    }

    async fn settle(
        &mut self,
        step: u64,
        deferred: Deferred,
        then_trade: bool,
    ) -> Result<Vec<(u64, Reply)>> {
        let (stage, Deferred { moves, departures, orders, actions, reply }) =
            (self.stage, deferred);
        let environment = &stage.services.environment;
        for (agent, position) in moves {
            environment.space().write().place(agent, position);
        }
        departures.into_iter().for_each(|(agent, departure)| environment.depart(agent, departure));
        for (agent, action) in actions {
            let result = environment.carry_out(agent, *action, stage.deadline).await?;
            self.journal.row("core_env_action", Some(agent), || result)?;
        }
        if let Some(bookkeeper) = &stage.bookkeeper
            && (then_trade || !orders.is_empty())
        {
            let batch =
                Settle { orders, then_trade, random: Random::new(mix(&[stage.seed, step])) };
            for (agent, error) in stage.registry.runtime.send(batch, bookkeeper).await? {
                self.fail(Failure { step, agent, activity: Activity::Payment, error }, 0, 0)?;
            }
        }
        Ok(reply)
    }

    fn fail(&mut self, failure: Failure, index: u64, model_calls: u64) -> Result<()> {
        tracing::warn!(agent.id = failure.agent, error = %failure.error, "a turn failed");
        self.journal.failure(&failure, index, model_calls)?;
        self.outcome.count_failure(failure);
        Ok(())
    }
}

/// An agent that `is_hung` gets no turn, or each of its messages could cost a whole deadline.
async fn take_turn(
    stage: &PhaseSetup,
    plan: &Plan<'_>,
    step: u64,
    n: usize,
    is_hung: bool,
) -> (usize, Result<TurnResult>) {
    if is_hung {
        let result =
            Err(Error::new(ErrorKind::Timeout, "an earlier message ran past its deadline"));
        return (
            n,
            Ok(TurnResult { result, effects: Vec::new(), model_calls: 0, elapsed: Duration::ZERO }),
        );
    }
    let (place, index, task) = plan.turn(n);
    let id = TurnId { step, agent: stage.registry.id(place), activity: activity(&task), index };
    // A step's numbers do not depend on the chat and questions before it, so forks share them.
    let seed = mix(&[stage.seed, step, id.agent, id.activity as u64, index]);
    let take = TakeTurn {
        task,
        index,
        seed,
        deadline: stage.deadline,
        cut_after: stage.timeouts.get(&id).copied(),
    };
    (
        n,
        stage
            .registry
            .runtime
            .send(take, &stage.registry.addresses[place])
            .await
            .map_err(Into::into),
    )
}

fn activity(task: &Task) -> Activity {
    match task {
        Task::Step => Activity::Step,
        Task::Chat(_) => Activity::Chat,
        Task::Intervention(_) => Activity::Intervention,
        Task::Interview(_) => Activity::Interview,
        Task::Survey(_) => Activity::Survey,
    }
}
