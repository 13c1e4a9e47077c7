//! A town that uses everything at once, for tests that compare whole runs.

use std::collections::BTreeMap;
use std::path::Path;

use agentbus::Runtime;
use agentbus_llm::{ChatResponse, Model, Role, Scripted};
use agentbus_sim::economy::{Economy, Money, Propensities};
use agentbus_sim::{
    Chat, Citizen, EnvRequest, OutputDir, Position, Result, SimAgent, Simulation,
    SimulationBuilder, Turn, World, json,
};

use crate::environment::Well;
use crate::support::profile;

/// Works, walks, chats, pays a neighbour, and competes for the well's water.
struct Villager(Citizen);

impl SimAgent for Villager {
    type State = f64;

    fn stream_capacity(&self) -> usize {
        4
    }

    async fn forward(&self, luck: &mut f64, turn: &mut Turn<'_>) -> Result<()> {
        self.0.act(turn).await?;
        *luck += turn.random().unit();
        let (toolbox, [x, y]) =
            (turn.toolbox(), [(); 2].map(|()| turn.random().between(0.0, 30.0)));
        toolbox.move_to(Position::new(x, y)?)?;
        let seen = turn.ask_env(EnvRequest::observe()).await?.answer;
        let told = turn.ask_env(EnvRequest::mutating("Draw water")).await?.answer;
        if let Some(&neighbour) = turn.random().pick(&toolbox.nearby_agents(15.0)) {
            toolbox.send_chat([neighbour, 1], "gossip", &format!("{told} {seen}"))?;
            toolbox.pay(neighbour, Money::from_units(turn.random().below(20_000)))?;
        }
        toolbox.record(
            "luck",
            json!({"luck": luck, "weather": toolbox.environment().sense("weather")}),
        )
    }

    async fn do_chat(&self, luck: &mut f64, chat: &Chat, turn: &mut Turn<'_>) -> Result<String> {
        *luck /= 3.0;
        turn.status_mut().set("last_heard", chat.sender())?;
        turn.remember("chat", chat.content()).map(|id| id.to_string())
    }

    async fn react_to_intervention(
        &self,
        luck: &mut f64,
        text: &str,
        _: &mut Turn<'_>,
    ) -> Result<()> {
        *luck = serde_json::from_str(text)?;
        Ok(())
    }
}

/// Draws water when asked, and then says what `words` gives.
pub(crate) fn model(words: impl Fn() -> String + Send + Sync + 'static) -> Model {
    Model::new(Scripted::from_fn(move |request| {
        Ok(match request.messages.last().unwrap().role() {
            Role::User => ChatResponse::calling([("draw", json!({}))]),
            _ => words().into(),
        })
    }))
}

pub(crate) fn steady_model() -> Model {
    model(|| "Done".into())
}

/// A period lasts a step and a half.
pub(crate) fn town(runtime: Runtime, model: Model) -> SimulationBuilder {
    let whim = Citizen::by_rule(|_, random| Propensities::new(random.unit(), random.unit()));
    let people = (1..=12).map(|id| profile(id, json!({"x": id, "y": 0})));
    Simulation::builder(runtime, World::new().model(model).module(Well, 20))
        .agents("villager", Villager(whim), people)
        .economy(Economy::new().firms(2).period(5400))
        .seed(5)
}

pub(crate) fn plain_town() -> SimulationBuilder {
    town(Runtime::single_threaded(), steady_model())
}

/// Each replay file and the checkpoint, by name.
pub(crate) fn files(output: &Path) -> BTreeMap<String, String> {
    let tables = std::fs::read_dir(output.join("replay")).unwrap().map(|it| it.unwrap().path());
    let read = |path: std::path::PathBuf| {
        (path.file_name().unwrap().display().to_string(), std::fs::read_to_string(path).unwrap())
    };
    tables.chain([output.join("checkpoint.jsonl")]).map(read).collect()
}

/// The files of a run of six steps.
pub(crate) async fn results(town: SimulationBuilder) -> BTreeMap<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let mut simulation =
        town.output(OutputDir::create(folder.path()).unwrap()).start().await.unwrap();
    let outcome = simulation.run(6).await.unwrap();
    assert!(
        outcome.failures.iter().all(|it| it.activity == agentbus_sim::Activity::Payment),
        "{outcome}"
    );
    simulation.save_checkpoint().await.unwrap();
    files(folder.path())
}
