//! The rule by which a worker takes partitions and gives them up.

use std::sync::Arc;

use super::control::Control;
use super::directory::Kind;
use super::owner_task;
use super::partition::Partition;
use crate::engine::PartitionPhase;
use crate::names::partition_of;

/// What a worker means to do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    Stay,
    /// It keeps only what no other worker would take.
    Leave,
    Close,
}

/// Moves toward this worker's share of each type. Calls must not overlap.
pub(crate) fn rebalance(control: &Arc<Control>, intent: Intent) {
    for kind in control.directory.kinds() {
        let (share, first) = share(control, &kind, intent);
        let stage = |it: &Partition| it.shard().map(|shard| shard.stage());
        // Each worker begins at another place, so that few reach for the same partition.
        let in_turn = || kind.partitions.iter().cycle().skip(first).take(kind.partitions.len());
        let held: Vec<_> =
            in_turn().filter(|it| stage(it).is_some_and(|it| it <= PartitionPhase::Open)).collect();
        for partition in
            held.iter().skip(share).filter(|it| stage(it) == Some(PartitionPhase::Open))
        {
            partition.advance(PartitionPhase::Leaving);
        }
        let mut room = share.saturating_sub(held.len());
        for partition in in_turn().filter(|it| it.shard().is_none()) {
            let owner = partition.owner();
            // Nobody else would take one whose ownership names this worker.
            if (owner.is_none() && room > 0)
                || (owner == Some(control.site.me) && intent != Intent::Close)
            {
                room = room.saturating_sub(1);
                owner_task::begin(control, partition, kind.is_durable());
            }
        }
    }
}

/// How many partitions are this worker's, and with which to begin.
fn share(control: &Control, kind: &Kind, intent: Intent) -> (usize, usize) {
    let (site, partitions) = (&control.site, kind.partitions.len());
    let mut hosts = site.members.read().hosts(kind.name());
    hosts.retain(|&host| host != site.me || intent == Intent::Stay);
    let Some(place) = hosts.iter().position(|&host| host == site.me) else {
        return (
            if hosts.is_empty() && intent != Intent::Close { kind.shards().len() } else { 0 },
            0,
        );
    };
    // So that the odd partitions of different types go to different workers.
    let rank = (place + usize::from(partition_of(kind.name(), u16::MAX))) % hosts.len();
    let (each, odd) = (partitions / hosts.len(), partitions % hosts.len());
    (each + usize::from(rank < odd), rank * each + rank.min(odd))
}
