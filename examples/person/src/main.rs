//! A person that lives in a folder, from the command line.

mod script;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use agentbus_files::LongIntegers;
use agentbus_llm::{Model, OpenAi, RetryPolicy};
use agentbus_sim::files::{read_text, write_atomically};
use agentbus_sim::{Error, Result, SimTime, Toolbox, World};
use agentbus_workspace::{Ask, Person, Sandbox, Setup, Step};
use clap::{Args, Parser};
use serde_json::{Value, json};

const LARGEST_INPUT: u64 = 1 << 20;
const DIARY: [(&str, &str); 2] = [
    ("scripts/diary.py", include_str!("../skills/diary/scripts/diary.py")),
    ("SKILL.md", include_str!("../skills/diary/SKILL.md")),
];

/// A person that lives in a folder. `step` and `ask` read OPENAI_BASE_URL and OPENAI_API_KEY, and
/// run on a scripted model if no server is configured.
#[derive(Parser)]
enum Command {
    /// Make a workspace, with the skill `diary`
    Create {
        /// The workspace
        dir: PathBuf,
        /// A JSON object with an `id`
        #[arg(long, value_name = "FILE")]
        profile: PathBuf,
        /// What becomes config.json [default: one that activates the diary]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Take steps, each from where the last one ended. This runs the scripts of activated skills
    Step {
        /// The workspace
        dir: PathBuf,
        /// How many
        #[arg(long, default_value_t = 1)]
        steps: u64,
        /// How long each lasts, in simulated seconds
        #[arg(long, default_value_t = 3600, value_parser = clap::value_parser!(u64).range(1..))]
        tick: u64,
        /// Where scripts cannot be confined, as outside Linux, run them with all of your rights
        #[arg(long)]
        trust_scripts: bool,
        #[command(flatten)]
        server: Server,
    },
    /// Ask a question, which changes nothing
    Ask {
        /// The workspace
        dir: PathBuf,
        /// Such as "What did you do today?"
        question: String,
        #[command(flatten)]
        server: Server,
    },
    /// Print the id, name, step count and skills as JSON. This changes nothing and runs no script
    Inspect {
        /// The workspace
        dir: PathBuf,
    },
}

#[derive(Args)]
struct Server {
    /// An OpenAI-compatible server, such as http://localhost:11434/v1
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's name [default: OPENAI_MODEL, or else gpt-4o-mini]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = tokio::select! {
        biased;
        // Dropping the command ends its scripts, which the terminal's signal does not reach.
        Ok(()) = tokio::signal::ctrl_c() => return ExitCode::from(130),
        result = run(Command::parse()) => result,
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Create { dir, profile, config } => create(&dir, &profile, config).await,
        Command::Step { dir, steps, tick, trust_scripts, server } => {
            let sandbox = if trust_scripts { Sandbox::best_effort() } else { Sandbox::new() };
            step(open(&dir, sandbox, &server).await?, steps, tick).await
        }
        Command::Ask { dir, question, server } => ask(&dir, question, &server).await,
        Command::Inspect { dir } => inspect(&dir).await,
    }
}

async fn create(dir: &Path, profile: &Path, config: Option<PathBuf>) -> Result<()> {
    let text = read_text(profile, LARGEST_INPUT)?;
    let profile: Value = serde_json::from_str(&LongIntegers::quote(&text).0)
        .map_err(|fault| Error::other(format!("{}: {fault}", profile.display())))?;
    let config = match config {
        Some(file) => read_text(file, LARGEST_INPUT)?,
        None => format!("{:#}\n", json!({"default_activated_skill_ids": ["custom@diary"]})),
    };
    Person::create(dir, profile, config).await?;
    let diary = dir.join("custom/skills/diary");
    if !diary.exists() {
        std::fs::create_dir_all(diary.join("scripts"))?;
        DIARY.iter().try_for_each(|(name, text)| write_atomically(diary.join(name), text))?;
    }
    Ok(())
}

async fn step(mut person: Person, steps: u64, tick: u64) -> Result<()> {
    for _ in 0..steps {
        let last = person.overview();
        let next = last.current_time.map(|time| time.after(last.tick.unwrap_or(tick)));
        let time: SimTime = next.transpose()?.unwrap_or_default();
        let report = person.step(Step::new(tick, time), None).await?;
        for hook in report.hooks.iter().filter(|hook| !hook.ok) {
            eprintln!("warning: a hook of {} failed: {}", hook.skill_id, hook.stderr.trim());
        }
        warn(&report.warnings);
        writeln!(std::io::stdout(), "step {}: {}", person.overview().step_count, report.summary)?;
    }
    Ok(())
}

async fn ask(dir: &Path, question: String, server: &Server) -> Result<()> {
    let mut person = open(dir, Sandbox::new(), server).await?;
    warn(&person.overview().warnings);
    let answer = person.ask(Ask::new(question), None).await?;
    Ok(writeln!(std::io::stdout(), "{answer}")?)
}

async fn inspect(dir: &Path) -> Result<()> {
    let person = Person::inspect(dir, &Setup::new()).await?;
    warn(&person.warnings);
    let skills = person.skills.iter().map(|it| json!({"id": it.id, "description": it.description}));
    let skills: Vec<_> = skills.collect();
    let (id, name, steps) = (person.id, person.name, person.step_count);
    let found = json!({"id": id, "name": name, "step_count": steps, "skills": skills});
    Ok(writeln!(std::io::stdout(), "{found:#}")?)
}

async fn open(dir: &Path, sandbox: Sandbox, Server { base_url, model }: &Server) -> Result<Person> {
    let id = Person::inspect(dir, &Setup::new()).await?.id;
    let model = match OpenAi::if_configured(base_url.as_deref(), model.as_deref())? {
        Some(client) => Model::new(client)
            .retry(RetryPolicy::new(3).total_wait(Duration::from_secs(10)))
            .timeout(Duration::from_secs(300)),
        None => {
            eprintln!("No model is configured, so a scripted one answers. See --help.");
            Model::new(script::model())
        }
    };
    Person::open(dir, &Setup::new().sandbox(sandbox), Toolbox::new(World::new().model(model), id)?)
        .await
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
}
