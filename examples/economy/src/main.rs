//! An economy of citizens, firms, a government, a bank and a statistics bureau.
//!
//! It shows the library at work, and reproduces no published result.

mod citizens;
mod folder;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use agentbus::Runtime;
use agentbus_llm::{Model, OpenAi, RetryPolicy};
use agentbus_sim::economy::{Economy, Money, TaxPolicy};
use agentbus_sim::files::write_atomically;
use agentbus_sim::{
    Checkpoint, Citizen, Error, ErrorKind, OutputDir, Profile, Replay, Result, Simulation, World,
    json, load_population,
};
use clap::{Parser, ValueEnum, value_parser};

/// Simulates an economy, in periods of 30 days.
#[derive(Parser)]
struct Options {
    /// The number of citizens: sample ones, or the first so many in --profiles [default: 100, or all]
    #[arg(long, value_parser = value_parser!(u64).range(1..=10_000_000))]
    citizens: Option<u64>,
    /// The period to stop after
    #[arg(long, default_value_t = 36, value_parser = value_parser!(u64).range(..=90_000))]
    periods: u64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, default_value = "multi")]
    runtime: Threads,
    /// The folder for summary.json, report.html, CSV files, the replay tables and a checkpoint
    #[arg(long)]
    out: PathBuf,
    /// Replaces the results of an earlier run in --out
    #[arg(long)]
    overwrite: bool,
    /// Goes on from the checkpoint in --out; give the same options as before
    #[arg(long, conflicts_with = "overwrite")]
    resume: bool,
    /// The periods between checkpoints [default: 12, or a hundredth of --periods if that is more]
    #[arg(long)]
    checkpoint_every: Option<u64>,
    /// What the government pays each citizen in each period, such as 500 or 499.99
    #[arg(long, default_value = "0")]
    basic_income: Money,
    /// Shares each period's tax evenly among the citizens
    #[arg(long)]
    redistribute: bool,
    /// The number of firms [default: 10, or one for each citizen if that is fewer]
    #[arg(long)]
    firms: Option<usize>,
    /// A CSV, JSON or JSON Lines file with any of id, name, wage, balance, employer, x and y
    #[arg(long)]
    profiles: Option<PathBuf>,
    /// The model that decides for the citizens, in place of a rule
    #[arg(long)]
    model: Option<String>,
    /// Its OpenAI-compatible server [default: OPENAI_BASE_URL, or OpenAI]
    #[arg(long, requires = "model")]
    base_url: Option<String>,
    /// The most model calls at once
    #[arg(long, default_value_t = 16)]
    concurrency: usize,
    /// The seconds after which a citizen's turn times out
    #[arg(long, default_value_t = 120)]
    deadline: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Threads {
    Single,
    Multi,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Options::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    if error.kind() == ErrorKind::Occupied {
        eprintln!("Choose another folder, or pass --overwrite or --resume.");
    }
    ExitCode::FAILURE
}

async fn run(options: Options) -> Result<()> {
    let people = options.people()?;
    let (about, scenario) = (options.describe(people.len()), options.scenario(people.len()));
    let output = match (options.resume, options.overwrite) {
        (true, _) => OutputDir::reopen(&options.out)?,
        (_, true) => OutputDir::overwrite(&options.out)?,
        _ => OutputDir::create(&options.out)?,
    };
    if options.resume {
        folder::check_same(output.path(), &scenario)?;
    }
    let mut simulation = options.simulation(people, &output).await?;
    folder::begin(output.path(), &scenario)?;
    println!("{about}");

    while let left @ 1.. = options.periods - simulation.environment().step() {
        // A model is watched period by period, so that a dead one ends the run at once.
        let outcome = simulation.run(if options.model.is_some() { 1 } else { left }).await?;
        if outcome.model_turns > 0 && outcome.failed_model_turns == outcome.model_turns {
            return Err(Error::other(format!("the model gave no decision: {outcome}")));
        }
        println!("{outcome}");
    }
    if !options.periods.is_multiple_of(options.checkpoint_every().max(1)) {
        simulation.save_checkpoint().await?;
    }
    let periods = simulation.ledger()?.statistics();
    let summary = serde_json::to_string_pretty(&json!({"periods": periods}))?;
    write_atomically(output.path().join(folder::SUMMARY), summary + "\n")?;
    // The table also has the failures from before a resume.
    let failures =
        Replay::open(output.path())?.table("core_failure").map_or(0, |it| it.rows().count());
    let page = output.path().join(folder::REPORT);
    report::of(&about, &periods, failures).write(&page)?;
    output.export_csv()?;

    if let Some(last) = periods.last() {
        let (period, price, savings) = (last.period, last.mean_price, last.mean_balance);
        println!("After period {period}: mean price {price}, mean savings {savings}.");
    }
    println!("See {}", page.display());
    Ok(())
}

