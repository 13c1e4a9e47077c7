//! Runs one workload of `peers/WORKLOADS.md` on agentbus, and prints one JSON line.

mod agent;
mod workload;

use agentbus::{BoxError, Runtime};
use clap::{Parser, ValueEnum, value_parser};
use workload::Workload;

#[derive(Parser)]
struct Arguments {
    #[arg(value_parser = ["agentbus"])]
    peer: String,
    workload: Workload,
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=2))]
    threads: u8,
    /// The workload's size, rounded up to a whole number of batches
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    n: Option<u32>,
}

fn main() -> Result<(), BoxError> {
    let Arguments { peer, workload, threads, n } = Arguments::parse();
    let unbounded = Runtime::builder().mailbox_capacity(usize::MAX);
    let outcome =
        agentbus_bench::drive(threads.into(), unbounded, |runtime| workload.run(runtime, n))?;
    let mut line = serde_json::json!({
        "peer": peer,
        "workload": workload.to_possible_value().map(|name| name.get_name().to_owned()),
        "threads": threads,
        "ops": outcome.ops,
        "seconds": outcome.seconds,
        "ops_per_second": (outcome.ops as f64 / outcome.seconds).round(),
    });
    if let Some(bytes) = outcome.bytes_per_agent {
        line["bytes_per_agent"] = bytes.into();
    }
    println!("{line}");
    Ok(())
}
