//! The workers that hold a lease, as far as this one has seen.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::WorkerId;

/// A worker's lease.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Member {
    /// The agent types that it hosts, and whether each is durable.
    pub(crate) types: BTreeMap<String, bool>,
    pub(crate) is_leaving: bool,
    pub(crate) lease: Duration,
    pub(crate) heartbeats: u64,
}

#[derive(Default)]
pub(crate) struct Members(BTreeMap<WorkerId, Seen>);

struct Seen {
    member: Member,
    revision: u64,
    /// How many of our own renewals the registry has had since its last. A lease runs out by these and
    /// not by a clock, so neither an outage of the server nor a pause of ours ends another's.
    silence: u32,
}

impl Members {
    /// Returns whether this is more than a renewal.
    pub(crate) fn update(
        &mut self,
        me: WorkerId,
        id: WorkerId,
        member: Member,
        revision: u64,
    ) -> bool {
        let before = self.0.remove(&id).map(|seen| seen.member);
        if id == me && before.as_ref().is_some_and(|before| before.heartbeats != member.heartbeats)
        {
            self.0.values_mut().for_each(|seen| seen.silence += 1);
        }
        let is_same = |it: Member| it.types == member.types && it.is_leaving == member.is_leaving;
        let is_news = !before.is_some_and(is_same);
        self.0.insert(id, Seen { member, revision, silence: 0 });
        is_news
    }

    pub(crate) fn remove(&mut self, id: WorkerId) {
        self.0.remove(&id);
    }

    pub(crate) fn has(&self, id: WorkerId) -> bool {
        self.0.contains_key(&id)
    }

    /// In order.
    pub(crate) fn all(&self) -> Vec<WorkerId> {
        self.0.keys().copied().collect()
    }

    /// Those that would take partitions of the type, in order.
    pub(crate) fn hosts(&self, agent_type: &str) -> Vec<WorkerId> {
        let hosts = |it: &Member| !it.is_leaving && it.types.contains_key(agent_type);
        self.0.iter().filter(|(_, seen)| hosts(&seen.member)).map(|(id, _)| *id).collect()
    }

    /// The longest lease, in heartbeats of this length.
    pub(crate) fn lease_heartbeats(&self, heartbeat: Duration) -> u32 {
        let longest = self.0.values().map(|seen| seen.member.lease).max().unwrap_or_default();
        longest.div_duration_f32(heartbeat).round() as u32
    }

    /// Those whose lease has run out, each with its revision.
    pub(crate) fn expired(&self, heartbeat: Duration) -> Vec<(WorkerId, u64)> {
        let expired = self.0.iter().filter(|(_, it)| heartbeat * it.silence >= it.member.lease);
        expired.map(|(id, seen)| (*id, seen.revision)).collect()
    }
}
