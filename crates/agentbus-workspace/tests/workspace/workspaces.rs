use std::fs;
use std::time::Duration;

use agentbus_llm::{ChatResponse, Model, Scripted, Tool, ToolContext};
use agentbus_sim::{ErrorKind, SimTime, Toolbox, Values, World};
use agentbus_workspace::{Person, Persons, Setup};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn create_writes_the_config_verbatim_and_an_initial_agent() {
    let run = tempfile::tempdir().unwrap();
    let root = Persons::new(run.path(), Setup::new()).workspace(7);
    assert!(root.ends_with("agents/agent_0007"));
    let config = "{ \"z\": 1.50,\n\t\"a\": \"é\" }";
    Person::create(&root, json!({"id": 7}), config).await.unwrap();

    assert!(root.join("state").is_dir() && root.join("memory").is_dir());
    assert_eq!(files_in(&root).len(), 2);
    assert_eq!(fs::read_to_string(root.join("config.json")).unwrap(), config);
    let person = Person::inspect(&root, &Setup::new()).await.unwrap();
    assert_eq!((person.id, &*person.name, person.step_count), (7, "Agent_7", 0));
}

#[tokio::test]
async fn create_refuses_a_profile_without_id_a_bad_config_and_an_existing_workspace() {
    let home = Home::new(json!({})).await;
    let (other, before) = (home.run.path().join("other"), files_in(&home.root));
    let no_id = Person::create(&other, json!({"name": "Sample"}), "{}").await.unwrap_err();
    assert!(no_id.to_string().contains("`id`"), "{no_id}");
    let config = json!({"max_react_turns": "many"});
    let bad = Person::create(&other, json!({"id": 1}), config).await.unwrap_err();
    assert!(bad.to_string().contains("line 2") && !other.exists(), "{bad}");
    let again = Person::create(&home.root, json!({"id": 8}), "{}").await.unwrap_err();
    assert_eq!((again.kind(), files_in(&home.root)), (ErrorKind::Occupied, before));
}

#[tokio::test]
async fn a_step_fills_in_the_agent_file_and_never_rewrites_the_config() {
    let home = Home::new(json!({"disabled_skill_ids": ["custom@z", "custom@c"]})).await;
    for name in ["b", "a", "c"] {
        home.skill(&format!("custom/skills/{name}"), "");
    }
    let config = home.read("config.json");
    home.call([("activate_skill", json!({"skill_name": "b"}))]).await;
    home.step([]).await;
    let expected = json!({
        "schema_version": 1, "agent_class": "PersonAgent", "agent_id": 7, "name": "Sample",
        "profile": {"id": 7, "name": "Sample"}, "step_count": 2, "tick": 3600,
        "current_time": "2000-01-01T09:00:00", "initialized_at": "2000-01-01T08:00:00",
        "workspace": {"root": ".", "agent_json_path": "AGENT.json"},
        "skills": {
            "visible": ["custom@a", "custom@b"], "activated": ["custom@b"],
            "disabled": ["custom@c", "custom@z"], "default_activated": [],
        },
        "world_description": "Well: The village well.",
        "memory": {
            "enabled": true, "summary_path": "MEMORY.md", "episodes_path": "memory/episodes.jsonl",
        },
    });
    assert_eq!((home.json("AGENT.json"), home.read("config.json")), (expected, config));
}

#[tokio::test]
async fn the_references_initial_form_is_accepted() {
    let home = Home::new(json!({})).await;
    for name in ["a", "b", "c"] {
        home.skill(&format!("custom/skills/{name}"), "");
    }
    let initial = json!({
        "id": 7, "profile": {"name": "Sample"}, "step_count": 4, "tick": null,
        "current_time": "2000-01-01T07:00:00.250000", "initialized_at": null,
        "visible_skills": [], "activated_skills": ["custom@a"],
        "disabled_skills": ["custom@b"], "default_activated_skills": ["custom@c"],
    });
    home.write("AGENT.json", initial.to_string());
    home.step([]).await;
    let agent = home.json("AGENT.json");
    assert_eq!((&agent["agent_id"], &agent["step_count"]), (&json!(7), &json!(5)));
    assert_eq!(agent["skills"]["activated"], json!(["custom@a", "custom@c"]));
    assert_eq!(agent["skills"]["visible"], json!(["custom@a", "custom@c"]));
}

