//! Everything that is observed during one scenario, in the form that results give it.

use std::collections::BTreeMap;

use agentbus::{AgentId, Context, Delivery, Result, RuntimeState};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::message::{AnyMessage, Reply};
use crate::outcome::outcome;

/// A handle to the logs that the driver, the agents and the interventions share.
#[derive(Clone)]
pub(crate) struct Journal(watch::Sender<Logs>);

#[derive(Default)]
struct Logs {
    created: Vec<AgentId>,
    closed: Vec<AgentId>,
    deliveries: BTreeMap<String, Vec<Value>>,
    calls: BTreeMap<String, Vec<Value>>,
    intercepted: Vec<Vec<Value>>,
}

impl Journal {
    pub(crate) fn new(interventions: usize) -> Self {
        let intercepted = vec![Vec::new(); interventions];
        Self(watch::Sender::new(Logs { intercepted, ..Logs::default() }))
    }

    pub(crate) fn created(&self, agent: &AgentId) {
        self.0.send_modify(|logs| logs.created.push(agent.clone()));
    }

    pub(crate) fn closed(&self, agent: &AgentId) {
        self.0.send_modify(|logs| logs.closed.push(agent.clone()));
    }

    pub(crate) fn delivered(&self, handler: Option<usize>, message: &AnyMessage, ctx: &Context) {
        let mut entry = json!({
            "handler": handler,
            "message": message,
            "sender": ctx.sender(),
            "topic": ctx.topic(),
            "rpc": ctx.is_request(),
        });
        if ctx.message_id().as_str().starts_with("m-") {
            entry["id"] = json!(ctx.message_id());
        }
        self.0.send_modify(|logs| {
            logs.deliveries.entry(ctx.id().to_string()).or_default().push(entry)
        });
    }

    pub(crate) fn called(&self, caller: &AgentId, callee: &AgentId, reply: &Result<Reply>) {
        let mut entry = outcome(reply.clone().map_err(Into::into));
        entry["to"] = json!(callee);
        self.0.send_modify(|logs| logs.calls.entry(caller.to_string()).or_default().push(entry));
    }

    pub(crate) fn intercepted(&self, by: usize, message: Option<&AnyMessage>, delivery: &Delivery) {
        let target = delivery.topic().map_or_else(|| json!(delivery.recipient()), |it| json!(it));
        let entry = json!({"message": message, "sender": delivery.sender(), "target": target});
        self.0.send_modify(|logs| logs.intercepted[by].push(entry));
    }

    /// The agents whose close hook has run since this was last called, sorted.
    pub(crate) fn take_closed(&self) -> Vec<AgentId> {
        let mut closed = Vec::new();
        self.0.send_modify(|logs| closed.append(&mut logs.closed));
        closed.sort();
        closed
    }

    pub(crate) async fn wait_for_deliveries(&self, agent: &str, count: usize) {
        let enough = |logs: &Logs| logs.deliveries.get(agent).map_or(0, Vec::len) >= count;
        self.0.subscribe().wait_for(enough).await.expect("`self` keeps the channel open");
    }

    pub(crate) fn result(&self, steps: &[Value], state: &RuntimeState) -> Value {
        let logs = self.0.borrow();
        json!({
            "steps": steps,
            "created": logs.created,
            "deliveries": logs.deliveries,
            "calls": logs.calls,
            "intercepted": logs.intercepted,
            "state": state,
        })
    }
}
