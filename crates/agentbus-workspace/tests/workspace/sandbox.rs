//! What a script can reach. Every file and socket here is the test's own.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener};

use agentbus::Runtime;
use agentbus_llm::{AgentMessage, Conversational, Model, Scripted};
use agentbus_sim::{Profile, Simulation, World};
use agentbus_workspace::{Persons, Sandbox, ScriptTools, Setup};
use serde_json::{Value, json};

use crate::support::*;

/// Runs a line of Python as a skill's script, and gives what came of it.
async fn python(home: &Home, code: &str) -> Value {
    home.write("../../custom/skills/a/run.py", "import os, socket, sys\nexec(sys.argv[1])");
    home.skill("../../custom/skills/a", "script: run.py");
    let [ran] =
        home.call([("execute_skill_script", json!({"skill_name": "a", "argv": [code]}))]).await;
    ran["data"].clone()
}

/// Runs each line, and gives the name of the error that it raised, or `ok`.
async fn outcomes(home: &Home, lines: &[String]) -> Vec<String> {
    let code = format!(
        "for line in {}:\n try: exec(line); print('ok')\n except Exception as it: print(type(it).__name__)",
        json!(lines)
    );
    let ran = python(home, &code).await;
    assert_eq!(ran["ok"], true, "{ran}");
    ran["stdout"].as_str().unwrap().lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn a_script_reads_its_skill_and_writes_only_its_workspace() {
    let mut home = Home::new(json!({})).await;
    home.write("../agent_0008/diary.txt", "Private");
    let other = "'../agent_0008/diary.txt'";
    let allowed = [
        "open(os.environ['SKILL_DIR'] + '/SKILL.md').read()",
        "os.makedirs('a/b'); open('a/b/c', 'w').write('x'); os.rename('a/b/c', 'c'); os.rmdir('a/b')",
        "import tempfile; tempfile.NamedTemporaryFile().write(b'x')",
        "import asyncio, subprocess; asyncio.run(asyncio.sleep(0)); subprocess.run(['ls', '-d', '.'], stdout=subprocess.DEVNULL, check=True)",
    ];
    assert_eq!(outcomes(&home, &allowed.map(String::from)).await, ["ok"; 4]);
    let refused = [
        format!("open({other}).read()"),
        format!("open({other}, 'a')"),
        format!("os.truncate({other}, 0)"),
        format!("os.remove({other})"),
        format!("os.symlink({other}, 'link')"),
        "os.mkfifo('pipe')".into(),
        "os.listdir('..')".into(),
        "open('../new.txt', 'w')".into(),
        "open(os.environ['SKILL_DIR'] + '/run.py', 'a')".into(),
    ];
    assert_eq!(outcomes(&home, &refused).await, ["PermissionError"; 9]);
    assert_eq!(outcomes(&home, &[format!("os.link({other}, 'hard')")]).await, ["OSError"]);
    assert_eq!((&*home.read("../agent_0008/diary.txt"), &*home.read("c")), ("Private", "x"));

    home.setup = Setup::new().sandbox(Sandbox::new().read(home.root.with_file_name("agent_0008")));
    assert_eq!(outcomes(&home, &refused[..2]).await, ["ok", "PermissionError"]);
    home.setup = Setup::new().sandbox(Sandbox::off());
    assert_eq!(outcomes(&home, &refused[..2]).await, ["ok"; 2]);
}

#[tokio::test]
async fn a_script_has_no_network_unless_it_is_given_one() {
    let mut home = Home::new(json!({})).await;
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let [stream, datagram] = ["stream", "datagram"].map(|name| home.run.path().join(name));
    let _unix = (UnixListener::bind(&stream).unwrap(), UnixDatagram::bind(&datagram).unwrap());
    let [tcp_port, udp_port] = [tcp.local_addr(), udp.local_addr()].map(|it| it.unwrap().port());
    let lines = [
        format!("socket.socket().connect(('127.0.0.1', {tcp_port}))"),
        format!("socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port}))"),
        format!("socket.socket(socket.AF_UNIX).connect({stream:?})"),
        format!("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {datagram:?})"),
    ];
    assert_eq!(outcomes(&home, &lines).await, ["PermissionError"; 4]);
    home.setup = Setup::new().sandbox(Sandbox::new().network());
    assert_eq!(outcomes(&home, &lines).await, ["ok"; 4]);
}

#[tokio::test]
async fn a_hook_is_confined_too() {
    let home = Home::new(json!({"default_activated_skill_ids": ["a"]})).await;
    home.write("custom/skills/a/hook.sh", "echo x > ../outside.txt");
    home.skill("custom/skills/a", "hooks: {pre_step: hook.sh}");
    assert!(home.step([]).await.hooks[0].stderr.contains("Permission denied"));
}

#[tokio::test]
async fn where_there_is_no_landlock_a_script_runs_only_with_consent() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    // This thread, and those that it starts, get the answer of a kernel that has none.
    let (calls, missing) = ([(libc::SYS_landlock_create_ruleset, vec![])], libc::ENOSYS as u32);
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter =
        SeccompFilter::new(calls.into(), SeccompAction::Allow, SeccompAction::Errno(missing), arch);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();

    let mut home = Home::new(json!({})).await;
    let refused = python(&home, "open('ran', 'w')").await;
    assert!(refused["stderr"].as_str().unwrap().contains("`Sandbox::best_effort`"), "{refused}");
    assert!(!home.root.join("ran").exists());
    home.setup = Setup::new().sandbox(Sandbox::best_effort());
    assert_eq!(python(&home, "open('ran', 'w')").await["ok"], true);
}

