use agentbus_workspace::{Person, Setup};
use serde_json::{Value, json};

use crate::support::*;

fn named(tool: &'static str, name: &str) -> (&'static str, Value) {
    (tool, json!({ "skill_name": name }))
}

#[tokio::test]
async fn front_matter_is_optional_and_may_be_written_in_many_ways() {
    let home = Home::new(json!({})).await;
    let forms = [
        ("Only instructions.\n---\n", "custom@0", ""),
        ("---\n---\nEmpty.", "custom@1", ""),
        (
            "\u{feff}--- \r\nname: 面包\r\ndescription: >\r\n  два\r\n  слова\r\n---\r\n",
            "custom@面包",
            "два слова",
        ),
        (
            "---\ndescription: |\n  one\n  ---\n  two\nlicense: [a, {b: c}]\n---",
            "custom@3",
            "one\n---\ntwo",
        ),
        ("---\nname: 2048\ndescription: no\nhooks:\n---\n", "custom@2048", "no"),
        ("---\nname: colon\ndescription: Use when: x\n---\n", "custom@colon", "Use when: x"),
        (
            "---\ndescription: It's \"PDF\" #1,\n  for: forms\nmetadata:\n  note: a: b\nname: 'b: c'\n---\n",
            "custom@b: c",
            "It's \"PDF\" #1, for: forms",
        ),
    ];
    for (n, (text, ..)) in forms.iter().enumerate() {
        home.write(&format!("custom/skills/{n}/SKILL.md"), text);
    }
    let person = Person::inspect(&home.root, &home.setup).await.unwrap();
    assert_eq!(person.warnings, [""; 0]);
    let found: Vec<_> = person.skills.iter().map(|it| (&*it.id, &*it.description)).collect();
    assert_eq!(found, forms.map(|(_, id, description)| (id, description)));
}

#[tokio::test]
async fn a_malformed_skill_is_reported_with_its_line_and_skipped_alone() {
    let home = Home::new(json!({})).await;
    home.skill("custom/skills/a", "name: a\ndescription: [not, text]");
    home.skill("custom/skills/b", &format!("\nother: {}{}", "[".repeat(40), "]".repeat(40)));
    home.write("custom/skills/c/SKILL.md", "\n\n---\nname: c\n");
    home.skill("custom/skills/d", "");
    let warnings = home.step([]).await.warnings;
    assert_eq!(warnings.len(), 3, "{warnings:?}");
    for (warning, name) in warnings.iter().zip(["a", "b", "c"]) {
        assert!(warning.contains(&format!("{name}/SKILL.md")), "{warning}");
        assert!(warning.contains("line 3"), "{warning}");
    }
    assert_eq!(home.json("AGENT.json")["skills"]["visible"], json!(["custom@d"]));
}

#[tokio::test]
async fn discovery_goes_through_the_sources_in_order_and_the_first_id_wins() {
    let mut home = Home::new(json!({"extra_skill_paths": ["configured"]})).await;
    let built_in = home.root.join("../../shipped");
    home.setup = Setup::new().built_in_skills(built_in).extra_skill_path("supplied");
    let sources =
        ["../../shipped", "../../custom/skills", "custom/skills", "configured", "supplied"];
    for (n, source) in sources.into_iter().chain(["../../well"]).enumerate() {
        for name in ["same", &format!("only{n}"), ".hidden", "_draft", "deep/er"] {
            home.skill(&format!("{source}/{name}"), &format!("description: from {n}"));
        }
    }
    home.skill("../agent_0008/custom/skills/private", "");

    let skills = home.open().await.overview().skills.clone();
    let found: Vec<_> = skills.iter().map(|it| format!("{} {}", it.id, it.description)).collect();
    let expected = [
        "built-in@only0 from 0",
        "built-in@same from 0",
        "custom@only1 from 1",
        "custom@same from 1",
        "custom@only2 from 2",
        "custom@only3 from 3",
        "custom@only4 from 4",
        "env:Well@only5 from 5",
        "env:Well@same from 5",
    ];
    assert_eq!(found, expected);
    assert_eq!(skills[5].source, home.root.join("configured"));
}

#[tokio::test]
async fn only_a_visible_skill_can_be_activated_by_id_or_unambiguous_name() {
    let home = Home::new(json!({"disabled_skill_ids": ["custom@off"]})).await;
    for dir in ["custom/skills/off", "custom/skills/twin", "../../well/twin", "custom/skills/one"] {
        home.skill(dir, "");
    }
    let names = ["custom@off", "twin", "custom@twin", "one"];
    let [off, ambiguous, by_id, by_name] =
        home.call(names.map(|it| named("activate_skill", it))).await;
    assert_refused(&off, "no skill");
    assert_refused(&ambiguous, "env:Well@twin");
    assert_eq!(by_id["observation"], "How to custom/skills/twin.");
    assert_eq!(by_name["observation"], "How to custom/skills/one.");
    assert!(!home.prompt().contains("custom@off"));
}

