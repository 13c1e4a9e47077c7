//! Citizens sleep, commute, eat and meet through one day in a made-up town.
//!
//! It shows the library at work, and reproduces no published result.

mod report;
mod sample;

use std::path::PathBuf;
use std::process::ExitCode;

use agentbus::Runtime;
use agentbus_llm::{Model, OpenAi, RetryPolicy};
use agentbus_sim::town::{DayPlan, Townsperson};
use agentbus_sim::{Error, OutputDir, Replay, Result, Simulation, World};
use clap::{Parser, value_parser};

const TICK: u64 = 900;
const STEPS: u64 = 24 * 3600 / TICK;

/// Runs a town through a day, in steps of a quarter of an hour.
#[derive(Parser)]
struct Options {
    /// The number of sample citizens
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=1_000_000))]
    citizens: u64,
    /// The trips that a main road lets through in an hour; a street takes a third of that
    #[arg(long, default_value_t = 450.0)]
    capacity: f64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for report.html, CSV files and the replay tables
    #[arg(long, default_value = "town-results")]
    out: PathBuf,
    /// Replaces the results of an earlier run in --out
    #[arg(long)]
    overwrite: bool,
    /// The model that plans each citizen's day, in place of a rule
    #[arg(long)]
    model: Option<String>,
    /// Its OpenAI-compatible server [default: OPENAI_BASE_URL, or OpenAI]
    #[arg(long, requires = "model")]
    base_url: Option<String>,
    /// The most model calls at once
    #[arg(long, default_value_t = 16)]
    concurrency: usize,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Options::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run(options: Options) -> Result<()> {
    let (map, people) = sample::town(options.citizens, options.capacity, options.seed)?;
    let mut world = World::new().tick(TICK).start_time("2030-05-06T00:00:00".parse()?).town(map);
    let (mut citizen, mut mind) = (Townsperson::by_rule(), "a rule".to_owned());
    if let Some(name) = &options.model {
        let model = Model::new(OpenAi::from_env(options.base_url.as_deref(), name)?);
        world = world.model(model.retry(RetryPolicy::default()));
        (citizen.plan, mind) = (DayPlan::by_model(), format!("the model {name}"));
    }
    let open = if options.overwrite { OutputDir::overwrite } else { OutputDir::create };
    let output = open(options.out)?;
    let page = output.path().join("report.html");
    let mut day = Simulation::builder(Runtime::multi_threaded(), world)
        .agents("citizen", citizen, people)
        .seed(options.seed)
        .max_concurrent(options.concurrency)
        .output(output.clone())
        .progress_bar()
        .start()
        .await?;
    // An earlier run's report must not stay beside this one's tables.
    if page.exists() {
        std::fs::remove_file(&page)?;
    }
    let Options { citizens, seed, .. } = options;
    let about =
        format!("{citizens} sample citizens, who plan their day by {mind}, with seed {seed}.");
    println!("{about}");

    // All plans are made in the first step, so a dead model ends the run at once.
    let first = day.run(1).await?;
    if first.failure_count == citizens {
        return Err(Error::other(format!("nobody has a plan: {first}")));
    }
    let rest = day.run(STEPS - 1).await?;
    println!("The first step: {first}\nThe rest: {rest}");

    let failures = first.failure_count + rest.failure_count;
    let about =
        format!("{about} Of their turns, {failures} failed. It reproduces no published result.");
    report::of(&about, day.environment().town()?, &Replay::open(output.path())?)?.write(&page)?;
    output.export_csv()?;
    println!("See {}", page.display());
    Ok(())
}
