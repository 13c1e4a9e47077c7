//! What the registry holds.

use agentbus::{Result, Subscription};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::partition::Ownership;
use crate::members::Member;
use crate::names::{PartitionId, hash};
use crate::shard::Keeper;
use crate::wire::{self, WorkerId};

#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    /// Without a lease, the worker has gone.
    Lease(WorkerId, Option<Member>),
    Ownership(PartitionId, Ownership),
    /// Without an id, the subscription has been removed.
    Rule(Rule, Option<String>),
    /// This type is durable, whether or not any worker has registered it.
    Durable(String),
    /// The hashes of the keys of the agents that a worker keeps, though it has handed their partition on.
    Retained(PartitionId, Keeper, Vec<u64>),
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Rule {
    is_prefix: bool,
    topic_type: String,
    agent_type: String,
}

impl Notice {
    pub(super) fn key(&self) -> String {
        match self {
            Self::Lease(worker, _) => format!("lease.{worker}"),
            Self::Ownership(partition, _) => format!("deed.{partition}"),
            Self::Rule(Rule { is_prefix, topic_type, agent_type }, _) => {
                format!("rule.{}", hash(&[&is_prefix.to_string(), topic_type, agent_type]))
            }
            Self::Durable(agent_type) => format!("durable.{}", hash(&[agent_type])),
            Self::Retained(partition, (_, epoch), _) => format!("retained.{partition}.{epoch}"),
        }
    }

    /// Its key and its value.
    pub(super) fn encode(&self) -> Result<(String, Bytes)> {
        Ok((self.key(), wire::encode(self)?))
    }

    /// Whether it only says that something has gone.
    pub(super) fn is_tombstone(&self) -> bool {
        match self {
            Self::Lease(_, None) | Self::Rule(_, None) => true,
            Self::Retained(.., keys) => keys.is_empty(),
            _ => false,
        }
    }
}

impl Rule {
    pub(crate) fn of(subscription: &Subscription) -> Option<Self> {
        Some(Self {
            is_prefix: subscription.topic_prefix().is_some(),
            topic_type: subscription.topic_type().or(subscription.topic_prefix())?.to_owned(),
            agent_type: subscription.agent_type()?.to_owned(),
        })
    }

    pub(super) fn subscription(&self) -> Result<Subscription> {
        let new = if self.is_prefix { Subscription::prefix } else { Subscription::topic };
        new(&self.topic_type, &self.agent_type)
    }
}
