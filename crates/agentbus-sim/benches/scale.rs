//! Measures how a simulation's cost grows: with its population, with its age, and with slow models.
//!
//! `cargo bench -p agentbus-sim -- [population|age|model] [--single]`

use std::process::Command;
use std::time::{Duration, Instant};

use agentbus::Runtime;
use agentbus_llm::{Limiter, Model, Scripted};
use agentbus_sim::economy::{Economy, Propensities};
use agentbus_sim::{
    Chat, Citizen, Error, Position, Profile, Random, Result, SimAgent, Simulation, Turn, World,
    json,
};
use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Options {
    /// Runs only this benchmark.
    only: Option<Benchmark>,
    /// Uses the single-threaded runtime.
    #[arg(long)]
    single: bool,
    /// Runs one workload in this process, and prints its seconds and its peak memory in bytes.
    #[arg(long)]
    workload: Option<Workload>,
    /// The citizens of that workload.
    #[arg(long, default_value_t = 100_000)]
    citizens: u64,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    Population,
    Age,
    Model,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Workload {
    /// Twelve periods of rule-based citizens, with ten firms.
    Economy,
    /// Three steps in which everyone moves, finds its neighbours, greets one and remembers it.
    Town,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let runtime = if options.single { Runtime::single_threaded } else { Runtime::multi_threaded };
    if let Some(workload) = options.workload {
        let started = Instant::now();
        let mut simulation = start(workload, options.citizens, runtime()).await?;
        check(&mut simulation, if let Workload::Economy = workload { 12 } else { 3 }).await?;
        println!("{} {}", started.elapsed().as_secs_f64(), peak_memory()?);
        return Ok(());
    }
    let wanted = |benchmark| options.only.is_none_or(|only| only == benchmark);
    if wanted(Benchmark::Population) {
        population("economy", options.single)?;
        population("town", options.single)?;
    }
    if wanted(Benchmark::Age) {
        age(Workload::Economy, 10_000, runtime()).await?;
        age(Workload::Town, 2_000, runtime()).await?;
    }
    if wanted(Benchmark::Model) {
        model(runtime()).await?;
    }
    Ok(())
}

/// Each run has a process of its own, so that it has its own peak memory.
fn population(workload: &str, single: bool) -> Result<()> {
    let run = |citizens: u64| -> Result<(f64, f64)> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--workload", workload, "--citizens", &citizens.to_string()]);
        let output = command.args(single.then_some("--single")).output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let figures = text.trim().split_once(' ');
        let figures = figures.and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)));
        figures.ok_or_else(|| Error::other(String::from_utf8_lossy(&output.stderr).into_owned()))
    };
    // The sizes take turns, so that a machine whose speed drifts treats them alike.
    let mut sizes = [10_000, 100_000, 1_000_000].map(|citizens| (citizens, Vec::new()));
    for _ in 0..3 {
        for (citizens, runs) in &mut sizes {
            runs.push(run(*citizens)?);
        }
    }
    let mut before = None;
    for (citizens, runs) in sizes {
        let seconds = median(runs.iter().map(|run| run.0));
        let gigabytes = runs.iter().map(|run| run.1).fold(0.0, f64::max) / 1e9;
        print!(
            "{workload}, {citizens} citizens: {seconds:.3} s with the set-up, {gigabytes:.2} GB{}",
            mark(gigabytes, 4.0)
        );
        match before.replace(seconds) {
            Some(before) => {
                println!(", {:.1} times as long{}", seconds / before, mark(seconds / before, 11.0))
            }
            None => println!(),
        }
    }
    Ok(())
}

async fn age(workload: Workload, citizens: u64, runtime: Runtime) -> Result<()> {
    let (mut simulation, mut times) = (start(workload, citizens, runtime).await?, Vec::new());
    for _ in 0..1005 {
        times.push(check(&mut simulation, 1).await?.as_secs_f64() * 1e3);
    }
    let [early, late] = [10, 1000].map(|step| median(times[step - 6..step + 5].iter().copied()));
    println!(
        "{workload:?}, {citizens} citizens: step 10 takes {early:.2} ms, step 1,000 {late:.2} ms"
    );
    Ok(())
}

