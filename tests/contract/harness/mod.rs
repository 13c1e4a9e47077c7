//! Runs a test under each configuration: a kind of runtime, a host, and a set of features.
//!
//! | A test that | Begins with |
//! |---|---|
//! | Holds on any clock | `everywhere(async \|setup\| ..)` |
//! | Needs a clock that jumps ahead | `paused(async \|setup\| ..)` |
//! | Needs other hosts | `matrix().on(&[Host::OneThread], ..)` |
//! | Cannot hold with a feature | `without(Scoped, "why").everywhere(..)` |
//! | Is about one kind of runtime | `matrix().only(Flavor::Single).paused(..)` |
//!
//! A failure names its configurations. `AGENTBUS_FEATURES=bare`, or a list such as
//! `AGENTBUS_FEATURES=scoped,traced`, runs that set of features alone.
//!
//! To add a configuration, add a [`Feature`](feature::Feature).

mod exceptions;
mod feature;
mod hub;
mod lone_transport;
mod matrix;
mod memory_engine;
mod setup;
mod subscriber;
mod test_runtime;

pub(crate) use self::exceptions::*;
pub(crate) use self::feature::Feature::*;
pub(crate) use self::lone_transport::LoneTransport;
pub(crate) use self::matrix::{everywhere, matrix, paused, without};
pub(crate) use self::setup::Setup;
pub(crate) use self::subscriber::{dispatch, subscriber_at};
pub(crate) use self::test_runtime::{TestRuntime, dead_letter_kinds, dead_letters, occupy};
pub(crate) use crate::fixtures::*;

/// Why a test that counts on when a message is queued leaves out `Yielding`.
pub(crate) const HELD: &str = "a message that an intervention holds is in no mailbox yet";
