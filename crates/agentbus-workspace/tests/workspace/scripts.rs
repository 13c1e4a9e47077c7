use std::time::Duration;

use agentbus::{CancellationToken, ErrorKind, Runtime};
use agentbus_llm::Model;
use agentbus_workspace::{Hook, Persons, Setup};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{OpenOptions, Receiver};

use crate::support::*;

/// Starts a child that holds the pipe `alive` open for as long as it lives, and waits for it.
const LINGER: &str = "exec 3> alive; sleep 600 & echo up >&3; echo begun; wait";

async fn with_script(script: &str) -> Home {
    let home = Home::new(json!({})).await;
    home.write("custom/skills/a/run.sh", script);
    home.skill("custom/skills/a", "script: run.sh");
    home
}

fn execute(mut arguments: Value) -> (&'static str, Value) {
    arguments["skill_name"] = json!("a");
    ("execute_skill_script", arguments)
}

fn pipe(home: &Home) -> Receiver {
    let path = home.root.join("alive");
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    OpenOptions::new().open_receiver(path).unwrap()
}

/// A pipe ends when the last process that has it open is gone.
async fn until_closed(mut pipe: Receiver) -> String {
    let mut rest = String::new();
    let ended = tokio::time::timeout(Duration::from_secs(60), pipe.read_to_string(&mut rest));
    ended.await.expect("a child is still running").unwrap();
    rest
}

#[tokio::test]
async fn a_script_runs_in_the_workspace_with_its_variables_and_a_list_of_arguments() {
    let script = r#"printf '%s|' "$(pwd -P)" "$AGENT_WORK_DIR" "$SKILL_DIR" "$SKILL_ID" "$SKILL_NAME" "$CARGO" "$@""#;
    let home = with_script(script).await;
    let [ran] = home.call([execute(json!({"argv": ["two words", "$HOME; echo *"]}))]).await;
    let root = home.root.display();
    let stdout =
        format!("{root}|{root}|{root}/custom/skills/a|custom@a|a||two words|$HOME; echo *|");
    let result =
        json!({"ok": true, "exit_code": 0, "stdout": stdout, "stderr": "", "error_type": "none"});
    assert_eq!(ran["data"], result);
}

#[tokio::test]
async fn a_failure_says_whether_the_script_was_invalid_or_went_wrong() {
    let mut home = with_script("echo oh >&2; exit 3").await;
    home.setup = Setup::new().interpreter("dough", "sh").interpreter("lost", "no-such-program");
    for name in ["custom/skills/a/b.dough", "custom/skills/a/b.lost", "custom/skills/out.sh"] {
        home.write(name, "true");
    }
    let paths = ["run.sh", "missing.sh", "../out.sh", "b.lost", "b.dough"];
    let results = home.call(paths.map(|path| execute(json!({ "script_path": path })))).await;
    let data: Value = results.iter().map(|it| it["data"].clone()).collect();
    let types = json!(["runtime", "validation", "validation", "runtime", "none"]);
    assert_eq!(each(&data, "error_type"), types);
    assert_eq!((&data[0]["exit_code"], &data[0]["stderr"]), (&json!(3), &json!("oh\n")));
    assert_refused(&results[3], "no-such-program");
}

#[tokio::test]
async fn script_paths_that_are_missing_or_outside_the_skill_give_warnings() {
    let home = Home::new(json!({"default_activated_skill_ids": ["a"]})).await;
    home.write("custom/skills/out.sh", "true");
    home.skill(
        "custom/skills/a",
        "script: ../out.sh\nhooks: {pre_step: gone.sh, post_step: ../out.sh}",
    );
    let (tool, arguments) = execute(json!({}));
    let report = home.step([call(tool, arguments)]).await;
    assert!(report.hooks.is_empty() && report.warnings.len() == 3, "{report:?}");
    assert!(report.warnings[1].contains("the script `gone.sh` is no file"), "{report:?}");
    assert_refused(&home.observations()[0], "no default script");
}

#[tokio::test]
async fn output_beyond_the_limit_is_cut() {
    let home = with_script("head -c 1000000 /dev/zero | tr '\\0' a").await;
    let [ran] = home.call([execute(json!({}))]).await;
    assert_eq!(ran["data"]["stdout"], format!("{} [cut]", "a".repeat(64 << 10)));
}

#[tokio::test]
async fn a_timeout_ends_a_script_and_its_children() {
    let home = with_script(LINGER).await;
    let pipe = pipe(&home);
    let [ran] = home.call([execute(json!({"timeout_sec": 1}))]).await;
    assert_eq!(ran["data"]["error_type"], "timeout");
    assert_eq!((&ran["data"]["stdout"], &*until_closed(pipe).await), (&json!("begun\n"), "up\n"));
}

