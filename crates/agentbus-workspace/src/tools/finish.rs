//! The tool that ends the loop.

use std::sync::LazyLock;

use agentbus_llm::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::react::Recollection;
use crate::transaction::Transaction;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Answer {
    /// Your whole answer.
    pub(crate) answer: String,
}

static STEP: LazyLock<Tool<Transaction>> = LazyLock::new(|| {
    let check = async |it: Recollection| match it.memories.iter().any(|it| is_blank(it.text())) {
        true => Err("each memory needs some text".into()),
        false => Ok(it),
    };
    Tool::new("finish", "Ends this step. Call it alone, after your other calls.", check)
        .ends_loop_alone()
});

static QUESTION: LazyLock<Tool<Transaction>> = LazyLock::new(|| {
    let check = async |it: Answer| match is_blank(&it.answer) {
        true => Err("the answer is empty".into()),
        false => Ok(it),
    };
    Tool::new("finish", "Gives your answer. Call it alone, and last.", check).ends_loop_alone()
});

/// `finish`, which ends the loop with one to eight [episodes](Transaction::episodes_of).
pub fn finish_step() -> Tool<Transaction> {
    STEP.clone()
}

/// `finish`, which ends the loop with `{"answer": text}`.
pub fn finish_question() -> Tool<Transaction> {
    QUESTION.clone()
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
