//! Sends a run's request, and records its end. After a restart it does so again, with the same message id.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use agentbus::__private::{Attempt, Committed, EventCopies, is_durable, too_many_events};
use agentbus::prelude::*;
use agentbus::{MessageId, Scope};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use uuid::Uuid;

use super::quota::Uncount;
use super::record::{Blobs, Ending, Finish, Request};
use super::settings::Settings;
use super::view::{View, calls_off};

/// How long the end waits for the commit of a handler that has emitted events. After that they are void.
const SETTLE_WITHIN: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(250);

pub(super) struct Driver {
    pub(super) settings: Arc<Settings>,
    pub(super) view: Arc<View>,
    pub(super) record: AgentId,
    pub(super) request: Request,
    /// The run is gone, and the driver is dropped.
    pub(super) discard: CancellationToken,
}

/// The request's scope. A driver that ends with its worker leaves it be, as another goes on with the run.
struct Held<'a> {
    scope: Scope,
    driver: &'a Driver,
    deadline: Instant,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let Driver { view, discard, .. } = self.driver;
        if !view.stop.is_cancelled() && !discard.is_cancelled() && Instant::now() < self.deadline {
            self.scope.clone().detach();
        }
    }
}

/// Whether to try again in this runtime. If that is closing, the next one goes on with the run.
pub(super) fn is_worth_retrying(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Closed => false,
        ErrorKind::NotStarted | ErrorKind::Overloaded => !error.is_final(),
        _ => error.is_transient(),
    }
}

impl Driver {
    pub(super) async fn run(&self, ctx: &Context) -> Result<()> {
        let left = self.request.deadline.duration_since(SystemTime::now()).unwrap_or_default();
        let deadline = Instant::now() + left;
        let result = tokio::select! {
            biased;
            () = self.view.stop.cancelled() => Err(Error::new(ErrorKind::Cancelled, "the run was cancelled")),
            () = sleep_until(deadline) => Err(Error::new(ErrorKind::Timeout, "the run has passed its deadline")),
            result = self.ask(deadline, ctx), if !left.is_zero() => result,
        };
        match result {
            Err(error) if error.kind() == ErrorKind::Closed => Err(error),
            result => self.finish(result, ctx).await,
        }
    }

    async fn ask(&self, deadline: Instant, ctx: &Context) -> Result<String> {
        let (Self { settings, view, record, .. }, Request { agent, message, .. }) =
            (self, &self.request);
        // Effects' keys come from it, so it must be the same if the run is started again after a restore.
        let of_run = Uuid::new_v5(&Uuid::nil(), record.as_str().as_bytes());
        let id: MessageId = format!("run-{}", Uuid::new_v5(&of_run, message.as_bytes())).parse()?;
        let copies = EventCopies {
            wire_name: settings.event_name.to_owned(),
            live: ctx.id().clone(),
            record: record.clone(),
            omits_blobs: self.request.blobs == Blobs::Omitted,
        };
        let runtime = ctx.runtime();
        let open = || {
            let scope = runtime.scope().timeout(deadline.saturating_duration_since(Instant::now()));
            scope.message_limit(settings.message_limit).value(copies.clone()).open()
        };
        let mut held = Held { scope: open(), driver: self, deadline };
        loop {
            view.update(|state| {
                let attempt = Attempt { message: view.serial, id: Uuid::new_v4() };
                state.plain.replace(attempt).into_iter().for_each(|it| state.log.roll_back(it.id));
            });
            match (settings.send)(&held.scope, message, agent, &id).await {
                Err(error) if is_worth_retrying(&error) && may_repeat(&error, agent, ctx) => {
                    // A durable handler may still be at work, and must not see a cancel.
                    if !is_durable(ctx, agent) {
                        held.scope = open();
                    }
                    sleep(RETRY_AFTER).await;
                }
                Err(error) if error.kind() != ErrorKind::Closed => {
                    held.scope.cancel();
                    return Err(error);
                }
                // What the handler has begun may go on.
                result => return result,
            }
        }
    }

    /// Records the end. While the store is down it keeps the result, and tries again.
    pub(super) async fn finish(&self, mut result: Result<String>, ctx: &Context) -> Result<()> {
        if self.view.update(|state| state.log.is_too_long()) {
            result = Err(too_many_events());
        }
        if let Err(error) = &result {
            tracing::warn!(run = %self.record, %error, "a run has failed");
        }
        let mut result = result.map(Arc::from).map_err(|error| (error.kind(), error.to_string()));
        let plain = self.view.update(|state| {
            state.is_called_off = calls_off(&result);
            state.plain.take()
        });
        let mut was_refused = false;
        loop {
            let recorded = async {
                self.settle(plain, ctx).await?;
                let ending =
                    Ending { order: self.view.update(|it| it.log.order()), result: result.clone() };
                ctx.send(Finish(self.view.serial, ending), &self.record).await?;
                // This comes first, so that a reader who sees the end has room for the next run. If it fails, the run
                // stops counting by itself.
                let quota = self.settings.quota(&self.request.caller)?;
                let _ = ctx.send(Uncount(ctx.id().key().to_owned()), quota).await;
                self.view.refresh(&self.record, ctx).await
            };
            match recorded.await {
                Err(error) if is_worth_retrying(&error) => sleep(RETRY_AFTER).await,
                // The result does not fit into the store, and the request must not be sent again for that.
                Err(error)
                    if error.kind() != ErrorKind::Closed
                        && !std::mem::replace(&mut was_refused, true) =>
                {
                    tracing::warn!(run = %self.record, %error, "a run's result cannot be kept");
                    result =
                        Err((error.kind(), format!("the run's result cannot be kept: {error}")));
                }
                recorded => return recorded.map(drop),
            }
        }
    }

    /// Leaves the log with only the events that the record has.
    async fn settle(&self, plain: Option<Attempt>, ctx: &Context) -> Result<()> {
        let Self { view, record, .. } = self;
        let pieces = |it| Committed::pieces(it, &view.update(|state| state.log.lines_of(it)));
        for (index, piece) in plain.into_iter().flat_map(pieces).enumerate() {
            let id = format!("{}-{index}", piece.attempt.id);
            ctx.send(piece, record).message_id(id).await?;
        }
        let (until, has_open) =
            (Instant::now() + SETTLE_WITHIN, || view.update(|it| it.log.has_open()));
        while has_open() && view.refresh(record, ctx).await? && has_open() {
            if timeout_at(until, view.settled.notified()).await.is_err() {
                break;
            }
        }
        view.update(|state| {
            state.is_closed = true;
            state.log.roll_back_open();
        });
        Ok(())
    }
}

/// A plain agent would handle the message twice, unless it has gone with its worker.
fn may_repeat(error: &Error, agent: &AgentId, ctx: &Context) -> bool {
    let is_handlers = error.kind() == ErrorKind::Overloaded && error.may_have_run();
    !error.may_have_run()
        || error.kind() == ErrorKind::WorkerLost
        || (is_durable(ctx, agent) && !is_handlers)
}