#[tokio::test]
async fn unknown_fields_survive_a_save() {
    let home = Home::new(json!({})).await;
    let extra = json!({"x": [1]});
    let agent =
        json!({"agent_id": 7, "x": [1], "skills": extra, "workspace": extra, "memory": extra});
    home.write("AGENT.json", agent.to_string());
    home.write("TODO.json", json!({"x": [1], "todos": [{"title": "Bake", "x": [1]}]}).to_string());
    home.write("memory/state.json", extra.to_string());
    home.call([("todo_add", json!({"title": "Sell"}))]).await;

    let [agent, todos, state] =
        ["AGENT.json", "TODO.json", "memory/state.json"].map(|it| home.json(it));
    let nested = [&agent["skills"], &agent["workspace"], &agent["memory"], &todos["todos"][0]];
    for saved in [&agent, &todos, &state].into_iter().chain(nested) {
        assert!(saved["x"] == json!([1]) && saved != &extra, "{saved}");
    }
}

#[tokio::test]
async fn a_missing_or_broken_file_is_named_with_its_line_and_left_alone() {
    for (name, text) in [
        ("config.json", "{\n\"enable_memory\": 3}"),
        ("AGENT.json", "{\"agent_id\": 7,\n\"current_time\": \"noon\"}"),
        ("AGENT.json", "{\"agent_id\": 7,\n\"step_count\": null}"),
        ("TODO.json", "{\"todos\": [\n{\"title\": \"Bake\",}]}"),
        ("memory/state.json", "{\n<<<<"),
        ("MEMORY.md", "# Memory\n\0"),
    ] {
        let home = Home::new(json!({})).await;
        let mut person = home.open().await;
        home.write(name, text);
        let in_step = person.step(hour(0), None).await.unwrap_err();
        drop(person);
        for error in [in_step, home.try_open().await.unwrap_err()].map(|it| it.to_string()) {
            assert!(error.contains(name) && error.contains("line 2"), "{error}");
        }
        assert_eq!(home.read(name), text);
    }
    for name in ["config.json", "AGENT.json"] {
        let home = Home::new(json!({})).await;
        fs::remove_file(home.root.join(name)).unwrap();
        let error = home.try_open().await.unwrap_err();
        assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains(name), "{error}");
    }
}

