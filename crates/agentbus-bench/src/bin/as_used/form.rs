//! The ways in which a workload can be written, and what each sets up.

use agentbus::{Intervention, MemoryStore, Runtime, RuntimeBuilder, async_trait};

use crate::lone_transport::LoneTransport;
use crate::spans;

/// Of `service`, each form on agentbus but `no_scope` builds on `scoped`. Of the other workloads,
/// each builds on `plain`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Form {
    /// With no option set
    Plain,
    /// To a name instead of an address
    Name,
    /// All in one scope
    Scope,
    /// Each request has a timeout
    Timeout,
    /// Each request has a cancellation token
    Token,
    /// Each request has its own scope, with a deadline and a message limit
    Scoped,
    /// Waits only for the reply, and so shows what the scope costs
    NoScope,
    /// Inside an INFO span, with a subscriber
    Traced,
    /// With metrics on, and a console that asks for them
    Console,
    /// Behind an intervention that passes everything
    Intervention,
    /// The runtime has a store, which these agents do not use
    Store,
    /// The runtime has a transport, which these agents do not use
    Transport,
    /// Each `deliver` span is exported
    Exported,
    /// A one-way message with a channel for the reply. Unlike a request, which may run on its
    /// caller's stack, it always waits for a worker
    Queued,
    /// Tokio's tasks and channels instead of agentbus
    ByHand,
    /// As `by_hand`, inside an INFO span, with a subscriber
    ByHandTraced,
    /// As `by_hand`, and a span like `deliver` is exported for each message
    ByHandExported,
}

struct Pass;

#[async_trait]
impl Intervention for Pass {}

impl Form {
    pub(crate) fn is_by_hand(self) -> bool {
        matches!(self, Self::ByHand | Self::ByHandTraced | Self::ByHandExported)
    }

    pub(crate) fn is_exported(self) -> bool {
        matches!(self, Self::Exported | Self::ByHandExported)
    }

    pub(crate) fn builder(self) -> RuntimeBuilder {
        let builder = Runtime::builder();
        match self {
            Self::Intervention => builder.intervention(Pass),
            Self::Store => builder.store(MemoryStore::new()),
            Self::Transport => builder.transport(LoneTransport),
            _ => builder,
        }
    }

    pub(crate) fn install_subscriber(self) {
        match self {
            Self::Traced | Self::ByHandTraced => spans::log_at_info(),
            Self::Exported | Self::ByHandExported => spans::export(),
            _ => {}
        }
    }
}
