//! The `agentbus` program.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::*;

/// Gives what it prints, or its error.
async fn run(service: &Service, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_agentbus"));
    command.env_clear().env("AGENTBUS_ADMIN_URL", &service.url).env("AGENTBUS_ADMIN_TOKEN", TOKEN);
    let output = command.current_dir(service.folder.path()).args(arguments).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

async fn assert_fails(service: &Service, arguments: &[&str], cause: &str) {
    let error = run(service, arguments).await.unwrap_err();
    assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn users_text_stays_text_and_numbers_keep_their_digits() {
    let (service, agent) = (Service::start().await, "diary/../a?b=c&d#\u{1b}[2J\n\t");
    for text in ["\u{9b}31m\u{202e}", "fail\u{1b}]0;title\u{7}\nforged row"] {
        service.say(text, agent).await;
    }
    service.settle(agent).await;
    for arguments in [&["agents"][..], &["show", agent], &["dead-letters"], &["requests"]] {
        let text = run(&service, arguments).await.unwrap();
        assert!(
            text.chars().all(|it| it == '\n' || it.is_ascii_graphic() || " µ".contains(it)),
            "{text:?}"
        );
        assert_eq!(text.lines().count(), if arguments == ["requests"] { 3 } else { 2 }, "{text}");
    }
    for json in [&[][..], &["--json"]] {
        assert!(
            run(&service, &[&["show", agent], json].concat())
                .await
                .unwrap()
                .contains(&u128::MAX.to_string())
        );
    }
}

#[tokio::test]
async fn a_list_goes_on_over_its_pages() {
    let service = Service::start().await;
    futures_util::future::try_join_all(
        (0..1005).map(|n| service.runtime.send(Say("hi".into()), format!("diary/{n:04}"))),
    )
    .await
    .unwrap();
    let all = run(&service, &["agents", "diary", "--limit", "0", "--json"]).await.unwrap();
    let ids = all.lines().map(|line| line.parse::<Value>().unwrap()["id"].take());
    assert!(ids.eq((0..1005).map(|n| json!(format!("diary/{n:04}")))));
    assert_eq!(
        run(&service, &["agents", "diary/1", "--limit", "3"]).await.unwrap().lines().count(),
        4
    );
}

#[tokio::test]
async fn it_repairs_a_running_service() {
    let service = Service::start().await;
    service.say("hang", "diary/x").await;
    service
        .runtime
        .tell(Say("later".into()), "diary/x")
        .after(Duration::from_secs(3600))
        .await
        .unwrap();
    service.until_handling().await;
    assert!(run(&service, &["mail", "diary/x"]).await.unwrap().contains("hang"));
    assert_fails(&service, &["cancel", "diary/x", "--at-least", "1h"], "is in no handler").await;
    run(&service, &["cancel", "diary/x"]).await.unwrap();
    service.settle("diary/x").await;

    assert_fails(&service, &["discard"], "--all").await;
    assert_fails(&service, &["discard", "--prefix", ""], "--prefix").await;
    assert_fails(&service, &["requeue", "99"], "99").await;
    assert_eq!(run(&service, &["discard", "--reason", "operator"]).await.unwrap(), "discarded 1\n");
    let reminder: Value = run(&service, &["reminders", "--json"]).await.unwrap().parse().unwrap();
    run(&service, &["cancel-reminder", reminder["id"].as_str().unwrap()]).await.unwrap();
    assert_eq!(run(&service, &["reminders", "--json"]).await.unwrap(), "");
}

#[tokio::test]
async fn it_works_on_a_stopped_file_and_on_no_other() {
    let service = Service::start().await;
    service.say("hello", "diary/x").await;
    service.settle("diary/x").await;
    assert_fails(&service, &["--store", "agents.db", "agents"], "is using it").await;
    service.runtime.close().await.unwrap();
    assert_fails(&service, &["health"], "not ready: the runtime is closing").await;
    assert_eq!(
        run(&service, &["--store", "agents.db", "status"]).await.unwrap(),
        "no agent is busy\n"
    );

    assert!(
        run(&service, &["--store", "agents.db", "backup", "a.agentbus"])
            .await
            .unwrap()
            .contains("1 states")
    );
    assert_fails(&service, &["--store", "agents.db", "backup", "a.agentbus"], "it exists").await;
    assert_fails(&service, &["restore", "a.agentbus", "--to", "agents.db"], "has data").await;
    assert_fails(&service, &["restore", "agents.db", "--to", "new.db"], "not an agentbus archive")
        .await;
    assert_fails(&service, &["--store", "new.db", "agents"], "there is no file").await;
    run(&service, &["restore", "a.agentbus", "--to", "new.db"]).await.unwrap();
    assert!(
        run(&service, &["--store", "new.db", "show", "diary/x"]).await.unwrap().contains("hello")
    );
    run(&service, &["--store", "new.db", "erase", "diary/x"]).await.unwrap();
    assert_fails(&service, &["--store", "new.db", "erase", "diary/x"], "nothing of diary/x").await;
    assert_fails(&service, &["--store", "new.db", "show", "diary/x"], "no instance, state or mail")
        .await;
}

#[tokio::test]
async fn errors_name_their_cause_and_no_secret() {
    let service = Service::start().await;
    assert_fails(&service, &["status", "--token", "hunter2"], "refused the token").await;
    assert_fails(
        &service,
        &["status", "--url", &format!("{}/wrong?token=hunter2", service.url)],
        "404",
    )
    .await;
    assert_fails(&service, &["status", "--store", "mysql://root:hunter2@localhost"], "mysql").await;
    assert_fails(&service, &["show", "diary", "--json"], r#"{"error":"#).await;
}
