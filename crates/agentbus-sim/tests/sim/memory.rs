//! Status and stream memory, and searches in them.

use std::sync::{Arc, Mutex};

use agentbus::async_trait;
use agentbus_llm::Embedder;
use agentbus_sim::{
    Attribute, Bm25, Entry, ErrorKind, Memory, Profile, Search, SimTime, Turn, ValueType, Values,
    World, json,
};

use crate::support::{alone, assert_fails, builder, doing, profile, run, values};

fn memory(profile: Profile) -> agentbus_sim::Result<Memory> {
    let attributes = [
        Attribute::new("age", ValueType::Integer, 30).with_description("In years"),
        Attribute::new("job", ValueType::Text, "baker").embedded(),
        Attribute::new("home", ValueType::Text, "Oslo").embedded_as("I live in {value}"),
        Attribute::new("secret", ValueType::Text, "Oslo"),
        Attribute::new("tools", ValueType::List, json!(["pan"])),
    ];
    Memory::new(profile, attributes)
}

#[test]
fn a_profile_overrides_the_defaults_of_its_own_agent_only() {
    let [ada, bo] = [profile(1, json!({"age": 36})), Profile::new(2)].map(|it| memory(it).unwrap());
    assert_eq!([&ada, &bo].map(|it| it.status().require::<u8>("age").unwrap()), [36, 30]);
    assert_eq!(ada.status().attributes()[0].description(), "In years");
    let old = memory(profile(3, json!({"age": "old"})));
    assert_fails(old, ErrorKind::Invalid, "agent 3, field `age`: `age` must be a whole number");
}

#[test]
fn get_gives_a_copy_and_an_unknown_key_needs_a_fallback() {
    let memory = memory(Profile::new(1)).unwrap();
    let status = memory.status();
    status.require::<Vec<String>>("tools").unwrap().clear();
    assert_eq!(status.require::<Vec<String>>("tools").unwrap(), ["pan"]);
    assert_fails(status.require::<u8>("height"), ErrorKind::NotFound, "`height`");
    assert_eq!(status.get_as("height").unwrap().unwrap_or(170), 170);
}

#[test]
fn merging_extends_lists_overlays_maps_and_replaces_the_rest() {
    let mut memory = memory(Profile::new(1)).unwrap();
    let status = memory.status_mut();
    status.set("pets", json!({"cat": 1, "dog": 1})).unwrap();
    for (key, more, merged) in [
        ("tools", json!(["pot"]), json!(["pan", "pot"])),
        ("tools", json!(["lid"]), json!(["pan", "pot", "lid"])),
        ("pets", json!({"dog": 2}), json!({"cat": 1, "dog": 2})),
        ("age", json!(31), json!(31)),
    ] {
        status.merge(key, more).unwrap();
        assert_eq!(status.get(key), Some(&merged));
    }
    status.set("tools", ["cup"]).unwrap();
    assert_eq!(status.get("tools"), Some(&json!(["cup"])));
}

#[test]
fn a_value_of_the_wrong_type_is_refused() {
    let mut memory = memory(Profile::new(1)).unwrap();
    assert_fails(
        memory.status_mut().set("age", 1.5),
        ErrorKind::Invalid,
        "a whole number, not 1.5",
    );
    assert_fails(memory.status_mut().merge("tools", "pot"), ErrorKind::Invalid, "must be a list");
    assert_eq!(memory.status().require::<u8>("age").unwrap(), 30);
}

#[tokio::test]
async fn a_status_search_covers_the_present_values_of_embedded_attributes() {
    let mut memory = memory(Profile::new(1)).unwrap();
    let search = async |memory: &mut Memory, query| -> Vec<_> {
        let found = memory.status_mut().search(query, 3, &Bm25::new()).await.unwrap();
        found.into_iter().map(|it| it.text).collect()
    };
    assert_eq!(search(&mut memory, "oslo").await, ["I live in Oslo", "My job is baker"]);
    memory.status_mut().set("job", "pilot").unwrap();
    assert_eq!(search(&mut memory, "baker or pilot").await, ["My job is pilot", "I live in Oslo"]);
}

#[tokio::test]
async fn an_entry_is_stamped_with_the_day_the_second_and_the_place() {
    let agent = doing(|state, turn| {
        state.set("id", turn.remember_with("walk", "Saw a fox", values(json!({"mood": 9})))?)
    });
    let people = [profile(1, json!({"x": 3, "y": 4}))];
    let town = builder(World::new().tick(20 * 3600)).agents("walker", agent, people);
    let mut simulation = town.start().await.unwrap();
    run(&mut simulation, 2).await;
    assert_eq!(crate::support::state(&simulation, 1).await, json!({"id": 1}));
    let memory = simulation.memory(1).await.unwrap();
    let entry = memory.stream().get(1).unwrap();
    assert_eq!((entry.day(), entry.second_of_day()), (1, 4 * 3600));
    assert_eq!(entry.metadata().get("mood"), Some(&json!(9)));
    assert_eq!(Entry::format_all([entry]), "- [walk] Saw a fox (day 1, 04:00:00, at (3, 4))");
}

