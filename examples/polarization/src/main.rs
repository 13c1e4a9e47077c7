//! Citizens chat over a social graph. One checkpoint is forked into three branches, in which they
//! hear everyone, only their own side, or only the other side.
//!
//! It shows the library at work, and reproduces no published result.

mod report;
mod script;
mod townsperson;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use agentbus::Runtime;
use agentbus_llm::{Model, OpenAi, RetryPolicy};
use agentbus_sim::files::write_atomically;
use agentbus_sim::{Error, OutputDir, Result, Simulation, Survey, World, json};
use clap::{Parser, value_parser};

use self::report::Branch;
use self::townsperson::{NEUTRAL, Townsperson};

const QUESTION: &str = "What do you think of the plan now?";

/// Each branch, and the intervention that makes it.
const BRANCHES: [(&str, &str); 3] =
    [("control", "everyone"), ("echo-chamber", "own_side"), ("opposing-view", "other_side")];

/// Compares what three ways of filtering chat do to a town's opinions.
#[derive(Parser)]
struct Options {
    /// The number of sample citizens
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u64).range(2..=1_000_000))]
    citizens: u64,
    /// The steps before the fork
    #[arg(long, default_value_t = 5)]
    warm_up: u64,
    /// The steps of each branch
    #[arg(long, default_value_t = 20)]
    steps: u64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for report.html, summary.json and each branch's tables
    #[arg(long, default_value = "polarization-results")]
    out: PathBuf,
    /// Replaces the results of an earlier run in --out
    #[arg(long)]
    overwrite: bool,
    /// The model that reacts for the citizens, in place of a scripted one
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

#[tokio::main]
async fn main() -> ExitCode {
    match run(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: Options) -> Result<()> {
    let (model, mind) = match &options.model {
        Some(name) => {
            let model = Model::new(OpenAi::from_env(options.base_url.as_deref(), name)?);
            (model.retry(RetryPolicy::default()), format!("the model {name}"))
        }
        None => (script::model(), script::DESCRIPTION.to_owned()),
    };
    let Options { citizens, warm_up, seed, .. } = options;
    let about =
        format!("{citizens} sample citizens on {mind}. Seed {seed}, forked at step {warm_up}.");
    let folder = |path: PathBuf| match options.overwrite {
        true => OutputDir::overwrite(path),
        false => {
            OutputDir::create(path).map_err(|it| Error::other(format!("{it} (see --overwrite)")))
        }
    };
    let output = folder(options.out.clone())?;
    println!("{about}");

    let (people, survey) = (townsperson::sample(citizens, seed)?, include_str!("../survey.json"));
    let survey: Survey = survey.parse()?;
    let town = |output: &OutputDir| {
        Simulation::builder(Runtime::multi_threaded(), World::new().model(model.clone()))
            .agents("citizen", Townsperson, people.clone())
            .seed(seed)
            .max_concurrent(options.concurrency)
            .turn_timeout(Duration::from_secs(options.deadline))
            .output(output.clone())
            .progress_bar()
    };

    let tables = folder(output.path().join("warm-up"))?;
    let mut trunk = town(&tables).arm("warm-up").start().await?;
    // An earlier run's results must not stay beside this one's tables.
    let [summary_file, page] = ["summary.json", "report.html"].map(|it| output.path().join(it));
    [&summary_file, &page]
        .into_iter()
        .filter(|it| it.exists())
        .try_for_each(std::fs::remove_file)?;
    let mut before = vec![polarization(&trunk).await?];
    let failed_before = watch(&mut trunk, warm_up, &mut before).await?;
    let checkpoint = trunk.checkpoint().await?;
    checkpoint.save(tables.checkpoint_path())?;
    tables.export_csv()?;
    trunk.close().await?;

    let mut branches = Vec::new();
    for (name, exposure) in BRANCHES {
        let tables = folder(output.path().join(name))?;
        let mut fork = town(&tables).arm(name).resume(&checkpoint).await?;
        let (everyone, mut polarization) = (fork.citizens(), before.clone());
        fork.intervene(everyone.clone(), exposure).await?;
        let failed = watch(&mut fork, options.steps, &mut polarization).await?;
        let survey = fork.survey(everyone.clone(), &survey).await?;
        let interviews = fork.interview(everyone.into_iter().take(3), QUESTION).await?;
        tables.export_csv()?;
        fork.close().await?;

        println!("{name}: {:.2} from neutral", polarization.last().unwrap_or(&0.0));
        let asking = survey.outcome.failure_count + interviews.outcome.failure_count;
        let (survey, interviews) = (survey.answers, interviews.answers);
        let failed_turns = failed_before + failed + asking;
        branches.push(Branch { name, polarization, survey, interviews, failed_turns });
    }

    let summary = serde_json::to_string_pretty(&json!({"about": about, "branches": branches}))?;
    write_atomically(summary_file, summary + "\n")?;
    report::of(&about, QUESTION, &branches).write(&page)?;
    println!("See {}", page.display());
    Ok(())
}

/// Runs some steps, notes the polarization after each, and gives the number of failed turns.
async fn watch(simulation: &mut Simulation, steps: u64, course: &mut Vec<f64>) -> Result<u64> {
    let mut failed = 0;
    for _ in 0..steps {
        let outcome = simulation.run(1).await?;
        if outcome.model_turns > 0 && outcome.failed_model_turns == outcome.model_turns {
            return Err(Error::other(format!("the model gave no reaction: {outcome}")));
        }
        failed += outcome.failure_count;
        course.push(polarization(simulation).await?);
    }
    Ok(failed)
}

async fn polarization(simulation: &Simulation) -> Result<f64> {
    let (citizens, mut sum) = (simulation.citizens(), 0.0);
    for &id in &citizens {
        sum += (simulation.status::<f64>(id, "attitude").await? - NEUTRAL).abs();
    }
    Ok(sum / citizens.len() as f64)
}