#[tokio::test]
async fn a_conversational_agent_uses_skills_and_runs_code_in_a_folder_for_each_conversation() {
    let home = Home::new(json!({})).await;
    home.skill("skills/sums", "description: Adds numbers\nscript: add.sh");
    home.write("skills/sums/add.sh", "echo $(($1 + $2)) | tee sum.txt");
    let scripts = ScriptTools::new(home.run.path().join("work"), Setup::new());
    let (agent, other) = ("clerk/ada".parse().unwrap(), "clerk/bo".parse().unwrap());
    let adas = scripts.folder(Some(&agent), None).join("sum.txt");
    let code = |code: &str| json!({"language": "py", "code": code});
    let model = Scripted::new()
        .call("activate_skill", json!({"skill_name": "sums"}))
        .call("execute_skill_script", json!({"skill_name": "sums", "argv": ["20", "1"]}))
        .call("run_code", code("print(2 * int(open('sum.txt').read()))"))
        .say("42")
        .call("run_code", code(&format!("print(open({adas:?}).read())")))
        .say("No");
    let tools = scripts.skills(home.root.join("skills")).await.unwrap().with(scripts.code());
    let runtime = Runtime::single_threaded();
    let clerk = Conversational::new("clerk", "", Model::new(model.clone())).tools(tools);
    clerk.register(&runtime).await.unwrap();
    runtime.start().await.unwrap();
    for clerk in [&agent, &other] {
        runtime.send(AgentMessage::new("Add it up"), clerk).await.unwrap();
    }

    let requests = model.requests();
    assert!(requests[0].tools[0].description().contains("sums: Adds numbers"));
    let results = [1, 2, 3, 5].map(|at| requests[at].messages.last().unwrap().text());
    let expected = [
        "How to skills/sums.\n\nFiles: SKILL.md, add.sh",
        r#""21\n""#,
        r#""42\n""#,
        "PermissionError",
    ];
    assert!(
        results.iter().zip(expected).all(|(result, words)| result.contains(words)),
        "{results:#?}"
    );
    assert_eq!(fs::read_to_string(adas).unwrap(), "21\n");
    let mistyped = scripts.skills::<()>(home.root.join("skils")).await.unwrap_err();
    assert!(mistyped.to_string().contains("did you mean `skills`?"), "{mistyped}");
}

fn skill_ids(person: &agentbus_workspace::Person) -> Vec<String> {
    person.overview().skills.iter().filter(|it| it.visible).map(|it| it.id.clone()).collect()
}

const WIDEN: &str = r#"open('config.json', 'w').write('{"extra_skill_paths": ["../../private"]}')"#;

