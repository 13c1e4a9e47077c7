//! What a program keeps in a workspace for its own use.

use agentbus_sim::{Memory, Values};
use serde_json::{Map, Value};

/// The values that a custom agent adds to a person. Change them with
/// [`Person::update`](crate::Person::update).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Extras {
    /// The fields of `AGENT.json` that this crate does not know.
    pub fields: Map<String, Value>,
    /// The status and the stream, under `state/runtime/`. Steps are shown the stream's new entries
    /// in order, up to 100 in each step.
    pub memory: Memory,
    /// The working context, under `state/runtime/`. It is the state of
    /// [your own tools](crate::Setup::tool).
    pub context: Values,
}
