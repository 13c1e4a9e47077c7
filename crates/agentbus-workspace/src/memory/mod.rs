//! What a person remembers: a log of episodes, and a summary of those that last.

mod episode;
mod log;
mod store;
mod summary;

pub(crate) use episode::{Episode, Moment};
pub use episode::{EpisodeKind, NewEpisode};
pub(crate) use log::{newest_first, oldest_first};
pub(crate) use store::Memories;
