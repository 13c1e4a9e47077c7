//! What the first release stored, which every later one must read. Never rewrite a fixture: give a
//! new version a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};

use agentbus::Message;
use agentbus_workspace::{Ask, ErrorKind, Step, StepReport};
use serde_json::{Value, json};

use crate::support::*;
use crate::traces::spans_of;

const JOURNAL: &str = "state/runtime/journal.json";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(name)
}

/// A workspace after one step, with the journal of a second whose save had only begun.
async fn copy_of_fixture() -> Home {
    let (home, from) = (Home::new(json!({})).await, fixture("agent_0007"));
    for (path, text) in files_in(&from) {
        home.write(path.strip_prefix(&from).unwrap().to_str().unwrap(), text);
    }
    home
}

#[tokio::test]
async fn a_workspace_holds_all_that_it_held() {
    let home = copy_of_fixture().await;
    fs::remove_file(home.root.join(JOURNAL)).unwrap();
    let person = home.open().await;
    let (overview, extras) = (person.overview(), person.extras());
    assert_eq!((&*overview.name, overview.step_count, overview.tick), ("Sample", 1, Some(3600)));
    assert_eq!(overview.current_time, Some(hour(0).time()));
    assert!(overview.skills[0].activated && overview.warnings.is_empty(), "{overview:?}");
    assert_eq!(extras.fields["guild"], "bakers");
    assert_eq!(extras.context.get("loaves"), Some(&json!(5)));
    assert_eq!(extras.memory.status().get("mood"), Some(&json!("calm")));
    assert_eq!(extras.memory.stream().get(0).unwrap().description(), "Rain");
    drop(person);

    home.step([]).await;
    for text in ["Bakes for the village.", "I am a baker.", "Buy flour", "How to"] {
        assert!(home.prompt().contains(text), "{text}");
    }
    assert!(!home.prompt().contains("Rain"));
    assert_eq!(home.lines("memory/episodes.jsonl")[1]["id"], "m_00003600_000002");
}

#[tokio::test]
async fn an_interrupted_save_is_finished() {
    let home = copy_of_fixture().await;
    assert_eq!(home.open().await.overview().step_count, 2);
    assert!(!home.root.join(JOURNAL).exists());
    let field = |log, name| each(&home.lines(log).into(), name);
    assert_eq!(field("memory/episodes.jsonl", "text"), json!(["I am a baker.", "I swept."]));
    assert_eq!(field("state/todos_archive.jsonl", "title"), json!(["Light the oven", "Sweep"]));
}

#[tokio::test]
async fn a_newer_file_is_refused_and_nothing_changes() {
    for name in ["AGENT.json", "memory/state.json", "state/runtime/values.json", JOURNAL] {
        let home = Home::new(json!({})).await;
        home.write(name, r#"{"schema_version": 2, "step_count": [], "appends": 0}"#);
        let before = files_in(&home.root);
        let error = home.try_open().await.unwrap_err();
        let words = format!("{name}: its version is 2, which needs a newer release");
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(&words),
            "{error}"
        );
        assert_eq!(files_in(&home.root), before);
    }
}

#[test]
fn messages_keep_their_wire_names_and_fields() {
    let all: Value = fs::read_to_string(fixture("messages.json")).unwrap().parse().unwrap();
    let (step, ask) = (&all[Step::WIRE.unwrap().name()], &all[Ask::WIRE.unwrap().name()]);
    assert_eq!(serde_json::from_value::<Step>(step["message"].clone()).unwrap(), hour(1));
    let report: StepReport = serde_json::from_value(step["reply"].clone()).unwrap();
    assert_eq!(json!(report), step["reply"]);
    let question = Ask::new("Well?").readonly(false).at(hour(1).time());
    assert_eq!(serde_json::from_value::<Ask>(ask["message"].clone()).unwrap(), question);
}

/// Only other programs read traces, so what must hold is that they still find each field.
#[tokio::test]
async fn a_span_has_the_fields_that_it_had() {
    fn assert_covers(new: &Value, old: &Value) {
        assert_eq!(std::mem::discriminant(new), std::mem::discriminant(old), "{new} and {old}");
        old.as_object().into_iter().flatten().for_each(|(key, old)| assert_covers(&new[key], old));
    }
    let old: Value = fs::read_to_string(fixture("trace.jsonl")).unwrap().parse().unwrap();
    let home = Home::new(json!({})).await;
    let spans = spans_of(home.run.path(), async { drop(home.step([]).await) }).await;
    let new = spans.iter().find(|span| span["name"] == old["name"]).unwrap();
    assert_covers(new, &old);
    assert_eq!(new["schema_version"], old["schema_version"]);
}
