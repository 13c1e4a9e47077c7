//! Tracing subscribers that belong to one test, while others run in the same process.

use std::sync::LazyLock;

use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Subscriber};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry;

/// While there is only one subscriber, a test that has none could switch a callsite off for all.
static BYSTANDER: LazyLock<Dispatch> =
    LazyLock::new(|| Dispatch::new(registry().with(LevelFilter::OFF)));

pub(crate) fn dispatch(subscriber: impl Subscriber + Send + Sync) -> Dispatch {
    LazyLock::force(&BYSTANDER);
    Dispatch::new(subscriber)
}

/// Keeps the spans of this level and above, and writes nothing.
pub(crate) fn subscriber_at(level: LevelFilter) -> Dispatch {
    dispatch(registry().with(level))
}
