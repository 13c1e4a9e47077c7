//! The typed face of the runtime. It erases types on the way in, and restores them on the way out.

mod address;
mod behavior;
mod builder;
mod context;
mod continuation;
mod dead_letters;
mod deferred;
mod draft;
mod durability;
mod handler;
mod instances;
mod listener;
mod one_way;
mod outlet;
mod registration;
mod request;
mod runtime;
mod scope;
mod scope_events;
mod sending;
mod shutdown;
mod stored_replier;

pub use address::{Address, Recipient};
pub use behavior::{Agent, Behavior, Handles, RouteOptions};
pub use builder::RuntimeBuilder;
pub use continuation::Continuation;
pub use dead_letters::DeadLetters;
pub(crate) use deferred::work_of;
pub use deferred::{Deferred, Replier};
pub use durability::{Snapshot, StoredDeadLetter};
pub use handler::HandlerOutput;
pub use instances::{AgentMetadata, RuntimeState};
pub use listener::{Listen, Listener};
pub use one_way::{Publish, Tell};
pub use registration::{ClosureAgent, Registration};
pub use request::Request;
pub use runtime::Runtime;
pub use scope::{Scope, ScopeBuilder};
pub use scope_events::{Event, Events};
pub use stored_replier::StoredReplier;

/// Implements `Debug` as just the type's name, for types that hold closures or users' messages.
macro_rules! opaque_debug {
    ($($name:ident $(<$($param:tt),+>)?),+) => {$(
        impl$(<$($param),+>)? std::fmt::Debug for $name$(<$($param),+>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}
pub(crate) use opaque_debug;
