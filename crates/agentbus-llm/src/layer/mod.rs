//! What can be put around any client. Each file adds its methods to [`Model`](crate::Model).

mod cache;
mod limit;
mod record;
mod replay;
mod retry;
mod timeout;
mod trace_content;

pub use limit::Limiter;
pub use retry::RetryPolicy;
