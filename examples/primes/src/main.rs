//! A generator publishes random numbers on the default topic, and a checker keeps the primes.

mod agents;
mod prime;

use std::io::{Write, stdout};
use std::process::ExitCode;

use agentbus::prelude::*;
use clap::builder::RangedU64ValueParser;
use clap::error::ErrorKind::ValueValidation;
use clap::{CommandFactory, Parser, ValueEnum};

use crate::agents::{Checker, Generator, NumberWanted};
use crate::prime::is_prime;

/// Bounds the time that it takes to tell whether a range holds enough primes.
const MAX_PRIMES: usize = 100_000;

/// A generator publishes random numbers, and a checker keeps the distinct primes among them.
#[derive(Parser)]
struct Arguments {
    /// The largest number to draw
    #[arg(long, default_value_t = 15)]
    max: u64,
    /// How many distinct primes to collect, up to 100,000
    #[arg(long, default_value_t = 5)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    count: usize,
    /// Repeats an earlier run, on either runtime [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Whether agents take turns on one thread or run in parallel
    #[arg(long, value_enum, default_value_t = Threading::Single)]
    runtime: Threading,
}

#[derive(Clone, Copy, ValueEnum)]
enum Threading {
    Single,
    Multi,
}

impl Arguments {
    /// Refuses a count that the agents would never reach.
    fn check(&self) -> Result<(), String> {
        let Self { max, count, .. } = *self;
        let needed = count.min(MAX_PRIMES);
        let available = (2..=max).filter(|&n| is_prime(n)).take(needed).count();
        if available < needed {
            Err(format!(
                "--count {count} asks for more primes than there are up to {max}, which is \
                 {available}; lower --count or raise --max"
            ))
        } else if count > MAX_PRIMES {
            Err(format!("--count {count} asks for more primes than the limit of {MAX_PRIMES}"))
        } else {
            Ok(())
        }
    }
}

async fn run(Arguments { max, count, seed, runtime }: Arguments) -> Result<()> {
    let seed = seed.unwrap_or_else(|| fastrand::u64(..));
    writeln!(stdout(), "Looking for {count} of the primes up to {max}, with seed {seed}")?;

    let runtime = match runtime {
        Threading::Single => Runtime::single_threaded(),
        Threading::Multi => Runtime::multi_threaded(),
    };
    runtime.register("generator", move |_id| Generator::new(max, seed)).await?;
    runtime.register("checker", move |_id| Checker::new(count)).await?;
    runtime.start().await?;

    runtime.publish(NumberWanted, DefaultTopic).await?;
    runtime.stop_when_idle().await?;

    let primes =
        runtime.with_agent(("checker", "default"), |it: &mut Checker| it.primes().to_vec());
    Ok(writeln!(stdout(), "Prime numbers generated: {:?}", primes.await?)?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Err(problem) = arguments.check() {
        Arguments::command().error(ValueValidation, problem).exit();
    }
    match run(arguments).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
