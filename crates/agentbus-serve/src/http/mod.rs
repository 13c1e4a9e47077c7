//! Pieces for axum routes.

mod error;
mod gateway;
mod server;
mod session;
mod sse;
mod streams;
mod trace;

pub use error::HttpError;
pub use gateway::{Caller, Gateway};
pub use server::Server;
pub use session::Session;
