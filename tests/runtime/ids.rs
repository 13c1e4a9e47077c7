//! Agent ids and topic ids: parsing, validation, display and serde.

use std::collections::BTreeMap;

use agentbus::prelude::*;
use serde_json::json;

use crate::support::*;

#[test]
fn text_form_splits_at_the_first_slash() -> Result<()> {
    let agent: AgentId = "reviewer/repo/42".parse()?;
    assert_eq!((agent.agent_type(), agent.key()), ("reviewer", "repo/42"));
    assert_eq!(agent, AgentId::new("reviewer", "repo/42")?);
    assert_eq!(agent.to_string(), "reviewer/repo/42");

    let topic: TopicId = "issue.opened/repo/42".parse()?;
    assert_eq!((topic.topic_type(), topic.source()), ("issue.opened", "repo/42"));
    assert_eq!(topic.to_string(), "issue.opened/repo/42");
    assert_eq!(DefaultTopic.to_string(), "default");
    Ok(())
}

#[test]
fn text_without_a_slash_is_refused_with_the_expected_form() {
    assert_fails("lonely".parse::<AgentId>(), ErrorKind::InvalidId, &["lonely", "type/key"]);
    assert_fails("lonely".parse::<TopicId>(), ErrorKind::InvalidId, &["lonely", "type/source"]);
}

#[test]
fn bad_type_names_the_offending_character() {
    for (name, cause) in [("", "empty"), ("a b", "' '"), ("a/b", "'/'"), ("a\n", "'\\n'")] {
        assert_fails(AgentId::new(name, "k"), ErrorKind::InvalidId, &["agent type", cause]);
        assert_fails(TopicId::new(name, "k"), ErrorKind::InvalidId, &["topic type", cause]);
    }
}

#[test]
fn only_topic_types_may_have_colons_and_equals_signs() -> Result<()> {
    for name in ["a:b", "a=b"] {
        assert_eq!(TopicId::new(name, "k")?.topic_type(), name);
        assert_fails(AgentId::new(name, "k"), ErrorKind::InvalidId, &[name]);
    }
    Ok(())
}

#[test]
fn any_key_survives_the_text_form() -> Result<()> {
    let lengths = (80..110).map(|length| "k".repeat(length));
    for key in ["", " ", "/", "a\nb", "ключ 🔑"].map(String::from).into_iter().chain(lengths)
    {
        let agent = AgentId::new("Größe_1-a.b", &key)?;
        assert_eq!(agent.to_string().parse::<AgentId>()?.key(), key);
        assert_eq!(TopicId::new("t", &key)?.to_string().parse::<TopicId>()?.source(), key);
    }
    Ok(())
}

#[test]
fn length_limits_are_exact() -> Result<()> {
    let text = |length| "x".repeat(length);
    AgentId::new(text(256), text(4096))?;
    TopicId::new(text(512), text(4096))?;
    assert_fails(AgentId::new(text(257), "k"), ErrorKind::InvalidId, &["257", "256"]);
    assert_fails(AgentId::new("a", text(4097)), ErrorKind::InvalidId, &["key", "4096"]);
    assert_fails(TopicId::new(text(513), "k"), ErrorKind::InvalidId, &["513", "512"]);
    assert_fails(TopicId::new("t", text(4097)), ErrorKind::InvalidId, &["source", "4096"]);
    Ok(())
}

#[test]
fn error_about_a_huge_id_stays_short() {
    let error = assert_fails(AgentId::new("€".repeat(100_000), "k"), ErrorKind::InvalidId, &[]);
    assert!(error.to_string().len() < 300, "{error}");
}

#[test]
fn ids_serialize_as_text_and_as_map_keys() -> anyhow::Result<()> {
    let map = BTreeMap::from([(id("a/1"), TopicId::new("t", "s")?)]);
    assert_eq!(serde_json::to_value(&map)?, json!({ "a/1": "t/s" }));
    assert_eq!(serde_json::from_value::<BTreeMap<_, _>>(json!({ "a/1": "t/s" }))?, map);
    assert_eq!(serde_json::from_value::<DefaultTopic>(json!(DefaultTopic))?, DefaultTopic);
    Ok(())
}

#[test]
fn deserializing_validates() {
    let error = serde_json::from_value::<AgentId>(json!("a b/1")).unwrap_err();
    assert!(error.to_string().contains("invalid agent type"), "{error}");
    let error = serde_json::from_value::<TopicId>(json!("news")).unwrap_err();
    assert!(error.to_string().contains("invalid topic id"), "{error}");
}

#[test]
fn bad_id_fails_the_call_and_sends_nothing() {
    everywhere(async |setup| {
        let (runtime, log) = setup.running().await?;
        let (sign, long) = (|| script().sign(), "x".repeat(4097));
        for (result, cause) in [
            (runtime.send(sign(), "a").await, "type/key"),
            (runtime.tell(sign(), ("a b", "1")).await, "agent type"),
            (runtime.publish(sign(), "a:").await, "type/source"),
            (runtime.publish(sign(), DefaultTopic.with_type("a: b")).await, "topic type"),
            (runtime.send(sign(), "a/1").sender("nobody").await, "nobody"),
            (runtime.tell(sign(), "a/1").message_id(&long).await, "message id"),
            (runtime.publish(sign(), "a:/1").sender(("", "1")).await, "empty"),
        ] {
            assert!(!assert_fails(result, ErrorKind::InvalidId, &[cause]).may_have_run());
        }
        runtime.stop_when_idle().await?;
        assert_eq!(log.take(), NOTHING);
        Ok(())
    });
}
