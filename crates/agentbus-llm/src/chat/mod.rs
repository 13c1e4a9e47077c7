//! What is said to a model and what it answers, in no provider's format.

mod attachment;
mod message;
mod request;
mod response;

pub use attachment::Attachment;
pub(crate) use attachment::MAX_BYTES as MAX_ATTACHED_BYTES;
pub use message::{ChatMessage, Part, Role, ToolCall};
pub(crate) use message::{OWN_FIELD_PREFIX, Opaque};
pub use request::{ChatRequest, OutputFormat, ToolChoice, ToolSpec};
pub use response::{ChatResponse, FinishReason};
