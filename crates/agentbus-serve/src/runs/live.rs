//! The agent that has a run's events so far, and hosts its driver.

use std::sync::Arc;

use agentbus::__private::Emitted;
use agentbus::Deferred;
use agentbus::prelude::*;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::driver::Driver;
use super::log::EventId;
use super::quota::Count;
use super::record::{Expired, Load, LoadRequest, Refresh, Request};
use super::settings::Settings;
use super::view::{Page, View};

/// The reply is `None` if there is no such run.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Read", reply = Option<Page>)]
pub(super) struct Read {
    pub(super) after: EventId,
    pub(super) may_wait: bool,
}

/// The reply says whether there is such a run.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Cancel", reply = bool)]
pub(super) struct Cancel;

/// The record is being erased.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Discard")]
pub(super) struct Discard;

/// It comes with the values of the scope that has started the run.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Drive")]
struct Drive;

/// The driver is the deferred reply to this, for which nobody waits. As other spawned work, it would be a failure of the
/// runtime when a shutdown cuts it off.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Begin")]
struct Begin;

struct Launch {
    request: Request,
    /// Given this, the driver only records it.
    failure: Option<Error>,
    begun: CancellationToken,
}

pub(super) struct Live {
    settings: Arc<Settings>,
    view: Option<Arc<View>>,
    /// It is kept until the driver begins.
    launch: Option<Launch>,
    /// Whose quota the run counts in, for as long as the driver has a copy.
    caller: Option<Arc<str>>,
    /// Drops the driver.
    discard: CancellationToken,
    /// The run whose record is being erased, and may be read for a moment longer.
    erased: Option<Uuid>,
}

impl Live {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let (view, launch, caller, discard, erased) = Default::default();
        Self { settings, view, launch, caller, discard, erased }
    }

    fn record(&self, ctx: &Context) -> Result<AgentId> {
        self.settings.record(ctx.id().key())
    }

    fn clear(&mut self) {
        self.discard.cancel();
        self.view.take().inspect(|view| view.answer_waiting());
        *self = Self::new(self.settings.clone());
    }

    /// The run, if there is one. This has it driven unless it has ended.
    async fn view(&mut self, ctx: &Context) -> Result<Option<Arc<View>>> {
        let record = self.record(ctx)?;
        if self.view.is_none() {
            self.view = Self::load(&record, ctx).await?.filter(|it| Some(it.serial) != self.erased);
        }
        let Some(view) = self.view.clone() else { return Ok(None) };
        let is_driven = self.caller.as_ref().is_some_and(|it| Arc::strong_count(it) > 1);
        if is_driven || self.launch.is_some() || view.has_ended() {
            return Ok(Some(view));
        }
        match ctx.send(LoadRequest, &record).await? {
            Some(request) => {
                let resumed = async { request.continuation()?.resume(ctx, Drive).await }.await;
                let (is_told, begun) = (resumed.is_ok(), CancellationToken::new());
                self.launch = Some(Launch { request, failure: resumed.err(), begun });
                if !is_told {
                    self.drive(Drive, ctx).await?;
                }
            }
            None => drop(view.refresh(&record, ctx).await?),
        }
        Ok(Some(view))
    }

    async fn load(record: &AgentId, ctx: &Context) -> Result<Option<Arc<View>>> {
        // A plain agent that was asked would come to be, and stay.
        let runtime = ctx.runtime();
        if !runtime.has_store() && runtime.operations().agent(record).await?.is_none() {
            return Ok(None);
        }
        let Some(loaded) = ctx.send(Load { piece: usize::MAX }, record).await? else {
            return Ok(None);
        };
        let view = View::new(loaded.serial);
        Ok(view.refresh(record, ctx).await?.then(|| Arc::new(view)))
    }
}

#[agent]
impl Live {
    #[handler]
    async fn drive(&mut self, _: Drive, ctx: &Context) -> Result<()> {
        let Some(begun) = self.launch.as_ref().map(|it| it.begun.clone()) else { return Ok(()) };
        ctx.spawn(async move |ctx| {
            begun
                .run_until_cancelled(ctx.send(Begin, ctx.id()).into_future())
                .await
                .unwrap_or(Ok(()))
        })
    }

    #[handler]
    async fn begin(&mut self, _: Begin, ctx: &Context) -> Result<Deferred<()>> {
        let (Some(view), Some(Launch { request, failure, begun })) =
            (self.view.clone(), self.launch.take())
        else {
            return Ok(Deferred::ready(()));
        };
        let (caller, discard) =
            (self.caller.insert(request.caller.as_str().into()).clone(), self.discard.clone());
        let (settings, record) = (self.settings.clone(), self.record(ctx)?);
        let driver = Driver { settings, view, record, request, discard };
        Ok(Deferred::spawn(async move |ctx| {
            let _caller = caller;
            begun.cancel();
            let driven = async {
                match failure {
                    Some(error) => driver.finish(Err(error), ctx).await,
                    None => driver.run(ctx).await,
                }
            };
            match driver.discard.run_until_cancelled(driven).await {
                // The run goes on after the next start.
                Some(Err(error)) if error.kind() != ErrorKind::Closed => Err(error),
                _ => Ok(()),
            }
        }))
    }

    #[handler]
    async fn add(&mut self, emitted: Emitted, ctx: &Context) -> Result<bool> {
        Ok(self.view(ctx).await?.is_some_and(|view| view.add(emitted)))
    }

    #[handler]
    async fn read(&mut self, read: Read, ctx: &Context) -> Result<Deferred<Option<Page>>> {
        let view = self.view(ctx).await?;
        Ok(view.map_or_else(|| Deferred::ready(None), |it| it.read(read.after, read.may_wait)))
    }

    #[handler]
    async fn cancel(&mut self, _: Cancel, ctx: &Context) -> Result<bool> {
        Ok(self.view(ctx).await?.inspect(|view| view.stop.cancel()).is_some())
    }

    /// A failure is only logged, as the next tick or reader tries again.
    #[handler]
    async fn refresh(&mut self, Refresh { is_tick }: Refresh, ctx: &Context) {
        let refreshed = async {
            if let Some(view) = self.view.clone()
                && !view.refresh(&self.record(ctx)?, ctx).await?
            {
                self.clear();
            }
            let Some(view) = self.view(ctx).await?.filter(|it| is_tick && !it.has_ended()) else {
                return Ok(());
            };
            view.answer_waiting();
            let Some(caller) = &self.caller else { return Ok(()) };
            let count = Count { key: ctx.id().key().to_owned(), limit: None };
            ctx.tell(count, self.settings.quota(caller)?).await
        };
        if let Err(error) = refreshed.await {
            tracing::warn!(run = %ctx.id(), %error, "a run's record could not be read");
        }
    }

    #[handler]
    async fn expire(&mut self, Expired(serial, timer): Expired, ctx: &Context) -> Result<()> {
        let record = self.record(ctx)?;
        let loaded = ctx.send(Load { piece: usize::MAX }, &record).await?;
        if loaded.is_none_or(|it| it.serial == serial) {
            ctx.runtime().forget(record).await?;
            self.clear();
        }
        ctx.cancel_timer(timer).await
    }

    #[handler]
    async fn discard(&mut self, _: Discard, ctx: &Context) -> Result<()> {
        self.clear();
        if ctx.runtime().has_store() {
            let loaded = ctx.send(Load { piece: usize::MAX }, self.record(ctx)?).await?;
            self.erased = loaded.map(|it| it.serial);
        }
        Ok(())
    }
}
