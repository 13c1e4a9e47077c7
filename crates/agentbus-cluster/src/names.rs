//! Partitions, and the names under which users' text is stored.

use std::fmt::{Display, Formatter};
use std::sync::Arc;

use agentbus::AgentId;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

/// Reminders are spread as the agents of this type would be. No real type can have its name.
pub(crate) const REMINDERS: &str = "#reminders";

/// One of the fixed parts into which the keys of an agent type fall. It is displayed as the [`hash`] of the
/// type, a dot and its number.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub(crate) agent_type: Arc<str>,
    pub(crate) number: u16,
}

impl PartitionId {
    /// The one that has the agent, of so many.
    pub fn of(agent: &AgentId, partitions: u16) -> Self {
        Self {
            agent_type: agent.agent_type().into(),
            number: partition_of(agent.key(), partitions),
        }
    }

    /// The type whose keys it has some of.
    pub fn agent_type(&self) -> &str {
        &self.agent_type
    }

    /// Its number within that type.
    pub fn number(&self) -> u16 {
        self.number
    }
}

impl Display for PartitionId {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", hash(&[&self.agent_type]), self.number)
    }
}

/// The first 128 bits of the SHA-256 of the parts, each behind its length, in hexadecimal.
pub fn hash(parts: &[&str]) -> String {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part.as_bytes());
    }
    let bits = hash.finish().as_ref().first_chunk().map_or(0, |half| u128::from_be_bytes(*half));
    format!("{bits:032x}")
}

/// By 64-bit FNV-1a.
pub(crate) fn short_hash(key: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    key.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

/// The hash is folded, as its low bits depend only on the low bits of each byte.
pub(crate) fn partition_of(key: &str, partitions: u16) -> u16 {
    let hash = short_hash(key);
    ((hash ^ (hash >> 32)) % u64::from(partitions)) as u16
}

/// The number of the partition that the reminder with this id is in, of so many.
pub fn reminder_partition(id: &str, partitions: u16) -> u16 {
    partition_of(id, partitions)
}
