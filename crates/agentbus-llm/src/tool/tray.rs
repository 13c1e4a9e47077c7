//! The agents that hold the calls which wait for a person.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use agentbus::{
    AgentId, CancellationToken, Context, Deferred, Error, ErrorKind, Message, Result, Runtime,
    StoredReplier, TimerId, agent,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::decision::{Approval, Decision};
use crate::schema::Checker;
use crate::version::Version;

const TRAY: &str = "agentbus.approvals";
/// Stored approvals are found by this number, so it may never change.
const TRAYS: u32 = 16;
const MAX_IN_A_TRAY: usize = 4096;

pub(super) async fn register(runtime: &Runtime) -> Result<()> {
    let trays = runtime.register(TRAY, |_| Tray::default());
    if runtime.has_store() { trays.durable().await } else { trays.await }
}

pub(super) fn all_trays() -> impl Iterator<Item = (&'static str, String)> {
    (0..TRAYS).map(|number| (TRAY, number.to_string()))
}

pub(super) fn tray_of(agent: &AgentId) -> (&'static str, String) {
    let hash = agent.as_str().bytes().fold(0, |hash, byte| (hash * 31 + u32::from(byte)) % 65_521);
    (TRAY, (hash % TRAYS).to_string())
}

/// Takes back an approval of the context's agent. If that fails, its deadline does.
pub(super) async fn withdraw(ctx: &Context, id: &str) {
    let request = |_| {
        let request = ctx.send(Withdraw(id.to_owned()), tray_of(ctx.id()));
        request.unscoped().cancellation_token(CancellationToken::new())
    };
    if let Err(error) = ctx.effect(&format!("withdraw:{id}"), request).await {
        tracing::debug!(%error, "an approval could not be withdrawn");
    }
}

/// The reply is `None` if the decision will come as a [`Decided`].
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.OpenApproval", reply = Option<Decision>)]
pub(super) struct Open {
    pub(super) approval: Approval,
    pub(super) parameters: Value,
    pub(super) deadline: Duration,
    pub(super) max_pending: usize,
    /// Whether the handler that asks waits for the decision.
    pub(super) waits: bool,
    /// Whether a restart may take the turn that asks.
    #[serde(default)]
    pub(super) may_forget: bool,
}

/// Gives approvals in the order of their cursors, each with that.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.ListApprovals", reply = Vec<(String, Approval)>)]
pub(super) struct List {
    pub(super) agent: Option<AgentId>,
    pub(super) after: String,
    pub(super) limit: usize,
}

/// Gives whether the approval was pending. If its agent may have forgotten it, and that has not been
/// checked, it decides nothing and gives `None`.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.DecideApproval", reply = Option<bool>)]
pub(super) struct Decide {
    pub(super) agent: AgentId,
    pub(super) id: String,
    pub(super) decision: Decision,
    pub(super) is_checked: bool,
}

/// Asks an agent whether it has a turn that waits for the approval with this id.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.IsApprovalAwaited", reply = bool)]
pub(crate) struct IsAwaited(pub(crate) String);

/// Tells an agent whose turn is suspended.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.ApprovalDecided")]
pub(crate) struct Decided {
    pub(crate) id: String,
    pub(crate) decision: Decision,
    /// Otherwise the approval has expired, or has been withdrawn.
    #[serde(default)]
    pub(crate) by_person: bool,
}

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.WithdrawApproval")]
pub(super) struct Withdraw(pub(super) String);

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.llm.ExpireApproval")]
struct Expire {
    id: String,
    deadline: Duration,
}

#[derive(Default, Serialize, Deserialize)]
struct Tray {
    version: Version<1>,
    /// The oldest first.
    entries: Vec<PendingCall>,
}

#[derive(Serialize, Deserialize)]
struct PendingCall {
    approval: Approval,
    parameters: Value,
    /// In microseconds since 1970, and later than that of each entry before it.
    opened: u64,
    timer: TimerId,
    replier: Option<StoredReplier<Option<Decision>>>,
    #[serde(default)]
    may_forget: bool,
    /// Otherwise it has been read from a state.
    #[serde(skip)]
    is_fresh: bool,
}

#[derive(PartialEq)]
enum ClosedBy {
    Person,
    Runtime,
}

impl Tray {
    fn take(&mut self, id: &str) -> Option<PendingCall> {
        self.entries.extract_if(.., |it| it.approval.id == id).next()
    }
}

