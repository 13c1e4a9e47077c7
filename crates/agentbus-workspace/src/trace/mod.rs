//! Spans as JSON lines.

mod layer;
mod record;
mod span_ext;
mod status;
mod writer;

pub use layer::TraceLayer;
pub use span_ext::SpanExt;
pub(crate) use status::traced;
