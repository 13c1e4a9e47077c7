//! Work that an agent starts and that goes on after its handler has returned.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::cell::Cell;
use super::context::{Context, Role};
use super::durable::Output;
use super::envelope::Header;
use super::task::Permit;
use super::turn::{Outcome, guard};
use super::watch::Watch;
use crate::error::Result;
use crate::payload::{Payload, TypeInfo};
use crate::reply::Responder;
use crate::scheduler::Weight;
use crate::unwind::discard;

type Body = Box<dyn for<'a> FnOnce(&'a Context) -> BoxFuture<'a, Result<Payload>> + Send>;

#[expect(missing_debug_implementations, reason = "named by the sealed `HandlerOutput`")]
pub struct Work {
    pub(crate) body: Body,
    pub(crate) weight: Weight,
}

/// Stands for the message type in reports about spawned work.
struct SpawnedWork;

/// Keeps an agent from being released.
struct Occupation(Arc<Cell>);

impl Drop for Occupation {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.rare().spawned -= 1;
        state.age = 0;
        let vacant = state.is_vacant();
        drop(state);
        if vacant {
            self.0.unlist_if_vacant();
        }
    }
}

impl Context {
    pub(crate) fn spawn_work(&self, work: Work) -> Result<()> {
        self.header.inherited_scope().map_or(Ok(()), |scope| scope.check_live())?;
        self.cell.core().lifecycle.check_open()?;
        let permit = self.cell.core().task_permit()?;
        match self.header.run().filter(|run| run.is_holding_back()) {
            Some(run) => run.hold_back(Output::Spawn(work, permit)),
            None => self.cell.spawn_work(work, permit, self.header.clone()),
        }
    }
}

impl Cell {
    pub(super) fn spawn_work(
        self: &Arc<Self>,
        work: Work,
        permit: Permit,
        mut header: Header,
    ) -> Result<()> {
        // A periodic timer waits for its message to be handled, but not for what that spawns. Nor
        // is that part of a commit.
        if header.extras.as_ref().is_some_and(|it| it.tick.is_some() || it.run.is_some()) {
            let extras = header.extras_mut();
            (extras.tick, extras.run) = (None, None);
        }
        self.run_in_background(work, permit, header, TypeInfo::of::<SpawnedWork>(), None)
    }

    /// Runs `work` as the rest of the handling of a message. It is dropped if its scope ends.
    pub(super) fn run_in_background(
        self: &Arc<Self>,
        work: Work,
        permit: Permit,
        header: Header,
        message: &'static TypeInfo,
        reply: Option<Responder>,
    ) -> Result<()> {
        self.lock().rare().spawned += 1;
        let occupation = Occupation(self.clone());
        let watch = Watch::scope_of(&header);
        let mut ctx = Context::new(self, Role::Background);
        ctx.open(header, message, reply.is_some());
        self.core().spawn(work.weight, async move {
            let mut body = (work.body)(&ctx);
            let result = watch.over(async { guard(&ctx, body.as_mut()).await? }).await;
            discard(body);
            drop(occupation);
            ctx.conclude(result.map_or_else(Outcome::Failed, Outcome::Replied), reply);
            drop(permit);
        })
    }
}
