use std::io::{Seek, SeekFrom, Write};

use serde_json::{Value, json};

use crate::support::*;

const LOG: &str = "memory/episodes.jsonl";

fn consolidations(home: &Home) -> usize {
    home.model.requests().iter().filter(|request| request.tools.is_empty()).count()
}

#[tokio::test]
async fn episodes_are_appended_with_the_runtimes_fields() {
    let home = Home::new(json!({})).await;
    home.step([]).await;
    // The counter is found again in the log.
    std::fs::remove_file(home.root.join("memory/state.json")).unwrap();
    let memory =
        json!({"type": "routine", "importance": 0.2, "text": "Baked.", "keywords": ["rye"]});
    home.step([call("finish", json!({"memories": [memory]}))]).await;
    let expected = json!({
        "id": "m_00003600_000002", "agent_id": 7, "time": "2000-01-01T09:00:00",
        "tick": 3600, "tick_duration_sec": 3600, "step_count": 2, "step_index": 2,
        "type": "routine", "importance": 0.2, "text": "Baked.",
        "keywords": ["rye"], "refs": [], "source": "step_result",
    });
    assert_eq!(home.lines(LOG)[1..], [expected]);
}

#[tokio::test]
async fn episodes_are_looked_up_in_four_ways_and_corrupt_lines_are_skipped() {
    let home = Home::new(json!({})).await;
    let line = |n: u64| {
        let (time, padding) = (format!("2000-01-01T{n:02}:00:00"), "x".repeat(3000));
        let keywords = [if n.is_multiple_of(5) { "Ölmühle" } else { "mill" }];
        let episode = json!({"id": n.to_string(), "step_index": n, "tick": n * 10, "time": time, "keywords": keywords, "text": padding});
        format!("{episode}\n{{\"torn\n[]\n")
    };
    home.write(LOG, (1..=12).map(line).collect::<String>());
    let found = home
        .call([
            ("memory_recent", json!({})),
            ("memory_recent", json!({"limit": 2})),
            ("memory_search", json!({"query": "öLMÜ"})),
            ("memory_search", json!({"query": "mill", "limit": 1})),
            ("memory_read", json!({"ids": ["9", "none", "1"]})),
            ("memory_range", json!({"start_step": 3, "end_step": 4})),
            ("memory_range", json!({"start_tick": 110, "end_tick": 500})),
            (
                "memory_range",
                json!({"start_time": "2000-01-01 02:00", "end_time": "2000-01-01T03:00:00"}),
            ),
            ("memory_range", json!({"limit": 1})),
        ])
        .await;
    let ids = found.map(|it| each(&it["data"]["episodes"], "step_index"));
    let expected = json!([
        [5, 6, 7, 8, 9, 10, 11, 12],
        [11, 12],
        [10, 5],
        [12],
        [1, 9],
        [3, 4],
        [11, 12],
        [2, 3],
        [1]
    ]);
    assert_eq!(Value::from_iter(ids), expected);
}

#[tokio::test]
async fn a_new_candidate_is_consolidated_at_once_if_it_is_important_or_of_a_lasting_type() {
    for (kind, importance, expected) in [
        ("preference", 0.0, 1),
        ("relationship", 0.0, 1),
        ("conflict", 0.0, 1),
        ("resolution", 0.0, 1),
        ("commitment", 0.6, 1),
        ("commitment", 0.59, 0),
        ("goal", 0.6, 1),
        ("goal", 0.59, 0),
        ("observation", 0.85, 1),
        ("observation", 0.84, 0),
        ("identity", 0.75, 1),
        ("identity", 0.74, 0),
        ("routine", 1.0, 0),
    ] {
        let home = Home::new(json!({})).await;
        home.step([finish(kind, importance, "Something.")]).await;
        assert_eq!(consolidations(&home), expected, "{kind} at {importance}");
    }
}

#[tokio::test]
async fn a_waiting_candidate_is_consolidated_at_the_count_the_interval_or_an_oversized_file() {
    for (config, summary) in [
        (json!({"memory_consolidation_pending_threshold": 3}), None),
        (json!({"memory_consolidation_interval_steps": 3}), None),
        (json!({}), Some("x".repeat(4001))),
    ] {
        let home = Home::new(config).await;
        home.step([finish("identity", 0.5, "I am a baker.")]).await;
        home.step([]).await;
        assert_eq!(consolidations(&home), 0);
        summary.inspect(|summary| home.write("MEMORY.md", summary));
        home.step([finish("routine", 0.1, "Swept."), "A baker.".into()]).await;
        let asked = home.model.requests().pop().unwrap().messages[1].text().into_owned();
        assert!(asked.contains("I am a baker.") && !asked.contains("Swept."), "{asked}");
        let state = json!({
            "schema_version": 1, "episode_counter": 3, "pending_episode_count": 0,
            "last_consolidated_step": 3, "last_consolidated_tick": 3600,
            "last_consolidated_episode_id": "m_00003600_000003",
        });
        assert_eq!(home.json("memory/state.json"), state);
        for _ in 0..3 {
            home.step([]).await;
        }
        assert_eq!(consolidations(&home), 1, "there was no further candidate");
    }
}

#[tokio::test]
async fn the_summary_keeps_its_title_its_sections_and_its_size() {
    let home = Home::new(json!({"memory_context_max_chars": 500})).await;
    let reply = format!("```markdown\n## Identity And Profile\n{}```", "- Bäcker\n".repeat(99));
    home.step([finish("preference", 0.5, "I like rye."), reply.into()]).await;
    let summary = home.read("MEMORY.md");
    let headings: Vec<_> = summary.lines().filter(|line| line.starts_with('#')).collect();
    let expected = "# Memory, ## Identity And Profile, ## Stable Preferences, ## Relationships, \
        ## Durable Goals And Commitments, ## Important Past Events, ## Known Constraints";
    assert_eq!(headings.join(", "), expected);
    assert!(summary.contains("- Bäcker") && summary.chars().count() <= 500, "{summary}");
}

#[tokio::test]
async fn a_failed_or_empty_consolidation_leaves_the_summary_and_keeps_the_step() {
    let home = Home::new(json!({})).await;
    home.write("MEMORY.md", "By hand.\r\n");
    let liking = || finish("preference", 0.5, "I like rye.");
    drop(home.model.clone().say(liking()).fail(agentbus_llm::Error::provider(500, "down")));
    assert!(home.step([]).await.warnings[0].contains("down"));
    assert!(home.step([liking(), " ".into()]).await.warnings[0].contains("nothing"));
    assert_eq!(home.read("MEMORY.md"), "By hand.\r\n");
    assert_eq!(home.json("memory/state.json")["pending_episode_count"], 2);
}

#[cfg(unix)]
#[tokio::test]
async fn a_step_reads_only_the_end_of_the_log() {
    let home = Home::new(json!({})).await;
    // A terabyte that takes no room, and that no step could read through.
    let mut log = std::fs::File::create(home.root.join(LOG)).unwrap();
    log.seek(SeekFrom::Start(1 << 40)).unwrap();
    (0..300).for_each(|n| write!(log, "\n{}", json!({"text": format!("Loaf {n}.")})).unwrap());
    home.step([finish("preference", 0.5, "I like rye."), "Likes rye.".into()]).await;
    assert!(home.prompt().contains("Loaf 299.") && home.read("MEMORY.md").contains("Likes rye."));
}
