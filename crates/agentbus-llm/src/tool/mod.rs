//! Functions that a model can call, and the loop that calls them.

mod approvals;
mod error;
mod function;
mod observation;
mod progress;
mod run;
mod set;

pub use approvals::{Approval, Approvals, Decision};
pub use error::ToolError;
pub use function::{Tool, ToolContext};
pub use observation::{ChatEvent, Observation};
pub(crate) use progress::Progress;
pub use run::{Approver, Ending, LoopOutcome, ToolLoop};
pub use set::Toolset;
