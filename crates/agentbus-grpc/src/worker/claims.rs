//! What the runtime wants registered with the host, and what one connection has got so far.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::watch;
use tonic::{Code, Status};
use uuid::Uuid;

use super::client::Client;
use crate::proto::{self, AddSubscription, Pattern, RegisterAgent, RemoveSubscription, Rule};

/// Types sort first, as their subscriptions depend on them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    Type(String),
    Rule(Rule),
}

pub(super) struct Claims {
    /// A type without agents, which is this worker's own address at the host.
    pub(super) own_type: String,
    wanted: watch::Sender<Wanted>,
    /// Absent while there is no connection.
    outcome: watch::Sender<Option<Synced>>,
}

#[derive(Default)]
struct Wanted {
    version: u64,
    claims: BTreeSet<Claim>,
    /// How many there are for each topic type.
    listeners: BTreeMap<String, usize>,
}

#[derive(Default)]
struct Synced {
    version: u64,
    refusals: BTreeMap<Claim, Status>,
}

/// Brings the host in line with the claims, for one connection.
pub(super) struct Registrar<'a> {
    claims: &'a Claims,
    client: &'a Client,
    wanted: watch::Receiver<Wanted>,
    /// With the ids of the subscriptions.
    granted: BTreeMap<Claim, String>,
}

impl Claims {
    pub(super) fn new() -> Self {
        let own_type = format!("agentbus-{}", Uuid::new_v4());
        Self { own_type, wanted: watch::Sender::default(), outcome: watch::Sender::default() }
    }

    /// Waits for the host's answer. Without a connection, the next one makes the claim.
    pub(super) async fn add(&self, claim: Claim) -> Result<(), Status> {
        let version = self.edit(|wanted| _ = wanted.claims.insert(claim.clone()));
        match self.refusal(version, &claim).await {
            // Another worker has the same rule, which serves for as long as that stays.
            Some(status) if matches!(claim, Claim::Rule(_)) && is_duplicate(&status) => Ok(()),
            Some(status) => {
                self.edit(|wanted| _ = wanted.claims.remove(&claim));
                Err(status)
            }
            None => Ok(()),
        }
    }

    pub(super) async fn remove(&self, claim: &Claim) {
        self.refusal(self.edit(|wanted| _ = wanted.claims.remove(claim)), claim).await;
    }

    /// The host sends a worker only the topics of its types, so listeners subscribe `own_type`.
    pub(super) fn listen(&self, topic_type: &str, gained: bool) {
        let (topic_type, agent_type) = (topic_type.to_owned(), self.own_type.clone());
        let claim =
            Claim::Rule(Rule::Topic(Pattern { topic_type: topic_type.clone(), agent_type }));
        self.edit(|Wanted { claims, listeners, .. }| {
            let count = listeners.remove(&topic_type).unwrap_or(0);
            match if gained { count + 1 } else { count.saturating_sub(1) } {
                0 => claims.remove(&claim),
                count => {
                    listeners.insert(topic_type, count);
                    claims.insert(claim)
                }
            };
        });
    }

    fn edit(&self, edit: impl FnOnce(&mut Wanted)) -> u64 {
        let mut version = 0;
        self.wanted.send_modify(|wanted| {
            edit(wanted);
            wanted.version += 1;
            version = wanted.version;
        });
        version
    }

    async fn refusal(&self, version: u64, claim: &Claim) -> Option<Status> {
        let mut outcomes = self.outcome.subscribe();
        let outcome = outcomes.wait_for(|it| it.as_ref().is_none_or(|it| it.version >= version));
        outcome.await.ok()?.as_ref()?.refusals.get(claim).cloned()
    }
}

impl<'a> Registrar<'a> {
    /// For a connection that has registered `own_type`.
    pub(super) fn new(claims: &'a Claims, client: &'a Client) -> Self {
        claims.outcome.send_replace(Some(Synced::default()));
        let mut wanted = claims.wanted.subscribe();
        wanted.mark_changed();
        let granted = [(Claim::Type(claims.own_type.clone()), String::new())].into();
        Self { claims, client, wanted, granted }
    }

    pub(super) fn is_behind(&self) -> bool {
        self.wanted.has_changed().unwrap_or(false)
    }

    pub(super) async fn falls_behind(&mut self) {
        let _ = self.wanted.changed().await;
    }

    /// Says whether the host has granted everything. After an error, nobody knows what it has.
    pub(super) async fn catch_up(&mut self) -> Result<bool, Status> {
        let (version, wanted) = {
            let wanted = self.wanted.borrow_and_update();
            (wanted.version, wanted.claims.clone())
        };
        // The protocol cannot give up a type.
        let is_stale = |claim: &Claim| matches!(claim, Claim::Rule(_)) && !wanted.contains(claim);
        let stale: Vec<_> = self.granted.extract_if(.., |claim, _| is_stale(claim)).collect();
        for (_, id) in stale {
            match self.client.call(proto::REMOVE_SUBSCRIPTION, RemoveSubscription { id }).await {
                Err(status) if status.code() != Code::NotFound => return Err(status),
                _ => {}
            }
        }
        let mut refusals = BTreeMap::new();
        for claim in wanted {
            match self.claim(&claim).await {
                Err(status) if is_refusal(&status) => {
                    let reason = status.message();
                    tracing::warn!(target: "agentbus", ?claim, reason, "the host has refused");
                    refusals.insert(claim, status);
                }
                other => other?,
            }
        }
        let is_complete = refusals.is_empty();
        self.claims.outcome.send_replace(Some(Synced { version, refusals }));
        Ok(is_complete)
    }

    async fn claim(&mut self, claim: &Claim) -> Result<(), Status> {
        if self.granted.contains_key(claim) {
            return Ok(());
        }
        let id = Uuid::new_v4().to_string();
        match claim.clone() {
            Claim::Type(agent_type) => {
                self.client.call(proto::REGISTER_AGENT, RegisterAgent { agent_type }).await?;
            }
            Claim::Rule(rule) => {
                if !self.granted.contains_key(&Claim::Type(rule.agent_type().to_owned())) {
                    return Ok(());
                }
                let subscription = Some(proto::Subscription { id: id.clone(), rule: Some(rule) });
                self.client.call(proto::ADD_SUBSCRIPTION, AddSubscription { subscription }).await?;
            }
        }
        self.granted.insert(claim.clone(), id);
        Ok(())
    }
}

impl Drop for Registrar<'_> {
    fn drop(&mut self) {
        self.claims.outcome.send_replace(None);
    }
}

/// The runtime has checked the names, so this is all that a host can find invalid.
pub(super) fn is_duplicate(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::AlreadyExists)
}

fn is_refusal(status: &Status) -> bool {
    is_duplicate(status) || status.code() == Code::ResourceExhausted
}
