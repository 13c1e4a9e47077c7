//! What is said to a model and what it answers, in no provider's format.

mod message;
mod request;
mod response;

pub use message::{ChatMessage, Part, Role, ToolCall};
pub(crate) use message::{GENAI_FIELD, Opaque};
pub use request::{ChatRequest, OutputFormat, ToolChoice, ToolSpec};
pub use response::{ChatResponse, FinishReason};
