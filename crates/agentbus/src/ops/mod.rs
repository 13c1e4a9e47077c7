//! See, back up, repair and erase what a runtime has, while it runs.
//!
//! [`Runtime::operations`](crate::Runtime::operations) gives the handle. In a cluster, any worker answers for all.
//! The crate `agentbus-admin` puts the same behind HTTP, a console and a command.
//!
//! ```
//! # use agentbus::prelude::*;
//! # async fn on_call(runtime: Runtime) -> Result<()> {
//! let operations = runtime.operations();
//! for agent in operations.overview().await?.busy {
//!     println!("{} has had {:?} for {:?}", agent.id, agent.handling, agent.busy_for);
//! }
//! let mut archive = Vec::new(); // or a file
//! operations.backup(&mut archive).await?;
//! # Ok(()) }
//! ```

mod agents;
mod archive;
mod backup;
mod dead_letters;
pub(crate) mod erase;
mod handle;
mod health;
pub(crate) mod local;
mod metrics;
mod overview;
mod requests;
pub(crate) mod restore;
mod views;

pub use agents::{AgentDetails, AgentSummary};
pub use archive::ArchiveSummary;
pub use dead_letters::{DeadLetterFilter, Repaired};
pub use erase::Erased;
pub use handle::Operations;
pub use health::Health;
pub use metrics::TypeMetrics;
pub use overview::{Overview, WorkerStatus};
pub use requests::RequestSummary;
pub use views::{DeadLetterView, JournalView, MailView, MessageView, Page, ReminderView};

pub use crate::histogram::Histogram;
pub use crate::remote::Partitions;
pub use crate::request_log::{RequestStep, StepKind};
pub use crate::store::Cursor;
pub use crate::wait_reasons::WaitReason;