impl PendingCall {
    async fn close(self, decision: Decision, by: ClosedBy, ctx: &Context) -> Result<()> {
        let Self { approval: Approval { id, agent, .. }, timer, replier, .. } = self;
        ctx.cancel_timer(timer).await?;
        match replier {
            Some(replier) => replier.reply(ctx, Some(decision)),
            None => {
                let (message_id, by_person) = (format!("decided-{id}"), by == ClosedBy::Person);
                let mut tell = ctx.tell(Decided { id, decision, by_person }, agent);
                // The turn's keys come from this id. After a restore, the person's request may have another.
                if by_person {
                    tell = tell.message_id(message_id);
                }
                tell.unscoped().cancellation_token(CancellationToken::new()).await
            }
        }
    }
}

#[agent(state)]
impl Tray {
    #[handler]
    async fn open(&mut self, open: Open, ctx: &Context) -> Result<Deferred<Option<Decision>>> {
        let Open { approval, parameters, deadline, max_pending, waits, may_forget } = open;
        if let Some(earlier) = self.take(&approval.id) {
            ctx.cancel_timer(earlier.timer).await?;
        }
        let own = self.entries.iter().filter(|it| it.approval.agent == approval.agent).count();
        if own >= max_pending || self.entries.len() >= MAX_IN_A_TRAY {
            return Ok(Deferred::ready(Some(Decision::refuse(
                "too many calls are waiting for approval",
            ))));
        }
        let timer = ctx
            .tell(Expire { id: approval.id.clone(), deadline }, ctx.id())
            .after(deadline)
            .await?;
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let opened = now.max(self.entries.last().map_or(0, |last| last.opened + 1));
        let (replier, decision) = waits.then(|| ctx.defer()).transpose()?.unzip();
        self.entries.push(PendingCall {
            approval,
            parameters,
            opened,
            timer,
            replier,
            may_forget,
            is_fresh: true,
        });
        Ok(decision.unwrap_or_else(|| Deferred::ready(None)))
    }

    #[handler(query)]
    async fn list(&self, list: List, _: &Context) -> Result<Vec<(String, Approval)>> {
        let List { agent, after, limit } = list;
        let entries =
            self.entries.iter().filter(|it| agent.iter().all(|id| *id == it.approval.agent));
        let placed =
            entries.map(|it| (format!("{:020}-{}", it.opened, it.approval.id), &it.approval));
        let page = placed.filter(|(cursor, _)| *cursor > after).take(limit);
        Ok(page.map(|(cursor, approval)| (cursor, approval.clone())).collect())
    }

    #[handler]
    async fn decide(&mut self, decide: Decide, ctx: &Context) -> Result<Option<bool>> {
        let Decide { agent, id, decision, is_checked } = decide;
        let is_it = |it: &PendingCall| it.approval.id == id && it.approval.agent == agent;
        let Some(n) = self.entries.iter().position(is_it) else { return Ok(Some(false)) };
        if self.entries[n].may_forget && !self.entries[n].is_fresh && !is_checked {
            return Ok(None);
        }
        if let Some(arguments) = &decision.arguments {
            Checker::cached(&self.entries[n].parameters)?.check(arguments).map_err(|faults| {
                Error::new(
                    ErrorKind::InvalidOption,
                    format!("the arguments are not valid: {faults}"),
                )
            })?;
        }
        self.entries.remove(n).close(decision, ClosedBy::Person, ctx).await.map(|()| Some(true))
    }

    #[handler]
    async fn withdraw(&mut self, Withdraw(id): Withdraw, ctx: &Context) -> Result<()> {
        let Some(entry) = self.take(&id) else { return Ok(()) };
        entry.close(Decision::refuse("it was withdrawn"), ClosedBy::Runtime, ctx).await
    }

    #[handler]
    async fn expire(&mut self, Expire { id, deadline }: Expire, ctx: &Context) -> Result<()> {
        let Some(entry) = self.take(&id) else { return Ok(()) };
        let refusal = Decision::refuse(format!("nobody decided within {deadline:?}"));
        match entry.close(refusal, ClosedBy::Runtime, ctx).await {
            // To fail would bring the entry back, for good.
            Err(error) if error.kind() == ErrorKind::UnknownType => Ok(()),
            closed => closed,
        }
    }
}
