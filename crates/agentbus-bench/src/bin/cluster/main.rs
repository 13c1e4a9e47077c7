//! Measures two workers of a cluster beside its peers. `crates/agentbus-bench/cluster` runs it, with the Python
//! that has those.

mod agents;
mod nats;
#[path = "../../../../../tests/cluster/nats_server.rs"]
mod nats_server;
mod postgres;
#[path = "../../../../../tests/cluster/postgres_server.rs"]
mod postgres_server;

use agentbus::BoxError;

fn main() -> Result<(), BoxError> {
    let tokio = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [engine, python] if engine == "nats" => nats::compare(&tokio, python),
        [engine, python] if engine == "postgres" => postgres::compare(&tokio, python),
        _ => Err("usage: cluster nats|postgres PYTHON".into()),
    }
}
