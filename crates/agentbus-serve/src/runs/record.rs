//! What is stored of a run. Its state and its messages are stored formats.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use agentbus::__private::{Committed, MAX_COPIED_BYTES};
use agentbus::prelude::*;
use agentbus::{Blob, Continuation, TimerId};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::log::Order;
use super::settings::{Settings, TICK};

/// The reply says whether the run is under way.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Start", reply = bool)]
pub(super) struct Start {
    pub(super) caller: String,
    pub(super) agent: AgentId,
    pub(super) message: Blob,
    #[serde(default)]
    pub(super) blobs: Blobs,
}

/// What a run keeps of the blobs in its events.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Blobs {
    #[default]
    Kept,
    /// For a protocol that does not show them.
    Omitted,
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Finish")]
pub(super) struct Finish(pub(super) Uuid, pub(super) Ending);

/// Asks for one part of the run. Each fits into a message on any transport, if the request did.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Load", reply = Option<Loaded>)]
pub(super) struct Load {
    pub(super) piece: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Loaded {
    pub(super) serial: Uuid,
    pub(super) piece: Option<Committed>,
    /// It is sent after the last piece.
    pub(super) ending: Option<Ending>,
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.LoadRequest", reply = Option<Request>)]
pub(super) struct LoadRequest;

/// Keeps the value under the key unless that has one. The reply is the value that it then has.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Note", reply = Option<String>)]
pub(super) struct Note(pub(super) Uuid, pub(super) Option<String>);

#[derive(Clone, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Tick")]
struct Tick;

#[derive(Clone, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Expire")]
struct Expire(Uuid);

/// Tells the live agent to look at the record.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Refresh")]
pub(super) struct Refresh {
    pub(super) is_tick: bool,
}

/// Has the live agent remove the record, which cannot do that itself, and then cancel the timer.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.Expired")]
pub(super) struct Expired(pub(super) Uuid, pub(super) TimerId);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) caller: String,
    pub(super) agent: AgentId,
    pub(super) message: Blob,
    pub(super) deadline: SystemTime,
    #[serde(default)]
    pub(super) blobs: Blobs,
    /// A [`Continuation`] as JSON, which has the values of the scope that started the run, and not that scope.
    continuation: String,
}

impl Request {
    pub(super) fn continuation(&self) -> Result<Continuation> {
        serde_json::from_str(&self.continuation).map_err(Error::other)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ending {
    pub(super) order: Order,
    pub(super) result: JsonResult,
}

pub(super) type JsonResult = Result<Arc<str>, (ErrorKind, String)>;

#[derive(Serialize, Deserialize)]
enum RunPhase {
    Running(Request),
    Ended(Ending),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    /// It tells this run from others that have had its id.
    serial: Uuid,
    message_digest: Uuid,
    stage: RunPhase,
    pieces: Vec<Committed>,
    /// It sends `Tick`, and after the end `Expire`.
    timer: TimerId,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    notes: BTreeMap<Uuid, String>,
}

pub(super) struct Record {
    settings: Arc<Settings>,
    run: Option<Stored>,
}

impl Agent for Record {
    fn define(behavior: &mut agentbus::Behavior<Self>) {
        behavior.state(|record| &mut record.run);
        behavior.handle(Self::start);
        behavior.handle(Self::add);
        behavior.handle(Self::finish);
        behavior.handle(Self::note);
        behavior.handle(Self::tick);
        behavior.handle(Self::expire);
        behavior.handle_query(Self::load);
        behavior.handle_query(Self::load_request);
    }
}

impl Record {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, run: None }
    }

    fn running(&mut self) -> Option<&mut Stored> {
        self.run.as_mut().filter(|it| matches!(it.stage, RunPhase::Running(_)))
    }

    async fn tell_live(&self, message: impl Message, ctx: &Context) -> Result<()> {
        let tell = ctx.tell(message, self.settings.live(ctx.id().key())?);
        tell.unscoped().cancellation_token(CancellationToken::new()).await
    }

