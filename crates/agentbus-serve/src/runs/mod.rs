//! Requests whose events are kept.
//!
//! A run is two agents with one key. The `record` is durable, and has the request, the events that have been
//! committed and the result. The `live` one is plain: it sends the request, has all events so far, and answers
//! readers. It can be rebuilt from the record on any worker.

mod driver;
mod handle;
mod id;
mod live;
mod log;
mod quota;
mod reader;
mod record;
mod settings;
mod view;

pub use handle::{Runs, RunsBuilder};
pub use id::RunId;
#[cfg(feature = "axum")]
pub(crate) use id::escape;
pub use log::EventId;
#[cfg(feature = "axum")]
pub(crate) use quota::TooManyRuns;
pub use reader::{Run, RunEvent};
#[cfg(feature = "chat")]
pub(crate) use record::Blobs;