/// Each entry is the hours since the start at 08:00, a topic and a description.
fn diary<'a>(entries: impl IntoIterator<Item = (u64, &'a str, &'a str)>) -> Memory {
    let mut memory = Memory::new(Profile::new(1), []).unwrap();
    for (hours, topic, text) in entries {
        let time = SimTime::default().after(hours * 3600).unwrap();
        memory.stream_mut().add(time, None, topic, text, Values::new()).unwrap();
    }
    memory
}

async fn found(memory: &Memory, search: Search) -> Vec<u64> {
    memory.stream().search(&search, &Bm25::new()).await.unwrap().iter().map(Entry::id).collect()
}

#[tokio::test]
async fn beyond_a_thousand_entries_the_oldest_leaves_the_store_and_the_index() {
    let memory = diary([(0, "day", "an eclipse")].into_iter().chain([(0, "day", "rain"); 1000]));
    let ids: Vec<_> = memory.stream().entries().map(Entry::id).collect();
    assert_eq!(ids, (1..=1000).collect::<Vec<_>>());
    assert_eq!(memory.stream().get(0), None);
    assert!(!found(&memory, Search::new("eclipse")).await.contains(&0));
}

#[tokio::test]
async fn a_stream_search_filters_then_takes_the_most_similar_and_gives_the_newest_first() {
    let memory = diary([
        (0, "food", "Fresh bread from the bakery"),
        (1, "work", "Sold bread"),
        (24, "food", "Soup"),
        (25, "food", "Stale bread and some hard cheese"),
        (48, "work", "A meeting"),
    ]);
    let bread = || Search::new("BAKERY bread");
    assert_eq!(found(&memory, bread()).await, [3, 1, 0]);
    assert_eq!(found(&memory, bread().top_k(1)).await, [0]);
    assert_eq!(found(&memory, bread().top_k(1).topic("work")).await, [1]);
    assert_eq!(found(&memory, bread().top_k(1).days(1..=2)).await, [3]);
    assert_eq!(found(&memory, bread().times(9 * 3600..=9 * 3600)).await, [3, 1]);
    assert_eq!(found(&memory, Search::new("")).await, [4, 3, 2]);
}

#[tokio::test]
async fn a_search_of_today_gives_up_to_a_hundred_entries_of_that_day() {
    let memory = diary([(0, "day", "rain"); 101].into_iter().chain([(24, "day", "rain")]));
    let today = found(&memory, Search::today("rain", SimTime::default())).await;
    assert_eq!(today, (1..=100).rev().collect::<Vec<_>>());
}

/// The entry that best matches each query, among the same four.
async fn best_matches(world: World, queries: &[&str]) -> Vec<u64> {
    let (toolbox, mut memory) = alone(world);
    let (mut turn, mut best) = (Turn::new(&toolbox, &mut memory), Vec::new());
    for text in ["My puppy was ill", "I paid the rent", "We watched a film", "It rained all day"] {
        turn.remember("day", text).unwrap();
    }
    for query in queries {
        best.push(turn.recall(Search::new(*query).top_k(1)).await.unwrap()[0].id());
    }
    best
}

#[tokio::test]
async fn with_no_embedder_a_search_matches_words() {
    assert_eq!(best_matches(World::new(), &["Puppy?", "rent", "old film"]).await, [0, 1, 2]);
}

/// Knows only whether a text is about dogs, and notes how many texts each call has.
struct DogLover(Arc<Mutex<Vec<usize>>>);

#[async_trait]
impl Embedder for DogLover {
    async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, agentbus_llm::Error> {
        self.0.lock().unwrap().push(texts.len());
        let about_dogs = |text: &str| text.contains("dog") || text.contains("puppy");
        Ok(texts.iter().map(|text| vec![f32::from(about_dogs(text)), 0.1]).collect())
    }
}

#[tokio::test]
async fn with_an_embedder_a_search_goes_by_cosine_and_embeds_each_entry_once() {
    let calls = Arc::default();
    let world = World::new().embedder(DogLover(Arc::clone(&calls)));
    assert_eq!(best_matches(world, &["dog", "dog"]).await, [0, 0]);
    assert_eq!(*calls.lock().unwrap(), [5, 1]);
}

#[cfg(feature = "minilm")]
#[tokio::test]
#[ignore = "downloads a model; run `tests/run --models`"]
async fn real_model_finds_a_paraphrase_that_shares_no_word() {
    let queries = ["sick young dog", "money for our landlord", "going to cinemas"];
    let world = World::new().embedder(agentbus_llm::MiniLm::from_hub().await.unwrap());
    assert_eq!(best_matches(world, &queries).await, [0, 1, 2]);
    assert_eq!(best_matches(World::new(), &queries).await, [3, 3, 3]);
}

#[test]
fn a_status_key_in_another_case_is_the_same_key() {
    let mut memory = memory(profile(1, json!({"Age": 36, "pets": ["cat"]}))).unwrap();
    let status = memory.status_mut();
    status.set("age", 37).unwrap();
    status.merge("Pets", ["dog"]).unwrap();
    assert_fails(status.set("AGE", "old"), ErrorKind::Invalid, "whole number");
    assert_eq!(
        Vec::from_iter(status.all().into_keys()),
        ["age", "home", "job", "pets", "secret", "status_summary", "survey_responses", "tools"]
    );
    assert_eq!(
        memory.render("${status.Age} ${status.pets}", &Values::new()),
        r#"37 ["cat","dog"]"#
    );
}