#[tokio::test]
async fn files_from_a_windows_editor_are_read() {
    let home = Home::new(json!({})).await;
    home.write("config.json", "\u{feff}{\r\n\"extra_skill_paths\": null\r\n}\r\n");
    let agent = "\u{feff}{\"agent_id\": 7,\r\n\"name\": \"样本\"}".encode_utf16();
    home.write("AGENT.json", agent.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    home.write("memory/episodes.jsonl", "\u{feff}{\"text\": \"мука\"}\r\n{\"text\": \"خبز\"}");
    home.step([]).await;
    assert!(["You are 样本", "мука", "خبز"].iter().all(|text| home.prompt().contains(text)));
    assert_eq!(home.read("memory/episodes.jsonl").lines().count(), 3);
}

#[tokio::test]
async fn a_workspace_has_one_holder_who_must_be_its_agent() {
    let home = Home::new(json!({})).await;
    let person = home.open().await;
    assert_eq!(home.try_open().await.unwrap_err().kind(), ErrorKind::Occupied);
    assert_eq!(Person::inspect(&home.root, &home.setup).await.unwrap().id, 7);
    drop(person);
    let stranger = Person::open(&home.root, &home.setup, Toolbox::new(World::new(), 8).unwrap());
    assert!(stranger.await.unwrap_err().to_string().contains("agent 7, not 8"));
}

/// A model whose replies depend on all of the prompt, so that any difference shows in the files.
fn busy_model() -> Scripted {
    Scripted::from_fn(|request| {
        let prompt: String = request.messages.iter().map(|message| message.text()).collect();
        let mark = format!("Mark {}", crc32fast::hash(prompt.as_bytes()));
        let skill = if prompt.contains("<active") { "deactivate_skill" } else { "activate_skill" };
        Ok(match (request.tools.is_empty(), request.messages.len()) {
            (true, _) => mark.into(),
            (false, 2) => ChatResponse::calling([
                (skill, json!({"skill_name": "a"})),
                ("todo_add", json!({"title": mark, "status": "done"})),
                ("append", json!({"path": "notes.txt", "content": mark})),
            ]),
            (false, _) => finish("identity", 0.5, &mark),
        })
    })
}

#[tokio::test]
async fn ten_steps_with_a_restore_and_a_move_between_each_pair_give_the_same_files() {
    let config = json!({"default_activated_skill_ids": ["custom@a"]});
    let mut home = Home { model: busy_model(), ..Home::new(config.clone()).await };
    home.skill("custom/skills/a", "");
    let mut person = home.open().await;
    for n in 0..10 {
        person.step(hour(n), None).await.unwrap();
    }
    drop(person);
    let (straight, first_place) = (files_in(&home.root), home.root.clone());
    assert_eq!(straight.len(), 10);

    fs::remove_dir_all(&home.root).unwrap();
    Person::create(&home.root, json!({"id": 7, "name": "Sample"}), config).await.unwrap();
    home.skill("custom/skills/a", "");
    for n in (0..10).rev() {
        let next =
            if n == 0 { first_place.clone() } else { first_place.with_extension(n.to_string()) };
        fs::rename(&home.root, &next).unwrap();
        home.root = next;
        home.step([]).await;
    }
    assert_eq!(files_in(&home.root), straight);
}

#[tokio::test]
async fn a_custom_agents_fields_status_stream_and_context_persist() {
    let count = async |context: &mut Values, (), _: ToolContext<'_>| {
        Ok(context.set("loaves", context.get_as::<u32>("loaves")?.unwrap_or(0) + 1)?)
    };
    let setup = Setup::new().tool(Tool::with_state("bake", "Bakes a loaf", count));
    let home = Home { setup, ..Home::new(json!({})).await };
    let mut person = home.open().await;
    let updated = person.update(|extras| {
        extras.fields.insert("guild".into(), json!("bakers"));
        extras.memory.status_mut().set("mood", "calm")?;
        extras.memory.stream_mut().add(SimTime::default(), None, "news", "Rain", Values::new())?;
        extras.context.set("loaves", 5)
    });
    updated.await.unwrap();
    drop(person);
    home.call([("bake", json!({}))]).await;
    assert!(home.prompt().contains("Rain"));
    home.step([]).await;
    assert!(!home.prompt().contains("Rain"));

    let extras = home.open().await.extras().clone();
    assert_eq!(home.json("AGENT.json")["guild"], "bakers");
    assert_eq!(extras.fields["guild"], "bakers");
    assert_eq!(extras.memory.status().require::<String>("mood").unwrap(), "calm");
    assert_eq!(extras.memory.stream().get(0).unwrap().description(), "Rain");
    assert_eq!(home.json("state/runtime/values.json")["context"], json!({"loaves": 6}));
}