impl Options {
    fn people(&self) -> Result<Vec<Profile>> {
        let Some(path) = &self.profiles else {
            return citizens::sample(self.citizens.unwrap_or(100), self.seed);
        };
        let mut people = load_population(path)?;
        let (found, wanted) = (people.len(), self.citizens.map_or(people.len(), |it| it as usize));
        if found < wanted {
            let text = format!("{} has {found} people, and --citizens is {wanted}", path.display());
            return Err(Error::other(text));
        }
        people.truncate(wanted);
        citizens::check_columns(&people, path)?;
        Ok(people)
    }

    /// Each checkpoint holds all statistics so far, so a long run must not write too many.
    fn checkpoint_every(&self) -> u64 {
        self.checkpoint_every.unwrap_or((self.periods / 100).max(12))
    }

    fn firms(&self, citizens: usize) -> usize {
        self.firms.unwrap_or(citizens.min(10))
    }

    /// The options that shape the results. A checkpoint itself refuses other profiles.
    fn scenario(&self, citizens: usize) -> serde_json::Value {
        json!({
            "--citizens": citizens,
            "--seed": self.seed,
            "--basic-income": self.basic_income.to_string(),
            "--redistribute": self.redistribute,
            "--firms": self.firms(citizens),
            "--model": self.model,
        })
    }

    fn describe(&self, citizens: usize) -> String {
        let source = if self.profiles.is_some() { "from a file" } else { "of sample data" };
        let mind = match &self.model {
            Some(model) => format!("the model {model}"),
            None => "a rule-based policy, with no model".to_owned(),
        };
        format!(
            "{citizens} citizens {source}, who decide by {mind}. Seed {}, basic income {}.",
            self.seed, self.basic_income
        )
    }

    async fn simulation(&self, people: Vec<Profile>, output: &OutputDir) -> Result<Simulation> {
        let runtime = match self.runtime {
            Threads::Single => Runtime::single_threaded(),
            Threads::Multi => Runtime::multi_threaded(),
        };
        let tax =
            TaxPolicy::default().basic_income(self.basic_income).redistribute(self.redistribute);
        let economy = Economy::new().firms(self.firms(people.len())).tax_policy(tax);
        let world = World::new().tick(Economy::PERIOD);
        let builder = match &self.model {
            Some(name) => {
                let model = Model::new(OpenAi::from_env(self.base_url.as_deref(), name)?);
                Simulation::builder(runtime, world.model(model.retry(RetryPolicy::default())))
                    .agents("citizen", Citizen::by_model(), people)
                    .max_concurrent(self.concurrency)
                    .turn_timeout(Duration::from_secs(self.deadline))
            }
            None => Simulation::builder(runtime, world).agents(
                "citizen",
                Citizen::by_rule(citizens::decide),
                people,
            ),
        };
        let builder = builder.economy(economy).seed(self.seed).progress_bar();
        let builder = builder.output(output.clone()).checkpoint_every(self.checkpoint_every());
        if !self.resume {
            return builder.start().await;
        }
        let checkpoint = Checkpoint::load(output.checkpoint_path())?;
        match checkpoint.step() {
            step if step <= self.periods => builder.resume(&checkpoint).await,
            step => Err(Error::other(format!("the run is already at period {step}"))),
        }
    }
}
