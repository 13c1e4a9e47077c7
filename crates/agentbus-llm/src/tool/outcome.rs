//! What comes of a tool loop.

use serde_json::Value;

use super::observation::Observation;
use crate::chat::FinishReason;
use crate::usage::Usage;

/// How a tool loop ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "a loop has one, and a box would hinder patterns")]
pub enum Ending {
    /// The model answered without calling a tool.
    Answer(FinishReason),
    /// A tool that [ends the loop](crate::Tool::ends_loop) succeeded.
    Tool(Observation),
    /// The turns were used up.
    TurnLimit,
}

/// The result of a tool loop.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LoopOutcome {
    /// How it ended.
    pub ending: Ending,
    /// The answer, or with another ending the last text that the model wrote. It may be empty.
    pub text: String,
    /// The answer as JSON, if the request has a [format](crate::ChatRequest::format). It follows that.
    pub output: Option<Value>,
    /// What came of each call, in order, except those that were not run.
    pub observations: Vec<Observation>,
    /// The tokens used, or `None` if that of any call is unknown.
    pub usage: Option<Usage>,
}
