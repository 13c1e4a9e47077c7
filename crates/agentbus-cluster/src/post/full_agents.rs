//! The durable agents whose owners say that they have too much mail.

use std::collections::HashMap;

use agentbus::AgentId;
use agentbus::transport::cluster::Node;
use parking_lot::Mutex;

pub(crate) struct FullAgents {
    node: Node,
    /// For how many heartbeats nothing has been said of each.
    silence: Mutex<HashMap<AgentId, u32>>,
}

impl FullAgents {
    pub(crate) fn new(node: &Node) -> Self {
        Self { node: node.clone(), silence: Mutex::default() }
    }

    pub(crate) fn set(&self, agent: AgentId, is_full: bool) {
        let mut silence = self.silence.lock();
        self.node.set_full(&agent, is_full);
        if is_full {
            silence.insert(agent, 0)
        } else {
            silence.remove(&agent)
        };
    }

    /// An owner that has gone holds no sender up.
    pub(crate) fn heartbeat(&self, lease_heartbeats: u32) {
        self.silence.lock().retain(|agent, heartbeats| {
            *heartbeats += 1;
            self.node.set_full(agent, *heartbeats <= lease_heartbeats);
            *heartbeats <= lease_heartbeats
        });
    }
}