#[tokio::test]
async fn the_prompt_has_descriptions_and_for_activated_skills_text_and_files() {
    let home = Home::new(json!({"default_activated_skill_ids": ["custom@a"]})).await;
    for name in ["a", "b"] {
        home.skill(&format!("custom/skills/{name}"), &format!("description: About {name}"));
        home.write(&format!("custom/skills/{name}/notes/{name}.txt"), "Knead well.");
    }
    let read = |path| ("read_skill_file", json!({"skill_name": "a", "path": path}));
    let [inside, outside] = home.call([read("notes/a.txt"), read("../b/notes/b.txt")]).await;
    assert_eq!(inside["observation"], "Knead well.");
    assert_refused(&outside, "outside");
    let shown = |text| home.prompt().contains(text);
    assert!(["About a", "About b", "How to custom/skills/a", "notes/a.txt"].into_iter().all(shown));
    assert!(!["How to custom/skills/b", "notes/b.txt"].into_iter().any(shown));
}

#[tokio::test]
async fn a_default_skill_is_activated_only_once() {
    let home = Home::new(json!({"default_activated_skill_ids": ["custom@a"]})).await;
    home.skill("custom/skills/a", "");
    assert!(home.open().await.overview().skills[0].activated);
    home.call([named("deactivate_skill", "a")]).await;
    home.step([]).await;
    assert!(!home.open().await.overview().skills[0].activated);
}

#[tokio::test]
async fn a_missing_default_skill_is_reported_and_activated_when_it_appears() {
    let home = Home::new(json!({"default_activated_skill_ids": ["custom@a"]})).await;
    assert!(home.step([]).await.warnings[0].contains("no skill `custom@a`"));
    home.skill("custom/skills/a", "");
    assert!(home.open().await.overview().skills[0].activated);
}

#[tokio::test]
async fn executing_a_skill_of_the_environment_asks_the_environment() {
    let home = Home::new(json!({})).await;
    home.skill("../../well/fetch", "");
    let execute =
        call("execute_skill_script", json!({"skill_name": "fetch", "argv": ["two", "pails"]}));
    home.step([execute, "Here they are.".into()]).await;
    assert!(home.model.requests()[1].messages[1].text().ends_with("two pails"));
    assert_eq!(home.observations()[0]["data"]["stdout"], "Here they are.");
}

#[tokio::test(start_paused = true)]
async fn a_rust_function_can_stand_for_a_script() {
    let setup = Setup::new().function("custom@a", "main", |call| async move {
        match &*call.argv[0] {
            "wait" => std::future::pending().await,
            "fail" => Err("no flour".into()),
            word => Ok(format!("{} {word}", call.skill_name)),
        }
    });
    let home = Home { setup, ..Home::new(json!({})).await };
    home.skill("custom/skills/a", "script: main");
    let run = |word| ("execute_skill_script", json!({"skill_name": "a", "argv": [word]}));
    let [done, failed, late] = home.call(["rye", "fail", "wait"].map(run)).await;
    assert_eq!(done["data"]["stdout"], "a rye");
    assert_refused(&failed, "no flour");
    assert_refused(&late, "30s");
    assert_eq!(late["data"]["error_type"], "timeout");
}

#[tokio::test]
async fn a_mistyped_key_path_or_name_gives_a_warning_with_the_nearest_known_one() {
    let config = json!({"max_turns": 3, "extra_skill_paths": ["shelf/skils", "shelf/skills"], "disabled_skill_ids": ["bakng"]});
    let mut home = Home::new(config).await;
    home.setup = Setup::new().built_in_skills(home.root.join("nowhere"));
    home.skill(
        "custom/skills/baking",
        "descripton: Rye\nlicense: MIT\nscript: bak.sh\nhooks: {pre-step: bake.sh}",
    );
    home.write("custom/skills/baking/bake.sh", "true");
    home.skill("shelf/skills/baking", "");
    let warnings = home.step([]).await.warnings;
    let expected = [
        "nowhere: there is no such folder",
        "the key `descripton` is unknown and has no effect; did you mean `description`?",
        "the key `pre-step` is unknown and has no effect; did you mean `pre_step`?",
        "the script `bak.sh` is no file in the skill's folder; did you mean `bake.sh`?",
        "shelf/skils: there is no such folder; did you mean `skills`?",
        "custom/skills/baking has the id `custom@baking` too",
        "config.json: the key `max_turns` is unknown and has no effect; did you mean `max_react_turns`?",
        "there is no skill `bakng` to disable; did you mean `baking`?",
    ];
    assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
    assert!(
        warnings.iter().zip(expected).all(|(warning, end)| warning.ends_with(end)),
        "{warnings:#?}"
    );
}
