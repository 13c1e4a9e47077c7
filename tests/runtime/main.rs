//! What depends on no feature, or needs a subscriber, threads or a size of its own. The other
//! promises of the runtime are in `tests/contract`.

mod auto_traits;
mod erasure;
mod fixtures;
#[path = "../durability/flaky.rs"]
mod flaky;
mod ids;
mod inline;
#[cfg(feature = "metrics")]
mod metrics;
mod parallelism;
mod properties;
mod scale;
mod spans;
mod support;
mod test_kit;
mod wire;