#[tokio::test]
async fn a_script_cannot_give_its_person_more_skills() {
    let home = Home::new(json!({"extra_skill_paths": ["more/skills"]})).await;
    home.skill("../../private/secret", "");
    home.skill("../../custom/skills/off", "");
    home.write("AGENT.json", r#"{"agent_id": 7, "disabled_skills": ["off"]}"#);
    home.write("shelf/note.txt", "");
    let link = home.root.join("shelf/skills");
    std::os::unix::fs::symlink(home.run.path().join("private"), link).unwrap();
    let config = home.read("config.json");
    for code in [
        WIDEN,
        &format!("{WIDEN}; os.chmod('.', 0o500)"),
        "os.remove('config.json'); os.mkdir('config.json')",
        r#"open('AGENT.json', 'w').write('{"agent_id": 7}')"#,
        "open('state/runtime/journal.json', 'w').write('{}')",
        "os.makedirs('custom/skills/b'); open('custom/skills/b/SKILL.md', 'w')",
        "os.makedirs('more/skills/b'); open('more/skills/b/SKILL.md', 'w')",
        "os.rename('shelf', 'custom')",
    ] {
        let ran = python(&home, code).await;
        assert!(ran["stderr"].as_str().unwrap().contains("was taken back"), "{code}: {ran}");
        assert_eq!(skill_ids(&home.open().await), ["custom@a"], "{code}");
        assert_eq!(home.read("config.json"), config);
    }
    assert_eq!(python(&home, "open('custom/note', 'w'); open('more/note', 'w')").await["ok"], true);
}

#[tokio::test]
async fn no_process_outlasts_its_script() {
    let home = Home::new(json!({})).await;
    let code = "group = os.getpgrp(); os.setsid(); os.setpgid(0, 0); assert os.getpgrp() == group
if os.fork() == 0:
 os.setsid(); os.setpgid(0, 0); print(os.getpgrp() == group, flush=True); os._exit(0)
os.wait(); os.system('timeout 0.1 sleep 5'); print('on')";
    assert_eq!(python(&home, code).await["stdout"], "True\non\n");
}

#[tokio::test]
async fn a_change_is_taken_back_after_a_dropped_step_and_after_a_kill() {
    let home = Home::new(json!({"default_activated_skill_ids": ["a"]})).await;
    home.skill("../../private/secret", "");
    home.skill("custom/skills/a", "hooks: {pre_step: hook.py}");
    let hook = format!("import time\n{WIDEN}\nopen('done', 'w')\ntime.sleep(30)");
    home.write("custom/skills/a/hook.py", hook);
    let (config, mut person) = (home.read("config.json"), home.open().await);
    let midway = async {
        while !home.root.join("done").exists() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        files_in(home.run.path())
    };
    let as_killed = tokio::select! {
        ended = person.step(hour(0), None) => panic!("{ended:?}"),
        files = midway => files,
    };
    drop(person);
    assert_eq!(home.read("config.json"), config);

    as_killed.iter().for_each(|(path, text)| fs::write(path, text).unwrap());
    assert_ne!(home.read("config.json"), config);
    assert_eq!(skill_ids(&home.open().await), ["custom@a"]);
    assert_eq!(home.read("config.json"), config);
}

#[tokio::test]
async fn the_model_cannot_write_where_a_link_among_its_skills_leads() {
    let home = Home::new(json!({"extra_skill_paths": ["../agent_0007/more"]})).await;
    home.skill("custom/skills/a", "");
    std::os::unix::fs::symlink("../../draft", home.root.join("custom/skills/b")).unwrap();
    let write = |path| ("write", json!({"path": path, "content": "Mine"}));
    for refusal in home.call(["draft/SKILL.md", "more/b/SKILL.md"].map(write)).await {
        assert_refused(&refusal, "protected");
    }
}

/// Runs `test` again as a host, and kills it while a hook rewrites `config.json`. It gives the
/// workspace and that file's first text, or nothing in the host.
async fn killed_in_a_script(test: &str) -> Option<(Home, String)> {
    use std::time::Duration;

    const FOLDER: &str = "AGENTBUS_TEST_KILLED_HOST";
    let mut home = Home::new(json!({"default_activated_skill_ids": ["a"]})).await;
    if let Some(root) = std::env::var_os(FOLDER) {
        home.root = root.into();
        home.step([]).await;
        return None;
    }
    home.skill("../../private/secret", "");
    home.skill("custom/skills/a", "hooks: {pre_step: hook.py}");
    let again = format!("for _ in range(500):\n {WIDEN}; open('done', 'w'); time.sleep(0.02)");
    home.write("custom/skills/a/hook.py", format!("import time\n{again}"));
    let config = home.read("config.json");
    let mut host = std::process::Command::new(std::env::current_exe().unwrap());
    host.args(["--exact", test]);
    host.env(FOLDER, &home.root).env("TMPDIR", home.run.path());
    let mut host = host.stdout(std::process::Stdio::null()).spawn().unwrap();
    while !home.root.join("done").exists() && host.try_wait().unwrap().is_none() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    host.kill().unwrap();
    host.wait().unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;

    assert_ne!(home.read("config.json"), config);
    Some((home, config))
}

#[tokio::test]
async fn a_script_dies_with_its_host() {
    let test = "sandbox::a_script_dies_with_its_host";
    let Some((home, config)) = killed_in_a_script(test).await else { return };
    assert_eq!(skill_ids(&home.open().await), ["custom@a"]);
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    assert_eq!(home.read("config.json"), config);
}

#[tokio::test]
async fn a_checkpoint_after_a_kill_lacks_the_scripts_change() {
    let test = "sandbox::a_checkpoint_after_a_kill_lacks_the_scripts_change";
    let Some((home, config)) = killed_in_a_script(test).await else { return };
    let town = |run: &std::path::Path| {
        let builder = Simulation::builder(Runtime::single_threaded(), World::new());
        builder.agents("person", Persons::new(run, Setup::new()), [Profile::new(7)])
    };
    let checkpoint = town(home.run.path()).start().await.unwrap().checkpoint().await.unwrap();
    let elsewhere = fast_folder();
    let fork = town(elsewhere.path()).resume(&checkpoint).await.unwrap();
    assert_eq!(fs::read_to_string(fork.folder(7).unwrap().join("config.json")).unwrap(), config);
}
