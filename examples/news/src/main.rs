//! One citizen reads a feed, and tells its neighbours what matters.
//!
//! It shows the library at work, and reproduces no published result.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use agentbus::Runtime;
use agentbus_llm::{Model, OpenAi, RetryPolicy, Scripted};
use agentbus_sim::{
    Chat, Entry, Error, Profile, Result, SimAgent, Simulation, Turn, Values, World, json,
};
use clap::Parser;
use news::{Analyzer, Collector, Distributor, Feed, NewsCitizen, Parameters};

const REPORTER: u64 = 0;

/// Runs one news cycle in a street of five neighbours, who live 300 metres apart.
#[derive(Parser)]
struct Options {
    /// An RSS or Atom file [default: a sample feed of made-up news]
    feed: Option<PathBuf>,
    /// Keeps only items with this in their title; may be repeated
    #[arg(long)]
    keyword: Vec<String>,
    /// A subject that matters; may be repeated
    #[arg(long)]
    subject: Vec<String>,
    /// The most items to read
    #[arg(long, default_value_t = 10)]
    max_items: usize,
    /// The least score, from 0 to 1, of an item that is passed on
    #[arg(long, default_value_t = Parameters::default().analysis_threshold)]
    threshold: f64,
    /// How far news is passed, in metres
    #[arg(long, default_value_t = Parameters::default().distribution_radius)]
    radius: f64,
    /// The model that scores the news, in place of a scripted one
    #[arg(long)]
    model: Option<String>,
    /// Its OpenAI-compatible server [default: OPENAI_BASE_URL, or OpenAI]
    #[arg(long, requires = "model")]
    base_url: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let ran = run(Options::parse()).await.inspect_err(|error| eprintln!("error: {error}"));
    if ran.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn run(options: Options) -> Result<()> {
    let Options { threshold: analysis_threshold, radius: distribution_radius, .. } = options;
    let feed = match &options.feed {
        Some(path) => Feed::load(path)?,
        None => {
            println!("The feed is sample data: all of its news is made up.");
            Feed::parse(include_bytes!("../sample_feed.xml"))?
        }
    };
    let model = match options.model {
        Some(name) => Model::new(OpenAi::from_env(options.base_url.as_deref(), name)?),
        None => {
            println!("The model is scripted: it scores by a few urgent words, and by --subject.");
            scripted(&options.subject)
        }
    };
    let reporter = NewsCitizen::new(
        Parameters { analysis_threshold, distribution_radius, ..Parameters::default() },
        Collector {
            sources: vec![Box::new(feed)],
            max_items_per_source: options.max_items,
            filter_keywords: options.keyword,
        },
        Analyzer { relevance_keywords: options.subject, ..Analyzer::default() },
        Distributor::default(),
    )?;
    let house = |id| Profile::with_fields(id, json!({"x": id * 300, "y": 0}));
    let world = World::new().tick(60).model(model.retry(RetryPolicy::default()));
    let mut simulation = Simulation::builder(Runtime::single_threaded(), world)
        .agents("reporter", reporter, [house(REPORTER)?])
        .agents("neighbour", Neighbour, (1..=5).map(house).collect::<Result<Vec<_>>>()?)
        .start()
        .await?;

    // The news is sent in the first step, and arrives at the start of the second.
    for _ in 0..2 {
        if let Some(failure) = simulation.step().await?.failures.first() {
            return Err(Error::other(failure.to_string()));
        }
    }
    let context: Values = simulation.state(REPORTER).await?;
    let scores: BTreeMap<String, f64> = context.get_as("importance_scores")?.unwrap_or_default();
    println!("\nScores:");
    scores.iter().for_each(|(title, score)| println!("  {score:.2}  {title}"));
    for title in context.get_as::<Vec<String>>("unscored_news")?.unwrap_or_default() {
        println!("  none  {title} (the model gave no valid score)");
    }
    for id in simulation.citizens() {
        let memory = simulation.memory(id).await?;
        let who =
            if id == REPORTER { "The reporter".to_owned() } else { format!("Neighbour {id}") };
        println!("\n{who} remembers:\n{}", Entry::format_all(memory.stream().entries()));
    }
    simulation.close().await
}

/// Gives 0.4, and 0.2 more for each urgent word or subject in an item.
fn scripted(subjects: &[String]) -> Model {
    let urgent = ["breaking", "warning", "closed", "flood"].map(String::from);
    let words: Vec<_> = subjects.iter().map(|it| it.to_lowercase()).chain(urgent).collect();
    Model::new(Scripted::from_fn(move |request| {
        let item = request.messages.last().map(|it| it.text()).unwrap_or_default();
        let hits = words.iter().filter(|&word| item.to_lowercase().contains(word)).count();
        let summary: String = item.chars().take_while(|&c| c != '\n').take(300).collect();
        let importance = (4 + 2 * hits).min(10) as f64 / 10.0;
        Ok(json!({"importance": importance, "summary": summary}).to_string().into())
    }))
}

/// Remembers whatever it is told.
struct Neighbour;

impl SimAgent for Neighbour {
    type State = ();

    async fn forward(&self, (): &mut (), _: &mut Turn<'_>) -> Result<()> {
        Ok(())
    }

    async fn do_chat(&self, (): &mut (), chat: &Chat, turn: &mut Turn<'_>) -> Result<String> {
        turn.remember(chat.message_type(), chat.content()).map(|_| "Noted".to_owned())
    }

    async fn react_to_intervention(
        &self,
        (): &mut (),
        text: &str,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        turn.remember("intervention", text).map(drop)
    }
}
