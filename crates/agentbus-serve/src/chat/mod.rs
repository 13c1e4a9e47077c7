//! A model-driven agent as its callers see it, whatever protocol they speak.

mod exposed;
mod transcript;

pub use exposed::{Chat, ChatRuns};
pub(crate) use transcript::{ChatRun, Step, Transcript};