    async fn start(&mut self, start: Start, ctx: &Context) -> Result<bool> {
        let Start { caller, agent, message, blobs } = start;
        let message_digest = Uuid::new_v5(&Uuid::nil(), message.as_bytes());
        if let Some(run) = &self.run {
            if run.message_digest != message_digest {
                return Err(Error::new(ErrorKind::Conflict, "this run has another message"));
            }
            return Ok(self.running().is_some());
        }
        let continuation = serde_json::to_string(&ctx.continuation()).map_err(Error::other)?;
        let deadline = SystemTime::now() + self.settings.timeout;
        let stage =
            RunPhase::Running(Request { caller, agent, message, deadline, blobs, continuation });
        let tick = ctx.tell(Tick, ctx.id()).unscoped().cancellation_token(CancellationToken::new());
        let (serial, timer) = (Uuid::new_v4(), tick.every(TICK).await?);
        let (pieces, notes) = Default::default();
        self.run = Some(Stored { serial, message_digest, stage, pieces, timer, notes });
        self.tell_live(Refresh { is_tick: false }, ctx).await.map(|()| true)
    }

    async fn add(&mut self, piece: Committed, ctx: &Context) -> Result<()> {
        let Some(Stored { pieces, .. }) = self.running() else { return Ok(()) };
        // The live agent ends a run that has passed the limit, so half as much again is never needed.
        if pieces.iter().map(|it| it.text.len()).sum::<usize>() > MAX_COPIED_BYTES * 3 / 2 {
            return Ok(());
        }
        let is_awaited = ctx.is_request();
        pieces.push(piece);
        if is_awaited { Ok(()) } else { self.tell_live(Refresh { is_tick: false }, ctx).await }
    }

    async fn finish(&mut self, Finish(serial, ending): Finish, ctx: &Context) -> Result<()> {
        let Some(tick) = self.running().filter(|it| it.serial == serial).map(|it| it.timer) else {
            return Ok(());
        };
        ctx.cancel_timer(tick).await?;
        let timer = self.set_expiry(serial, ctx).await?;
        if let Some(run) = &mut self.run {
            (run.stage, run.timer) = (RunPhase::Ended(ending), timer);
        }
        Ok(())
    }

    /// It repeats, so it keeps no runtime from being idle, and a removal that a crash has cut short is tried again.
    async fn set_expiry(&self, serial: Uuid, ctx: &Context) -> Result<TimerId> {
        let expire = ctx.tell(Expire(serial), ctx.id()).message_id(format!("expire-{serial}"));
        expire.unscoped().every(self.settings.keep).await
    }

    async fn note(&mut self, Note(key, value): Note, _: &Context) -> Result<Option<String>> {
        Ok(self.run.as_mut().and_then(|Stored { notes, .. }| match value {
            Some(value) => Some(notes.entry(key).or_insert(value).clone()),
            None => notes.get(&key).cloned(),
        }))
    }

    async fn tick(&mut self, _: Tick, ctx: &Context) -> Result<()> {
        self.tell_live(Refresh { is_tick: true }, ctx).await
    }

    async fn expire(&mut self, Expire(serial): Expire, ctx: &Context) -> Result<()> {
        let timer = match &self.run {
            Some(run) if run.serial == serial => run.timer,
            // Setting a reminder again only gives its id.
            _ => self.set_expiry(serial, ctx).await?,
        };
        self.tell_live(Expired(serial, timer), ctx).await
    }

    async fn load(&self, Load { piece }: Load, _: &Context) -> Result<Option<Loaded>> {
        Ok(self.run.as_ref().map(|run| {
            let piece = run.pieces.get(piece).cloned();
            let ending = match &run.stage {
                RunPhase::Ended(ending) if piece.is_none() => Some(ending.clone()),
                _ => None,
            };
            Loaded { serial: run.serial, piece, ending }
        }))
    }

    async fn load_request(&self, _: LoadRequest, _: &Context) -> Result<Option<Request>> {
        Ok(match self.run.as_ref().map(|it| &it.stage) {
            Some(RunPhase::Running(request)) => Some(request.clone()),
            _ => None,
        })
    }
}
