//! The tools that a model can be given in a [`Transaction`](crate::Transaction).
//!
//! ```
//! use agentbus_workspace::tools;
//!
//! let mut own = tools::files();
//! own.extend(tools::todos());
//! let own = own.with(tools::finish_step());
//! ```

// Doc comments on the tools' arguments are for the model.

mod code;
mod custom;
mod environment;
mod files;
mod finish;
mod memory;
mod skills;
mod standard;
mod todos;

pub use code::code;
pub use environment::environment;
pub use files::files;
pub(crate) use finish::Answer;
pub use finish::{finish_question, finish_step};
pub use memory::memory;
pub use skills::skills;
pub use standard::standard;
pub use todos::todos;
