//! What the workers of a test's cluster share.

use std::sync::Arc;

use agentbus::RuntimeBuilder;

use super::memory_engine::{Memory, PARTITIONS};
use crate::server::{Engine, Options};

pub(super) enum Hub {
    Memory(Arc<Memory>),
    /// With its URL.
    Server(String),
}

impl Hub {
    pub(super) fn new(engine: Option<Engine>) -> Self {
        engine.map_or_else(
            || Self::Memory(Arc::default()),
            |engine| Self::Server(engine.start_for_thread()),
        )
    }

    pub(super) fn join(&self, builder: RuntimeBuilder) -> RuntimeBuilder {
        match self {
            Self::Memory(memory) => builder.transport(memory.transport()),
            Self::Server(url) => {
                Options { partitions: PARTITIONS, ..Options::default() }.join(builder, url.clone())
            }
        }
    }
}
