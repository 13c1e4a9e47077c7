//! Functions that a model can call, and the loop that calls them.

mod approvals;
mod approver;
mod attached;
mod call;
mod decision;
mod error;
mod function;
mod observation;
mod outcome;
mod progress;
mod run;
mod set;
mod tool_loop;
mod tray;

pub use approvals::{ApprovalPage, Approvals};
pub use approver::Approver;
pub(crate) use attached::Attached;
pub(crate) use call::Calls;
pub use decision::{Approval, Decision};
pub use error::ToolError;
pub(crate) use function::{CallState, Callee};
pub use function::{Tool, ToolContext};
pub(crate) use observation::warn;
pub use observation::{ChatEvent, Observation};
pub use outcome::{Ending, LoopOutcome};
pub(crate) use progress::{Pending, Progress};
pub(crate) use run::{Hosting, PENDING};
pub use set::Toolset;
pub use tool_loop::ToolLoop;
pub(crate) use tray::{Decided, IsAwaited};
