//! Plays one conformance scenario on agentbus and prints its result as JSON.
//!
//! `tests/conformance/README.md` defines the format.

mod agent;
mod driver;
mod intervention;
mod journal;
mod message;
mod outcome;
mod scenario;
mod workers;

use std::path::Path;
use std::process::ExitCode;

use agentbus::BoxError;

use crate::driver::Driver;
use crate::scenario::Scenario;
use crate::workers::{Options, Threading};

const USAGE: &str =
    "usage: conformance-driver [--cluster URL] --runtime single|multi SCENARIO.json";

/// Fixed, so that agents also race on a machine with one core.
const WORKER_THREADS: usize = 4;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn run() -> Result<(), BoxError> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let (cluster, arguments) = match &arguments[..] {
        [flag, url, rest @ ..] if flag == "--cluster" => (Some(url.display().to_string()), rest),
        all => (None, all),
    };
    let (threading, path) = match arguments {
        [flag, name, path] | [path, flag, name] if flag == "--runtime" => match name.to_str() {
            Some("single") => (Threading::Single, Path::new(path)),
            Some("multi") => (Threading::Multi, Path::new(path)),
            _ => return Err(format!("unknown runtime {name:?}; {USAGE}").into()),
        },
        _ => return Err(USAGE.into()),
    };
    let scenario = Scenario::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut tokio = match threading {
        Threading::Single => tokio::runtime::Builder::new_current_thread(),
        Threading::Multi => tokio::runtime::Builder::new_multi_thread(),
    };
    let tokio = tokio.worker_threads(WORKER_THREADS).enable_all().build()?;
    println!("{}", tokio.block_on(Driver::play(&scenario, Options { threading, cluster }))?);
    Ok(())
}
