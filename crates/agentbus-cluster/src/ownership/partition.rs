//! What this worker knows of one partition: its ownership, the lane to it, and its shard if it is here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use agentbus::transport::cluster::Placement;
use agentbus::{AgentId, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::lane::{self, Lane, Route};
use crate::engine::PartitionPhase;
use crate::names::PartitionId;
use crate::shard::{Retained, Shard};
use crate::site::Site;
use crate::wire::{Envelope, WorkerId};

const PLACEMENTS: [Placement; 3] = [Placement::Away, Placement::Moving, Placement::Here];

/// Says who owns a partition. It holds for as long as that worker's lease does.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Ownership {
    pub(super) owner: Option<WorkerId>,
    /// It rises with each new owner.
    pub(super) epoch: u64,
    pub(super) is_durable: bool,
}

pub(crate) struct Partition {
    pub(super) site: Arc<Site>,
    pub(super) id: PartitionId,
    pub(super) retained: Arc<Retained>,
    /// An index into `PLACEMENTS`. The runtime asks for this while `state` is locked.
    placement: AtomicU8,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ownership: Ownership,
    revision: u64,
    shard: Option<Arc<Shard>>,
    /// Those of earlier epochs that still have some agents.
    lingering: Vec<Arc<Shard>>,
    lane: Lane,
}

impl State {
    fn stage(&self) -> Option<PartitionPhase> {
        self.shard.as_ref().map(|shard| shard.stage())
    }
}

impl Partition {
    pub(super) fn new(site: &Arc<Site>, id: PartitionId) -> Self {
        let (retained, placement, state) = Default::default();
        Self { site: site.clone(), id, retained, placement, state }
    }

    pub(crate) fn placement(&self) -> Placement {
        PLACEMENTS[usize::from(self.placement.load(SeqCst))]
    }

    pub(super) fn ownership(&self) -> (Ownership, u64) {
        let state = self.state.lock();
        (state.ownership, state.revision)
    }

    pub(crate) fn owner(&self) -> Option<WorkerId> {
        self.ownership().0.owner.filter(|&owner| self.site.is_live(owner))
    }

    pub(crate) fn shard(&self) -> Option<Arc<Shard>> {
        self.state.lock().shard.clone()
    }

    pub(crate) fn shard_for(&self, agent: &AgentId) -> Option<Arc<Shard>> {
        let state = self.state.lock();
        state.lingering.iter().find(|it| it.keeps(agent)).or(state.shard.as_ref()).cloned()
    }

    pub(crate) fn lingering(&self) -> Vec<Arc<Shard>> {
        self.state.lock().lingering.clone()
    }

    /// Whether it has an owner and, if that is this worker, is open.
    pub(crate) fn is_settled(&self) -> bool {
        let is_ours = self.owner().map(|owner| owner == self.site.me);
        match self.state.lock().stage() {
            None => is_ours == Some(false),
            Some(stage) => stage == PartitionPhase::Open && is_ours == Some(true),
        }
    }

