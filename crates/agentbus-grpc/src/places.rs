//! Bounds what one channel has under way, so that a type which is stalled does not use it all up.

use std::collections::HashMap;

use agentbus::{ErrorKind, Result};

use crate::error::refused;

const MAX_FOR_TYPE: usize = 16_384;
/// For how many types a channel may have the most at once.
const SHARES: usize = 4;

pub(crate) struct Places {
    bytes_for_type: usize,
    all: Load,
    by_type: HashMap<String, Load>,
}

pub(crate) struct Place {
    agent_type: String,
    bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Load {
    messages: usize,
    bytes: usize,
}

impl Places {
    pub(crate) fn new(bytes_for_type: usize) -> Self {
        Self { bytes_for_type, all: Load::default(), by_type: HashMap::new() }
    }

    pub(crate) fn take(&mut self, agent_type: &str, bytes: usize) -> Result<Place> {
        let is_full = |load: Load, shares: usize| {
            load.messages >= shares * MAX_FOR_TYPE || load.bytes / shares >= self.bytes_for_type
        };
        if is_full(self.all, SHARES)
            || self.by_type.get(agent_type).is_some_and(|&it| is_full(it, 1))
        {
            let text = "the sender's queue is full, with too many messages under way";
            return Err(refused(ErrorKind::Overloaded, text));
        }
        for load in [&mut self.all, self.by_type.entry(agent_type.to_owned()).or_default()] {
            *load = Load { messages: load.messages + 1, bytes: load.bytes + bytes };
        }
        Ok(Place { agent_type: agent_type.to_owned(), bytes })
    }

    pub(crate) fn give_back(&mut self, Place { agent_type, bytes }: Place) {
        for load in self.by_type.get_mut(&agent_type).into_iter().chain([&mut self.all]) {
            *load = Load { messages: load.messages - 1, bytes: load.bytes - bytes };
        }
        if self.by_type.get(&agent_type).is_some_and(|load| load.messages == 0) {
            self.by_type.remove(&agent_type);
        }
    }
}
