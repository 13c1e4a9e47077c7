//! AG-UI 1.0, which a chat page speaks to an agent.

mod cursor;
mod input;
mod routes;
mod stream;

pub use routes::AgUi;