    /// Makes a change, and then steers the lane.
    fn edit<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (site, mut state) = (&*self.site, self.state.lock());
        let result = change(&mut state);
        let Ownership { owner, epoch, is_durable } = state.ownership;
        let stage = state.stage();
        let wanted = match owner.filter(|&owner| site.is_live(owner)) {
            // A runtime may not be given a durable agent's message while it is sending one.
            Some(owner) if owner != site.me || is_durable => Some(Route::Remote(owner, epoch)),
            Some(_) if stage == Some(PartitionPhase::Open) => Some(Route::Local),
            _ => None,
        };
        let has_agents = matches!(stage, Some(PartitionPhase::Open | PartitionPhase::Leaving));
        // The runtime must know that the agents live here before it gets their messages.
        self.placement.fetch_max(u8::from(has_agents), SeqCst);
        let refused = state.lane.steer(site, &self.id, wanted);
        self.placement.store(u8::from(has_agents) + u8::from(state.lane.is_local()), SeqCst);
        drop(state);
        refused.iter().for_each(|(exchange, reason)| site.calls.fail(*exchange, reason));
        result
    }

    pub(super) fn refresh(&self) {
        self.edit(|_| ());
    }

    pub(super) fn set_ownership(&self, ownership: Ownership, revision: u64) {
        self.edit(|state| {
            if revision > state.revision {
                (state.ownership, state.revision) = (ownership, revision);
            }
            let is_lost = |shard: &&Arc<Shard>| {
                ownership.epoch > shard.grant.epoch()
                    || (ownership.epoch == shard.grant.epoch()
                        && ownership.owner != Some(self.site.me))
            };
            state
                .shard
                .iter()
                .filter(|it| it.stage() != PartitionPhase::Lingering)
                .filter(is_lost)
                .for_each(|it| it.grant.stage.advance(PartitionPhase::Ended));
        });
    }

    pub(super) fn forget_ownership(&self) {
        self.edit(|state| state.revision = 0);
        self.retained
            .keepers()
            .into_iter()
            .for_each(|keeper| self.retained.set(keeper, Vec::new()));
        self.lingering().iter().for_each(|shard| drop(shard.grant.end()));
        self.advance(PartitionPhase::Ended);
    }

    pub(super) fn set_shard(&self, shard: &Arc<Shard>) {
        self.edit(|state| state.shard = Some(shard.clone()));
    }

    /// Makes way for a later epoch's shard.
    pub(super) fn set_lingering(&self) {
        self.edit(|state| state.lingering.extend(state.shard.take()));
    }

    /// As [`advance`](Self::advance), for one that may be lingering.
    pub(super) fn end(&self, shard: &Shard) {
        self.edit(|_| shard.grant.end());
    }

    pub(super) fn remove(&self, shard: &Arc<Shard>) {
        self.edit(|state| {
            state.shard.take_if(|it| Arc::ptr_eq(it, shard));
            state.lingering.retain(|it| !Arc::ptr_eq(it, shard));
        });
    }

    /// No message is half-way into the runtime meanwhile.
    pub(super) fn advance(&self, stage: PartitionPhase) {
        self.edit(|state| state.shard.iter().for_each(|shard| shard.grant.stage.advance(stage)));
    }

    pub(crate) fn send(&self, envelope: Envelope) -> Result<()> {
        let (site, mut state) = (&*self.site, self.state.lock());
        if self.is_needed_to_finish(&state, &envelope) {
            return Route::Local.send(site, envelope);
        }
        state.lane.send(site, envelope)
    }

    /// Whether an agent that is to move may be unable to finish without this message.
    fn is_needed_to_finish(&self, state: &State, Envelope { packet, .. }: &Envelope) -> bool {
        let is_ours = |it: &AgentId| self.site.partition_of(it.agent_type(), it.key()) == self.id;
        state.stage() == Some(PartitionPhase::Leaving)
            && !state.ownership.is_durable
            && packet.delivery().sender().into_iter().chain(packet.waiters()).any(is_ours)
    }

    /// Gives a message to the runtime, or else gives it back.
    pub(crate) fn accept(&self, epoch: u64, envelope: Envelope) -> Option<Envelope> {
        let stage_of = |state: &State| {
            state.shard.as_ref().filter(|shard| shard.grant.epoch() == epoch).map(|it| it.stage())
        };
        // Its sender has seen our ownership before the server's acknowledgement has reached us.
        if stage_of(&self.state.lock()) == Some(PartitionPhase::Opening) {
            self.advance(PartitionPhase::Open);
        }
        let state = self.state.lock();
        let is_open = stage_of(&state) == Some(PartitionPhase::Open);
        if !(is_open || self.is_needed_to_finish(&state, &envelope)) || self.site.link.is_closing()
        {
            return Some(envelope);
        }
        lane::receive(&self.site, envelope);
        None
    }

    pub(crate) fn take_back(&self, epoch: u64, envelope: Envelope) {
        self.edit(|state| state.lane.take_back(&self.site, epoch, envelope));
    }

    pub(crate) fn fenced(&self, epoch: u64) {
        self.edit(|state| state.lane.fenced(epoch));
    }

    pub(super) fn heartbeat(&self, is_hosted: bool) {
        let late = self.edit(|state| state.lane.heartbeat(&self.site, is_hosted));
        lane::fail_unhosted(&self.site, &self.id.agent_type, late);
    }
}
