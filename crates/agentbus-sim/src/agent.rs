//! What a simulated agent is.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::block::{Blocks, Hook};
use crate::chat::Chat;
use crate::error::Result;
use crate::folders::Folders;
use crate::memory::{Attribute, DEFAULT_CAPACITY, SUMMARY};
use crate::profile::Profile;
use crate::respond;
use crate::survey::{Answer, Survey};
use crate::turn::Turn;

/// The behaviour of one kind of agent. One value serves all agents of the kind, so its fields are
/// their parameters. Each agent has its own [`State`](Self::State) and [memory](crate::Memory).
///
/// A step runs these in order, and an error skips the rest:
///
/// 1. [`before_forward`](Self::before_forward), and then that of each [block](Self::blocks)
/// 2. [`forward`](Self::forward)
/// 3. each block's `after_forward`, and then [`after_forward`](Self::after_forward)
/// 4. [`status_summary`](Self::status_summary)
///
/// A turn that returns an error keeps what it has done. One that panics, or is dropped at its
/// deadline, is taken back: the state and the memory are as before, and it has no effects.
///
/// Write the methods as `async fn`. The [crate's front page](crate) has an example.
pub trait SimAgent: Send + Sync + 'static {
    /// The agent's working context: a struct, [`Values`](crate::Values), or `()`. It is cloned
    /// before each turn, so put what is large in an `Arc` or in the memory.
    type State: Default + Clone + Serialize + DeserializeOwned + Send + 'static;

    /// What the agent does in a step.
    fn forward(
        &self,
        state: &mut Self::State,
        turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Reacts to what the host [announces](crate::Simulation::intervene).
    fn react_to_intervention(
        &self,
        state: &mut Self::State,
        text: &str,
        turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// What this kind of agent is, for a person or a model that chooses among kinds. The default is
    /// the name of its type.
    fn description(&self) -> String {
        std::any::type_name::<Self>().to_owned()
    }

    /// How to configure one, for a model that writes profiles. The default lists the attributes.
    fn init_description(&self) -> String {
        let lines = self.attributes().into_iter().map(|attribute| format!("\n- {attribute}"));
        let start =
            "A profile has an id, and may have `name`, `background_story` and other fields.";
        lines.fold(start.to_owned(), |text, line| text + &line)
    }

    /// Where its agents keep files that checkpoints must hold, if they do.
    fn folders(&self) -> Option<Folders> {
        None
    }

    /// The keys that the agent's status declares.
    fn attributes(&self) -> Vec<Attribute> {
        Vec::new()
    }

    /// How many entries the agent's stream keeps. The default is 1,000.
    fn stream_capacity(&self) -> usize {
        DEFAULT_CAPACITY
    }

    /// The blocks whose hooks run in each step.
    fn blocks(&self) -> Option<&Blocks> {
        None
    }

    /// The state that an agent starts with. It also runs before a saved state is put back, so it
    /// should do nothing else.
    fn init(&self, _profile: &Profile) -> Result<Self::State> {
        Ok(Self::State::default())
    }

    /// Runs first in each step.
    fn before_forward(
        &self,
        _state: &mut Self::State,
        _turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Runs after the blocks' `after_forward`.
    fn after_forward(
        &self,
        _state: &mut Self::State,
        _turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Gives new text for the status `status_summary`, which starts as `Nothing`. To have the model
    /// write it, return [`Turn::summarize_status`].
    fn status_summary(
        &self,
        _state: &mut Self::State,
        _turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<Option<String>>> + Send {
        async { Ok(None) }
    }

    /// Takes in a message. What it returns is recorded, and is not sent back. The default is an
    /// acknowledgement.
    fn do_chat(
        &self,
        _state: &mut Self::State,
        chat: &Chat,
        turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<String>> + Send {
        async { Ok(respond::acknowledge(chat, turn)) }
    }

    /// Answers an interviewer. By default the model does, in the first person, from the
    /// whole profile, ten matches in the status, three in the stream, and what the agent
    /// [remembers in its folder](Folders::recall_with).
    fn do_interview(
        &self,
        _state: &mut Self::State,
        question: &str,
        turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<String>> + Send {
        respond::interview(self.folders(), question, turn)
    }

    /// Fills in a survey. By default the model is asked each question as in an interview, and again
    /// if its answer is not valid. The result is added to the status `survey_responses`.
    fn do_survey(
        &self,
        _state: &mut Self::State,
        survey: &Survey,
        turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<Vec<Answer>>> + Send {
        respond::survey(self.folders(), survey, turn)
    }

    /// Runs when the simulation closes, and when the agent is
    /// [released](crate::SimulationBuilder::max_resident). What it changes is not kept.
    fn close(
        &self,
        _state: &mut Self::State,
        _turn: &mut Turn<'_>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

pub(crate) async fn step<A: SimAgent>(
    agent: &A,
    state: &mut A::State,
    turn: &mut Turn<'_>,
) -> Result<()> {
    agent.before_forward(state, turn).await?;
    if let Some(blocks) = agent.blocks() {
        blocks.run(Hook::Before, turn).await?;
    }
    agent.forward(state, turn).await?;
    if let Some(blocks) = agent.blocks() {
        blocks.run(Hook::After, turn).await?;
    }
    agent.after_forward(state, turn).await?;
    match agent.status_summary(state, turn).await? {
        Some(summary) => turn.status_mut().set(SUMMARY, summary),
        None => Ok(()),
    }
}
