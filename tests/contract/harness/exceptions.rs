//! Why a promise may not hold across workers. docs/cluster.md lists the same. A test that leaves out `Remote` for
//! one of these still runs on a worker of a cluster, with its agents there.

pub(crate) const PER_WORKER: &str =
    "each worker stops, closes, limits, records and is inspected by itself";
pub(crate) const ENCODED: &str =
    "only bytes cross: no handle, no Rust error, and a span only by OpenTelemetry";
pub(crate) const NO_TOTAL_ORDER: &str = "workers run side by side";
pub(crate) const IN_TRANSIT: &str = "a sender counts what is on its way, apart from the mailbox";
pub(crate) const NOT_SLOWED: &str =
    "a reader or a listener on another worker does not slow a handler";
pub(crate) const DEADLINE: &str =
    "a remote request has a deadline, which also ends the cycles that are not seen";
