use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use agentbus_llm::{ChatRequest, ChatResponse, Model, Role, Scripted, Tool, ToolContext};
use agentbus_sim::{Module, ModuleTools, Reading, Result, SimTime, Toolbox, World, Writing};
use agentbus_workspace::{Person, Setup, Step, StepReport};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The workspace of a made-up person in a run's folder, and the model that it talks to.
pub(crate) struct Home {
    pub(crate) run: TempDir,
    pub(crate) root: PathBuf,
    pub(crate) model: Scripted,
    pub(crate) setup: Setup,
}

impl Home {
    /// When its model has no reply left, it finishes each step with a routine episode.
    pub(crate) async fn new(config: Value) -> Self {
        let run = tempfile::tempdir().unwrap();
        let root = run.path().canonicalize().unwrap().join("agents/agent_0007");
        Person::create(&root, json!({"id": 7, "name": "Sample"}), config).await.unwrap();
        fs::create_dir(run.path().join("well")).unwrap();
        Self { run, root, model: routine(), setup: Setup::new() }
    }

    /// A world with a [`Well`], whose skills are in the run's folder `well`.
    pub(crate) fn toolbox(&self) -> Toolbox {
        let world = World::new().model(Model::new(self.model.clone()));
        Toolbox::new(world.module(Well(self.run.path().join("well")), 3), 7).unwrap()
    }

    pub(crate) async fn try_open(&self) -> Result<Person> {
        Person::open(&self.root, &self.setup, self.toolbox()).await
    }

    pub(crate) async fn open(&self) -> Person {
        self.try_open().await.unwrap()
    }

    /// Takes the next step, in which the model first gives these replies.
    pub(crate) async fn step(&self, replies: impl IntoIterator<Item = ChatResponse>) -> StepReport {
        self.say(replies);
        let mut person = self.open().await;
        person.step(hour(person.overview().step_count), None).await.unwrap()
    }

    pub(crate) fn say(&self, replies: impl IntoIterator<Item = ChatResponse>) {
        replies.into_iter().for_each(|reply| drop(self.model.clone().say(reply)));
    }

    /// Takes a step with these calls in its first turn, and gives their observations.
    pub(crate) async fn call<const N: usize>(&self, calls: [(&str, Value); N]) -> [Value; N] {
        self.step([ChatResponse::calling(calls)]).await;
        self.observations().try_into().unwrap()
    }

    /// The last request that offered tools.
    pub(crate) fn request(&self) -> ChatRequest {
        self.model.requests().into_iter().rfind(|request| !request.tools.is_empty()).unwrap()
    }

    pub(crate) fn prompt(&self) -> String {
        self.request().messages[..2].iter().map(|message| message.text()).collect()
    }

    pub(crate) fn tools(&self) -> Vec<String> {
        self.request().tools.iter().map(|tool| tool.name().to_owned()).collect()
    }

    pub(crate) fn observations(&self) -> Vec<Value> {
        let results = self.request().messages.into_iter().filter(|it| it.role() == Role::Tool);
        results.map(|message| serde_json::from_str(&message.text()).unwrap()).collect()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub(crate) fn skill(&self, dir: &str, front_matter: &str) {
        self.write(
            &format!("{dir}/SKILL.md"),
            format!("---\n{front_matter}\n---\nHow to {dir}.\n"),
        );
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap()
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub(crate) fn lines(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// In memory if it can be, as most of the time would go to waiting for the disk.
pub(crate) fn fast_folder() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

pub(crate) fn text_of(request: &ChatRequest) -> String {
    request.messages.iter().map(|message| message.text()).collect()
}

pub(crate) fn routine() -> Scripted {
    Scripted::from_fn(|_| Ok(finish("routine", 0.1, "Nothing happened.")))
}

/// The step that begins this many hours after 08:00 on 1 January 2000.
pub(crate) fn hour(hours: u64) -> Step {
    Step::new(3600, SimTime::default().after(hours * 3600).unwrap())
}

pub(crate) fn call(tool: &str, arguments: Value) -> ChatResponse {
    ChatResponse::calling([(tool, arguments)])
}

pub(crate) fn finish(kind: &str, importance: f64, text: &str) -> ChatResponse {
    call("finish", json!({"memories": [{"type": kind, "importance": importance, "text": text}]}))
}

pub(crate) fn answer(text: &str) -> ChatResponse {
    call("finish", json!({ "answer": text }))
}

/// One field of each element of a list.
pub(crate) fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|element| element[field].clone()).collect()
}

#[track_caller]
pub(crate) fn assert_refused(observation: &Value, cause: &str) {
    assert_eq!(observation["ok"], false, "{observation}");
    assert!(observation.to_string().contains(cause), "{observation}");
}

/// The text of every file under a folder.
pub(crate) fn files_in(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => files.extend(files_in(&path)),
            false => files.extend([(path.clone(), fs::read_to_string(path).unwrap())]),
        }
    }
    files
}

pub(crate) struct Well(pub(crate) PathBuf);

impl Module for Well {
    type State = u32;

    fn name(&self) -> &str {
        "Well"
    }

    fn description(&self) -> &str {
        "The village well."
    }

    fn tools(&self) -> ModuleTools<u32> {
        let look = async |well: &mut Reading<u32>, (), _: ToolContext<'_>| Ok(**well);
        let draw = async |well: &mut Writing<u32>, (), _: ToolContext<'_>| {
            **well -= 1;
            Ok("a bucket")
        };
        ModuleTools::new()
            .observer(Tool::with_state("water_level", "The buckets left", look))
            .mutating(Tool::with_state("draw_water", "Draws a bucket", draw))
    }

    fn skill_dirs(&self) -> Vec<PathBuf> {
        vec![self.0.clone()]
    }
}
