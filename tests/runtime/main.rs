//! What the runtime promises, tested through its public API on both kinds of runtime.

mod auto_traits;
mod autogen_defects;
mod cancellation;
mod closing;
mod concurrent;
mod dead_letters;
mod deadlock;
mod erasure;
mod errors;
mod failures;
mod ids;
mod inline;
mod interventions;
mod lifecycle;
mod order;
mod parallelism;
mod properties;
mod registration;
mod routing;
mod sending;
mod state;
mod support;
mod topics;
mod wire;
