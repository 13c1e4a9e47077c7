//! The tool that ends the loop.

use std::sync::LazyLock;

use agentbus_llm::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::memory::NewEpisode;
use crate::work::Work;

/// What the loop runs for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    Step,
    Question,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Recollection {
    /// What is worth remembering of this step, the main thing first.
    #[schemars(length(min = 1, max = 8))]
    pub(crate) memories: Vec<NewEpisode>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Answer {
    /// Your whole answer.
    pub(crate) answer: String,
}

static STEP: LazyLock<Tool<Work>> = LazyLock::new(|| {
    let check = async |it: Recollection| match it.memories.iter().any(|it| is_blank(&it.text)) {
        true => Err("each memory needs some text".into()),
        false => Ok(it),
    };
    Tool::new("finish", "Ends this step. Call it alone, after your other calls.", check)
        .ends_loop_alone()
});

static QUESTION: LazyLock<Tool<Work>> = LazyLock::new(|| {
    let check = async |it: Answer| match is_blank(&it.answer) {
        true => Err("the answer is empty".into()),
        false => Ok(it),
    };
    Tool::new("finish", "Gives your answer. Call it alone, and last.", check).ends_loop_alone()
});

impl Purpose {
    pub(super) fn finish(self) -> Tool<Work> {
        match self {
            Self::Step => STEP.clone(),
            Self::Question => QUESTION.clone(),
        }
    }
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