#[tokio::test(start_paused = true)]
async fn a_step_that_fails_or_is_dropped_stores_nothing() {
    let home = Home::new(json!({})).await;
    let before = files_in(&home.root);
    let add = || call("todo_add", json!({"title": "Bake"}));
    let model = routine().say(add()).fail(agentbus_llm::Error::provider(500, "down")).say(add());
    let model = Model::new(model.latency(Duration::from_secs(10)));
    let toolbox = Toolbox::new(World::new().model(model), 7).unwrap();
    let mut person = Person::open(&home.root, &home.setup, toolbox).await.unwrap();

    assert_eq!(person.step(hour(0), None).await.unwrap_err().kind(), ErrorKind::Model);
    let dropped = tokio::time::timeout(Duration::from_secs(15), person.step(hour(0), None));
    assert!(dropped.await.is_err());
    assert_eq!(files_in(&home.root), before);
    person.step(hour(0), None).await.unwrap();
    assert!(person.overview().step_count == 1 && !home.root.join("TODO.json").exists());
}

#[tokio::test]
async fn an_edit_during_a_step_is_not_overwritten() {
    let mut home = Home::new(json!({})).await;
    let todos = home.root.join("TODO.json");
    home.model = Scripted::from_fn(move |_| {
        fs::write(&todos, "{ half typed").unwrap();
        Ok(finish("routine", 0.1, "Done."))
    });
    home.say([call("todo_add", json!({"title": "Bake"}))]);
    let error = home.open().await.step(hour(0), None).await.unwrap_err();
    assert!(error.to_string().contains("TODO.json: it was edited"), "{error}");
    assert_eq!(home.read("TODO.json"), "{ half typed");
    assert_eq!(home.json("AGENT.json")["step_count"], 0);
}

#[tokio::test]
async fn a_save_that_stopped_halfway_is_finished_once_by_the_next_open() {
    let home = Home::new(json!({})).await;
    // The archive is written after the episodes, and cannot be while a folder has its name.
    let archive = home.root.join("state/todos_archive.jsonl");
    fs::create_dir(&archive).unwrap();
    home.write("TODO.json", json!({"todos": [{"title": "Bake", "status": "done"}]}).to_string());
    home.say([call("todo_clear_completed", json!({"keep_recent": 0}))]);
    assert_eq!(home.open().await.step(hour(0), None).await.unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(home.lines("memory/episodes.jsonl").len(), 1);

    fs::remove_dir(&archive).unwrap();
    assert_eq!(home.open().await.overview().step_count, 1);
    assert_eq!(home.lines("memory/episodes.jsonl").len(), 1);
    assert_eq!(home.lines("state/todos_archive.jsonl").len(), 1);
}

#[tokio::test]
async fn a_log_in_utf_16_is_refused_and_a_skill_can_be_activated_by_name() {
    let home = Home::new(json!({})).await;
    home.skill("custom/skills/a", "");
    let mut agent = home.json("AGENT.json");
    agent["skills"] = json!({"activated": ["a"]});
    home.write("AGENT.json", agent.to_string());
    home.step([]).await;
    assert_eq!(home.json("AGENT.json")["skills"]["activated"], json!(["custom@a"]));

    home.write("memory/episodes.jsonl", b"\xff\xfe{\0}\0");
    let refused = home.try_open().await.unwrap_err().to_string();
    assert!(refused.contains("episodes.jsonl") && refused.contains("UTF-16"), "{refused}");
}

#[tokio::test]
async fn integers_keep_their_exact_value_however_long() {
    let home = Home::new(json!({})).await;
    let numbers = ["9007199254740993", "18446744073709551617", "-123456789012345678901234567890"];
    let list = numbers.join(", ");
    home.write(
        "AGENT.json",
        format!(r#"{{"agent_id": 7, "profile": {{"a": [{list}]}}, "b": [{list}]}}"#),
    );
    home.write(
        "TODO.json",
        format!(r#"{{"todos": [{{"title": "Count", "metadata": {{"a": [{list}]}}}}]}}"#),
    );
    home.call([("todo_add", json!({"title": "Sweep"}))]).await;
    for (file, times) in [("AGENT.json", 2), ("TODO.json", 1)] {
        let text = home.read(file).replace([' ', '\n'], "");
        assert_eq!(text.matches(&format!("[{}]", numbers.join(","))).count(), times, "{text}");
    }
    assert_eq!(home.json("AGENT.json")["step_count"], 1);
}
