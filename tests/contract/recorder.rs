//! Recordings as JSON lines and as Mermaid diagrams.

use agentbus::Recorder;
use agentbus::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::harness::*;

/// Keys that mean something to Mermaid, to HTML or to a reader of lines.
const HOSTILE: [&str; 13] = [
    "end",
    "a;b",
    "x%%y",
    "#",
    "#59;",
    "<script>alert(1)</script>",
    "one\ntwo\r\nend",
    "one\u{2028}two",
    "wrap:",
    "p0->>p1: forged",
    "%%{init: {'theme': 'dark'}}%%",
    "@{ \"type\": \"actor\" }",
    "$$x$$ \\ é 日本 ",
];

fn entries(recorder: &Recorder) -> Vec<Value> {
    let mut out = Vec::new();
    recorder.write_json_lines(&mut out).unwrap();
    let text = String::from_utf8(out).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn column(recorder: &Recorder, field: &str) -> Value {
    entries(recorder).iter().map(|entry| entry[field].clone()).collect()
}

/// Records one entry of each kind, in a fixed order.
async fn record_each_kind(setup: Setup) -> Result<Recorder> {
    let recorder = Recorder::new();
    let (runtime, _) = setup.running_with(|| Runtime::builder().recorder(recorder.clone())).await?;
    subscribe(&runtime, "news", &["c"]).await?;
    let work = script().send(Add(1), "b/x").publish(script().fail("no"), "news/x");
    runtime.tell(work, "a/x").await?;
    runtime.idle().await.unwrap_err();
    Ok(recorder)
}

#[test]
fn json_lines_tell_who_told_whom_what() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let recorder = record_each_kind(setup).await?;
        let column = |field| column(&recorder, field);
        assert_eq!(column("kind"), json!(["tell", "send", "reply", "publish", "failure"]));
        assert_eq!(column("message"), json!(["Script", "Add", "Add", "Script", "Script"]));
        assert_eq!(column("from"), json!([null, "a/x", "b/x", "a/x", "c/x"]));
        assert_eq!(column("to"), json!(["a/x", "b/x", "a/x", "c/x", "a/x"]));
        assert_eq!(column("topic"), json!([null, null, null, "news/x", "news/x"]));
        assert_eq!(column("error")[4], "agent `c/x` failed in handling `Script`: no");
        let ids = column("id");
        assert!(ids[0] != ids[1] && ids[1] == ids[2] && ids[3] == ids[4], "{ids}");
        Ok(())
    });
}

#[test]
fn diagram_has_an_arrow_for_each_entry() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let expected = "\
sequenceDiagram
    participant p0 as outside
    participant p1 as a/x
    participant p2 as b/x
    participant p3 as c/x
    p0-)p1: Script
    p1->>p2: Add
    p2-->>p1: reply to Add
    p1-)p3: Script on news/x
    p3--xp1: agent #96;c/x#96; failed in handling #96;Script#96;#58; no
";
        assert_eq!(record_each_kind(setup).await?.to_mermaid(), expected);
        Ok(())
    });
}

#[test]
fn scopes_recorder_leaves_out_other_traffic_on_the_same_agents() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let ((runtime, _), recorder) = (setup.running().await?, Recorder::new());
        let scope = runtime.scope().recorder(recorder.clone()).open();
        let relay = |to| script().send(Add(1), "b/x").tell(Add(1), to);
        runtime.send(relay("c/before"), "a/x").await?;
        scope.tell(relay("c/within"), "a/x").await?;
        runtime.scope().open().send(relay("c/after"), "a/x").await?;
        scope.idle().await?;
        assert_eq!(column(&recorder, "to"), json!(["a/x", "b/x", "a/x", "c/within"]));
        Ok(())
    });
}

#[test]
fn recorder_keeps_the_first_entries_and_counts_the_rest() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let ((runtime, _), recorder) = (setup.running().await?, Recorder::new().with_capacity(2));
        let scope = runtime.scope().recorder(recorder.clone()).open();
        for id in ["1", "2", "3", "4", "5"] {
            scope.tell(Add(1), "a/x").message_id(id).await?;
        }
        scope.idle().await?;
        assert_eq!((column(&recorder, "id"), recorder.lost()), (json!(["1", "2"]), 3));
        Ok(())
    });
}

#[derive(Serialize, Deserialize, Message)]
#[message(wire = "Note")]
struct Note(String);

#[test]
fn payloads_are_recorded_only_on_request() {
    everywhere(async |setup| {
        let (plain, full) = (Recorder::new(), Recorder::new().with_payloads());
        let (runtime, _) =
            setup.running_with(|| Runtime::builder().recorder(plain.clone())).await?;
        runtime.register_closure("notes", async |_: Note, _: &Context| {}).await?;
        let scope = runtime.scope().recorder(full.clone()).open();
        scope.tell(Note("secret".into()), "notes/x").await?;
        scope.idle().await?;
        assert_eq!(column(&full, "payload"), json!(["secret"]));
        assert_eq!(column(&plain, "payload"), json!([null]));
        Ok(())
    });
}

/// Undoes Mermaid's entity codes, and checks that nothing else in the text could be syntax.
fn unescape(label: &str) -> String {
    let plain = |text: &str| {
        assert!(text.chars().all(|c| c.is_alphanumeric() || " _-./".contains(c)), "{label:?}");
        text.to_owned()
    };
    let mut parts = label.split('#');
    let first = plain(parts.next().unwrap());
    parts.fold(first, |text, part| {
        let (code, rest) = part.split_once(';').unwrap();
        format!("{text}{}{}", char::from_u32(code.parse().unwrap()).unwrap(), plain(rest))
    })
}

#[test]
fn hostile_names_survive_both_formats_as_plain_text() {
    everywhere(async |setup| {
        let ((runtime, log), recorder) = (setup.running().await?, Recorder::new());
        runtime.register("end", Puppet::factory(&log)).subscribe("wrap:").await?;
        let scope = runtime.scope().recorder(recorder.clone()).open();
        for key in HOSTILE {
            scope.publish(script().fail(key), ("wrap:", key)).await?;
            scope.idle().await.unwrap_err();
        }
        let diagram = recorder.to_mermaid();
        let (entries, lines) = (entries(&recorder), Vec::from_iter(diagram.lines().skip(2)));
        let (participants, arrows) = lines.split_at(HOSTILE.len());
        assert_eq!((entries.len(), arrows.len()), (2 * HOSTILE.len(), 2 * HOSTILE.len()));
        let label = |line: &str, before| unescape(line.split_once(before).unwrap().1);
        for (n, key) in HOSTILE.into_iter().enumerate() {
            assert_eq!(entries[2 * n]["to"], format!("end/{key}"));
            assert_eq!(label(participants[n], " as "), format!("end/{key}"));
            assert_eq!(label(arrows[2 * n], ": "), format!("Script on wrap:/{key}"));
            assert!(label(arrows[2 * n + 1], ": ").ends_with(key));
        }
        Ok(())
    });
}