async fn model(runtime: Runtime) -> Result<()> {
    let reply = Scripted::from_fn(|_| Ok(r#"{"work": 0.8, "consumption": 0.1}"#.into()));
    let model = Model::new(reply.latency(Duration::from_secs(1)));
    let model = model.limit(Limiter::new().max_concurrent(3000));
    let mut simulation =
        Simulation::builder(runtime, World::new().tick(Economy::PERIOD).model(model))
            .agents("citizen", Citizen::by_model(), (0..30_000).map(Profile::new))
            .economy(Economy::new().firms(10))
            .start()
            .await?;
    let mut times = Vec::new();
    for _ in 0..3 {
        times.push(check(&mut simulation, 1).await?.as_secs_f64());
    }
    let seconds = median(times.into_iter());
    let ratio = seconds / 10.0;
    println!(
        "30,000 agents on a model: {seconds:.3} s a step, {ratio:.3} of the ideal{}",
        mark(ratio, 1.05)
    );
    Ok(())
}

async fn start(workload: Workload, citizens: u64, runtime: Runtime) -> Result<Simulation> {
    // The town grows with its people, who have about five neighbours each.
    let (mut random, side) = (Random::new(1), (citizens as f64).sqrt() * 40.0);
    let profile = |id| {
        let (x, y, wage) = (random.unit() * side, random.unit() * side, random.between(10.0, 40.0));
        Profile::with_fields(
            id,
            json!({"name": format!("Sample {id}"), "x": x, "y": y, "wage": wage}),
        )
    };
    let people = (0..citizens).map(profile).collect::<Result<Vec<_>>>()?;
    let builder = match workload {
        Workload::Economy => {
            let rule = Citizen::by_rule(|situation, random| {
                Propensities::new(
                    random.between(0.6, 1.0),
                    (0.1 - situation.interest_rate / 2.0).max(0.0),
                )
            });
            Simulation::builder(runtime, World::new().tick(Economy::PERIOD))
                .agents("citizen", rule, people)
                .economy(Economy::new().firms(10))
        }
        Workload::Town => {
            Simulation::builder(runtime, World::new()).agents("walker", Walker, people)
        }
    };
    builder.start().await
}

/// Runs some steps, in which no turn may fail, and gives their time.
async fn check(simulation: &mut Simulation, steps: u64) -> Result<Duration> {
    let outcome = simulation.run(steps).await?;
    match outcome.failure_count {
        0 => Ok(outcome.elapsed),
        _ => Err(Error::other(outcome.to_string())),
    }
}

struct Walker;

impl SimAgent for Walker {
    type State = u64;

    async fn forward(&self, _: &mut u64, turn: &mut Turn<'_>) -> Result<()> {
        let toolbox = turn.toolbox();
        let here = toolbox.location().unwrap_or_default();
        let [dx, dy] = [(); 2].map(|()| turn.random().between(-5.0, 5.0));
        toolbox.move_to(Position::new(here.x() + dx, here.y() + dy)?)?;
        let neighbour = turn.random().pick(&toolbox.nearby_agents(50.0)).copied();
        toolbox.send_chat(neighbour, "greeting", "Good day")?;
        turn.remember("walk", "I went for a walk").map(drop)
    }

    async fn do_chat(&self, greetings: &mut u64, _: &Chat, _: &mut Turn<'_>) -> Result<String> {
        *greetings += 1;
        Ok(String::new())
    }

    async fn react_to_intervention(
        &self,
        _: &mut u64,
        text: &str,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        turn.remember("intervention", text).map(drop)
    }
}

/// What follows a figure that is over its target.
fn mark(figure: f64, target: f64) -> String {
    if figure > target { format!(" (MISSED: the target is {target})") } else { String::new() }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The most memory that this process has held, as Linux reports it.
fn peak_memory() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kilobytes = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    kilobytes.map(|kilobytes| kilobytes * 1024).ok_or_else(|| Error::other("there is no VmHWM"))
}