#[tokio::test]
async fn a_cancel_ends_a_script_and_its_children() {
    let home = with_script(LINGER).await;
    let (mut pipe, (tool, arguments)) = (pipe(&home), execute(json!({"timeout_sec": 600})));
    home.say([call(tool, arguments)]);
    let (runtime, token) = (Runtime::single_threaded(), CancellationToken::new());
    let persons = Persons::new(home.run.path(), Setup::new());
    persons.register(&runtime, "person", Model::new(home.model.clone())).await.unwrap();
    runtime.start().await.unwrap();

    let step = runtime.send(hour(0), "person/7").cancellation_token(token.clone());
    let (stepped, ()) = tokio::join!(step.into_future(), async {
        pipe.read_exact(&mut [0; 3]).await.unwrap();
        token.cancel();
    });
    assert_eq!(stepped.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(until_closed(pipe).await, "");
    assert_eq!(home.json("AGENT.json")["step_count"], 0);
}

#[tokio::test]
async fn hooks_of_activated_skills_run_in_id_order_and_never_abort_the_step() {
    let home = Home::new(json!({"default_activated_skill_ids": ["a", "b", "c"]})).await;
    for (dir, name, script) in [
        ("1", "c", "echo \"$@\""),
        ("2", "b", "echo spoiled; exit 1"),
        ("3", "a", "for _ in $(seq 1100); do printf é; done"),
        ("4", "idle", "echo idle"),
    ] {
        home.write(&format!("custom/skills/{dir}/hook.sh"), script);
        let front_matter =
            format!("name: {name}\nhooks: {{pre_step: hook.sh, post_step: hook.sh}}");
        home.skill(&format!("custom/skills/{dir}"), &front_matter);
    }
    let hooks = home.step([]).await.hooks;
    let order: Vec<_> = hooks.iter().map(|it| (it.hook_type, &*it.skill_id, it.ok)).collect();
    let three =
        |hook| [(hook, "custom@a", true), (hook, "custom@b", false), (hook, "custom@c", true)];
    assert_eq!(order, [three(Hook::PreStep), three(Hook::PostStep)].concat());
    assert_eq!((&hooks[0].stdout, hooks[1].exit_code), (&"é".repeat(1000), Some(1)));
    let arguments: Value = hooks[5].stdout.strip_prefix("--args-json ").unwrap().parse().unwrap();
    let time = "2000-01-01T08:00:00";
    let expected = json!({"hook_type": "post_step", "tick": 3600, "time": time, "agent_id": 7, "step_count": 1});
    assert_eq!(arguments, expected);
    let prompt = home.prompt();
    assert!(prompt.contains("pre_step") && !prompt.contains("spoiled"), "{prompt}");
}

#[tokio::test]
async fn a_timeout_ends_a_child_that_has_a_group_of_its_own() {
    let home = with_script(&LINGER.replace("sleep", "setsid sleep")).await;
    let pipe = pipe(&home);
    home.call([execute(json!({"timeout_sec": 1}))]).await;
    assert_eq!(until_closed(pipe).await, "up\n");
}

#[tokio::test]
async fn a_script_runs_through_the_program_of_its_first_line_and_imports_from_its_skill() {
    let home =
        with_script("#!/bin/bash\nwords=(a b); [[ ${words[1]} == b ]] && cat <<< bash").await;
    let scripts = [
        ("env.sh", "#!/usr/bin/env -S bash -u\necho ${BASH_VERSION:+env}"),
        ("bare", "#!/usr/bin/env python3\r\nprint('bare')\r\n"),
        ("lost.py", "#!/usr/bin/env no-such-python\nprint('usual')"),
        (
            "scripts/main.py",
            "import near\nfrom scripts import near\nfrom core import far\nprint(far.A + near.A)",
        ),
        ("scripts/near.py", "A = 'near'"),
        ("core/far.py", "A = 'far'"),
    ];
    scripts.iter().for_each(|(name, text)| home.write(&format!("custom/skills/a/{name}"), text));
    let paths = ["run.sh", "env.sh", "bare", "lost.py", "scripts/main.py"];
    let results = home.call(paths.map(|path| execute(json!({ "script_path": path })))).await;
    let printed = results.each_ref().map(|it| it["data"]["stdout"].as_str().unwrap().trim());
    assert_eq!(printed, ["bash", "env", "bare", "usual", "farnear"], "{results:#?}");
}
