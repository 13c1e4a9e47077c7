//! The news citizen, its blocks, and the program.

use std::process::Command;

use agentbus::{Runtime, async_trait};
use agentbus_llm::{Model, Scripted};
use agentbus_sim::{
    Block, Citizen, Memory, Profile, Result, Simulation, Toolbox, Turn, Values, World, json,
};
use news::{
    Analyzer, Channel, Collector, Distributor, Feed, Item, NewsCitizen, Parameters, Source,
};

struct Wire(&'static str);

#[async_trait]
impl Source for Wire {
    fn name(&self) -> &str {
        self.0
    }

    async fn fetch(&self, _: usize) -> Result<Vec<Item>> {
        let item = |title: &str| Item {
            title: title.into(),
            content: "More".into(),
            source: self.0.into(),
        };
        Ok(["Breaking News", "Local Update", "Tech News"].map(item).into())
    }
}

fn judgement(importance: f64) -> String {
    json!({"importance": importance, "summary": "In brief"}).to_string()
}

async fn alone<B: Block<Output = Values>>(block: B, world: World, context: &Values) -> Values {
    let (toolbox, mut memory) =
        (Toolbox::new(world, 1).unwrap(), Memory::new(Profile::new(1), []).unwrap());
    block.call(context, &mut Turn::new(&toolbox, &mut memory)).await.unwrap()
}

/// A reporter who looks for `breaking`, scores everything 0.7, and has three neighbours in 1,000 m.
async fn street(parameters: Parameters, distributor: Distributor) -> Simulation {
    let (sources, filter_keywords) = (vec![Box::new(Wire("api")) as _], vec!["breaking".into()]);
    let collector = Collector { sources, filter_keywords, ..Collector::default() };
    let reporter =
        NewsCitizen::new(parameters, collector, Analyzer::default(), distributor).unwrap();
    let model = Model::new(Scripted::from_fn(|_| Ok(judgement(0.7).into())));
    let house = |id| Profile::with_fields(id, json!({"x": id * 300, "y": 0})).unwrap();
    Simulation::builder(Runtime::single_threaded(), World::new().tick(100).model(model))
        .agents("reporter", reporter, [house(0)])
        .agents("neighbour", Citizen::fixed(0.0, 0.0), (1..=4).map(house))
        .economy(Default::default())
        .start()
        .await
        .unwrap()
}

/// After one step: the count, the attempts, the audience and the rate.
async fn figures(mut simulation: Simulation) -> (u64, u64, u64, f64) {
    assert_eq!(simulation.step().await.unwrap().failure_count, 0);
    let (memory, context) =
        (simulation.memory(0).await.unwrap(), simulation.state::<Values>(0).await.unwrap());
    let [attempts, audience] =
        ["attempts", "audience_reached"].map(|key| context.get_as(key).unwrap().unwrap());
    let status = memory.status();
    (
        status.require("news_collection_count").unwrap(),
        attempts,
        audience,
        status.require("distribution_success_rate").unwrap(),
    )
}

fn two_channels() -> Distributor {
    Distributor {
        distribution_channels: vec!["social".into(), "broadcast".into()],
        ..Distributor::default()
    }
}

#[tokio::test]
async fn one_item_on_two_channels_reaches_three_neighbours_at_a_rate_of_one_and_a_half() {
    assert_eq!(figures(street(Parameters::default(), two_channels()).await).await, (1, 2, 3, 1.5));
}

#[tokio::test]
async fn the_threshold_and_the_radius_take_effect() {
    let strict = Parameters { analysis_threshold: 0.71, ..Parameters::default() };
    assert_eq!(figures(street(strict, two_channels()).await).await, (1, 0, 0, 0.0));
    let near = Parameters { distribution_radius: 300.0, ..Parameters::default() };
    assert_eq!(figures(street(near, two_channels()).await).await, (1, 2, 1, 0.5));
}

#[tokio::test]
async fn a_cycle_runs_once_an_interval_and_is_counted_and_remembered() {
    let mut simulation = street(Parameters::default(), two_channels()).await;
    simulation.run(7).await.unwrap();
    let memory = simulation.memory(0).await.unwrap();
    assert_eq!(memory.status().require::<u64>("news_collection_count").unwrap(), 3);
    assert_eq!(
        memory.status().require::<String>("last_news_collection").unwrap(),
        "2000-01-01T08:10:00"
    );
    assert_eq!(
        memory.stream().entries().map(|it| it.topic()).collect::<Vec<_>>(),
        ["news_cycle"; 3]
    );
}

#[tokio::test]
async fn social_keeps_to_the_target_audience_and_other_channels_can_be_plugged_in() {
    let email: Channel = Box::new(|_, _| Ok(40));
    let plugged_in = [("email".to_owned(), email)].into();
    let distributor =
        Distributor { target_audience: vec![2, 4], plugged_in, ..Distributor::default() };
    let mut simulation = street(Parameters::default(), distributor).await;
    simulation.step().await.unwrap();
    let context: Values = simulation.state(0).await.unwrap();
    let expected = json!({
        "Breaking News_social": {"audience": 1},
        "Breaking News_email": {"audience": 40},
        "Breaking News_broadcast": {"audience": 0},
    });
    assert_eq!(context.get("distribution_results"), Some(&expected));
    assert_eq!(context.get("audience_reached"), Some(&json!(41)));
}

#[tokio::test]
async fn the_collector_limits_each_source_and_counts_before_it_filters() {
    let collect = async |keywords: &[&str]| {
        let sources = vec![Box::new(Wire("api")) as _, Box::new(Wire("social")) as _];
        let filter_keywords = keywords.iter().map(|it| it.to_string()).collect();
        let collector = Collector { sources, max_items_per_source: 2, filter_keywords };
        alone(collector, World::new(), &Values::new()).await
    };
    let filtered = collect(&["NEWS"]).await;
    assert_eq!(filtered.get("source_stats"), Some(&json!({"api": 2, "social": 2})));
    let kept = |source| json!({"title": "Breaking News", "content": "More", "source": source});
    assert_eq!(filtered.get("collected_news"), Some(&json!([kept("api"), kept("social")])));
    assert_eq!(collect(&[]).await.get_as::<Vec<Item>>("collected_news").unwrap().unwrap().len(), 4);
}

#[tokio::test]
async fn the_analyzer_keeps_items_at_its_threshold_and_reports_every_score() {
    let script = Scripted::new()
        .say(judgement(0.6))
        .say(judgement(7.0))
        .say(judgement(0.59))
        .say(judgement(0.1));
    let context =
        Values::of(json!({"collected_news": Wire("api").fetch(3).await.unwrap()})).unwrap();
    let analyzer = Analyzer { relevance_keywords: vec!["floods".into()], ..Analyzer::default() };
    let output = alone(analyzer, World::new().model(Model::new(script.clone())), &context).await;

    let scores = json!({"Breaking News": 0.6, "Local Update": 0.59, "Tech News": 0.1});
    assert_eq!(output.get("importance_scores"), Some(&scores));
    assert_eq!(output.get("analyzed_news.0.importance_score"), Some(&json!(0.6)));
    assert_eq!(output.get("analyzed_news.0.should_distribute"), Some(&json!(true)));
    assert_eq!(output.get("analyzed_news.1"), None);
    assert!(script.requests()[0].messages[0].text().contains("floods"));
}

#[tokio::test]
async fn an_item_with_no_valid_score_does_not_hold_up_the_others() {
    let script =
        [4.0, 4.0, 4.0, 0.9, 0.1].map(judgement).into_iter().fold(Scripted::new(), Scripted::say);
    let news = Values::of(json!({"collected_news": Wire("api").fetch(3).await.unwrap()})).unwrap();
    let output = alone(Analyzer::default(), World::new().model(Model::new(script)), &news).await;
    assert_eq!(output.get("unscored_news"), Some(&json!(["Breaking News"])));
    assert_eq!(output.get("analyzed_news.0.title"), Some(&json!("Local Update")));
}

#[tokio::test]
async fn an_atom_feed_gives_plain_text() {
    let atom = r#"<feed xmlns="http://www.w3.org/2005/Atom"><entry><title>1 &lt; 2</title>
        <content type="html">&lt;p&gt;Fish &amp;amp; chips&lt;/p&gt;</content></entry></feed>"#;
    let items = Feed::parse(atom.as_bytes()).unwrap().fetch(10).await.unwrap();
    assert_eq!(
        items,
        [Item { title: "1 < 2".into(), content: "Fish & chips".into(), source: "rss".into() }]
    );
}

#[test]
fn the_program_passes_on_what_matters_in_an_rss_file_and_names_a_bad_one() {
    let run = |file| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_news"));
        command.current_dir(env!("CARGO_MANIFEST_DIR")).arg(file).output().unwrap()
    };
    let text = String::from_utf8(run("sample_feed.xml").stdout).unwrap();
    let message = "[news] News: Breaking News: the river bridge is closed - A flood warning holds";
    assert!(text.contains("scripted"), "{text}");
    assert_eq!((text.matches(message).count(), text.matches("[news]").count()), (3, 3), "{text}");

    let refused = run("Cargo.toml");
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).starts_with("error: Cargo.toml: "));
}
