//! The messages with which a loop opens.

use agentbus_files::truncate;
use agentbus_llm::ChatRequest;
use agentbus_sim::{Memory, Values};
use chrono::NaiveDateTime;
use serde_json::{Value, json};

use crate::contents::{Contents, Definition};
use crate::error::Result;
use crate::setup::Setup;
use crate::skill::Skill;
use crate::time;

/// What seldom changes comes first, so that a provider can cache it.
const INSTRUCTION: &str = "\
You are ${context.prompt.name}, a person in a simulated world. Think and act as that person would, \
and act only by calling tools. You have a folder for files of your own. Activate a skill to learn \
how to use it.
<world>\n${context.prompt.world}\n</world>
<profile>\n${context.prompt.profile}\n</profile>
<skills>\n${context.prompt.skills}</skills>";

const SITUATION: &str = "\
<long_term_memory>\n${context.prompt.memory}\n</long_term_memory>
<recent_episodes>\n${context.prompt.episodes}</recent_episodes>
<todos>\n${context.prompt.todos}\n</todos>
<from_your_skills>\n${context.prompt.hooks}</from_your_skills>
<observations>\n${context.prompt.observations}</observations>
It is now ${context.prompt.time}.
${context.prompt.task}";

/// For questions that are answered at once, with no tools.
const RESPONDENT: &str = "\
You are ${context.prompt.name}, a person in a simulated world. Answer as that person would, from \
what you know.
<world>\n${context.prompt.world}\n</world>
<profile>\n${context.prompt.profile}\n</profile>";

/// What the default interview and survey of a composed agent add to their prompt.
pub(crate) const MEMORIES: &str = "\
<long_term_memory>\n${context.prompt.memory}\n</long_term_memory>
<recent_episodes>\n${context.prompt.episodes}</recent_episodes>
<todos>\n${context.prompt.todos}\n</todos>
<observations>\n${context.prompt.observations}</observations>";

/// What one piece of work has added to the prompt.
#[derive(Debug, Default)]
pub(crate) struct PromptInputs {
    pub(crate) is_step: bool,
    pub(crate) hooks: Vec<Value>,
    pub(crate) observations: Vec<Value>,
}

/// All that a template can use.
pub(crate) struct Prompt<'a> {
    memory: &'a Memory,
    context: Values,
}

impl<'a> Prompt<'a> {
    /// If the environment has no description of the `world`, the last one known is used.
    pub(crate) async fn of(
        contents: &'a Contents,
        inputs: &PromptInputs,
        world: String,
        now: NaiveDateTime,
        task: &str,
    ) -> Result<Self> {
        let Contents { definition, extras, memories, todos, .. } = contents;
        let Definition { identity, config, .. } = definition;
        let summary =
            memories.as_ref().map(|it| truncate(it.summary(), config.summary_chars(), " [cut]"));
        let recent = memories.iter().flat_map(|it| it.recent(config.recent_episodes()));
        let episodes = lines(recent.map(|episode| episode.brief()));
        let skills = skills(definition).await;
        let parts = json!({
            "name": identity.name(),
            "world": if world.is_empty() { &identity.world_description } else { &world },
            "profile": identity.profile.to_string(),
            "skills": skills,
            "memory": summary.unwrap_or_default(),
            "episodes": episodes,
            "todos": todos.as_ref().map(|it| it.view(now).to_string()).unwrap_or_default(),
            "hooks": lines(inputs.hooks.clone()),
            "observations": lines([inputs.observations.clone(), contents.unread(inputs.is_step)].concat()),
            "time": time::format(now),
            "task": task,
        });
        let mut context = extras.context.clone();
        context.set("prompt", parts)?;
        Ok(Self { memory: &extras.memory, context })
    }

    pub(crate) fn render(&self, template: &str) -> String {
        self.memory.render(template, &self.context)
    }

    pub(crate) fn for_tools(&self, setup: &Setup) -> ChatRequest {
        let (instruction, situation) = self.messages(setup, INSTRUCTION);
        ChatRequest::new().system(instruction).user(situation)
    }

    /// One message, as each question follows it, and some models refuse two of a user's in a row.
    pub(crate) fn for_survey(&self, setup: &Setup) -> ChatRequest {
        let (instruction, situation) = self.messages(setup, RESPONDENT);
        ChatRequest::new().system(format!("{instruction}\n{situation}"))
    }

    fn messages(&self, Setup(settings): &Setup, instruction: &str) -> (String, String) {
        let instruction = settings.instruction.as_deref().unwrap_or(instruction);
        (self.render(instruction), self.render(settings.situation.as_deref().unwrap_or(SITUATION)))
    }
}

async fn skills(definition: &Definition) -> String {
    let entry = |it: &&Skill| format!("- {} ({}): {}\n", it.name, it.id, it.description);
    let mut text: String = definition.visible().iter().map(entry).collect();
    for skill in definition.activated() {
        text += &format!("<active id=\"{}\">\n{}\n</active>\n", skill.id, skill.in_full().await);
    }
    text
}

fn lines(values: impl IntoIterator<Item = Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}
